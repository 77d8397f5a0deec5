//! Moves a store, once, to other flash of the same chip, which may be smaller.
//!
//! The new store's value `MOVE` says how far that has come, so a power cut at any point leaves
//! exactly one store that counts.

use opensk::api::persist::keys;
use opensk::ctap::status_code::CtapResult;
use wasefire_store::{Storage, StorageIndex, StorageResult};
use zeroize::Zeroizing;

use super::space::{Class, words};
use super::{CACHES, EVICTABLE, Flash, MOVE, OpenError, PAGE_LEN, RECORDS, Record, Update};
use crate::board::Fault;

const COPIED: &[u8] = &[1];
const ERASED: &[u8] = &[2];

/// The flash that holds the store after [`relocate`].
pub enum Location<S> {
    /// The store has moved, now or before, and the old flash was erased.
    New(S),
    /// Its credentials do not fit the new flash, so it is still whole in the old.
    Old(S),
}

/// Moves the store in `old`, if there is one, to `new`. A copy of it that later appears in `old`
/// never counts, and is erased.
pub fn relocate<S: Storage>(mut old: S, new: S) -> Result<Location<S>, OpenError> {
    let mut to = Flash::open(new)?;
    let failed = |_| OpenError::Fault(Fault::Flash);
    let mut stage = to.read(MOVE).map_err(failed)?;
    if stage.as_deref() == Some(ERASED) && !is_blank(&old) {
        // Whatever is not a copy of this store stays as it is.
        let copy = Flash::open(old).ok().filter(|copy| copy.is_copy_of(&to));
        let Some(copy) = copy else {
            return Ok(Location::New(to.into_storage()));
        };
        to.disown_leaves_of(&copy).map_err(failed)?;
        to.set_stage(COPIED).map_err(failed)?;
        (old, stage) = (copy.into_storage(), Some(COPIED.to_vec()));
    } else if stage.is_none() {
        let from = match Flash::open(old) {
            Err(OpenError::Damaged) => {
                // Another program left that, so it is not ours to erase.
                to.set_stage(ERASED).map_err(failed)?;
                return Ok(Location::New(to.into_storage()));
            }
            from => from?,
        };
        if !from.fits(&to).map_err(failed)? {
            return Ok(Location::Old(from.into_storage()));
        }
        from.copy_to(&mut to).map_err(failed)?;
        (old, stage) = (from.into_storage(), Some(COPIED.to_vec()));
    }
    if stage.as_deref() == Some(COPIED) {
        erase(&mut old).map_err(|_| Fault::Flash)?;
        to.set_stage(ERASED).map_err(failed)?;
    }
    Ok(Location::New(to.into_storage()))
}

fn erase(flash: &mut impl Storage) -> StorageResult<()> {
    for page in 0..flash.num_pages() {
        if !is_page_blank(flash, page) {
            flash.erase_page(page)?;
        }
    }
    Ok(())
}

fn is_blank(flash: &impl Storage) -> bool {
    (0..flash.num_pages()).all(|page| is_page_blank(flash, page))
}

fn is_page_blank(flash: &impl Storage, page: usize) -> bool {
    let content = flash.read_slice(StorageIndex { page, byte: 0 }, PAGE_LEN);
    content.is_ok_and(|content| content.iter().all(|&byte| byte == 0xff))
}

impl<S: Storage> Flash<S> {
    fn is_copy_of(&self, other: &Self) -> bool {
        let master_keys = |flash: &Self| flash.read(keys::KEY_STORE).ok()?.map(Zeroizing::new);
        master_keys(self).is_some_and(|ours| Some(ours) == master_keys(other))
    }

    /// An earlier release may have come back with `copy`, and signed from it. So each position is
    /// given up unless the copy's is in the same epoch, and no further on. The identity and the
    /// tickets go, as they do from any restored store.
    fn disown_leaves_of(&mut self, copy: &Self) -> CtapResult<()> {
        self.discard_slots()?;
        #[cfg(feature = "tickets")]
        self.discard_tickets()?;
        for entry in copy.values(|key| RECORDS.contains(&key))? {
            let (key, value) = entry?;
            if let Some(copied) = Record::decode(key, &value)
                && let Some(found) = self.find_record(&copied.id)?
            {
                let [theirs, ours] = [&copied, &found.record].map(|r| r.saved.state.position());
                if theirs.epoch != ours.epoch
                    || theirs.shallow > ours.shallow
                    || theirs.deep > ours.deep
                {
                    self.lose_position(found.key)?;
                }
            }
        }
        Ok(())
    }

    fn fits(&self, other: &Self) -> CtapResult<bool> {
        Ok(self.usage()?.pinned <= other.pinned_limit()
            && self.keys_in(keys::CREDENTIALS)?.len() <= other.max_discoverable())
    }

    /// Leaves out the deep caches, and the oldest evictable records if they exceed their share.
    fn copy_to(&self, to: &mut Self) -> CtapResult<()> {
        // An earlier copy may have been cut short.
        to.write(|store| store.clear(0))?;
        // A store that has waited to move ran among snapshots, so the epochs of that time end.
        let has_waited = self.lasting_run()?.is_some();
        for entry in self.values(|key| !CACHES.contains(&key))? {
            let (key, value) = entry?;
            let mut value = Zeroizing::new(value);
            let record = RECORDS.contains(&key).then(|| Record::decode(key, &value));
            if let Some(mut record) = record.flatten() {
                if has_waited && record.suite.params().has_backup() {
                    continue;
                }
                // A stamp must not exceed the length of its store's log.
                record.stamp = to.next_stamp();
                *value = record.encode(key);
            }
            let class = match EVICTABLE.contains(&key) {
                true => Class::Evictable,
                false => Class::Pinned,
            };
            to.make_room(class, words(value.len()))?;
            to.apply(&[Update::Insert { key, value: &value }])?;
        }
        to.set_stage(COPIED)
    }

    fn set_stage(&mut self, value: &[u8]) -> CtapResult<()> {
        self.apply(&[Update::Insert { key: MOVE, value }])
    }

    fn into_storage(self) -> S {
        self.store.extract_storage().storage
    }
}
