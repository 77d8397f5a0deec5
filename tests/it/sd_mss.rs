use pq_sig::{Marker, Reason, Suite, Tier, VerifyError};
use pqsk_ctap::Config;
use pqsk_ctap::testing::{Error, Registration, SignIn, TestFlash, TestKey, field};
use sk_cbor::{cbor_map, cbor_text};

use crate::support::*;

#[test]
fn every_suite_signs_in_across_restarts_however_it_was_made() {
    let mut config = Config::default();
    config.glitch_checks = true;
    let mut key = TestKey::open(1, TestFlash::new(20), config).unwrap();
    for &suite in Suite::ALL {
        let enveloped = Registration::enveloped(suite);
        let requests = [
            Registration::of(suite),
            Registration::of(suite).discoverable(suite.name().as_bytes()),
            enveloped.clone().discoverable(&enveloped.user),
            enveloped,
        ];
        for request in requests {
            let mut credential = key.register(&request).unwrap();
            assert_eq!(credential.record.as_ref().unwrap().params(), suite.params());
            assert_eq!(int(&credential.cose_key, 3), request.algorithms[0]);
            assert_eq!(field(&credential.response, 1), Some(cbor_text!("none")));
            assert_eq!(field(&credential.response, 3), Some(cbor_map! {}));
            for leaf in 0..2 {
                let request = key.hinted(&credential);
                let assertion = key.assertion(&request).unwrap();
                assert_eq!(
                    assertion.id,
                    request.allow.unwrap()[0],
                    "the hinted ID is echoed"
                );
                assert_eq!(assertion.message[33..37], [0; 4], "signCount");
                let verified = credential.verify(&assertion).unwrap();
                assert_eq!((verified.tier, verified.leaf), (Tier::Shallow, Some(leaf)));
                key.replug().unwrap();
            }
        }
    }
}

#[test]
fn losses_move_the_key_from_shallow_to_deep_to_backup() {
    let mut key = TestKey::new(2);
    let mut credential = key.register(&Registration::of(Suite::DEFAULT)).unwrap();
    let mut ledger = Ledger::default();
    for (losses, tier) in [
        (3, Tier::Shallow),
        (4, Tier::Deep),
        (19, Tier::Deep),
        (20, Tier::Backup),
        (0, Tier::Shallow),
    ] {
        for _ in 0..losses {
            ledger.lose(&mut key, &credential).unwrap();
        }
        key.replug().unwrap();
        assert_eq!(
            ledger.sign_in(&mut key, &mut credential).unwrap().tier,
            tier,
            "{losses} losses"
        );
    }
}

#[test]
fn a_pure_credential_survives_exactly_135_losses() {
    for (losses, outcome) in [
        (135, Ok(Tier::Deep)),
        (
            136,
            Err(Error::Rejected(VerifyError::Marker(Marker::Exhausted))),
        ),
    ] {
        let mut key = TestKey::new(3);
        let mut credential = key.register(&Registration::of(PURE)).unwrap();
        for _ in 0..losses {
            key.lose(&credential).unwrap();
        }
        assert_eq!(
            key.sign_in(&mut credential).map(|verified| verified.tier),
            outcome
        );
    }
}

#[test]
fn a_thousand_probes_spend_nothing_and_write_nothing() {
    let mut key = TestKey::new(4);
    let mut credential = key.register(&Registration::of(Suite::DEFAULT)).unwrap();
    let classical = key.register(&Registration::offering(&[ES256])).unwrap();
    let writes = key.flash.writes();
    key.board().answer = None;
    for i in 0..1000 {
        let mut probe = if i % 2 == 0 {
            key.hinted(&credential)
        } else {
            SignIn::with(&credential)
        };
        probe.presence = false;
        let assertion = key.assertion(&probe).unwrap();
        assert_eq!(
            (assertion.signature, assertion.id),
            (vec![0xff], probe.allow.unwrap().remove(0))
        );
    }
    let mut probe = SignIn::with(&classical);
    probe.presence = false;
    key.assertion(&probe).unwrap();
    assert_eq!(key.flash.writes(), writes);
    key.replug().unwrap();
    assert_eq!(key.sign_in(&mut credential).unwrap().leaf, Some(0));
}

