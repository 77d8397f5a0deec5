//! An identity's public key, its hash functions, and verification.

use alloc::vec::Vec;

use sha2::{Digest, Sha256};

use super::bds::Tree;
use super::generator::Once;
use super::params::require_height;
use super::{N, Value, value};
use crate::address::{Address, LeafAddress};
use crate::error::ParseError;
use crate::hash::{Hasher, Node, kdf};
use crate::reader::Reader;
use crate::window::Window;
use crate::wots::Wots;

const VERSION: u8 = 1;
const LAYER: u8 = 128;

/// The root of an identity's tree, with what it takes to climb there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey {
    pub(super) height: u8,
    pub(super) seed: Value,
    pub(super) root: Value,
}

impl PublicKey {
    /// The length of the encoding.
    pub const LEN: usize = 2 + 2 * N;

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ParseError> {
        let mut reader = Reader::new(bytes);
        reader.version(VERSION)?;
        reader.require_len(Self::LEN)?;
        let height = reader.byte()?;
        require_height(height)?;
        let (seed, root) = (reader.array()?, reader.array()?);
        Ok(Self { height, seed, root })
    }

    /// `version ‖ H ‖ PK.seed ‖ root`.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..2].copy_from_slice(&[VERSION, self.height]);
        bytes[2..].copy_from_slice([self.seed, self.root].as_flattened());
        bytes
    }

    /// The SHA-256 of the encoding, by which a host pins the key.
    pub fn fingerprint(&self) -> [u8; 32] {
        Sha256::digest(self.to_bytes()).into()
    }

    /// The leaf that made `signature`, if it is this key's signature of `message`.
    #[must_use]
    pub fn verify(&self, message: &[u8], signature: &[u8]) -> Option<u32> {
        let hashes = Hashes::new(&self.seed);
        let mut reader = Reader::new(signature);
        let index = reader.counter().ok()?;
        let digest = self.digest(&hashes, reader.take(N).ok()?, index, message);
        let chains = reader.take(hashes.wots.signature_len()).ok()?;
        let path = reader.rest();
        let window = Window::new(LAYER, self.height, 0);
        if !window.leaves().contains(&index) || path.len() != usize::from(self.height) * N {
            return None;
        }
        let Hashes { hasher, wots } = &hashes;
        let leaf = wots.recover(hasher, address(index), &digest, chains);
        (*window.climb(hasher, index, leaf, path) == self.root).then_some(index)
    }

    /// The signature by leaf `index`, whose secret is `once`. The leaf must be durably spent.
    pub(super) fn sign(&self, index: u32, once: &Once, path: &[Value], message: &[u8]) -> Vec<u8> {
        let hashes = Hashes::new(&self.seed);
        let randomiser = &kdf(&**once, "r", &[])[..N];
        let digest = self.digest(&hashes, randomiser, index, message);
        let mut signature = [&index.to_be_bytes(), randomiser].concat();
        let Hashes { hasher, wots } = &hashes;
        signature.reserve_exact(wots.signature_len() + path.len() * N);
        wots.sign(
            hasher,
            &secret(once)[..N],
            address(index),
            &digest,
            &mut signature,
        );
        signature.extend_from_slice(path.as_flattened());
        signature
    }

    fn digest(&self, hashes: &Hashes, randomiser: &[u8], index: u32, message: &[u8]) -> Node {
        let label = b"pqsk identity v1";
        let parts = [label, &self.root, &index.to_be_bytes()[..], message];
        hashes.hasher.digest(randomiser, &parts)
    }
}

/// WOTS+ leaves and their tree, under one public seed.
pub(super) struct Hashes {
    hasher: Hasher,
    wots: Wots,
}

impl Hashes {
    pub(super) fn new(seed: &Value) -> Self {
        Self {
            hasher: Hasher::new(seed),
            wots: Wots::new(N as u8, 4).expect("n = 16 and w = 16 are supported"),
        }
    }
}

impl Tree for Hashes {
    fn leaf(&self, index: u32, once: &Once) -> Value {
        #[cfg(test)]
        super::tests::COMPUTED.with_borrow_mut(|leaves| leaves.push(index));
        let mut leaf = [0; N];
        self.wots
            .leaves(&self.hasher, &secret(once)[..N], address(index), &mut leaf);
        leaf
    }

    fn node(&self, height: usize, index: u32, left: &Value, right: &Value) -> Value {
        let address = Address::node(LAYER, 0, height as u8, index);
        value(&self.hasher.hash(address, &[left, right]))
    }
}

/// `SK.seed` is the first `N` bytes of this.
fn secret(once: &Once) -> Once {
    kdf(&**once, "sk", &[])
}

fn address(index: u32) -> LeafAddress {
    LeafAddress::new(LAYER, index)
}
