//! The version of the stored documents, and the migration from each older one.
//!
//! | Version | Adds |
//! |---|---|
//! | 1 | |
//! | 2 | The entries of [`index`](super::index) |
//! | 3 | Retired names, removals, [briefer histories](super::history), and members whose loss would weaken an account |

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::index::{Pointer, Removal, Retired, UserEvent, UserId};
use super::model::Account;
use super::names::Username;
use crate::database::{Database, Document, Stored, Transaction};
use crate::store::{StoreError, kind};
use crate::{Event, EventKind, Result};

/// The version that this release writes, in any store.
const FORMAT: i64 = 3;
const KEY: &str = "format";
/// How many entries a migration goes through in one commit.
const PAGE: u32 = 500;

/// The format of all the other documents. It is the one entry of its kind.
#[derive(Serialize, Deserialize)]
pub(crate) struct Format {
    version: i64,
    /// Where a migration to that version goes on. Older releases refuse the store meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unfinished: Option<(Step, String)>,
}

/// The passes of a migration, in their order.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    UserIds,
    UserEvents,
    Removals,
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

/// Brings the store to this release's format. Each page is committed with the place that it has
/// reached, so a migration may be killed, or run by several replicas at once.
pub(crate) async fn migrate(db: &Database) -> Result<()> {
    loop {
        let tx = &mut Transaction::default();
        let Some(mut format) = read(db).await? else {
            let (version, unfinished) = (FORMAT, None);
            tx.insert(
                KEY,
                &Format {
                    version,
                    unfinished,
                },
                None,
            );
            db.commit(tx).await?;
            continue;
        };
        let (step, after) = match (format.unfinished.take(), format.version) {
            (Some(place), _) => place,
            (None, FORMAT) => return Ok(()),
            (None, from) => {
                tracing::info!(from, to = FORMAT, "migrating the database");
                let first = if from < 2 {
                    Step::UserIds
                } else {
                    Step::Removals
                };
                (first, String::new())
            }
        };
        let (last, next) = match step {
            Step::UserIds => {
                let entry = |it: &Stored<Account>| Some((it.user_id(), UserId::to(&it.key)));
                (index(db, tx, &after, entry).await?, Some(Step::UserEvents))
            }
            Step::UserEvents => {
                let entry = |event: &Stored<Event>| Some((UserEvent::key(event)?, UserEvent {}));
                (index(db, tx, &after, entry).await?, Some(Step::Removals))
            }
            Step::Removals => (note_removals(db, tx, &after).await?, None),
        };
        let next = next.map(|step| (step, String::new()));
        (format.version, format.unfinished) = (FORMAT, last.map(|last| (step, last)).or(next));
        tx.replace(&format);
        // If this loses a race, another replica has done the page.
        db.commit(tx).await?;
    }
}

/// Stages the removals and retired names that a page of the audit trail shows. Returns its last key.
async fn note_removals(db: &Database, tx: &mut Transaction, after: &str) -> Result<Option<String>> {
    let (mut page, mut seen) = (db.list::<Event>(after, PAGE).await?, HashSet::new());
    for event in &page {
        match (event.kind, &event.credential_id) {
            (EventKind::AccountDeleted | EventKind::AccountRenamed, _) => {
                if let Ok(Username { key, .. }) = Username::parse(&event.username)
                    && seen.insert(key.clone())
                    && db.find::<Account>(&key).await?.is_none()
                    && db.find::<Retired>(&key).await?.is_none()
                {
                    tx.insert(&key, &Retired { user_id: None }, None);
                }
            }
            (EventKind::Removed | EventKind::Revoked, Some(id)) => {
                let key = Removal::key(id, event);
                if seen.insert(key.clone()) && db.find::<Removal>(&key).await?.is_none() {
                    tx.insert(&key, &Removal {}, None);
                }
            }
            _ => {}
        }
    }
    Ok(page.pop().map(|last| last.key))
}

/// Stages the index entry of each document in a page, which expires with it. Returns the last key.
async fn index<T: Document, Index: Document>(
    db: &Database,
    tx: &mut Transaction,
    after: &str,
    entry_for: fn(&Stored<T>) -> Option<(String, Index)>,
) -> Result<Option<String>> {
    let (mut page, mut seen) = (db.list::<T>(after, PAGE).await?, HashSet::new());
    for document in &page {
        if let Some((key, index)) = entry_for(document)
            && seen.insert(key.clone())
            && db.find::<Index>(&key).await?.is_none()
        {
            tx.insert_until(&key, &index, document.expires);
        }
    }
    Ok(page.pop().map(|last| last.key))
}
