//! A forest's private side.
//!
//! ```text
//! stored = shape ‖ seed ‖ E ‖ counters ‖ frozen
//! ```

use alloc::vec::Vec;

use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::record::{Record, digest};
use super::shape::{Held, Shape, Tier, encode_counters};
use crate::address::LeafAddress;
use crate::error::SignError;
use crate::hash::{Node, kdf};
use crate::leaves::{Effort, Keys, Leaves};
use crate::position::{Epoch, HintProof};
use crate::reader::{COUNTER_LIMIT, Reader};
use crate::storage::{self, Storage};

/// The private side of a forest. Its counters live in its [`Storage`] and nowhere else.
pub struct Signer {
    shape: Shape,
    seed: Zeroizing<[u8; 32]>,
    keys: Keys,
    leaves: Vec<Leaves>,
}

/// Why a forest's signer released nothing. `E` is the error of its [`Storage`].
#[derive(Clone, Copy, Debug, thiserror::Error, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)] // The messages describe the variants.
pub enum Error<E> {
    #[error(transparent)]
    Sign(#[from] SignError<E>),

    #[error("the hint is not from this key's verifier")]
    WrongHint,
    #[error("every tier's window is used up by lost signatures")]
    Exhausted,
    #[error("the verifier is ahead of the key, so the key was rolled back and has stopped")]
    RolledBack,
}

impl Signer {
    /// Makes a key in `storage` from a fresh random `seed` and `epoch`, with its public key.
    pub fn generate<S: Storage>(
        shape: Shape,
        storage: &mut S,
        seed: [u8; 32],
        epoch: [u8; 16],
    ) -> Result<(Self, Record), Error<S::Error>> {
        // No other scheme or shape shares these one-time keys, even if it is given the same seed.
        let seed = kdf(&*Zeroizing::new(seed), "forest", &[&shape.to_bytes()]);
        let mut signer = Self::new(shape.clone(), seed, Epoch(epoch));
        let counters = alloc::vec![0; shape.tiers.len()];
        let values = shape
            .tiers
            .iter()
            .map(|tier| signer.newest(*tier, 0, tier.values()));
        let values = values.collect::<Result<_, _>>()?;
        signer.save(storage, &counters, false)?;
        let hint_proof = HintProof::of(&signer.randomiser(&counters));
        Ok((
            signer,
            Record {
                shape,
                epoch: Epoch(epoch),
                counters,
                hint_proof,
                values,
            },
        ))
    }

    /// The key in `storage`.
    pub fn open<S: Storage>(storage: &mut S) -> Result<Self, Error<S::Error>> {
        let signer = storage::load(storage, |mut reader| {
            let shape = Shape::read(&mut reader)?;
            Ok(Self::new(
                shape,
                Zeroizing::new(reader.array()?),
                Epoch(reader.array()?),
            ))
        })?;
        Ok(signer.ok_or(SignError::NoKey)?)
    }

    /// Signs `message` for the verifier that sent `hint`, once the new counters are durable.
    pub fn sign<S: Storage>(
        &mut self,
        storage: &mut S,
        hint: &[u8],
        message: &[u8],
    ) -> Result<Vec<u8>, Error<S::Error>> {
        let mut counters = self.counters(storage)?;
        let theirs = self.authenticate(hint).ok_or(Error::WrongHint)?;
        if theirs
            .iter()
            .zip(&counters)
            .any(|(theirs, ours)| theirs > ours)
        {
            self.save(storage, &counters, true)?;
            return Err(Error::RolledBack);
        }

        let tiers = self.shape.tiers.clone();
        let has_room = |&i: &usize| counters[i] - theirs[i] < tiers[i].size();
        let signer = (0..tiers.len()).find(has_room).ok_or(Error::Exhausted)?;
        let (tier, index) = (tiers[signer], counters[signer]);
        counters[signer] += 1;
        if counters[signer] >= COUNTER_LIMIT {
            return Err(SignError::CounterLimit.into());
        }

        let mut path = Vec::new();
        if tier.held == Held::Root {
            let window = tier.window(theirs[signer]);
            let leaves = &mut self.leaves[signer];
            leaves.cover(window.leaves(), &self.keys, Effort::PLAIN, &mut || Ok(()))?;
            path = window.path(&self.keys.hasher, leaves.get(window.leaves()), index);
        }
        let mut announcement = alloc::vec![tier.layer];
        for ((tier, &ours), theirs) in tiers.iter().zip(&counters).zip(theirs) {
            let renewed = tier.values().min(ours - theirs);
            announcement.push(renewed as u8);
            if renewed > 0 {
                announcement.extend(ours.to_be_bytes());
                announcement.extend(self.newest(*tier, ours, renewed)?);
            }
        }

        self.save(storage, &counters, false)?;
        let Keys { hasher, secret, .. } = &self.keys;
        let randomiser = self.randomiser(&counters);
        let digest = digest(hasher, &randomiser, &counters, &announcement, message);
        let mut signature = [&randomiser[..], &announcement].concat();
        let leaf = LeafAddress::new(tier.layer, index);
        tier.wots
            .sign(hasher, secret, leaf, &digest, &mut signature);
        signature.extend(path);
        Ok(signature)
    }

