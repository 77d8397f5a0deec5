//! The two forward-secure schemes, behind one pair of types.

use std::convert::Infallible;

use pq_sig::ant::tree;
use pq_sig::{SignError, Storage, identity};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::Error;

/// The SHA-256 of a log's first key. It is all that a verifier must trust.
pub type Fingerprint = [u8; 32];

/// What signs the seals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// The hash-based scheme of a key's [identity](pq_sig::identity).
    #[default]
    Identity,
    /// [MT-ANT](pq_sig::ant), which rests on lattices, with parameters that nobody has reviewed.
    Ant,
}

/// `scheme ‖ height ‖ PK.seed ‖ root`, in either scheme.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PublicKey {
    Identity(identity::PublicKey),
    Ant(tree::PublicKey),
}

/// A key and its secret state, which is in RAM until the sealer saves it.
#[derive(Clone)]
pub(crate) struct Signer {
    pub(crate) key: PublicKey,
    pub(crate) secret: Zeroizing<Vec<u8>>,
}

/// A signer's state while it signs.
struct Ram(Zeroizing<Vec<u8>>);

impl PublicKey {
    pub(crate) const LEN: usize = identity::PublicKey::LEN;

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let identity = identity::PublicKey::from_bytes(bytes).map(Self::Identity);
        identity
            .or_else(|_| tree::PublicKey::from_bytes(bytes).map(Self::Ant))
            .ok()
    }

    pub(crate) fn to_bytes(self) -> [u8; Self::LEN] {
        match self {
            Self::Identity(key) => key.to_bytes(),
            Self::Ant(key) => key.to_bytes(),
        }
    }

    pub(crate) fn fingerprint(self) -> Fingerprint {
        Sha256::digest(self.to_bytes()).into()
    }

    /// The scheme and the height, which all keys of a log share.
    pub(crate) fn kind(self) -> [u8; 2] {
        let [scheme, height, ..] = self.to_bytes();
        [scheme, height]
    }

    /// How many seals a key signs.
    pub(crate) fn leaves(self) -> u64 {
        1 << self.kind()[1]
    }

    /// The number of the last seal of the key that signs seal `number`.
    pub(crate) fn last_seal(self, number: u64) -> u64 {
        number | (self.leaves() - 1)
    }

    /// Whether `signature` is by the leaf that seal `number` must use.
    pub(crate) fn signs(self, number: u64, message: &[u8], signature: &[u8]) -> bool {
        let leaf = match self {
            Self::Identity(key) => key.verify(message, signature),
            Self::Ant(key) => key.verify(message, signature),
        };
        leaf.map(u64::from) == Some(number % self.leaves())
    }
}

impl Signer {
    pub(crate) fn generate(scheme: Scheme, seed: &[u8; 32]) -> Result<Self, Error> {
        match scheme {
            Scheme::Ant => Self::ant(tree::Height::DEFAULT, seed),
            Scheme::Identity => Self::new(|ram| {
                identity::generate(ram, identity::Params::DEFAULT, seed).map(PublicKey::Identity)
            }),
        }
    }

    pub(crate) fn ant(height: tree::Height, seed: &[u8; 32]) -> Result<Self, Error> {
        Self::new(|ram| tree::generate(ram, height, seed).map(PublicKey::Ant))
    }

    /// A new key of the same kind.
    pub(crate) fn successor(&self, seed: &[u8; 32]) -> Result<Self, Error> {
        match self.key {
            PublicKey::Identity(_) => Self::generate(Scheme::Identity, seed),
            PublicKey::Ant(_) => {
                let height = tree::Height::new(self.key.kind()[1]);
                Self::ant(height.expect("the key was parsed with it"), seed)
            }
        }
    }

    /// A signature by the next leaf, and the signer without that leaf. The signature may be shown
    /// to nobody until that signer has durably replaced this one.
    pub(crate) fn sign(&self, message: &[u8]) -> Result<(Vec<u8>, Self), Error> {
        let (key, mut ram) = (self.key, Ram(self.secret.clone()));
        let signature = match key {
            PublicKey::Identity(_) => identity::sign(&mut ram, message),
            PublicKey::Ant(_) => tree::sign(&mut ram, message),
        };
        Ok((signature.map_err(failed)?, Self { key, secret: ram.0 }))
    }

    fn new(
        generate: impl FnOnce(&mut Ram) -> Result<PublicKey, SignError<Infallible>>,
    ) -> Result<Self, Error> {
        let mut ram = Ram(Zeroizing::default());
        let key = generate(&mut ram).map_err(failed)?;
        Ok(Self { key, secret: ram.0 })
    }
}

impl Storage for Ram {
    type Error = Infallible;

    fn load(&mut self) -> Result<Option<Zeroizing<Vec<u8>>>, Infallible> {
        Ok(Some(self.0.clone()))
    }

    fn save(&mut self, value: &[u8]) -> Result<(), Infallible> {
        self.0 = Zeroizing::new(value.to_vec());
        Ok(())
    }
}

fn failed(error: SignError<Infallible>) -> Error {
    Error::Signing(error.to_string())
}
