//! `pqsk bench`: times the suites, the ways to attest and the forward-secure signatures here.
//!
//! It prints no ratios, as the fastest peers are not in this program. The benchmarks have them.

use std::collections::BTreeMap;
use std::io::{Write, stdout};

use pq_sig::Suite;
use pq_sig::ant::measure::{Subject, subjects};
use pq_sig::measure::{Kernel, Workload, medians};
use pq_sig::ticket::measure::{Method, methods};
use serde_json::{Map, Value, json};

const ROUNDS: usize = 7;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print JSON: microseconds for each suite, way to attest and forward-secure signature
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let workloads = Vec::from_iter(Suite::ALL.iter().map(|suite| Workload::new(suite.params())));
    let operations = [Workload::keygen, Workload::sign, Workload::verify];
    let batches = workloads
        .iter()
        .flat_map(|work| operations.map(|run| move || run(work)));
    let times = medians(ROUNDS, &mut batches.collect::<Vec<_>>());
    let rows = Suite::ALL.iter().copied().zip(times.as_chunks::<3>().0);

    let recoverable = Suite::ALL
        .iter()
        .zip(&workloads)
        .filter(|(suite, _)| suite.params().has_backup());
    let (suites, mut batches): (Vec<Suite>, Vec<_>) = recoverable
        .map(|(suite, work)| (suite, || work.backup()))
        .unzip();
    let backups = BTreeMap::from_iter(suites.into_iter().zip(medians(ROUNDS, &mut batches)));

    let methods = methods();
    let mut batches = Vec::from_iter(methods.iter().flat_map(|method| &method.batches));
    let attesting = medians(ROUNDS, &mut batches);
    let attesting = methods.iter().zip(attesting.as_chunks::<3>().0);

    let subjects = subjects();
    let mut batches = Vec::from_iter(subjects.iter().flat_map(|subject| &subject.batches));
    let forward_secure = medians(ROUNDS, &mut batches);
    let forward_secure = subjects.iter().zip(forward_secure.as_chunks::<3>().0);

    let mut out = stdout().lock();
    if args.json {
        let suites = rows.map(|(suite, times)| {
            let mut row = timings(times);
            if let Some(backup) = backups.get(&suite) {
                row["backup_us"] = backup.round().into();
            }
            (suite.to_string(), row)
        });
        let attesting = attesting.map(|(method, times)| {
            let mut row = timings(times);
            for (name, size) in ["public_bytes", "secret_bytes", "statement_bytes"]
                .iter()
                .zip(method.sizes)
            {
                row[name] = size.into();
            }
            row["post_quantum"] = method.post_quantum.into();
            (method.name.to_owned(), row)
        });
        let forward_secure = forward_secure.map(|(subject, times)| {
            let mut row = timings(times);
            [row["public_bytes"], row["signature_bytes"]] = subject.sizes.map(Value::from);
            (subject.name.to_lowercase(), row)
        });
        return Ok(writeln!(
            out,
            "{:#}",
            json!(
                suites
                    .chain(attesting)
                    .chain(forward_secure)
                    .collect::<Map<_, _>>()
            )
        )?);
    }
    writeln!(
        out,
        "{:18}{:>10}{:>10}{:>10}  backup signature with a new epoch",
        "microseconds", "keygen", "sign", "verify"
    )?;
    for (suite, [keygen, sign, verify]) in rows {
        let backup = backups
            .get(&suite)
            .map(|micros| format!("{micros:10.0}"))
            .unwrap_or_default();
        writeln!(
            out,
            "{suite:18}{keygen:10.0}{sign:10.1}{verify:10.1}{backup}"
        )?;
    }
    print_attesting(&mut out, &attesting.collect::<Vec<_>>())?;
    print_forward_secure(&mut out, &forward_secure.collect::<Vec<_>>())?;
    let kernel = Kernel::current().name();
    writeln!(
        out,
        "\nOne core, {kernel} kernel, shallow tier, no storage. Medians of {ROUNDS} rounds, in\nprocessor time. docs/performance.md compares them with the fastest peers."
    )?;
    Ok(())
}

fn timings(times: &[f64; 3]) -> Value {
    let [keygen, sign, verify] = times.map(|micros| (micros * 100.0).round() / 100.0);
    json!({"keygen_us": keygen, "sign_us": sign, "verify_us": verify})
}

fn print_attesting(out: &mut impl Write, rows: &[(&Method, &[f64; 3])]) -> std::io::Result<()> {
    writeln!(out, "\n{:30}{:^27}{:^27}", "", "bytes", "microseconds")?;
    writeln!(
        out,
        "{:30} public  secret  statement    keygen   attest   verify",
        "attestation"
    )?;
    for (method, [keygen, attest, verify]) in rows {
        let (label, [public, secret, statement]) = (&method.label, method.sizes);
        writeln!(
            out,
            "{label:30}{public:7}{secret:8}{statement:11}{keygen:10.1}{attest:9.1}{verify:9.1}"
        )?;
    }
    writeln!(
        out,
        "A ticket is one of 1,024. P-256's figures leave out its certificate."
    )
}

fn print_forward_secure(
    out: &mut impl Write,
    rows: &[(&Subject, &[f64; 3])],
) -> std::io::Result<()> {
    writeln!(out, "\n{:18}{:^18}{:^28}", "", "bytes", "microseconds")?;
    writeln!(
        out,
        "{:18} public  signature    keygen     sign   verify",
        "forward security"
    )?;
    for (subject, [keygen, sign, verify]) in rows {
        let (name, [public, signature]) = (subject.name, subject.sizes);
        writeln!(
            out,
            "{name:18}{public:7}{signature:11}{keygen:10.0}{sign:9.1}{verify:9.1}"
        )?;
    }
    writeln!(
        out,
        "ANT-FS has a public key for each signature, which its key servers compute. MT-ANT's\nsigner computes that key itself. ML-DSA-44, here libcrux's, is not forward-secure."
    )
}
