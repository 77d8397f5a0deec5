//! Typed entries and optimistic transactions, on top of any [`Store`].

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::index::UserEvent;
use crate::store::{Change, Entry, Store, StoreError};
use crate::upkeep::Upkeep;
use crate::{Error, Event, Result, random};

/// How often a transaction runs before it gives up. A round is lost only to another that won, so
/// this is reached only by as many simultaneous writes to one account.
const MAX_ROUNDS: u32 = 100;

/// A value that is stored as JSON under its own kind.
pub(crate) trait Document: Serialize + DeserializeOwned {
    const KIND: &str;
}

/// An entry that may be damaged, and is then `None`. It can still be replaced or deleted.
impl<T: Document> Document for Option<T> {
    const KIND: &str = T::KIND;
}

/// A document as it was read, with what is needed to write it back.
pub(crate) struct Stored<T> {
    pub(crate) key: String,
    pub(crate) expires: Option<i64>,
    version: i64,
    value: T,
}

/// Entries that were read together, no two of one kind.
pub(crate) struct Batch(Vec<Entry>);

impl Batch {
    /// As [`Database::get`].
    pub(crate) fn get<T: Document>(&mut self) -> Result<Option<Stored<T>>> {
        Stored::live(self.find())
    }

    /// As [`Database::find`].
    pub(crate) fn find<T: Document>(&mut self) -> Option<Stored<Option<T>>> {
        let index = self.0.iter().position(|entry| entry.kind == T::KIND)?;
        Some(Stored::parse(self.0.swap_remove(index)))
    }
}

#[derive(Clone)]
pub(crate) struct Database {
    store: Arc<dyn DynStore>,
    pub(crate) upkeep: Arc<Upkeep>,
}

impl Database {
    pub(crate) fn new(store: impl Store) -> Self {
        Self {
            store: Arc::new(store),
            upkeep: Arc::default(),
        }
    }

    /// The document under `key`, unless it has expired.
    pub(crate) async fn get<T: Document>(&self, key: &str) -> Result<Option<Stored<T>>> {
        Stored::live(self.find(key).await?)
    }

    /// Reads the entries at these kinds and keys in one call to the store, leaving out those
    /// without a key.
    pub(crate) async fn batch(&self, places: &[(&str, Option<&str>)]) -> Result<Batch> {
        let places = places.iter().filter_map(|&(kind, key)| Some((kind, key?)));
        let places = Vec::from_iter(places);
        Ok(Batch(self.store.boxed_get_many(&places).await?))
    }

    /// The entry under `key`, even if it has expired or is damaged.
    pub(crate) async fn find<T: Document>(&self, key: &str) -> Result<Option<Stored<Option<T>>>> {
        Ok(self.store.boxed_get(T::KIND, key).await?.map(Stored::parse))
    }

    /// The first `limit` documents after the key `after`. It logs and passes over damaged ones.
    pub(crate) async fn list<T: Document>(
        &self,
        after: &str,
        limit: u32,
    ) -> Result<Vec<Stored<T>>> {
        let (mut after, mut documents) = (after.to_owned(), Vec::new());
        loop {
            let wanted = limit - documents.len() as u32;
            let page = self.scan::<T>(&after, wanted).await?;
            let is_last = page.len() < wanted as usize;
            for entry in page {
                after.clone_from(&entry.key);
                match entry.intact() {
                    Ok(document) => documents.push(document),
                    Err(_) => tracing::warn!(kind = T::KIND, key = after, "an entry is damaged"),
                }
            }
            if is_last || documents.len() >= limit as usize {
                return Ok(documents);
            }
        }
    }

    /// The first `limit` entries after the key `after`, damaged ones included.
    pub(crate) async fn scan<T: Document>(
        &self,
        after: &str,
        limit: u32,
    ) -> Result<Vec<Stored<Option<T>>>> {
        let entries = self.store.boxed_list(T::KIND, after, limit).await?;
        Ok(entries.into_iter().map(Stored::parse).collect())
    }

