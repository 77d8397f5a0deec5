//! Private, locked files that keep one-time state through a power cut.
//!
//! Such a file holds two equal copies of its contents, each with a checksum of the caller's.
//! [`LockedFile::write_twice`] replaces one after the other, so one is always whole, and neither
//! is old once it returns. [`first_sound_copy`] finds the one to read. Any other file is
//! given new contents with [`replace`].

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use zeroize::Zeroizing;

/// The unit in which file systems write.
const PAGE_LEN: usize = 4096;

/// Why a file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system refused an operation.
    #[error("cannot {action} {}", path.display())]
    Io {
        /// What was tried.
        action: &'static str,
        /// The file that it was tried on.
        path: PathBuf,
        /// The refusal.
        source: io::Error,
    },
    /// Another process holds the lock.
    #[error("{0} is in use by another process")]
    InUse(PathBuf),
    /// The file belongs to someone else.
    #[error("{0} belongs to another user")]
    NotPrivate(PathBuf),
    /// The file lost its name while it was held.
    #[error("{0} was replaced or deleted while in use")]
    Replaced(PathBuf),
}

/// For a caller that names the file itself.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Io { source, .. } => source,
            error => Self::other(error),
        }
    }
}

/// The seam at which tests tear, lose and fail writes.
pub trait Disk: Send {
    /// Writes to the page cache.
    fn write(&mut self, file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    /// Makes what was written durable.
    fn sync(&mut self, file: &File) -> io::Result<()> {
        file.sync_data()
    }
}

/// The disk as it is.
pub struct RealDisk;

impl Disk for RealDisk {}

/// A file that only this user can read, and only this process holds.
pub struct LockedFile {
    /// The open file.
    pub file: File,
    /// The name under which it must stay.
    pub path: PathBuf,
}

impl LockedFile {
    /// Opens and locks the file, and makes it private.
    pub fn open(path: PathBuf, create: bool) -> Result<Self, Error> {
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

    /// The metadata of the open file, whatever has its name now.
    pub fn metadata(&self) -> Result<Metadata, Error> {
        self.file.metadata().map_err(cannot("inspect", &self.path))
    }

    /// Reads the file, but stops one byte past `limit`.
    pub fn read(&self, limit: usize) -> Result<Zeroizing<Vec<u8>>, Error> {
        read(&self.file, &self.path, limit)
    }

    /// Writes and syncs the first copy, and then the second.
    pub fn write_twice(&self, disk: &mut dyn Disk, copy: &[u8]) -> Result<(), Error> {
        self.write_durably(disk, 0, copy)?;
        self.write_durably(disk, copy.len(), copy)
    }

    /// [`write_twice`](Self::write_twice), leaving out the pages that the file already holds.
    ///
    /// Call it only after a write that succeeded. Once a sync has failed, what is read back may be
    /// in the page cache alone.
    pub fn update_twice(&self, disk: &mut dyn Disk, copy: &[u8]) -> Result<(), Error> {
        let mut held = Zeroizing::new(vec![0; copy.len()]);
        for start in [0, copy.len()] {
            if self.file.read_exact_at(&mut held, start as u64).is_err() {
                self.write_durably(disk, start, copy)?;
                continue;
            }
            let pages = copy.chunks(PAGE_LEN).zip(held.chunks(PAGE_LEN));
            let differs = Vec::from_iter(pages.map(|(new, old)| new != old));
            let mut from = 0;
            for run in differs.chunk_by(bool::eq) {
                let to = copy.len().min(from + run.len() * PAGE_LEN);
                if run[0] {
                    disk.write(&self.file, (start + from) as u64, &copy[from..to])
                        .map_err(cannot("write", &self.path))?;
                }
                from = to;
            }
            self.sync(disk)?;
        }
        Ok(())
    }

    /// Writes and syncs.
    pub fn write_durably(
        &self,
        disk: &mut dyn Disk,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), Error> {
        disk.write(&self.file, offset as u64, bytes)
            .map_err(cannot("write", &self.path))?;
        self.sync(disk)
    }

    fn sync(&self, disk: &mut dyn Disk) -> Result<(), Error> {
        disk.sync(&self.file).map_err(cannot("sync", &self.path))?;
        // A write to a file that has lost its name would be gone at the next start.
        let held = self.metadata()?;
        match fs::metadata(&self.path) {
            Ok(named) if (named.dev(), named.ino()) == (held.dev(), held.ino()) => Ok(()),
            _ => Err(Error::Replaced(self.path.clone())),
        }
    }
}

/// The first copy in `file` that is sound. It is written first, so it is never the older one.
///
/// A copy is a whole number of blocks of `block_len` bytes. If the file was cut short, each length
/// that the first copy may have is tried.
pub fn first_sound_copy(
    file: &[u8],
    block_len: usize,
    is_sound: impl Fn(&[u8]) -> bool,
) -> Option<&[u8]> {
    let (first, second) = file.split_at(file.len() / 2);
    let longer = ((first.len() + 1).next_multiple_of(block_len)..=file.len()).step_by(block_len);
    [first, second]
        .into_iter()
        .chain(longer.map(|len| &file[..len]))
        .find(|copy| !copy.is_empty() && copy.len() % block_len == 0 && is_sound(copy))
}

/// Gives `path` new contents that only this user can read: whole or not at all, and durably.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let draft = tempfile::NamedTempFile::new_in(folder_of(path)?);
    let mut draft = draft.map_err(cannot("create", path))?;
    let written = draft.write_all(bytes).and(draft.as_file().sync_all());
    written.map_err(cannot("write", path))?;
    publish(draft.path(), path)?;
    draft.disable_cleanup(true);
    Ok(())
}

/// The last step of [`replace`], for a `draft` that is already durable, in the folder of `path`.
pub fn publish(draft: &Path, path: &Path) -> Result<(), Error> {
    fs::rename(draft, path).map_err(cannot("create", path))?;
    sync_folder(&folder_of(path)?)
}

/// Reads a file without locking it, but stops one byte past `limit`.
pub fn read(file: &File, path: &Path, limit: usize) -> Result<Zeroizing<Vec<u8>>, Error> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(limit + 1));
    file.take(limit as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(cannot("read", path))?;
    Ok(bytes)
}

