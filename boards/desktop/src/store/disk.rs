//! Private, locked files, and the two operations on which durability rests.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use zeroize::Zeroizing;

use crate::Error;
use crate::error::cannot;

/// The seam at which tests tear, lose and fail writes.
pub(crate) trait Disk: Send {
    fn write(&mut self, file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    fn sync(&mut self, file: &File) -> io::Result<()> {
        file.sync_data()
    }
}

pub(crate) struct RealDisk;

impl Disk for RealDisk {}

/// A file that only this user can read, and only this process holds.
pub(super) struct LockedFile {
    pub(super) file: File,
    pub(super) path: PathBuf,
}

impl LockedFile {
    pub(super) fn open(path: PathBuf, create: bool) -> Result<Self, Error> {
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(create)
            .mode(0o600)
            .open(&path);
        let file = file.map_err(cannot("open", &path))?;
        claim(&file, &path)?;
        restrict(&file, &path, 0o600)?;
        Ok(Self { file, path })
    }

    pub(super) fn metadata(&self) -> Result<Metadata, Error> {
        self.file.metadata().map_err(cannot("inspect", &self.path))
    }

    /// Reads the file, but stops one byte past `limit`.
    pub(super) fn read(&self, limit: usize) -> Result<Zeroizing<Vec<u8>>, Error> {
        read(&self.file, &self.path, limit)
    }

    pub(super) fn write_durably(
        &self,
        disk: &mut dyn Disk,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), Error> {
        disk.write(&self.file, offset as u64, bytes)
            .map_err(cannot("write", &self.path))?;
        disk.sync(&self.file).map_err(cannot("sync", &self.path))?;
        // A write to a file that has lost its name would be gone at the next start.
        let held = self.metadata()?;
        match fs::metadata(&self.path) {
            Ok(named) if (named.dev(), named.ino()) == (held.dev(), held.ino()) => Ok(()),
            _ => Err(Error::Replaced(self.path.clone())),
        }
    }
}

pub(super) fn read(file: &File, path: &Path, limit: usize) -> Result<Zeroizing<Vec<u8>>, Error> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(limit + 1));
    file.take(limit as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(cannot("read", path))?;
    Ok(bytes)
}

/// Checks that the file or folder is the user's, and locks it until it is closed.
pub(super) fn claim(file: &File, path: &Path) -> Result<(), Error> {
    let owner = file.metadata().map_err(cannot("inspect", path))?.uid();
    if owner != rustix::process::geteuid().as_raw() {
        return Err(Error::NotPrivate(path.to_owned()));
    }
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::InUse(path.to_owned()),
        TryLockError::Error(error) => cannot("lock", path)(error),
    })
}

pub(super) fn restrict(file: &File, path: &Path, mode: u32) -> Result<(), Error> {
    if file.metadata().map_err(cannot("inspect", path))?.mode() & 0o077 == 0 {
        return Ok(());
    }
    file.set_permissions(Permissions::from_mode(mode))
        .map_err(cannot("make private", path))
}

/// Makes the folder and its missing parents, privately and durably. Returns its canonical path.
pub(super) fn create_folder(path: &Path) -> Result<PathBuf, Error> {
    let absolute = std::path::absolute(path).map_err(cannot("find", path))?;
    let missing = absolute
        .ancestors()
        .take_while(|folder| !folder.exists())
        .count();
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.map_err(cannot("create the folder", path))?;
    absolute
        .ancestors()
        .skip(1)
        .take(missing)
        .try_for_each(sync_folder)?;
    path.canonicalize().map_err(cannot("find", path))
}

/// The canonical path that a folder has, or would have once it was created.
pub(super) fn resolve(path: &Path) -> Result<PathBuf, Error> {
    let absolute = std::path::absolute(path).map_err(cannot("find", path))?;
    let mut resolved = PathBuf::new();
    for part in absolute.components() {
        if part == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(part);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

pub(super) fn sync_folder(path: &Path) -> Result<(), Error> {
    File::open(path)
        .and_then(|folder| folder.sync_all())
        .map_err(cannot("sync", path))
}
