//! The accounts of sign-ins that have begun, so that a finish need not parse its own again.
//!
//! A finish still reads its account's entry, and gets one from here only if that is the same to the byte.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::accounts::model::Account;
use crate::database::Stored;
use crate::store::Entry;

/// Past this much JSON, all are forgotten.
const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Begun(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    by_version: HashMap<i64, (Entry, Stored<Account>)>,
    bytes: usize,
}

impl Begun {
    /// `account` is what `entry` was parsed to.
    pub(super) fn keep(&self, entry: Entry, account: Stored<Account>) {
        let mut kept = self.0.lock();
        if kept.bytes > MAX_BYTES {
            *kept = Kept::default();
        }
        kept.bytes += entry.value.len();
        if let Some((replaced, _)) = kept.by_version.insert(entry.version, (entry, account)) {
            kept.bytes -= replaced.value.len();
        }
    }

    pub(super) fn take(&self, entry: &Entry) -> Option<Stored<Account>> {
        let mut kept = self.0.lock();
        let (known, account) = kept.by_version.remove(&entry.version)?;
        kept.bytes -= known.value.len();
        (known == *entry).then_some(account)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::database::{Database, Document, transact};
    use crate::store::MemoryStore;

    #[tokio::test]
    async fn sign_ins_that_never_finish_take_bounded_memory() {
        let (db, begun) = (Database::new(MemoryStore::new()), Begun::default());
        let large = Account::new("a".repeat(MAX_BYTES / 4), Vec::new());
        for key in ["a", "b", "c", "d", "e", "f"] {
            transact!(db, tx => {
                tx.insert(key, &large, None);
                Ok(())
            })
            .unwrap();
            let mut read = db.batch(&[(Account::KIND, Some(key))]).await.unwrap();
            let entry = read.entry(Account::KIND).unwrap().clone();
            begun.keep(entry, read.get().unwrap().unwrap());
            assert!((1..=4).contains(&begun.0.lock().by_version.len()));
        }
    }
}
