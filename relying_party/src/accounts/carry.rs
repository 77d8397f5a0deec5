//! What a restore takes from the present database, so that it gives nobody back what they have lost.
//!
//! That something is missing there proves nothing: it may be what the restore is for. So an account
//! or a key goes only for a [`Removal`] or a retired name that the archive lacks.

use std::collections::{HashMap, HashSet};

use super::index::{Removal, Retired};
use super::model::Account;
use super::names::{self, Username};
use crate::database::{Database, Stored, transact};
use crate::store::{Change, Entry, SqlStore, Store, StoreError, kind};
use crate::support::random;
use crate::{Accounts, Actor, Error, EventKind, Result};

const PAGE: u32 = 200;

pub(super) struct Carry {
    present: Side,
    /// The copy of the archive that will take its place.
    draft: Side,
    /// Whether the present database is this site's, and is not itself the older of the two.
    is_later: bool,
    /// The IDs of the credentials and users that were removed since.
    removed: HashSet<String>,
    count: u64,
    pub(super) ended_log: bool,
}

struct Side {
    store: SqlStore,
    accounts: Accounts,
}

impl Carry {
    pub(super) fn new(present: SqlStore, draft: SqlStore) -> Self {
        Self {
            present: Side::new(present),
            draft: Side::new(draft),
            is_later: false,
            removed: HashSet::new(),
            count: 0,
            ended_log: false,
        }
    }

    /// Changes the draft, and counts the changes if the present database is this site's.
    pub(super) async fn all(&mut self) -> Result<Option<u64>> {
        let is_same_site = self.share(kind::SECRET).await?;
        // Events' IDs count down.
        let (now, then) = (&self.present, &self.draft);
        let newest = (now.first(kind::EVENT).await?).zip(then.first(kind::EVENT).await?);
        self.is_later = is_same_site && newest.is_none_or(|(now, then)| now.key <= then.key);

        let removals = self.merge(kind::REMOVAL).await?;
        self.removed = (removals.iter().map(|key| Removal::id(key).to_owned())).collect();
        let retired = match is_same_site {
            true => self.merge(kind::RETIRED).await?,
            false => HashSet::new(),
        };
        self.accounts(&retired).await?;
        self.count += self.merge(kind::TICKET).await?.len() as u64;
        if self.is_later {
            self.retire_lost_names().await?;
            for kind in [kind::OIDC_CLIENT, kind::OIDC_KEYS] {
                self.count += self.merge(kind).await?.len() as u64 + self.prune(kind).await?;
            }
        }
        self.end_log().await?;
        if self.count > 0 {
            let accounts = &self.draft.accounts;
            let detail = format!("later removals and limits that still hold: {}", self.count);
            transact!(accounts.db, tx => {
                accounts.audit(tx, EventKind::Restored, "", None, &detail);
                Ok(())
            })?;
        }
        Ok(is_same_site.then_some(self.count))
    }

    /// Whether both have the same first entry of a kind.
    async fn share(&self, kind: &str) -> Result<bool> {
        let both = (self.present.first(kind).await?).zip(self.draft.first(kind).await?);
        Ok(both.is_some_and(|(now, then)| now.value == then.value))
    }

    /// Copies the sound entries of a kind that the draft lacks or has otherwise. Returns their keys.
    async fn merge(&self, kind: &str) -> Result<HashSet<String>> {
        let mut keys = HashSet::new();
        let mut page = self.present.store.list(kind, "", PAGE).await?;
        while let Some(after) = page.last().map(|last| last.key.clone()) {
            for entry in page {
                let key = entry.key.clone();
                let change = match self.draft.store.get(kind, &key).await? {
                    None => Change::Insert(entry),
                    Some(Entry { version, .. })
                        if version != entry.version
                            && serde_json::from_str::<serde_json::Value>(&entry.value).is_ok() =>
                    {
                        Change::Replace { version, entry }
                    }
                    Some(_) => continue,
                };
                self.draft.store.commit(&[change]).await?;
                keys.insert(key);
            }
            page = self.present.store.list(kind, &after, PAGE).await?;
        }
        Ok(keys)
    }

