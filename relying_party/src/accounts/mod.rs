//! Accounts, their credentials and their audit trail: how they are stored, and how they are managed.

mod actor;
mod admins;
pub(crate) mod audit;
#[cfg(feature = "sqlite")]
mod carry;
mod change;
pub(crate) mod format;
mod history;
mod import;
pub(crate) mod index;
mod info;
pub(crate) mod model;
pub(crate) mod names;
#[cfg(feature = "sqlite")]
mod restore;
pub(crate) mod tickets;
mod users;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::actor::Actor;
pub use self::audit::{Event, EventKind};
pub use self::change::AccountChange;
pub use self::import::ImportedCredential;
use self::index::{Enrolment, Owner, Pointer, Removal, UserId};
pub use self::info::{AccountInfo, CredentialInfo, Health, SignIn};
use self::model::{Account, Credential};
use self::names::Username;
pub use self::names::group_name;
#[cfg(feature = "sqlite")]
pub use self::restore::Restored;
use crate::database::{Database, Document, Stored, Transaction, transact};
use crate::store::Store;
use crate::{Config, Error, Result, Token};

/// The accounts in a store, for a settings page or an operator's tool.
///
/// These calls do not ask who is calling. A page must take the user name from a
/// [`Session`](crate::Session), and leave the calls without one to operators.
///
/// ```
/// # async fn recover(accounts: &pqsk_rp::Accounts) -> pqsk_rp::Result<()> {
/// // Alice has lost her key.
/// for credential in accounts.get("alice").await?.credentials {
///     accounts.revoke(&credential.id).await?;
/// }
/// let link = accounts.create_enrolment("alice", std::time::Duration::from_secs(3600)).await?;
/// // Send her `link.as_str()`, which `Registrant::enrolment` takes.
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Accounts {
    pub(crate) db: Database,
    /// The site's settings, which a tool does not know.
    pub(crate) config: Option<Arc<Config>>,
    pub(crate) actor: Actor,
}

/// One line of [`Accounts::survey`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The account's name in the form that is compared. It names the account even if that is damaged.
    pub key: String,
    /// The account, unless its entry is damaged.
    pub account: Option<AccountInfo>,
}

impl Accounts {
    /// Opens the accounts in `store`, for a tool that runs no ceremonies. It migrates a store that
    /// an earlier release has written, and refuses that of a later one.
    pub async fn open(store: impl Store) -> Result<Self> {
        let db = Database::new(store);
        format::migrate(&db).await?;
        Ok(Self {
            db,
            config: None,
            actor: Actor::default(),
        })
    }

    /// The account with this name, however it is spelt.
    pub async fn get(&self, username: &str) -> Result<AccountInfo> {
        AccountInfo::of(&*self.named(username).await?)
    }

    /// Up to `limit` accounts in the order of their names. For the next page, pass the last name.
    /// It passes over damaged accounts, which [`survey`](Self::survey) shows.
    pub async fn list(&self, after: Option<&str>, limit: u32) -> Result<Vec<AccountInfo>> {
        let mut after = after.map(Username::parse).transpose()?.map(|name| name.key);
        let mut accounts = Vec::new();
        while let wanted @ 1.. = limit - accounts.len() as u32 {
            let page = self.survey(after.as_deref(), wanted).await?;
            let Some(last) = page.last() else { break };
            after = Some(last.key.clone());
            accounts.extend(page.into_iter().filter_map(|listing| listing.account));
        }
        Ok(accounts)
    }

    /// Like [`list`](Self::list), with the damaged accounts too. For the next page, pass the last key.
    pub async fn survey(&self, after: Option<&str>, limit: u32) -> Result<Vec<Listing>> {
        let entries = self
            .db
            .scan::<Account>(after.unwrap_or_default(), limit)
            .await?;
        let listing = |entry: Stored<Option<Account>>| Listing {
            account: entry
                .as_ref()
                .and_then(|account| AccountInfo::of(account).ok()),
            key: entry.key,
        };
        Ok(entries.into_iter().map(listing).collect())
    }

    /// Gives one of an account's credentials a label, or with an empty one takes it away.
    pub async fn rename(&self, username: &str, credential_id: &str, label: &str) -> Result<()> {
        let user_id = self.named(username).await?.user_id();
        self.relabel(&user_id, credential_id, label).await
    }

    pub(crate) async fn relabel(
        &self,
        user_id: &str,
        credential_id: &str,
        label: &str,
    ) -> Result<()> {
        let label = names::label(label)?;
        transact!(self.db, tx => {
            let mut account = self.with_id(user_id).await?;
            let index = account.find(credential_id).ok_or(Error::NoSuchCredential)?;
            account.credentials[index].label.clone_from(&label);
            tx.replace(&account);
            Ok(())
        })
    }

