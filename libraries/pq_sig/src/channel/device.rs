//! What the key's side needs from the device that it runs on.

use alloc::vec::Vec;

use zeroize::Zeroizing;

use crate::storage::Storage;

/// One of the two states that a device keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    /// The state of [`identity`](crate::identity): 1,656 bytes with the default parameters.
    Identity,
    /// The current [`SequentialBatch`](super::SequentialBatch): 1,372 bytes with the defaults.
    Batch,
}

/// A [`Storage`] for each [`Slot`], and randomness.
///
/// The slots may be copied or rolled back, if only [`SequentialBatch`](super::SequentialBatch) uses them.
pub trait Device {
    /// Why the device failed, or cancelled the work.
    type Error;

    /// As [`Storage::load`].
    fn load(&mut self, slot: Slot) -> Result<Option<Zeroizing<Vec<u8>>>, Self::Error>;

    /// As [`Storage::save`]. Forward secrecy needs the old bytes to be destroyed.
    fn save(&mut self, slot: Slot, state: &[u8]) -> Result<(), Self::Error>;

    /// Fills `bytes` from a cryptographic generator.
    fn random(&mut self, bytes: &mut [u8]);

    /// Called before each leaf of a new identity or batch. An error cancels it, and spends nothing.
    fn progress(&mut self) -> Result<(), Self::Error> {
        Ok(())
    }
}

pub(super) struct Stored<'a, D>(pub(super) &'a mut D, pub(super) Slot);

impl<D: Device> Storage for Stored<'_, D> {
    type Error = D::Error;

    fn load(&mut self) -> Result<Option<Zeroizing<Vec<u8>>>, D::Error> {
        self.0.load(self.1)
    }

    fn save(&mut self, state: &[u8]) -> Result<(), D::Error> {
        self.0.save(self.1, state)
    }
}
