//! The software key's files: its store and an archive.
//!
//! No file makes it panic, only a store with a right checksum opens, and one that cannot be read is
//! left as it is. `docs/software-key.md` has the layouts.
#![no_main]

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use pqsk_desktop::{Archive, Error, Store};
use pqsk_fuzz::Cases;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

pqsk_fuzz::target!(cases);

const PAGE_LEN: usize = 4096;
const HEADER_LEN: usize = 112;
const ENCRYPTED: usize = 11;
/// The high bytes of Argon2's memory, which are cleared so that a run stays short.
const STORES_MEMORY: Range<usize> = 44..47;
const ARCHIVES_MEMORY: Range<usize> = 11..14;

struct Machine {
    folder: TempDir,
    store: Store,
    flash: PathBuf,
}

impl Machine {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path().join("key"));
        store.change_passphrase(None).unwrap();
        Self {
            flash: folder.path().join("key/flash"),
            folder,
            store,
        }
    }

    /// Puts the file in place, and tries a commit.
    fn opens(&self, flash: &[u8]) -> bool {
        fs::write(&self.flash, flash).unwrap();
        let store = match flash.get(ENCRYPTED) {
            Some(1..) => self.store.clone().passphrase("fuzz"),
            _ => self.store.clone(),
        };
        let outcome = store.change_passphrase(None);
        if let Err(Error::Damaged(_) | Error::Newer { .. } | Error::WrongPassphrase) = outcome {
            assert!(fs::read(&self.flash).unwrap() == flash);
        }
        outcome.is_ok()
    }
}

fn cases() -> Cases {
    let mut cases = Cases::default();
    let machine = Rc::new(Machine::new());
    let header = fs::read(&machine.flash).unwrap()[..HEADER_LEN].to_vec();

    // How many bytes the file has lost at its end, and then the header of both copies.
    for is_resealed in [false, true] {
        let (machine, honest) = (Rc::clone(&machine), header.clone());
        cases.add(&[&[0, 0], &header[..]].concat(), move |bytes| {
            let Some((&lost, header)) = bytes.split_first_chunk() else {
                return;
            };
            let mut copy = copy_with(&honest);
            let header = &header[..header.len().min(HEADER_LEN)];
            copy[..header.len()].copy_from_slice(header);
            copy[STORES_MEMORY].fill(0);
            if is_resealed {
                copy = copy_with(&copy[..HEADER_LEN]);
            }
            let len = (2 * copy.len()).saturating_sub(u16::from_be_bytes(lost).into());
            let opens = machine.opens(&copy.repeat(2)[..len]);
            let is_honest = copy[..HEADER_LEN] == honest && len >= copy.len();
            assert!(opens == is_honest || opens && is_resealed);
        });
    }

    // An archive with a right checksum, and a passphrase that is not its own.
    let archive = include_bytes!("../../boards/desktop/tests/fixtures/archive-v1");
    cases.add(&archive[..archive.len() - 32], move |bytes| {
        let mut bytes = bytes.to_vec();
        if let Some(memory) = bytes.get_mut(ARCHIVES_MEMORY) {
            memory.fill(0);
        }
        let path = |name| machine.folder.path().join(name);
        fs::write(path("file"), [&bytes, &Sha256::digest(&bytes)[..]].concat()).unwrap();
        let store = Store::new(path("restored"));
        let restored = Archive::read(path("file")).and_then(|read| store.restore(&read, "fuzz"));
        assert!(restored.is_err() && !store.exists());
    });
    cases
}

/// One copy of a store with a single page of flash, and a right checksum.
fn copy_with(header: &[u8]) -> Vec<u8> {
    let mut copy = vec![0; 2 * PAGE_LEN];
    copy[..header.len()].copy_from_slice(header);
    let checksum = Sha256::new_with_prefix(&copy[..PAGE_LEN - 32])
        .chain_update(&copy[PAGE_LEN..])
        .finalize();
    copy[PAGE_LEN - 32..PAGE_LEN].copy_from_slice(&checksum);
    copy
}
