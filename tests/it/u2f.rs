use pq_sig::Suite;
use pqsk_ctap::testing::{Registration, TestKey};
use pqsk_ctap::{Action, Answer};
use sha2::{Digest, Sha256};

use crate::support::*;

const CHALLENGE: [u8; 32] = [1; 32];
const TOUCH_NEEDED: [u8; 2] = [0x69, 0x85];
const WRONG_DATA: [u8; 2] = [0x6a, 0x80];
const SIGN: u8 = 0x03;
const CHECK_ONLY: u8 = 0x07;
const SIGN_SILENTLY: u8 = 0x08;

fn apdu(key: &mut TestKey, instruction: u8, mode: u8, site: &str, rest: &[u8]) -> Vec<u8> {
    let data = [&CHALLENGE, &Sha256::digest(site)[..], rest].concat();
    let head = [0, instruction, mode, 0, 0];
    key.exchange(
        0x03,
        &[
            &head[..],
            &(data.len() as u16).to_be_bytes(),
            &data,
            &[0, 0],
        ]
        .concat(),
    )
    .unwrap()
}

fn register(key: &mut TestKey, site: &str) -> Vec<u8> {
    apdu(key, 1, 0, site, &[])
}

fn authenticate(key: &mut TestKey, mode: u8, id: &[u8]) -> Vec<u8> {
    apdu(key, 2, mode, SITE, &[&[id.len() as u8], id].concat())
}

#[test]
fn a_check_of_an_id_asks_nobody() {
    let mut key = TestKey::new(1);
    let response = register(&mut key, SITE);
    let id = &response[67..][..response[66].into()];
    assert_eq!(authenticate(&mut key, CHECK_ONLY, id), TOUCH_NEEDED);
    assert_eq!(key.board().last_prompt, Some((Action::Register, None)));
}

#[test]
fn the_prompt_lasts_as_long_as_the_client_asks_and_a_denial_sticks() {
    let mut key = TestKey::new(2);
    key.board().answer = None;
    for _ in 0..3 {
        assert_eq!(register(&mut key, SITE), TOUCH_NEEDED);
        key.board().now_ms += 2000;
        assert!(key.board().is_asking);
    }
    key.board().now_ms += 2000;
    key.authenticator.step(0).unwrap();
    assert!(!key.board().is_asking);

    key.board().answer = Some(Answer::Denied);
    assert_eq!(register(&mut key, SITE), TOUCH_NEEDED);
    key.board().answer = Some(Answer::Approved);
    assert_eq!(register(&mut key, SITE), TOUCH_NEEDED);
    assert!(register(&mut key, "example.org").ends_with(&[0x90, 0]));
}

#[test]
fn post_quantum_ids_are_unknown() {
    let mut key = TestKey::new(3);
    let requests = [
        Registration::of(Suite::DEFAULT),
        Registration::enveloped(PURE),
        Registration::offering(&[ML_DSA_44]),
    ];
    for request in requests {
        let id = key.register(&request).unwrap().id;
        for mode in [SIGN, CHECK_ONLY, SIGN_SILENTLY] {
            assert_eq!(authenticate(&mut key, mode, &id), WRONG_DATA);
        }
    }
}

#[test]
fn a_probe_for_a_touch_is_not_shown_as_a_registration() {
    let mut key = TestKey::new(9);
    for application in [[0x41; 32], Sha256::digest("make.me.blink").into()] {
        let request = [&[0, 1, 0, 0, 0, 0, 64], &CHALLENGE[..], &application].concat();
        key.board().last_prompt = None;
        key.exchange(0x03, &request).unwrap();
        assert_eq!(key.board().last_prompt, Some((Action::Select, None)));
    }
}
