//! The verifier and the parsers: what they refuse, and why.

use std::format;
use std::string::ToString;

use super::*;

/// A record, and for it a signature of each form: shallow, hint-less, deep and backup.
fn forms() -> Vec<(Pair, Vec<u8>)> {
    let form = |(losses, hinted)| {
        let mut pair = Pair::new(Suite::DEFAULT.params());
        pair.lose(6);
        pair.sign_in();
        pair.lose(losses);
        let signature = if hinted {
            pair.sign()
        } else {
            pair.sign_with(None)
        };
        (pair, signature)
    };
    [(1, true), (1, false), (9, true), (20, true)]
        .map(form)
        .into()
}

#[test]
fn changing_any_byte_is_refused() {
    for (pair, signature) in forms() {
        let tier = pair.verify(&signature).unwrap().tier;
        for i in 0..signature.len() {
            let mut altered = signature.clone();
            altered[i] ^= 1 << (i % 8);
            assert!(pair.verify(&altered).is_err(), "{tier} byte {i}");
            assert!(matches!(
                pair.verify(&signature[..i]),
                Err(VerifyError::Malformed(_))
            ));
        }
        for head in (0..=255).filter(|head| *head != signature[0]) {
            assert!(pair.verify(&[&[head], &signature[1..]].concat()).is_err());
        }
        let (expected, found) = (signature.len(), signature.len() + 1);
        let longer = pair.verify(&[&signature[..], &[0]].concat());
        assert_eq!(
            longer.unwrap_err(),
            ParseError::Length { expected, found }.into()
        );
        assert_eq!(
            pair.record.verify(b"another", &signature).unwrap_err(),
            VerifyError::Mismatch(tier)
        );
    }
}

#[test]
fn only_defined_heads_get_past_the_first_byte() {
    for (suite, defined) in [
        (Suite::DEFAULT, [0..4, 0x20..0x24, 0x63..0x64, 0x80..0x84]),
        (
            Suite::Sdmss128Hash,
            [0..4, 0x20..0x24, 0x63..0x64, 0x80..0x85],
        ),
        (Suite::Sdmss128Pure, [0..8, 0x20..0x28, 0x67..0x68, 0..0]),
    ] {
        let pair = Pair::new(suite.params());
        for value in 0..=255 {
            let undefined = ParseError::Undefined {
                field: "head",
                value,
            }
            .into();
            let is_defined = pair.verify(&[value, 0]).unwrap_err() != undefined;
            assert_eq!(
                is_defined,
                defined.iter().any(|heads| heads.contains(&value)),
                "{value:#x}"
            );
        }
    }
}

#[test]
fn a_record_never_moves_back() {
    let mut pair = Pair::new(Suite::DEFAULT.params());
    let signatures: Vec<_> = (0..21).map(|_| pair.sign()).collect();
    for (newer, signature) in signatures.iter().enumerate() {
        let record = pair.verify(signature).unwrap().record;
        // A backup signature spends no leaf, so only its challenge keeps it from verifying twice.
        for older in &signatures[..=newer.min(19)] {
            assert_eq!(
                record.verify(&MESSAGE, older).unwrap_err(),
                VerifyError::Stale
            );
        }
    }
    pair.sign_in();
    pair.sign_in();
    assert_eq!(
        pair.verify(&signatures[20]).unwrap_err(),
        VerifyError::Stale
    );
}

#[test]
fn a_signature_from_beyond_the_window_is_refused() {
    let mut pair = Pair::new(Suite::DEFAULT.params());
    let old = pair.record.clone();
    let outside = |signature: &[u8]| {
        old.verify(&MESSAGE, signature).err() == Some(VerifyError::OutsideWindow)
    };
    pair.sign_in();
    assert!(outside(&pair.sign()));
    pair.lose(1);
    assert!(!outside(&pair.sign_with(None)));
    assert!(outside(&pair.sign_with(None)));
    pair.lose(15);
    pair.sign_in();
    pair.lose(4);
    assert!(outside(&pair.sign()));
}

#[test]
fn an_epoch_must_follow_the_records() {
    let mut pair = Pair::new(Suite::DEFAULT.params());
    let first = pair.record.clone();
    for follows in [true, false] {
        pair.device.state = None;
        pair.lose(1);
        pair.sign_with(None);
        let signature = pair.sign();
        let verified = pair.verify(&signature).unwrap();
        assert_eq!(
            (verified.new_epoch, verified.skipped),
            (Some(Reason::StateLost), 1)
        );
        pair.record = verified.record;
        assert_eq!(pair.verify(&signature).unwrap().new_epoch, None);
        assert_eq!(
            first.verify(&MESSAGE, &signature).err(),
            (!follows).then_some(VerifyError::UnrelatedEpoch)
        );
    }
}

#[test]
fn a_new_epoch_must_give_its_reason() {
    let mut pair = Pair::new(Suite::DEFAULT.params());
    pair.device.state = Some(State::start_of(
        Epoch([1; 16]),
        pair.record.position().epoch,
        None,
    ));
    let signature = pair.sign();
    assert_eq!(
        pair.verify(&signature).unwrap_err(),
        VerifyError::UnrelatedEpoch
    );
}

