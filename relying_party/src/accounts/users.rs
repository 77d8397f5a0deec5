//! Accounts by their user ID, for an application that keeps its own data under it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::index::UserId;
use super::model::{Account, Credential, Enrolment, Owner};
use super::names::Username;
use crate::database::{Stored, Transaction, transact};
use crate::support::text;
use crate::{AccountInfo, Accounts, Error, Event, EventKind, Result, Token};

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

/// The calls here name an account by its [user ID](AccountInfo::user_id). Unlike a name, that cannot
/// pass to someone else between one call and the next.
impl Accounts {
    /// The account with this user ID.
    pub async fn get_by_id(&self, user_id: &str) -> Result<AccountInfo> {
        AccountInfo::of(&*self.with_id(user_id).await?)
    }

    /// Gives an account another name, and frees its old one. Its credentials, sessions, enrolment
    /// link and events follow it. Refuses a name that is taken.
    pub async fn set_username(&self, user_id: &str, username: &str) -> Result<AccountInfo> {
        let name = Username::parse(username)?;
        transact!(self.db, tx => {
            let mut account = self.with_id(user_id).await?;
            let moves = account.key != name.key;
            if moves && self.db.find::<Account>(&name.key).await?.is_some() {
                return Err(Error::UsernameTaken);
            }
            let old = std::mem::replace(&mut account.name, name.shown.clone());
            let info = AccountInfo::of(&account)?;
            if old == name.shown {
                return Ok(info);
            }
            account.imported_as = None;
            let detail = format!("the account was renamed from \"{old}\" to \"{}\"", name.shown);
            let event = |name| Event::new(EventKind::AccountRenamed, name, None, &detail);
            if moves {
                let farewell = event(&old);
                self.relocate(tx, &mut account, &name.key, &farewell).await?;
                tx.record(farewell);
            } else {
                tx.replace(&account);
            }
            tx.record(event(&name.shown));
            Ok(info)
        })
    }

    /// Signs an account out everywhere. Its credentials can sign in again at once.
    pub async fn end_sessions(&self, user_id: &str) -> Result<()> {
        transact!(self.db, tx => {
            let mut account = self.with_id(user_id).await?;
            account.credentials.iter_mut().for_each(Credential::end_sessions);
            tx.replace(&account);
            let detail = "all sessions were ended";
            tx.audit(EventKind::SessionsEnded, &account.name, None, detail);
            Ok(())
        })
    }

    /// Like [`delete`](Self::delete).
    pub async fn delete_by_id(&self, user_id: &str) -> Result<()> {
        transact!(self.db, tx => self.erase(tx, &self.with_id(user_id).await?).await)
    }

    /// Like [`create_enrolment`](Self::create_enrolment).
    pub async fn create_enrolment_by_id(&self, user_id: &str, lifetime: Duration) -> Result<Token> {
        transact!(self.db, tx => Ok(Self::invite(tx, self.with_id(user_id).await?, lifetime)))
    }

    async fn with_id(&self, user_id: &str) -> Result<Stored<Account>> {
        let handle =
            text::from_b64(user_id.trim()).filter(|handle| (1..=64).contains(&handle.len()));
        let user_id = text::b64(&handle.ok_or(Error::UnknownAccount)?);
        let mut tried = None;
        // A rename between the two reads changes the index, which is then read again.
        while let Some(index) = self.db.get::<UserId>(&user_id).await?
            && tried.as_ref() != Some(&index.account)
        {
            match self.db.get::<Account>(&index.account).await? {
                Some(account) if account.user_id() == user_id => return Ok(account),
                _ => tried = Some(index.into_inner().account),
            }
        }
        Err(Error::UnknownAccount)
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

        let to = || key.to_owned();
        let user_id = account.user_id();
        self.db
            .overwrite(tx, &user_id, UserId { account: to() })
            .await?;
        for credential in &account.credentials {
            self.db
                .overwrite(tx, &credential.id(), Owner { account: to() })
                .await?;
        }
        if let Some(digest) = &account.enrolment {
            self.db
                .overwrite(tx, digest, Enrolment { account: to() })
                .await?;
        }
        Ok(())
    }
}
