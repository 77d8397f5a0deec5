//! The ring `Z[X]/(X^512 + 1)`, modulo `q` or over the integers.
//!
//! No branch and no index depends on a coefficient, except in a [`Challenge`], which is public.

use alloc::vec::Vec;

use libcrux_sha3::portable::incremental::{Shake256Xof, Xof};

use crate::kernel::widely;

pub(super) const DEGREE: usize = 512;
pub(super) const Q: i16 = 12289;

/// The coefficients, from `X^0` up.
pub(super) type Poly = [i16; DEGREE];

/// The nonzero coefficients of a challenge.
const WEIGHT: usize = 19;

/// The public element `a`, laid out so that each coefficient of a product is one dot product.
pub(super) struct Multiplier([i16; 2 * DEGREE]);

/// `c`: [`WEIGHT`] coefficients of 1 or -1, as their places and signs.
pub(super) struct Challenge(Vec<(usize, i16)>);

impl Multiplier {
    pub(super) fn new(public_seed: &[u8]) -> Self {
        let candidates = words(&[b"pqsk ant v1 a", public_seed]).map(|w| (w & 0x3fff) as i16);
        let mut row = [0; 2 * DEGREE];
        for (i, a) in candidates.filter(|a| *a < Q).take(DEGREE).enumerate() {
            // `X^512 = -1`, so the second half is the first one negated.
            row[DEGREE - 1 - i] = centred(a);
            row[2 * DEGREE - 1 - i] = -centred(a);
        }
        Self(row)
    }

    /// `first + a·second mod q`, in `0..q`. The magnitudes in `second` must add up to less than
    /// 2^18, so that no sum leaves an `i32`.
    pub(super) fn mul_add(&self, second: &Poly, first: &Poly) -> Poly {
        let mut out = *first;
        widely(
            #[inline(always)]
            || {
                for (k, out) in out.iter_mut().enumerate() {
                    let mut sum = i32::from(*out);
                    for (&a, &x) in self.0[DEGREE - 1 - k..][..DEGREE].iter().zip(second) {
                        sum = sum.wrapping_add(i32::from(a).wrapping_mul(x.into()));
                    }
                    *out = reduce(sum);
                }
            },
        );
        out
    }
}

impl Challenge {
    pub(super) fn new(public_seed: &[u8], period: u32, randomiser: &[u8], message: &[u8]) -> Self {
        let period = period.to_be_bytes();
        let mut words = words(&[b"pqsk ant v1 c", public_seed, &period, randomiser, message]);
        let mut terms = Vec::with_capacity(WEIGHT);
        while terms.len() < WEIGHT
            && let Some(word) = words.next()
        {
            let place = usize::from(word) % DEGREE;
            if terms.iter().all(|&(taken, _)| taken != place) {
                terms.push((place, if word >= 0x8000 { -1 } else { 1 }));
            }
        }
        Self(terms)
    }

    /// `x·c + y`, over the integers.
    pub(super) fn mul_add(&self, x: &Poly, y: &Poly) -> [i32; DEGREE] {
        let mut sum = y.map(i32::from);
        for &(place, sign) in &self.0 {
            let (wrapped, shifted) = sum.split_at_mut(place);
            for (out, x, sign) in [
                (shifted, &x[..], sign),
                (wrapped, &x[DEGREE - place..], -sign),
            ] {
                for (out, x) in out.iter_mut().zip(x) {
                    *out = out.wrapping_add(x.wrapping_mul(sign).into());
                }
            }
        }
        sum
    }
}

/// `value mod q`, in `0..q`, for a magnitude below 2^31 - q.
pub(super) fn reduce(value: i32) -> i16 {
    const MULTIPLE_OF_Q: u32 = (1 << 31) / Q as u32 * Q as u32;
    // Compilers divide by a constant with a multiplication.
    (MULTIPLE_OF_Q.wrapping_add_signed(value) % Q as u32) as i16
}

/// The representative of a public `value` in `-q/2..=q/2`.
pub(super) fn centred(value: i16) -> i16 {
    if value > Q / 2 { value - Q } else { value }
}

/// Appends the low `BITS` bits of each coefficient, top bit first.
pub(super) fn pack<const BITS: usize>(poly: &Poly, out: &mut Vec<u8>) {
    for eight in poly.as_chunks::<8>().0 {
        let bits = |all: u128, &next: &i16| all << BITS | next as u128 & ((1 << BITS) - 1);
        out.extend_from_slice(&eight.iter().fold(0, bits).to_be_bytes()[16 - BITS..]);
    }
}

/// Reads the `64 * BITS` bytes that [`pack`] wrote.
pub(super) fn unpack<const BITS: usize>(bytes: &[u8]) -> Poly {
    let mut poly = [0; DEGREE];
    let groups = poly.as_chunks_mut::<8>().0.iter_mut();
    for (eight, bytes) in groups.zip(bytes.as_chunks::<BITS>().0) {
        let all = bytes.iter().fold(0, |all, &b| all << 8 | u128::from(b));
        *eight = core::array::from_fn(|i| (all >> (BITS * (7 - i)) & ((1 << BITS) - 1)) as i16);
    }
    poly
}

/// SHAKE256 of `parts`, as an endless row of big-endian words.
fn words(parts: &[&[u8]]) -> impl Iterator<Item = u16> + use<> {
    const RATE: usize = 136;
    let mut xof = Shake256Xof::new();
    xof.absorb_final(&parts.concat());
    core::iter::repeat_with(move || {
        let mut block = [[0; 2]; RATE / 2];
        xof.squeeze(block.as_flattened_mut());
        block.map(u16::from_be_bytes)
    })
    .flatten()
}