#[test]
fn backup_keys_must_be_the_committed_ones() {
    let (pair, mut thief) = (
        Pair::new(Suite::DEFAULT.params()),
        Pair::new(Suite::DEFAULT.params()),
    );
    thief.signer = Signer::new(Suite::DEFAULT.params(), [9; 32].into());
    thief.device.state = pair.device.state;
    thief.record = thief.signer.public_key(&mut thief.device).unwrap().unwrap();
    thief.device.state = None;
    let signature = thief.sign();
    assert!(thief.verify(&signature).is_ok());
    assert_eq!(
        pair.verify(&signature).unwrap_err(),
        VerifyError::Mismatch(Tier::Backup)
    );
}

#[test]
fn only_a_rootless_signature_may_go_uncommitted() {
    let optional =
        |(pair, signature): &(Pair, Vec<u8>)| pair.verify(signature).unwrap().commit_optional;
    assert_eq!(
        forms().iter().map(optional).collect::<Vec<_>>(),
        [true, false, false, false]
    );
}

#[test]
fn a_one_time_signature_verifies_without_allocating() {
    for (pair, signature) in &forms()[..3] {
        let bytes = pair.record.to_bytes();
        let verify = || {
            assert!(
                Record::from_bytes(&bytes)
                    .unwrap()
                    .verify(&MESSAGE, signature)
                    .is_ok()
            )
        };
        assert_eq!(allocation_counter::measure(verify).count_total, 0);
    }
}

#[test]
fn markers_never_verify() {
    let pair = Pair::new(Suite::DEFAULT.params());
    for byte in 0xfc..=0xff {
        assert!(
            matches!(pair.verify(&[byte]), Err(VerifyError::Marker(marker)) if marker.byte() == byte)
        );
    }
}

#[test]
fn malformed_keys_and_states_are_named() {
    let pair = Pair::new(Suite::DEFAULT.params());
    let (public, state) = (
        pair.record.to_bytes(),
        pair.device.state.unwrap().to_bytes(),
    );
    let with = |bytes: &[u8], i: usize, value| [&bytes[..i], &[value], &bytes[i + 1..]].concat();
    for (i, value, message) in [
        (
            0,
            2,
            "its format is version 2, which this release cannot read",
        ),
        (1, 17, "n must be 16, 24 or 32, not 17"),
        (1, 24, "n must be 16 with a backup, not 24"),
        (2, 6, "the shallow height must be 0 to 5, not 6"),
        (2, 3, "expected 230 bytes, found 166"),
        (3, 0, "the deep height must be 1 to 10, not 0"),
        (3, 11, "the deep height must be 1 to 10, not 11"),
        (4, 0x54, "log2(w) must be 4, 6 or 8, not 5"),
        (4, 0x42, "log2(w) must be 4, 6 or 8, not 2"),
        (5, 2, "backup must be 0 or 1, not 2"),
        (22, 0x80, "the counter 2147483648 is not below 2^31"),
    ] {
        assert_eq!(
            Record::from_bytes(&with(&public, i, value))
                .unwrap_err()
                .to_string(),
            message
        );
    }
    assert!((0..public.len()).all(|len| Record::from_bytes(&public[..len]).is_err()));
    assert_eq!(
        State::from_bytes(&with(&state, 40, 4))
            .unwrap_err()
            .to_string(),
        "0x04 is not a defined reason"
    );
    assert_eq!(
        State::from_bytes(&with(&state, 41, 2))
            .unwrap_err()
            .to_string(),
        "frozen must be 0 or 1, not 2"
    );
    assert!(State::from_bytes(&[&state[..], &[0]].concat()).is_err());
}

#[test]
fn suites_are_found_by_name_number_and_handle() {
    for (suite, algorithm) in Suite::ALL.iter().copied().zip((-65606..=-65601).rev()) {
        assert_eq!(Suite::from_algorithm(algorithm), Some(suite));
        assert_eq!(format!(" {suite}\n").to_uppercase().parse(), Ok(suite));
        assert!(UnknownSuite.to_string().contains(suite.name()));
        let handle = [b"sd-MSS\x01", &[(-65600 - algorithm) as u8][..], b"user"].concat();
        assert_eq!(envelope::split_handle(&handle), Some((suite, &b"user"[..])));
    }
    assert_eq!(
        (Suite::from_algorithm(-7), "sdmss".parse::<Suite>()),
        (None, Err(UnknownSuite))
    );
    assert_eq!(envelope::split_handle(b"sd-MSS\x01\x07user"), None);
    for id in [&b"sd-MSS"[..], b"\0\x01sd-MSS", b"x\0\x01sd-MSs"] {
        assert_eq!(envelope::split_id(id), None);
    }
}

#[test]
fn a_record_does_not_print_its_hint_key() {
    let record = Pair::new(Suite::DEFAULT.params()).record;
    let printed = format!("{record:?}");
    assert!(printed.contains("position") && !printed.contains(&format!("{:?}", record.hint_key.0)));
}
