//! The store's flash, as pages.

use alloc::borrow::Cow;

use embassy_nrf::nvmc::PAGE_SIZE;
use embedded_storage::nor_flash::NorFlash;
use pqsk_ctap::{
    Location, OpenError, Snapshots, Storage, StorageError, StorageIndex, StorageResult, relocate,
};

use crate::chip::{Pages, RESERVED, SETTINGS, STORE, Stop, halt};
use crate::usb;

const WORD_SIZE: usize = 4;

/// The store, and whether it may have been put back.
///
/// A UF2 bootloader shows [`STORE`] as a file and lets anyone write it, so there the store moves.
pub(crate) fn open() -> Result<(Pages, Snapshots), OpenError> {
    if !SETTINGS.has_uf2_bootloader() {
        return Ok((Pages::new(STORE), Snapshots::Impossible));
    }
    Ok(match relocate(Pages::new(STORE), Pages::new(RESERVED))? {
        Location::New(pages) => (pages, Snapshots::Impossible),
        Location::Old(pages) => (pages, Snapshots::Disk),
    })
}

/// Erases a store that the core could not open, and has dropped.
pub(crate) fn erase_store() {
    let mut pages = Pages::new(match SETTINGS.has_uf2_bootloader() {
        true => RESERVED,
        false => STORE,
    });
    let erased = (0..pages.num_pages()).try_for_each(|page| pages.erase_page(page));
    erased.unwrap_or_else(|_| halt(Stop::Flash));
}

/// The limits are those of Nordic's product specification, as in Tock's driver. The store's
/// format depends on them.
impl Storage for Pages {
    fn word_size(&self) -> usize {
        WORD_SIZE
    }

    fn page_size(&self) -> usize {
        PAGE_SIZE
    }

    fn num_pages(&self) -> usize {
        self.content().len() / PAGE_SIZE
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
                let written = self.controller.write(self.address(offset), word);
                written.map_err(|_| StorageError::CustomError)?;
            }
        }
        Ok(())
    }

    fn erase_page(&mut self, page: usize) -> StorageResult<()> {
        let range = StorageIndex { page, byte: 0 }.range(PAGE_SIZE, self)?;
        let [from, to] = [range.start, range.end].map(|offset| self.address(offset));
        // The processor stands still for up to 85 ms.
        usb::hasten_keepalive();
        let erased = self.controller.erase(from, to);
        erased.map_err(|_| StorageError::CustomError)
    }
}
