//! Batches of one-time ML-KEM keys under a Merkle root, which the identity signs once.
//!
//! After Zajac, "Ephemeral Keys Authenticated with Merkle Trees and Their Use in IoT Applications".

use alloc::vec::Vec;

use zeroize::Zeroizing;

use super::device::{Device, Slot, Stored};
use super::kem;
use crate::address::LeafAddress;
use crate::error::{ParseError, SignError};
use crate::hash::{Hasher, Node};
use crate::identity::generator::{Generator, Once};
use crate::identity::{self, N, Value, split_seed, value};
use crate::reader::Reader;
use crate::window::Window;

const LAYER: u8 = 129;

/// How many one-time keys a batch has: `2^height`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchSize {
    height: u8,
}

impl BatchSize {
    /// 32 keys.
    pub const DEFAULT: Self = Self { height: 5 };

    /// `height` is from 1 to 10.
    pub fn new(height: u8) -> Result<Self, ParseError> {
        let is_valid = (1..=10).contains(&height);
        ParseError::require(is_valid, "a batch's height", "1 to 10", height)?;
        Ok(Self { height })
    }

    pub(super) fn window(self) -> Window {
        Window::new(LAYER, self.height, 0)
    }
}

/// What the identity signs: the root of a batch, with what it takes to climb there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Batch {
    size: BatchSize,
    seed: Value,
    root: Value,
}

impl Batch {
    pub(super) const LEN: usize = 1 + 2 * N;

    pub(super) fn read(reader: &mut Reader) -> Result<Self, ParseError> {
        let size = BatchSize::new(reader.byte()?)?;
        let (seed, root) = (reader.array()?, reader.array()?);
        Ok(Self { size, seed, root })
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        [&[self.size.height][..], &self.seed, &self.root].concat()
    }

    pub(super) fn message(&self) -> Vec<u8> {
        [b"pqsk batch v1", &self.to_bytes()[..]].concat()
    }

    pub(super) fn path_len(&self) -> usize {
        usize::from(self.size.height) * N
    }

    /// Whether `path` shows that `key` is this batch's at `index`.
    pub(super) fn holds(&self, index: u32, key: &kem::PublicKey, path: &[u8]) -> bool {
        let (hasher, window) = (Hasher::new(&self.seed), self.size.window());
        window.leaves().contains(&index)
            && *window.climb(&hasher, index, leaf(&hasher, index, key), path) == self.root
    }
}

/// Its address has another type than an inner node's, so neither can pass for the other.
pub(super) fn leaf(hasher: &Hasher, index: u32, key: &kem::PublicKey) -> Node {
    let layer = LAYER;
    hasher.hash(LeafAddress::new(layer, index).public_key(), &[key])
}

/// A key for one handshake, which consumes it.
pub struct OneTimeKey {
    pub(super) once: Once,
    pub(super) batch: Batch,
    pub(super) index: u32,
    pub(super) path: Vec<u8>,
    /// `identity ‖ its signature of the batch`.
    pub(super) certificate: Vec<u8>,
}

/// A batch whose seeds form a one-way chain. It lives in its device's [`Slot::Batch`].
///
/// It is derived from the secret of the leaf that signs it. So a leaf that goes back signs the same
/// message again, as long as the device keeps to one [`BatchSize`].
pub struct SequentialBatch {
    batch: Batch,
    leaves: Vec<u8>,
    certificate: Vec<u8>,
    next: u32,
    generator: Generator,
}

impl SequentialBatch {
    /// Takes the next key, which is spent and erased in the device before it is returned.
    ///
    /// If none is left, the device's identity first signs a new batch of `size`.
    pub fn take<D: Device>(
        device: &mut D,
        size: BatchSize,
    ) -> Result<OneTimeKey, SignError<D::Error>> {
        let current = Self::load(device)?;
        Self::take_from(current, device, size)
    }

