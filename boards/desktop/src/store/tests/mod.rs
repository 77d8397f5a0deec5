//! The store on real files: damage, marks and passphrases.

mod crashes;

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use pqsk_durable::{Disk, RealDisk};
use tempfile::TempDir;

use super::flash::ERASED;
use super::format::{self, MAX_FILE_LEN, PAGE_LEN};
use super::open::{FILE_NAME, Home};
use super::{OpenStore, Store};
use crate::Error;

/// A small store that is quick to write.
const PAGES: usize = 2;
const COPY_LEN: usize = (1 + PAGES) * PAGE_LEN;

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn store(&self, name: &str) -> Store {
        Store::new(self.0.path().join(name))
    }

    /// A store whose flash is filled with `mark`.
    fn filled(&self, name: &str, mark: u8) -> Store {
        let store = self.store(name);
        let (home, flash) = (
            Home::enter(&store.folder).unwrap(),
            vec![ERASED; PAGES * PAGE_LEN].into(),
        );
        OpenStore::create(home, Box::new(RealDisk), None, flash).unwrap();
        fill(&store, mark);
        store
    }
}

fn open(store: &Store) -> Result<OpenStore, Error> {
    store.open(Box::new(RealDisk))
}

fn fill(store: &Store, mark: u8) {
    let mut open = open(store).unwrap();
    open.flash.fill(mark);
    open.commit().unwrap();
}

fn state(store: &Store) -> u8 {
    let open = open(store).unwrap();
    assert!(open.flash.iter().all(|&byte| byte == open.flash[0]));
    open.flash[0]
}

fn file(store: &Store) -> PathBuf {
    store.folder.join(FILE_NAME)
}

fn bytes(store: &Store) -> Vec<u8> {
    fs::read(file(store)).unwrap()
}

/// Overwrites the store's file in place, or creates it.
fn put(store: &Store, bytes: &[u8]) {
    fs::create_dir_all(&store.folder).unwrap();
    fs::write(file(store), bytes).unwrap();
}

#[test]
fn a_restart_keeps_the_store_unchanged() {
    let machine = Machine::new();
    let store = machine.filled("key", 1);
    let before = bytes(&store);
    assert_eq!(state(&store), 1);
    assert_eq!(bytes(&store), before);

    std::os::unix::fs::symlink(&store.folder, machine.0.path().join("link")).unwrap();
    assert_eq!(state(&machine.store("link")), 1);
}

#[test]
fn the_store_is_private_and_has_one_holder() {
    let machine = Machine::new();
    let store = machine.filled("key", 1);
    let paths = [store.folder.clone(), file(&store)];
    for path in &paths {
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
    }
    let _held = open(&store).unwrap();
    assert_eq!(
        paths.map(|path| path.metadata().unwrap().mode() & 0o077),
        [0, 0]
    );
    assert!(matches!(open(&store), Err(Error::InUse(_))));
}

#[test]
fn unsafe_places_are_refused() {
    let machine = Machine::new();
    let store = machine.store("key");
    // The folder has other contents, so its mode is not ours to change.
    fs::create_dir_all(store.folder.join("other")).unwrap();
    fs::set_permissions(&store.folder, fs::Permissions::from_mode(0o777)).unwrap();
    assert!(matches!(
        open(&machine.store("key")),
        Err(Error::NotPrivate(_))
    ));
}

#[test]
fn a_link_to_a_disk_that_is_not_mounted_is_named() {
    let machine = Machine::new();
    let store = machine.store("key");
    std::os::unix::fs::symlink(machine.store("unmounted").folder, &store.folder).unwrap();
    for name in ["key", "key/", "key/inner"] {
        let Err(Error::Io { path, source, .. }) = open(&machine.store(name)) else {
            panic!("{name} must be refused for its link");
        };
        assert_eq!(path, store.folder);
        assert!(source.to_string().contains("it leads nowhere"), "{source}");
    }
}

#[test]
fn a_file_cut_short_is_mended_while_its_first_copy_is_whole() {
    let machine = Machine::new();
    let store = machine.filled("key", 1);
    let whole = bytes(&store);
    for kept in [0, 1, PAGE_LEN, PAGE_LEN + 1, 2 * PAGE_LEN, COPY_LEN - 1] {
        put(&store, &whole[..COPY_LEN + kept]);
        assert_eq!(state(&store), 1, "{kept} bytes of the second copy");
        assert_eq!(bytes(&store), whole);
    }
    put(&store, &whole[..COPY_LEN - 1]);
    assert!(matches!(open(&store), Err(Error::Damaged(_))));
}

#[test]
fn a_running_key_stops_when_its_file_is_replaced() {
    let machine = Machine::new();
    let store = machine.filled("key", 1);
    let mut running = open(&store).unwrap();
    let old = bytes(&store);
    fs::remove_dir_all(&store.folder).unwrap();
    put(&store, &old);
    assert!(matches!(running.commit(), Err(Error::Replaced(_))));
}