    /// Removes a credential, ends its sessions and cancels the account's enrolment link, and returns
    /// the account's name. The account stays even without credentials.
    pub async fn revoke(&self, credential_id: &str) -> Result<String> {
        transact!(self.db, tx => {
            let (mut account, index) = self.holding(credential_id).await?;
            account.enrolment = None;
            self.remove(tx, &mut account, index, EventKind::Revoked).await?;
            Ok(account.into_inner().name)
        })
    }

    /// Lets an [unconfirmed](CredentialInfo::unconfirmed) credential count as post-quantum, and
    /// returns its account's name. First ask its owner whether they added it. Keys that were added
    /// with it need confirming too.
    pub async fn confirm(&self, credential_id: &str) -> Result<String> {
        self.actor.check_post_quantum()?;
        transact!(self.db, tx => {
            let (mut account, index) = self.holding(credential_id).await?;
            let credential = &mut account.credentials[index];
            if !credential.algorithm.is_post_quantum() {
                let cause = format_args!("it is for {}, which is not post-quantum", credential.algorithm);
                return Err(Error::malformed("key to confirm", cause));
            }
            if credential.added_under.take().is_some() {
                let (id, detail) = (credential.id(), "the key now counts as post-quantum");
                tx.replace(&account);
                self.audit(tx, EventKind::Confirmed, &account.name, Some(&id), detail);
            }
            Ok(account.into_inner().name)
        })
    }

    /// Lets a credential sign in again if it is suspended, and returns its account's name. An
    /// ordinary key's counter starts afresh from its next signature.
    pub async fn unsuspend(&self, credential_id: &str) -> Result<String> {
        transact!(self.db, tx => {
            let (mut account, index) = self.holding(credential_id).await?;
            if std::mem::take(&mut account.credentials[index].core.suspended) {
                // A counter that fell would suspend the key again until it passed its old maximum.
                account.credentials[index].core.counter = 0;
                tx.replace(&account);
                let (id, detail) = (account.credentials[index].id(), "the suspension was lifted");
                self.audit(tx, EventKind::Unsuspended, &account.name, Some(&id), detail);
            }
            Ok(account.into_inner().name)
        })
    }

    /// Deletes an account with its credentials, ends its sessions and retires its name. Its events
    /// stay in the audit trail until they expire. A damaged account can be deleted too.
    pub async fn delete(&self, username: &str) -> Result<()> {
        let name = Username::parse(username)?;
        transact!(self.db, tx => {
            let entry = self.db.find::<Account>(&name.key).await?.ok_or(Error::UnknownAccount)?;
            if entry.is_some() {
                return self.erase(tx, entry.intact()?).await;
            }
            // The entry no longer says what leads to it, so that has to be searched for.
            tx.delete(&entry);
            self.discard_all(tx, |owner: &Owner| owner.account() == name.key).await?;
            self.discard_all(tx, |index: &UserId| index.account() == name.key).await?;
            self.retire(tx, &name.key, None).await?;
            let detail = "the account was damaged, and was deleted";
            self.audit(tx, EventKind::AccountDeleted, &name.shown, None, detail);
            Ok(())
        })
    }

    /// Issues a token with which its bearer can register one credential for this account, through
    /// [`Registrant::enrolment`](crate::Registrant::enrolment). It cancels any earlier token.
    pub async fn create_enrolment(&self, username: &str, lifetime: Duration) -> Result<Token> {
        transact!(self.db, tx => self.invite(tx, self.named(username).await?, lifetime))
    }

    /// Stages an enrolment link for `account`.
    fn invite(
        &self,
        tx: &mut Transaction,
        mut account: Stored<Account>,
        lifetime: Duration,
    ) -> Result<Token> {
        if account.disabled {
            return Err(Error::AccountDisabled);
        }
        let (token, digest) = Token::generate();
        account.enrolment = Some(digest.clone());
        account.enrolment_under = self.actor.classical;
        tx.replace(&account);
        tx.insert(&digest, &Enrolment::to(&account.key), Some(lifetime));
        let detail = format!(
            "an enrolment link was issued for {} seconds",
            lifetime.as_secs()
        );
        self.audit(tx, EventKind::EnrolmentIssued, &account.name, None, &detail);
        Ok(token)
    }

    /// Stages a new account, whose user handle must be new too.
    fn insert(tx: &mut Transaction, key: &str, account: &Account) {
        tx.insert(key, account, None);
        tx.insert(&account.user_id(), &UserId::to(key), None);
    }

    /// Stages the deletion of an account, and of what leads to it.
    async fn erase(&self, tx: &mut Transaction, mut account: Stored<Account>) -> Result<()> {
        let was = self.role(&account);
        account.admin = false;
        let roster = self.review(&account, was).await?;
        tx.delete(&account);
        roster.stage(tx);
        self.retire(tx, &account.key, None).await?;
        self.db.discard::<UserId>(tx, &account.user_id()).await?;
        for credential in &account.credentials {
            self.db.discard::<Owner>(tx, &credential.id()).await?;
        }
        let detail = "the account was deleted";
        let event = Event::new(EventKind::AccountDeleted, &account.name, None, detail);
        self.note_removal(tx, &account.user_id(), event);
        Ok(())
    }

