//! Known answers from a separate implementation, and what the printed scheme gives away.

use std::vec::Vec;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::ring::{DEGREE, Multiplier, Q};
use super::*;
use crate::ParseError;

fn vectors() -> Value {
    serde_json::from_str(include_str!("../../tests/ant.json")).unwrap()
}

fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}

fn seed() -> [u8; 32] {
    bytes(&vectors()["seed"]).try_into().unwrap()
}

fn key_of(servers: &[KeyServer; 3], period: u32) -> OneTimeKey {
    let [a, b, c] = servers.each_ref().map(|s| s.part(period).unwrap());
    OneTimeKey::from_parts(period, [&a, &b, &c]).unwrap()
}

#[test]
fn ant_and_ant_fs_match_the_known_answers() {
    let (vectors, seed) = (vectors(), seed());
    let message = bytes(&vectors["message"]);
    for (i, scheme) in [Scheme::Ant, Scheme::AntFs].into_iter().enumerate() {
        let case = &vectors["oneTime"][i];
        let period = case["period"].as_u64().unwrap() as u32;
        let (public, servers) = generate(&mut None, scheme, &seed).unwrap();
        for (j, server) in servers.iter().enumerate() {
            let digest = Sha256::digest(server.part(period).unwrap());
            assert_eq!(digest[..], bytes(&case["partDigests"][j]));
        }
        let key = key_of(&servers, period);
        assert_eq!(key.to_bytes(), bytes(&case["key"]));

        let (mut shares, mut flash) = (Shares::new(scheme, &seed), None);
        shares.skip_to(period);
        storage::save(&mut flash, Shares::<3>::LEN, |out| shares.write(out)).unwrap();
        let signature = sign(&mut flash, &message).unwrap();
        assert_eq!(signature, bytes(&case["signature"]));
        assert!(key.verify(&public, &message, &signature));
        assert!(!key.verify(&public, b"another entry", &signature));
        assert!(!key_of(&servers, period + 1).verify(&public, &message, &signature));
        assert_eq!(
            super::period(&sign(&mut flash, b"").unwrap()),
            Some(period + 1)
        );
    }
}

#[test]
fn the_verifier_stops_at_the_bound_and_at_q() {
    let vectors = vectors();
    let (public, _) = generate(&mut None, Scheme::Ant, &seed()).unwrap();
    let verdicts = vectors["edges"].as_array().unwrap().iter().map(|edge| {
        let (message, signature) = (bytes(&vectors["message"]), bytes(&edge["signature"]));
        let key = OneTimeKey::from_bytes(0, &bytes(&edge["key"]));
        let verdict = key.map(|key| key.verify(&public, &message, &signature));
        assert_eq!(verdict == Ok(true), edge["valid"], "{}", edge["why"]);
        verdict
    });
    let refused = Err(ParseError::Coefficient(Q as u16));
    assert_eq!(Vec::from_iter(verdicts), [Ok(true), Ok(false), refused]);
}

#[test]
fn mt_ant_matches_the_known_answer() {
    let (vectors, mut flash) = (vectors(), None);
    let (case, message) = (&vectors["tree"], bytes(&vectors["message"]));
    let key = tree::generate(&mut flash, tree::Height::DEFAULT, &seed()).unwrap();
    assert_eq!(key.to_bytes()[..], bytes(&case["public"]));
    assert_eq!(tree::PublicKey::from_bytes(&key.to_bytes()), Ok(key));
    let signatures = (0..=5).map(|_| tree::sign(&mut flash, &message).unwrap());
    let signature = Vec::from_iter(signatures).pop().unwrap();
    assert_eq!(signature, bytes(&case["signature"]));
    assert_eq!(key.verify(&message, &signature), Some(5));
}

#[test]
fn a_tree_signs_once_with_each_leaf_and_refuses_any_change() {
    let mut flash = None;
    let key = tree::generate(&mut flash, tree::Height::new(2).unwrap(), &[3; 32]).unwrap();
    let mut signature = Vec::new();
    for leaf in 0..4 {
        signature = tree::sign(&mut flash, b"entry").unwrap();
        assert_eq!(key.verify(b"entry", &signature), Some(leaf));
    }
    assert_eq!(tree::sign(&mut flash, b"entry"), Err(SignError::UsedUp));
    for i in (0..signature.len()).step_by(3) {
        let mut changed = signature.clone();
        changed[i] ^= 1 << (i % 8);
        assert_eq!(key.verify(b"entry", &changed), None, "byte {i}");
        assert_eq!(key.verify(b"entry", &signature[..i]), None);
    }
    assert_eq!(key.verify(b"entry", &[&signature[..], &[0]].concat()), None);
}

