//! A one-time key, unfolded before its message is known, so that signing is mostly looking up.

use alloc::vec;
use alloc::vec::Vec;

use zeroize::Zeroizing;

use super::{Wots, read_value};
use crate::address::LeafAddress;
use crate::hash::{Hasher, Node};
use crate::kernel::Chain;

/// Into how many stretches the points cut a chain. With `w = 16`, every value is a point.
const STRETCHES: u32 = 16;

/// Evenly spaced values of every chain of one key, from its secrets to its public ends.
///
/// This is a private key: it signs any message. It is neither `Clone` nor `Debug`, and is wiped
/// when it is dropped.
pub(crate) struct Points {
    wots: Wots,
    leaf: LeafAddress,
    /// One row for each point, and in a row one value for each chain.
    rows: Zeroizing<Vec<u8>>,
}

impl Points {
    /// Costs as much as computing the leaf.
    pub(crate) fn new(wots: Wots, hasher: &Hasher, secret: &[u8], leaf: LeafAddress) -> Self {
        let stride = stride(wots);
        let count = wots.steps().div_ceil(stride) as usize + 1;
        let mut rows = Zeroizing::new(vec![0; count * wots.signature_len()]);
        // Each value is overwritten by the next, so `chains` is left with the public ends.
        let mut chains = wots.walk(hasher, secret, [leaf].into_iter(), |_| 0);
        for (point, row) in (0..).zip(rows.chunks_exact_mut(wots.signature_len())) {
            for chain in &mut chains {
                (chain.step, chain.end) = (chain.end, wots.steps().min(point * stride));
            }
            hasher.advance(&mut chains);
            wots.write_values(&chains, row);
        }
        Self { wots, leaf, rows }
    }

    /// What [`Wots::sign`] appends. A second signature gives the key away.
    pub(crate) fn sign(&self, hasher: &Hasher, digest: &[u8], out: &mut Vec<u8>) {
        let stride = stride(self.wots);
        let chains = self.walk(hasher, digest, |chain, digit| {
            let point = digit / stride;
            (self.value(point, chain), point * stride, digit)
        });
        self.wots.append_values(&chains, out);
    }

    /// What [`Wots::recover`] gives, if `signature` is this key's of `digest`. Each value is
    /// followed only to the next point, as the points were seen to lead on to the ends.
    pub(crate) fn recover(&self, hasher: &Hasher, digest: &[u8], signature: &[u8]) -> Option<Node> {
        let (wots, stride) = (self.wots, stride(self.wots));
        let next_point = |digit: u32| wots.steps().min((digit / stride + 1) * stride);
        let chains = self.walk(hasher, digest, |chain, digit| {
            let value = &signature[chain * wots.n()..][..wots.n()];
            (value, digit, next_point(digit))
        });
        let mut reached = Vec::new();
        wots.append_values(&chains, &mut reached);
        let mut values = reached.chunks_exact(wots.n()).zip(&chains).enumerate();
        let ends = &self.rows[self.rows.len() - wots.signature_len()..];
        values
            .all(|(i, (value, chain))| value == self.value(chain.end.div_ceil(stride), i))
            .then(|| hasher.hash(self.leaf.public_key(), &[ends]))
    }

    /// Advances each chain as `route` says from its digit: this value, from this step to that.
    fn walk<'a>(
        &self,
        hasher: &Hasher,
        digest: &[u8],
        route: impl Fn(usize, u32) -> (&'a [u8], u32, u32),
    ) -> Vec<Chain> {
        let mut chains = vec![Chain::default(); self.wots.chains()];
        for (i, (chain, digit)) in chains.iter_mut().zip(self.wots.digits(digest)).enumerate() {
            let (value, step, end) = route(i, digit.into());
            (chain.address, chain.step, chain.end) = (self.leaf.chain(i), step, end);
            read_value(value, chain);
        }
        hasher.advance(&mut chains);
        chains
    }

    fn value(&self, point: u32, chain: usize) -> &[u8] {
        let n = self.wots.n();
        &self.rows[point as usize * self.wots.signature_len() + chain * n..][..n]
    }
}

/// The steps from one point to the next.
fn stride(wots: Wots) -> u32 {
    (wots.steps() + 1) / STRETCHES
}
