//! A store that is not running.

use std::fs::File;
use std::path::PathBuf;

use pqsk_client::secret::normalized;
use pqsk_durable::{self as disk, Disk, RealDisk};
use zeroize::Zeroizing;

use super::cipher::Cipher;
use super::flash::ERASED;
use super::format::{Intact, MAX_FILE_LEN, MAX_PAGES, PAGE_LEN};
use super::open::OpenStore;
use super::open::{FILE_NAME, Home};
use crate::Error;
use crate::error::cannot;

const UNLOCKED_READS: usize = 8;

/// Where a software key keeps its secrets, and what it takes to open them.
#[derive(Clone)]
pub struct Store {
    pub(super) folder: PathBuf,
    pub(super) passphrase: Option<Zeroizing<String>>,
}

impl Store {
    /// The store in `folder`, which is created when first used.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            passphrase: None,
        }
    }

    /// The folder of the standard store, `$XDG_DATA_HOME/pqsk/key`, unless there is no home.
    pub fn default_folder() -> Option<PathBuf> {
        disk::xdg_folder("XDG_DATA_HOME", ".local/share").map(|data| data.join("pqsk/key"))
    }

    /// Opens the store with this passphrase, or encrypts it with it if the store is new.
    #[must_use]
    pub fn passphrase(mut self, passphrase: &str) -> Self {
        self.passphrase = Some(normalized(passphrase));
        self
    }

    /// Whether the store has been created.
    pub fn exists(&self) -> bool {
        // A link whose target is missing counts, as a new store must not take its place.
        self.folder.join(FILE_NAME).symlink_metadata().is_ok()
    }

    /// Whether the store exists and needs a passphrase.
    pub fn is_encrypted(&self) -> Result<bool, Error> {
        if !self.exists() {
            return Ok(false);
        }
        let (file, path) = self.read_unlocked()?;
        Ok(Intact::find(&file, &path)?.is_encrypted())
    }

    /// Encrypts the store with a new passphrase, or decrypts it. A missing store is created.
    pub fn change_passphrase(&self, new: Option<&str>) -> Result<(), Error> {
        let cipher = new.map(|new| Cipher::new(&normalized(new))).transpose()?;
        let mut store = self.open(Box::new(RealDisk))?;
        store.cipher = cipher;
        store.commit()
    }

    /// Opens the store to run a key from it, creating it if need be.
    pub(crate) fn open(&self, disk: Box<dyn Disk>) -> Result<OpenStore, Error> {
        let home = Home::enter(&self.folder)?;
        let passphrase = self.passphrase.as_deref().map(String::as_str);
        if self.exists() {
            return OpenStore::load(home, disk, passphrase);
        }
        let cipher = passphrase.map(Cipher::new).transpose()?;
        OpenStore::create(
            home,
            disk,
            cipher,
            vec![ERASED; MAX_PAGES * PAGE_LEN].into(),
        )
    }

    /// Reads the file and says where it is, while a key may be writing it.
    pub(super) fn read_unlocked(&self) -> Result<(Zeroizing<Vec<u8>>, PathBuf), Error> {
        if !self.exists() {
            return Err(Error::NoStore(self.folder.clone()));
        }
        let path = self.folder.join(FILE_NAME);
        let mut reads = 1..UNLOCKED_READS;
        loop {
            let file = File::open(&path).map_err(cannot("open", &path))?;
            let bytes = disk::read(&file, &path, MAX_FILE_LEN)?;
            // One copy is whole at any moment, but a slow read can meet the writes of both.
            if Intact::find(&bytes, &path).is_ok() || reads.next().is_none() {
                return Ok((bytes, path));
            }
        }
    }
}
