//! FORS, the few-time signature at the bottom of SLH-DSA (FIPS 205, section 8).
//!
//! Every hash in its trees is a chain of one step, so a whole level goes to the kernel at once.

use alloc::vec;
use alloc::vec::Vec;

use super::{N, Shape};
use crate::address::LeafAddress;
use crate::error::SignError;
use crate::hash::{Hasher, Node};
use crate::kernel::Chain;
use crate::leaves::Effort;

/// The tallest subtree that is computed level by level. A microcontroller has little RAM.
const FLAT_HEIGHT: u8 = if cfg!(target_pointer_width = "64") {
    8
} else {
    3
};

/// A secret or a node, as the kernels hold it.
type Words = [u32; N / 4];

/// One FORS key, and the digest that it signs.
pub(super) struct Fors<'a> {
    shape: Shape,
    hasher: &'a Hasher,
    key: LeafAddress,
    digest: &'a [u8],
}

/// One tree's part of a signature: the secret of `leaf`, and then its path.
#[derive(PartialEq)]
struct Opening {
    leaf: u32,
    values: Vec<Words>,
}

impl<'a> Fors<'a> {
    pub(super) fn new(
        shape: Shape,
        hasher: &'a Hasher,
        key: LeafAddress,
        digest: &'a [u8],
    ) -> Self {
        Self {
            shape,
            hasher,
            key,
            digest,
        }
    }

    /// Appends the signature (algorithm 16), and returns the public key.
    pub(super) fn sign<E>(
        &self,
        seed: &[u8],
        effort: Effort,
        progress: &mut dyn FnMut() -> Result<(), E>,
        out: &mut Vec<u8>,
    ) -> Result<Node, SignError<E>> {
        let height = self.shape.fors_height;
        let mut roots = Vec::new();
        for leaf in self.leaves() {
            progress().map_err(SignError::Device)?;
            let (root, opening) = effort.checked(|| {
                let values = vec![Words::default(); usize::from(height) + 1];
                let mut opening = Opening { leaf, values };
                let root = self.node(seed, height, leaf >> height, &mut opening);
                (root, opening)
            })?;
            out.extend(opening.values.into_iter().flat_map(bytes));
            roots.push(bytes(root));
        }
        effort.checked(|| self.public_key(&roots))
    }

    /// The public key under which `signature` signs the digest (algorithm 17).
    pub(super) fn recover(&self, signature: &[u8]) -> Node {
        let tree_len = (usize::from(self.shape.fors_height) + 1) * N;
        let trees = || self.leaves().zip(signature.chunks_exact(tree_len));
        let of_secret = |(leaf, tree)| step(self.key.fors_nodes(0), leaf, [words(tree); 2]);
        let mut nodes: Vec<Chain> = trees().map(of_secret).collect();
        self.hasher.advance(&mut nodes);
        for height in 0..self.shape.fors_height {
            for (node, (leaf, tree)) in nodes.iter_mut().zip(trees()) {
                let mut pair = [value(node), words(&tree[(usize::from(height) + 1) * N..])];
                pair.rotate_left((leaf >> height & 1) as usize);
                *node = step(self.key.fors_nodes(height + 1), leaf >> (height + 1), pair);
            }
            self.hasher.join(&mut nodes);
        }
        self.public_key(&Vec::from_iter(nodes.iter().map(value).map(bytes)))
    }

    /// The leaf that the digest picks in each tree, numbered across all the trees.
    fn leaves(&self) -> impl Iterator<Item = u32> {
        let height = usize::from(self.shape.fors_height);
        let bit = |i: usize| u32::from(self.digest[i / 8] >> (7 - i % 8) & 1);
        (0..self.shape.fors_trees).map(move |tree| {
            let bits = (usize::from(tree) * height..).take(height);
            bits.fold(tree.into(), |leaf, i| leaf << 1 | bit(i))
        })
    }

    /// The node at `height` and `index` (algorithm 15). It fills in `opening` on the way.
    fn node(&self, seed: &[u8], height: u8, index: u32, opening: &mut Opening) -> Words {
        // The lowest level that is held at once, and its nodes.
        let (bottom, mut level) = if height > FLAT_HEIGHT {
            let child = |index| {
                let node = self.node(seed, height - 1, index, opening);
                step([0; 5], index, [node; 2])
            };
            (height - 1, [2 * index, 2 * index + 1].map(child).into())
        } else {
            (0, self.leaves_from(seed, index << height, height, opening))
        };
        for below in bottom..height {
            let first = index << (height - below);
            let sibling = (opening.leaf >> below ^ 1).wrapping_sub(first);
            if let Some(sibling) = level.get(sibling as usize) {
                opening.values[usize::from(below) + 1] = value(sibling);
            }
            let address = self.key.fors_nodes(below + 1);
            for i in 0..level.len() / 2 {
                let pair = [value(&level[2 * i]), value(&level[2 * i + 1])];
                level[i] = step(address, first / 2 + i as u32, pair);
            }
            level.truncate(level.len() / 2);
            self.hasher.join(&mut level);
        }
        value(&level[0])
    }

    /// `2^height` leaves. Each takes its secret's place, so only the opened secret is left.
    fn leaves_from(
        &self,
        seed: &[u8],
        first: u32,
        height: u8,
        opening: &mut Opening,
    ) -> Vec<Chain> {
        let (secrets, leaves) = (self.key.fors_secrets(), self.key.fors_nodes(0));
        let seed = [words(seed), Words::default()];
        let indices = first..first + (1 << height);
        let mut level = Vec::from_iter(indices.clone().map(|i| step(secrets, i, seed)));
        self.hasher.advance(&mut level);
        if let Some(secret) = level.get(opening.leaf.wrapping_sub(first) as usize) {
            opening.values[0] = value(secret);
        }
        for (chain, index) in level.iter_mut().zip(indices) {
            (chain.address, chain.step) = (leaves, index);
        }
        self.hasher.advance(&mut level);
        level
    }

    fn public_key(&self, roots: &[[u8; N]]) -> Node {
        self.hasher
            .hash(self.key.fors_roots(), &[roots.as_flattened()])
    }
}

/// One hash call, at `index` of `address`. `H` takes both `values`, and `F` and `PRF` the first.
#[inline]
fn step(address: [u32; 5], index: u32, [[a, b, c, d], [e, f, g, h]]: [Words; 2]) -> Chain {
    Chain {
        address,
        value: [a, b, c, d, e, f, g, h],
        step: index,
        end: index + 1,
    }
}

#[inline]
fn value(chain: &Chain) -> Words {
    chain.value.as_chunks().0[0]
}

/// The first `N` of `bytes`.
fn words(bytes: &[u8]) -> Words {
    core::array::from_fn(|i| u32::from_be_bytes(bytes.as_chunks().0[i]))
}

fn bytes(words: Words) -> [u8; N] {
    core::array::from_fn(|i| words[i / 4].to_be_bytes()[i % 4])
}
