//! Who gets the flash when there is not enough.
//!
//! New credentials are refused once pinned data fills three quarters of the capacity. Evictable
//! records and deep caches get up to a quarter each, and give way, caches first, to keep an eighth
//! free. That headroom holds any one transaction, so a full key still signs in and deletes, and it
//! bounds what compaction copies for each word that is written.

use core::ops::Range;

use opensk::api::persist::keys;
use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use wasefire_store::Storage;

use super::{CACHES, EVICTABLE, Flash, PINNED, Record, WORD_LEN, status};

/// A discoverable `sdmss-128` credential with short names, record included. For estimates only.
const DISCOVERABLE_WORDS: usize = 100;
/// What a shallow `sdmss-128` sign-in writes. For estimates only.
const SIGN_IN_WORDS: usize = 56;
/// The longest record, of `sdmss-256-pure` with the longest label, rounded up.
const MAX_RECORD_WORDS: usize = 140;

/// What an entry of `len` bytes takes of the capacity.
pub(super) fn words(len: usize) -> usize {
    1 + len.div_ceil(WORD_LEN)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Pinned,
    Evictable,
    Cache,
}

/// How full and how worn the flash is.
pub(crate) struct Space {
    pub(crate) pinned_limit_bytes: usize,
    pub(crate) pinned_free_bytes: usize,
    pub(crate) pinned_records: usize,
    pub(crate) evictable_records: usize,
    pub(crate) discoverable_left: usize,
    pub(crate) life_left_thousandths: u64,
    pub(crate) sign_ins_left: u64,
}

/// Words by class, and some counts.
#[derive(Default)]
pub(super) struct Usage {
    pub(super) pinned: usize,
    evictable: usize,
    caches: usize,
    pinned_records: usize,
    evictable_records: usize,
    discoverable: usize,
}

impl Usage {
    fn total(&self) -> usize {
        self.pinned + self.evictable + self.caches
    }
}

impl<S: Storage> Flash<S> {
    pub(crate) fn space(&self) -> CtapResult<Space> {
        let usage = self.usage()?;
        let free = self.pinned_limit().saturating_sub(usage.pinned);
        let life = self.store.lifetime().map_err(status)?;
        // Anyone may ask, so wear is reported too coarsely to count the owner's sign-ins.
        let thousandths = (life.remaining() as u64 * 1000).div_ceil(life.total() as u64);
        let words_left = life.total() as u64 * thousandths / 1000;
        // Compaction copies the live part of each page, so only the free part takes new words.
        let new_words = words_left * (self.capacity - usage.total()) as u64 / self.capacity as u64;
        Ok(Space {
            pinned_limit_bytes: self.pinned_limit() * WORD_LEN,
            pinned_free_bytes: free * WORD_LEN,
            pinned_records: usage.pinned_records,
            evictable_records: usage.evictable_records,
            discoverable_left: (free / DISCOVERABLE_WORDS)
                .min(self.max_discoverable().saturating_sub(usage.discoverable)),
            life_left_thousandths: thousandths,
            sign_ins_left: new_words / SIGN_IN_WORDS as u64,
        })
    }

    /// One less than fit, which leaves room for the master keys and the PIN.
    pub(crate) fn max_discoverable(&self) -> usize {
        (self.pinned_limit() / DISCOVERABLE_WORDS - 1).min(keys::CREDENTIALS.len())
    }

    /// Compacts a page now if the next sign-in might have to.
    pub(crate) fn compact_ahead(&mut self) -> CtapResult<()> {
        self.write(|store| store.prepare(MAX_RECORD_WORDS))
    }

    /// Makes room for a credential of `added` words that replaces `freed` ones, or refuses it.
    pub(super) fn admit(&mut self, added: usize, freed: usize) -> CtapResult<()> {
        if added > freed && self.usage()?.pinned + added - freed > self.pinned_limit() {
            return Err(Ctap2StatusCode::CTAP2_ERR_KEY_STORE_FULL);
        }
        self.make_room(Class::Pinned, added.saturating_sub(freed))?;
        Ok(())
    }

    /// Evicts until `added` more words of `class` are within its share and leave the headroom.
    /// Returns whether that was possible.
    pub(super) fn make_room(&mut self, class: Class, added: usize) -> CtapResult<bool> {
        let (share, limit) = (self.capacity / 4, self.capacity - self.capacity / 8);
        loop {
            let usage = self.usage()?;
            let crowded = usage.total() + added > limit;
            let evicted = match class {
                Class::Cache if usage.total() - usage.caches + added > limit => false,
                Class::Cache if crowded || usage.caches + added > share => self.evict_cache()?,
                Class::Evictable if usage.evictable + added > share => self.evict_record()?,
                _ if crowded => self.evict_cache()? || self.evict_record()?,
                _ => return Ok(true),
            };
            if !evicted {
                return Ok(false);
            }
        }
    }

    /// The key in `range` whose value has the least `stamp`.
    pub(super) fn oldest(
        &self,
        range: Range<usize>,
        stamp: impl Fn(usize, &[u8]) -> u32,
    ) -> CtapResult<Option<usize>> {
        let mut oldest = None;
        for entry in self.values(move |key| range.contains(&key))? {
            let (key, value) = entry?;
            let candidate = (stamp(key, &value), key);
            oldest = Some(oldest.map_or(candidate, |oldest| candidate.min(oldest)));
        }
        Ok(oldest.map(|(_, key)| key))
    }

    fn evict_record(&mut self) -> CtapResult<bool> {
        let oldest = self.oldest(EVICTABLE, |_, value| Record::peek_stamp(value).unwrap_or(0))?;
        if let Some(key) = oldest {
            self.remove_record(key)?;
        }
        Ok(oldest.is_some())
    }

    pub(super) fn pinned_limit(&self) -> usize {
        self.capacity - self.capacity / 4
    }

    pub(super) fn usage(&self) -> CtapResult<Usage> {
        let mut usage = Usage::default();
        for entry in self.entries(|_| true)? {
            let entry = entry?;
            let key = entry.get_key();
            let size = words(entry.get_length(&self.store).map_err(status)?);
            if CACHES.contains(&key) {
                usage.caches += size;
            } else if EVICTABLE.contains(&key) {
                usage.evictable += size;
                usage.evictable_records += 1;
            } else {
                usage.pinned += size;
                usage.pinned_records += usize::from(PINNED.contains(&key));
                usage.discoverable += usize::from(keys::CREDENTIALS.contains(&key));
            }
        }
        Ok(usage)
    }
}