/// Checks that the file or folder is the user's, and locks it until it is closed.
pub fn claim(file: &File, path: &Path) -> Result<(), Error> {
    let owner = file.metadata().map_err(cannot("inspect", path))?.uid();
    if owner != rustix::process::geteuid().as_raw() {
        return Err(Error::NotPrivate(path.to_owned()));
    }
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::InUse(path.to_owned()),
        TryLockError::Error(error) => cannot("lock", path)(error),
    })
}

/// Sets `mode` on a file or folder that others have any access to.
pub fn restrict(file: &File, path: &Path, mode: u32) -> Result<(), Error> {
    if file.metadata().map_err(cannot("inspect", path))?.mode() & 0o077 == 0 {
        return Ok(());
    }
    file.set_permissions(Permissions::from_mode(mode))
        .map_err(cannot("make private", path))
}

/// Makes the folder and its missing parents, privately and durably. Returns its canonical path.
pub fn create_folder(path: &Path) -> Result<PathBuf, Error> {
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
pub fn resolve(path: &Path) -> Result<PathBuf, Error> {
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

/// The base folder that `variable` names, or else `default` under the home folder.
pub fn xdg_folder(variable: &str, default: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).map(PathBuf::from);
    let named = named.filter(|folder| folder.is_absolute());
    named.or_else(|| Some(std::env::home_dir()?.join(default)))
}

/// Makes the names in a folder durable.
pub fn sync_folder(path: &Path) -> Result<(), Error> {
    File::open(path)
        .and_then(|folder| folder.sync_all())
        .map_err(cannot("sync", path))
}

fn folder_of(path: &Path) -> Result<PathBuf, Error> {
    let mut folder = std::path::absolute(path).map_err(cannot("find", path))?;
    folder.pop();
    Ok(folder)
}

fn cannot(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io {
        action,
        path: path.to_owned(),
        source,
    }
}

#[test]
fn a_replacement_is_private_and_leaves_no_draft_even_if_it_fails() {
    let folder = tempfile::tempdir().unwrap();
    let [file, taken] = ["file", "taken"].map(|name| folder.path().join(name));
    fs::write(&file, "old and longer").unwrap();
    fs::create_dir(&taken).unwrap();
    replace(&file, b"new").unwrap();
    assert!(replace(&taken, b"new").is_err());
    assert_eq!(fs::read(&file).unwrap(), b"new");
    assert_eq!(file.metadata().unwrap().mode() & 0o077, 0);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}
