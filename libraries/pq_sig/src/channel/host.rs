//! The host's side of the handshake.

use alloc::vec::Vec;

use super::batch::Batch;
use super::schedule::{Schedule, Share, VERSION, read_point};
use super::{Channel, Error, Step, kem};
use crate::error::ParseError;
use crate::hash::kdf;
use crate::identity::PublicKey;
use crate::reader::Reader;

/// Which keys a host will talk to.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Trust<'a> {
    /// Whichever answers, in order to pair with it. It makes an identity if it has none.
    FirstUse,
    /// As `FirstUse`, but the key first destroys any identity that it has.
    NewIdentity,
    /// Those whose identities have these fingerprints.
    Pinned(&'a [[u8; 32]]),
}

/// What a handshake proved about a key.
///
/// Given to a later [`connect`], it stands in for the signature of the same batch, so guard it as
/// well as the fingerprints. It also exposes a key that goes back, which presumes that the key
/// hands out its one-time keys in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    fingerprint: [u8; 32],
    /// The identity's leaf that signed the batch.
    leaf: u32,
    batch: Batch,
    index: u32,
}

impl Seen {
    /// The fingerprint of the key's identity.
    pub fn fingerprint(&self) -> [u8; 32] {
        self.fingerprint
    }

    /// `version ‖ fingerprint ‖ u32 leaf ‖ batch ‖ u32 index`.
    pub fn to_bytes(&self) -> Vec<u8> {
        let (leaf, index) = (self.leaf.to_be_bytes(), self.index.to_be_bytes());
        let batch = self.batch.to_bytes();
        [&[VERSION][..], &self.fingerprint, &leaf, &batch, &index].concat()
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ParseError> {
        let mut reader = Reader::new(bytes);
        reader.version(VERSION)?;
        let seen = Self {
            fingerprint: reader.array()?,
            leaf: reader.counter()?,
            batch: Batch::read(&mut reader)?,
            index: reader.counter()?,
        };
        reader.finish().map(|()| seen)
    }

    /// Whether this is later than all that `earlier` holds of the same identity. If not, the key
    /// was rolled back or cloned.
    pub fn follows(&self, earlier: &[Self]) -> bool {
        let mut earlier = earlier.iter().filter(|e| e.fingerprint == self.fingerprint);
        earlier.all(|earlier| match self.batch == earlier.batch {
            true => self.index > earlier.index,
            false => self.leaf > earlier.leaf,
        })
    }
}

/// Opens a channel to a key. `exchange` sends it one message, and returns its answer.
///
/// `seen` holds the latest [`Seen`] of any number of keys, and `random` must be fresh.
pub fn connect<E: From<Error>>(
    trust: Trust,
    seen: &[Seen],
    random: &[u8; 32],
    exchange: impl FnMut(Step, &[u8]) -> Result<Vec<u8>, E>,
) -> Result<(Channel, Seen), E> {
    let (channel, now) = connect_in_any_order(trust, seen, random, exchange)?;
    match now.follows(seen) {
        true => Ok((channel, now)),
        false => Err(Error::RolledBack.into()),
    }
}

/// [`connect`] without its last check, for a host that notes which key has gone back. It must
/// ask [`Seen::follows`] before it uses the channel.
pub fn connect_in_any_order<E: From<Error>>(
    trust: Trust,
    seen: &[Seen],
    random: &[u8; 32],
    mut exchange: impl FnMut(Step, &[u8]) -> Result<Vec<u8>, E>,
) -> Result<(Channel, Seen), E> {
    let share = Share::new(random);
    let pairs = match trust {
        Trust::Pinned(_) => 0,
        Trust::FirstUse => 1,
        Trust::NewIdentity => 2,
    };
    let hello = [&[VERSION, pairs], share.point().as_bytes()].concat();
    let offer_bytes = exchange(Step::Hello, &hello)?;

    let offer = Offer::check(&offer_bytes)?;
    let random = kdf(random, "kem", &[]);
    let (ciphertext, shared) = kem::encapsulate(offer.key, &random).ok_or(Error::InvalidKey)?;
    let schedule = Schedule::new(&hello, &offer_bytes, share.agree(&offer.point));
    let [host, key] = schedule.finish(&ciphertext, &shared);
    let mut channel = Channel::new(host, key);

    let wants_signature = !seen.iter().any(|seen| seen.batch == offer.batch);
    let request = channel.seal([wants_signature.into()].into())?;
    let proof = exchange(Step::Finish, &[&ciphertext, &request[..]].concat())?;
    let now = offer.authenticate(&channel.open(proof)?, trust, seen)?;
    Ok((channel, now))
}

/// An offer whose one-time key is in its batch. Nothing yet says whose batch that is.
struct Offer<'a> {
    point: p256::PublicKey,
    batch: Batch,
    index: u32,
    key: &'a kem::PublicKey,
}

impl<'a> Offer<'a> {
    fn check(bytes: &'a [u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(bytes);
        let offer = Self {
            point: read_point(&mut reader)?,
            batch: Batch::read(&mut reader)?,
            index: reader.counter()?,
            key: reader.borrow()?,
        };
        let path = reader.take(offer.batch.path_len())?;
        reader.finish()?;
        let is_in_batch = offer.batch.holds(offer.index, offer.key, path);
        is_in_batch.then_some(offer).ok_or(Error::Path)
    }

    /// Requires that the identity in `proof` is trusted, and that it signed this batch.
    fn authenticate(&self, proof: &[u8], trust: Trust, seen: &[Seen]) -> Result<Seen, Error> {
        let mut reader = Reader::new(proof);
        let identity = PublicKey::from_bytes(reader.take(PublicKey::LEN)?)?;
        let fingerprint = identity.fingerprint();
        if matches!(trust, Trust::Pinned(pinned) if !pinned.contains(&fingerprint)) {
            return Err(Error::Unknown { fingerprint });
        }
        let mut earlier = seen.iter().filter(|seen| seen.fingerprint == fingerprint);
        let leaf = match earlier.find(|seen| seen.batch == self.batch) {
            Some(checked) => Some(checked.leaf),
            None => identity.verify(&self.batch.message(), reader.rest()),
        };
        Ok(Seen {
            fingerprint,
            leaf: leaf.ok_or(Error::Unsigned)?,
            batch: self.batch,
            index: self.index,
        })
    }
}
