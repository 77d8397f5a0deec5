//! `pqsk params` and `pqsk bench`.

use std::process::Command;

use serde_json::Value;

fn pqsk(line: &str) -> Result<String, String> {
    let output = Command::new(env!("CARGO_BIN_EXE_pqsk"))
        .args(line.split(' '))
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(text(output.stdout))
    } else {
        Err(text(output.stderr))
    }
}

fn json(line: &str) -> Value {
    serde_json::from_str(&pqsk(line).unwrap()).unwrap()
}

#[test]
fn params_gives_the_figures_of_suites_and_of_other_parameters() {
    let all = json("params --json --loss 0.5 --suite sdmss-128 --w 64");
    assert_eq!(all["custom"]["security_bits"], 102);
    assert_eq!(all["custom"]["losses_tolerated"], 135);
    assert_eq!(
        all["custom"]["lockout_chance"]
            .as_f64()
            .unwrap()
            .log2()
            .round(),
        -136.0
    );
    assert_eq!(all["sdmss-128"]["lockout_chance"], 0.0);
    assert_eq!(all["sdmss-128"]["worst_signature_bytes"], 3958);
    assert!(
        pqsk("params --loss 50% --w 64")
            .unwrap()
            .contains(" 437.4\n")
    );
    let suites = json("params --json");
    assert_eq!(suites.as_object().unwrap().len(), 6);
    let figures = ["worst_signature_bytes", "server_bytes", "window_losses"];
    assert_eq!(
        figures.map(|figure| &suites["sdmss-128-hash"][figure]),
        [5473, 150, 11]
    );
}

#[test]
fn params_never_rounds_a_risk_to_zero() {
    let table = pqsk("params --loss 0.3% --suite sdmss-128,sdmss-128-pure").unwrap();
    let lockout = table
        .lines()
        .find(|line| line.starts_with("Chance of lockout"))
        .unwrap();
    assert!(
        lockout.split_whitespace().skip(3).eq(["0", "<1e-300"]),
        "{lockout}"
    );
    assert!(table.starts_with("At 0.3% loss"));
}

#[test]
fn params_reads_a_loss_rate_as_people_type_it() {
    for rate in ["25%", "0,25", ".25", "25,0%"] {
        assert_eq!(
            pqsk(&format!("params --loss {rate}")),
            pqsk("params --loss 0.25")
        );
    }
}

#[test]
fn params_names_what_is_wrong() {
    for (line, cause) in [
        ("--loss 25", "below 1, such as 0.1 or 10%"),
        ("--loss -0.1", "at least 0"),
        ("--loss NaN", "at least 0"),
        ("--w 32", "16, 64 or 256"),
        ("--n 128", "n is in bytes: 16, 24 or 32"),
        ("--n 24 --backup", "16 with a backup"),
        ("--suite sdmss", "sdmss-128-compact"),
        (
            "--svg /no/such/folder/plot.svg",
            "cannot write /no/such/folder/plot.svg",
        ),
    ] {
        assert!(
            pqsk(&format!("params {line}")).unwrap_err().contains(cause),
            "{line}"
        );
    }
}

#[test]
fn params_draws_each_suite_in_both_panels() {
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/params.svg");
    let status = Command::new(env!("CARGO_BIN_EXE_pqsk"))
        .args(["params", "--svg", path])
        .output();
    assert!(status.unwrap().status.success());
    assert_eq!(
        std::fs::read_to_string(path)
            .unwrap()
            .matches("sdmss-256-pure")
            .count(),
        2
    );
}

#[test]
fn bench_reports_every_scheme() {
    let report = json("bench --json");
    for (name, bytes, post_quantum) in [
        ("attest-hash", [66, 196, 2308], true),
        #[cfg(feature = "bilinear")]
        ("attest-bilinear", [146, 228, 180], false),
        ("attest-wots", [66, 196, 756], true),
    ] {
        let row = &report[name];
        assert_eq!(
            ["public_bytes", "secret_bytes", "statement_bytes"]
                .map(|size| row[size].as_u64().unwrap()),
            bytes
        );
        assert_eq!(row["post_quantum"], post_quantum);
    }
    for (name, bytes) in [("ant-fs", 724), ("mt-ant", 2676), ("ml-dsa-44", 2420)] {
        assert_eq!(report[name]["signature_bytes"], bytes);
    }
    assert!(report["identity"]["sign_us"].as_f64().unwrap() > 0.0);
    assert!(report["attest-ecdsa"]["verify_us"].as_f64().unwrap() > 0.0);
    for suite in pq_sig::Suite::ALL {
        for figure in ["keygen_us", "sign_us", "verify_us"] {
            assert!(report[suite.name()][figure].as_f64().unwrap() > 0.0);
        }
    }
}