#[test]
fn the_assertions_after_a_probe_are_probes_too() {
    let mut key = TestKey::new(6);
    for user in [b"a", b"b"] {
        key.register(&Registration::of(Suite::DEFAULT).discoverable(user))
            .unwrap();
    }
    let mut probe = SignIn::at(SITE);
    probe.presence = false;
    let first = key.assertion(&probe).unwrap();
    assert_eq!(marker(key.next_assertion(&first)), Some(Marker::Probe));
}

#[test]
fn a_hint_works_only_for_sd_mss() {
    let mut key = TestKey::new(7);
    for algorithm in [ES256, ML_DSA_44] {
        let mut credential = key.register(&Registration::offering(&[algorithm])).unwrap();
        credential.id.extend([0; 44]);
        assert_eq!(key.lose(&credential), Err(NO_CREDENTIALS));
    }
}

#[test]
fn the_right_hint_is_taken_from_a_list_and_a_forged_one_counts_as_none() {
    let mut key = TestKey::new(8);
    let mut credential = key.register(&Registration::of(Suite::DEFAULT)).unwrap();
    let mut request = key.hinted(&credential);
    request
        .allow
        .as_mut()
        .unwrap()
        .splice(..0, [vec![1; 285], vec![2; 76], vec![], vec![3; 900]]);
    let hinted = key.assertion(&request).unwrap();
    credential.verify(&hinted).unwrap();

    let mut forged = key.hinted(&credential);
    *forged.allow.as_mut().unwrap()[0].last_mut().unwrap() ^= 1;
    let hintless = key.assertion(&forged).unwrap();
    credential.verify(&hintless).unwrap();
    assert_eq!(
        (hinted.signature.len(), hintless.signature.len()),
        (597, 665)
    );
}

#[test]
fn the_site_s_order_of_algorithms_decides_unless_it_asks_for_an_envelope() {
    let mut key = TestKey::new(9);
    let default = Suite::DEFAULT.algorithm().into();
    let mut choice = |offered: &[i64], enveloped: bool| {
        let mut request = if enveloped {
            Registration::enveloped(PURE)
        } else {
            Registration::of(PURE)
        };
        request.algorithms = offered.to_vec();
        key.register(&request)
            .map(|c| (int(&c.cose_key, 3), c.record.map(|r| r.params())))
    };
    assert_eq!(
        choice(&[-257, default, ES256], false),
        Ok((default, Some(Suite::DEFAULT.params())))
    );
    assert_eq!(choice(&[ES256, default], false), Ok((ES256, None)));
    assert_eq!(
        choice(&[ML_DSA_44, EDDSA, ES256], true),
        Ok((ES256, Some(PURE.params())))
    );
    assert_eq!(
        choice(&[default, ES256], true),
        Ok((default, Some(Suite::DEFAULT.params())))
    );
    assert_eq!(choice(&[EDDSA], true), Ok((EDDSA, None)));
    assert_eq!(choice(&[-257, -65600], false), Err(Error::Status(0x26)));
}

#[test]
fn an_envelope_s_es256_key_is_a_point_that_nobody_chose() {
    use sha2::{Digest, Sha256};
    let credential = TestKey::new(10)
        .register(&Registration::enveloped(PURE))
        .unwrap();
    let point = es256_key(&credential.cose_key).to_encoded_point(false);
    assert_eq!(point.x(), Some(&Sha256::digest("sd-MSS v1 envelope")));
}

