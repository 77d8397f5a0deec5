//! Known answers, damage, and devices that fail.

mod forgeries;

use std::vec::Vec;

use serde_json::Value;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::vault::{Mint, release};
use super::*;
use crate::SignError;
use crate::hash::GLITCH_IN;
use crate::ram::Ram;

const SITE: &str = "example.com";
const SCHEMES: &[Scheme] = &[
    Scheme::Hash,
    #[cfg(feature = "bilinear")]
    Scheme::Bilinear,
];

fn vectors() -> Value {
    serde_json::from_str(include_str!("../../../tests/ots-ske.json")).unwrap()
}

fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn message(site: &str, text: &str) -> Vec<u8> {
    [&Sha256::digest(site), text.as_bytes()].concat()
}

/// Key 1 of 2.
fn bundle(scheme: Scheme) -> Bundle {
    issue(scheme, SITE, 2, &[3; 32]).unwrap().1.remove(1)
}

#[test]
fn subsets_match_the_vectors() {
    for case in list(&vectors()["subsets"]) {
        let chosen = subsets::subset(u128::from_be_bytes(
            bytes(&case["digest"]).try_into().unwrap(),
        ));
        let places = Vec::from_iter((0..132u8).filter(|&j| chosen[usize::from(j)]));
        assert_eq!(places, bytes(&case["subset"]));
    }
}

#[test]
fn greater_digests_select_later_subsets_of_the_same_size() {
    let edges = (0..128).flat_map(|bit| [(1 << bit) - 1, 1 << bit, u128::MAX - (1 << bit)]);
    for digest in edges {
        let [this, next] = [digest, digest + 1].map(subsets::subset);
        assert_eq!(this.iter().filter(|&&chosen| chosen).count(), 66);
        assert!(this > next, "{digest}");
    }
}

#[test]
fn issuers_tickets_and_statements_match_the_vectors() {
    let mut schemes = Vec::new();
    for case in list(&vectors()["issuers"]) {
        let scheme = Scheme::from_byte(case["scheme"].as_u64().unwrap() as u8).unwrap();
        let parsed = Issuer::from_bytes(&bytes(&case["issuer"]));
        if !SCHEMES.contains(&scheme) {
            assert_eq!(parsed, Err(Error::NoBilinear));
            continue;
        }
        schemes.push(scheme);
        let (issuer, seed) = (parsed.unwrap(), bytes(&case["seed"]).try_into().unwrap());
        let mint = Mint::new(scheme, case["h"].as_u64().unwrap() as u8, SITE, &seed).unwrap();
        assert_eq!(mint.issuer, issuer);

        for good in list(&case["accepted"]) {
            let number = good["number"].as_u64().unwrap() as u32;
            let (ticket, message) = (bytes(&good["ticket"]), bytes(&good["message"]));
            assert_eq!(
                Ram::holding(&mint.bundle(number / 8)).0[number as usize % 8],
                ticket
            );
            let ram = Ram::new(Vec::from([ticket]));
            if good["subkeys"].is_string() {
                let released = release(&issuer, &mut ram.clone(), &message).unwrap();
                assert_eq!(released.selected[96..], bytes(&good["subkeys"]));
            }
            let statement = attest(&issuer, &mut ram.clone(), &message).unwrap();
            assert_eq!(statement, bytes(&good["statement"]));
            assert_eq!(issuer.verify(&message, &statement), Ok(number));
        }
        for bad in list(&case["refused"]) {
            let error = issuer
                .verify(&bytes(&bad["message"]), &bytes(&bad["statement"]))
                .unwrap_err();
            let is_expected = match bad["why"].as_str().unwrap() {
                "another site" => error == Error::OtherSite,
                "a number past the last" => matches!(error, Error::Number(_)),
                "a byte more" => matches!(error, Error::Malformed(_)),
                "z outside the subgroup" | "points at infinity" => error == Error::Point,
                "a changed last byte" => matches!(error, Error::Point | Error::Mismatch),
                _ => error == Error::Mismatch,
            };
            assert!(is_expected, "{}: {error}", bad["why"]);
        }
    }
    schemes.dedup();
    assert_eq!(schemes, SCHEMES);
}

#[test]
fn a_key_attests_eight_times_and_only_for_its_site() {
    for &scheme in SCHEMES {
        let bundle = Bundle::from_bytes(bundle(scheme).as_bytes()).unwrap();
        let (issuer, mut ram) = (bundle.issuer(), Ram::holding(&bundle));
        let (ours, theirs) = (message(SITE, ""), message("example.org", ""));
        assert_eq!(attest(issuer, &mut ram, &theirs), Err(SignError::NoKey));
        for number in 8..16 {
            let statement = attest(issuer, &mut ram, &ours).unwrap();
            assert_eq!(issuer.verify(&ours, &statement), Ok(number));
        }
        assert_eq!(attest(issuer, &mut ram, &ours), Err(SignError::NoKey));
    }
}

