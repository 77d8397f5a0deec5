//! The key's flash: OpenSK's values and sd-MSS positions in one transactional store.
//!
//! | Keys | Hold | A reset |
//! |---|---|---|
//! | 1 to 4 | OpenSK's attestation key, certificate and AAGUID | keeps them |
//! | 5 to 12 | the identity and the batch of the channel | keeps them |
//! | 13 | the lasting run of a store in a file | keeps it |
//! | 14 to 17 | nothing yet | keeps them |
//! | 18 | how far a move to this flash has come | keeps it |
//! | 19 | the version of the format | keeps it |
//! | 21 to 99 | attestation tickets | keeps them |
//! | 100 to 999 | deep caches | erases them |
//! | 1700 to 2047 | OpenSK's discoverable credentials, large blobs, PIN and master keys | erases them |
//! | 2048 to 3071 | pinned records | erases them |
//! | 3072 to 4095 | evictable records | erases them |

pub mod archive;
mod caches;
mod persist;
mod positions;
mod record;
mod relocate;
mod slots;
mod space;
#[cfg(feature = "tickets")]
mod tickets;

use alloc::borrow::Cow;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering};

use opensk::api::persist::Persist;
use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use wasefire_store::{
    Storage, StorageIndex, StorageResult, Store, StoreError, StoreHandle, StoreResult, StoreUpdate,
};

use self::persist::record_id_of;
pub(crate) use self::persist::{Discoverable, decode_credential};
pub(crate) use self::positions::Found;
use self::record::{LATEST_VERSION, Unsealed, seal, unseal};
pub(crate) use self::record::{Label, Record, VERSION};
pub use self::relocate::{Location, relocate};
#[cfg(feature = "tickets")]
pub(crate) use self::tickets::Drawer;
use crate::board::Fault;

const SLOTS: Range<usize> = 5..13;
const LASTING_RUN: usize = 13;
const MOVE: usize = 18;
const FORMAT: usize = 19;
/// The last keys that a reset keeps. Of OpenSK's, only 20 is among them, and we never write it.
const TICKETS: Range<usize> = 21..100;
const CACHES: Range<usize> = 100..1000;
const PINNED: Range<usize> = 2048..3072;
const EVICTABLE: Range<usize> = 3072..4096;
pub(crate) const RECORDS: Range<usize> = PINNED.start..EVICTABLE.end;

const WORD_LEN: usize = 4;
const PAGE_LEN: usize = 4096;
const MIN_PAGES: usize = 8;
/// More than any damage needs. A worn bit that cannot be wiped would otherwise be repaired for ever.
const MAX_REPAIRS: usize = 64;
pub(crate) const MAX_VALUE_LEN: usize = 1023;

type Update<'a> = StoreUpdate<&'a [u8]>;

/// Why a key could not start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// A later release wrote the store.
    #[error("the store has format {found}, and this release reads up to {supported}: upgrade pqsk")]
    Newer {
        /// The store's version.
        found: u8,
        /// The latest version that this release reads.
        supported: u8,
    },
    /// The flash holds something that no power cut explains.
    #[error("the store is damaged, or is not a pqsk store")]
    Damaged,
    /// The board's flash has a shape that the store cannot use.
    #[error("the flash must be 8 to 64 pages of 4 KiB, in 4-byte words that can be written twice")]
    Geometry,
    /// The board failed.
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl From<StoreError> for OpenError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::InvalidArgument => Self::Geometry,
            StoreError::InvalidStorage => Self::Damaged,
            _ => Self::Fault(Fault::Flash),
        }
    }
}

pub(crate) struct Flash<S: Storage> {
    store: Store<Watched<S>>,
    changed: Arc<AtomicBool>,
    /// A write failed, so only a recovery can say what the store holds.
    failed: bool,
    /// In words.
    capacity: usize,
    /// Orders writes by age. It restarts from the length of the store's log, which is never less.
    stamp: u32,
    /// A new post-quantum credential that OpenSK takes for written, until its key is ready.
    pub(crate) held: Option<Discoverable>,
    /// Whether to show OpenSK a sensor, for a request of our own whose user is verified already.
    #[cfg(feature = "desktop")]
    pub(crate) vouching: bool,
}

