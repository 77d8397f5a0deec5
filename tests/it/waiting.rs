//! `Config::work_while_asking`.

use pq_sig::{Suite, Tier};
use pqsk_ctap::Answer;
use pqsk_ctap::testing::{Registration, SignIn, TestKey};
use sk_cbor::cbor_map;

use crate::support::*;

fn patient_key(seed: u64) -> TestKey {
    let mut key = TestKey::new(seed);
    (key.config.work_while_asking, key.config.glitch_checks) = (true, true);
    key.replug().unwrap();
    key
}

/// Touches the key after `slices` of work, and counts the leaves that it computes after that. On
/// this clock the key looks for the touch twice in each slice, and sends a keepalive for each leaf.
fn touched_after<T>(
    key: &mut TestKey,
    slices: usize,
    request: impl FnOnce(&mut TestKey) -> T,
) -> (T, usize) {
    (key.board().hesitation, key.board().tick_ms) = (2 * slices, 50);
    let result = request(key);
    (key.board().hesitation, key.board().tick_ms) = (0, 0);
    (result, key.busy_keepalives.saturating_sub(1))
}

#[test]
fn a_registration_keeps_what_it_computed_before_the_touch() {
    let mut key = patient_key(1);
    for (suite, slices, left) in [
        (Suite::DEFAULT, 0, 20),
        (Suite::DEFAULT, 5, 15),
        (Suite::DEFAULT, 30, 0),
        (PURE, 36, 100),
    ] {
        let request = Registration::of(suite);
        let (credential, leaves) = touched_after(&mut key, slices, |key| key.register(&request));
        assert_eq!(leaves, left);
        key.sign_in(&mut credential.unwrap()).unwrap();
    }
}

#[test]
fn a_refused_registration_of_another_suite_stays_out_of_the_pool() {
    let mut key = patient_key(2);
    key.rest();
    key.board().answer = Some(Answer::Denied);
    assert!(key.register(&Registration::of(PURE)).is_err());
    key.board().answer = Some(Answer::Approved);
    let request = Registration::of(Suite::DEFAULT);
    assert_eq!(
        touched_after(&mut key, 0, |key| key.register(&request)).1,
        0
    );
}

#[test]
fn a_cold_sign_in_computes_no_leaf_after_the_touch() {
    let mut key = patient_key(3);
    let mut credential = key.register(&Registration::of(Suite::DEFAULT)).unwrap();
    for (losses, tier) in [(0, Tier::Shallow), (4, Tier::Deep), (1, Tier::Shallow)] {
        (0..losses).for_each(|_| drop(key.lose(&credential)));
        key.replug().unwrap();
        let (verified, leaves) = touched_after(&mut key, 5, |key| key.sign_in(&mut credential));
        assert_eq!((verified.unwrap().tier, leaves), (tier, 0));
    }
}

#[test]
fn the_wait_goes_to_the_credential_that_signs() {
    let mut key = patient_key(4);
    let mut register = |user: &[u8], protection: u64| {
        let mut request = Registration::of(Suite::DEFAULT).discoverable(user);
        request.extensions = Some(cbor_map! { "credProtect" => protection });
        key.register(&request).unwrap()
    };
    let (_, open, guarded) = (register(b"a", 1), register(b"b", 1), register(b"c", 3));
    let mut listed = SignIn::at(SITE);
    listed.allow = Some(vec![guarded.id.clone(), open.id.clone()]);
    for request in [listed, SignIn::at(SITE)] {
        key.replug().unwrap();
        let (assertion, leaves) = touched_after(&mut key, 5, |key| key.assertion(&request));
        assert_eq!((assertion.unwrap().id, leaves), (open.id.clone(), 0));
    }
}

#[test]
fn a_wait_that_ends_without_a_touch_writes_and_keeps_nothing() {
    let mut key = patient_key(5);
    let mut credential = key.register(&Registration::of(Suite::DEFAULT)).unwrap();
    let writes = key.flash.writes();
    for answer in [Some(Answer::Denied), None] {
        key.board().answer = answer;
        assert!(
            touched_after(&mut key, 5, |key| key.sign_in(&mut credential))
                .0
                .is_err()
        );
    }
    cancel_next(&mut key);
    assert_eq!(key.sign_in(&mut credential).unwrap_err(), CANCELLED);
    assert_eq!(key.flash.writes(), writes);

    key.board().answer = Some(Answer::Approved);
    let (verified, leaves) = touched_after(&mut key, 0, |key| key.sign_in(&mut credential));
    assert_eq!((verified.unwrap().leaf, leaves), (Some(0), 1));
}

#[test]
fn ml_dsa_signs_the_message_that_opensk_makes_however_far_the_wait_came() {
    let mut key = patient_key(6);
    for slices in 0..3 {
        let request = Registration::offering(&[ML_DSA_44]);
        let (credential, _) = touched_after(&mut key, slices, |key| key.register(&request));
        let credential = credential.unwrap();
        for extensions in [None, Some(cbor_map! { "credBlob" => true })] {
            let mut request = SignIn::with(&credential);
            request.extensions = extensions;
            let (signed, _) = touched_after(&mut key, slices, |key| key.assertion(&request));
            let signed = signed.unwrap();
            assert!(is_signed(
                &credential.cose_key,
                &signed.message,
                &signed.signature
            ));
        }
    }
}
