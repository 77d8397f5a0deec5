//! WOTS+ one-time signatures (FIPS 205, section 5), for `w` of 16, 64 and 256.

mod points;

use alloc::vec::Vec;

use zeroize::Zeroize;

pub(crate) use self::points::Points;
use crate::address::LeafAddress;
use crate::error::ParseError;
use crate::hash::{Hasher, MAX_N, Node};
use crate::kernel::Chain;

/// The most chains in a key: `n = 32` and `w = 16`.
const MAX_CHAINS: usize = 67;

#[cfg(test)]
std::thread_local! {
    /// The layer and index of each key whose secrets have been derived, once for each time.
    pub(crate) static TOUCHED: core::cell::RefCell<Vec<(u8, u32)>> = const { core::cell::RefCell::new(Vec::new()) };
}

/// WOTS+ with values of `n` bytes and chains of `2^lg_w - 1` steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Wots {
    n: u8,
    lg_w: u8,
    /// Kept, as it takes two divisions.
    chains: u8,
}

impl Wots {
    pub(crate) fn new(n: u8, lg_w: u8) -> Result<Self, ParseError> {
        ParseError::require(matches!(n, 16 | 24 | 32), "n", "16, 24 or 32", n)?;
        ParseError::require(matches!(lg_w, 4 | 6 | 8), "log2(w)", "4, 6 or 8", lg_w)?;
        let digest_chains = (8 * u32::from(n)).div_ceil(lg_w.into());
        let largest_checksum = digest_chains * ((1 << lg_w) - 1);
        let chains = (digest_chains + largest_checksum.ilog2() / u32::from(lg_w) + 1) as u8;
        Ok(Self { n, lg_w, chains })
    }

    pub(crate) fn n(self) -> usize {
        self.n as usize
    }

    pub(crate) fn lg_w(self) -> u8 {
        self.lg_w
    }

    /// The steps from a chain's secret to its public end: `w - 1`.
    pub(crate) fn steps(self) -> u32 {
        (1 << self.lg_w) - 1
    }

    /// `len`: a chain for each digit of the digest and of its checksum.
    pub(crate) fn chains(self) -> usize {
        self.chains.into()
    }

    pub(crate) fn digest_chains(self) -> usize {
        (8 * self.n()).div_ceil(self.lg_w as usize)
    }

    /// The steps that make a leaf, counting `PRF` as one.
    #[cfg(feature = "std")]
    pub(crate) fn leaf_steps(self) -> usize {
        self.chains() << self.lg_w
    }

    /// The steps that sign `digest`, counting `PRF` as one.
    #[cfg(feature = "measure")]
    pub(crate) fn signing_steps(self, digest: &[u8]) -> usize {
        self.chains() + self.digits(digest).map(usize::from).iter().sum::<usize>()
    }

    pub(crate) fn signature_len(self) -> usize {
        self.chains() * self.n()
    }

    /// Fills `out` with the public keys from `first` on (algorithm 6). They share the kernel's lanes.
    pub(crate) fn leaves(self, hasher: &Hasher, secret: &[u8], first: LeafAddress, out: &mut [u8]) {
        let leaves = (first.index..).map(|index| LeafAddress { index, ..first });
        let leaves = leaves.take(out.len() / self.n());
        let chains = self.walk(hasher, secret, leaves.clone(), |_| self.steps());
        #[cfg(target_pointer_width = "64")]
        if let (16, keys @ [_, _, _, _, ..]) = (self.n, out.as_chunks_mut().0) {
            let ends = |i: usize, bytes: &mut [u8]| {
                self.write_values(&chains[i * self.chains()..], bytes);
            };
            let addresses = leaves.map(LeafAddress::public_key);
            return hasher.hash_each(addresses, self.signature_len(), ends, keys);
        }
        let keys = leaves.zip(chains.chunks_exact(self.chains()));
        for ((leaf, ends), out) in keys.zip(out.chunks_exact_mut(self.n())) {
            out.copy_from_slice(&self.compress(hasher, leaf, ends));
        }
    }

    /// Appends the signature of `digest` (algorithm 7). A second one gives the key away.
    pub(crate) fn sign(
        self,
        hasher: &Hasher,
        secret: &[u8],
        leaf: LeafAddress,
        digest: &[u8],
        out: &mut Vec<u8>,
    ) {
        let digits = self.digits(digest);
        let chains = self.walk(hasher, secret, [leaf].into_iter(), |i| digits[i].into());
        self.append_values(&chains, out);
    }