impl<S: Storage> Flash<S> {
    /// Opens the store, finishing or undoing whatever a power cut interrupted.
    pub(crate) fn open(storage: S) -> Result<Self, OpenError> {
        if storage.page_size() != PAGE_LEN || storage.num_pages() < MIN_PAGES {
            return Err(OpenError::Geometry);
        }
        let changed = Arc::new(AtomicBool::new(false));
        let watched = Watched {
            storage,
            changed: Arc::clone(&changed),
        };
        let mut store = Store::new(watched).map_err(|(error, _)| error)?;
        // Recovery takes a damaged entry for the end of the log, and hides all later entries until
        // the next start. Each pass repairs one, so go on until a pass changes nothing.
        let repaired = changed.load(Ordering::Relaxed);
        let mut passes = 0..MAX_REPAIRS;
        while changed.swap(false, Ordering::Relaxed) {
            passes.next().ok_or(OpenError::Damaged)?;
            store.recover()?;
        }
        changed.store(repaired, Ordering::Relaxed);

        let mut flash = Self {
            capacity: store.capacity()?.total(),
            stamp: store.lifetime()?.used() as u32,
            store,
            changed,
            failed: false,
            held: None,
            #[cfg(feature = "desktop")]
            vouching: false,
        };
        flash.check_version()?;
        flash.remove_damage().map_err(|_| Fault::Flash)?;
        Ok(flash)
    }

    /// Whether the flash has changed since this was last asked.
    pub(crate) fn take_changed(&mut self) -> bool {
        self.changed.swap(false, Ordering::Relaxed)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed
    }

    /// The name of the run that outlasts restarts. It is empty if there is none just now.
    pub(crate) fn lasting_run(&self) -> CtapResult<Option<Vec<u8>>> {
        self.read(LASTING_RUN)
    }

    pub(crate) fn set_lasting_run(&mut self, value: &[u8]) -> CtapResult<()> {
        let key = LASTING_RUN;
        self.apply(&[Update::Insert { key, value }])
    }

    /// Refuses a newer store, and marks any other as this version's.
    fn check_version(&mut self) -> Result<(), OpenError> {
        let mut is_marked = false;
        for entry in self.store.iter()? {
            let entry = entry?;
            let key = entry.get_key();
            if key == FORMAT || RECORDS.contains(&key) {
                match unseal(key, &entry.get_value(&self.store)?) {
                    Unsealed::Newer(found) => {
                        return Err(OpenError::Newer {
                            found,
                            supported: LATEST_VERSION,
                        });
                    }
                    Unsealed::Intact { .. } => is_marked |= key == FORMAT,
                    Unsealed::Damaged => {}
                }
            }
        }
        if !is_marked {
            self.store
                .insert(FORMAT, &seal(FORMAT, VERSION, &[], &[]))?;
        }
        Ok(())
    }

    /// Removes damaged credentials and records, and the records of credentials that are gone. One
    /// credential that OpenSK cannot parse would make it refuse all the others.
    fn remove_damage(&mut self) -> CtapResult<()> {
        let (mut owners, mut unreadable, mut useless) = (Vec::new(), Vec::new(), Vec::new());
        for entry in self.iter_credentials()? {
            let (key, value) = entry?;
            match decode_credential(value) {
                Some(credential) => owners.extend(record_id_of(credential)),
                None => unreadable.push(key),
            }
        }
        for entry in self.values(|key| RECORDS.contains(&key))? {
            let (key, value) = entry?;
            let is_orphan = |r: Record| r.label.is_discoverable() && !owners.contains(&r.id);
            if Record::decode(key, &value).is_none_or(is_orphan) {
                useless.push(key);
            }
        }
        unreadable
            .into_iter()
            .try_for_each(|key| self.remove(key))?;
        useless
            .into_iter()
            .try_for_each(|key| self.remove_record(key))
    }

