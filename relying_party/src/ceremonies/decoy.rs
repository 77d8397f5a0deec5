//! Stand-ins for accounts that do not exist, so that signing in does not reveal which names do.
//!
//! A decoy is an account like any other, whose one credential is the core's decoy. It goes down the
//! same path as a real one, so it fails in the same ways by construction.

use serde::{Deserialize, Serialize};
use zeroize::ZeroizeOnDrop;

use crate::Result;
use crate::accounts::model::{Account, Credential};
use crate::database::{Database, Document, transact};
use crate::store::kind;
use crate::support::random;

/// What decoys are derived from. It is in the store so that every replica shows the same ones.
#[derive(Serialize, Deserialize, ZeroizeOnDrop)]
pub(crate) struct Decoys {
    secret: [u8; 32],
}

impl Document for Decoys {
    const KIND: &str = kind::SECRET;
}

impl Decoys {
    pub(crate) async fn load(db: &Database) -> Result<Self> {
        const KEY: &str = "decoys";
        transact!(db, tx => {
            if let Some(stored) = db.get::<Self>(KEY).await? {
                return Ok(stored.into_inner());
            }
            let decoys = Self { secret: random::bytes() };
            tx.insert(KEY, &decoys, None);
            Ok(decoys)
        })
    }

    /// The decoy for the account key `name`.
    pub(crate) fn account(&self, core: &pqsk_rp_core::RelyingParty, name: &str) -> Account {
        let credential = Credential::new(core.decoy(&self.secret, name), String::new());
        let mut account = Account::new(name.to_owned(), Vec::new());
        account.credentials.push(credential);
        account
    }
}
