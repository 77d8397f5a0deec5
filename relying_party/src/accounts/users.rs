//! Accounts by their user ID, for an application that keeps its own data under it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::index::{Enrolment, Owner, Retired, UserId};
use super::model::{Account, Credential};
use super::names::Username;
use crate::database::{Stored, Transaction, transact};
use crate::support::text;
use crate::{AccountChange, AccountInfo, Accounts, Error, Event, EventKind, Result, Token};

/// How many of an account's former names lead to their events.
const MAX_FORMER_NAMES: usize = 10;

/// A name that an account had, and the part of the audit trail in which it had it.
#[derive(Serialize, Deserialize)]
pub(crate) struct FormerName {
    pub(crate) key: String,
    /// Event IDs count down, so this is the greater of the two.
    pub(crate) since: String,
    pub(crate) until: String,
}

impl Stored<Account> {
    /// Whether it is under `key`, or lately was.
    pub(crate) fn has_had_name(&self, key: &str) -> bool {
        self.key == key || self.former_names.iter().any(|former| former.key == key)
    }
}

/// The calls here name an account by its [user ID](AccountInfo::user_id). Unlike a name, that cannot
/// pass to someone else between one call and the next.
impl Accounts {
    /// The account with this user ID.
    pub async fn get_by_id(&self, user_id: &str) -> Result<AccountInfo> {
        AccountInfo::of(&*self.with_id(user_id).await?)
    }

    /// Gives an account another name. Its credentials, sessions, enrolment link and events follow
    /// it. Refuses a name that another account has, or has had.
    pub async fn set_username(&self, user_id: &str, username: &str) -> Result<AccountInfo> {
        self.update(user_id, &AccountChange::named(username)).await
    }

    /// Signs an account out everywhere. Its credentials can sign in again at once.
    pub async fn end_sessions(&self, user_id: &str) -> Result<()> {
        transact!(self.db, tx => {
            let mut account = self.with_id(user_id).await?;
            account.credentials.iter_mut().for_each(Credential::end_sessions);
            tx.replace(&account);
            let detail = "all sessions were ended";
            self.audit(tx, EventKind::SessionsEnded, &account.name, None, detail);
            Ok(())
        })
    }

    /// Like [`delete`](Self::delete).
    pub async fn delete_by_id(&self, user_id: &str) -> Result<()> {
        transact!(self.db, tx => self.erase(tx, self.with_id(user_id).await?).await)
    }

    /// Like [`create_enrolment`](Self::create_enrolment).
    pub async fn create_enrolment_by_id(&self, user_id: &str, lifetime: Duration) -> Result<Token> {
        transact!(self.db, tx => self.invite(tx, self.with_id(user_id).await?, lifetime))
    }

    pub(crate) async fn with_id(&self, user_id: &str) -> Result<Stored<Account>> {
        let handle =
            text::from_b64(user_id.trim()).filter(|handle| (1..=64).contains(&handle.len()));
        let user_id = text::b64(&handle.ok_or(Error::UnknownAccount)?);
        let found = self.follow::<UserId>(&user_id, |account| account.user_id() == user_id);
        found.await?.ok_or(Error::UnknownAccount)
    }

    /// Refuses `taker` the name under `key` if another account has it or, but for `reuse`, has had it.
    pub(crate) async fn check_free(&self, key: &str, taker: &Account, reuse: bool) -> Result<()> {
        // A name is retired as its account goes, so this order of reading misses neither.
        if self.db.find::<Account>(key).await?.is_some() {
            return Err(Error::UsernameTaken);
        }
        let Some(retired) = self.db.find::<Retired>(key).await? else {
            return Ok(());
        };
        let last = retired.into_inner().and_then(|retired| retired.user_id);
        match reuse || last == Some(taker.user_id()) {
            true => Ok(()),
            false => Err(Error::NameRetired),
        }
    }

    /// Stages the note that the account `user_id` has given up the name under `key`.
    pub(super) async fn retire(
        &self,
        tx: &mut Transaction,
        key: &str,
        user_id: Option<String>,
    ) -> Result<()> {
        tx.put(key, self.db.find(key).await?, &Retired { user_id });
        Ok(())
    }

    /// Stages `account` under a new name.
    pub(super) async fn rename_account(
        &self,
        tx: &mut Transaction,
        account: &mut Stored<Account>,
        name: &Username,
        reuse: bool,
    ) -> Result<()> {
        let (old, new) = (account.name.clone(), &name.shown);
        (account.name, account.imported_as) = (new.clone(), None);
        let detail = format!("the account was renamed from \"{old}\" to \"{new}\"");
        let event = |name| self.sign(Event::new(EventKind::AccountRenamed, name, None, &detail));
        if account.key == name.key {
            tx.replace(account);
        } else {
            self.check_free(&name.key, account, reuse).await?;
            let farewell = event(&old);
            self.relocate(tx, account, &name.key, &farewell).await?;
            tx.record(farewell);
        }
        tx.record(event(new));
        Ok(())
    }

    /// Stages the move of an account to `key`, with all that leads to it but its sessions, which
    /// find it through their credential.
    async fn relocate(
        &self,
        tx: &mut Transaction,
        account: &mut Stored<Account>,
        key: &str,
        last_event: &Event,
    ) -> Result<()> {
        let since = match account.former_names.first() {
            Some(former) => former.until.clone(),
            None => Event::id_before(account.created_at),
        };
        let former = FormerName {
            key: account.key.clone(),
            since,
            until: last_event.id.clone(),
        };
        account.former_names.truncate(MAX_FORMER_NAMES - 1);
        account.former_names.insert(0, former);
        tx.delete(account);
        tx.insert(key, &**account, None);

        let user_id = account.user_id();
        self.repoint::<UserId>(tx, &user_id, key).await?;
        for credential in &account.credentials {
            self.repoint::<Owner>(tx, &credential.id(), key).await?;
        }
        if let Some(digest) = &account.enrolment {
            self.repoint::<Enrolment>(tx, digest, key).await?;
        }
        self.retire(tx, &account.key, Some(user_id)).await
    }
}
