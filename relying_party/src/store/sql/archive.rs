//! Saving a whole store in an archive, and putting it back.
//!
//! An archive is a store in one SQLite file, whichever database it came from.

use std::path::{Path, PathBuf};
use std::{fs, io};

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::QueryBuilder;

use super::{Entry, Pool, SqlStore, StoreError, entry, failed, sqlite, with_pool};
use crate::database::Database;
use crate::{Accounts, Result};

/// One statement reads from one snapshot, in both databases.
const ALL: &str = "SELECT kind, key, version, expires, value FROM pqsk_entries";
/// A restore would bring back what has been ended or spent since, so it leaves these out.
const LASTING: &str = "SELECT kind, key, version, expires, value FROM pqsk_entries
    WHERE kind NOT IN ('session', 'enrolment', 'ceremony')";
/// How many entries one statement inserts.
const BATCH: usize = 200;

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
            let copied = archive.replace_all(self.entries(ALL)).await;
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
            let set_aside = match url.trim() {
                url if url.starts_with("sqlite:") => sqlite::clear_the_way(url, file).await?,
                _ => None,
            };
            let store = Self::open(url).await?;
            let replaced = async {
                store.replace_all(archive.entries(LASTING)).await?;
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

    fn entries(&self, query: &'static str) -> BoxStream<'_, sqlx::Result<Entry>> {
        with_pool!(&self.readers, pool => sqlx::query_as(query).fetch(pool).map_ok(entry).boxed())
    }

    async fn replace_all(
        &self,
        entries: BoxStream<'_, sqlx::Result<Entry>>,
    ) -> Result<u64, StoreError> {
        let (mut batches, mut count) = (entries.try_chunks(BATCH), 0);
        with_pool!(&self.writers, pool => async {
            let mut tx = pool.begin_with(self.dialect.begin).await?;
            sqlx::query("DELETE FROM pqsk_entries").execute(&mut *tx).await?;
            while let Some(batch) = batches.try_next().await.map_err(|error| error.1)? {
                let mut insert = QueryBuilder::new("INSERT INTO pqsk_entries (kind, key, version, expires, value) ");
                insert.push_values(batch, |mut row, entry| {
                    row.push_bind(entry.kind).push_bind(entry.key).push_bind(entry.version);
                    row.push_bind(entry.expires).push_bind(entry.value);
                    count += 1;
                });
                insert.build().execute(&mut *tx).await?;
            }
            tx.commit().await
        }.await.map_err(failed))?;
        Ok(count)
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
