//! A store in memory that has one fault, and counts what is read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use pqsk_rp::store::{Change, Entry, MemoryStore, Store, StoreError};
use tokio::task::yield_now;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// The commit that ends the countdown fails.
    Outage,
    /// That commit is made, and its answer is lost.
    LostAnswer,
    /// Other tasks run before each call, so that races happen on one thread.
    Interleaves,
    IgnoresVersions,
    NotAtomic,
    IgnoresCap,
}

pub struct Faulty {
    store: MemoryStore,
    fault: Fault,
    /// Each commit takes one off, and the one that takes the last is the fault's.
    pub countdown: AtomicU32,
    /// How many entries were asked for by key, and how many were listed.
    pub got: AtomicU32,
    pub listed: AtomicU32,
}

impl Fault {
    pub fn on(self, store: MemoryStore) -> Arc<Faulty> {
        Arc::new(Faulty {
            store,
            fault: self,
            countdown: 0.into(),
            got: 0.into(),
            listed: 0.into(),
        })
    }
}

impl Store for Faulty {
    async fn get(&self, kind: &str, key: &str) -> Result<Option<Entry>, StoreError> {
        if self.fault == Fault::Interleaves {
            // Long enough for a whole rename to pass between an index and its account.
            for _ in 0..if kind == "account" { key.len() * 3 } else { 1 } {
                yield_now().await;
            }
        }
        self.got.fetch_add(1, SeqCst);
        self.store.get(kind, key).await
    }

    async fn list(&self, kind: &str, after: &str, limit: u32) -> Result<Vec<Entry>, StoreError> {
        let page = self.store.list(kind, after, limit).await?;
        self.listed.fetch_add(page.len() as u32, SeqCst);
        Ok(page)
    }

    async fn commit(&self, changes: &[Change]) -> Result<bool, StoreError> {
        let (store, is_due) = (&self.store, self.countdown.fetch_sub(1, SeqCst) == 1);
        let failure = Err(StoreError::unavailable("password=hunter2"));
        match (self.fault, changes) {
            (Fault::Outage, _) if is_due => failure,
            (Fault::LostAnswer, _) if is_due => store.commit(changes).await.and(failure),
            (Fault::Interleaves, _) => {
                yield_now().await;
                store.commit(changes).await
            }
            (Fault::IgnoresVersions, [Change::Replace { .. }]) => Ok(true),
            (Fault::NotAtomic, [_, rest @ ..]) => {
                Ok(store.commit(&changes[..1]).await? && store.commit(rest).await?)
            }
            _ => store.commit(changes).await,
        }
    }

    async fn sweep(&self, kind: &str, now: i64, keep: Option<u32>) -> Result<u64, StoreError> {
        let keep = keep.filter(|_| self.fault != Fault::IgnoresCap);
        self.store.sweep(kind, now, keep).await
    }
}