    /// The public key under which `signature` signs `digest` (algorithm 8).
    pub(crate) fn recover(
        self,
        hasher: &Hasher,
        leaf: LeafAddress,
        digest: &[u8],
        signature: &[u8],
    ) -> Node {
        let digits = self.digits(digest);
        let chains = &mut [Chain::default(); MAX_CHAINS][..self.chains()];
        let values = signature.chunks_exact(self.n());
        for (i, (chain, value)) in chains.iter_mut().zip(values).enumerate() {
            chain.address = leaf.chain(i);
            (chain.step, chain.end) = (digits[i].into(), self.steps());
            read_value(value, chain);
        }
        hasher.advance(chains);
        self.compress(hasher, leaf, chains)
    }

    /// Derives the chains of `leaves`, and advances each key's chain `i` by `steps(i)`.
    ///
    /// Each secret is overwritten in place by the next value, so only public values are left.
    fn walk(
        self,
        hasher: &Hasher,
        secret: &[u8],
        leaves: impl Iterator<Item = LeafAddress> + Clone,
        steps: impl Fn(usize) -> u32,
    ) -> Vec<Chain> {
        #[cfg(test)]
        TOUCHED.with_borrow_mut(|all| all.extend(leaves.clone().map(|l| (l.layer, l.index))));
        let mut first = Chain {
            end: 1,
            ..Chain::default()
        };
        read_value(secret, &mut first);
        let mut chains = alloc::vec![first; leaves.clone().count() * self.chains()];
        first.value.zeroize();
        for (leaf, key) in leaves.clone().zip(chains.chunks_exact_mut(self.chains())) {
            for (i, chain) in key.iter_mut().enumerate() {
                chain.address = leaf.secret(i);
            }
        }
        hasher.advance(&mut chains);
        for (leaf, key) in leaves.zip(chains.chunks_exact_mut(self.chains())) {
            for (i, chain) in key.iter_mut().enumerate() {
                (chain.address, chain.step, chain.end) = (leaf.chain(i), 0, steps(i));
            }
        }
        hasher.advance(&mut chains);
        chains
    }

    fn compress(self, hasher: &Hasher, leaf: LeafAddress, ends: &[Chain]) -> Node {
        let bytes = &mut [0; MAX_CHAINS * MAX_N][..self.signature_len()];
        self.write_values(ends, bytes);
        hasher.hash(leaf.public_key(), &[bytes])
    }

    fn append_values(self, chains: &[Chain], out: &mut Vec<u8>) {
        let start = out.len();
        out.resize(start + self.signature_len(), 0);
        self.write_values(chains, &mut out[start..]);
    }

    fn write_values(self, chains: &[Chain], out: &mut [u8]) {
        for (chain, out) in chains.iter().zip(out.chunks_exact_mut(self.n())) {
            for (bytes, words) in out
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(chain.value.as_chunks().0)
            {
                let &[high, low] = words;
                *bytes = (u64::from(high) << 32 | u64::from(low)).to_be_bytes();
            }
        }
    }

    /// The digest in base `w`, padded with zero bits, and then its checksum.
    fn digits(self, digest: &[u8]) -> [u8; MAX_CHAINS] {
        let lg_w = usize::from(self.lg_w);
        let mut digits = [0; MAX_CHAINS];
        let (message, checksum) = digits[..self.chains()].split_at_mut(self.digest_chains());
        let mut sum = 0;
        for (i, digit) in message.iter_mut().enumerate() {
            let (byte, bit) = (i * lg_w / 8, i * lg_w % 8);
            let pair = [digest[byte], digest.get(byte + 1).copied().unwrap_or(0)];
            *digit = (u16::from_be_bytes(pair) << bit >> (16 - lg_w)) as u8;
            sum += self.steps() - u32::from(*digit);
        }
        for digit in checksum.iter_mut().rev() {
            *digit = (sum & self.steps()) as u8;
            sum >>= lg_w;
        }
        digits
    }
}

fn read_value(bytes: &[u8], chain: &mut Chain) {
    for (words, bytes) in chain
        .value
        .as_chunks_mut()
        .0
        .iter_mut()
        .zip(bytes.as_chunks().0)
    {
        let pair = u64::from_be_bytes(*bytes);
        *words = [(pair >> 32) as u32, pair as u32];
    }
}
