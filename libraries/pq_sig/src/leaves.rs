//! Computes a tier's leaves, and remembers the latest ones.

use alloc::vec::Vec;
use core::ops::Range;

use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::address::LeafAddress;
use crate::error::SignError;
use crate::hash::{Hasher, Node, kdf};
use crate::position::Epoch;
use crate::wots::Wots;

/// How many leaves share the kernel's lanes. A microcontroller has no lanes and little RAM.
pub(crate) const BATCH: usize = if cfg!(target_pointer_width = "64") {
    16
} else {
    1
};

/// How many leaves make a thread worth starting.
const LEAVES_PER_THREAD: usize = 64;

/// The one-time keys of one epoch.
pub(crate) struct Keys {
    pub(crate) epoch: Epoch,
    pub(crate) hasher: Hasher,
    /// `SK.seed`.
    pub(crate) secret: Zeroizing<Node>,
}

/// How to spend the processor on public values.
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    /// Compute each value twice, against induced faults.
    pub(crate) twice: bool,
    pub(crate) threads: usize,
}

/// Consecutive leaves of one tier.
pub(crate) struct Leaves {
    wots: Wots,
    layer: u8,
    start: u32,
    bytes: Vec<u8>,
}

impl Keys {
    pub(crate) fn new(seed: &[u8; 32], n: usize, epoch: Epoch) -> Self {
        Self {
            epoch,
            hasher: epoch.hasher(n),
            secret: Zeroizing::new(Node::new(&kdf(seed, "sk", &[&epoch.0])[..n])),
        }
    }
}

impl PartialEq for Keys {
    fn eq(&self, other: &Self) -> bool {
        self.hasher == other.hasher && self.secret.ct_eq(&other.secret).into()
    }
}

impl Effort {
    pub(crate) const PLAIN: Self = Self {
        twice: false,
        threads: 1,
    };

    /// The result of `compute`, if it is the same each time.
    pub(crate) fn checked<T: PartialEq, E>(
        self,
        compute: impl Fn() -> T,
    ) -> Result<T, SignError<E>> {
        let value = compute();
        // The barrier keeps the compiler from proving that the two are equal.
        if self.twice && core::hint::black_box(&compute)() != value {
            return Err(SignError::Glitch);
        }
        Ok(value)
    }
}

impl Leaves {
    pub(crate) fn new(wots: Wots, layer: u8) -> Self {
        Self {
            wots,
            layer,
            start: 0,
            bytes: Vec::new(),
        }
    }

    pub(crate) fn held(&self) -> Range<u32> {
        self.start..self.start + (self.bytes.len() / self.wots.n()) as u32
    }

    /// The leaves in `range`, end to end. They must be held.
    pub(crate) fn get(&self, range: Range<u32>) -> &[u8] {
        &self.bytes[self.offset(range.start)..self.offset(range.end)]
    }

    /// Holds these leaves instead. The caller vouches for them.
    pub(crate) fn replace(&mut self, start: u32, bytes: &[u8]) {
        (self.start, self.bytes) = (start, bytes.to_vec());
    }

    /// Forgets the leaves outside `range`.
    pub(crate) fn keep(&mut self, range: Range<u32>) {
        let held = self.held();
        let [start, end] = [range.start, range.end].map(|i| i.clamp(held.start, held.end));
        self.bytes.truncate(self.offset(end));
        self.bytes.drain(..self.offset(start));
        self.start = start;
    }

    /// One leaf of `range` that is not held, next to those that are.
    pub(crate) fn next_missing(&self, range: Range<u32>) -> Option<u32> {
        let held = self.held();
        if !self.touches(&range) {
            Some(range.start)
        } else if held.start > range.start {
            Some(held.start - 1)
        } else {
            (held.end < range.end).then_some(held.end)
        }
    }

    /// Computes what is missing of `range`, calling `progress` before each leaf.
    pub(crate) fn cover<E>(
        &mut self,
        range: Range<u32>,
        keys: &Keys,
        effort: Effort,
        progress: &mut dyn FnMut() -> Result<(), E>,
    ) -> Result<(), SignError<E>> {
        if !self.touches(&range) {
            self.replace(range.start, &[]);
        }
        let held = self.held();
        let before = self.compute(range.start..held.start, keys, effort, progress)?;
        let after = self.compute(held.end..range.end, keys, effort, progress)?;
        self.bytes.reserve_exact(before.len() + after.len());
        self.bytes.splice(..0, before);
        self.bytes.extend(after);
        self.start = held.start.min(range.start);
        Ok(())
    }

    fn compute<E>(
        &self,
        range: Range<u32>,
        keys: &Keys,
        effort: Effort,
        progress: &mut dyn FnMut() -> Result<(), E>,
    ) -> Result<Vec<u8>, SignError<E>> {
        let at_once = match effort.threads {
            1 => BATCH,
            threads => threads * LEAVES_PER_THREAD,
        };
        let mut bytes = Vec::with_capacity(range.len() * self.wots.n());
        for first in range.clone().step_by(at_once) {
            let count = at_once.min((range.end - first) as usize);
            (0..count)
                .try_for_each(|_| progress())
                .map_err(SignError::Device)?;
            bytes.extend(effort.checked(|| {
                let mut out = alloc::vec![0; count * self.wots.n()];
                self.fill(keys, first, &mut out);
                out
            })?);
        }
        Ok(bytes)
    }

    /// Fills `out` with the leaves from `first` on, with a thread for each share of them.
    fn fill(&self, keys: &Keys, first: u32, out: &mut [u8]) {
        let n = self.wots.n();
        #[cfg(feature = "std")]
        if out.len() > LEAVES_PER_THREAD * n {
            let (ours, rest) = out.split_at_mut(LEAVES_PER_THREAD * n);
            return std::thread::scope(|scope| {
                scope.spawn(|| self.fill(keys, first + LEAVES_PER_THREAD as u32, rest));
                self.fill(keys, first, ours);
            });
        }
        for (index, out) in (first..).step_by(BATCH).zip(out.chunks_mut(BATCH * n)) {
            let first = LeafAddress::new(self.layer, index);
            self.wots.leaves(&keys.hasher, &keys.secret, first, out);
        }
    }

    /// Whether the held leaves overlap `range` or are next to it.
    fn touches(&self, range: &Range<u32>) -> bool {
        let held = self.held();
        held.start <= range.end && range.start <= held.end
    }

    fn offset(&self, leaf: u32) -> usize {
        (leaf - self.start) as usize * self.wots.n()
    }
}
