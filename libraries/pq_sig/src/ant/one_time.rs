//! Lyubashevsky and Micciancio's one-time signature `z = x·c + y`, on a sum of secret shares.

use alloc::vec::Vec;

use zeroize::Zeroizing;

use super::ring::{self, Challenge, DEGREE, Multiplier, Poly, Q};
use super::{KEY_LEN, PublicSeed, SIGNATURE_LEN};
use crate::error::ParseError;
use crate::hash::kdf;
use crate::identity::N;
use crate::identity::generator::Once;
use crate::kernel::shake;
use crate::reader::Reader;

/// The most that `‖z1‖² + ‖z2‖²` may be.
const BOUND: i64 = 1 << 23;
/// What makes the coefficients of `z2` positive on the wire.
const OFFSET: i16 = 1024;

/// The public key of one period: `t = x1 + a·x2` and `u = y1 + a·y2`.
#[derive(Clone, PartialEq, Eq)]
pub struct OneTimeKey {
    period: u32,
    t: Poly,
    u: Poly,
}

impl OneTimeKey {
    /// Adds up what the three [`KeyServer`](super::KeyServer)s gave for `period`.
    ///
    /// A server that lies about its part can choose the sum, and so forge. Where they are not
    /// trusted, use [`tree`](super::tree).
    pub fn from_parts(period: u32, parts: [&[u8]; 3]) -> Result<Self, ParseError> {
        let mut sum = Self::from_bytes(period, parts[0])?;
        for part in &parts[1..] {
            let part = Self::from_bytes(period, part)?;
            for (sum, part) in [(&mut sum.t, part.t), (&mut sum.u, part.u)] {
                *sum = core::array::from_fn(|i| (sum[i] + part[i]) % Q);
            }
        }
        Ok(sum)
    }

    /// Reads the key of `period`, as [`Self::to_bytes`] wrote it.
    pub fn from_bytes(period: u32, bytes: &[u8]) -> Result<Self, ParseError> {
        Reader::new(bytes).require_len(KEY_LEN)?;
        let (t, u) = bytes.split_at(KEY_LEN / 2);
        let [t, u] = [t, u].map(ring::unpack::<14>);
        match t.iter().chain(&u).find(|value| **value >= Q) {
            Some(&value) => Err(ParseError::Coefficient(value as u16)),
            None => Ok(Self { period, t, u }),
        }
    }

    /// `t` and `u`, in [`KEY_LEN`] bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(KEY_LEN);
        ring::pack::<14>(&self.t, &mut bytes);
        ring::pack::<14>(&self.u, &mut bytes);
        bytes
    }

    /// Whether `signature` is this key's signature of `message`.
    #[must_use]
    pub fn verify(&self, seed: &PublicSeed, message: &[u8], signature: &[u8]) -> bool {
        if signature.len() != SIGNATURE_LEN || super::period(signature) != Some(self.period) {
            return false;
        }
        let (randomiser, z2) = signature[4..].split_at(N);
        let z2 = ring::unpack::<11>(z2).map(|z| z - OFFSET);
        let squared = |z: Poly| z.iter().map(|&z| i64::from(z).pow(2)).sum::<i64>();
        if squared(z2) > BOUND {
            return false;
        }
        let challenge = Challenge::new(seed, self.period, randomiser, message);
        let image = challenge.mul_add(&self.t, &self.u).map(ring::reduce);
        let z1 = Multiplier::new(seed).mul_add(&z2.map(|z| -z), &image);
        squared(z1.map(ring::centred)) + squared(z2) <= BOUND
    }

    /// The key of the sum of `shares`: one for a server's part, and all three for the whole.
    pub(super) fn of(a: &Multiplier, period: u32, shares: &[Once]) -> Self {
        let secrets = secrets(shares, [b"x1", b"x2", b"y1", b"y2"]);
        let [x1, x2, y1, y2] = &*secrets;
        let (t, u) = (a.mul_add(x2, x1), a.mul_add(y2, y1));
        Self { period, t, u }
    }
}

/// The signature by `period`, which must be durably spent: two signatures give away `x`.
pub(super) fn sign(seed: &PublicSeed, period: u32, shares: &[Once; 3], message: &[u8]) -> Vec<u8> {
    let randomiser = &kdf(&*shares[0], "r", &[&*shares[1], &*shares[2]])[..N];
    let secrets = secrets(shares, [b"x2", b"y2"]);
    let z2 = Challenge::new(seed, period, randomiser, message).mul_add(&secrets[0], &secrets[1]);
    let mut signature = Vec::with_capacity(SIGNATURE_LEN);
    signature.extend(period.to_be_bytes());
    signature.extend_from_slice(randomiser);
    ring::pack::<11>(&z2.map(|z| z as i16 + OFFSET), &mut signature);
    signature
}

/// The named secrets, each summed over `shares`. A `y` is eight times as wide as an `x`, so that
/// it hides `x·c` even in one share alone.
fn secrets<const K: usize>(shares: &[Once], names: [&[u8; 2]; K]) -> Zeroizing<[Poly; K]> {
    let mut inputs = Zeroizing::new(alloc::vec![[0; 34]; shares.len() * K]);
    for (i, input) in inputs.iter_mut().enumerate() {
        input[..32].copy_from_slice(&*shares[i / K]);
        input[32..].copy_from_slice(names[i % K]);
    }
    let mut sums = Zeroizing::new([[0i16; DEGREE]; K]);
    shake::expand(&inputs, |i, stream| {
        let mask = if names[i % K][0] == b'x' { 7 } else { 63 };
        for (sum, bytes) in sums[i % K].iter_mut().zip(stream.as_chunks().0) {
            let word = u32::from_le_bytes(*bytes) & (mask * 0x0101_0101);
            // Bytes 0 and 2 now hold `b0 + b1` and `b2 + b3`.
            let pairs = word.wrapping_add(word >> 8);
            let [plus, minus] = [pairs, pairs >> 16].map(|pair| (pair & 0xff) as i16);
            *sum = sum.wrapping_add(plus.wrapping_sub(minus));
        }
    });
    sums
}
