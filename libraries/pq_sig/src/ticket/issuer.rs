//! The public key of a set of tickets: `u8 scheme ‖ u8 h ‖ PK.seed ‖ SHA-256(RP ID) ‖ anchor`.

use alloc::vec::Vec;
use core::fmt;

use sha2::{Digest, Sha256};

#[cfg(feature = "bilinear")]
use super::bilinear::Bilinear;
use super::subsets::Subsets;
use super::{Error, MAX_KEYS, N, TICKETS_PER_KEY};
use crate::error::ParseError;
use crate::hash::Hasher;
use crate::reader::Reader;

const MAX_HEIGHT: u8 = (MAX_KEYS * TICKETS_PER_KEY).ilog2() as u8;
const SEED_OFFSET: usize = 2;
const SITE_OFFSET: usize = SEED_OFFSET + N;
const ANCHOR_OFFSET: usize = SITE_OFFSET + 32;

/// How a ticket signs. Its number also serves as the version of every format that follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheme {
    /// Reveals half of 132 hash preimages. It is post-quantum.
    Hash = 1,
    /// Adds points of BLS12-381. It is **not post-quantum**, and needs the feature `bilinear`.
    Bilinear = 2,
}

/// What a site needs to verify the tickets of one organisation. It holds no secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Issuer {
    scheme: Scheme,
    bytes: Vec<u8>,
    digest: [u8; 32],
}

/// What differs between the schemes. A ticket is `u32 i ‖ secret ‖ rest`, and `rest` and a
/// statement's `proof` both start with `aux`. Callers pass slices of the lengths given here.
pub(super) trait Construction {
    fn lengths(&self, height: u8) -> Lengths;

    fn check_anchor(&self, _anchor: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    /// Whether the ticket can sign under `issuer`.
    fn is_ticket(&self, issuer: &Issuer, number: u32, secret: &[u8], rest: &[u8]) -> bool;

    /// The subkeys that `digest` selects, and what is public in the ticket. Only the vault calls it.
    fn select(
        &self,
        issuer: &Issuer,
        number: u32,
        secret: &[u8],
        rest: &[u8],
        digest: u128,
    ) -> Result<Vec<u8>, Error>;

    /// Makes a proof of what `select` gave.
    fn assemble(&self, selected: Vec<u8>) -> Result<Vec<u8>, Error> {
        Ok(selected)
    }

    fn verify(&self, issuer: &Issuer, number: u32, digest: u128, proof: &[u8])
    -> Result<(), Error>;
}

pub(super) struct Lengths {
    pub(super) anchor: usize,
    pub(super) aux: usize,
    pub(super) rest: usize,
    pub(super) proof: usize,
}

impl Scheme {
    /// The scheme of this number, whether or not this build can use it.
    pub fn from_byte(byte: u8) -> Option<Self> {
        [Self::Hash, Self::Bilinear]
            .into_iter()
            .find(|&scheme| scheme as u8 == byte)
    }

    /// Whether a quantum computer leaves its statements unforgeable.
    pub fn is_post_quantum(self) -> bool {
        self == Self::Hash
    }

    pub(super) fn construction(self) -> Result<&'static dyn Construction, Error> {
        match self {
            Self::Hash => Ok(&Subsets),
            #[cfg(feature = "bilinear")]
            Self::Bilinear => Ok(&Bilinear),
            #[cfg(not(feature = "bilinear"))]
            Self::Bilinear => Err(Error::NoBilinear),
        }
    }
}

/// The name, with a warning if the scheme is not post-quantum.
impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Hash => "hash",
            Self::Bilinear => "bilinear, not post-quantum",
        })
    }
}

impl Issuer {
    /// Reads the file `issuer` that `pqsk attest init` wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader::new(bytes);
        let issuer = Self::read(&mut reader)?;
        reader.finish()?;
        Ok(issuer)
    }

    /// The encoding.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// How its tickets sign.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// The SHA-256 of the encoding. A site should record spent tickets under this.
    pub fn digest(&self) -> &[u8; 32] {
        &self.digest
    }

    /// The start of the digest, by which statements and people name the issuer.
    pub fn id(&self) -> [u8; 8] {
        self.digest.as_chunks().0[0]
    }

    /// The SHA-256 of the one RP ID whose registrations its tickets attest.
    pub fn rp_id_hash(&self) -> &[u8] {
        &self.bytes[SITE_OFFSET..ANCHOR_OFFSET]
    }

    /// What every ticket leads to: the root of a Merkle tree, or a point.
    pub fn anchor(&self) -> &[u8] {
        &self.bytes[ANCHOR_OFFSET..]
    }

    /// Whether its tickets attest registrations at `rp_id`.
    pub fn is_for(&self, rp_id: &str) -> bool {
        *self.rp_id_hash() == *Sha256::digest(rp_id)
    }

    /// Every key number is below this. It is a power of two, so fewer may have been issued.
    pub fn keys(&self) -> u32 {
        (1u32 << self.height()).div_ceil(TICKETS_PER_KEY)
    }

    pub(super) fn new(
        scheme: Scheme,
        height: u8,
        public_seed: &[u8],
        rp_id: &str,
        anchor: &[u8],
    ) -> Self {
        let site = Sha256::digest(rp_id);
        Self::of(
            scheme,
            [&[scheme as u8, height], public_seed, &site, anchor].concat(),
        )
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let number = reader.byte()?;
        let scheme = Scheme::from_byte(number).ok_or(Error::UnknownScheme(number))?;
        let construction = scheme.construction()?;
        let height = reader.byte()?;
        ParseError::require((1..=MAX_HEIGHT).contains(&height), "h", "1 to 12", height)?;
        let rest =
            reader.take(ANCHOR_OFFSET - SEED_OFFSET + construction.lengths(height).anchor)?;
        let issuer = Self::of(scheme, [&[number, height], rest].concat());
        construction.check_anchor(issuer.anchor())?;
        Ok(issuer)
    }

    pub(super) fn construction(&self) -> &'static dyn Construction {
        self.scheme
            .construction()
            .expect("no issuer is made of a scheme that the build lacks")
    }

    pub(super) fn lengths(&self) -> Lengths {
        self.construction().lengths(self.height())
    }

    pub(super) fn height(&self) -> u8 {
        self.bytes[1]
    }

    pub(super) fn hasher(&self) -> Hasher {
        Hasher::new(&self.bytes[SEED_OFFSET..SITE_OFFSET])
    }

    /// `B`, which selects the subkeys. It is one-way, so no other message can be fitted to them.
    pub(super) fn selection(
        &self,
        number: u32,
        randomiser: &[u8],
        aux: &[u8],
        message: &[u8],
    ) -> u128 {
        let parts = [
            b"pqsk ticket v1",
            self.as_bytes(),
            &number.to_be_bytes(),
            aux,
            message,
        ];
        u128::from_be_bytes(self.hasher().digest(randomiser, &parts).as_chunks().0[0])
    }

    fn of(scheme: Scheme, bytes: Vec<u8>) -> Self {
        let digest = Sha256::digest(&bytes).into();
        Self {
            scheme,
            bytes,
            digest,
        }
    }
}

/// The ID in hexadecimal, and the scheme.
impl fmt::Display for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:016x} ({})",
            u64::from_be_bytes(self.id()),
            self.scheme
        )
    }
}

impl fmt::Debug for Issuer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Issuer {self}")
    }
}