    /// Deletes the entries of a small kind that only the draft has, and counts them.
    async fn prune(&self, kind: &str) -> Result<u64> {
        let mut changes = Vec::new();
        for entry in self.draft.store.list(kind, "", u32::MAX).await? {
            if self.present.store.get(kind, &entry.key).await?.is_none() {
                let (kind, key, version) = (entry.kind, entry.key, entry.version);
                changes.push(Change::Delete { kind, key, version });
            }
        }
        self.draft.store.commit(&changes).await?;
        Ok(changes.len() as u64)
    }

    /// Goes through the draft's accounts. `retired` has the names that were given up since.
    async fn accounts(&mut self, retired: &HashSet<String>) -> Result<()> {
        let (present, draft) = (self.present.accounts.clone(), self.draft.accounts.clone());
        let (mut after, mut renamed) = (String::new(), Vec::new());
        loop {
            let page = draft.db.list::<Account>(&after, PAGE).await?;
            let Some(last) = page.last() else { break };
            let nearby = present.db.list::<Account>(&after, 2 * PAGE).await?;
            let mut nearby: HashMap<_, _> =
                (nearby.into_iter().map(|now| (now.user_id(), now))).collect();
            after.clone_from(&last.key);
            for then in page {
                let user_id = then.user_id();
                let now = match nearby.remove(&user_id) {
                    Some(now) => Some(now),
                    None => match present.with_id(&user_id).await {
                        Ok(now) => Some(now),
                        Err(Error::UnknownAccount | Error::Store(StoreError::Damaged(_))) => None,
                        Err(error) => return Err(error),
                    },
                };
                let is_deleted = now.is_none() && self.was_deleted(&then, retired).await?;
                if let Some(now) = now.as_ref().filter(|now| now.key != then.key) {
                    renamed.extend(self.is_later.then(|| (user_id.clone(), now.name.clone())));
                }
                self.limit(then, now.as_deref(), is_deleted).await?;
                if is_deleted {
                    draft.delete_by_id(&user_id).await?;
                    self.count += 1;
                }
            }
        }
        self.count += renamed.len() as u64;
        self.rename_all(renamed).await
    }

