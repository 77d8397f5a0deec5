//! SLH-DSA with SHA2 (FIPS 205), for `n = 16` and `w = 16`, with the rest of its shape as a
//! parameter. The algorithm numbers are the standard's.

mod fors;
#[cfg(test)]
mod tests;

use alloc::vec;
use alloc::vec::Vec;

use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use zeroize::{Zeroize, ZeroizeOnDrop};

use self::fors::Fors;
use crate::address::LeafAddress;
use crate::error::SignError;
use crate::hash::{Hasher, Node};
use crate::leaves::{BATCH, Effort};
use crate::window::Window;
use crate::wots::Wots;

pub(crate) const N: usize = 16;
/// Two blocks of MGF1, which is enough for every approved shape.
const MAX_DIGEST_LEN: usize = 64;

/// The sizes of a key's trees.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// `d`: the layers of the hypertree.
    pub(crate) layers: u8,
    /// `h'`: the height of each layer's trees.
    pub(crate) height: u8,
    /// `k`.
    pub(crate) fors_trees: u8,
    /// `a`. A FORS key may have at most 2^16 leaves in all.
    pub(crate) fors_height: u8,
}

/// A secret key, less its public root.
#[derive(Zeroize, ZeroizeOnDrop)]
pub(crate) struct SecretKey {
    /// `SK.seed`.
    pub(crate) seed: [u8; N],
    /// `SK.prf`.
    pub(crate) prf: [u8; N],
    /// `PK.seed`.
    pub(crate) public_seed: [u8; N],
}

/// A message in parts, and the context that it is signed in, of at most 255 bytes.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub(crate) context: &'a [u8],
    pub(crate) parts: &'a [&'a [u8]],
}

/// A secret key at work. `progress` is called for each leaf and each FORS tree, and may cancel.
pub(crate) struct Signer<'a, E> {
    shape: Shape,
    key: &'a SecretKey,
    hasher: Hasher,
    effort: Effort,
    progress: &'a mut dyn FnMut() -> Result<(), E>,
}

/// One tree of the hypertree, computed.
struct Subtree {
    leaves: Vec<u8>,
    root: Node,
}

impl Shape {
    pub(crate) fn signature_len(self) -> usize {
        N + self.fors_len() + usize::from(self.layers) * self.layer_len()
    }

    /// Whether `signature` signs `message` under `PK.seed` and `PK.root` (algorithms 20 and 24).
    pub(crate) fn verify(
        self,
        public_seed: &[u8; N],
        root: &[u8],
        message: Message<'_>,
        signature: &[u8],
    ) -> bool {
        if signature.len() != self.signature_len() {
            return false;
        }
        let (randomiser, rest) = signature.split_at(N);
        let (opening, hypertree) = rest.split_at(self.fors_len());
        let hasher = Hasher::new(public_seed);
        let (digest, mut leaf) = self.digest(randomiser, public_seed, root, message);
        let mut node = Fors::new(self, &hasher, leaf, &digest).recover(opening);
        for layer in hypertree.chunks_exact(self.layer_len()) {
            let (chains, path) = layer.split_at(wots().signature_len());
            let key = wots().recover(&hasher, leaf, &node, chains);
            node = self.tree_of(leaf).climb(&hasher, leaf.index, key, path);
            leaf = self.leaf_above(leaf);
        }
        *node == *root
    }

    /// `H_msg`, which starts with what FORS signs, and the FORS key that the rest of it picks.
    fn digest(
        self,
        randomiser: &[u8],
        public_seed: &[u8],
        root: &[u8],
        message: Message<'_>,
    ) -> ([u8; MAX_DIGEST_LEN], LeafAddress) {
        let keyed = Sha256::new_with_prefix(randomiser).chain_update(public_seed);
        let mut inner = keyed.clone().chain_update(root);
        message.feed(|part| inner.update(part));
        let mask = keyed.chain_update(inner.finalize());
        let mut digest = [0; MAX_DIGEST_LEN];
        for (counter, block) in (0u32..).zip(digest.chunks_exact_mut(32)) {
            block.copy_from_slice(&mask.clone().chain_update(counter.to_be_bytes()).finalize());
        }

        let fors_bits = usize::from(self.fors_trees) * usize::from(self.fors_height);
        let mut rest = digest[fors_bits.div_ceil(8)..].iter();
        let mut take = |bits: u8| {
            let bytes = rest.by_ref().take(bits.div_ceil(8).into());
            bytes.fold(0, |value, &byte| value << 8 | u64::from(byte)) & u64::MAX >> (64 - bits)
        };
        let leaf = LeafAddress {
            layer: 0,
            tree: take((self.layers - 1) * self.height),
            index: take(self.height) as u32,
        };
        (digest, leaf)
    }

