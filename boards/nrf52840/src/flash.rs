//! The store's flash, as pages.

use alloc::borrow::Cow;

use embassy_nrf::nvmc::{Nvmc, PAGE_SIZE};
use embassy_nrf::{Peri, peripherals::NVMC};
use embedded_storage::nor_flash::NorFlash;
use pqsk_ctap::{Storage, StorageError, StorageIndex, StorageResult};

use crate::chip::{self, STORE, Stop, halt};

const WORD_SIZE: usize = 4;

pub(crate) struct Flash(Nvmc<'static>);

impl Flash {
    pub(crate) fn new(controller: Peri<'static, NVMC>) -> Self {
        Self(Nvmc::new(controller))
    }

    pub(crate) fn content(&self) -> &[u8] {
        chip::store(&self.0)
    }
}

/// Erases a store that the core could not open.
pub(crate) fn erase_store() {
    let erased = chip::reclaim_flash().erase(STORE.start as u32, STORE.end as u32);
    erased.unwrap_or_else(|_| halt(Stop::Flash));
}

/// The limits are those of Nordic's product specification, as in Tock's driver. The store's
/// format depends on them.
impl Storage for Flash {
    fn word_size(&self) -> usize {
        WORD_SIZE
    }

    fn page_size(&self) -> usize {
        PAGE_SIZE
    }

    fn num_pages(&self) -> usize {
        STORE.len() / PAGE_SIZE
    }

    fn max_word_writes(&self) -> usize {
        2
    }

    fn max_page_erases(&self) -> usize {
        10_000
    }

    fn read_slice(&self, index: StorageIndex, length: usize) -> StorageResult<Cow<'_, [u8]>> {
        let range = index.range(length, self)?;
        Ok(Cow::Borrowed(&self.content()[range]))
    }

    fn write_slice(&mut self, index: StorageIndex, value: &[u8]) -> StorageResult<()> {
        if !(index.byte | value.len()).is_multiple_of(WORD_SIZE) {
            return Err(StorageError::NotAligned);
        }
        let offsets = index.range(value.len(), self)?.step_by(WORD_SIZE);
        for (offset, word) in offsets.zip(value.chunks_exact(WORD_SIZE)) {
            // A write that clears no bit would still be one of the word's two.
            let old = &self.content()[offset..];
            if old.iter().zip(word).any(|(old, new)| old & !new != 0) {
                let written = self.0.write((STORE.start + offset) as u32, word);
                written.map_err(|_| StorageError::CustomError)?;
            }
        }
        Ok(())
    }

    fn erase_page(&mut self, page: usize) -> StorageResult<()> {
        let range = StorageIndex { page, byte: 0 }.range(PAGE_SIZE, self)?;
        let [from, to] = [range.start, range.end].map(|offset| (STORE.start + offset) as u32);
        let erased = self.0.erase(from, to);
        erased.map_err(|_| StorageError::CustomError)
    }
}
