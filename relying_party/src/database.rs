//! Typed entries and optimistic transactions, on top of any [`Store`].

use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use pqsk_rp_core::Error::Conflict;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::{Change, Entry, Store, StoreError, kind};
use crate::support::clock::{millis, now};
use crate::support::{random, text};
use crate::{Error, Result};

/// How often a transaction runs before it gives up. A round is lost only to another that won, so
/// this is reached only by as many simultaneous writes to one account.
const MAX_ROUNDS: u32 = 100;
/// More than a sign-in writes, in pages of either database.
const LARGE_PROBE: usize = 64 * 1024;

/// A value that is stored as JSON under its own kind.
pub trait Document: Serialize + DeserializeOwned {
    const KIND: &str;
}

/// An entry that may be damaged, and is then `None`. It can still be replaced or deleted.
impl<T: Document> Document for Option<T> {
    const KIND: &str = T::KIND;
}

/// A document as it was read, with what is needed to write it back.
#[derive(Clone)]
pub struct Stored<T> {
    pub key: String,
    pub(crate) expires: Option<i64>,
    version: i64,
    value: T,
}

/// Entries that were read together, no two of one kind.
pub(crate) struct Batch(Vec<Entry>);

impl Batch {
    /// The entry of this kind, unparsed.
    pub(crate) fn entry(&self, kind: &str) -> Option<&Entry> {
        self.0.iter().find(|entry| entry.kind == kind)
    }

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
pub struct Database {
    store: Arc<dyn DynStore>,
    /// Whether a commit has failed since the last large probe that succeeded.
    commit_failed: Arc<AtomicBool>,
}

impl Database {
    pub(crate) fn new(store: impl Store) -> Self {
        Self {
            store: Arc::new(store),
            commit_failed: Arc::default(),
        }
    }

