//! FIPS 205's hash functions for SHA2 (section 11.2), and the key derivation function.

use core::ops::Deref;

use hmac::{Hmac, Mac};
use sha2::{Digest, Sha512};
use zeroize::{Zeroize, Zeroizing};

use crate::address::Address;
use crate::kernel::{Chain, INITIAL_STATE, Kernel, Sha256};

/// The longest hash value, in bytes.
pub(crate) const MAX_N: usize = 32;

#[cfg(test)]
std::thread_local! {
    /// The calls of `F`, `PRF`, `H` and `T_l` so far.
    pub(crate) static CALLS: core::cell::Cell<u64> = const { core::cell::Cell::new(0) };
    /// How many more runs of the kernel or the KDF go right before one goes wrong.
    pub(crate) static GLITCH_IN: core::cell::Cell<Option<u32>> = const { core::cell::Cell::new(None) };
}

#[cfg(test)]
fn glitches() -> bool {
    let runs = GLITCH_IN.get();
    GLITCH_IN.set(runs.and_then(|runs| runs.checked_sub(1)));
    runs == Some(0)
}

/// A hash value of `n` bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Zeroize)]
pub(crate) struct Node {
    bytes: [u8; MAX_N],
    len: u8,
}

impl Node {
    #[inline]
    pub(crate) fn new(value: &[u8]) -> Self {
        let mut bytes = [0; MAX_N];
        bytes[..value.len()].copy_from_slice(value);
        let len = value.len() as u8;
        Self { bytes, len }
    }
}

impl Deref for Node {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

/// The hash functions of one public seed.
#[derive(Clone)]
pub(crate) struct Hasher {
    public_seed: Node,
    kernel: Kernel,
    /// SHA-256 after the block that holds the seed: where `F` and `PRF` start.
    midstate: [u32; 8],
    /// The same for `H` and `T_l`.
    seeded: Sha2,
}

impl Hasher {
    /// `public_seed` is `PK.seed`; its length is `n`.
    pub(crate) fn new(public_seed: &[u8]) -> Self {
        let mut block = [0; 128];
        block[..public_seed.len()].copy_from_slice(public_seed);
        let (kernel, mut midstate) = (Kernel::current(), INITIAL_STATE);
        kernel.compress(&mut midstate, core::slice::from_ref(block[..64].into()));
        let mut seeded = Sha2::new(public_seed.len());
        match &mut seeded {
            #[cfg(target_pointer_width = "64")]
            Sha2::Narrow(hash) => *hash = crate::kernel::sha256::resume(midstate),
            hash => hash.update(&block[..hash.block_len()]),
        }
        Self {
            public_seed: Node::new(public_seed),
            kernel,
            midstate,
            seeded,
        }
    }

    pub(crate) fn n(&self) -> usize {
        self.public_seed.len()
    }

    /// Applies `F` to each chain until it reaches its end.
    pub(crate) fn advance(&self, chains: &mut [Chain]) {
        self.run_kernel(self.n(), chains);
    }

    /// Applies `H` to the two nodes in each chain's value, for `n = 16`. There `H` is one
    /// compression too, of the same form as `F` on 32 bytes, so the kernels can do many at once.
    pub(crate) fn join(&self, pairs: &mut [Chain]) {
        debug_assert_eq!(self.n(), 16);
        self.run_kernel(32, pairs);
    }

    fn run_kernel(&self, value_len: usize, chains: &mut [Chain]) {
        #[cfg(test)]
        {
            CALLS.set(
                CALLS.get()
                    + chains
                        .iter()
                        .map(|c| u64::from(c.end - c.step))
                        .sum::<u64>(),
            );
            chains[0].value[0] ^= u32::from(glitches());
        }
        self.kernel.advance(&self.midstate, value_len, chains);
    }

    /// `H` of two nodes, or `T_l` of the ends of chains.
    pub(crate) fn hash(&self, address: Address, parts: &[&[u8]]) -> Node {
        #[cfg(test)]
        CALLS.set(CALLS.get() + 1);
        let mut hash = self.seeded.clone();
        hash.update(address.as_bytes());
        parts.iter().for_each(|part| hash.update(part));
        Node::new(&hash.finish()[..self.n()])
    }