#[test]
fn the_tree_is_the_least_that_serves_the_keys() {
    for (keys, served) in [(1, 1), (2, 2), (3, 4), (128, 128), (512, 512)] {
        let (issuer, bundles) = issue(Scheme::Hash, SITE, keys, &[4; 32]).unwrap();
        assert_eq!((issuer.keys(), bundles.len()), (served, keys as usize));
        assert_eq!(
            Bundle::from_bytes(bundles.last().unwrap().as_bytes())
                .unwrap()
                .key(),
            keys - 1
        );
    }
    for keys in [0, 513, u32::MAX] {
        assert_eq!(
            issue(Scheme::Hash, SITE, keys, &[4; 32]).err(),
            Some(Error::Keys(keys))
        );
    }
}

#[test]
fn every_byte_of_a_statement_counts() {
    let (bundle, message) = (bundle(Scheme::Hash), message(SITE, ""));
    let statement = attest(bundle.issuer(), &mut Ram::holding(&bundle), &message).unwrap();
    for at in 0..statement.len() {
        let mut changed = statement.clone();
        changed[at] ^= 1 << (at % 8);
        assert!(bundle.issuer().verify(&message, &changed).is_err(), "{at}");
        assert!(bundle.issuer().verify(&message, &statement[..at]).is_err());
    }
}

#[test]
fn damage_to_a_bundle_is_found_wherever_the_anchor_reaches() {
    let good = bundle(Scheme::Hash).as_bytes().to_vec();
    let site = 18..50;
    for at in 0..good.len() {
        let mut changed = good.clone();
        changed[at] ^= 1 << (at % 8);
        assert_eq!(
            Bundle::from_bytes(&changed).is_ok(),
            site.contains(&at),
            "{at}"
        );
        assert!(Bundle::from_bytes(&good[..at]).is_err());
    }
    assert_eq!(
        Bundle::from_bytes(&[3; 900]).err(),
        Some(Error::UnknownScheme(3))
    );
}

#[test]
fn a_bundle_takes_no_ticket_of_another_key_or_issuer() {
    for &scheme in SCHEMES {
        let ours = bundle(scheme);
        let neighbour = issue(scheme, SITE, 2, &[3; 32]).unwrap().1.remove(0);
        let foreign = issue(scheme, SITE, 2, &[5; 32]).unwrap().1.remove(1);
        // The last 48 bytes of a bilinear ticket are `D`, which only the second check covers.
        for (other, len) in [
            (&neighbour, Ram::holding(&ours).0[7].len()),
            (&foreign, 96),
            (&foreign, 48),
        ] {
            let at = ours.as_bytes().len() - len;
            let mixed = [&ours.as_bytes()[..at], &other.as_bytes()[at..]].concat();
            assert_eq!(Bundle::from_bytes(&mixed).err(), Some(Error::Ticket(8)));
        }
    }
}

#[test]
fn a_ticket_that_is_not_gone_releases_nothing() {
    /// Keeps its tickets, and says this of each deletion.
    struct Stuck(Ram<Vec<Vec<u8>>>, Result<(), &'static str>);

    impl Device for Stuck {
        type Error = &'static str;

        fn lowest(&mut self) -> Result<Option<Zeroizing<Vec<u8>>>, Self::Error> {
            Ok(self.0.lowest().unwrap())
        }

        fn delete(&mut self, _: u32) -> Result<(), Self::Error> {
            self.1
        }

        fn holds(&mut self, number: u32) -> Result<bool, Self::Error> {
            Ok(self.0.holds(number).unwrap())
        }
    }

    let bundle = bundle(Scheme::Hash);
    for (says, error) in [
        (Ok(()), SignError::NotDurable),
        (Err("worn"), SignError::Device("worn")),
    ] {
        let mut device = Stuck(Ram::holding(&bundle), says);
        assert_eq!(
            attest(bundle.issuer(), &mut device, &message(SITE, "")),
            Err(error)
        );
    }
}

#[test]
fn a_glitch_never_lets_a_false_statement_out() {
    let (bundle, message) = (bundle(Scheme::Hash), message(SITE, ""));
    // Run 0 derives `R`, for which any value will do. The rest derive and check the subkeys.
    for run in 1..=5 {
        GLITCH_IN.set(Some(run));
        let statement = attest(bundle.issuer(), &mut Ram::holding(&bundle), &message);
        assert_eq!(statement, Err(SignError::Glitch), "{run}");
    }
}
