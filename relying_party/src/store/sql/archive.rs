//! Saving a whole store in an archive.
//!
//! An archive is a store in one SQLite file, whichever database it came from.

use std::path::Path;
use std::{fs, io};

use tokio::sync::mpsc;

use super::{Driver, Entry, Fallible, SqlStore, StoreError, failed, sqlite, with_driver};

const ALL: &str = "TRUE";
/// How many entries pass from one store to the other at a time.
pub(super) const BATCH: usize = 200;

/// The two ends of a copy. An empty batch says that it is whole.
pub(super) type Outgoing = mpsc::Sender<Vec<Entry>>;
pub(super) type Incoming = mpsc::Receiver<Vec<Entry>>;

impl SqlStore {
    /// Saves the store as it is at one moment in a new file, private to its owner, and returns how
    /// many entries that holds. The store stays in use meanwhile.
    pub async fn backup(&self, file: &Path) -> Fallible<u64> {
        let cannot_write = |error| cannot("write", file, error);
        if file.symlink_metadata().is_ok() {
            return Err(cannot("write", file, "it exists; choose another name"));
        }
        // The archive gets its name only once it is whole.
        let unique = hex::encode(crate::support::random::bytes::<4>());
        let partial = sqlite::beside(file, &format!(".{unique}.partial"));
        let written = async {
            let archive = sqlite::create(&partial).await?;
            let copied = self.copy(ALL, &archive).await;
            archive.close().await;
            let count = copied?;
            publish(&partial, file).map_err(cannot_write)?;
            Ok(count)
        };
        let written = written.await;
        if written.is_err() {
            // The first failure is the one to report.
            let _ = fs::remove_file(&partial);
        }
        written
    }

    /// Replaces all that `other` holds by the entries that meet `condition`, and counts them.
    pub(crate) async fn copy(&self, condition: &str, other: &Self) -> Fallible<u64> {
        let (to, from) = mpsc::channel(2);
        let (sent, count) = tokio::join!(
            async { with_driver!(self, db => db.send_all(condition, to).await) },
            async { with_driver!(other, db => db.replace_all(from).await) },
        );
        sent.and(count)?
            .ok_or_else(|| failed("the copy was cut short"))
    }
}

/// Renames a file that is already durable, durably.
fn publish(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    #[cfg(unix)]
    if let Some(folder) = std::path::absolute(to)?.parent() {
        fs::File::open(folder)?.sync_all()?;
    }
    Ok(())
}

pub(crate) fn cannot(verb: &str, file: &Path, cause: impl std::fmt::Display) -> StoreError {
    StoreError::Archive(format!("cannot {verb} {}: {cause}", file.display()))
}
