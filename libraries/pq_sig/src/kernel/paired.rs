//! SHA-256 of one message, for processors that have AVX-512 but no SHA instructions.
//!
//! One message cannot fill lanes, but a round has two halves of the same form. With `A` and `E`
//! for the words `a` and `e` before each round, FIPS 180-4's section 6.2.2 says:
//!
//! ```text
//! E[t+1] = Σ1(E[t])   +  Ch(E[t],   E[t-1], E[t-2]) + A[t-3] + E[t-3] + K[t] + W[t]
//! A[t-1] = Σ0(A[t-2]) + Maj(A[t-2], A[t-3], A[t-4]) + E[t-1] - A[t-5]
//! ```
//!
//! So a register holds the pair `(E[t], A[t-2])`, and each instruction serves both lines.

use core::arch::x86_64::*;
use core::hint::black_box;

use super::avx512::{CH, MAJ, XOR};
use super::{Block, ROUND_CONSTANTS};

/// The two elements of a pair, as masks.
const E: __mmask8 = 0b01;
const A: __mmask8 = 0b10;

#[target_feature(enable = "avx512f,avx512vl")]
pub(super) fn compress(state: &mut [u32; 8], blocks: &[Block]) {
    // Given constant masks, the compiler turns each masked instruction into two.
    let masks = black_box([E, A]);
    for block in blocks {
        let [a, b, c, d, e, f, g, h] = *state;
        let mut w = message(block);
        let mut keyed = [0; 64];
        // The pair of round `t` is at `t + 3`.
        let mut pairs = [_mm_setzero_si128(); 70];
        pairs[..4].copy_from_slice(&[pair(h, 0), pair(g, 0), pair(f, d), pair(e, c)]);
        macro_rules! rounds {
            ($($t:literal)*) => {$(
                if $t % 4 == 0 && $t < 64 {
                    keyed[$t % 64..][..4].copy_from_slice(&schedule(&mut w, $t / 4));
                    // Through memory, a word reaches its round without a shuffle.
                    black_box(&mut keyed);
                }
                let next = round(&pairs[$t..], keyed[$t % 64], masks);
                // `A` is two rounds behind, so its first two values are the state's.
                pairs[$t + 4] = match $t {
                    0 => _mm_mask_set1_epi32(next, A, b as i32),
                    1 => _mm_mask_set1_epi32(next, A, a as i32),
                    _ => next,
                };
            )*};
        }
        rounds!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30);
        rounds!(31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57);
        rounds!(58 59 60 61 62 63 64 65);
        for i in 0..4 {
            state[i] = state[i].wrapping_add(words(pairs[69 - i])[1]);
            state[4 + i] = state[4 + i].wrapping_add(words(pairs[67 - i])[0]);
        }
    }
}

/// The pair after the first four of `pairs`. `keyed` is `K[t] + W[t]`.
#[inline]
#[target_feature(enable = "avx512f,avx512vl")]
fn round(pairs: &[__m128i], keyed: u32, [e, a]: [__mmask8; 2]) -> __m128i {
    let (oldest, z, y, x) = (pairs[0], pairs[1], pairs[2], pairs[3]);
    let rotated = |for_e, for_a| _mm_rorv_epi32(x, pair(for_e, for_a));
    let sigma = _mm_ternarylogic_epi32::<XOR>(rotated(6, 2), rotated(11, 13), rotated(25, 22));
    let choice = _mm_mask_ternarylogic_epi32::<CH>(x, e, y, z);
    let choice = _mm_mask_ternarylogic_epi32::<MAJ>(choice, a, y, z);
    let signed = _mm_sign_epi32(oldest, pair(1, u32::MAX));
    let own = _mm_mask_add_epi32(signed, e, signed, _mm_set1_epi32(keyed as i32));
    let earlier = _mm_add_epi32(own, _mm_shuffle_epi32::<0b0001>(y));
    _mm_add_epi32(_mm_add_epi32(earlier, choice), sigma)
}

/// `K + W` for the four rounds of `group`; `w` holds the last sixteen message words.
#[inline]
#[target_feature(enable = "avx512f,avx512vl")]
fn schedule(w: &mut [__m128i; 4], group: usize) -> [u32; 4] {
    if group >= 4 {
        let back = |distance: usize| w[(group - distance) % 4];
        let sum = _mm_add_epi32(
            _mm_add_epi32(back(4), _mm_alignr_epi8::<4>(back(1), back(2))),
            sigma::<7, 18, 3>(_mm_alignr_epi8::<4>(back(3), back(4))),
        );
        // The last two words of a group depend on its first two.
        let sum = _mm_add_epi32(sum, sigma::<17, 19, 10>(_mm_srli_si128::<8>(back(1))));
        w[group % 4] = _mm_add_epi32(sum, sigma::<17, 19, 10>(_mm_slli_si128::<8>(sum)));
    }
    let constants = vector(ROUND_CONSTANTS.as_chunks().0[group]);
    words(_mm_add_epi32(w[group % 4], constants))
}

#[inline]
#[target_feature(enable = "avx512f,avx512vl")]
fn sigma<const FIRST: i32, const SECOND: i32, const SHIFT: i32>(x: __m128i) -> __m128i {
    _mm_ternarylogic_epi32::<XOR>(
        _mm_ror_epi32::<FIRST>(x),
        _mm_ror_epi32::<SECOND>(x),
        _mm_srli_epi32::<SHIFT>(x),
    )
}

#[inline]
#[target_feature(enable = "avx512f,avx512vl")]
fn message(block: &Block) -> [__m128i; 4] {
    let big_endian = _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12);
    let group = |i: usize| {
        // SAFETY: it reads the sixteen bytes that are there.
        let bytes = unsafe { _mm_loadu_si128(block[16 * i..][..16].as_ptr().cast()) };
        _mm_shuffle_epi8(bytes, big_endian)
    };
    [group(0), group(1), group(2), group(3)]
}

#[inline(always)]
fn pair(e: u32, a: u32) -> __m128i {
    vector([e, a, 0, 0])
}

#[inline(always)]
fn vector(words: [u32; 4]) -> __m128i {
    // SAFETY: both types are 16 bytes for which every bit pattern is valid.
    unsafe { core::mem::transmute(words) }
}

#[inline(always)]
fn words(vector: __m128i) -> [u32; 4] {
    // SAFETY: both types are 16 bytes for which every bit pattern is valid.
    unsafe { core::mem::transmute(vector) }
}
