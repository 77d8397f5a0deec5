//! Entries that lead to other entries, so that no look-up reads through a whole kind.
//!
//! Each is committed together with what it leads to, and is checked against that when it is read.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::model::Account;
use super::names::Username;
use crate::database::{Document, Stored, Transaction};
use crate::store::kind;
use crate::{Accounts, Event, Result};

/// An entry that holds the key of an account.
pub(crate) trait Pointer: Document {
    fn to(account: &str) -> Self;
    fn account(&self) -> &str;
}

macro_rules! pointers {
    ($($(#[$doc:meta])* $name:ident = $kind:expr;)+) => {$(
        $(#[$doc])*
        #[derive(Serialize, Deserialize)]
        pub(crate) struct $name {
            account: String,
        }

        impl Document for $name {
            const KIND: &str = $kind;
        }

        impl Pointer for $name {
            fn to(account: &str) -> Self {
                Self { account: account.to_owned() }
            }

            fn account(&self) -> &str {
                &self.account
            }
        }
    )+};
}

pointers! {
    /// Which account has the [user ID](crate::AccountInfo::user_id) that is the key.
    UserId = kind::USER_ID;
    /// Which account has the credential whose [ID](crate::CredentialInfo::id) is the key. It keeps
    /// base IDs unique, and finds the account of a usernameless sign-in.
    Owner = kind::OWNER;
    /// Which account an enrolment link is for, under the digest of its token.
    Enrolment = kind::ENROLMENT;
}

impl Accounts {
    /// Stages the turn of the entry under `key`, if there is one, to `account`.
    pub(super) async fn repoint<P: Pointer>(
        &self,
        tx: &mut Transaction,
        key: &str,
        account: &str,
    ) -> Result<()> {
        if let found @ Some(_) = self.db.find(key).await? {
            tx.put(key, found, &P::to(account));
        }
        Ok(())
    }

    /// The account that the entry under `key` leads to, if it `fits`.
    ///
    /// A rename between the two reads moves the account and rewrites the entry, perhaps to what it
    /// said before. So the answer is none only if the entry's version has stood throughout.
    pub(crate) async fn follow<P: Pointer>(
        &self,
        key: &str,
        fits: impl Fn(&Account) -> bool,
    ) -> Result<Option<Stored<Account>>> {
        let mut tried = None;
        while let Some(pointer) = self.db.get::<P>(key).await?
            && tried != Some(pointer.version())
        {
            match self.db.get::<Account>(pointer.account()).await? {
                Some(account) if fits(&account) => return Ok(Some(account)),
                _ => tried = Some(pointer.version()),
            }
        }
        Ok(None)
    }
}

/// Says that an account has given up the name that is the key. It never expires.
#[derive(Serialize, Deserialize)]
pub(crate) struct Retired {
    /// The last to have the name, which may take it back.
    pub(crate) user_id: Option<String>,
}

impl Document for Retired {
    const KIND: &str = kind::RETIRED;
}

/// Says that a credential or an account was removed, so that no restore brings it back. It never
/// expires. Its key is that ID, a space, and the ID of the event.
#[derive(Serialize, Deserialize)]
pub(crate) struct Removal {}

impl Document for Removal {
    const KIND: &str = kind::REMOVAL;
}

impl Removal {
    pub(crate) fn key(id: &str, event: &Event) -> String {
        format!("{id} {}", event.id)
    }

    pub(crate) fn id(key: &str) -> &str {
        key.split_once(' ').map_or(key, |(id, _)| id)
    }
}

/// Says that an event is about an account. Its key is the account's [prefix](Self::prefix) and then
/// the event's ID, so the store lists one account's events together, newest first.
#[derive(Serialize, Deserialize)]
pub(crate) struct UserEvent {}

impl Document for UserEvent {
    const KIND: &str = kind::USER_EVENT;
}

impl UserEvent {
    /// A digest, as an account's key may be too long to leave room for an event's ID.
    pub(crate) fn prefix(account_key: &str) -> String {
        hex::encode(&Sha256::digest(account_key)[..16])
    }

    /// `None` if the event names no account.
    pub(crate) fn key(event: &Event) -> Option<String> {
        let name = Username::parse(&event.username).ok()?;
        Some(Self::prefix(&name.key) + &event.id)
    }
}
