//! A long-lived, forward-secure Merkle signature key, by which a device proves what it is.
//!
//! After Eisenbarth, von Maurich and Ye, "Faster Hash-Based Signatures with Bounded Leakage".
//! `docs/channel.md` has the bytes. The key lives in its [`Storage`] alone: there is no value to
//! clone, and every signature loads the state and commits the next one first.
//!
//! ```
//! use pq_sig::identity::{self, Params};
//! # use zeroize::Zeroizing;
//! # struct Flash(Option<Vec<u8>>);
//! # impl pq_sig::Storage for Flash {
//! #     type Error = std::convert::Infallible;
//! #     fn load(&mut self) -> Result<Option<Zeroizing<Vec<u8>>>, Self::Error> {
//! #         Ok(self.0.clone().map(Zeroizing::new))
//! #     }
//! #     fn save(&mut self, state: &[u8]) -> Result<(), Self::Error> {
//! #         Ok(self.0 = Some(state.to_vec()))
//! #     }
//! # }
//! # let mut flash = Flash(None);
//!
//! let key = identity::generate(&mut flash, Params::DEFAULT, &rand::random())?;
//! let signature = identity::sign(&mut flash, b"it is me")?;
//! assert_eq!(key.verify(b"it is me", &signature), Some(0));
//! assert_eq!(key.verify(b"it is you", &signature), None);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bds;
pub(crate) mod generator;
mod params;
mod public_key;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;

pub use params::{Params, Traversal};
pub use public_key::PublicKey;

use crate::error::SignError;
use crate::hash::kdf;
use crate::storage::{self, Storage};
use bds::Bds;
use generator::Generator;
use public_key::Hashes;

/// The length of a hash value.
pub(crate) const N: usize = 16;
pub(crate) type Value = [u8; N];

/// Makes a key from a fresh `seed`, in place of whatever `storage` holds.
///
/// This computes all `2^H` leaves. Never use a seed twice: it would start again at leaf 0.
pub fn generate<S: Storage>(
    storage: &mut S,
    params: Params,
    seed: &[u8; 32],
) -> Result<PublicKey, SignError<S::Error>> {
    let state = State::generate(params, seed, || Ok::<_, SignError<S::Error>>(()))?;
    state.save(storage)?;
    Ok(state.key)
}

/// Signs with the next leaf, which is spent and erased in `storage` before it signs.
pub fn sign<S: Storage>(storage: &mut S, message: &[u8]) -> Result<Vec<u8>, SignError<S::Error>> {
    let state = State::load(storage)?.ok_or(SignError::NoKey)?;
    state.sign(storage, message)
}

pub(crate) struct State {
    pub(crate) key: PublicKey,
    bds: Bds,
}

impl State {
    pub(crate) fn generate<E>(
        params: Params,
        seed: &[u8; 32],
        progress: impl FnMut() -> Result<(), E>,
    ) -> Result<Self, E> {
        let (seed, generator) = split_seed(seed);
        let (bds, root) = Bds::generate(params, generator, &Hashes::new(&seed), progress)?;
        let height = params.height;
        let key = PublicKey { height, seed, root };
        Ok(Self { key, bds })
    }

    pub(crate) fn load<S: Storage>(storage: &mut S) -> Result<Option<Self>, SignError<S::Error>> {
        storage::load(storage, |mut reader| {
            let (seed, root) = (reader.array()?, reader.array()?);
            let bds = Bds::read(&mut reader)?;
            let height = bds.params.height;
            let key = PublicKey { height, seed, root };
            Ok(Self { key, bds })
        })
    }

    pub(crate) fn is_used_up(&self) -> bool {
        self.bds.next >= 1 << self.key.height
    }

    /// A secret that belongs to the next leaf, and is erased with it.
    #[cfg(feature = "channel")]
    pub(crate) fn batch_seed(&self) -> generator::Once {
        kdf(&*self.bds.peek(), "batch", &[])
    }

    /// Erases the leaves before `leaf`. Returns `false` if the key has come that far already.
    #[cfg(feature = "channel")]
    pub(crate) fn skip_to(&mut self, leaf: u32) -> bool {
        let (skipped, hashes) = (self.bds.next..leaf, Hashes::new(&self.key.seed));
        skipped.clone().for_each(|_| drop(self.bds.spend(&hashes)));
        !skipped.is_empty()
    }

    /// Consumes the state, so that the only way to a second signature is through `storage`.
    pub(crate) fn sign<S: Storage>(
        mut self,
        storage: &mut S,
        message: &[u8],
    ) -> Result<Vec<u8>, SignError<S::Error>> {
        if self.is_used_up() {
            return Err(SignError::UsedUp);
        }
        let (key, index) = (self.key, self.bds.next);
        let (once, path) = self.bds.spend(&Hashes::new(&key.seed));
        self.save(storage)?;
        let signature = key.sign(index, &once, &path, message);
        match key.verify(message, &signature) {
            Some(_) => Ok(signature),
            None => Err(SignError::Glitch),
        }
    }

    pub(crate) fn save<S: Storage>(&self, storage: &mut S) -> Result<(), SignError<S::Error>> {
        storage::save(storage, 2 * N + self.bds.len(), |out| {
            out.extend([self.key.seed, self.key.root].as_flattened());
            self.bds.write(out);
        })
    }
}

/// A tree's public seed and the start of its secrets, neither of which leads back to `seed`.
pub(crate) fn split_seed(seed: &[u8; 32]) -> (Value, Generator) {
    let public = value(&*kdf(seed, "public", &[]));
    (public, Generator(*kdf(seed, "secret", &[])))
}

/// The first `N` of `bytes`.
pub(crate) fn value(bytes: &[u8]) -> Value {
    bytes.as_chunks().0[0]
}
