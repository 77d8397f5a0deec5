//! Known answers from a separate implementation, and what an intruder can and cannot do.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

use super::*;
use crate::key::PublicKey;
use crate::seal::{Body, Entry};
use crate::state::{Batch, State};

fn known_log() -> Value {
    let vectors = include_str!("../../../../libraries/pq_sig/tests/ant.json");
    serde_json::from_str::<Value>(vectors).unwrap()["log"].take()
}

fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

#[tokio::test]
async fn every_known_case_gets_its_verdict() {
    let (log, mut verdicts) = (known_log(), BTreeSet::new());
    let first_key = PublicKey::from_bytes(&bytes(&log["firstKey"])).unwrap();
    for case in items(&log["cases"]) {
        let store = MemoryStore::new();
        put(
            &store,
            "seal_key",
            "first",
            Some(&log["firstKey"].to_string()),
        )
        .await;
        for (number, seal) in (0..).zip(items(&log["seals"])) {
            put_seal(&store, number, Some(&bytes(seal))).await;
        }
        for number in items(&case["drop"]) {
            put_seal(&store, number.as_u64().unwrap(), None).await;
        }
        for (number, seal) in members(&case["put"]) {
            put_seal(&store, number.parse().unwrap(), Some(&bytes(seal))).await;
        }
        for (key, json) in members(&log["events"]).chain(members(&case["events"])) {
            put(&store, EVENT, key, json.as_str()).await;
        }
        let setting = |name| case[name].as_u64().or(log[name].as_u64()).unwrap();
        let checkpoint = case["checkpoint"][0].as_u64().map(|number| Checkpoint {
            log: first_key.fingerprint(),
            number,
            seconds: log["now"].as_u64().unwrap(),
            digest: bytes(&case["checkpoint"][1]).try_into().unwrap(),
        });
        let check = Check {
            checkpoint,
            max_age: Duration::from_secs(setting("maxAge")),
            retention: Duration::from_secs(setting("retention")),
            now: setting("now"),
            seal_life: Duration::ZERO,
            ..Check::new(first_key.fingerprint())
        };
        let verdict = verdict(&store, &check).await;
        assert_eq!(
            name(&verdict),
            case["verdict"],
            "{}: {verdict:?}",
            case["why"]
        );
        verdicts.insert(name(&verdict));
    }
    assert_eq!(verdicts.len(), 11, "the ten faults, and a sound log");
}

#[test]
fn the_sealer_makes_the_known_seals() {
    let log = known_log();
    let seed = |key: usize| <[u8; 32]>::try_from(bytes(&log["keySeeds"][key.min(2)])).unwrap();
    let signer = Signer::ant(Height::new(2).unwrap(), &seed(0)).unwrap();
    let mut state: Option<State> = None;
    for (number, seal) in items(&log["seals"]).map(bytes).enumerate() {
        let (body, _) = Body::parse(&seal, signer.key).unwrap();
        let entry = |e: &Entry| Entry::new(e.id, log["events"][e.id.key()].as_str().unwrap());
        let batch = Batch {
            seconds: body.seconds,
            entries: body.entries.iter().rev().map(entry).collect(),
            seed: &seed(number / 4 + 1),
        };
        let next = match &state {
            Some(state) => state.next(batch),
            None => State::first(&signer, batch),
        };
        assert_eq!(state.insert(next.unwrap()).seal, seal, "seal {number}");
    }
}

#[tokio::test]
async fn a_changed_removed_added_or_cut_event_is_named() {
    for signer in signers() {
        let mut log = Log::new(signer).await;
        let keys = log.grow(&mut log.sealer(), 40).await;
        let report = verdict(&log.store, &log.check()).await.unwrap();
        assert_eq!(
            (report.checkpoint.number, report.sealed_events),
            (40, Some(40))
        );

        let (event, seconds, seal) = (keys[9].clone(), START + 600, 10);
        let original = log.store.get(EVENT, &event).await.unwrap().unwrap().value;
        put(&log.store, EVENT, &keys[30], None).await;
        put(&log.store, EVENT, &event, Some("{}")).await;
        let first = verdict(&log.store, &log.check()).await;
        assert_eq!(
            first,
            Err(Fault::ChangedEvent {
                event,
                seconds,
                seal
            })
        );
        put(&log.store, EVENT, &keys[9], Some(&original)).await;
        assert_eq!(log.verdict().await, "missing_event");

        // Cutting the seals too hides it only from a verifier without a checkpoint, and for a time.
        for number in 31..=40 {
            put_seal(&log.store, number, None).await;
            put(&log.store, EVENT, &keys[number as usize - 1], None).await;
        }
        assert_eq!(log.verdict().await, "ok");
        let check = Check {
            checkpoint: Some(report.checkpoint),
            ..log.check()
        };
        assert_eq!(name(&verdict(&log.store, &check).await), "truncated");
        for added in [
            event_key(START + 30, 7),
            keys[0].to_uppercase(),
            "zz".into(),
        ] {
            put(&log.store, EVENT, &added, Some("{}")).await;
            assert_eq!(log.verdict().await, "unsealed_event");
            put(&log.store, EVENT, &added, None).await;
        }
        log.wait(1201);
        assert_eq!(log.verdict().await, "stale");
    }
}

