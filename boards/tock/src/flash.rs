//! The store's flash, as pages.

use alloc::borrow::Cow;

use pqsk_ctap::{Storage, StorageError, StorageIndex, StorageResult};

use crate::tock::{Driver, Region};

const INFO: usize = 1;

pub(crate) struct Flash {
    region: Region,
    word_size: usize,
    page_size: usize,
    max_word_writes: usize,
    max_page_erases: usize,
}

impl Flash {
    /// Call this on OpenSK's kernel only: upstream Tock gives the driver's number to another.
    pub(crate) fn take() -> Option<Self> {
        let info = |item| Driver::Flash.command(INFO, item, 0).ok();
        Some(Self {
            region: Region::take()?,
            word_size: info(0)?,
            page_size: info(1)?,
            max_word_writes: info(2)?,
            max_page_erases: info(3)?,
        })
    }

    pub(crate) fn content(&self) -> &[u8] {
        self.region.bytes()
    }
}

impl Storage for Flash {
    fn word_size(&self) -> usize {
        self.word_size
    }

    fn page_size(&self) -> usize {
        self.page_size
    }

    fn num_pages(&self) -> usize {
        self.region.bytes().len() / self.page_size
    }

    fn max_word_writes(&self) -> usize {
        self.max_word_writes
    }

    fn max_page_erases(&self) -> usize {
        self.max_page_erases
    }

    fn read_slice(&self, index: StorageIndex, length: usize) -> StorageResult<Cow<'_, [u8]>> {
        let range = index.range(length, self)?;
        Ok(Cow::Borrowed(&self.region.bytes()[range]))
    }

    fn write_slice(&mut self, index: StorageIndex, value: &[u8]) -> StorageResult<()> {
        // After one misaligned write the driver would answer "busy" for ever.
        if !(index.byte | value.len()).is_multiple_of(self.word_size) {
            return Err(StorageError::NotAligned);
        }
        let range = index.range(value.len(), self)?;
        if range.is_empty() {
            return Ok(());
        }
        let written = self.region.write(range.start, value);
        written.map_err(|_| StorageError::CustomError)
    }

    fn erase_page(&mut self, page: usize) -> StorageResult<()> {
        let range = StorageIndex { page, byte: 0 }.range(self.page_size, self)?;
        let erased = self.region.erase(range.start, self.page_size);
        erased.map_err(|_| StorageError::CustomError)
    }
}
