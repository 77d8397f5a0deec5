//! Where a relying party keeps everything: accounts, ceremonies, sessions and the audit trail.
//!
//! A [`Store`] is a map of versioned entries with one atomic, conditional write. It knows nothing
//! of WebAuthn: every rule and every race is settled above it, in the same way for all stores.
//! To use a database of your own, implement the four required methods and run [`conformance::check`].

pub mod conformance;
pub mod kind;
mod memory;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) mod sql;

use std::fmt;
use std::sync::Arc;

pub use memory::MemoryStore;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use sql::SqlStore;

/// A map from a kind and a key to a versioned value. The methods can be written as `async fn`.
///
/// A read must see every commit that has returned, from any replica. The store treats expired
/// entries like others until they are swept.
pub trait Store: Send + Sync + 'static {
    /// The entry with exactly this kind and key.
    fn get(
        &self,
        kind: &str,
        key: &str,
    ) -> impl Future<Output = Result<Option<Entry>, StoreError>> + Send;

    /// The entries that there are at these kinds and keys, in any order. A store for which each
    /// call is a round trip can override this to make it one.
    fn get_many(
        &self,
        places: &[(&str, &str)],
    ) -> impl Future<Output = Result<Vec<Entry>, StoreError>> + Send {
        async move {
            let mut entries = Vec::new();
            for (kind, key) in places {
                entries.extend(self.get(kind, key).await?);
            }
            Ok(entries)
        }
    }

    /// Whether there is an entry with each kind, key and version. Most look-ups of a session ask
    /// only this, so a store can override it to leave the values unread.
    fn unchanged(
        &self,
        marks: &[(&str, &str, i64)],
    ) -> impl Future<Output = Result<bool, StoreError>> + Send {
        async move {
            for &(kind, key, version) in marks {
                if self.get(kind, key).await?.map(|entry| entry.version) != Some(version) {
                    return Ok(false);
                }
            }
            Ok(true)
        }
    }

    /// The first `limit` entries of a kind whose keys come after `after`, in the order of the
    /// keys' bytes.
    fn list(
        &self,
        kind: &str,
        after: &str,
        limit: u32,
    ) -> impl Future<Output = Result<Vec<Entry>, StoreError>> + Send;

    /// Makes all the changes and returns true or, if the condition of any fails, makes none and
    /// returns false. No two of the changes are to the same entry.
    ///
    /// True means durable. A store that forgets a commit makes the relying party trust a one-time
    /// key that has already signed.
    fn commit(&self, changes: &[Change]) -> impl Future<Output = Result<bool, StoreError>> + Send;

    /// Deletes the entries of a kind that expire at or before `now`. With `keep`, it also deletes
    /// all but that many of the rest, sparing those that expire last. Entries that never expire
    /// are neither counted nor deleted. Returns how many went.
    fn sweep(
        &self,
        kind: &str,
        now: i64,
        keep: Option<u32>,
    ) -> impl Future<Output = Result<u64, StoreError>> + Send;
}

/// One value in a [`Store`].
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    /// What sort of thing this is: a short word in ASCII, such as `account`.
    pub kind: String,
    /// Its name among its kind: 1 to 1,024 bytes without control characters.
    pub key: String,
    /// A number that is different after every write. It is random, so it has no order.
    pub version: i64,
    /// When it may be swept, in milliseconds since 1970.
    pub expires: Option<i64>,
    /// JSON of up to 1 MiB, to be returned byte for byte. It may hold secrets.
    pub value: String,
}

/// One conditional write in a [commit](Store::commit).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Adds an entry, if none has its kind and key.
    Insert(Entry),
    /// Overwrites an entry, if it is there and has this version.
    Replace {
        /// The version that the stored entry must have.
        version: i64,
        /// What takes its place.
        entry: Entry,
    },
    /// Deletes an entry, if it is there and has this version.
    Delete {
        /// The entry's kind.
        kind: String,
        /// The entry's key.
        key: String,
        /// The version that the stored entry must have.
        version: i64,
    },
}

/// Why a store cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The database did not do what was asked. A commit may or may not have happened.
    #[error("the database is unavailable: {0}")]
    Unavailable(Box<dyn std::error::Error + Send + Sync>),
    /// The database's URL cannot be used, for this reason.
    #[error("the database URL is not usable: {0}")]
    Url(String),
    /// The database was written by a later release.
    #[error(
        "the database has format {found}, and this release of pqsk reads only up to {supported}: \
         upgrade pqsk"
    )]
    Newer {
        /// The database's format.
        found: i64,
        /// The newest format that this release reads.
        supported: i64,
    },
    /// An entry of this kind is not as the library wrote it.
    #[error("the database holds a damaged {0} entry")]
    Damaged(&'static str),
    /// An archive cannot be written or restored, for this reason.
    #[error("{0}")]
    Archive(String),
}

impl StoreError {
    /// Wraps the error of a database's driver.
    pub fn unavailable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Unavailable(cause.into())
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("kind", &self.kind)
            .field("key", &self.key)
            .field("version", &self.version)
            .field("expires", &self.expires)
            .finish_non_exhaustive()
    }
}

impl<S: Store> Store for Arc<S> {
    async fn get(&self, kind: &str, key: &str) -> Result<Option<Entry>, StoreError> {
        S::get(self, kind, key).await
    }

    async fn get_many(&self, places: &[(&str, &str)]) -> Result<Vec<Entry>, StoreError> {
        S::get_many(self, places).await
    }

    async fn unchanged(&self, marks: &[(&str, &str, i64)]) -> Result<bool, StoreError> {
        S::unchanged(self, marks).await
    }

    async fn list(&self, kind: &str, after: &str, limit: u32) -> Result<Vec<Entry>, StoreError> {
        S::list(self, kind, after, limit).await
    }

    async fn commit(&self, changes: &[Change]) -> Result<bool, StoreError> {
        S::commit(self, changes).await
    }

    async fn sweep(&self, kind: &str, now: i64, keep: Option<u32>) -> Result<u64, StoreError> {
        S::sweep(self, kind, now, keep).await
    }
}
