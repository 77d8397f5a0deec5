//! What one release stored, every later one must open.

use pq_sig::{Record, Tier};
use pqsk_ctap::testing::{Error, SignIn, TestFlash, TestKey, field};
use pqsk_ctap::{Config, OpenError};
use sha2::{Digest, Sha256};
use wasefire_store::Store;

use crate::support::*;

/// `{"flash": 8 pages less their erased end, "credentials": [{"id", "key", "record"?}]}`. The PIN
/// is set. Each sd-MSS credential has signed once in sight of its record, and then lost a window.
const VERSION_1: &[u8] = include_bytes!("fixtures/store-v1.cbor");

#[test]
fn a_version_1_store_opens_with_its_pin_credentials_positions_and_caches() {
    let fixture = sk_cbor::read(VERSION_1).unwrap();
    let mut image = bytes(&fixture, "flash");
    image.resize(8 * 4096, 0xff);
    let mut key = key_from(1, TestFlash::from_image(&image));
    key.token(PIN, None).unwrap();

    let credentials = field(&fixture, "credentials")
        .unwrap()
        .extract_array()
        .unwrap();
    assert_eq!(credentials.len(), 6);
    for credential in credentials {
        let record = field(&credential, "record")
            .map(|_| Record::from_bytes(&bytes(&credential, "record")).unwrap());
        let mut id = bytes(&credential, "id");
        id.extend(record.iter().flat_map(|record| record.hint([0; 12])));
        let mut request = SignIn::at(SITE);
        request.allow = Some(vec![id]);
        let (assertion, leaves) = counting_leaves(&mut key, |key| key.assertion(&request).unwrap());
        match record {
            Some(record) => {
                let verified = record
                    .verify(&assertion.message, &assertion.signature)
                    .unwrap();
                assert_eq!(
                    (verified.tier, verified.leaf, leaves),
                    (Tier::Deep, Some(0), 1)
                );
            }
            None => assert!(is_signed(
                &field(&credential, "key").unwrap(),
                &assertion.message,
                &assertion.signature
            )),
        }
    }
}

/// The same, with one `sdmss-128-hash` credential, and `"old"`, a hint from two epochs before its
/// record. The key was a board, and its present epoch has signed once.
const VERSION_2: &[u8] = include_bytes!("fixtures/store-v2.cbor");

#[test]
fn a_version_2_record_opens_with_its_position_run_and_past_epochs() {
    let fixture = sk_cbor::read(VERSION_2).unwrap();
    let mut image = bytes(&fixture, "flash");
    image.resize(8 * 4096, 0xff);
    let mut key = key_from(1, TestFlash::from_image(&image));
    let mut sign = |hint: &[u8]| {
        let mut request = SignIn::at(SITE);
        request.allow = Some(vec![[&bytes(&fixture, "id"), hint].concat()]);
        key.assertion(&request).unwrap()
    };
    let record = Record::from_bytes(&bytes(&fixture, "record")).unwrap();
    let assertion = sign(&record.hint([0; 12]));
    let verified = record.verify(&assertion.message, &assertion.signature);
    assert_eq!(verified.unwrap().leaf, Some(1));
    assert_eq!(
        sign(&bytes(&fixture, "old")).signature[0],
        0x84,
        "a renewal"
    );
}

#[test]
fn a_newer_store_is_refused_and_left_as_it_is() {
    // The version of the store, and a record.
    for store_key in [19u16, 3000] {
        let flash = small_key(1).flash;
        let checksum = Sha256::digest([&store_key.to_be_bytes()[..], &[3, 0]].concat());
        let mut store = Store::new(flash.clone()).ok().unwrap();
        store
            .insert(store_key.into(), &[&[3, 0], &checksum[..8]].concat())
            .unwrap();
        let before = flash.image();
        let error = TestKey::open(1, flash.clone(), Config::default())
            .err()
            .unwrap();
        assert_eq!(
            error.to_string(),
            "the store has format 3, and this release reads up to 2: upgrade pqsk"
        );
        assert!(flash.image() == before);
    }
}

#[test]
fn other_flash_is_refused() {
    let open = |flash| TestKey::open(1, flash, Config::default()).err();
    assert_eq!(
        open(TestFlash::new(7)),
        Some(Error::Open(OpenError::Geometry))
    );
    assert_eq!(
        open(TestFlash::from_image(&[0x41; 8 * 4096])),
        Some(Error::Open(OpenError::Damaged))
    );
}
