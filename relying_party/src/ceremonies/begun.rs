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
