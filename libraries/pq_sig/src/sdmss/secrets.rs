//! A credential's seed, and what is derived from it (protocol, section 2).

use zeroize::{Zeroize, ZeroizeOnDrop, Zeroizing};

use super::hint::HintKey;
use super::params::Params;
use crate::hash::{Node, kdf};
use crate::position::{Epoch, HintProof, Position};

/// The secret of one credential: 32 random bytes, never derived from an elliptic-curve key.
#[derive(Clone, Zeroize, ZeroizeOnDrop)]
pub struct Seed(pub(crate) [u8; 32]);

impl From<[u8; 32]> for Seed {
    fn from(bytes: [u8; 32]) -> Self {
        Self(bytes)
    }
}

impl Seed {
    /// `R`, which makes the digest unpredictable. It is secret until `position` is durable.
    pub(super) fn randomiser(&self, n: usize, position: Position) -> Node {
        Node::new(&kdf(&self.0, "r", &[&position.to_bytes()])[..n])
    }

    pub(super) fn hint_proof(&self, position: Position) -> HintProof {
        HintProof::of(&self.randomiser(16, position))
    }

    pub(super) fn hint_key(&self) -> HintKey {
        HintKey(first_half(&kdf(&self.0, "hint", &[])))
    }

    pub(super) fn cache_key(&self, params: Params) -> Zeroizing<[u8; 32]> {
        kdf(&self.0, "cache", &[&params.to_bytes()])
    }

    /// A later epoch. The request is mixed in because a rollback may roll back a generator too.
    pub(super) fn epoch(&self, random: &[u8; 32], client_data_hash: &[u8; 32]) -> Epoch {
        Epoch(first_half(&kdf(
            &self.0,
            "epoch",
            &[random, client_data_hash],
        )))
    }

    pub(super) fn ml_dsa_seed(&self) -> Zeroizing<[u8; 32]> {
        kdf(&self.0, "mldsa", &[])
    }

    pub(crate) fn p256_key(&self) -> p256::SecretKey {
        let candidate = |i: u32| kdf(&self.0, "p256", &[&i.to_be_bytes()]);
        (0..)
            .find_map(|i| p256::SecretKey::from_bytes(candidate(i).as_slice().into()).ok())
            .expect("a candidate is out of range with probability 2^-32")
    }
}

fn first_half(bytes: &[u8; 32]) -> [u8; 16] {
    bytes.as_chunks().0[0]
}