#[test]
fn a_server_that_has_forgotten_a_period_serves_only_later_ones() {
    for scheme in [Scheme::Ant, Scheme::AntFs] {
        let (_, [mut server, ..]) = generate(&mut None, scheme, &seed()).unwrap();
        let (third, before) = (server.part(3), server.to_bytes());
        server.forget_before(3);
        server.forget_before(1);
        let server = KeyServer::from_bytes(&server.to_bytes()).unwrap();
        assert_eq!((server.part(2), server.part(3)), (None, third));
        assert_eq!(server.part(u32::MAX), None);
        let kept_its_secret = before[22..] == server.to_bytes()[22..];
        assert_eq!(kept_its_secret, scheme == Scheme::Ant);
    }
}

#[test]
fn stored_states_of_version_1_go_on_and_newer_ones_are_refused() {
    let mut lines = include_str!("../../tests/ant-v1.hex").lines();
    let [plain, server, tall] = [(); 3].map(|()| hex::decode(lines.next().unwrap()).unwrap());
    let (public, servers) = generate(&mut None, Scheme::AntFs, &seed()).unwrap();
    let signature = sign(&mut Some(plain), b"entry").unwrap();
    assert!(key_of(&servers, 1).verify(&public, b"entry", &signature));
    let part = KeyServer::from_bytes(&server).unwrap().part(1);
    assert_eq!(part, servers[0].part(1));
    let key = tree::generate(&mut None, tree::Height::new(2).unwrap(), &seed()).unwrap();
    let signature = tree::sign(&mut Some(tall), b"entry").unwrap();
    assert_eq!(key.verify(b"entry", &signature), Some(1));

    let newer = Err(SignError::Unreadable(ParseError::Version(2)));
    assert_eq!(sign(&mut Some(storage::of_version_2()), b""), newer);
    assert_eq!(tree::sign(&mut Some(storage::of_version_2()), b""), newer);
    assert_eq!(
        KeyServer::from_bytes(&[2]).err(),
        Some(ParseError::Version(2))
    );
}

/// As printed, the key is `A·x` with more equations than unknowns and no noise. Ours is
/// `x1 + a·x2`. The same elimination, on the first rows and columns of our own `a`, meets both.
#[test]
fn elimination_finds_the_secret_of_the_printed_scheme_and_not_ours() {
    const UNKNOWNS: usize = 32;
    let q = i64::from(Q);
    let a = Multiplier::new(&[9; 16]);
    let unit = |j| core::array::from_fn(|i| (i == j).into());
    let columns = Vec::from_iter((0..UNKNOWNS).map(|j| a.mul_add(&unit(j), &[0; DEGREE])));
    let solve = |key: ring::Poly| {
        let row = |i: usize| Vec::from_iter(columns.iter().chain([&key]).map(|c| i64::from(c[i])));
        let mut rows = Vec::from_iter((0..2 * UNKNOWNS).map(row));
        for j in 0..UNKNOWNS {
            let pivot = (j..rows.len()).find(|&i| rows[i][j] != 0).unwrap();
            rows.swap(j, pivot);
            let inverse = (1..q).find(|k| k * rows[j][j] % q == 1).unwrap();
            let pivot = Vec::from_iter(rows[j].iter().map(|v| v * inverse % q));
            for row in &mut rows {
                let factor = row[j];
                row.iter_mut()
                    .zip(&pivot)
                    .for_each(|(v, p)| *v = (*v - factor * p).rem_euclid(q));
            }
            rows[j] = pivot;
        }
        Vec::from_iter(
            rows[..UNKNOWNS]
                .iter()
                .map(|row| ring::centred(row[UNKNOWNS] as i16)),
        )
    };

    let mut rng = StdRng::seed_from_u64(1);
    let mut small = |len| {
        core::array::from_fn(|i| {
            if i < len {
                rng.random_range(-14..=14)
            } else {
                0
            }
        })
    };
    let (secret, noise) = (small(UNKNOWNS), small(DEGREE));
    assert_eq!(solve(a.mul_add(&secret, &[0; DEGREE])), secret[..UNKNOWNS]);
    let guess = solve(a.mul_add(&secret, &noise));
    assert!(
        guess
            .iter()
            .zip(secret)
            .all(|(guess, secret)| *guess != secret)
    );
}
