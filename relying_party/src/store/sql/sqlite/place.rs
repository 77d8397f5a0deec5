//! Notices that a database's files were deleted, moved or replaced while it is open.
//!
//! SQLite would go on with the old files. A server would then admit what an operator has revoked in
//! the new ones, and lose all that it commits.

use std::path::{self, Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use rusqlite::Connection;

use super::location::beside;
use super::{Fallible, failed};

/// How long one look holds. It is less than a command needs to start and commit.
const PAUSE: Duration = Duration::from_millis(1);

/// The names of an open database's files, and which file each one named at first.
pub(super) struct Place {
    files: Vec<(PathBuf, (u64, u64))>,
    looked: Mutex<Instant>,
}

impl Place {
    /// `path` stays as it was written, so that a link that changes is noticed too.
    pub(super) fn of(path: &Path) -> io::Result<Self> {
        let real = path.canonicalize()?;
        let [log, index] = ["-wal", "-shm"].map(|suffix| beside(&real, suffix));
        let names = [path::absolute(path)?, log, index].into_iter();
        let files = names.filter_map(|name| identity(&name).map(|file| (name, file)));
        Ok(Self {
            files: files.collect(),
            looked: Mutex::new(Instant::now()),
        })
    }

    pub(super) fn check(&self) -> Fallible<()> {
        let now = Instant::now();
        if now.duration_since(*self.looked.lock()) < PAUSE {
            return Ok(());
        }
        for (index, (name, file)) in self.files.iter().enumerate() {
            if identity(name) != Some(*file) {
                // A clean stop folds the open log into the database, which is first here.
                let remedy = match index {
                    0 => "and restore an archive",
                    _ => "with SIGTERM and start it again",
                };
                return Err(failed(format!(
                    "{} was deleted, moved or replaced; put it back, or stop the server {remedy}",
                    name.display()
                )));
            }
        }
        *self.looked.lock() = now;
        Ok(())
    }

    /// Folds the log into the database before a close. SQLite leaves that to the last to close, who
    /// may only read, or be killed, or close at the same moment.
    pub(super) fn fold_log(&self, writer: &Connection) -> rusqlite::Result<()> {
        let Err(cause) = self.check() else {
            return writer.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        };
        tracing::warn!(%cause, "saving the last commits when no other program reads; do not kill this");
        // A checkpoint that gives up on a reader folds in only some pages, and needs the log after.
        writer.busy_timeout(Duration::from_millis(i32::MAX as u64))?;
        // SQLite does not wait for another's checkpoint, but answers that it is busy.
        while writer.query_row("PRAGMA wal_checkpoint(FULL)", [], |row| row.get("busy"))? {
            thread::sleep(PAUSE);
        }
        Ok(())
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
