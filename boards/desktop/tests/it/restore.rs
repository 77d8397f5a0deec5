//! Restores, copies, moves and power cuts, as a site sees them.

use pq_sig::{Marker, Tier};
use pqsk_desktop::{Archive, client};

use crate::rig::{Account, Outcome, Rig, suite};

const SHALLOW: Outcome = Outcome::Signed(Tier::Shallow);
const BACKUP: Outcome = Outcome::Signed(Tier::Backup);
const RETIRED: Outcome = Outcome::Marker(Marker::Retired);

/// A key that has signed since the copy was made. The site never saw those signatures, so its hint
/// agrees with the copy, and only the anchor can tell.
fn used_since_backup(name: &str) -> (Rig, Account, Vec<u8>) {
    let rig = Rig::with_pin();
    let mut account = Account::register(&rig, suite(name));
    assert_eq!(account.sign_in(&rig, true), SHALLOW);
    let backup = rig.backup();
    account.sign(&rig, true);
    (rig, account, backup)
}

#[test]
fn a_store_restored_in_place_moves_to_a_new_epoch() {
    let (mut rig, mut account, backup) = used_since_backup("sdmss-128");
    // The same copy twice: the second time it must not repeat the first new epoch either.
    for _ in 0..2 {
        rig.restore(&backup);
        assert_eq!(
            account.sign_in(&rig, false),
            Outcome::Marker(Marker::NeedsHint)
        );
        assert_eq!(account.sign_in(&rig, true), BACKUP);
        rig.replug();
        assert_eq!(account.sign_in(&rig, true), SHALLOW);
        assert_eq!(account.sign_in(&rig, false), SHALLOW);
    }
}

#[test]
fn a_copy_elsewhere_shares_no_leaf_with_the_original() {
    let (original, mut account, _) = used_since_backup("sdmss-128");
    let mut copy = Rig::unplugged();
    copy.restore(&original.backup());
    for hinted in [false, true, true, false] {
        account.sign(&original, hinted);
        account.sign(&copy, hinted);
    }
    for rig in [&copy, &original] {
        assert_eq!(account.sign_in(rig, true), BACKUP);
        assert_eq!(account.sign_in(rig, true), SHALLOW);
    }
}

#[test]
fn a_pure_credential_stops_in_every_copy() {
    let (mut rig, mut account, backup) = used_since_backup("sdmss-128-pure");
    let mut copy = Rig::unplugged();
    copy.restore(&rig.backup());
    assert!(account.sign(&rig, true).signature.len() > 1);
    rig.restore(&backup);
    for rig in [&mut rig, &mut copy] {
        for hinted in [true, false, true] {
            assert_eq!(account.sign_in(rig, hinted), RETIRED);
            // Any commit makes the store current, and must take the loss with it.
            rig.credentials();
            rig.replug();
        }
    }
}

#[test]
fn a_wrong_backup_can_be_taken_back_until_the_key_writes() {
    let (mut rig, mut account, old) = used_since_backup("sdmss-128-pure");
    let newest = rig.backup();
    rig.restore(&old);
    assert_eq!(account.sign_in(&rig, true), RETIRED);
    rig.restore(&newest);
    assert_eq!(account.sign_in(&rig, true), SHALLOW);
}

#[test]
fn a_pure_credential_survives_a_move() {
    let (mut source, mut account, backup) = used_since_backup("sdmss-128-pure");
    let mut destination = Rig::unplugged();
    source.key = None;
    source
        .store
        .retire(destination.store.expect_move().unwrap())
        .unwrap();
    destination.restore(&source.backup());
    source.restore(&backup);
    assert_eq!(account.sign_in(&source, true), RETIRED);
    assert_eq!(account.sign_in(&destination, true), SHALLOW);
}

#[test]
fn a_pure_credential_survives_a_power_cut_at_each_step() {
    let (mut rig, mut account, _) = used_since_backup("sdmss-128-pure");
    for step in 0..=6 {
        rig.control(&format!("cut {step}"));
        assert!(
            matches!(account.ask(&rig, true), Err(client::Error::Unplugged(_))),
            "step {step}"
        );
        let error = rig.key.take().unwrap().wait().unwrap_err();
        assert!(matches!(error, pqsk_desktop::Error::Io { .. }), "{error}");
        rig.replug();
        assert_eq!(account.sign_in(&rig, true), SHALLOW, "step {step}");
    }
}

#[test]
fn stores_of_version_1_open_and_sign_in() {
    let fixture = |name| {
        std::fs::read(format!(
            "{}/tests/fixtures/{name}",
            env!("CARGO_MANIFEST_DIR")
        ))
    };
    for (name, passphrase) in [("store-v1", None), ("store-v1-encrypted", Some("fixture"))] {
        let mut rig = Rig::unplugged();
        if let Some(passphrase) = passphrase {
            rig.store = rig.store.clone().passphrase(passphrase);
        }
        rig.restore(&fixture(name).unwrap());
        let (id, record) = (
            fixture("store-v1.id").unwrap(),
            fixture("store-v1.record").unwrap(),
        );
        let mut account = Account::known(id, &record);
        // A checked-out fixture is a copy.
        assert_eq!(account.sign_in(&rig, true), BACKUP);
        assert_eq!(account.sign_in(&rig, true), SHALLOW);
    }
}

#[test]
fn an_archive_of_version_1_is_restored_and_signs_in() {
    let fixtures = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let read = |name| std::fs::read(fixtures.join(name)).unwrap();
    let archive = Archive::read(fixtures.join("archive-v1")).unwrap();
    let mut rig = Rig::unplugged();
    rig.store.restore(&archive, "fixture").unwrap();
    rig.replug();
    let mut account = Account::known(read("store-v1.id"), &read("store-v1.record"));
    assert_eq!(account.sign_in(&rig, true), BACKUP);
    assert_eq!(account.sign_in(&rig, true), SHALLOW);
}
