//! Known answers: the protocol's own from a separate implementation, and NIST's.

use std::string::String;
use std::{env, fs, path::Path, vec};

use serde_json::Value;

use super::*;
use crate::address::LeafAddress;
use crate::hash::Hasher;
use crate::kernel::Kernel;
use crate::window::Window;
use crate::wots::Wots;

/// The ES256 and ML-DSA signatures at the end of a backup signature, which are random.
const HEDGED: usize = 64 + 2420;

fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn state(value: &Value) -> Option<State> {
    let number = |name| value[name].as_u64().unwrap() as u32;
    let epoch = |name| Epoch(bytes(&value[name]).try_into().unwrap());
    value.is_object().then(|| State {
        position: Position {
            epoch: epoch("E"),
            shallow: number("s"),
            deep: number("d"),
        },
        parent: epoch("parent"),
        reason: Reason::from_code(number("reason") as u8).unwrap(),
        frozen: value["frozen"].as_bool().unwrap(),
    })
}

fn stories() -> Vec<Value> {
    serde_json::from_str(include_str!("../../../tests/sdmss.json")).unwrap()
}

fn nist(file: &str) -> Value {
    let folder: String = env::var("PQSK_VECTORS").expect("PQSK_VECTORS names the vectors' folder");
    serde_json::from_slice(&fs::read(Path::new(&folder).join(file)).unwrap()).unwrap()
}

#[test]
fn the_signer_matches_every_step_on_every_kernel() {
    for (kernel, story) in
        Kernel::available().flat_map(|k| stories().into_iter().map(move |s| (k, s)))
    {
        kernel.choose();
        let params = Params::from_bytes(bytes(&story["params"]).try_into().unwrap()).unwrap();
        let seed: [u8; 32] = bytes(&story["seed"]).try_into().unwrap();
        for (i, step) in list(&story["steps"]).iter().enumerate() {
            let place = (kernel.name(), &story["name"], i);
            let hint = step["hint"]
                .is_string()
                .then(|| bytes(&step["hint"]).try_into().unwrap());
            let message = bytes(&step["message"]);
            let (auth_data, hash) = message.split_last_chunk().unwrap();
            let sign = |device: &mut Ram| {
                let mut signer = Signer::new(params, seed.into()).with_glitch_checks(i % 2 == 1);
                signer
                    .sign(device, hint.as_ref(), auth_data, hash)
                    .unwrap()
                    .into_bytes()
            };
            let (before, after) = (state(&step["key"]), state(&step["keyAfter"]));
            let mut device = Ram::new(before);
            let mut signature = sign(&mut device);

            let epoch = |state: Option<State>| state.map(|state| state.position.epoch);
            if epoch(after) != epoch(before) {
                // Ours is another random epoch. In theirs, the same hint gets the same answer.
                assert_ne!(epoch(device.state), epoch(before), "{place:?}");
                device.state.as_mut().unwrap().position.epoch = epoch(after).unwrap();
                signature = sign(&mut device);
            }
            assert_eq!(device.state, after, "{place:?}");
            let is_frozen = device.state.is_some_and(|state| state.is_frozen());
            assert_eq!(is_frozen, step["keyAfter"]["frozen"] == true, "{place:?}");

            let expected = bytes(&step["signature"]);
            let fixed = expected.len()
                - if expected.len() > 1 && expected[0] >= 0x80 {
                    HEDGED
                } else {
                    0
                };
            assert_eq!(signature.len(), expected.len(), "{place:?}");
            assert_eq!(signature[..fixed], expected[..fixed], "{place:?}");
            assert_verifies_as_told(step, &signature);
        }
    }
}

#[test]
fn the_verifier_matches_every_step_on_every_kernel() {
    for kernel in Kernel::available() {
        kernel.choose();
        for step in stories().iter().flat_map(|story| list(&story["steps"])) {
            assert_verifies_as_told(step, &bytes(&step["signature"]));
        }
    }
}

fn assert_verifies_as_told(step: &Value, signature: &[u8]) {
    let record = Record::from_bytes(&bytes(&step["record"])).unwrap();
    let verified = record.verify(&bytes(&step["message"]), signature).ok();
    assert_eq!(
        verified.as_ref().map(|v| v.tier.name()),
        step["tier"].as_str()
    );
    let after = verified.map_or(record, |verified| verified.record);
    assert_eq!(after.to_bytes(), bytes(&step["recordAfter"]));
}

#[test]
fn public_keys_and_envelopes_match() {
    for story in stories() {
        let public = bytes(&story["steps"][0]["record"]);
        let record = Record::from_bytes(&public).unwrap();
        let seed: [u8; 32] = bytes(&story["seed"]).try_into().unwrap();
        let state = State {
            position: record.position(),
            ..State::start_of(Epoch::default(), Epoch::default(), None)
        };
        let ours = Signer::new(record.params(), seed.into()).public_key(&mut Ram::new(Some(state)));
        assert_eq!(ours.unwrap().unwrap().to_bytes(), public);

        let id = bytes(&story["envelopeId"]);
        assert_eq!(envelope::wrap_id(&[0x11; 32], &record), id);
        assert_eq!(
            envelope::split_id(&id),
            Some((&[0x11; 32][..], &public[..]))
        );

        for step in list(&story["steps"])
            .iter()
            .filter(|step| step["tier"] == "deep")
        {
            let (record, hint) = (
                Record::from_bytes(&bytes(&step["record"])).unwrap(),
                bytes(&step["hint"]),
            );
            assert_eq!(record.hint(hint[..12].try_into().unwrap()), *hint);
        }
    }
}

#[test]
#[ignore = "needs NIST's vectors in the folder PQSK_VECTORS"]
fn nist_slh_dsa_roots_match_on_every_kernel() {
    let vectors = nist("acvp-slh-dsa-sha2-keygen.json");
    for kernel in Kernel::available() {
        kernel.choose();
        let mut count = 0;
        for group in list(&vectors["groups"]) {
            let number = |name: &str| group[name].as_u64().unwrap() as u8;
            let wots = Wots::new(number("n"), number("lgW")).unwrap();
            let window = Window::new(number("layer"), number("treeHeight"), 0);
            for test in list(&group["tests"]) {
                let hasher = Hasher::new(&bytes(&test["pkSeed"]));
                let mut leaves = vec![0; window.leaves().len() * wots.n()];
                let first = LeafAddress::new(window.layer, 0);
                wots.leaves(&hasher, &bytes(&test["skSeed"]), first, &mut leaves);
                assert_eq!(
                    *window.root(&hasher, &leaves),
                    *bytes(&test["pkRoot"]),
                    "{}",
                    kernel.name()
                );
                count += 1;
            }
        }
        assert_eq!(count, 60);
    }
}

#[test]
#[ignore = "needs NIST's vectors in the folder PQSK_VECTORS"]
fn nist_ml_dsa_keys_match() {
    let vectors = nist("acvp-ml-dsa-keygen.json");
    let group = list(&vectors["groups"])
        .iter()
        .find(|group| group["parameterSet"] == "ML-DSA-44");
    let tests = list(&group.unwrap()["tests"]);
    assert_eq!(tests.len(), 10);
    for test in tests {
        assert_eq!(
            ml_dsa::public_key(&bytes(&test["seed"]).try_into().unwrap()),
            *bytes(&test["pk"])
        );
    }
}
