use std::collections::HashSet;
use std::vec::Vec;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::Held::{Leaves, Root};
use super::*;
use crate::{ParseError, SignError, VerifyError};

type Flash = Option<Vec<u8>>;

fn shapes() -> [Shape; 4] {
    [
        Shape::mss(16, 3, 4),
        Shape::new(16, &[(Leaves, 2, 6)]),
        Shape::new(24, &[(Leaves, 1, 4), (Root, 2, 4)]),
        Shape::new(
            16,
            &[(Leaves, 0, 4), (Root, 1, 8), (Leaves, 2, 4), (Root, 3, 4)],
        ),
    ]
    .map(Result::unwrap)
}

fn generate(shape: &Shape) -> (Signer, Flash, Record) {
    let mut flash = None;
    let (signer, record) = Signer::generate(shape.clone(), &mut flash, [1; 32], [2; 16]).unwrap();
    (signer, flash, record)
}

#[test]
fn exactly_the_stated_losses_are_tolerated() {
    for shape in shapes() {
        let (mut signer, mut flash, record) = generate(&shape);
        let mut tiers = Vec::new();
        for _ in 0..=shape.losses_tolerated() {
            let signature = signer.sign(&mut flash, &record.hint(), b"m").unwrap();
            tiers.push(record.verify(b"m", &signature).unwrap().1);
        }
        let expected = shape
            .tiers
            .iter()
            .flat_map(|tier| (0..tier.size()).map(|_| tier.layer.into()));
        assert_eq!(tiers, expected.collect::<Vec<usize>>());
        assert_eq!(
            signer.sign(&mut flash, &record.hint(), b"m"),
            Err(Error::Exhausted)
        );
    }
}

#[test]
fn late_and_lost_signatures_never_reuse_a_leaf_or_mislead_the_verifier() {
    let mut rng = StdRng::seed_from_u64(1);
    for shape in shapes() {
        let (mut signer, mut flash, mut record) = generate(&shape);
        let (mut late, mut used, mut accepted) = (Vec::new(), HashSet::new(), 0);
        for _ in 0..400 {
            if rng.random_bool(0.1) {
                signer = Signer::open(&mut flash).unwrap();
            }
            match signer.sign(&mut flash, &record.hint(), b"m") {
                Ok(signature) => {
                    // Whatever the verifier holds, an answer to its own hint verifies.
                    let (next, tier) = record.verify(b"m", &signature).unwrap();
                    assert!(used.insert((tier, next.counters()[tier])));
                    late.push(signature);
                }
                Err(error) => assert_eq!(error, Error::Exhausted),
            }
            let signature = &late[late.len() - 1 - rng.random_range(0..3.min(late.len()))];
            if let (true, Ok((next, _))) = (rng.random_bool(0.5), record.verify(b"m", signature)) {
                assert!(
                    next.counters()
                        .iter()
                        .zip(record.counters())
                        .all(|(new, old)| new >= old)
                );
                assert!(next.verify(b"m", signature).is_err());
                record = Record::from_bytes(&next.to_bytes()).unwrap();
                accepted += 1;
            }
        }
        assert!(accepted > 100, "{accepted}");
    }
}

#[test]
fn any_change_is_refused() {
    let shape = &shapes()[3];
    let (mut signer, mut flash, record) = generate(shape);
    for _ in 0..9 {
        let signature = signer.sign(&mut flash, &record.hint(), b"m").unwrap();
        for i in 0..signature.len() {
            let mut altered = signature.clone();
            altered[i] ^= 1 << (i % 8);
            assert!(record.verify(b"m", &altered).is_err(), "byte {i}");
            assert!(matches!(
                record.verify(b"m", &signature[..i]),
                Err(VerifyError::Malformed(_))
            ));
        }
        assert!(
            record
                .verify(b"m", &[&signature[..], &[0]].concat())
                .is_err()
        );
        assert!(matches!(
            record.verify(b"n", &signature),
            Err(VerifyError::Mismatch(_))
        ));
    }
}

#[test]
fn a_wrong_hint_spends_nothing_and_a_rollback_stops_the_key() {
    let (mut signer, mut flash, record) = generate(&shapes()[0]);
    let old = flash.clone();
    for i in 0..record.hint().len() {
        let mut hint = record.hint();
        hint[i] ^= 1;
        assert_eq!(signer.sign(&mut flash, &hint, b"m"), Err(Error::WrongHint));
    }
    assert_eq!(flash, old);

    let signature = signer.sign(&mut flash, &record.hint(), b"m").unwrap();
    let (ahead, _) = record.verify(b"m", &signature).unwrap();
    flash = old;
    assert_eq!(
        signer.sign(&mut flash, &ahead.hint(), b"m"),
        Err(Error::RolledBack)
    );
    assert_eq!(
        signer.sign(&mut flash, &record.hint(), b"m"),
        Err(Error::RolledBack)
    );
    assert_eq!(
        signer.sign(&mut None, &record.hint(), b"m"),
        Err(SignError::NoKey.into())
    );
    assert_eq!(
        signer.sign(
            &mut generate(&Shape::mss(16, 2, 4).unwrap()).1,
            &record.hint(),
            b"m"
        ),
        Err(SignError::NoKey.into())
    );
}

#[test]
fn bad_shapes_are_named() {
    let message = |result: Result<Shape, ParseError>| std::format!("{}", result.unwrap_err());
    assert_eq!(
        message(Shape::mss(16, 11, 4)),
        "a height must be 1 to 10 under a root, not 11"
    );
    assert_eq!(
        message(Shape::mss(20, 3, 4)),
        "n must be 16, 24 or 32, not 20"
    );
    assert!(message(Shape::new(16, &[])).starts_with("the number of tiers must be 1 to 255"));
    assert!(Shape::new(16, &[(Leaves, 0, 4); 255]).is_ok());
    assert!(Shape::new(16, &[(Leaves, 0, 4); 256]).is_err());
}

/// A key and a record of version 1, with two signatures lost.
#[test]
fn stored_keys_and_records_still_open() {
    let mut lines = include_str!("../../tests/forest-v1.hex")
        .lines()
        .map(|line| hex::decode(line).unwrap());
    let (mut flash, mut public) = (lines.next(), lines.next().unwrap());
    let record = Record::from_bytes(&public).unwrap();
    let signature = Signer::open(&mut flash)
        .unwrap()
        .sign(&mut flash, &record.hint(), b"m")
        .unwrap();
    assert_eq!(Some(&signature), lines.next().as_ref());
    assert_eq!(
        record.verify(b"m", &signature).unwrap().0.counters(),
        [2, 1]
    );

    *flash.as_mut().unwrap().last_chunk_mut().unwrap() = [0; 5];
    assert!(matches!(
        Signer::open(&mut flash),
        Err(Error::Sign(SignError::NoKey))
    ));

    (flash, public[0]) = (Some(crate::storage::of_version_2()), 2);
    assert!(matches!(
        Signer::open(&mut flash),
        Err(Error::Sign(SignError::Unreadable(ParseError::Version(2))))
    ));
    assert_eq!(Record::from_bytes(&public), Err(ParseError::Version(2)));
}
