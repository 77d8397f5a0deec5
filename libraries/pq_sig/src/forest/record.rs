//! A forest's public key, and verification.
//!
//! ```text
//! record    = shape ‖ E ‖ counters ‖ proof ‖ each tier's leaves or root
//! hint      = counters ‖ proof
//! ann       = u8 signing tier ‖ for each tier: u8 k [‖ u32 counter ‖ its newest k values, if k > 0]
//! signature = R ‖ ann ‖ WOTS+ signature [‖ path]
//! ```

use alloc::vec::Vec;

use super::shape::{Held, Shape, encode_counters};
use crate::address::LeafAddress;
use crate::answer::Tier;
use crate::error::{ParseError, VerifyError};
use crate::hash::{Hasher, Node};
use crate::position::{Epoch, HintProof};
use crate::reader::Reader;

/// A forest's public key at one position. [`verify`](Self::verify) leads to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub(super) shape: Shape,
    pub(super) epoch: Epoch,
    pub(super) counters: Vec<u32>,
    pub(super) hint_proof: HintProof,
    /// Each tier's leaves, end to end, or its root.
    pub(super) values: Vec<Vec<u8>>,
}

impl Record {
    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ParseError> {
        let mut reader = Reader::new(bytes);
        let shape = Shape::read(&mut reader)?;
        let epoch = Epoch(reader.array()?);
        let counters = shape.read_counters(&mut reader)?;
        let hint_proof = HintProof(reader.array()?);
        let values = shape
            .tiers
            .iter()
            .map(|tier| Ok(reader.take(tier.values() as usize * shape.n())?.into()));
        let values = values.collect::<Result<_, _>>()?;
        reader.finish()?;
        Ok(Self {
            shape,
            epoch,
            counters,
            hint_proof,
            values,
        })
    }

    /// The encoded public key.
    pub fn to_bytes(&self) -> Vec<u8> {
        [
            &self.shape.to_bytes()[..],
            &self.epoch.0,
            &self.hint(),
            &self.values.concat(),
        ]
        .concat()
    }

    /// The next unused leaf of each tier, as of the last signature that this record has seen.
    pub fn counters(&self) -> &[u32] {
        &self.counters
    }

    /// Tells the signer this position. It is authenticated, but not hidden.
    pub fn hint(&self) -> Vec<u8> {
        [&encode_counters(&self.counters)[..], &self.hint_proof.0].concat()
    }

    /// Checks `signature`, and returns the record that must replace this one and the tier that signed.
    ///
    /// Errors call a tier [`Tier::Shallow`] if it is held as leaves, and [`Tier::Deep`] otherwise.
    pub fn verify(&self, message: &[u8], signature: &[u8]) -> Result<(Self, usize), VerifyError> {
        let n = self.shape.n();
        let mut reader = Reader::new(signature);
        let randomiser = reader.take(n)?;
        let layer = reader.byte()?;
        let signer = usize::from(layer);
        let undefined = |field, value| ParseError::Undefined { field, value };
        let tier = self
            .shape
            .tiers
            .get(signer)
            .ok_or(undefined("tier", layer))?;

        let mut next = Self {
            hint_proof: HintProof::of(randomiser),
            ..self.clone()
        };
        let tiers = self
            .shape
            .tiers
            .iter()
            .zip(&mut next.counters)
            .zip(&mut next.values);
        for ((tier, counter), values) in tiers {
            let renewed = match reader.byte()? {
                0 => continue,
                k if u32::from(k) > tier.values() => return Err(undefined("count", k).into()),
                k => u32::from(k),
            };
            let spent = reader
                .counter()?
                .checked_sub(*counter)
                .ok_or(VerifyError::Stale)?;
            // Whatever is not announced must be held already.
            let dropped = spent.min(tier.values());
            if dropped > renewed {
                return Err(VerifyError::OutsideWindow);
            }
            *counter += spent;
            values.drain(..dropped as usize * n);
            values.truncate((tier.values() - renewed) as usize * n);
            values.extend_from_slice(reader.take(renewed as usize * n)?);
        }
        let announcement = &signature[n..reader.offset()];
        let chains = reader.take(tier.wots.signature_len())?;
        let path = reader.take(if tier.held == Held::Root {
            usize::from(tier.height) * n
        } else {
            0
        })?;
        reader.finish()?;

        let window = tier.window(self.counters[signer]);
        let index = match next.counters[signer] - window.start {
            0 => return Err(VerifyError::Stale),
            spent if spent > tier.size() => return Err(VerifyError::OutsideWindow),
            spent => window.start + spent - 1,
        };
        let hasher = self.epoch.hasher(n);
        let digest = digest(&hasher, randomiser, &next.counters, announcement, message);
        let leaf = tier
            .wots
            .recover(&hasher, LeafAddress::new(layer, index), &digest, chains);
        let (found, place, name) = match tier.held {
            Held::Leaves => (leaf, (index - window.start) as usize * n, Tier::Shallow),
            Held::Root => (window.climb(&hasher, index, leaf, path), 0, Tier::Deep),
        };
        if !self.values[signer][place..].starts_with(&found) {
            return Err(VerifyError::Mismatch(name));
        }
        Ok((next, signer))
    }
}

/// The digest covers every counter, even those that are not sent.
pub(super) fn digest(
    hasher: &Hasher,
    randomiser: &[u8],
    counters: &[u32],
    announcement: &[u8],
    message: &[u8],
) -> Node {
    hasher.digest(
        randomiser,
        &[
            b"Merkle forest v1 digest",
            &encode_counters(counters),
            announcement,
            message,
        ],
    )
}