    /// As [`Self::take`], for a host that pairs. So that it pins an identity with a future, one
    /// that is missing, damaged or used up is first replaced by a new one with `params`.
    pub fn take_to_pair<D: Device>(
        device: &mut D,
        size: BatchSize,
        params: identity::Params,
    ) -> Result<OneTimeKey, SignError<D::Error>> {
        let current = Self::load(device)?;
        let identity = match identity::State::load(&mut Stored(device, Slot::Identity))? {
            Some(state) if !state.is_used_up() => state.key,
            _ => {
                let mut seed = Zeroizing::new([0; 32]);
                device.random(&mut *seed);
                let state = identity::State::generate(params, &seed, || device.progress());
                let state = state.map_err(SignError::Device)?;
                state.save(&mut Stored(device, Slot::Identity))?;
                state.key
            }
        };
        let is_its_own = |batch: &Self| batch.certificate.starts_with(&identity.to_bytes());
        Self::take_from(current.filter(is_its_own), device, size)
    }

    /// For an identity that has signed random batches, and may have gone back since: passes over
    /// the leaves before number 512. Returns `false` if it is past them, and so must be replaced.
    pub fn leave_random_batches<D: Device>(device: &mut D) -> Result<bool, SignError<D::Error>> {
        let storage = &mut Stored(device, Slot::Identity);
        let Some(mut identity) = identity::State::load(storage)? else {
            return Ok(true);
        };
        let is_kept = identity.skip_to(512);
        identity.save(storage).map(|()| is_kept)
    }

    /// The device's batch, if it has a key left.
    fn load<D: Device>(device: &mut D) -> Result<Option<Self>, SignError<D::Error>> {
        let batch = crate::storage::load(&mut Stored(device, Slot::Batch), Self::read)?;
        Ok(batch.filter(|stored| stored.next < 1 << stored.batch.size.height))
    }

    fn take_from<D: Device>(
        current: Option<Self>,
        device: &mut D,
        size: BatchSize,
    ) -> Result<OneTimeKey, SignError<D::Error>> {
        let mut keys = current.map_or_else(|| Self::generate(device, size), Ok)?;
        let (batch, index, once) = (keys.batch, keys.next, keys.generator.draw());
        keys.next += 1;
        keys.save(device)?;
        let (hasher, window) = (Hasher::new(&batch.seed), batch.size.window());
        Ok(OneTimeKey {
            once,
            batch,
            index,
            path: window.path(&hasher, &keys.leaves, index),
            certificate: keys.certificate,
        })
    }

    /// Derives a batch, and spends a leaf of the device's identity to sign its root.
    pub(super) fn generate<D: Device>(
        device: &mut D,
        size: BatchSize,
    ) -> Result<Self, SignError<D::Error>> {
        let signer = match identity::State::load(&mut Stored(device, Slot::Identity))? {
            None => return Err(SignError::NoKey),
            Some(state) if state.is_used_up() => return Err(SignError::UsedUp),
            Some(state) => state,
        };
        let (seed, generator) = split_seed(&signer.batch_seed());
        let (hasher, window, mut chain) = (Hasher::new(&seed), size.window(), generator.clone());
        let mut leaves = Vec::with_capacity(N << size.height);
        for index in window.leaves() {
            device.progress().map_err(SignError::Device)?;
            leaves.extend_from_slice(&leaf(&hasher, index, &kem::public_key(&chain.draw())));
        }
        let root = value(&window.root(&hasher, &leaves));
        let batch = Batch { size, seed, root };
        let identity = signer.key.to_bytes();
        let signature = signer.sign(&mut Stored(device, Slot::Identity), &batch.message())?;
        Ok(Self {
            batch,
            leaves,
            certificate: [&identity[..], &signature].concat(),
            next: 0,
            generator,
        })
    }

    fn save<D: Device>(&self, device: &mut D) -> Result<(), SignError<D::Error>> {
        let len = 4 + 32 + Batch::LEN + self.leaves.len() + self.certificate.len();
        crate::storage::save(&mut Stored(device, Slot::Batch), len, |out| {
            out.extend(self.next.to_be_bytes());
            out.extend_from_slice(&self.generator.0);
            out.extend(self.batch.to_bytes());
            out.extend_from_slice(&self.leaves);
            out.extend_from_slice(&self.certificate);
        })
    }

    fn read(mut reader: Reader) -> Result<Self, ParseError> {
        let (next, generator) = (reader.counter()?, Generator(reader.array()?));
        let batch = Batch::read(&mut reader)?;
        Ok(Self {
            batch,
            leaves: reader.take(N << batch.size.height)?.to_vec(),
            certificate: reader.rest().to_vec(),
            next,
            generator,
        })
    }
}
