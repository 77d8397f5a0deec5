//! A store that is not running.

use std::cell::RefCell;
use std::fs::File;
use std::path::PathBuf;
use std::rc::Rc;

use pqsk_client::secret::{normalized, random};
use pqsk_ctap::verification::{self, Switch, Verification};
use pqsk_durable::{self as disk, Disk, RealDisk};
use zeroize::Zeroizing;

use super::cipher::{Cipher, Secret};
use super::flash::{ERASED, Flash};
use super::format::{Encryption, Intact, MAX_FILE_LEN, MAX_PAGES, PAGE_LEN};
use super::keyring;
use super::open::OpenStore;
use super::open::{FILE_NAME, Home};
use crate::Error;
use crate::error::cannot;

const UNLOCKED_READS: usize = 8;

/// Where a software key keeps its secrets, and what it takes to open them.
#[derive(Clone)]
pub struct Store {
    pub(super) folder: PathBuf,
    pub(super) secret: Option<Secret>,
}

impl Store {
    /// The store in `folder`, which is created when first used.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            secret: None,
        }
    }

    /// The folder of the standard store, `$XDG_DATA_HOME/pqsk/key`, unless there is no home.
    pub fn default_folder() -> Option<PathBuf> {
        disk::xdg_folder("XDG_DATA_HOME", ".local/share").map(|data| data.join("pqsk/key"))
    }

    /// Opens the store with this passphrase, or encrypts it with it if the store is new.
    #[must_use]
    pub fn passphrase(mut self, passphrase: &str) -> Self {
        self.secret = Some(Secret::Passphrase(normalized(passphrase)));
        self
    }

    /// Whether the store has been created.
    pub fn exists(&self) -> bool {
        // A link whose target is missing counts, as a new store must not take its place.
        self.folder.join(FILE_NAME).symlink_metadata().is_ok()
    }

    /// Whether a key is running on the store.
    pub fn is_in_use(&self) -> bool {
        File::open(&self.folder).is_ok_and(|folder| {
            matches!(
                disk::claim(&folder, &self.folder),
                Err(disk::Error::InUse(_))
            )
        })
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
        let old = std::mem::replace(&mut store.encryption, cipher.map(Encryption::new));
        let old = old.filter(|old| old.in_keyring);
        if let Some(new) = &mut store.encryption {
            new.in_keyring = old.is_some();
        }
        store.commit()?;
        if let Some(old) = old {
            // The passphrase opens the store whatever the keyring does, and then refills it.
            let _ = keyring::clear(&old.cipher.salt);
            let _ = store.encryption.map(|new| keyring::put(&new.cipher));
        }
        Ok(())
    }

    /// Whether the store exists, and its user keeps its key in the desktop's keyring.
    pub fn uses_keyring(&self) -> Result<bool, Error> {
        Ok(self.keyring_name()?.is_some())
    }

    /// Opens the store with the key that the keyring holds for it. The desktop may ask the user to
    /// unlock the keyring first.
    pub fn unlock_from_keyring(&self) -> Result<Self, Error> {
        let name = self.keyring_name()?.ok_or(Error::PassphraseNeeded)?;
        let store = Self {
            folder: self.folder.clone(),
            secret: Some(Secret::Key(keyring::get(&name)?)),
        };
        match store.peek() {
            Err(Error::WrongPassphrase) => Err(Error::Keyring("holds another key".into())),
            opened => opened.map(|_| store),
        }
    }

    /// Keeps an encrypted store's key in the keyring. Its passphrase stays a second way in. A missing
    /// store is created, even if the keyring then fails.
    pub fn use_keyring(&self) -> Result<(), Error> {
        let mut store = self.open(Box::new(RealDisk))?;
        let encryption = store.encryption.as_mut().ok_or(Error::NotEncrypted)?;
        keyring::put(&encryption.cipher)?;
        encryption.in_keyring = true;
        store.commit()
    }

    /// Whether no key has run on the store yet, so that it has no secrets.
    pub fn is_blank(&self) -> Result<bool, Error> {
        Ok(!self.exists() || self.peek()?.iter().all(|&byte| byte == ERASED))
    }

    /// How the key verifies its user. [`Verification::BuiltIn`] is through polkit.
    pub fn verification(&self) -> Result<Verification, Error> {
        verification::read(Flash::copy_of(&self.peek()?)).map_err(Error::Contents)
    }

    /// Turns verification through polkit on, unless the key has a PIN. A credential's PRF differs
    /// with verification and without, so tell the user first.
    pub fn verify_through_polkit(&self) -> Result<(), Error> {
        self.switch(&Switch::BuiltIn(random()))
    }

    /// Turns it off. A PIN, as its hash and length, takes its place in the same commit.
    pub fn leave_polkit(&self, pin: Option<([u8; 16], u8)>) -> Result<(), Error> {
        self.switch(&pin.map_or(Switch::None, |(hash, len)| Switch::Pin(hash, len)))
    }

    fn switch(&self, to: &Switch) -> Result<(), Error> {
        let store = Rc::new(RefCell::new(self.open(Box::new(RealDisk))?));
        verification::write(Flash::new(store.clone()), to).map_err(Error::Contents)?;
        store.borrow_mut().commit()
    }

    fn keyring_name(&self) -> Result<Option<[u8; 16]>, Error> {
        if !self.exists() {
            return Ok(None);
        }
        let (file, path) = self.read_unlocked()?;
        Ok(Intact::find(&file, &path)?.keyring_name())
    }

    /// The flash, whether or not the key is running.
    fn peek(&self) -> Result<Zeroizing<Vec<u8>>, Error> {
        let (file, path) = self.read_unlocked()?;
        Ok(Intact::find(&file, &path)?.open(self.secret.as_ref())?.0)
    }

    /// Opens the store to run a key from it, creating it if need be.
    pub(crate) fn open(&self, disk: Box<dyn Disk>) -> Result<OpenStore, Error> {
        let home = Home::enter(&self.folder)?;
        if self.exists() {
            return OpenStore::load(home, disk, self.secret.as_ref());
        }
        let cipher = match &self.secret {
            None => None,
            Some(Secret::Passphrase(passphrase)) => Some(Cipher::new(passphrase)?),
            Some(Secret::Key(_)) => return Err(Error::NoStore(self.folder.clone())),
        };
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
