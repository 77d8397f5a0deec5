//! What an archive takes of a store.

use pq_sig::{Suite, Tier};
use pqsk_ctap::testing::{Registration, TestFlash, TestKey};
use pqsk_ctap::{Config, archive};
use wasefire_store::Store;

fn store(flash: &TestFlash) -> Store<TestFlash> {
    Store::new(flash.clone()).ok().unwrap()
}

#[test]
fn an_archive_has_the_credentials_and_the_pin_and_nothing_unlisted() {
    let mut key = TestKey::new(1);
    let credentials = [
        Registration::of(Suite::DEFAULT),
        Registration::of(Suite::DEFAULT).discoverable(b"alice"),
    ]
    .map(|registration| key.register(&registration).unwrap());
    let pure = Registration::of(Suite::Sdmss128Pure);
    key.register(&pure).unwrap();
    key.register(&pure.discoverable(b"bob")).unwrap();
    key.set_pin("1234").unwrap();
    // The identity, the batch, and keys that later releases may use.
    for unlisted in [5, 9, 18, 21, 1000] {
        store(&key.flash).insert(unlisted, b"one-time").unwrap();
    }

    let listed = archive::irreplaceable(key.flash.clone()).unwrap();
    let listed: Vec<_> = listed.iter().map(|c| (c.suite, &c.site[..])).collect();
    assert_eq!(listed, [(Suite::Sdmss128Pure, "example.com"); 2]);

    let archived = TestFlash::new(20);
    archive::fill(key.flash.clone(), archived.clone()).unwrap();
    let store = store(&archived);
    let mut keys: Vec<_> = store
        .iter()
        .unwrap()
        .map(|e| e.unwrap().get_key())
        .collect();
    keys.sort();
    assert_eq!(keys, [19, 1700, 1701, 2045, 2046]);
    assert!(!archived.image().windows(8).any(|w| w == b"one-time"));

    // Even a key that is not told of the restore has no position to repeat.
    let mut restored = TestKey::open(2, archived, Config::default()).unwrap();
    for mut credential in credentials {
        let verified = restored.sign_in(&mut credential).unwrap();
        assert_eq!(verified.tier, Tier::Backup);
    }
    restored.token("1234", None).unwrap();
}
