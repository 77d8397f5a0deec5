//! Keeping one administrator who can sign in.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::model::Account;
use crate::database::{Document, Stored, Transaction};
use crate::store::{StoreError, kind};
use crate::{Accounts, Error, Result};

const KEY: &str = "all";

/// The user IDs of the administrators. Every change that takes one away writes this entry, so of two
/// that each count on the other's administrator, one decides again.
#[derive(Default, Serialize, Deserialize)]
struct Admins(BTreeSet<String>);

impl Document for Admins {
    const KIND: &str = kind::ADMINS;
}

/// A write of the list that is decided, and is staged after the account's own.
#[must_use]
pub(super) struct Roster(Option<Stored<Option<Admins>>>, Option<Admins>);

impl Roster {
    pub(super) fn stage(self, tx: &mut Transaction) {
        if let Self(found, Some(admins)) = self {
            tx.put(KEY, found, &admins);
        }
    }
}

/// What an account was to the administration, before a change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    User,
    /// An administrator who cannot sign in.
    Absent,
    Serving,
}

impl Accounts {
    pub(super) fn role(&self, account: &Account) -> Role {
        let signs_in = |credential| match &self.config {
            Some(config) => account.admits(credential, &config.policy).is_ok(),
            None => !account.disabled && !credential.suspended,
        };
        match account.admin {
            true if account.credentials.iter().any(signs_in) => Role::Serving,
            true => Role::Absent,
            false => Role::User,
        }
    }

    /// Lets `account`, which `was` one thing, become what it now is, unless that leaves no
    /// administrator who can sign in.
    pub(super) async fn review(&self, account: &Account, was: Role) -> Result<Roster> {
        let (roster, is_last) = self.recount(account, was).await?;
        match is_last {
            true => Err(Error::LastAdministrator),
            false => Ok(roster),
        }
    }

    /// The list after that change, and whether the change takes the last administrator away.
    pub(super) async fn recount(&self, account: &Account, was: Role) -> Result<(Roster, bool)> {
        if self.role(account) == was {
            return Ok((Roster(None, None), false));
        }
        let mut entry = self.db.find::<Admins>(KEY).await?;
        let admins = entry.as_mut().and_then(|entry| entry.take());
        let mut admins = admins.unwrap_or_default();
        admins.0.remove(&account.user_id());
        let mut is_last = was == Role::Serving;
        for other in &admins.0 {
            if !is_last {
                break;
            }
            match self.with_id(other).await {
                Ok(other) => is_last = self.role(&other) != Role::Serving,
                Err(Error::UnknownAccount | Error::Store(StoreError::Damaged(_))) => {}
                Err(error) => return Err(error),
            }
        }
        admins.0.extend(account.admin.then(|| account.user_id()));
        Ok((Roster(entry, Some(admins)), is_last))
    }
}
