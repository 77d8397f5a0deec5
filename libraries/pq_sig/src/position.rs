//! Where a key is, and why it came there.

use core::fmt;

use subtle::ConstantTimeEq;

use crate::error::ParseError;
use crate::hash::{Hasher, MAX_N};
use crate::reader::Reader;

pub(crate) const HINT_PROOF_LEN: usize = 8;

/// Names one generation of a credential's one-time keys. A key that loses its place starts another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch(pub [u8; 16]);

/// An epoch, and the next unused leaf of each tier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// The epoch that the counters belong to.
    pub epoch: Epoch,
    /// The next unused shallow leaf.
    pub shallow: u32,
    /// The next unused deep leaf.
    pub deep: u32,
}

/// The start of a position's `R`: proof that the key has been there. Compared in constant time.
#[derive(Clone, Copy, Eq)]
pub(crate) struct HintProof(pub(crate) [u8; HINT_PROOF_LEN]);

/// Why a key started a new epoch. This is the key's own claim, and a thief can claim any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    /// The key had no state for the credential: it was evicted, damaged or restored from a copy.
    StateLost = 1,
    /// The verifier was in an unrelated epoch: a clone, a very old tab or a restored database.
    ForeignEpoch = 2,
    /// The verifier had seen signatures that the key does not remember: a rollback or a clone.
    VerifierAhead = 3,
    /// Routine, for `sdmss-128-hash` alone: after a restart, an old tab or many losses. Only a
    /// verifier reports this; the key stores it as lost state, and marks its lineage.
    Renewal = 4,
}

impl Epoch {
    /// The epoch's hash functions, whose `PK.seed` is the epoch padded with zeros.
    pub(crate) fn hasher(self, n: usize) -> Hasher {
        let mut public_seed = [0; MAX_N];
        public_seed[..16].copy_from_slice(&self.0);
        Hasher::new(&public_seed[..n])
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl Position {
    pub(crate) fn start_of(epoch: Epoch) -> Self {
        Self {
            epoch,
            shallow: 0,
            deep: 0,
        }
    }

    /// `E ‖ u32 s ‖ u32 d`.
    pub(crate) fn to_bytes(self) -> [u8; 24] {
        let mut bytes = [0; 24];
        bytes[..16].copy_from_slice(&self.epoch.0);
        bytes[16..20].copy_from_slice(&self.shallow.to_be_bytes());
        bytes[20..].copy_from_slice(&self.deep.to_be_bytes());
        bytes
    }

    pub(crate) fn read(reader: &mut Reader<'_>) -> Result<Self, ParseError> {
        Ok(Self {
            epoch: Epoch(reader.array()?),
            shallow: reader.counter()?,
            deep: reader.counter()?,
        })
    }
}

impl HintProof {
    pub(crate) fn of(randomiser: &[u8]) -> Self {
        Self(randomiser.as_chunks().0[0])
    }
}

impl PartialEq for HintProof {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl fmt::Debug for HintProof {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HintProof")
    }
}

impl Reason {
    /// Whether an honest key that was never copied or rolled back would rarely give this reason.
    pub fn suggests_clone(self) -> bool {
        matches!(self, Self::ForeignEpoch | Self::VerifierAhead)
    }

    /// `state_lost`, `foreign_epoch` or `verifier_ahead`, as in JSON, where a renewal is lost state
    /// with `renewed` beside it.
    pub fn name(self) -> &'static str {
        match self {
            Self::StateLost | Self::Renewal => "state_lost",
            Self::ForeignEpoch => "foreign_epoch",
            Self::VerifierAhead => "verifier_ahead",
        }
    }

    /// The reason with this code; code 0 is a credential's first epoch, which needs none.
    pub(crate) fn from_code(code: u8) -> Result<Option<Self>, ParseError> {
        match code {
            0 => Ok(None),
            1 => Ok(Some(Self::StateLost)),
            2 => Ok(Some(Self::ForeignEpoch)),
            3 => Ok(Some(Self::VerifierAhead)),
            value => Err(ParseError::Undefined {
                field: "reason",
                value,
            }),
        }
    }

    pub(crate) fn code(reason: Option<Self>) -> u8 {
        reason.map_or(0, |reason| reason as u8)
    }
}
