//! The identity and the batch of the channel. Each is longer than a value, so it takes several.

use alloc::vec::Vec;
use core::ops::Range;

use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use pq_sig::channel::Slot;
use wasefire_store::{Storage, StoreUpdate};
use zeroize::Zeroizing;

use super::space::{Class, words};
use super::{Flash, MAX_VALUE_LEN, SLOTS};

const VALUES_PER_SLOT: usize = 4;

fn keys(slot: Slot) -> Range<usize> {
    let start = match slot {
        Slot::Identity => SLOTS.start,
        Slot::Batch => SLOTS.start + VALUES_PER_SLOT,
    };
    start..start + VALUES_PER_SLOT
}

impl<S: Storage> Flash<S> {
    pub(crate) fn read_slot(&self, slot: Slot) -> CtapResult<Option<Zeroizing<Vec<u8>>>> {
        let mut parts = Zeroizing::new(Vec::new());
        for key in keys(slot) {
            parts.extend(self.read(key)?);
        }
        Ok((!parts.is_empty()).then(|| Zeroizing::new(parts.concat())))
    }

    /// Replaces the slot in one transaction, after which the store has zeroed the old values.
    ///
    /// The slots may use the room that credentials may not, so that a full key can still pair.
    pub(crate) fn write_slot(&mut self, slot: Slot, state: &[u8]) -> CtapResult<()> {
        let mut parts = state.chunks(MAX_VALUE_LEN);
        let old = self.keys_in(keys(slot))?;
        let added = parts.clone().map(|part| words(part.len())).sum();
        if parts.len() > VALUES_PER_SLOT
            || old.is_empty() && !self.make_room(Class::Pinned, added)?
        {
            return Err(Ctap2StatusCode::CTAP2_ERR_KEY_STORE_FULL);
        }
        let updates = keys(slot).filter_map(|key| match parts.next() {
            Some(value) => Some(StoreUpdate::Insert { key, value }),
            None => old.contains(&key).then_some(StoreUpdate::Remove { key }),
        });
        self.apply(&updates.collect::<Vec<_>>())
    }

    /// Destroys the identity and its batch.
    pub(crate) fn discard_slots(&mut self) -> CtapResult<()> {
        let keys = self.keys_in(SLOTS)?.into_iter();
        self.apply(
            &keys
                .map(|key| StoreUpdate::Remove { key })
                .collect::<Vec<_>>(),
        )
    }
}
