//! FIPS 205's compressed addresses (sections 4.2 and 11.2), which make every hash call distinct.

/// `layer ‖ tree ‖ type ‖` three words whose meaning depends on the type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address([u8; 22]);

/// A WOTS+ key pair, or the FORS key below it. Only SLH-DSA has a `tree` other than 0.
#[derive(Clone, Copy)]
pub(crate) struct LeafAddress {
    pub(crate) layer: u8,
    pub(crate) tree: u64,
    pub(crate) index: u32,
}

const WOTS_HASH: u8 = 0;
const WOTS_PK: u8 = 1;
const TREE: u8 = 2;
const FORS_TREE: u8 = 3;
const FORS_ROOTS: u8 = 4;
const WOTS_PRF: u8 = 5;
const FORS_PRF: u8 = 6;

impl Address {
    /// An inner node of a Merkle tree.
    pub(crate) fn node(layer: u8, tree: u64, height: u8, index: u32) -> Self {
        Self::new(layer, tree, TREE, [0, height.into(), index])
    }

    pub(crate) fn as_bytes(&self) -> &[u8; 22] {
        &self.0
    }

    #[inline]
    fn new(layer: u8, tree: u64, kind: u8, words: [u32; 3]) -> Self {
        let mut bytes = [0; 22];
        bytes[0] = layer;
        bytes[1..9].copy_from_slice(&tree.to_be_bytes());
        bytes[9] = kind;
        for (bytes, word) in bytes[10..].chunks_exact_mut(4).zip(words) {
            bytes.copy_from_slice(&word.to_be_bytes());
        }
        Self(bytes)
    }
}

impl LeafAddress {
    /// A key pair in tree 0, which may use all 32 bits of the index.
    pub(crate) fn new(layer: u8, index: u32) -> Self {
        Self {
            layer,
            tree: 0,
            index,
        }
    }

    /// Where the ends of the chains are compressed into the leaf.
    pub(crate) fn public_key(self) -> Address {
        Address::new(self.layer, self.tree, WOTS_PK, [self.index, 0, 0])
    }

    /// Where the start of a chain is derived, as the kernels take it.
    #[inline]
    pub(crate) fn secret(self, chain: usize) -> [u32; 5] {
        self.words(WOTS_PRF, chain)
    }

    /// Where a chain is advanced, as the kernels take it.
    #[inline]
    pub(crate) fn chain(self, chain: usize) -> [u32; 5] {
        self.words(WOTS_HASH, chain)
    }

    /// Where the roots of the FORS trees are compressed into the FORS key.
    pub(crate) fn fors_roots(self) -> Address {
        Address::new(self.layer, self.tree, FORS_ROOTS, [self.index, 0, 0])
    }

    /// Where FORS secrets are derived, as the kernels take it. The step is the secret's index.
    #[inline]
    pub(crate) fn fors_secrets(self) -> [u32; 5] {
        self.words(FORS_PRF, 0)
    }

    /// The FORS nodes at `height`, as the kernels take them. The step is the node's index.
    #[inline]
    pub(crate) fn fors_nodes(self, height: u8) -> [u32; 5] {
        self.words(FORS_TREE, height.into())
    }

    /// The first 20 bytes of `Address::new(layer, tree, kind, [index, chain, step])`, as words.
    #[inline]
    fn words(self, kind: u8, chain: usize) -> [u32; 5] {
        [
            u32::from(self.layer) << 24 | (self.tree >> 40) as u32,
            (self.tree >> 8) as u32,
            (self.tree as u32) << 24 | u32::from(kind) << 16 | self.index >> 16,
            self.index << 16,
            (chain as u32) << 16,
        ]
    }
}