    /// The entries whose keys are `wanted`, in no order. Reading their values costs extra.
    fn entries<'a>(
        &'a self,
        wanted: impl Fn(usize) -> bool + 'a,
    ) -> CtapResult<impl Iterator<Item = CtapResult<StoreHandle>> + 'a> {
        Ok(self
            .usable()?
            .iter()
            .map_err(status)?
            .filter_map(move |entry| match entry {
                Ok(entry) => wanted(entry.get_key()).then_some(Ok(entry)),
                Err(error) => Some(Err(status(error))),
            }))
    }

    /// The keys and values of the entries whose keys are `wanted`, in no order.
    fn values<'a>(
        &'a self,
        wanted: impl Fn(usize) -> bool + 'a,
    ) -> CtapResult<impl Iterator<Item = CtapResult<(usize, Vec<u8>)>> + 'a> {
        Ok(self.entries(wanted)?.map(|entry| {
            let entry = entry?;
            Ok((
                entry.get_key(),
                entry.get_value(&self.store).map_err(status)?,
            ))
        }))
    }

    /// The keys in `range` that hold a value, in order.
    pub(crate) fn keys_in(&self, range: Range<usize>) -> CtapResult<Vec<usize>> {
        let entries = self.entries(move |key| range.contains(&key))?;
        let mut keys = entries
            .map(|entry| Ok(entry?.get_key()))
            .collect::<CtapResult<Vec<_>>>()?;
        keys.sort_unstable();
        Ok(keys)
    }

    fn read(&self, key: usize) -> CtapResult<Option<Vec<u8>>> {
        self.usable()?.find(key).map_err(status)
    }

    /// Applies all of `updates` or, after a power cut, perhaps none.
    fn apply(&mut self, updates: &[Update<'_>]) -> CtapResult<()> {
        self.write(|store| store.transaction(updates))
    }

    fn write(
        &mut self,
        operation: impl FnOnce(&mut Store<Watched<S>>) -> StoreResult<()>,
    ) -> CtapResult<()> {
        self.usable()?;
        operation(&mut self.store).map_err(|error| {
            self.failed = matches!(error, StoreError::StorageError | StoreError::InvalidStorage);
            status(error)
        })
    }

    fn usable(&self) -> CtapResult<&Store<Watched<S>>> {
        if self.failed {
            return Err(Ctap2StatusCode::CTAP2_ERR_VENDOR_HARDWARE_FAILURE);
        }
        Ok(&self.store)
    }

    pub(crate) fn next_stamp(&mut self) -> u32 {
        self.stamp += 1;
        self.stamp
    }
}

fn status(error: StoreError) -> Ctap2StatusCode {
    match error {
        StoreError::NoCapacity | StoreError::NoLifetime => {
            Ctap2StatusCode::CTAP2_ERR_KEY_STORE_FULL
        }
        StoreError::InvalidArgument => Ctap2StatusCode::CTAP2_ERR_LIMIT_EXCEEDED,
        StoreError::StorageError | StoreError::InvalidStorage => {
            Ctap2StatusCode::CTAP2_ERR_VENDOR_HARDWARE_FAILURE
        }
    }
}

/// A board's flash that notes when it is changed, since the store never lends it back.
struct Watched<S> {
    storage: S,
    changed: Arc<AtomicBool>,
}

impl<S: Storage> Storage for Watched<S> {
    fn word_size(&self) -> usize {
        self.storage.word_size()
    }

    fn page_size(&self) -> usize {
        self.storage.page_size()
    }

    fn num_pages(&self) -> usize {
        self.storage.num_pages()
    }

    fn max_word_writes(&self) -> usize {
        self.storage.max_word_writes()
    }

    fn max_page_erases(&self) -> usize {
        self.storage.max_page_erases()
    }

    fn read_slice(&self, index: StorageIndex, length: usize) -> StorageResult<Cow<'_, [u8]>> {
        self.storage.read_slice(index, length)
    }

    fn write_slice(&mut self, index: StorageIndex, value: &[u8]) -> StorageResult<()> {
        self.changed.store(true, Ordering::Relaxed);
        self.storage.write_slice(index, value)
    }

    fn erase_page(&mut self, page: usize) -> StorageResult<()> {
        self.changed.store(true, Ordering::Relaxed);
        self.storage.erase_page(page)
    }
}
