//! Notices that a database's file was deleted, moved or replaced while it is open.
//!
//! SQLite would go on with the old file. A server would then admit what an operator has revoked in
//! the new one, and lose all that it commits.

use std::path::{Path, PathBuf};

use super::{Fallible, failed};

/// A path, and the file that was there at first.
pub(super) struct Place {
    path: PathBuf,
    file: Option<(u64, u64)>,
}

impl Place {
    pub(super) fn of(path: &str) -> Self {
        Self {
            path: path.into(),
            file: identity(path.as_ref()),
        }
    }

    pub(super) fn check(&self) -> Fallible<()> {
        if identity(&self.path) == self.file {
            return Ok(());
        }
        Err(failed(format!(
            "{} was deleted, moved or replaced while it was open; restart the server",
            self.path.display()
        )))
    }
}

#[cfg(unix)]
fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;

    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Windows lets nobody delete or move a database that is open.
#[cfg(not(unix))]
fn identity(_: &Path) -> Option<(u64, u64)> {
    None
}
