//! The host's side of the channel: each answer of a key, and the files of known keys.
//!
//! The host accepts no answer but the one that the key gave, and no file makes it panic.
#![no_main]

use std::fs;
use std::rc::Rc;

use pq_sig::channel::{self, Error, Seen, Step, Trust};
use pqsk_client::KnownKeys;
use pqsk_ctap::testing::TestKey;
use pqsk_fuzz::Cases;

pqsk_fuzz::target!(cases);

const CBOR: u8 = 0x10;
const CHANNEL: u8 = 0x51;
const GET_INFO: u8 = 0x04;

fn cases() -> Cases {
    let mut cases = Cases::default();
    let mut key = TestKey::new(0);
    // A first handshake has the identity's signature, and the next one does not.
    let mut seen = Vec::new();
    for _ in 0..2 {
        let mut answers = Vec::new();
        let honest = converse(&seen, |step, message| {
            let request = [&[CHANNEL, step as u8], message].concat();
            let answer = key.exchange(CBOR, &request).unwrap().split_off(1);
            answers.push(answer.clone());
            answer
        });
        let answers = Rc::new(answers);
        for (at, answer) in answers.iter().enumerate() {
            let (answers, seen) = (Rc::clone(&answers), seen.clone());
            cases.add(answer, move |bytes| {
                let mut replayed = (0..).map(|i| if i == at { bytes } else { &answers[i] });
                let outcome = converse(&seen, |_, _| replayed.next().unwrap().to_vec());
                assert_eq!(outcome.is_ok(), bytes == answers[at]);
            });
        }
        seen = vec![honest.unwrap()];
    }

    cases.add(&seen[0].to_bytes(), |bytes| {
        if let Ok(seen) = Seen::from_bytes(bytes) {
            assert_eq!(seen.to_bytes(), bytes);
            assert!(!seen.follows(&[seen]));
        }
    });

    let known = include_str!("../../libraries/client/tests/fixtures/known_keys-v1");
    let utf16 = format!("\u{feff}{known}");
    let utf16: Vec<u8> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for honest in [known.as_bytes(), &utf16] {
        let folder = tempfile::tempdir().unwrap();
        cases.add(honest, move |bytes| {
            let path = folder.path().join("known_keys");
            fs::write(&path, bytes).unwrap();
            for (fingerprint, name) in KnownKeys::open(path).iter().flat_map(KnownKeys::keys) {
                assert_eq!(fingerprint.to_string().parse().ok(), Some(fingerprint));
                assert!(!name.contains(['\r', '\n']));
            }
        });
    }
    cases
}

/// A handshake and one command, always with the same randomness so that answers can be replayed.
fn converse(seen: &[Seen], mut key: impl FnMut(Step, &[u8]) -> Vec<u8>) -> Result<Seen, Error> {
    let exchange = |step, message: &[u8]| Ok::<_, Error>(key(step, message));
    let (mut channel, seen) = channel::connect(Trust::FirstUse, seen, &[1; 32], exchange)?;
    let answer = key(Step::Record, &channel.seal(vec![GET_INFO])?);
    channel.open(answer).map(|_| seen)
}
