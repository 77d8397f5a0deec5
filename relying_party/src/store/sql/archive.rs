//! Saving a whole store in an archive, and putting it back.
//!
//! An archive is a store in one SQLite file, whichever database it came from.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio::sync::mpsc;

use super::{Driver, Entry, Fallible, SqlStore, StoreError, failed, sqlite, with_driver};
use crate::database::Database;
use crate::{Accounts, Result};

const ALL: &str = "TRUE";
/// A restore would bring back what has been ended or spent since, so it leaves these out. The key
/// of the sign-ins' tokens is among the ceremonies.
const LASTING: &str = "kind NOT IN ('session', 'enrolment', 'ceremony')";
/// How many entries pass from one store to the other at a time.
pub(super) const BATCH: usize = 200;

/// The two ends of a copy. An empty batch says that it is whole.
pub(super) type Outgoing = mpsc::Sender<Vec<Entry>>;
pub(super) type Incoming = mpsc::Receiver<Vec<Entry>>;

impl SqlStore {
    /// Saves the store as it is at one moment in a new file, private to its owner, and returns how
    /// many entries that holds. The store stays in use meanwhile.
    pub async fn backup(&self, file: &Path) -> Result<u64> {
        let cannot_write = |error| cannot("write", file, error);
        if file.symlink_metadata().is_ok() {
            return Err(cannot("write", file, "it exists; choose another name").into());
        }
        // The archive gets its name only once it is whole.
        let unique = hex::encode(crate::random::bytes::<4>());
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

    /// Replaces all that the store at `url` holds by what `file` holds, but for sessions, enrolment
    /// links and ceremonies. It happens whole or not at all. `file` comes from
    /// [`backup`](Self::backup), or is a copy of a SQLite store.
    ///
    /// A SQLite database that is too damaged to write is set aside, and its new name is returned.
    pub async fn restore(url: &str, file: &Path) -> Result<Option<PathBuf>> {
        let archive = sqlite::open_archive(file).await?;
        let restored = async {
            if Database::new(archive.clone()).format().await?.is_none() {
                return Err(cannot("restore", file, "no server has used it").into());
            }
            let set_aside = match url.trim().strip_prefix("sqlite:") {
                Some(location) => sqlite::clear_the_way(location, file).await?,
                None => None,
            };
            let store = Self::open(url).await?;
            let replaced = async {
                archive.copy(LASTING, &store).await?;
                // The archive may have an older format, which a running server would not migrate.
                Accounts::open(store.clone()).await
            };
            let replaced = replaced.await;
            store.close().await;
            replaced.map(|_| set_aside)
        };
        let restored = restored.await;
        archive.close().await;
        restored
    }

    /// Replaces all that `other` holds by the entries that meet `condition`, and counts them.
    async fn copy(&self, condition: &str, other: &Self) -> Fallible<u64> {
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

pub(super) fn cannot(verb: &str, file: &Path, cause: impl std::fmt::Display) -> StoreError {
    StoreError::Archive(format!("cannot {verb} {}: {cause}", file.display()))
}
