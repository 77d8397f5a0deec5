//! Putting an archive back.

use std::path::{Path, PathBuf};

use super::carry::Carry;
use super::format;
use crate::database::Database;
use crate::store::sql::archive::cannot;
use crate::store::sql::sqlite;
use crate::store::{SqlStore, StoreError};
use crate::{Error, Result};

/// What a [restore](SqlStore::restore) did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Restored {
    /// The new name of a SQLite database that was too damaged to write.
    pub set_aside: Option<PathBuf>,
    /// How many later removals and limits still hold. `None` if the database could not tell them
    /// all, as it was new, another site's, damaged or from a later release.
    pub carried_over: Option<u64>,
    /// Whether seals were taken away, which ends the sealed log.
    pub ended_log: bool,
}

impl SqlStore {
    /// Replaces all that the store at `url` holds by what `file` holds, but for sessions, enrolment
    /// links and ceremonies. What the store shows to have been removed, suspended, disabled or spent
    /// since stays so. It happens whole or not at all. `file` comes from [`backup`](Self::backup),
    /// or is a copy of a SQLite store.
    pub async fn restore(url: &str, file: &Path) -> Result<Restored> {
        let draft = unpack(file).await?;
        let set_aside = match url.trim().strip_prefix("sqlite:") {
            Some(location) => sqlite::clear_the_way(location, file).await?,
            None => None,
        };
        let store = Self::open(url).await?;
        let mut restored = Restored {
            set_aside,
            ..Restored::default()
        };
        let replaced = replace(&store, &draft, &mut restored).await;
        store.close().await;
        replaced.map(|()| restored)
    }
}

/// A copy of the archive that can be changed, in this release's format.
async fn unpack(file: &Path) -> Result<SqlStore> {
    let archive = sqlite::open_archive(file).await?;
    let format = format::read(&Database::new(archive.clone())).await?;
    format.ok_or_else(|| cannot("restore", file, "no server has used it"))?;
    let draft = sqlite::scratch().await?;
    archive.copy(&draft, async { Ok(()) }).await?;
    format::migrate(&Database::new(draft.clone())).await?;
    Ok(draft)
}

async fn replace(store: &SqlStore, draft: &SqlStore, restored: &mut Restored) -> Result<()> {
    let is_damaged = restored.set_aside.is_some();
    let present = match &restored.set_aside {
        Some(file) => sqlite::open_damaged(file).await.ok(),
        None => match format::migrate(&Database::new(store.clone())).await {
            Ok(()) | Err(Error::Store(StoreError::Damaged(_))) => Some(store.clone()),
            Err(Error::Store(StoreError::Newer { .. })) => None,
            Err(error) => return Err(error),
        },
    };
    // This runs under the lock, so that it misses nothing that a running server removes.
    let carry_over = async {
        let Some(present) = present else {
            return Ok(());
        };
        let mut carry = Carry::new(present, draft.clone());
        (restored.carried_over, restored.ended_log) = match carry.all().await {
            Ok(count) => (count, carry.ended_log),
            Err(_) if is_damaged => (None, carry.ended_log),
            Err(Error::Store(error)) => return Err(error),
            Err(error) => return Err(StoreError::unavailable(error.to_string())),
        };
        Ok(())
    };
    draft.copy(store, carry_over).await?;
    Ok(())
}
