//! The user handle that waits for a free name's account.
//!
//! A key keeps one credential for each handle. Every try at a name gets the same one, so a try that
//! succeeds replaces what a failed one left on the key. No two accounts ever get the same.

use std::time::Duration;

use pqsk_rp_core::Error::UnknownCeremony;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::accounts::model::Account;
use crate::database::{Database, Document, Stored, Transaction};
use crate::store::kind;
use crate::support::clock::{millis, now};
use crate::support::text::base64url;

/// How long it outlasts the first ceremony.
const PATIENCE: Duration = Duration::from_secs(24 * 60 * 60);

/// Stored under the key that the account will have.
#[derive(Serialize, Deserialize)]
pub(super) struct Draft {
    #[serde(with = "base64url")]
    handle: Vec<u8>,
}

impl Document for Draft {
    const KIND: &str = kind::DRAFT;
}

impl Draft {
    /// The handle for the account `key`, which is kept for at least `timeout`.
    pub(super) async fn handle(
        db: &Database,
        tx: &mut Transaction,
        key: &str,
        timeout: Duration,
    ) -> Result<Vec<u8>> {
        let needed = now() + timeout;
        let until = Some(millis(needed + PATIENCE));
        let Some(mut entry) = db.find::<Self>(key).await? else {
            let handle = Account::new_handle();
            tx.insert_until(
                key,
                &Self {
                    handle: handle.clone(),
                },
                until,
            );
            return Ok(handle);
        };
        let lasts = entry.is_some() && entry.expires >= Some(millis(needed));
        let draft = entry.get_or_insert_with(|| Self {
            handle: Account::new_handle(),
        });
        let handle = draft.handle.clone();
        if !lasts {
            entry.expires = until;
            tx.replace(&entry);
        }
        Ok(handle)
    }

    /// The draft that a new account must delete, unless another has taken its handle since.
    pub(super) async fn claim(db: &Database, key: &str, handle: &[u8]) -> Result<Stored<Self>> {
        let draft = db
            .get::<Self>(key)
            .await?
            .filter(|draft| draft.handle == handle);
        Ok(draft.ok_or(UnknownCeremony)?)
    }
}