#[tokio::test]
async fn the_sealers_present_state_cannot_rewrite_what_was_sealed() {
    for signer in signers() {
        let mut log = Log::new(signer).await;
        let keys = log.grow(&mut log.sealer(), 6).await;
        let file = StateFile::open(log.folder.path(), false, Box::new(Unsynced)).unwrap();
        let stolen = file.load().unwrap();
        drop(file);
        put(&log.store, EVENT, &keys[5], Some("{}")).await;

        // Sealing the changed event again leaves the first seal to contradict it.
        let id = EventId::parse(&keys[5]).unwrap();
        put(&log.store, UNSEALED, &id.inverted().key(), Some("{}")).await;
        log.sealer().step(log.now).await.unwrap();
        assert_eq!(log.verdict().await, "changed_event");

        // Signing seal 6 again takes its leaf, and the state has only later ones.
        let forged = Body {
            entries: vec![Entry::new(id, "{}")],
            ..stolen.last.clone()
        };
        let (signature, _) = stolen.signer.sign(&forged.message()).unwrap();
        put_seal(
            &log.store,
            6,
            Some(&[forged.to_bytes(), signature].concat()),
        )
        .await;
        assert_eq!(
            verdict(&log.store, &log.check()).await,
            Err(Fault::BadSeal(6))
        );

        // A whole new log has another fingerprint.
        init(log.store.clone(), log.folder.path(), Scheme::Identity, true)
            .await
            .unwrap();
        assert_eq!(
            verdict(&log.store, &log.check()).await,
            Err(Fault::OtherLog)
        );
    }
}

#[tokio::test]
async fn an_event_cannot_pass_for_expired_and_be_shown_as_new() {
    let log = Log::new(short_signer()).await;
    let key = event_key(1000, 0);
    for (json, expected) in [
        (r#"{"at":1000}"#, "ok"),
        (r#"{"at":1001}"#, "changed_event"),
        (r#"{"at":1000,"at":1001}"#, "changed_event"),
        (r#"["id",1001,"revoked","alice",null,""]"#, "changed_event"),
    ] {
        put(&log.store, EVENT, &key, Some(json)).await;
        assert_eq!(log.verdict().await, expected);
    }
}

#[tokio::test]
async fn a_jump_may_pass_only_a_checkpoint_that_has_expired() {
    let mut log = Log::new(short_signer()).await;
    let mut sealer = log.sealer();
    log.grow(&mut sealer, 2).await;
    let seen = verdict(&log.store, &log.check()).await.unwrap().checkpoint;
    log.grow(&mut sealer, 10).await;
    let retention = Duration::from_secs(300);
    for (seconds, expected) in [(seen.seconds, "ok"), (log.now.wall - 299, "fork")] {
        let checkpoint = Some(Checkpoint { seconds, ..seen });
        let check = Check {
            checkpoint,
            retention,
            ..log.check()
        };
        assert_eq!(name(&verdict(&log.store, &check).await), expected);
    }
}

#[tokio::test]
async fn no_retention_is_short_enough_to_hide_a_young_key() {
    let mut log = Log::new(short_signer()).await;
    let retention = Duration::from_secs(60);
    let mut sealer = log.sealer().retention(Some(retention));
    log.grow(&mut sealer, 9).await;
    assert_eq!(log.seals().await, Vec::from_iter(0..10));
    put_seal(&log.store, 5, None).await;
    let mut check = Check::new(log.fingerprint);
    (check.retention, check.now) = (retention, log.now.wall);
    assert_eq!(name(&verdict(&log.store, &check).await), "missing_seal");
    (check.now, check.max_age) = (check.now + SEAL_LIFE.as_secs(), 2 * SEAL_LIFE);
    assert_eq!(name(&verdict(&log.store, &check).await), "ok");
}

#[tokio::test]
async fn events_that_were_sealed_late_are_listed() {
    let mut log = Log::new(short_signer()).await;
    let event = log.event(false).await;
    log.wait(1741);
    log.grow(&mut log.sealer(), 1).await;
    let mut seen = Vec::new();
    verify(log.store.clone(), &log.check(), |progress| {
        seen.push(progress)
    })
    .await
    .unwrap();
    assert_eq!(
        seen.pop(),
        Some(Progress::Read {
            seals: 2,
            events: 2
        })
    );
    seen.retain(|progress| matches!(progress, Progress::Late { .. }));
    assert_eq!(
        seen,
        [Progress::Late {
            event,
            seal: 1,
            delay: 1801
        }]
    );
}
