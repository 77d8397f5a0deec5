//! The key's file, the export and the checkpoint. Never regenerate the fixtures of version 1.

use super::*;

const KEY: &[u8] = include_bytes!("../../tests/fixtures/sealer-v1");
const EXPORT: &str = include_str!("../../tests/fixtures/export-v1.jsonl");
const CHECKPOINT: &str = include_str!("../../tests/fixtures/checkpoint-v1.json");

fn check() -> Check {
    let checkpoint = Checkpoint::from_json(CHECKPOINT).unwrap();
    Check {
        checkpoint: Some(checkpoint),
        now: checkpoint.seconds,
        ..Check::new(checkpoint.log)
    }
}

fn refusal(export: &str) -> String {
    verify_export(export.as_bytes(), &check(), drop)
        .unwrap_err()
        .to_string()
}

fn open(bytes: &[u8]) -> Result<u64, Error> {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("sealer"), bytes).unwrap();
    let state = StateFile::open(folder.path(), false, Box::new(Unsynced))?.load()?;
    assert_eq!(state.first_key.fingerprint(), check().fingerprint);
    let batch = state::Batch {
        seconds: 0,
        entries: Vec::new(),
        seed: &[0; 32],
    };
    Ok(state.next(batch)?.last.number)
}

#[test]
fn version_1_opens_and_a_newer_one_is_refused() {
    let report = verify_export(EXPORT.as_bytes(), &check(), drop).unwrap();
    assert_eq!(
        (report.checkpoint.to_json(), report.sealed_events),
        (CHECKPOINT.into(), Some(2))
    );
    assert_eq!(open(KEY).unwrap(), 3);

    let upgrade = "has format 2, and this release of pqsk reads only format 1: upgrade pqsk";
    assert!(refusal(r#"{"pqskAuditExport":2}"#).ends_with(upgrade));
    let checkpoint = Checkpoint::from_json(r#"{"pqskAuditCheckpoint":2}"#);
    assert!(checkpoint.unwrap_err().to_string().ends_with(upgrade));
    assert!(
        open(b"pqsk-aud\0\x02")
            .unwrap_err()
            .to_string()
            .ends_with(upgrade)
    );
    let newer_seal = EXPORT.replacen(r#""bytes":"01"#, r#""bytes":"02"#, 1);
    assert!(refusal(&newer_seal).starts_with("bad_seal: seal 0 claims format 2"));
}

#[test]
fn one_sound_copy_of_the_key_is_enough() {
    let flipped = |places: &[usize]| {
        let mut bytes = KEY.to_vec();
        places.iter().for_each(|&place| bytes[place] ^= 4);
        bytes
    };
    let half = KEY.len() / 2;
    for bytes in [
        flipped(&[9]),
        flipped(&[half + 200]),
        KEY[..half + 5].to_vec(),
    ] {
        assert_eq!(open(&bytes).unwrap(), 3);
    }
    assert!(matches!(
        open(&flipped(&[200, half + 200])),
        Err(Error::Damaged(_))
    ));
    assert!(matches!(open(b""), Err(Error::NoKey(_))));
}

#[test]
fn an_export_that_was_cut_or_edited_says_where() {
    let lines = Vec::from_iter(EXPORT.lines());
    let with = |order: &[usize]| Vec::from_iter(order.iter().map(|&i| lines[i])).join("\r\n\r\n");
    assert!(verify_export(with(&[0, 1, 2, 3, 4, 5, 6]).as_bytes(), &check(), drop).is_ok());
    for (export, expected) in [
        (
            with(&[0, 1, 2, 3, 4, 5]),
            "the file ends before its last line",
        ),
        (
            with(&[0, 1, 2, 3, 5, 4, 6]),
            "line 11 of the export is not usable: it is out of place",
        ),
        (with(&[0, 1, 2, 2, 3]), "out of place"),
        (with(&[0, 1, 2, 3, 4, 5, 6, 5]), "after the last line"),
        (with(&[0, 1, 2, 3, 4, 6]), "missing_event"),
        (with(&[1]), "does not begin as"),
        (String::new(), "does not begin as"),
        (with(&[0]) + "\n{\"\\u001b[2J\":0}", "\\u{1b}[2J"),
        (
            with(&[0]) + "\n" + &"x".repeat(9 << 20),
            "longer than 8 MiB",
        ),
        (
            EXPORT.replace(r#""withEvents":true"#, r#""withEvents":false"#),
            "out of place",
        ),
    ] {
        assert!(refusal(&export).contains(expected), "{expected}");
    }
}

#[tokio::test]
async fn an_export_of_seals_alone_verifies_and_vouches_for_no_event() {
    let (mut log, mut file) = (Log::new(short_signer()).await, Vec::new());
    log.grow(&mut log.sealer(), 2).await;
    export(log.store.clone(), false, &mut file).await.unwrap();
    let mut asked = log.check();
    let unasked = verify_export(&file[..], &asked, drop);
    assert!(matches!(unasked, Err(Error::NoEvents)));
    asked.seals_only = true;
    let report = verify_export(&file[..], &asked, drop).unwrap();
    assert_eq!((report.checkpoint.number, report.sealed_events), (2, None));

    let foreign = Check {
        checkpoint: check().checkpoint,
        ..log.check()
    };
    assert!(matches!(
        verify_export(&file[..], &foreign, drop),
        Err(Error::Checkpoint(_))
    ));
    assert!(matches!(
        export(MemoryStore::new(), true, io::sink()).await,
        Err(Error::NoLog)
    ));
}

/// The entry is as a restore leaves it in format 3.
#[tokio::test]
async fn a_log_that_is_marked_as_ended_gets_no_more_seals() {
    let mut log = Log::new(short_signer()).await;
    let first = log.store.get("seal_key", "first").await.unwrap().unwrap();
    put(&log.store, "seal_key", "ended", Some(&first.value)).await;
    let step = log.sealer().step(log.wait(60)).await;
    assert!(matches!(step, Err(Error::Diverged(0))));
}