    fn tree_of(self, leaf: LeafAddress) -> Window {
        Window {
            layer: leaf.layer,
            tree: leaf.tree,
            height: self.height,
            start: 0,
        }
    }

    /// The key that signs the root of `leaf`'s tree.
    fn leaf_above(self, leaf: LeafAddress) -> LeafAddress {
        LeafAddress {
            layer: leaf.layer + 1,
            tree: leaf.tree >> self.height,
            index: (leaf.tree % (1 << self.height)) as u32,
        }
    }

    fn fors_len(self) -> usize {
        usize::from(self.fors_trees) * (usize::from(self.fors_height) + 1) * N
    }

    fn layer_len(self) -> usize {
        wots().signature_len() + usize::from(self.height) * N
    }
}

impl PartialEq for SecretKey {
    fn eq(&self, other: &Self) -> bool {
        let is_equal = self.seed.ct_eq(&other.seed) & self.prf.ct_eq(&other.prf);
        is_equal.into() && self.public_seed == other.public_seed
    }
}

impl Message<'_> {
    /// Gives `update` the pieces of `M'` (algorithm 22).
    fn feed(self, mut update: impl FnMut(&[u8])) {
        update(&[0, self.context.len() as u8]);
        update(self.context);
        self.parts.iter().for_each(|part| update(part));
    }
}

impl<'a, E> Signer<'a, E> {
    pub(crate) fn new(
        shape: Shape,
        key: &'a SecretKey,
        effort: Effort,
        progress: &'a mut dyn FnMut() -> Result<(), E>,
    ) -> Self {
        Self {
            shape,
            key,
            hasher: Hasher::new(&key.public_seed),
            effort,
            progress,
        }
    }

    /// `PK.root` (algorithm 18).
    pub(crate) fn root(&mut self) -> Result<Node, SignError<E>> {
        Ok(self.top()?.root)
    }

    /// Appends the signature of `message`, hedged with `randomness` (algorithms 12, 19 and 22).
    ///
    /// A fault in a tree would make the key above it sign a second root, and that signature would
    /// still verify. So with glitch checks each tree is computed twice, and the whole is verified
    /// for the faults that lie between the trees.
    pub(crate) fn sign(
        &mut self,
        message: Message<'_>,
        randomness: &[u8; N],
        out: &mut Vec<u8>,
    ) -> Result<(), SignError<E>> {
        let (shape, key, start) = (self.shape, self.key, out.len());
        let top = self.top()?;
        let mut prf = Hmac::<Sha256>::new_from_slice(&key.prf).expect("HMAC takes any key");
        prf.update(randomness);
        message.feed(|part| prf.update(part));
        let randomiser = &prf.finalize().into_bytes()[..N];
        out.extend_from_slice(randomiser);

        let (digest, mut leaf) = shape.digest(randomiser, &key.public_seed, &top.root, message);
        let fors = Fors::new(shape, &self.hasher, leaf, &digest);
        let mut node = fors.sign(&key.seed, self.effort, self.progress, out)?;
        while leaf.layer < shape.layers {
            let window = shape.tree_of(leaf);
            let is_top = leaf.layer + 1 == shape.layers;
            let lower = (!is_top).then(|| self.subtree(window)).transpose()?;
            let tree = lower.as_ref().unwrap_or(&top);
            wots().sign(&self.hasher, &key.seed, leaf, &node, out);
            out.extend(window.path(&self.hasher, &tree.leaves, leaf.index));
            (node, leaf) = (tree.root, shape.leaf_above(leaf));
        }
        if self.effort.twice && !shape.verify(&key.public_seed, &top.root, message, &out[start..]) {
            return Err(SignError::Glitch);
        }
        Ok(())
    }

    fn top(&mut self) -> Result<Subtree, SignError<E>> {
        let leaf = LeafAddress::new(self.shape.layers - 1, 0);
        self.subtree(self.shape.tree_of(leaf))
    }

    fn subtree(&mut self, window: Window) -> Result<Subtree, SignError<E>> {
        let mut leaves = Vec::with_capacity(N << window.height);
        for index in window.leaves().step_by(BATCH) {
            let count = BATCH.min((window.leaves().end - index) as usize);
            (0..count)
                .try_for_each(|_| (self.progress)())
                .map_err(SignError::Device)?;
            let Window { layer, tree, .. } = window;
            leaves.extend(self.effort.checked(|| {
                let mut out = vec![0; count * N];
                let first = LeafAddress { layer, tree, index };
                wots().leaves(&self.hasher, &self.key.seed, first, &mut out);
                out
            })?);
        }
        let root = self.effort.checked(|| window.root(&self.hasher, &leaves))?;
        Ok(Subtree { leaves, root })
    }
}

pub(crate) fn wots() -> Wots {
    Wots::new(N as u8, 4).expect("these are FIPS 205's parameters")
}
