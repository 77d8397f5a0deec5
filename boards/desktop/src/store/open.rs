//! A store that this process holds.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use pqsk_durable::{self as disk, Disk, LockedFile};
use zeroize::Zeroizing;

use super::cipher::{Cipher, Secret};
use super::format::{self, Encryption, Intact, MAX_FILE_LEN, PAGE_LEN, Standing};
use crate::Error;
use crate::error::cannot;

pub(super) const FILE_NAME: &str = "flash";
/// The file's name until it is complete.
const DRAFT_NAME: &str = "flash.new";

/// A store's folder, locked.
pub(super) struct Home {
    path: PathBuf,
    _lock: File,
}

impl Home {
    /// Creates the folder if need be.
    pub(super) fn enter(folder: &Path) -> Result<Self, Error> {
        let whole = folder.components().as_path();
        if let Some(link) = whole.ancestors().find(|at| at.is_symlink() && !at.exists()) {
            let cause = "it leads nowhere. Mount its disk, or remove the link";
            return Err(cannot("follow the link", link)(io::Error::other(cause)));
        }
        let path = disk::create_folder(folder)?;
        let lock = File::open(&path).map_err(cannot("open", &path))?;
        disk::claim(&lock, &path)?;
        if holds_only_a_store(&path)? {
            disk::restrict(&lock, &path, 0o700)?;
        } else if lock.metadata().map_err(cannot("inspect", &path))?.mode() & 0o002 != 0 {
            return Err(Error::NotPrivate(path));
        }
        Ok(Self { path, _lock: lock })
    }
}

/// After a failed commit it must be dropped.
pub(crate) struct OpenStore {
    _home: Home,
    file: LockedFile,
    disk: Box<dyn Disk>,
    pub(super) encryption: Option<Encryption>,
    /// The flash as the key sees it, which reaches the disk at the next commit.
    pub(super) flash: Zeroizing<Vec<u8>>,
    /// One copy of the last commit, as it is in the file.
    sealed: Zeroizing<Vec<u8>>,
    /// Whether the flash has positions that an earlier release knew to be stale.
    pub(crate) is_marked_as_copy: bool,
}

impl OpenStore {
    pub(super) fn create(
        home: Home,
        mut disk: Box<dyn Disk>,
        cipher: Option<Cipher>,
        flash: Zeroizing<Vec<u8>>,
    ) -> Result<Self, Error> {
        let mut sealed = Zeroizing::new(vec![0; PAGE_LEN + flash.len()]);
        let mut encryption = cipher.map(Encryption::new);
        format::seal(Standing::Live, encryption.as_mut(), &flash, &mut sealed);
        let mut file = LockedFile::open(home.path.join(DRAFT_NAME), true)?;
        file.file.set_len(0).map_err(cannot("empty", &file.path))?;
        file.write_twice(&mut *disk, &sealed)?;
        let draft = std::mem::replace(&mut file.path, home.path.join(FILE_NAME));
        disk::publish(&draft, &file.path)?;
        Ok(Self {
            _home: home,
            file,
            disk,
            encryption,
            flash,
            sealed,
            is_marked_as_copy: false,
        })
    }

    pub(super) fn load(
        home: Home,
        mut disk: Box<dyn Disk>,
        secret: Option<&Secret>,
    ) -> Result<Self, Error> {
        let path = home.path.join(FILE_NAME);
        let file = LockedFile::open(path.clone(), false)?;
        let bytes = file.read(MAX_FILE_LEN)?;
        let intact = Intact::find(&bytes, &path)?;
        let (flash, encryption) = intact.open(secret)?;
        if intact.standing == Standing::Retired {
            return Err(Error::Retired(home.path));
        }
        // What we read may be a commit that was cut short, or that reached only the page cache.
        // Writing the same bytes again completes it, and mends a damaged copy.
        file.write_twice(&mut *disk, intact.bytes)?;
        Ok(Self {
            _home: home,
            file,
            disk,
            encryption,
            flash,
            sealed: intact.bytes.to_vec().into(),
            is_marked_as_copy: intact.standing == Standing::Copy,
        })
    }

    /// Makes the flash durable.
    pub(crate) fn commit(&mut self) -> Result<(), Error> {
        let standing = match self.is_marked_as_copy {
            true => Standing::Copy,
            false => Standing::Live,
        };
        format::seal(
            standing,
            self.encryption.as_mut(),
            &self.flash,
            &mut self.sealed,
        );
        Ok(self.file.update_twice(&mut *self.disk, &self.sealed)?)
    }
}

impl AsMut<[u8]> for OpenStore {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.flash
    }
}

/// Whether the folder is ours to make private: the user may have named one with other uses.
fn holds_only_a_store(folder: &Path) -> Result<bool, Error> {
    let mut entries = fs::read_dir(folder)
        .map_err(cannot("list", folder))?
        .flatten();
    Ok(entries.all(|entry| {
        let name = entry.file_name();
        name == FILE_NAME || name == DRAFT_NAME || entry.file_type().is_ok_and(|t| t.is_socket())
    }))
}
