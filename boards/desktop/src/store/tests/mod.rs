//! The store on real files: copies, moves, damage and passphrases.

mod crashes;
mod handling;

use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use super::*;

/// A small store that is quick to write.
const PAGES: usize = 2;
const COPY_LEN: usize = (1 + PAGES) * PAGE_LEN;

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn store(&self, name: &str) -> Store {
        Store::new(self.0.path().join(name)).anchors(self.0.path().join("anchors"))
    }

    /// A store whose flash is filled with `mark`.
    fn filled(&self, name: &str, mark: u8) -> Store {
        let store = self.store(name);
        let (home, flash) = (
            store.enter().unwrap(),
            vec![ERASED; PAGES * PAGE_LEN].into(),
        );
        OpenStore::create(home, Box::new(RealDisk), None, flash, Standing::Live).unwrap();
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

fn state(store: &Store) -> (u8, Option<Copied>) {
    let open = open(store).unwrap();
    assert!(open.flash.iter().all(|&byte| byte == open.flash[0]));
    (open.flash[0], open.copied)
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
fn a_restart_keeps_the_store_current_and_unchanged() {
    let machine = Machine::new();
    let store = machine.filled("key", 1);
    let before = bytes(&store);
    assert_eq!(state(&store), (1, None));
    assert_eq!(bytes(&store), before);

    std::os::unix::fs::symlink(&store.folder, machine.0.path().join("link")).unwrap();
    assert_eq!(state(&machine.store("link")), (1, None));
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
    let other_anchors = store.clone().anchors(machine.0.path().join("other"));
    assert!(matches!(open(&other_anchors), Err(Error::InUse(_))));
}

#[test]
fn unsafe_places_are_refused() {
    let machine = Machine::new();
    let store = machine
        .store("key")
        .anchors(machine.0.path().join("key/anchors"));
    assert!(matches!(open(&store), Err(Error::AnchorInStore(_))));

    // The folder now has other contents, so its mode is not ours to change.
    fs::set_permissions(&store.folder, fs::Permissions::from_mode(0o777)).unwrap();
    assert!(matches!(
        open(&machine.store("key")),
        Err(Error::NotPrivate(_))
    ));
}

#[test]
fn every_kind_of_copy_is_noticed() {
    let machine = Machine::new();
    let store = machine.filled("key", 1);
    let old = bytes(&store);
    fill(&store, 2);
    let new = bytes(&store);

    put(&store, &old);
    assert_eq!(state(&store), (1, Some(Copied::OtherCommit)));
    put(&store, &new);
    assert_eq!(
        state(&store),
        (2, None),
        "looking at a copy must not cost the original"
    );

    let elsewhere = machine.store("elsewhere");
    put(&elsewhere, &new);
    assert_eq!(state(&elsewhere), (2, Some(Copied::NoAnchor)));

    fs::rename(file(&elsewhere), file(&store)).unwrap();
    assert_eq!(state(&store), (2, Some(Copied::OtherFile)));
    fill(&store, 3);
    assert_eq!(state(&store), (3, None));
}

#[test]
fn a_moved_store_copied_back_over_its_source_is_a_copy() {
    for by_first_release in [false, true] {
        let machine = Machine::new();
        let (a, b) = (machine.filled("a", 1), machine.store("b"));
        a.move_to(&b.folder).unwrap();
        if by_first_release {
            let mut source = a.load(a.enter().unwrap(), Box::new(RealDisk)).unwrap();
            let mut header = Intact::find(&bytes(&a), &file(&a)).unwrap().header;
            header.standing = Standing::Live;
            let anchor = &mut source.home.anchor;
            anchor.set(&mut RealDisk, &source.file, header).unwrap();
        }
        let arrived = bytes(&b);
        fill(&b, 2);
        put(&a, &arrived);
        assert_eq!(state(&a), (1, Some(Copied::OtherCommit)));
    }
}

#[test]
fn a_used_copy_put_back_over_its_original_is_a_copy() {
    let machine = Machine::new();
    let (a, b) = (machine.filled("a", 1), machine.store("b"));
    put(&b, &bytes(&a));
    fill(&b, 2);
    put(&a, &bytes(&b));
    assert_eq!(state(&a), (2, Some(Copied::OtherCommit)));
    assert_eq!(state(&b), (2, None));
}

#[test]
fn nothing_takes_the_place_of_a_missing_store_unless_asked() {
    let machine = Machine::new();
    let (store, other) = (machine.filled("key", 1), machine.filled("other", 2));
    let aside = machine.0.path().join("aside");
    fs::rename(&store.folder, &aside).unwrap();
    for is_mount_point in [false, true] {
        if is_mount_point {
            fs::create_dir(&store.folder).unwrap();
        }
        for attempt in [
            open(&store).map(drop),
            store.change_passphrase(Some("new")),
            store.expect_move().map(drop),
            other.move_to(&store.folder),
        ] {
            assert!(matches!(attempt, Err(Error::Missing(_))), "{attempt:?}");
        }
        assert_eq!(store.folder.exists(), is_mount_point);
    }
    fs::rename(&aside, &store.folder).unwrap();
    assert_eq!(state(&store.clone().afresh()), (1, None));

    fs::remove_dir_all(&store.folder).unwrap();
    assert_eq!(state(&store.clone().afresh()), (0xFF, None));

    // A store that moved away is not missing.
    other.move_to(&aside).unwrap();
    fs::remove_dir_all(&other.folder).unwrap();
    machine.store("aside").move_to(&other.folder).unwrap();
    assert_eq!(state(&other), (2, None));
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
        assert_eq!(state(&store), (1, None), "{kept} bytes of the second copy");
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
    assert!(matches!(open(&store), Err(Error::InUse(_))));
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
        assert_eq!(state(&store), (2, None), "byte {}", copy + at);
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
        (bytes[at], bytes[COPY_LEN + at]) = (2, 2);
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
    assert!(matches!(open(&store), Err(Error::Newer { found: 2, .. })));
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
    assert_eq!(state(&store), (b'x', None));
}

#[test]
fn neither_a_new_passphrase_nor_a_move_makes_a_copy_current() {
    let machine = Machine::new();
    let copy = machine.store("copy");
    put(&copy, &bytes(&machine.filled("key", 1)));
    assert!(matches!(
        copy.change_passphrase(None),
        Err(Error::NotCurrent(_))
    ));
    assert_eq!(state(&copy), (1, Some(Copied::NoAnchor)));
    assert!(matches!(
        copy.move_to(machine.0.path().join("new")),
        Err(Error::NotCurrent(_))
    ));
}

#[test]
fn a_moved_store_arrives_once_and_only_where_it_is_expected() {
    let (here, there) = (Machine::new(), Machine::new());
    let (source, destination) = (here.filled("key", 1), there.store("key"));
    let before = bytes(&source);
    let ticket = destination.expect_move().unwrap();
    assert_eq!(destination.expect_move().unwrap(), ticket);
    assert!(matches!(open(&destination), Err(Error::Expecting(_))));

    source.retire(ticket).unwrap();
    let retired = bytes(&source);
    let bystander = there.store("other");
    bystander.expect_move().unwrap();
    put(&bystander, &retired);
    assert!(matches!(open(&source), Err(Error::Retired(_))));
    assert!(matches!(source.retire(ticket), Err(Error::Retired(_))));
    assert!(matches!(open(&bystander), Err(Error::Retired(_))));

    put(&destination, &retired);
    assert_eq!(state(&destination), (1, None));
    put(&destination, &retired);
    assert!(matches!(open(&destination), Err(Error::Retired(_))));
    put(&source, &before);
    assert_eq!(state(&source), (1, Some(Copied::OtherCommit)));
}

#[test]
fn a_local_move_keeps_the_positions_and_an_abandoned_one_does_not() {
    let machine = Machine::new();
    let (source, taken) = (machine.filled("key", 1), machine.filled("taken", 2));
    assert!(matches!(
        source.move_to(&taken.folder),
        Err(Error::Occupied(_))
    ));
    assert!(matches!(source.abandon_move(), Err(Error::NotMoving(_))));

    source.move_to(machine.0.path().join("new")).unwrap();
    assert_eq!(state(&machine.store("new")), (1, None));
    source.abandon_move().unwrap();
    assert_eq!(state(&source), (1, Some(Copied::Marked)));

    let waiting = machine.store("waiting");
    waiting.expect_move().unwrap();
    waiting.abandon_move().unwrap();
    assert_eq!(state(&waiting), (0xFF, None));
}

#[test]
fn a_ticket_survives_pasting_but_not_a_typo() {
    let ticket = Machine::new().store("key").expect_move().unwrap();
    let text = ticket.to_string();
    assert_eq!(
        format!(" {}\r\n", text.to_uppercase())
            .parse::<Ticket>()
            .unwrap(),
        ticket
    );
    let typo = format!(
        "{}{}",
        if text.starts_with('0') { '1' } else { '0' },
        &text[1..]
    );
    for bad in [&typo, &text[2..], ""] {
        assert!(matches!(bad.parse::<Ticket>(), Err(Error::BadTicket)));
    }
}