    /// Stages `value` in place of the entry under `key`, if there is one.
    pub(crate) async fn overwrite<T: Document>(
        &self,
        tx: &mut Transaction,
        key: &str,
        value: T,
    ) -> Result<()> {
        if let Some(mut entry) = self.find(key).await? {
            *entry = Some(value);
            tx.replace(&entry);
        }
        Ok(())
    }

    /// Stages the deletion of the entry under `key`, if there is one.
    pub(crate) async fn discard<T: Document>(&self, tx: &mut Transaction, key: &str) -> Result<()> {
        if let Some(entry) = self.find::<T>(key).await? {
            tx.delete(&entry);
        }
        Ok(())
    }

    /// Deletes the documents that had expired at `time`, and any in excess of `keep`.
    pub(crate) async fn sweep<T: Document>(
        &self,
        time: Duration,
        keep: Option<u32>,
    ) -> Result<u64> {
        Ok(self.store.boxed_sweep(T::KIND, millis(time), keep).await?)
    }

    /// Ends one round of [`transact!`]: the outcome if it stands, or `None` to go round again.
    pub(crate) async fn settle<T>(
        &self,
        tx: &mut Transaction,
        outcome: Result<T>,
    ) -> Option<Result<T>> {
        if tx.changes.is_empty() || matches!(outcome, Err(Error::Store(_))) {
            return Some(outcome);
        }
        match self.store.boxed_commit(&tx.changes).await {
            Ok(true) => {
                tx.events.iter().for_each(Event::log);
                Some(outcome)
            }
            Ok(false) if tx.round < MAX_ROUNDS => {
                *tx = Transaction {
                    round: tx.round + 1,
                    ..Transaction::default()
                };
                None
            }
            Ok(false) => Some(Err(
                StoreError::unavailable("too many writes to one entry").into()
            )),
            Err(error) => {
                self.upkeep.commit_failed.store(true, Ordering::Relaxed);
                Some(Err(error.into()))
            }
        }
    }
}

/// Evaluates `$decide`, which reads the database and stages writes in `$tx`, and commits them. If
/// an entry to be written has changed since it was read, it decides again from the start.
///
/// The outcome is released only once its writes are committed. That holds for a refusal too, which
/// is how a failed ceremony is spent: so stage nothing that a later refusal should undo.
macro_rules! transact {
    ($db:expr, $tx:ident => $decide:expr) => {{
        let $tx = &mut $crate::database::Transaction::default();
        loop {
            let outcome: $crate::Result<_> = async { $decide }.await;
            if let Some(outcome) = $db.settle($tx, outcome).await {
                break outcome;
            }
        }
    }};
}
pub(crate) use transact;

/// Writes that will happen together or not at all.
///
/// Stage a ceremony before an account, and an account before the rest, so that a database which
/// locks rows as it goes cannot deadlock.
#[derive(Default)]
pub(crate) struct Transaction {
    changes: Vec<Change>,
    events: Vec<Event>,
    round: u32,
}

impl Transaction {
    /// Whether an earlier round lost a race.
    pub(crate) fn is_repeat(&self) -> bool {
        self.round > 0
    }

    pub(crate) fn insert<T: Document>(&mut self, key: &str, value: &T, lifetime: Option<Duration>) {
        let expires = lifetime.map(|lifetime| millis(now().saturating_add(lifetime)));
        self.insert_until(key, value, expires);
    }

    pub(crate) fn insert_until<T: Document>(&mut self, key: &str, value: &T, expires: Option<i64>) {
        self.changes
            .push(Change::Insert(entry(key, value, expires)));
    }

    pub(crate) fn replace<T: Document>(&mut self, stored: &Stored<T>) {
        let entry = entry(&stored.key, &stored.value, stored.expires);
        self.changes.push(Change::Replace {
            version: stored.version,
            entry,
        });
    }

    pub(crate) fn delete<T: Document>(&mut self, stored: &Stored<T>) {
        let (kind, key) = (T::KIND.to_owned(), stored.key.clone());
        self.changes.push(Change::Delete {
            kind,
            key,
            version: stored.version,
        });
    }