    /// The document under `key`, unless it has expired.
    pub async fn get<T: Document>(&self, key: &str) -> Result<Option<Stored<T>>> {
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
    pub async fn find<T: Document>(&self, key: &str) -> Result<Option<Stored<Option<T>>>> {
        Ok(self.store.boxed_get(T::KIND, key).await?.map(Stored::parse))
    }

    /// As [`Store::unchanged`].
    pub(crate) async fn unchanged(&self, marks: &[(&str, &str, i64)]) -> Result<bool> {
        Ok(self.store.boxed_unchanged(marks).await?)
    }

    /// The first `limit` documents after the key `after`. It logs and passes over damaged ones.
    pub async fn list<T: Document>(&self, after: &str, limit: u32) -> Result<Vec<Stored<T>>> {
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

    /// Stages the deletion of the entry under `key`, if there is one.
    pub(crate) async fn discard<T: Document>(&self, tx: &mut Transaction, key: &str) -> Result<()> {
        if let Some(entry) = self.find::<T>(key).await? {
            tx.delete(&entry);
        }
        Ok(())
    }

    /// Deletes the documents that had expired at `time`, and any in excess of `keep`.
    pub async fn sweep<T: Document>(&self, time: Duration, keep: Option<u32>) -> Result<u64> {
        Ok(self.store.boxed_sweep(T::KIND, millis(time), keep).await?)
    }

    /// Makes the staged writes, and says whether their conditions held. It leaves `tx` empty.
    pub async fn commit(&self, tx: &mut Transaction) -> Result<bool> {
        let (changes, effects) = (mem::take(&mut tx.changes), mem::take(&mut tx.effects));
        let note = |_: &StoreError| self.commit_failed.store(true, Relaxed);
        let made =
            changes.is_empty() || self.store.boxed_commit(&changes).await.inspect_err(note)?;
        if made {
            effects.into_iter().for_each(|effect| effect());
        }
        Ok(made)
    }

    /// Ends one round of [`transact!`]: the outcome if it stands, or `None` to go round again. A
    /// round that has committed by itself reports a lost race as the core's `Conflict`.
    pub async fn settle<T>(&self, tx: &mut Transaction, outcome: Result<T>) -> Option<Result<T>> {
        if matches!(outcome, Err(Error::Store(_))) {
            return Some(outcome);
        }
        match self.commit(tx).await {
            Err(error) => Some(Err(error)),
            Ok(true) if !matches!(outcome, Err(Error::Core(Conflict))) => Some(outcome),
            Ok(_) => {
                tx.round += 1;
                let busy = || Err(StoreError::unavailable("too many writes to one entry").into());
                (tx.round > MAX_ROUNDS).then(busy)
            }
        }
    }

    /// Writes an entry and deletes it again, to see that the store takes writes.
    pub(crate) async fn probe(&self) -> Result<()> {
        // A nearly full database may have room for a small write, and none for a sign-in.
        let large = self.commit_failed.load(Relaxed);
        let noise = large.then(|| text::b64(&random::bytes::<LARGE_PROBE>()));
        let (key, probe) = (hex::encode(random::bytes::<16>()), Probe { noise });
        transact!(self, tx => {
            tx.insert(&key, &probe, Some(Duration::from_secs(60)));
            Ok(())
        })?;
        transact!(self, tx => self.discard::<Probe>(tx, &key).await)?;
        self.commit_failed.fetch_and(!large, Relaxed);
        Ok(())
    }

    /// Fails while the store takes no writes, once a commit has shown it.
    pub(crate) async fn check_writable(&self) -> Result<()> {
        match self.commit_failed.load(Relaxed) {
            true => self.probe().await,
            false => Ok(()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Probe {
    noise: Option<String>,
}

impl Document for Probe {
    const KIND: &str = kind::PROBE;
}

/// Evaluates `$decide`, which reads the database and stages writes in `$tx`, and commits them. If
/// an entry to be written has changed since it was read, it decides again from the start.
///
/// The outcome is released only once its writes are committed. That holds for a refusal too, which
/// is how a failed ceremony is spent: so stage nothing that a later refusal should undo.
#[macro_export]
#[doc(hidden)]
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
pub use transact;

/// Writes that will happen together or not at all.
///
/// Stage a ceremony before an account, and an account before the rest, so that a database which
/// locks rows as it goes cannot deadlock.
#[derive(Default)]
pub struct Transaction {
    changes: Vec<Change>,
    effects: Vec<Box<dyn FnOnce() + Send + Sync>>,
    round: u32,
}

impl Transaction {
    /// Whether an earlier round lost a race.
    pub(crate) fn is_repeat(&self) -> bool {
        self.round > 0
    }

    pub fn insert<T: Document>(&mut self, key: &str, value: &T, lifetime: Option<Duration>) {
        let expires = lifetime.map(|lifetime| millis(now().saturating_add(lifetime)));
        self.insert_until(key, value, expires);
    }

    pub(crate) fn insert_until<T: Document>(&mut self, key: &str, value: &T, expires: Option<i64>) {
        self.changes
            .push(Change::Insert(entry(key, value, expires)));
    }

    pub fn replace<T: Document>(&mut self, stored: &Stored<T>) {
        let entry = entry(&stored.key, &stored.value, stored.expires);
        self.changes.push(Change::Replace {
            version: stored.version,
            entry,
        });
    }

    /// Writes `value` under `key`, in place of whatever was [`found`](Database::find) there.
    pub fn put<T: Document>(&mut self, key: &str, found: Option<Stored<Option<T>>>, value: &T) {
        let entry = entry(key, value, found.as_ref().and_then(|found| found.expires));
        self.changes.push(match found {
            Some(Stored { version, .. }) => Change::Replace { version, entry },
            None => Change::Insert(entry),
        });
    }

    pub fn delete<T: Document>(&mut self, stored: &Stored<T>) {
        let (kind, key) = (T::KIND.to_owned(), stored.key.clone());
        self.changes.push(Change::Delete {
            kind,
            key,
            version: stored.version,
        });
    }

    /// Runs `effect` if the writes are committed.
    pub(crate) fn on_commit(&mut self, effect: impl FnOnce() + Send + Sync + 'static) {
        self.effects.push(Box::new(effect));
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
        found.filter(Self::is_live).map(Self::intact).transpose()
    }

    pub fn intact(self) -> Result<Stored<T>> {
        Ok(Stored {
            value: self.value.ok_or(StoreError::Damaged(T::KIND))?,
            key: self.key,
            expires: self.expires,
            version: self.version,
        })
    }
}

impl<T> Stored<T> {
    /// A number that differs after every write.
    pub(crate) fn version(&self) -> i64 {
        self.version
    }

    pub(crate) fn is_live(&self) -> bool {
        self.expires.is_none_or(|at| at > millis(now()))
    }

    pub fn into_inner(self) -> T {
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

type Reply<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// [`Store`] with boxed futures, so that its type does not spread to everything that holds it.
trait DynStore: Send + Sync {
    fn boxed_get<'a>(&'a self, kind: &'a str, key: &'a str) -> Reply<'a, Option<Entry>>;
    fn boxed_get_many<'a>(&'a self, places: &'a [(&str, &str)]) -> Reply<'a, Vec<Entry>>;
    fn boxed_list<'a>(&'a self, kind: &'a str, after: &'a str, limit: u32)
    -> Reply<'a, Vec<Entry>>;
    fn boxed_unchanged<'a>(&'a self, marks: &'a [(&str, &str, i64)]) -> Reply<'a, bool>;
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

    fn boxed_unchanged<'a>(&'a self, marks: &'a [(&str, &str, i64)]) -> Reply<'a, bool> {
        Box::pin(self.unchanged(marks))
    }

    fn boxed_commit<'a>(&'a self, changes: &'a [Change]) -> Reply<'a, bool> {
        Box::pin(self.commit(changes))
    }

    fn boxed_sweep<'a>(&'a self, kind: &'a str, now: i64, keep: Option<u32>) -> Reply<'a, u64> {
        Box::pin(self.sweep(kind, now, keep))
    }
}
