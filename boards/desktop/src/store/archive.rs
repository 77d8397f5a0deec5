//! Archives: one encrypted file with all of a store that can safely be in two places.
//!
//! The core decides what that is. `docs/software-key.md` has the layout as a table.

use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use pqsk_client::secret::normalized;
use pqsk_ctap::archive::{self, Irreplaceable};
use pqsk_durable::{self as disk, RealDisk};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::cipher::{Cipher, Secret, field};
use super::flash::{ERASED, Flash};
use super::folder::Store;
use super::format::{Intact, MAX_PAGES, PAGE_LEN};
use super::open::{Home, OpenStore};
use crate::Error;
use crate::error::cannot;

const SIGNATURE: &[u8; 8] = b"pqsk-arc";
const CURRENT_VERSION: u16 = 1;

const VERSION: Range<usize> = 8..10;
const WAS_ENCRYPTED: usize = 10;
const HEAD_LEN: usize = WAS_ENCRYPTED + 1 + Cipher::FIELDS_LEN;
const CHECKSUM_LEN: usize = 32;
const FLASH_LEN: usize = MAX_PAGES * PAGE_LEN;
const MAX_LEN: usize = HEAD_LEN + FLASH_LEN + CHECKSUM_LEN;

/// A store's credentials, PIN and settings, encrypted, without any position or identity.
pub struct Archive {
    /// The file without its checksum.
    bytes: Vec<u8>,
    /// Where it came from, for errors.
    path: PathBuf,
}

impl Archive {
    /// Reads an archive's file. It takes no passphrase to see that the file is whole.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let file = File::open(path).map_err(cannot("open", path))?;
        Self::parse(&disk::read(&file, path, MAX_LEN)?, path)
    }

    /// Writes the file, whole or not at all. It replaces nothing but another archive.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = &disk::resolve(path.as_ref())?;
        if path.symlink_metadata().is_ok() {
            Self::read(path)?;
        }
        let bytes = [&self.bytes, &Sha256::digest(&self.bytes)[..]].concat();
        Ok(disk::replace(path, &bytes)?)
    }

    fn parse(file: &[u8], path: &Path) -> Result<Self, Error> {
        let path = path.to_owned();
        if file.len() < VERSION.end || !file.starts_with(SIGNATURE) {
            return Err(Error::NotArchive(path));
        }
        let found = u16::from_be_bytes(field(file, VERSION));
        if found > CURRENT_VERSION {
            return Err(Error::Newer { path, found });
        }
        match file.split_last_chunk::<CHECKSUM_LEN>() {
            Some((bytes, checksum))
                if (HEAD_LEN + CHECKSUM_LEN..=MAX_LEN).contains(&file.len())
                    && *checksum == *Sha256::digest(bytes) =>
            {
                let bytes = bytes.to_vec();
                Ok(Self { bytes, path })
            }
            _ => Err(Error::NotArchive(path)),
        }
    }
}

impl Store {
    /// Makes an archive under `passphrase`, whether or not the key is running. Also returns the
    /// credentials that would not survive in a store restored from it.
    pub fn archive(&self, passphrase: &str) -> Result<(Archive, Vec<Irreplaceable>), Error> {
        let (file, path) = self.read_unlocked()?;
        let intact = Intact::find(&file, &path)?;
        let (flash, _) = intact.open(self.secret.as_ref())?;
        let left_behind =
            archive::irreplaceable(Flash::copy_of(&flash)).map_err(Error::Contents)?;
        let kept = Rc::new(RefCell::new(Zeroizing::new(vec![ERASED; FLASH_LEN])));
        archive::fill(Flash::copy_of(&flash), Flash::new(kept.clone())).map_err(Error::Contents)?;

        let mut kept = kept.borrow_mut();
        let used = kept.iter().rposition(|&byte| byte != ERASED).unwrap_or(0) + 1;
        let body = &mut kept[..used.next_multiple_of(PAGE_LEN)];
        let mut head = [0; HEAD_LEN];
        head[..VERSION.start].copy_from_slice(SIGNATURE);
        head[VERSION].copy_from_slice(&CURRENT_VERSION.to_be_bytes());
        head[WAS_ENCRYPTED] = intact.is_encrypted().into();
        Cipher::new(&normalized(passphrase))?.encrypt(&mut head, body);
        let bytes = [&head, &body[..]].concat();
        Ok((Archive { bytes, path }, left_behind))
    }

    /// Creates this store from an archive. If the archived store was encrypted, this
    /// one is too, under the archive's `passphrase`.
    pub fn restore(&self, archive: &Archive, passphrase: &str) -> Result<(), Error> {
        let (head, body) = archive.bytes.split_at(HEAD_LEN);
        let mut flash = Zeroizing::new(vec![ERASED; FLASH_LEN]);
        let used = &mut flash[..body.len()];
        used.copy_from_slice(body);
        let secret = Secret::Passphrase(normalized(passphrase));
        let cipher = Cipher::decrypt(&secret, head, used, &archive.path)?;
        let cipher = (head[WAS_ENCRYPTED] != 0).then_some(cipher);

        let home = Home::enter(&self.folder);
        if self.exists() {
            return Err(Error::Occupied(self.folder.clone()));
        }
        OpenStore::create(home?, Box::new(RealDisk), cipher, flash).map(drop)
    }
}
