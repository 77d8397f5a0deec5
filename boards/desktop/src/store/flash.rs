//! An image in memory that behaves as NOR flash.

use std::borrow::Cow;
use std::cell::RefCell;
use std::rc::Rc;

use pqsk_ctap::{Storage, StorageIndex, StorageResult};
use zeroize::Zeroizing;

use super::format::PAGE_LEN;

pub(super) const ERASED: u8 = 0xFF;

pub(crate) struct Flash {
    image: Rc<RefCell<dyn AsMut<[u8]>>>,
    pages: usize,
}

impl Flash {
    /// The core never hands its flash back, so the caller keeps a share of the image.
    pub(crate) fn new(image: Rc<RefCell<dyn AsMut<[u8]>>>) -> Self {
        let pages = image.borrow_mut().as_mut().len() / PAGE_LEN;
        Self { image, pages }
    }

    /// For looking only: the core repairs whatever flash it opens.
    pub(super) fn copy_of(image: &[u8]) -> Self {
        Self::new(Rc::new(RefCell::new(Zeroizing::new(image.to_vec()))))
    }
}

impl Storage for Flash {
    fn word_size(&self) -> usize {
        4
    }

    fn page_size(&self) -> usize {
        PAGE_LEN
    }

    fn num_pages(&self) -> usize {
        self.pages
    }

    fn max_word_writes(&self) -> usize {
        2
    }

    fn max_page_erases(&self) -> usize {
        // The most that the flash's own format can count.
        u16::MAX.into()
    }

    fn read_slice(&self, index: StorageIndex, length: usize) -> StorageResult<Cow<'_, [u8]>> {
        let range = index.range(length, self)?;
        Ok(self.image.borrow_mut().as_mut()[range].to_vec().into())
    }

    fn write_slice(&mut self, index: StorageIndex, value: &[u8]) -> StorageResult<()> {
        let range = index.range(value.len(), self)?;
        for (cell, byte) in self.image.borrow_mut().as_mut()[range]
            .iter_mut()
            .zip(value)
        {
            *cell &= byte;
        }
        Ok(())
    }

    fn erase_page(&mut self, page: usize) -> StorageResult<()> {
        let range = StorageIndex { page, byte: 0 }.range(PAGE_LEN, self)?;
        self.image.borrow_mut().as_mut()[range].fill(ERASED);
        Ok(())
    }
}
