//! The version of the stored documents, and the migration from each older one.
//!
//! | Version | Adds |
//! |---|---|
//! | 1 | |
//! | 2 | The entries of [`index`](super::index) |
//! | 3 | Retired names, a null `skipped` in a history, and members whose loss would weaken an account |

use serde::{Deserialize, Serialize};

use super::index::{Retired, UserEvent, UserId};
use super::model::Account;
use super::names::Username;
use crate::database::{Database, Document, Stored, transact};
use crate::store::{StoreError, kind};
use crate::{Event, EventKind, Result};

/// The version that this release writes, in any store.
const FORMAT: i64 = 3;
const KEY: &str = "format";
/// How many index entries a migration commits at a time.
const PAGE: u32 = 500;

/// The format of all the other documents. It is the one entry of its kind.
#[derive(Serialize, Deserialize)]
pub(crate) struct Format {
    version: i64,
}

impl Document for Format {
    const KIND: &str = kind::FORMAT;
}

/// The store's format, unless it is a new store. A newer format is an error.
pub(crate) async fn read(db: &Database) -> Result<Option<Stored<Format>>> {
    match db.get::<Format>(KEY).await? {
        Some(format) if format.version > FORMAT => Err(StoreError::Newer {
            found: format.version,
            supported: FORMAT,
        }
        .into()),
        format => Ok(format),
    }
}

/// Brings the store to this release's format. The version is raised last, and each step skips
/// what is done, so a migration may be killed, or run by several replicas at once.
pub(crate) async fn migrate(db: &Database) -> Result<()> {
    transact!(db, tx => {
        match read(db).await? {
            None => tx.insert(KEY, &Format { version: FORMAT }, None),
            Some(mut format) if format.version < FORMAT => {
                tracing::info!(from = format.version, to = FORMAT, "migrating the database");
                if format.version < 2 {
                    index(db, |account: &Stored<Account>| {
                        Some((account.user_id(), UserId { account: account.key.clone() }))
                    })
                    .await?;
                    index(db, |event: &Stored<Event>| Some((UserEvent::key(event)?, UserEvent {}))).await?;
                }
                if format.version < 3 {
                    retire_names(db).await?;
                }
                format.version = FORMAT;
                tx.replace(&format);
            }
            Some(_) => {}
        }
        Ok(())
    })
}

/// Retires the names that the audit trail shows to have been given up.
async fn retire_names(db: &Database) -> Result<()> {
    let mut page = db.list::<Event>("", PAGE).await?;
    while let Some(last) = page.last() {
        for event in &page {
            if let EventKind::AccountDeleted | EventKind::AccountRenamed = event.kind
                && let Ok(Username { key, .. }) = Username::parse(&event.username)
            {
                transact!(db, tx => {
                    if db.find::<Account>(&key).await?.is_none() && db.find::<Retired>(&key).await?.is_none() {
                        tx.insert(&key, &Retired { user_id: None }, None);
                    }
                    Ok(())
                })?;
            }
        }
        page = db.list(&last.key, PAGE).await?;
    }
    Ok(())
}

/// Gives each document of a kind its index entry, which expires with it.
async fn index<T: Document, Index: Document>(
    db: &Database,
    entry_for: fn(&Stored<T>) -> Option<(String, Index)>,
) -> Result<()> {
    let mut page = db.list::<T>("", PAGE).await?;
    while let Some(last) = page.last() {
        transact!(db, tx => {
            for document in &page {
                if let Some((key, index)) = entry_for(document)
                    && db.find::<Index>(&key).await?.is_none()
                {
                    tx.insert_until(&key, &index, document.expires);
                }
            }
            Ok(())
        })?;
        page = db.list(&last.key, PAGE).await?;
    }
    Ok(())
}
