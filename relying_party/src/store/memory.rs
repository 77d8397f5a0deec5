//! The store that lives in one process. It is also the shortest statement of what a store does.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Change, Entry, Store, StoreError};

type Entries = BTreeMap<(String, String), Entry>;

/// A store for tests and demonstrations, which forgets everything when its last clone is dropped.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<Entries>>);

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Store for MemoryStore {
    async fn get(&self, kind: &str, key: &str) -> Result<Option<Entry>, StoreError> {
        Ok(self.0.lock().get(&place(kind, key)).cloned())
    }

    async fn list(&self, kind: &str, after: &str, limit: u32) -> Result<Vec<Entry>, StoreError> {
        Ok(of_kind(&self.0.lock(), kind, after)
            .take(limit as usize)
            .cloned()
            .collect())
    }

    async fn commit(&self, changes: &[Change]) -> Result<bool, StoreError> {
        let writes = changes.iter().map(|change| match change {
            Change::Insert(entry) => (place(&entry.kind, &entry.key), None, Some(entry)),
            Change::Replace { version, entry } => {
                (place(&entry.kind, &entry.key), Some(*version), Some(entry))
            }
            Change::Delete { kind, key, version } => (place(kind, key), Some(*version), None),
        });
        let mut entries = self.0.lock();
        let version_at = |place| entries.get(&place).map(|entry| entry.version);
        if writes
            .clone()
            .any(|(place, expected, _)| version_at(place) != expected)
        {
            return Ok(false);
        }
        for (place, _, entry) in writes {
            match entry {
                Some(entry) => entries.insert(place, entry.clone()),
                None => entries.remove(&place),
            };
        }
        Ok(true)
    }

    async fn sweep(&self, kind: &str, now: i64, keep: Option<u32>) -> Result<u64, StoreError> {
        let mut entries = self.0.lock();
        let mut expiring: Vec<(i64, String)> = of_kind(&entries, kind, "")
            .filter_map(|entry| Some((entry.expires?, entry.key.clone())))
            .collect();
        expiring.sort_by_key(|&(expires, _)| Reverse(expires));
        let live = expiring.partition_point(|&(expires, _)| expires > now);
        let doomed = &expiring[keep.map_or(live, |keep| live.min(keep as usize))..];
        for (_, key) in doomed {
            entries.remove(&place(kind, key));
        }
        Ok(doomed.len() as u64)
    }
}

fn place(kind: &str, key: &str) -> (String, String) {
    (kind.to_owned(), key.to_owned())
}

fn of_kind<'a>(
    entries: &'a Entries,
    kind: &'a str,
    after: &str,
) -> impl Iterator<Item = &'a Entry> {
    let onwards = entries.range((Bound::Excluded(place(kind, after)), Bound::Unbounded));
    onwards
        .map(|(_, entry)| entry)
        .take_while(move |entry| entry.kind == kind)
}