    /// Reads through a whole kind, and stages the deletion of the entries that are `doomed`.
    async fn discard_all<T: Document>(
        &self,
        tx: &mut Transaction,
        doomed: impl Fn(&T) -> bool,
    ) -> Result<()> {
        const PAGE: u32 = 1000;
        let mut page = self.db.list::<T>("", PAGE).await?;
        while let Some(last) = page.last() {
            page.iter()
                .filter(|entry| doomed(entry))
                .for_each(|entry| tx.delete(entry));
            page = self.db.list(&last.key, PAGE).await?;
        }
        Ok(())
    }

    pub(crate) async fn named(&self, username: &str) -> Result<Stored<Account>> {
        self.db
            .get(&Username::parse(username)?.key)
            .await?
            .ok_or(Error::UnknownAccount)
    }

    /// The account that has this credential, and the credential's index in it.
    pub(crate) async fn holding(&self, credential_id: &str) -> Result<(Stored<Account>, usize)> {
        let bytes = hex::decode(credential_id.trim())
            .ok()
            .filter(|bytes| bytes.len() == 16);
        let id = hex::encode(bytes.ok_or(Error::NoSuchCredential)?);
        let account = self.follow::<Owner>(&id, |account| account.find(&id).is_some());
        let account = account.await?.ok_or(Error::NoSuchCredential)?;
        let index = account.find(&id).ok_or(Error::NoSuchCredential)?;
        Ok((account, index))
    }

    /// Stages the addition of `credential` to an account, and returns the account as it will be.
    pub(crate) async fn add(
        &self,
        tx: &mut Transaction,
        mut holder: Holder,
        credential: Credential,
    ) -> Result<Account> {
        let id = credential.id();
        if self.db.get::<Owner>(&id).await?.is_some() {
            return Err(Error::CredentialExists);
        }
        // An operator confirms a key by its ID, so that must not pass from one key to another.
        if credential.added_under.is_some() {
            let next = self.db.scan::<Removal>(&id, 1).await?;
            if next.iter().any(|entry| Removal::id(&entry.key) == id) {
                return Err(Error::CredentialExists);
            }
        }
        let account = holder.account_mut();
        account.check_room()?;
        account.post_quantum |= credential.algorithm.is_post_quantum();
        account.credentials.push(credential);
        let (key, account) = match holder {
            Holder::New(key, account) => {
                Self::insert(tx, &key, &account);
                (key, account)
            }
            Holder::Existing(account) => {
                tx.replace(&account);
                (account.key.clone(), account.into_inner())
            }
        };
        tx.insert(&id, &Owner::to(&key), None);
        Ok(account)
    }

    /// Stages the removal of a credential, as an event of this kind.
    pub(crate) async fn remove(
        &self,
        tx: &mut Transaction,
        account: &mut Stored<Account>,
        index: usize,
        kind: EventKind,
    ) -> Result<()> {
        let was = self.role(account);
        let credential = account.credentials.remove(index);
        let (roster, is_last) = self.recount(account, was).await?;
        // An operator must be able to revoke any stolen key, and can send a link afterwards.
        if is_last && self.actor.is_session {
            return Err(Error::LastAdministrator);
        }
        tx.replace(account);
        roster.stage(tx);
        self.db.discard::<Owner>(tx, &credential.id()).await?;
        let detail = format!("a key for {} was {kind}", credential.algorithm);
        let event = Event::new(kind, &account.name, Some(&credential.id()), &detail);
        self.note_removal(tx, &credential.id(), event);
        Ok(())
    }

    fn note_removal(&self, tx: &mut Transaction, id: &str, event: Event) {
        tx.insert(&Removal::key(id, &event), &Removal {}, None);
        tx.record(self.sign(event));
    }
}

/// The account that is to hold a new credential.
pub(crate) enum Holder {
    /// One to be stored under this key, which was free when it was read.
    New(String, Account),
    Existing(Stored<Account>),
}

impl Holder {
    pub(crate) fn key(&self) -> &str {
        match self {
            Self::New(key, _) => key,
            Self::Existing(account) => &account.key,
        }
    }

    pub(crate) fn account_mut(&mut self) -> &mut Account {
        match self {
            Self::New(_, account) => account,
            Self::Existing(account) => account,
        }
    }

    pub(crate) fn account(&self) -> &Account {
        match self {
            Self::New(_, account) => account,
            Self::Existing(account) => account,
        }
    }
}

impl fmt::Debug for Accounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accounts").finish_non_exhaustive()
    }
}
