//! The real relying party, on a store that can crash and be restored.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use pq_sig::Record;
use pqsk_assurance::{ORIGIN, now};
use pqsk_browser::decode;
use pqsk_rp::store::{Change, Entry, MemoryStore, Store, StoreError};
use pqsk_rp::{Config, RelyingParty};
use serde_json::Value;

pub struct Site {
    pub rp: RelyingParty,
    store: Arc<Fragile>,
}

/// When the next commit dies.
#[derive(Clone, Copy, PartialEq)]
pub enum Crash {
    BeforeCommit,
    AfterCommit,
}

struct Fragile {
    entries: MemoryStore,
    crash: Mutex<Option<Crash>>,
}

impl Site {
    pub fn new(lazy_commits: bool) -> Self {
        let mut config = Config::new([ORIGIN]).unwrap();
        config.policy.open_registration = true;
        config.policy.suites = pqsk_rp::Suite::ALL.to_vec();
        config.policy.lazy_commits = lazy_commits;
        // The PIN is given only to register a discoverable credential, and never to sign in.
        config.policy.user_verification = pqsk_rp::Requirement::Discouraged;
        config.ceremony_timeout = Duration::from_secs(3600);
        config.max_ceremonies = 1_000_000;
        let store = Arc::new(Fragile {
            entries: MemoryStore::new(),
            crash: Mutex::new(None),
        });
        Self {
            rp: now(RelyingParty::new(config, store.clone())).unwrap(),
            store,
        }
    }

    /// Runs `request` while the server dies, and starts the server again.
    pub fn crash_during<T>(&mut self, crash: Crash, request: impl FnOnce(&RelyingParty) -> T) -> T {
        *self.store.crash.lock().unwrap() = Some(crash);
        let result = request(&self.rp);
        *self.store.crash.lock().unwrap() = None;
        self.rp = now(RelyingParty::new(
            self.rp.config().clone(),
            self.store.clone(),
        ))
        .unwrap();
        result
    }

    /// The record of the account's one credential, straight from the store.
    pub fn record(&self, name: &str) -> Record {
        let account: Value = serde_json::from_str(&self.account(name).value).unwrap();
        Record::from_bytes(&decode(&account["credentials"][0]["key"]).unwrap()).unwrap()
    }

    pub fn account(&self, name: &str) -> Entry {
        now(self.store.get("account", name)).unwrap().unwrap()
    }

    pub fn restore(&self, entry: Entry) {
        let version = self.account(&entry.key).version;
        assert!(now(self.store.commit(&[Change::Replace { version, entry }])).unwrap());
    }
}

impl Store for Fragile {
    async fn get(&self, kind: &str, key: &str) -> Result<Option<Entry>, StoreError> {
        self.entries.get(kind, key).await
    }

    async fn list(&self, kind: &str, after: &str, limit: u32) -> Result<Vec<Entry>, StoreError> {
        self.entries.list(kind, after, limit).await
    }

    async fn commit(&self, changes: &[Change]) -> Result<bool, StoreError> {
        let crash = *self.crash.lock().unwrap();
        let committed = crash != Some(Crash::BeforeCommit) && self.entries.commit(changes).await?;
        crash.map_or(Ok(committed), |_| {
            Err(StoreError::unavailable("the server died"))
        })
    }

    async fn sweep(&self, kind: &str, now: i64, keep: Option<u32>) -> Result<u64, StoreError> {
        self.entries.sweep(kind, now, keep).await
    }
}
