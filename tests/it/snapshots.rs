//! Restarts and rollbacks that the board does not notice.

use pq_sig::{Marker, Reason, Suite, Tier};
use pqsk_ctap::testing::{Error, Registration, SignIn, TestFlash, TestKey};
use pqsk_ctap::{Config, Snapshots};

use crate::support::*;

const HASH: Suite = Suite::Sdmss128Hash;

fn key_among(snapshots: Snapshots) -> TestKey {
    let mut config = Config::default();
    config.snapshots = snapshots;
    TestKey::open(1, TestFlash::new(8), config).unwrap()
}

#[test]
fn a_disk_that_is_put_back_again_and_again_spends_no_leaf_twice() {
    for suite in [HASH, Suite::DEFAULT] {
        let (mut key, mut ledger) = (key_among(Snapshots::Disk), Ledger::default());
        let mut credential = key.register(&Registration::of(suite)).unwrap();
        for round in 0..12 {
            let disk = key.flash.image();
            for _ in 0..=round % 6 {
                ledger.lose(&mut key, &credential).unwrap();
            }
            if round % 4 == 3 {
                ledger.sign_in(&mut key, &mut credential).unwrap();
            }
            key.flash = TestFlash::from_image(&disk);
            key.replug().unwrap();
            let verified = ledger.sign_in(&mut key, &mut credential).unwrap();
            assert_eq!(verified.tier, Tier::Backup, "{suite}, round {round}");
            // Version 1 has leaves again only once the site's lead has given it a new epoch.
            let next = ledger.sign_in(&mut key, &mut credential).unwrap().tier;
            assert_eq!(next == Tier::Shallow, verified.new_epoch.is_some());
        }
    }
}

#[test]
fn a_store_that_another_mode_has_used_starts_an_epoch_under_none() {
    for other in [Snapshots::Disk, Snapshots::Memory] {
        let (mut key, mut ledger) = (key_among(Snapshots::None), Ledger::default());
        let mut credential = key.register(&Registration::of(Suite::DEFAULT)).unwrap();
        key.replug().unwrap();
        let disk = key.flash.image();
        assert_eq!(ledger.lose(&mut key, &credential).unwrap().leaf, Some(0));
        key.flash = TestFlash::from_image(&disk);
        for snapshots in [other, Snapshots::None] {
            key.config.snapshots = snapshots;
            key.replug().unwrap();
        }
        let [first, second] = [(); 2].map(|()| ledger.sign_in(&mut key, &mut credential).unwrap());
        assert_eq!(
            (first.new_epoch, second.tier),
            (Some(Reason::StateLost), Tier::Shallow)
        );
    }
}

#[test]
fn resumed_memory_gives_two_sites_two_seeds() {
    let [first, second] = [1, 2].map(|request| {
        let mut key = key_among(Snapshots::Memory);
        // The client's generator differs, and the key's does not.
        (0..request).for_each(|_| drop(key.assertion(&SignIn::at(SITE))));
        key.register(&Registration::offering(&[ML_DSA_44]))
            .unwrap()
            .cose_key
    });
    assert_ne!(first, second);
}

#[test]
fn restarts_with_several_accounts_raise_no_warning() {
    let mut key = key_among(Snapshots::Disk);
    let [mut rare, mut daily] = [b"a", b"b"].map(|user| {
        key.register(&Registration::of(HASH).discoverable(user))
            .unwrap()
    });
    let mut retries = 0;
    for _ in 0..24 {
        key.replug().unwrap();
        // The newest account answers first, and a browser fetches the other's answer too.
        let first = key.assertion(&SignIn::at(SITE)).unwrap();
        key.next_assertion(&first).unwrap();
        let verified = daily.verify(&first).or_else(|_| {
            retries += 1;
            key.sign_in(&mut daily)
        });
        assert_eq!(verified.unwrap().new_epoch, Some(Reason::Renewal));
    }
    assert_eq!(retries, 2);
    assert_eq!(
        key.sign_in(&mut rare).unwrap().new_epoch,
        Some(Reason::Renewal)
    );
}

#[test]
fn resumable_memory_uses_no_leaf_and_no_pool() {
    let mut key = key_among(Snapshots::Memory);
    assert_eq!(key.rest(), 0);
    for suite in [HASH, Suite::DEFAULT] {
        let mut credential = key.register(&Registration::of(suite)).unwrap();
        for _ in 0..3 {
            let verified = key.sign_in(&mut credential).unwrap();
            assert_eq!(
                (verified.tier, verified.new_epoch.is_some()),
                (Tier::Backup, suite == HASH)
            );
        }
    }
}

#[test]
fn among_snapshots_a_pure_suite_is_refused_and_not_frozen() {
    for snapshots in [Snapshots::Disk, Snapshots::Memory] {
        let mut key = small_key(2);
        let mut pure = key.register(&Registration::of(PURE)).unwrap();
        key.config.snapshots = snapshots;
        key.replug().unwrap();

        assert_eq!(marker(key.lose(&pure)), Some(Marker::Retired));
        assert_eq!(
            marker(key.assertion(&SignIn::with(&pure))),
            Some(Marker::Retired)
        );
        assert_eq!(
            key.register(&Registration::of(PURE)).err(),
            Some(Error::Status(0x26))
        );
        let offered = algorithms(&mut key);
        assert_eq!(offered, [-65601, -65603, -65606, ML_DSA_44, ES256, EDDSA]);
        let mut replacement = Registration::offering(&[-65602, -65606]);
        replacement.exclude = vec![pure.id.clone()];
        assert_eq!(
            int(&key.register(&replacement).unwrap().cose_key, 3),
            -65606
        );

        key.config.snapshots = Snapshots::None;
        key.replug().unwrap();
        assert_eq!(key.sign_in(&mut pure).unwrap().leaf, Some(0));
    }
}

#[test]
fn a_full_store_signs_in_while_its_records_grow_to_name_a_run() {
    let mut key = key_among(Snapshots::Impossible);
    let users = (0..).map(|user| Registration::of(Suite::DEFAULT).discoverable(&[user; 16]));
    let mut credentials = Vec::from_iter(users.map_while(|user| key.register(&user).ok()));
    while key.register(&Registration::of(PURE)).is_ok() {}
    credentials.extend((0..20).map(|_| key.register(&Registration::of(Suite::DEFAULT)).unwrap()));
    key.config.snapshots = Snapshots::Memory;
    key.replug().unwrap();
    for credential in &mut credentials {
        assert_eq!(key.sign_in(credential).unwrap().tier, Tier::Backup);
    }
}
