//! Work that a [`Signer`] can do before it is needed, in slices of about one leaf each.
//!
//! None of it reaches the device, and none of it decides anything: a signature is made for the
//! position that is committed when the time comes, with whatever of this work fits that position.

use core::convert::Infallible;
use core::ops::Range;

use super::{Signer, Spending, Unfolded};
use crate::position::Epoch;
use crate::sdmss::cache::Part;
use crate::sdmss::hint::HINT_LEN;
use crate::sdmss::lineage::Run;
use crate::sdmss::rules::{self, Action};
use crate::sdmss::state::State;
use crate::wots::Points;

impl Signer {
    /// For idle time: computes one leaf that the next shallow sign-in needs, if one is missing.
    pub fn prepare(&mut self, state: &State) -> bool {
        let window = self.params.shallow_window(state.position.shallow);
        !state.frozen
            && self.enter::<Infallible>(state.position.epoch).is_ok()
            && self.prepare_leaf(Part::Shallow, window.start..window.end + 1)
    }

    /// For idle time: does one piece of the work of [`register`](Self::register), if any is left.
    ///
    /// `random` must be the generator behind [`Device::random`](crate::Device::random): an epoch
    /// that repeats would repeat its leaves.
    pub fn prepare_registration(&mut self, random: impl FnOnce(&mut [u8])) -> bool {
        let epoch = *self.prepared.get_or_insert_with(|| {
            let mut epoch = Epoch::default();
            random(&mut epoch.0);
            epoch
        });
        self.enter::<Infallible>(epoch).is_ok()
            && (self.prepare_leaf(Part::Shallow, self.params.shallow_window(0))
                || self.prepare_root(0)
                || self.params.has_backup()
                    && self.commitment.is_none()
                    && self.commitment(&mut unattended).is_ok())
    }

    /// For the wait for a touch: does one piece of the work of a one-time signature at `state` for
    /// `hint`, if any is left that needs neither the message nor the commit.
    ///
    /// The last piece unfolds the private key of the leaf that would sign. The next call of
    /// [`sign`](Self::sign) wipes that, whether or not it uses it, and so does dropping the signer.
    pub fn prepare_signature(&mut self, state: &State, hint: Option<&[u8; HINT_LEN]>) -> bool {
        let hint = hint.and_then(|hint| self.authenticate(hint));
        // If the state turns out to be stale, this work goes unused.
        let saved = Some((*state).into());
        let Action::Spend(_, leaf) = rules::decide(self.params, Run::Endless, saved, hint) else {
            return false;
        };
        let Some(spending) = Spending::new(self.params, *state, leaf) else {
            return false;
        };
        if self.enter::<Infallible>(state.position.epoch).is_err() {
            return false;
        }
        let deep = spending.next.position.deep;
        spending
            .needs(self.effort)
            .any(|(part, range)| self.prepare_leaf(part, range))
            || spending.with_root && self.prepare_root(deep)
            || self.unfold(&spending)
    }

    fn unfold(&mut self, spending: &Spending) -> bool {
        if self.unfolded.as_ref().is_some_and(|u| u.is_for(spending)) {
            return false;
        }
        let (wots, leaf) = spending.key(self.params);
        self.unfolded = Some(Unfolded {
            leaf: spending.leaf(),
            points: Points::new(wots, &self.keys.hasher, &self.keys.secret, leaf),
        });
        true
    }

    fn prepare_root(&mut self, deep: u32) -> bool {
        self.cache.root(deep).is_none()
            && (self.prepare_leaf(Part::Deep, self.params.deep_window(deep).leaves())
                || self
                    .cache
                    .cover_root(deep, &self.keys, self.effort, &mut unattended)
                    .is_ok())
    }

    fn prepare_leaf(&mut self, part: Part, range: Range<u32>) -> bool {
        let Some(leaf) = self.cache.leaves(part).next_missing(range) else {
            return false;
        };
        let (keys, effort) = (&self.keys, self.effort);
        self.cache
            .cover(part, leaf..leaf + 1, keys, effort, &mut unattended)
            .is_ok()
    }
}

/// The progress of work that nobody waits for.
fn unattended() -> Result<(), Infallible> {
    Ok(())
}
