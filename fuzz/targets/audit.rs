//! The parsers of seals, exports and checkpoints, and of ANT's keys and signatures.
//!
//! Whatever is done to an export, it verifies only if it still ends in the same seal, over the same
//! events.
#![no_main]

use pq_sig::ant::{KeyServer, OneTimeKey, Scheme, generate, sign, tree};
use pqsk_audit::{Check, Checkpoint, verify_export};
use pqsk_fuzz::Cases;
use serde_json::Value;

pqsk_fuzz::target!(cases);

const EXPORT: &str = include_str!("../../relying_party/audit/tests/fixtures/export-v1.jsonl");
const CHECKPOINT: &str =
    include_str!("../../relying_party/audit/tests/fixtures/checkpoint-v1.json");

fn cases() -> Cases {
    let mut cases = Cases::default();
    cases.add(EXPORT.as_bytes(), |export| _ = is_sound(export));
    for line in EXPORT.lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        if let Some(text) = line["seal"]["bytes"].as_str().map(str::to_owned) {
            let honest = hex::decode(&text).unwrap();
            cases.add(&honest.clone(), move |seal| {
                let export = EXPORT.replace(&text, &hex::encode(seal));
                assert_eq!(is_sound(export.as_bytes()), seal == honest);
            });
        }
    }
    cases.add(CHECKPOINT.as_bytes(), |text| {
        if let Ok(checkpoint) = Checkpoint::from_json(&String::from_utf8_lossy(text)) {
            assert_eq!(
                Checkpoint::from_json(&checkpoint.to_json()).unwrap(),
                checkpoint
            );
        }
    });

    let mut flash = None;
    let root = tree::generate(&mut flash, tree::Height::new(1).unwrap(), &[1; 32]).unwrap();
    let honest = tree::sign(&mut flash, b"entry").unwrap();
    cases.add(&honest.clone(), move |signature| {
        assert_eq!(
            root.verify(b"entry", signature).is_some(),
            signature == honest
        );
    });
    let (seed, [server, ..]) = generate(&mut flash, Scheme::Ant, &[2; 32]).unwrap();
    let signature = sign(&mut flash, b"entry").unwrap();
    cases.add(&server.part(0).unwrap(), move |part| {
        if let Ok(key) = OneTimeKey::from_bytes(0, part) {
            assert_eq!(key.to_bytes(), part);
            assert!(!key.verify(&seed, b"entry", &signature));
        }
    });
    cases.add(&server.to_bytes(), |bytes| {
        if let Ok(server) = KeyServer::from_bytes(bytes) {
            assert_eq!(*server.to_bytes(), bytes);
        }
    });
    cases
}

fn is_sound(export: &[u8]) -> bool {
    let checkpoint = Checkpoint::from_json(CHECKPOINT).unwrap();
    let mut check = Check::new(checkpoint.log);
    (check.checkpoint, check.now) = (Some(checkpoint), checkpoint.seconds);
    let report = verify_export(export, &check, drop);
    report
        .inspect(|report| {
            assert_eq!(report.checkpoint, checkpoint);
            assert!(matches!(report.sealed_events, None | Some(2)));
        })
        .is_ok()
}
