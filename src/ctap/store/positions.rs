//! Finding, saving and removing records.
//!
//! A record keeps one store key for life, and the store wipes a key's old value before a write
//! returns. So when a signature leaves, no older position of that credential exists to fall back to.

use alloc::vec::Vec;
use core::ops::Range;

use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use pq_sig::Lineage;
use wasefire_store::Storage;

use super::space::{Class, words};
use super::{Discoverable, EVICTABLE, Flash, PINNED, RECORDS, Record, Update};
use crate::handle::RecordId;

/// Each range of records is a hash table. A record sits within this many keys of its home, so a
/// search reads few values and needs no index in RAM.
const WINDOW: usize = 64;
const TABLE_LEN: usize = PINNED.end - PINNED.start;

/// A record, and where it is.
pub(crate) struct Found {
    pub(crate) key: usize,
    pub(crate) record: Record,
}

impl Found {
    pub(crate) fn is_pinned(&self) -> bool {
        PINNED.contains(&self.key)
    }
}

impl<S: Storage> Flash<S> {
    /// Finds a credential's record. A damaged one counts as missing, and is removed so that it
    /// stays missing even if its bits read well again.
    pub(crate) fn find_record(&mut self, id: &RecordId) -> CtapResult<Option<Found>> {
        let home = home(id);
        let near = |key| RECORDS.contains(&key) && (key - home) % TABLE_LEN < WINDOW;
        let (mut found, mut damaged) = (None, Vec::new());
        for entry in self.values(near)? {
            let (key, value) = entry?;
            match Record::decode(key, &value) {
                Some(record) if record.id == *id => found = Some(Found { key, record }),
                Some(_) => {}
                None => damaged.push(key),
            }
        }
        for key in damaged {
            self.remove_record(key)?;
        }
        Ok(found)
    }

    pub(crate) fn record_at(&self, key: usize) -> CtapResult<Option<Found>> {
        let record = self
            .read(key)?
            .and_then(|value| Record::decode(key, &value));
        Ok(record.map(|record| Found { key, record }))
    }

    /// Saves a new credential's record and, in the same transaction, the credential if it is
    /// discoverable. Returns the record's key.
    pub(crate) fn add_record(
        &mut self,
        record: &Record,
        credential: Option<&Discoverable>,
    ) -> CtapResult<usize> {
        if credential.is_none() && record.suite.params().has_backup() {
            return self.add_evictable(record);
        }
        self.add_pinned(record, credential)
    }

    /// Saves the first record of a credential that had lost its own. Such a credential has a
    /// backup, so on a full key even a discoverable one can make do with an evictable record.
    pub(crate) fn revive_record(&mut self, record: &Record) -> CtapResult<usize> {
        if record.label.is_discoverable() {
            match self.add_pinned(record, None) {
                Err(Ctap2StatusCode::CTAP2_ERR_KEY_STORE_FULL) => {}
                result => return result,
            }
        }
        self.add_evictable(record)
    }

    /// Overwrites the record at `key`, in one write. The headroom guarantees the space.
    pub(crate) fn replace_record(&mut self, key: usize, record: &Record) -> CtapResult<()> {
        let value = record.encode(key);
        // A record grows when it first names a run. Many such would use up the headroom.
        if cfg!(feature = "hash-suite") && record.saved.lineage != Lineage::default() {
            let held = self.read(key)?.map_or(0, |old| old.len());
            if value.len() > held {
                self.make_room(Class::Pinned, words(value.len() - held))?;
            }
        }
        self.apply(&[Update::Insert { key, value: &value }])
    }

    /// Gives up every position, for a store that was copied or restored.
    pub(crate) fn lose_positions(&mut self) -> CtapResult<()> {
        let mut keys = self.keys_in(RECORDS)?.into_iter();
        keys.try_for_each(|key| self.lose_position(key))
    }

    /// A pure credential keeps a frozen record, so that its owner can see what became of it.
    pub(super) fn lose_position(&mut self, key: usize) -> CtapResult<()> {
        match self.record_at(key)?.map(|found| found.record) {
            Some(mut record) if !record.suite.params().has_backup() => {
                record.saved.state = record.saved.state.frozen();
                self.replace_record(key, &record)
            }
            _ => self.remove_record(key),
        }
    }

    /// Makes each version 1 record forget its run, so that it starts an epoch at its next use.
    /// Otherwise it would stay in its epoch, on the backup tier.
    pub(crate) fn disclaim_epochs(&mut self) -> CtapResult<()> {
        for key in self.keys_in(RECORDS)? {
            if let Some(Found { mut record, .. }) = self.record_at(key)?
                && !record.suite.params().has_hash_backup()
            {
                record.saved = record.saved.state.into();
                self.replace_record(key, &record)?;
            }
        }
        Ok(())
    }

    pub(crate) fn remove_record(&mut self, key: usize) -> CtapResult<()> {
        self.apply(&self.record_removal(key)?)
    }

    /// The updates that remove the record at `key` and its deep cache.
    pub(super) fn record_removal(&self, key: usize) -> CtapResult<Vec<Update<'static>>> {
        let mut updates = self.cache_removal(key)?;
        updates.push(Update::Remove { key });
        Ok(updates)
    }

    fn add_pinned(
        &mut self,
        record: &Record,
        credential: Option<&Discoverable>,
    ) -> CtapResult<usize> {
        let key = self.free_key(PINNED, &record.id)?;
        let value = record.encode(key);
        let insert = Update::Insert { key, value: &value };
        match credential {
            Some(credential) => self.put_discoverable(credential, Some(insert))?,
            None => {
                self.admit(words(value.len()), 0)?;
                self.apply(&[insert])?;
            }
        }
        Ok(key)
    }

    fn add_evictable(&mut self, record: &Record) -> CtapResult<usize> {
        // The table is at most a quarter full, so a window of 64 keys has a free one.
        let key = self.free_key(EVICTABLE, &record.id)?;
        let value = record.encode(key);
        self.make_room(Class::Evictable, words(value.len()))?;
        self.apply(&[Update::Insert { key, value: &value }])?;
        Ok(key)
    }

    fn free_key(&self, table: Range<usize>, id: &RecordId) -> CtapResult<usize> {
        let taken = self.keys_in(table.clone())?;
        (0..WINDOW)
            .map(|step| table.start + (home(id) + step) % TABLE_LEN)
            .find(|key| taken.binary_search(key).is_err())
            .ok_or(Ctap2StatusCode::CTAP2_ERR_KEY_STORE_FULL)
    }
}

fn home(id: &RecordId) -> usize {
    usize::from(u16::from_be_bytes([id[0], id[1]])) % TABLE_LEN
}
