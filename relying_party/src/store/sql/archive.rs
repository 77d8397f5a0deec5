//! Saving a whole store in an archive.
//!
//! An archive is a store in one SQLite file, whichever database it came from.

use std::fs;
use std::path::Path;

use tokio::sync::{mpsc, oneshot};

use super::{Driver, Entry, Fallible, SqlStore, StoreError, failed, sqlite, with_driver};
use crate::store::kind;

/// What no archive is given and no restore takes, as it may have ended or been spent since. The key
/// of the sign-ins' tokens is among the ceremonies.
const FLEETING: &[&str] = &[
    kind::CEREMONY,
    kind::DRAFT,
    kind::ENROLMENT,
    kind::OIDC_GRANT,
    kind::SESSION,
];
/// How many entries pass from one store to the other at a time.
pub(super) const BATCH: usize = 200;

/// The two ends of a copy. An empty batch says that it is whole.
pub(super) type Outgoing = mpsc::Sender<Vec<Entry>>;
pub(super) struct Incoming {
    /// Told once nobody else can write the store.
    pub(super) locked: oneshot::Sender<()>,
    pub(super) batches: mpsc::Receiver<Vec<Entry>>,
}

impl SqlStore {
    /// Saves the store as it is at one moment in a new file, private to its owner, and returns how
    /// many entries that holds. The store stays in use meanwhile. Sessions, enrolment links and
    /// ceremonies are left out.
    ///
    /// The file has been read back. If the call fails or is dropped, it leaves none.
    pub async fn backup(&self, file: &Path) -> Fallible<u64> {
        let cannot_write = |error| cannot("write", file, error);
        if file.symlink_metadata().is_ok() {
            return Err(cannot("write", file, "it exists; choose another name"));
        }
        let path = std::path::absolute(file).map_err(cannot_write)?;
        let mut draft = tempfile::Builder::new();
        let draft = draft.prefix("pqsk-").suffix(".partial");
        let draft = draft.tempfile_in(path.parent().unwrap_or(&path));
        let draft = draft.map_err(cannot_write)?;
        let written = async {
            let archive = sqlite::create_archive(draft.path()).await?;
            let copied = self.copy(&archive, async { Ok(()) }).await;
            archive.close().await;
            let count = copied?;
            draft.as_file().sync_all().map_err(failed)?;
            match sqlite::read_back(draft.path()).await? == count {
                true => Ok(count),
                false => Err(failed("it does not hold all that was written")),
            }
        };
        let count = written.await.map_err(|error| match error {
            StoreError::Unavailable(cause) => cannot("write", file, cause),
            error => error,
        })?;
        #[cfg(unix)]
        let published = pqsk_durable::publish(draft.path(), file).map_err(Into::into);
        #[cfg(not(unix))]
        let published = fs::rename(draft.path(), file);
        if published.is_err() && !draft.path().exists() {
            let _ = fs::remove_file(file);
        }
        published.map(|()| count).map_err(cannot_write)
    }

    /// Replaces all that `other` holds by this store's lasting entries, and counts them. `first`
    /// runs before any is read, while `other` can still be read and nobody can write it.
    pub(crate) async fn copy(
        &self,
        other: &Self,
        first: impl Future<Output = Fallible<()>>,
    ) -> Fallible<u64> {
        let lasting = format!("kind NOT IN ('{}')", FLEETING.join("', '"));
        let ((to, batches), (locked, is_locked)) = (mpsc::channel(2), oneshot::channel());
        let (sent, count) = tokio::join!(
            async {
                if is_locked.await.is_err() {
                    return Ok(());
                }
                first.await?;
                with_driver!(self, db => db.send_all(&lasting, to).await)
            },
            async { with_driver!(other, db => db.replace_all(Incoming { locked, batches }).await) },
        );
        sent.and(count)?
            .ok_or_else(|| failed("the copy was cut short"))
    }
}

pub(crate) fn cannot(verb: &str, file: &Path, cause: impl std::fmt::Display) -> StoreError {
    StoreError::Archive(format!("cannot {verb} {}: {cause}", file.display()))
}
