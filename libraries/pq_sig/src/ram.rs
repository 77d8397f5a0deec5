//! The device in memory that tests, fuzzers and benchmarks share. This is not a stable interface.

use alloc::vec::Vec;
use core::convert::Infallible;

use zeroize::Zeroizing;

#[cfg(feature = "channel")]
use crate::channel::{self, Slot};
use crate::{Cache, Device, Run, Saved, ticket};

/// What a device holds, and its random number generator. It never fails.
///
/// It holds a credential's state, the channel's two slots, or tickets in order.
#[derive(Clone, Copy)]
pub struct Ram<T = Option<Saved>>(pub T, pub fn(&mut [u8]));

impl<T> Ram<T> {
    /// A device whose "random" bytes are always the same, so that its keys are worthless.
    pub fn new(held: T) -> Self {
        Self(held, |bytes| bytes.fill(2))
    }
}

impl Ram<Vec<Vec<u8>>> {
    /// A key that has been given `bundle`.
    pub fn holding(bundle: &ticket::Bundle) -> Self {
        Self::new(bundle.tickets().map(|(_, bytes)| bytes.to_vec()).collect())
    }
}

impl Device for Ram {
    type Error = Infallible;

    fn load(&mut self) -> Result<Option<Saved>, Infallible> {
        Ok(self.0)
    }

    fn save(&mut self, saved: &Saved, _: &Cache) -> Result<(), Infallible> {
        self.0 = Some(*saved);
        Ok(())
    }

    fn run(&mut self) -> Run {
        Run::Endless
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.1(bytes);
    }
}

#[cfg(feature = "channel")]
impl channel::Device for Ram<[Option<Vec<u8>>; 2]> {
    type Error = Infallible;

    fn load(&mut self, slot: Slot) -> Result<Option<Zeroizing<Vec<u8>>>, Infallible> {
        crate::Storage::load(&mut self.0[slot as usize])
    }

    fn save(&mut self, slot: Slot, state: &[u8]) -> Result<(), Infallible> {
        crate::Storage::save(&mut self.0[slot as usize], state)
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.1(bytes);
    }
}

impl ticket::Device for Ram<Vec<Vec<u8>>> {
    type Error = Infallible;

    fn lowest(&mut self) -> Result<Option<Zeroizing<Vec<u8>>>, Infallible> {
        Ok(self.0.first().cloned().map(Zeroizing::new))
    }

    fn delete(&mut self, number: u32) -> Result<(), Infallible> {
        self.0.retain(|ticket| !has_number(ticket, number));
        Ok(())
    }

    fn holds(&mut self, number: u32) -> Result<bool, Infallible> {
        Ok(self.0.iter().any(|ticket| has_number(ticket, number)))
    }
}

fn has_number(ticket: &[u8], number: u32) -> bool {
    ticket.starts_with(&number.to_be_bytes())
}