    /// Adds `event` to the audit trail, and to the log once it is committed.
    pub(crate) fn audit(&mut self, event: Event) {
        // An event "expires" when it happens, and is swept once that is long enough ago. So the
        // retention in force is that of the sweep, whichever program wrote the event.
        let expires = Some(millis(now()));
        self.insert_until(&event.id, &event.salted(), expires);
        let (key, unsealed) = event.unsealed();
        self.insert_until(&key, &unsealed, expires);
        if let Some(key) = UserEvent::key(&event) {
            self.insert_until(&key, &UserEvent {}, expires);
        }
        self.events.push(event);
    }
}

fn entry<T: Document>(key: &str, value: &T, expires: Option<i64>) -> Entry {
    Entry {
        kind: T::KIND.to_owned(),
        key: key.to_owned(),
        // Counting up would give a version twice if an entry were deleted and made again.
        version: i64::from_be_bytes(random::bytes()),
        expires,
        value: serde_json::to_string(value).expect("documents hold nothing that JSON cannot"),
    }
}

impl<T: Document> Stored<Option<T>> {
    fn parse(entry: Entry) -> Self {
        Self {
            value: serde_json::from_str(&entry.value).ok(),
            key: entry.key,
            expires: entry.expires,
            version: entry.version,
        }
    }

    fn live(found: Option<Self>) -> Result<Option<Stored<T>>> {
        let is_live = |found: &Self| found.expires.is_none_or(|at| at > millis(now()));
        found.filter(is_live).map(Self::intact).transpose()
    }

    pub(crate) fn intact(self) -> Result<Stored<T>> {
        Ok(Stored {
            value: self.value.ok_or(StoreError::Damaged(T::KIND))?,
            key: self.key,
            expires: self.expires,
            version: self.version,
        })
    }
}

impl<T> Stored<T> {
    pub(crate) fn into_inner(self) -> T {
        self.value
    }
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Stored<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

/// The time since 1970, or zero on a clock that is set before it.
pub(crate) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) fn millis(time: Duration) -> i64 {
    i64::try_from(time.as_millis()).unwrap_or(i64::MAX)
}

type Reply<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// [`Store`] with boxed futures, so that its type does not spread to everything that holds it.
trait DynStore: Send + Sync {
    fn boxed_get<'a>(&'a self, kind: &'a str, key: &'a str) -> Reply<'a, Option<Entry>>;
    fn boxed_get_many<'a>(&'a self, places: &'a [(&str, &str)]) -> Reply<'a, Vec<Entry>>;
    fn boxed_list<'a>(&'a self, kind: &'a str, after: &'a str, limit: u32)
    -> Reply<'a, Vec<Entry>>;
    fn boxed_commit<'a>(&'a self, changes: &'a [Change]) -> Reply<'a, bool>;
    fn boxed_sweep<'a>(&'a self, kind: &'a str, now: i64, keep: Option<u32>) -> Reply<'a, u64>;
}

impl<S: Store> DynStore for S {
    fn boxed_get<'a>(&'a self, kind: &'a str, key: &'a str) -> Reply<'a, Option<Entry>> {
        Box::pin(self.get(kind, key))
    }

    fn boxed_get_many<'a>(&'a self, places: &'a [(&str, &str)]) -> Reply<'a, Vec<Entry>> {
        Box::pin(self.get_many(places))
    }

    fn boxed_list<'a>(
        &'a self,
        kind: &'a str,
        after: &'a str,
        limit: u32,
    ) -> Reply<'a, Vec<Entry>> {
        Box::pin(self.list(kind, after, limit))
    }

    fn boxed_commit<'a>(&'a self, changes: &'a [Change]) -> Reply<'a, bool> {
        Box::pin(self.commit(changes))
    }

    fn boxed_sweep<'a>(&'a self, kind: &'a str, now: i64, keep: Option<u32>) -> Reply<'a, u64> {
        Box::pin(self.sweep(kind, now, keep))
    }
}