    fn new(shape: Shape, seed: Zeroizing<[u8; 32]>, epoch: Epoch) -> Self {
        Self {
            keys: Keys::new(&seed, shape.n(), epoch),
            leaves: shape
                .tiers
                .iter()
                .map(|tier| Leaves::new(tier.wots, tier.layer))
                .collect(),
            shape,
            seed,
        }
    }

    /// The newest `count` of the values that a verifier holds of `tier` at `counter`.
    fn newest<E>(&mut self, tier: Tier, counter: u32, count: u32) -> Result<Vec<u8>, SignError<E>> {
        let window = tier.window(counter);
        let leaves = &mut self.leaves[usize::from(tier.layer)];
        leaves.cover(window.leaves(), &self.keys, Effort::PLAIN, &mut || Ok(()))?;
        leaves.keep(window.leaves());
        let end = window.leaves().end;
        Ok(match tier.held {
            Held::Leaves => leaves.get(end - count..end).to_vec(),
            Held::Root => window
                .root(&self.keys.hasher, leaves.get(window.leaves()))
                .to_vec(),
        })
    }

    /// The stored counters, if the stored key is this one and may still sign.
    fn counters<S: Storage>(&self, storage: &mut S) -> Result<Vec<u32>, Error<S::Error>> {
        let key = self.key();
        let stored = storage::load(storage, |mut reader| {
            if !reader
                .take(key.len())
                .is_ok_and(|stored| stored.ct_eq(&key).into())
            {
                return Ok(None);
            }
            Ok(Some((
                self.shape.read_counters(&mut reader)?,
                reader.flag("frozen")?,
            )))
        })?;
        match stored.flatten().ok_or(SignError::NoKey)? {
            (_, true) => Err(Error::RolledBack),
            (counters, false) => Ok(counters),
        }
    }

    /// The counters in `hint`, if this key has been there.
    fn authenticate(&self, hint: &[u8]) -> Option<Vec<u32>> {
        let mut reader = Reader::new(hint);
        let counters = self.shape.read_counters(&mut reader).ok()?;
        let hint_proof = HintProof(reader.rest().try_into().ok()?);
        (HintProof::of(&self.randomiser(&counters)) == hint_proof).then_some(counters)
    }

    fn randomiser(&self, counters: &[u32]) -> Node {
        let value = kdf(
            &*self.seed,
            "r",
            &[&self.keys.epoch.0, &encode_counters(counters)],
        );
        Node::new(&value[..self.shape.n()])
    }

    /// The part of the stored value that never changes.
    fn key(&self) -> Zeroizing<Vec<u8>> {
        [&self.shape.to_bytes()[..], &*self.seed, &self.keys.epoch.0]
            .concat()
            .into()
    }

    fn save<S: Storage>(
        &self,
        storage: &mut S,
        counters: &[u32],
        frozen: bool,
    ) -> Result<(), SignError<S::Error>> {
        let parts = [
            &self.key()[..],
            &encode_counters(counters),
            &[frozen.into()],
        ];
        let len = parts.iter().map(|part| part.len()).sum();
        storage::save(storage, len, |out| {
            parts.iter().for_each(|part| out.extend_from_slice(part))
        })
    }
}
