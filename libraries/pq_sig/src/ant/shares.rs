//! The three secret shares, from which each period's one-time secrets come.

use alloc::vec::Vec;

use zeroize::Zeroizing;

use super::one_time::OneTimeKey;
use super::ring::Multiplier;
use super::{PublicSeed, Scheme};
use crate::error::ParseError;
use crate::hash::kdf;
use crate::identity::generator::{Generator, Once};
use crate::identity::{N, value};
use crate::reader::{COUNTER_LIMIT, Reader};

const VERSION: u8 = 1;

/// `COUNT` shares as they stand before the period `next`.
#[derive(Clone)]
pub(super) struct Shares<const COUNT: usize> {
    pub(super) scheme: Scheme,
    pub(super) seed: PublicSeed,
    pub(super) next: u32,
    secrets: [Generator; COUNT],
}

/// The holder of one share, who gives verifiers its part of each period's public key.
///
/// It learns nothing of the signer's messages. Two servers together cannot sign.
pub struct KeyServer(Shares<1>);

impl Shares<3> {
    pub(super) fn new(scheme: Scheme, seed: &[u8; 32]) -> Self {
        Self {
            scheme,
            seed: value(&*kdf(seed, "public", &[])),
            next: 0,
            secrets: [0, 1, 2].map(|j| Generator(*kdf(seed, "share", &[&[j]]))),
        }
    }

    pub(super) fn servers(&self) -> [KeyServer; 3] {
        self.secrets.clone().map(|secret| {
            KeyServer(Shares {
                scheme: self.scheme,
                seed: self.seed,
                next: self.next,
                secrets: [secret],
            })
        })
    }
}

impl<const COUNT: usize> Shares<COUNT> {
    pub(super) const LEN: usize = 1 + N + 4 + 32 * COUNT;

    /// Moves past the next period, and returns it with its secrets. `None` after 2^31 - 1.
    pub(super) fn draw(&mut self) -> Option<(u32, [Once; COUNT])> {
        let period = self.next;
        self.next = Some(period + 1).filter(|next| *next < COUNTER_LIMIT)?;
        let once = self.secrets.each_mut().map(|secret| match self.scheme {
            Scheme::Ant => kdf(&secret.0, "index", &[&period.to_be_bytes()]),
            Scheme::AntFs => secret.draw(),
        });
        Some((period, once))
    }

    /// Moves on to `period`. With ANT-FS that erases the periods before it.
    pub(super) fn skip_to(&mut self, period: u32) {
        let period = period.clamp(self.next, COUNTER_LIMIT - 1);
        if self.scheme == Scheme::AntFs {
            (self.next..period).for_each(|_| self.secrets.iter_mut().for_each(Generator::skip));
        }
        self.next = period;
    }

    /// `scheme ‖ PK.seed ‖ u32 next ‖ shares`.
    pub(super) fn write(&self, out: &mut Vec<u8>) {
        out.push((self.scheme == Scheme::AntFs).into());
        out.extend(self.seed);
        out.extend(self.next.to_be_bytes());
        self.secrets
            .iter()
            .for_each(|s| out.extend_from_slice(&s.0));
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self, ParseError> {
        let mut shares = Self {
            scheme: [Scheme::Ant, Scheme::AntFs][usize::from(reader.flag("the scheme")?)],
            seed: reader.array()?,
            next: reader.counter()?,
            secrets: core::array::from_fn(|_| Generator::default()),
        };
        for secret in &mut shares.secrets {
            secret.0 = reader.array()?;
        }
        Ok(shares)
    }
}

impl KeyServer {
    /// This server's part of the key of `period`, unless it has [forgotten](Self::forget_before)
    /// that period.
    ///
    /// With ANT-FS this takes one hash for each period since the first that it remembers, so a
    /// server that answers strangers should limit how far ahead they may ask.
    pub fn part(&self, period: u32) -> Option<Vec<u8>> {
        (self.0.next..COUNTER_LIMIT - 1)
            .contains(&period)
            .then_some(())?;
        let mut share = self.0.clone();
        share.skip_to(period);
        let (period, once) = share.draw()?;
        Some(OneTimeKey::of(&Multiplier::new(&share.seed), period, &once).to_bytes())
    }

    /// Stops serving the periods before this one. With ANT-FS it erases their secrets.
    pub fn forget_before(&mut self, period: u32) {
        self.0.skip_to(period);
    }

    /// `version ‖ scheme ‖ PK.seed ‖ u32 first period ‖ share`, for the host that will serve it.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        let mut bytes = Zeroizing::new(Vec::with_capacity(1 + Shares::<1>::LEN));
        bytes.push(VERSION);
        self.0.write(&mut bytes);
        bytes
    }

    /// Reads what [`Self::to_bytes`] wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ParseError> {
        let mut reader = Reader::new(bytes);
        reader.version(VERSION)?;
        let share = Shares::read(&mut reader)?;
        reader.finish().map(|()| Self(share))
    }
}
