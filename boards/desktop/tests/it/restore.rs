//! Restores and old stores, as a site sees them.

use std::fs;
use std::path::{Path, PathBuf};

use pq_sig::Tier;
use pqsk_desktop::{Archive, Snapshots};

use crate::rig::{Account, Rig, suite};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

/// Every fixture holds the same credential, whose record names no run.
fn assert_signs_in(rig: &Rig) {
    let [id, record] =
        ["store-v1.id", "store-v1.record"].map(|name| fs::read(fixture(name)).unwrap());
    let mut account = Account::known(id, &record);
    assert_eq!(account.sign_in(rig, true), Tier::Backup);
    assert_eq!(account.sign_in(rig, true), Tier::Shallow);
}

#[test]
fn a_store_restored_in_place_signs_in_at_one_touch_and_with_no_leaf() {
    for snapshots in [Snapshots::Memory, Snapshots::Disk] {
        let mut rig = Rig::new();
        let mut account = Account::register(&rig, suite("sdmss-128"));
        assert_eq!(account.sign_in(&rig, true), Tier::Shallow);
        let backup = rig.backup();
        // The site never sees this signature, so its hint agrees with the copy.
        account.ask(&rig, true).unwrap();
        rig.snapshots = snapshots;
        rig.restore(&backup);
        for hinted in [false, true, false] {
            assert_eq!(account.sign_in(&rig, hinted), Tier::Backup);
        }
    }
}

#[test]
fn stores_of_version_1_open_and_sign_in() {
    for (name, passphrase) in [
        ("store-v1", None),
        ("store-v1-encrypted", Some("fixture")),
        ("store-v3-encrypted", Some("fixture")),
    ] {
        let mut rig = Rig::unplugged();
        if let Some(passphrase) = passphrase {
            rig.store = rig.store.clone().passphrase(passphrase);
        }
        rig.restore(&fs::read(fixture(name)).unwrap());
        assert_signs_in(&rig);
    }
}

#[test]
fn an_archive_of_version_1_is_restored_and_signs_in() {
    let archive = Archive::read(fixture("archive-v1")).unwrap();
    let mut rig = Rig::unplugged();
    rig.store.restore(&archive, "fixture").unwrap();
    rig.replug();
    assert_signs_in(&rig);
}
