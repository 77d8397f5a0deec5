//! MT-ANT: the keys of ANT-FS under a Merkle root. Each signature carries its key and that key's
//! path, so a verifier trusts only the root, and needs no key server.

use alloc::vec::Vec;

use super::one_time::{self, OneTimeKey};
use super::ring::Multiplier;
use super::shares::Shares;
use super::{KEY_LEN, PublicSeed, SIGNATURE_LEN, Scheme};
use crate::address::LeafAddress;
use crate::error::{ParseError, SignError};
use crate::hash::{Hasher, Node};
use crate::identity::{N, Value, value};
use crate::reader::Reader;
use crate::storage::{self, Storage};
use crate::window::Window;

/// The first byte of a public key. An [identity](crate::identity)'s is 1.
const TAG: u8 = 2;
const LAYER: u8 = 131;

/// The height of a tree, from 1 to 16. The signer stores 16 bytes for each of its leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Height(u8);

/// The root of a tree, with what it takes to climb there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey {
    height: Height,
    seed: PublicSeed,
    root: Value,
}

/// Makes a key from a fresh `seed`, in place of whatever `storage` holds.
///
/// This computes every period's key. Never use a seed twice: it would start again at period 0.
pub fn generate<S: Storage>(
    storage: &mut S,
    height: Height,
    seed: &[u8; 32],
) -> Result<PublicKey, SignError<S::Error>> {
    let shares = Shares::new(Scheme::AntFs, seed);
    let (a, hasher) = (Multiplier::new(&shares.seed), Hasher::new(&shares.seed));
    let (mut ahead, mut leaves) = (shares.clone(), Vec::new());
    for (period, once) in core::iter::from_fn(|| ahead.draw()).take(1 << height.0) {
        let key = OneTimeKey::of(&a, period, &once).to_bytes();
        leaves.extend_from_slice(&leaf(&hasher, period, &key));
    }
    let state = State {
        height,
        root: value(&height.window().root(&hasher, &leaves)),
        shares,
        leaves,
    };
    state.save(storage)?;
    Ok(state.key())
}

/// Signs with the next leaf, which is spent and erased in `storage` before it signs.
pub fn sign<S: Storage>(storage: &mut S, message: &[u8]) -> Result<Vec<u8>, SignError<S::Error>> {
    let mut state = storage::load(storage, State::read)?.ok_or(SignError::NoKey)?;
    let (key, window) = (state.key(), state.height.window());
    let drawn = state.shares.draw();
    let drawn = drawn.filter(|(period, _)| window.leaves().contains(period));
    let (period, once) = drawn.ok_or(SignError::UsedUp)?;
    state.save(storage)?;
    let signature = [
        one_time::sign(&key.seed, period, &once, message),
        OneTimeKey::of(&Multiplier::new(&key.seed), period, &once).to_bytes(),
        window.path(&Hasher::new(&key.seed), &state.leaves, period),
    ];
    let signature = signature.concat();
    match key.verify(message, &signature) {
        Some(_) => Ok(signature),
        None => Err(SignError::Glitch),
    }
}

impl Height {
    /// 1,024 signatures.
    pub const DEFAULT: Self = Self(10);

    /// A tree of `2^height` signatures.
    pub fn new(height: u8) -> Result<Self, ParseError> {
        ParseError::require((1..=16).contains(&height), "h", "1 to 16", height)?;
        Ok(Self(height))
    }

    fn window(self) -> Window {
        Window::new(LAYER, self.0, 0)
    }
}

impl PublicKey {
    /// The length of the encoding.
    pub const LEN: usize = 2 + 2 * N;

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ParseError> {
        let mut reader = Reader::new(bytes);
        let tag = reader.byte()?;
        ParseError::require(tag == TAG, "an MT-ANT key's first byte", "2", tag)?;
        reader.require_len(Self::LEN)?;
        let height = Height::new(reader.byte()?)?;
        let (seed, root) = (reader.array()?, reader.array()?);
        Ok(Self { height, seed, root })
    }

    /// `0x02 ‖ h ‖ PK.seed ‖ root`.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..2].copy_from_slice(&[TAG, self.height.0]);
        bytes[2..].copy_from_slice([self.seed, self.root].as_flattened());
        bytes
    }

    /// The leaf that made `signature`, if it is this key's signature of `message`.
    #[must_use]
    pub fn verify(&self, message: &[u8], signature: &[u8]) -> Option<u32> {
        let (window, hasher) = (self.height.window(), Hasher::new(&self.seed));
        let (signature, rest) = signature.split_at_checked(SIGNATURE_LEN)?;
        let (key, path) = rest.split_at_checked(KEY_LEN)?;
        let period = super::period(signature).filter(|i| window.leaves().contains(i))?;
        let is_valid = path.len() == usize::from(self.height.0) * N
            && *window.climb(&hasher, period, leaf(&hasher, period, key), path) == self.root
            && OneTimeKey::from_bytes(period, key)
                .is_ok_and(|key| key.verify(&self.seed, message, signature));
        is_valid.then_some(period)
    }
}

/// Stored as `h ‖ root ‖ shares ‖ leaves`.
struct State {
    height: Height,
    root: Value,
    shares: Shares<3>,
    leaves: Vec<u8>,
}

impl State {
    fn key(&self) -> PublicKey {
        PublicKey {
            height: self.height,
            seed: self.shares.seed,
            root: self.root,
        }
    }

    fn read(mut reader: Reader<'_>) -> Result<Self, ParseError> {
        let height = Height::new(reader.byte()?)?;
        let state = Self {
            height,
            root: reader.array()?,
            shares: Shares::read(&mut reader)?,
            leaves: reader.take(N << height.0)?.to_vec(),
        };
        reader.finish().map(|()| state)
    }

    fn save<S: Storage>(&self, storage: &mut S) -> Result<(), SignError<S::Error>> {
        let len = 1 + N + Shares::<3>::LEN + self.leaves.len();
        storage::save(storage, len, |out| {
            out.push(self.height.0);
            out.extend(self.root);
            self.shares.write(out);
            out.extend_from_slice(&self.leaves);
        })
    }
}

fn leaf(hasher: &Hasher, index: u32, key: &[u8]) -> Node {
    hasher.hash(LeafAddress::new(LAYER, index).public_key(), &[key])
}