#[test]
fn damage_to_one_copy_is_mended_and_never_reveals_an_older_state() {
    let machine = Machine::new();
    let store = machine.filled("key", 1);
    fill(&store, 2);
    let whole = bytes(&store);
    let places = (0..112)
        .step_by(3)
        .chain([PAGE_LEN - 1, PAGE_LEN, COPY_LEN - 1]);
    for (at, copy) in places.flat_map(|at| [(at, 0), (at, COPY_LEN)]) {
        let mut damaged = whole.clone();
        damaged[copy + at] ^= 0x04;
        put(&store, &damaged);
        assert_eq!(state(&store), 2, "byte {}", copy + at);
        assert_eq!(bytes(&store), whole);
    }
}

#[test]
fn a_ruined_or_newer_file_is_refused_and_left_alone() {
    let machine = Machine::new();
    let store = machine.filled("key", 1);
    let whole = bytes(&store);
    let changed = |at: usize| {
        let mut bytes = whole.clone();
        (bytes[at], bytes[COPY_LEN + at]) = (4, 4);
        bytes
    };
    for ruined in [
        changed(PAGE_LEN),
        vec![],
        whole[..9].to_vec(),
        vec![0; MAX_FILE_LEN + 8192],
    ] {
        put(&store, &ruined);
        assert!(matches!(open(&store), Err(Error::Damaged(_))));
        assert_eq!(bytes(&store), ruined);
    }
    put(&store, &changed(9));
    assert!(matches!(open(&store), Err(Error::Newer { found: 4, .. })));
}

#[test]
fn a_passphrase_hides_the_flash_in_both_copies() {
    let machine = Machine::new();
    let store = machine.filled("key", b'x');
    assert!(matches!(
        open(&store.clone().passphrase("a")),
        Err(Error::NotEncrypted)
    ));
    assert!(matches!(
        store.change_passphrase(Some("")),
        Err(Error::EmptyPassphrase)
    ));

    store.change_passphrase(Some("caf\u{e9}")).unwrap();
    assert!(store.is_encrypted().unwrap());
    assert!(!bytes(&store).windows(8).any(|window| window == b"xxxxxxxx"));
    assert!(matches!(open(&store), Err(Error::PassphraseNeeded)));
    assert!(matches!(
        open(&store.clone().passphrase("cafe")),
        Err(Error::WrongPassphrase)
    ));

    store
        .clone()
        .passphrase("cafe\u{301}")
        .change_passphrase(None)
        .unwrap();
    assert_eq!(state(&store), b'x');
}

#[test]
fn an_encrypted_commit_changes_only_its_pages_and_never_repeats_a_nonce() {
    let machine = Machine::new();
    let store = machine.filled("key", 1);
    store.change_passphrase(Some("a")).unwrap();
    let store = store.passphrase("a");
    let before = bytes(&store);
    // The same change twice, with a restore between.
    let [once, again] = [(); 2].map(|()| {
        put(&store, &before);
        let mut running = open(&store).unwrap();
        running.flash[PAGE_LEN] = 2;
        running.commit().unwrap();
        bytes(&store)
    });
    let differs = |a: &[u8], b: &[u8]| {
        Vec::from_iter(
            a.chunks(PAGE_LEN)
                .zip(b.chunks(PAGE_LEN))
                .map(|(a, b)| a != b),
        )
    };
    assert_eq!(differs(&before, &once), [true, false, true].repeat(2));
    assert_eq!(differs(&once, &again), [true, false, true].repeat(2));
    assert_eq!(open(&store).unwrap().flash[PAGE_LEN - 1..][..3], [1, 2, 1]);

    // An older page, or none, under a good checksum.
    for last in [&before[2 * PAGE_LEN..COPY_LEN], &[]] {
        let mut copy = [&again[..2 * PAGE_LEN], last].concat();
        let checksum = format::checksum(&copy);
        copy[PAGE_LEN - 32..PAGE_LEN].copy_from_slice(&checksum);
        put(&store, &copy.repeat(2));
        assert!(matches!(open(&store), Err(Error::Damaged(_))));
    }
}

#[test]
fn the_marks_of_an_earlier_release_are_honoured() {
    let machine = Machine::new();
    let store = machine.store("key");
    let mark = |standing| {
        let mut copy = vec![0; COPY_LEN];
        format::seal(standing, None, &[1; PAGES * PAGE_LEN], &mut copy);
        put(&store, &copy.repeat(2));
    };
    mark(format::Standing::Retired);
    assert!(matches!(open(&store), Err(Error::Retired(_))));
    mark(format::Standing::Copy);
    store.change_passphrase(None).unwrap();
    assert!(open(&store).unwrap().is_marked_as_copy);
}
