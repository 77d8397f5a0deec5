//! Entries that lead to other entries, so that no look-up reads through a whole kind.
//!
//! Each is committed together with what it leads to, and is checked against that when it is read.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::names::Username;
use crate::Event;
use crate::database::Document;
use crate::store::kind;

/// Which account has the [user ID](crate::AccountInfo::user_id) that is the key.
#[derive(Serialize, Deserialize)]
pub(crate) struct UserId {
    pub(crate) account: String,
}

impl Document for UserId {
    const KIND: &str = kind::USER_ID;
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