    /// Gives each of these users the later name, as applications now know them by it.
    async fn rename_all(&self, renamed: Vec<(String, String)>) -> Result<()> {
        let mut waiting = Vec::new();
        for (user_id, name) in &renamed {
            match self.rename(user_id, name).await {
                // Its holder may have yet to give it up, or be waiting for this one's.
                Err(Error::UsernameTaken) => {
                    let aside = hex::encode(random::bytes::<8>());
                    self.rename(user_id, &aside).await?;
                    waiting.push((user_id, name));
                }
                outcome => outcome?,
            }
        }
        for (user_id, name) in waiting {
            // Only a damaged account can still hold it, and its name is another's by now.
            match self.draft.accounts.delete(name).await {
                Ok(()) | Err(Error::UnknownAccount) => self.rename(user_id, name).await?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// For an account that the present database lacks. Only its name shows the deletion of a damaged
    /// one, or one by an earlier release.
    async fn was_deleted(&self, then: &Stored<Account>, retired: &HashSet<String>) -> Result<bool> {
        let db = &self.present.accounts.db;
        let name = db.find::<Retired>(&then.key).await?;
        let name = name.and_then(Stored::into_inner);
        let holder = db.find::<Account>(&then.key).await?;
        let holder = holder.and_then(Stored::into_inner);
        Ok(self.removed.contains(&then.user_id())
            || retired.contains(&then.key) && name.is_some_and(|name| name.user_id.is_none())
            || self.is_later && holder.is_some_and(|holder| holder.handle != then.handle))
    }

    /// Takes from an account what it has lost by `now`, even if that leaves no administrator.
    async fn limit(
        &mut self,
        mut then: Stored<Account>,
        now: Option<&Account>,
        is_deleted: bool,
    ) -> Result<()> {
        let draft = &self.draft.accounts;
        let (was, mut events) = (draft.role(&then), Vec::new());
        let later = now.filter(|_| self.is_later);
        if now.is_some_and(|now| now.disabled) && !then.disabled {
            then.disabled = true;
            events.push((EventKind::Disabled, None, "the account stays disabled"));
        }
        if then.admin && (is_deleted || later.is_some_and(|now| !now.admin)) {
            then.admin = false;
            let detail = "the user is no longer an administrator";
            events.push((EventKind::AccountChanged, None, detail));
        }
        if let Some(now) = later {
            let before = (then.groups.len(), then.email.take());
            then.email.clone_from(&now.email);
            (then.groups).retain(|group| now.groups.iter().any(|own| names::alike(own, group)));
            if before != (then.groups.len(), now.email.clone()) {
                let detail = "the later e-mail address, and any loss of a group, still hold";
                events.push((EventKind::AccountChanged, None, detail));
            }
        }
        let mut revoked = Vec::new();
        for credential in &mut then.credentials {
            let id = credential.id();
            let now = now.and_then(|now| Some(&now.credentials[now.find(&id)?]));
            if now.is_some_and(|now| now.user_verified) && !credential.user_verified {
                credential.core.user_verified = true;
                let detail = "the key must go on checking its PIN or fingerprint";
                events.push((EventKind::AccountChanged, Some(id.clone()), detail));
            }
            match now {
                None if self.removed.contains(&id) && !is_deleted => revoked.push(id),
                Some(now) if now.suspended && !credential.suspended => {
                    credential.core.suspended = true;
                    events.push((EventKind::Suspended, Some(id), "the key stays suspended"));
                }
                _ => {}
            }
        }
        if !events.is_empty() {
            transact!(draft.db, tx => {
                let (roster, _) = draft.recount(&then, was).await?;
                tx.replace(&then);
                roster.stage(tx);
                for (kind, id, detail) in &events {
                    draft.audit(tx, *kind, &then.name, id.as_deref(), detail);
                }
                Ok(())
            })?;
        }
        for id in &revoked {
            transact!(draft.db, tx => {
                let mut account = draft.db.get::<Account>(&then.key).await?.ok_or(Error::UnknownAccount)?;
                let index = account.find(id).ok_or(Error::NoSuchCredential)?;
                draft.remove(tx, &mut account, index, EventKind::Revoked).await
            })?;
        }
        self.count += (events.len() + revoked.len()) as u64;
        Ok(())
    }

    async fn rename(&self, user_id: &str, name: &str) -> Result<()> {
        let (draft, name) = (&self.draft.accounts, Username::parse(name)?);
        transact!(draft.db, tx => {
            draft.rename_account(tx, &mut draft.with_id(user_id).await?, &name, true).await
        })
    }

    /// Retires the names of the accounts that are newer than the archive. Applications still know them.
    async fn retire_lost_names(&self) -> Result<()> {
        let (present, draft) = (&self.present.accounts, &self.draft.accounts);
        let mut page = present.db.list::<Account>("", PAGE).await?;
        while let Some(last) = page.last() {
            transact!(draft.db, tx => {
                for now in &page {
                    if draft.db.find::<Account>(&now.key).await?.is_none() {
                        draft.retire(tx, &now.key, Some(now.user_id())).await?;
                    }
                }
                Ok(())
            })?;
            page = present.db.list(&last.key, PAGE).await?;
        }
        Ok(())
    }

    /// Stops the sealer for good if the draft lacks a seal. Had its key gone back too, it would see
    /// nothing wrong, and sign with leaves that have signed.
    async fn end_log(&mut self) -> Result<()> {
        let (present, draft) = (&self.present.store, &self.draft.store);
        let first = |store| SqlStore::get(store, kind::SEAL_KEY, kind::FIRST_SEAL_KEY);
        let Some(first_key) = first(draft).await? else {
            return Ok(());
        };
        let mut newest = String::new();
        while let Some(seal) = draft.list(kind::SEAL, &newest, 16).await?.pop() {
            newest = seal.key;
        }
        self.ended_log = !present.list(kind::SEAL, &newest, 1).await?.is_empty()
            || (present.get(kind::SEAL_KEY, kind::ENDED_LOG).await?).is_some()
            || (first(present).await?).is_some_and(|now| now.value != first_key.value);
        if self.ended_log {
            let key = kind::ENDED_LOG.to_owned();
            let mark = Change::Insert(Entry { key, ..first_key });
            draft.commit(&[mark]).await?;
        }
        Ok(())
    }
}

impl Side {
    fn new(store: SqlStore) -> Self {
        let accounts = Accounts {
            db: Database::new(store.clone()),
            config: None,
            actor: Actor::named("restore"),
        };
        Self { store, accounts }
    }

    async fn first(&self, kind: &str) -> Result<Option<Entry>> {
        Ok(self.store.list(kind, "", 1).await?.pop())
    }
}