#[test]
fn after_a_restore_a_backup_moves_on_and_a_pure_credential_stops() {
    let mut key = TestKey::new(11);
    let mut ledger = Ledger::default();
    let requests = [Suite::DEFAULT, PURE].map(Registration::of);
    let [mut wrapped, pure] = requests
        .clone()
        .map(|request| key.register(&request).unwrap());
    let mut discoverable = key
        .register(&requests[0].clone().discoverable(b"a"))
        .unwrap();
    let copy = key.flash.image();
    for credential in [&wrapped, &pure, &discoverable] {
        ledger.lose(&mut key, credential).unwrap();
    }

    key.flash = TestFlash::from_image(&copy);
    key.config.restored = true;
    key.replug().unwrap();
    key.replug().unwrap();
    for credential in [&mut wrapped, &mut discoverable] {
        assert_eq!(
            marker(key.assertion(&SignIn::with(credential))),
            Some(Marker::NeedsHint)
        );
        let verified = ledger.sign_in(&mut key, credential).unwrap();
        assert_eq!(
            (verified.tier, verified.new_epoch),
            (Tier::Backup, Some(Reason::StateLost))
        );
        assert_eq!(
            ledger.sign_in(&mut key, credential).unwrap().tier,
            Tier::Shallow
        );
    }
    assert_eq!(marker(key.lose(&pure)), Some(Marker::Retired));
    assert_eq!(
        marker(key.assertion(&SignIn::with(&pure))),
        Some(Marker::Retired)
    );
    assert_eq!(
        (status(&mut key, 3), status(&mut key, 4)),
        (2, 1),
        "pinned and evictable"
    );
}

#[test]
fn a_credential_is_excluded_until_it_can_never_sign_again() {
    let mut key = TestKey::new(12);
    let requests = [
        Registration::of(Suite::DEFAULT),
        Registration::of(PURE),
        Registration::of(PURE).discoverable(b"a"),
    ];
    let ids = requests.map(|request| key.register(&request).unwrap().id);
    let refusals = |key: &mut TestKey| {
        ids.clone().map(|id| {
            let mut request = Registration::of(Suite::DEFAULT);
            request.exclude = vec![id];
            key.register(&request).err()
        })
    };
    assert_eq!(refusals(&mut key), [Some(CREDENTIAL_EXCLUDED); 3]);
    key.config.restored = true;
    key.replug().unwrap();
    assert_eq!(refusals(&mut key), [Some(CREDENTIAL_EXCLUDED), None, None]);
}

#[test]
fn an_unnoticed_rollback_is_caught_by_the_hint() {
    let mut key = TestKey::new(13);
    let [mut default, mut pure] =
        [Suite::DEFAULT, PURE].map(|s| key.register(&Registration::of(s)).unwrap());
    let copy = key.flash.image();
    key.sign_in(&mut default).unwrap();
    key.sign_in(&mut pure).unwrap();
    let mut key = key_from(14, TestFlash::from_image(&copy));
    assert_eq!(
        key.sign_in(&mut default).unwrap().new_epoch,
        Some(Reason::VerifierAhead)
    );
    assert_eq!(marker(key.lose(&pure)), Some(Marker::Retired));
    key.replug().unwrap();
    assert_eq!(
        marker(key.assertion(&SignIn::with(&pure))),
        Some(Marker::Retired)
    );
}

#[test]
fn a_retired_credential_does_not_shadow_its_replacement() {
    let mut key = TestKey::new(15);
    let retired = key.register(&Registration::of(PURE)).unwrap();
    key.config.restored = true;
    key.replug().unwrap();
    let mut replacement = key.register(&Registration::of(PURE)).unwrap();
    let mut request = key.hinted(&retired);
    request.allow.as_mut().unwrap().push(vec![0; 241]);
    assert_eq!(marker(key.assertion(&request)), Some(Marker::Retired));
    let hinted = key.hinted(&replacement).allow.unwrap();
    request.allow.as_mut().unwrap().extend(hinted);
    replacement
        .verify(&key.assertion(&request).unwrap())
        .unwrap();
}
