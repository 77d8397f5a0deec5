//! The public key, which is all that a verifier keeps (protocol, sections 4 and 5).

use alloc::vec::Vec;
use core::fmt;

use subtle::ConstantTimeEq;

use super::hint::{HINT_LEN, HintKey};
use super::params::{MAX_SHALLOW_LEAVES, Params};
use crate::error::ParseError;
use crate::hash::{MAX_N, Node};
use crate::position::{HintProof, Position};
use crate::reader::Reader;

/// A credential's public key at one position. [`verify`](Self::verify) leads to the next.
///
/// It holds the key that hides hints, so keep its encoding out of pages and logs.
#[derive(Clone)]
pub struct Record {
    pub(super) params: Params,
    pub(super) position: Position,
    pub(super) hint_proof: HintProof,
    pub(super) hint_key: HintKey,
    /// The shallow window, end to end and then zeros. Inline, so that verifying never allocates.
    pub(super) leaves: [u8; MAX_SHALLOW_LEAVES * MAX_N],
    pub(super) root: Node,
    /// What the verifier keeps of the backup key. It is empty without one.
    pub(super) commitment: Node,
}

impl Record {
    /// Reads the protocol's `public`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ParseError> {
        let mut reader = Reader::new(bytes);
        let params = Params::from_bytes(reader.array()?)?;
        reader.require_len(params.public_key_len())?;
        Ok(Self {
            params,
            position: Position::read(&mut reader)?,
            hint_proof: HintProof(reader.array()?),
            hint_key: HintKey(reader.array()?),
            leaves: window(reader.take(params.windows_len() - params.n())?, &[]),
            root: Node::new(reader.take(params.n())?),
            commitment: Node::new(reader.rest()),
        })
    }

    /// The bytes that [`from_bytes`](Self::from_bytes) reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        [
            &self.params.to_bytes()[..],
            &self.position.to_bytes(),
            &self.hint_proof.0,
            &self.hint_key.0,
            self.shallow_window(),
            &self.root,
            &self.commitment,
        ]
        .concat()
    }

    /// The credential's parameters.
    pub fn params(&self) -> Params {
        self.params
    }

    /// Where the key was after the last signature that this record has seen.
    pub fn position(&self) -> Position {
        self.position
    }

    /// A hint that tells the key this position. `iv` must be fresh and random for each ceremony.
    pub fn hint(&self, iv: [u8; 12]) -> [u8; HINT_LEN] {
        self.hint_key.mask(iv, self.position, self.hint_proof)
    }

    pub(super) fn shallow_window(&self) -> &[u8] {
        &self.leaves[..self.params.windows_len() - self.params.n()]
    }
}

/// The shallow window that `kept` and then `announced` make.
pub(super) fn window(kept: &[u8], announced: &[u8]) -> [u8; MAX_SHALLOW_LEAVES * MAX_N] {
    let mut leaves = [0; _];
    leaves[..kept.len()].copy_from_slice(kept);
    leaves[kept.len()..][..announced.len()].copy_from_slice(announced);
    leaves
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.to_bytes().ct_eq(&other.to_bytes()).into()
    }
}

impl Eq for Record {}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("params", &self.params)
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}
