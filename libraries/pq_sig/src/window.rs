//! A sequentially-updatable Merkle tree: a window that slides over an endless row of leaves.
//!
//! The window at `start` holds the leaves `[start, start + 2^height)` as a ring, leaf `i` in slot
//! `i mod 2^height`. Sliding by one replaces one leaf and the nodes above it. At `start = 0` this
//! is the XMSS tree of FIPS 205, section 6.

use alloc::vec::Vec;
use core::ops::Range;

use crate::address::Address;
use crate::hash::{Hasher, Node};

#[derive(Clone, Copy)]
pub(crate) struct Window {
    pub(crate) layer: u8,
    /// Which of a layer's trees this is in SLH-DSA, where windows never slide. Otherwise 0.
    pub(crate) tree: u64,
    pub(crate) height: u8,
    pub(crate) start: u32,
}

impl Window {
    pub(crate) fn new(layer: u8, height: u8, start: u32) -> Self {
        Self {
            layer,
            tree: 0,
            height,
            start,
        }
    }

    pub(crate) fn leaves(self) -> Range<u32> {
        self.start..self.start + (1 << self.height)
    }

    /// The root over `leaves`, which are the window's, in order and end to end.
    pub(crate) fn root(self, hasher: &Hasher, leaves: &[u8]) -> Node {
        self.node(hasher, leaves, self.height, 0)
    }

    /// The siblings on the way from `leaf` to the root.
    pub(crate) fn path(self, hasher: &Hasher, leaves: &[u8], leaf: u32) -> Vec<u8> {
        let mut path = Vec::with_capacity(usize::from(self.height) * hasher.n());
        for h in 0..self.height {
            path.extend_from_slice(&self.node(hasher, leaves, h, (self.slot(leaf) >> h) ^ 1));
        }
        path
    }

    /// The root that `path` leads to from `node`, the value of `leaf`.
    pub(crate) fn climb(self, hasher: &Hasher, leaf: u32, mut node: Node, path: &[u8]) -> Node {
        for (h, sibling) in (0..self.height).zip(path.chunks_exact(hasher.n())) {
            let is_right = leaf >> h & 1 == 1;
            let children = if is_right {
                [sibling, &node]
            } else {
                [&node, sibling]
            };
            node = hasher.hash(self.address(h + 1, leaf), &children);
        }
        node
    }

    /// The node at `height` that is `place` from the left.
    fn node(self, hasher: &Hasher, leaves: &[u8], height: u8, place: u32) -> Node {
        let offset = self.slot((place << height).wrapping_sub(self.start));
        if height == 0 {
            return Node::new(&leaves[offset as usize * hasher.n()..][..hasher.n()]);
        }
        let left = self.node(hasher, leaves, height - 1, 2 * place);
        let right = self.node(hasher, leaves, height - 1, 2 * place + 1);
        hasher.hash(self.address(height, self.start + offset), &[&left, &right])
    }

    /// The address of the node at `height` above `leaf`.
    ///
    /// A node over consecutive leaves is the same in every window that has it. The node that holds
    /// the seam, where the newest leaf meets the oldest, belongs to this window alone, so `start`
    /// goes into its address. No address is ever used for two inputs.
    fn address(self, height: u8, leaf: u32) -> Address {
        let holds_seam = !self.start.is_multiple_of(1 << height)
            && self.slot(leaf) >> height == self.slot(self.start) >> height;
        if holds_seam {
            Address::node(self.layer, self.start.into(), height, self.start >> height)
        } else {
            Address::node(self.layer, self.tree, height, leaf >> height)
        }
    }

    fn slot(self, leaf: u32) -> u32 {
        leaf % (1 << self.height)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn windows() -> impl Iterator<Item = (Window, Vec<u8>)> {
        (0..40).chain((1 << 31) - 20..1 << 31).map(|start| {
            let window = Window::new(1, 4, start);
            let leaves = window.leaves().flat_map(|i| u128::from(i).to_be_bytes());
            (window, leaves.collect())
        })
    }

    #[test]
    fn every_path_leads_to_the_root() {
        let hasher = Hasher::new(&[7; 16]);
        for (window, leaves) in windows() {
            for (leaf, value) in window.leaves().zip(leaves.chunks(16)) {
                let path = window.path(&hasher, &leaves, leaf);
                let root = window.climb(&hasher, leaf, Node::new(value), &path);
                assert_eq!(*root, *window.root(&hasher, &leaves));
            }
        }
    }

    #[test]
    fn no_address_is_used_for_two_inputs() {
        let hasher = Hasher::new(&[7; 16]);
        let mut seen = HashMap::new();
        for (window, leaves) in windows() {
            for (height, leaf) in (1..=4).flat_map(|h| window.leaves().map(move |i| (h, i))) {
                let node = window.node(&hasher, &leaves, height, window.slot(leaf) >> height);
                assert_eq!(
                    **seen.entry(window.address(height, leaf)).or_insert(node),
                    *node
                );
            }
        }
    }
}