    /// Fills `out` with `T_l` at each of `addresses`, of the `len` bytes that `input` writes when
    /// given its number. For `n = 16` that is SHA-256, so the kernel can do many at once.
    #[cfg(target_pointer_width = "64")]
    pub(crate) fn hash_each(
        &self,
        addresses: impl Iterator<Item = Address>,
        len: usize,
        input: impl Fn(usize, &mut [u8]),
        out: &mut [[u8; 16]],
    ) {
        debug_assert_eq!(self.n(), 16);
        #[cfg(test)]
        CALLS.set(CALLS.get() + out.len() as u64);
        let start = size_of::<Address>();
        let (end, bits) = (start + len, 8 * (64 + start + len) as u64);
        let padded = (end + 1 + size_of_val(&bits)).next_multiple_of(64);
        let mut messages = alloc::vec![0; out.len() * padded];
        for (i, (message, address)) in messages.chunks_mut(padded).zip(addresses).enumerate() {
            message[..start].copy_from_slice(address.as_bytes());
            input(i, &mut message[start..end]);
            message[end] = 0x80;
            message[padded - 8..].copy_from_slice(&bits.to_be_bytes());
        }
        let mut states = alloc::vec![self.midstate; out.len()];
        self.kernel
            .compress_each(&mut states, messages.as_chunks().0);
        for (out, state) in out.iter_mut().zip(states) {
            out.copy_from_slice(&state.map(u32::to_be_bytes).as_flattened()[..16]);
        }
    }

    /// What a leaf signs: `H_msg`, without the public root, which would change at every signature.
    pub(crate) fn digest(&self, randomiser: &[u8], message: &[&[u8]]) -> Node {
        let keyed = |parts: &[&[u8]]| {
            let mut hash = Sha2::new(self.n());
            hash.update(randomiser);
            hash.update(&self.public_seed);
            parts.iter().for_each(|part| hash.update(part));
            hash.finish()
        };
        let inner_len = self.seeded.block_len() / 2;
        Node::new(&keyed(&[&keyed(message)[..inner_len], &[0; 4]])[..self.n()])
    }
}

impl PartialEq for Hasher {
    fn eq(&self, other: &Self) -> bool {
        let states = |of: &Self| (of.public_seed, of.midstate, of.seeded.clone().finish());
        states(self) == states(other)
    }
}

/// SHA-256 for `n = 16`, and SHA-512 above it.
#[derive(Clone)]
enum Sha2 {
    Narrow(Sha256),
    Wide(Sha512),
}

impl Sha2 {
    fn new(n: usize) -> Self {
        match n {
            16 => Self::Narrow(Sha256::new()),
            _ => Self::Wide(Sha512::new()),
        }
    }

    fn block_len(&self) -> usize {
        match self {
            Self::Narrow(_) => 64,
            Self::Wide(_) => 128,
        }
    }

    #[inline]
    fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Narrow(hash) => hash.update(bytes),
            Self::Wide(hash) => hash.update(bytes),
        }
    }

    /// The hash, which is half a block long, followed by zeros.
    fn finish(self) -> [u8; 64] {
        let mut out = [0; 64];
        match self {
            Self::Narrow(hash) => hash.finalize_into((&mut out[..32]).into()),
            Self::Wide(hash) => hash.finalize_into((&mut out[..]).into()),
        }
        out
    }
}

/// `KDF(key, label, x) = HMAC-SHA-256(key, label ‖ 0x00 ‖ x)`, with `x` given in parts.
pub(crate) fn kdf(key: &[u8], label: &str, parts: &[&[u8]]) -> Zeroizing<[u8; 32]> {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(label.as_bytes());
    mac.update(&[0]);
    #[cfg(test)]
    if glitches() {
        mac.update(b"glitch");
    }
    parts.iter().for_each(|part| mac.update(part));
    Zeroizing::new(mac.finalize().into_bytes().into())
}
