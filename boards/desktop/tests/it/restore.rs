//! Restores, copies and power cuts, as a site sees them.

use pq_sig::Tier;
use pqsk_desktop::{Archive, Snapshots};

use crate::rig::{Account, Outcome, Rig, suite};

const SHALLOW: Outcome = Outcome::Signed(Tier::Shallow);
const BACKUP: Outcome = Outcome::Signed(Tier::Backup);

/// A key that has signed since the copy was made. The site never saw those signatures, so its hint
/// agrees with the copy.
fn used_since_backup(name: &str) -> (Rig, Account, Vec<u8>) {
    let rig = Rig::with_pin();
    let mut account = Account::register(&rig, suite(name));
    assert_eq!(account.sign_in(&rig, true), SHALLOW);
    let backup = rig.backup();
    account.sign(&rig, true);
    (rig, account, backup)
}

#[test]
fn a_store_restored_in_place_signs_in_at_one_touch_and_with_no_leaf() {
    for snapshots in [Snapshots::Memory, Snapshots::Disk] {
        let (mut rig, mut account, backup) = used_since_backup("sdmss-128");
        rig.snapshots = snapshots;
        rig.restore(&backup);
        for hinted in [false, true, false] {
            assert_eq!(account.sign_in(&rig, hinted), BACKUP);
        }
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
    for (name, passphrase) in [
        ("store-v1", None),
        ("store-v1-encrypted", Some("fixture")),
        ("store-v3-encrypted", Some("fixture")),
    ] {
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
        // Its record names no run.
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
