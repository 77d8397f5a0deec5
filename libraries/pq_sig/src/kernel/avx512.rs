//! Sixteen chains, or sixteen messages, in the 32-bit elements of AVX-512's registers.
//!
//! Unlike `vector`, this is written in intrinsics, for what the compiler does not find by itself.
//! Shuffles move sixteen chains into lanes at once, and one comparison finds the lanes that are due.

use core::arch::asm;
use core::arch::x86_64::*;
use core::mem::transmute;

use super::lanes::{self, Lanes};
use super::{Chain, ROUND_CONSTANTS, block};

pub(super) const WIDTH: usize = 16;

/// Truth tables, for `vpternlogd`.
pub(super) const XOR: i32 = 0x96;
pub(super) const CH: i32 = 0xca;
pub(super) const MAJ: i32 = 0xe8;

#[target_feature(enable = "avx512f")]
pub(super) fn advance<const N: usize>(midstate: &[u32; 8], chains: &mut [Chain]) {
    let mut columns = Columns::<N> {
        words: [[0; WIDTH]; 16],
        midstate: *midstate,
    };
    let (even, rest) = lanes::split_even::<WIDTH>(chains);
    for group in even {
        columns.load_all(group);
        columns.step(group[0].end - group[0].step);
        for (lane, chain) in group.iter_mut().enumerate() {
            columns.store(lane, &mut chain.value);
            chain.step = chain.end;
        }
    }
    lanes::run::<WIDTH>(&mut columns, rest);
}

/// Compresses a message into each of `states`. The messages are equally long, and end to end.
#[target_feature(enable = "avx512f")]
pub(super) fn compress_each(states: &mut [[u32; 8]], messages: &[[u8; 64]]) {
    let len = messages.len() / states.len();
    for (states, messages) in states.chunks_mut(WIDTH).zip(messages.chunks(WIDTH * len)) {
        let mut columns = [[0; WIDTH]; 8];
        for (lane, state) in states.iter().enumerate() {
            scatter(&mut columns, lane, state);
        }
        let mut current = columns.map(vector);
        for i in 0..len {
            let mut rows = [splat(0); WIDTH];
            for (row, block) in rows.iter_mut().zip(messages[i..].iter().step_by(len)) {
                // SAFETY: a block is the 64 bytes that this reads.
                *row = swap_bytes(unsafe { _mm512_loadu_si512(block.as_ptr().cast()) });
            }
            // SAFETY: this function has the feature.
            current = unsafe { compress(current, transpose(rows)) };
        }
        columns = current.map(words);
        for (lane, state) in states.iter_mut().enumerate() {
            gather(&columns, lane, state);
        }
    }
}

/// Chains, transposed: the same word of every lane is contiguous. This exists only inside
/// [`advance`], which is the proof that the processor has its feature.
#[repr(C, align(64))]
struct Columns<const N: usize> {
    words: [[u32; WIDTH]; 16],
    midstate: [u32; 8],
}

/// Where the value and the step are among the words of a [`Chain`]. The address comes first.
const VALUE: usize = core::mem::offset_of!(Chain, value) / 4;
const STEP: usize = core::mem::offset_of!(Chain, step) / 4;

impl<const N: usize> Lanes for Columns<N> {
    #[inline(always)]
    fn load(&mut self, lane: usize, chain: &Chain) {
        scatter(&mut self.words, lane, &chain.address);
        scatter(&mut self.words[VALUE..], lane, &chain.value[..N]);
        self.words[STEP][lane] = chain.step;
    }

    #[inline(always)]
    fn step(&mut self, count: u32) {
        // SAFETY: see `Columns`.
        unsafe { self.step_all(count) }
    }

    #[inline(always)]
    fn earliest(&self, times: &[u32]) -> (u32, u32) {
        let times = vector(times.as_chunks().0[0]);
        // SAFETY: see `Columns`.
        unsafe {
            let time = _mm512_reduce_min_epu32(times);
            (time, _mm512_cmpeq_epi32_mask(times, splat(time)).into())
        }
    }

    #[inline(always)]
    fn store(&self, lane: usize, value: &mut [u32; 8]) {
        gather(&self.words[VALUE..], lane, &mut value[..N]);
    }
}

impl<const N: usize> Columns<N> {
    #[inline]
    #[target_feature(enable = "avx512f")]
    fn load_all(&mut self, chains: &[Chain; WIDTH]) {
        const WORDS: __mmask16 = (1 << (size_of::<Chain>() / 4)) - 1;
        let mut rows = [splat(0); WIDTH];
        for (row, chain) in rows.iter_mut().zip(chains) {
            // SAFETY: the mask admits only the words of `chain`, which has no padding.
            *row = unsafe { _mm512_maskz_loadu_epi32(WORDS, (&raw const *chain).cast()) };
        }
        self.words = transpose(rows).map(words);
    }

    #[inline(never)]
    #[target_feature(enable = "avx512f")]
    fn step_all(&mut self, count: u32) {
        let (mut midstate, mut value) = ([splat(0); 8], [splat(0); 8]);
        for i in 0..8 {
            (midstate[i], value[i]) = (splat(self.midstate[i]), vector(self.words[VALUE + i]));
        }
        let mut step = vector(self.words[STEP]);
        let mut fixed = [splat(0); 16];
        for (i, padding) in block::<N>([0; 5], 0, [0; 8]).into_iter().enumerate() {
            fixed[i] = match i {
                ..VALUE => vector(self.words[i]),
                _ => splat(padding),
            };
        }
        for _ in 0..count {
            // As in `block`, the value straddles the words.
            let (mut message, mut carried) = (fixed, step);
            let straddle = |high, low| _mm512_or_si512(_mm512_slli_epi32::<16>(high), low);
            for i in 0..N {
                message[VALUE + i] = straddle(carried, _mm512_srli_epi32::<16>(value[i]));
                carried = value[i];
            }
            message[VALUE + N] = straddle(carried, fixed[VALUE + N]);
            // SAFETY: this function has the feature.
            value = unsafe { compress(midstate, message) };
            step = sum([step, splat(1)]);
        }
        for (column, word) in self.words[VALUE..][..N].iter_mut().zip(value) {
            *column = words(word);
        }
        self.words[STEP] = words(step);
    }
}

/// FIPS 180-4, section 6.2.2.
///
/// # Safety
///
/// The caller must have AVX-512F. A function that enables a feature cannot be forced inline.
#[inline(always)]
unsafe fn compress(initial: [__m512i; 8], mut w: [__m512i; 16]) -> [__m512i; 8] {
    let mut state = initial;
    macro_rules! rounds {
        ($($t:literal)*) => {$(
            state = round::<$t>(state, w[$t % 16]);
            // As early as can be, since the first rounds alone leave the processor waiting.
            if $t < 48 {
                schedule(&mut w, $t % 16);
            }
        )*};
    }
    // SAFETY: the caller has the feature.
    unsafe {
        rounds!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30);
        rounds!(31 32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57);
        rounds!(58 59 60 61 62 63);
        for (word, initial) in state.iter_mut().zip(initial) {
            *word = sum([*word, initial]);
        }
    }
    state
}

/// Round `T`. A step is as long as its longest path, so each sum adds last what is ready last.
#[inline]
#[target_feature(enable = "avx512f")]
fn round<const T: usize>([a, b, c, d, e, f, g, h]: [__m512i; 8], word: __m512i) -> [__m512i; 8] {
    let choice = _mm512_ternarylogic_epi32::<CH>(e, f, g);
    let majority = _mm512_ternarylogic_epi32::<MAJ>(a, b, c);
    let (sigma_e, sigma_a) = (big_sigma::<6, 11, 25>(e), big_sigma::<2, 13, 22>(a));
    let next_e = in_order::<T, _>(word, [splat(ROUND_CONSTANTS[T]), h, d, choice, sigma_e]);
    // `next_e` is FIPS 180-4's `d + T1`.
    let next_a = in_order::<T, _>(pin::<T>(_mm512_sub_epi32(majority, d)), [sigma_a, next_e]);
    [next_a, a, b, c, next_e, e, f, g]
}

#[inline]
#[target_feature(enable = "avx512f")]
fn in_order<const T: usize, const TERMS: usize>(
    mut sum: __m512i,
    terms: [__m512i; TERMS],
) -> __m512i {
    for term in terms {
        sum = pin::<T>(_mm512_add_epi32(sum, term));
    }
    sum
}

/// Hides how `sum` was made, or the compiler would reorder the additions onto the longest path.
/// The first rounds stay open to it, as it can lift most of their work out of a chain's loop.
#[inline]
#[target_feature(enable = "avx512f")]
fn pin<const T: usize>(mut sum: __m512i) -> __m512i {
    if T >= 6 {
        // SAFETY: there is no instruction.
        unsafe {
            asm!("/* {} */", inout(zmm_reg) sum, options(pure, nomem, nostack, preserves_flags));
        }
    }
    sum
}

/// Replaces the word in `w[t]` by the one sixteen rounds later.
#[inline]
#[target_feature(enable = "avx512f")]
fn schedule(w: &mut [__m512i; 16], t: usize) {
    let early = small_sigma::<7, 18, 3>(w[(t + 1) % 16]);
    let late = small_sigma::<17, 19, 10>(w[(t + 14) % 16]);
    w[t] = sum([w[t], early, w[(t + 9) % 16], late]);
}

#[inline]
#[target_feature(enable = "avx512f")]
fn big_sigma<const X: i32, const Y: i32, const Z: i32>(word: __m512i) -> __m512i {
    _mm512_ternarylogic_epi32::<XOR>(
        _mm512_ror_epi32::<X>(word),
        _mm512_ror_epi32::<Y>(word),
        _mm512_ror_epi32::<Z>(word),
    )
}

/// In plain `xor`, so that the compiler can work it out for the padding.
#[inline]
#[target_feature(enable = "avx512f")]
fn small_sigma<const X: i32, const Y: i32, const SHIFT: u32>(word: __m512i) -> __m512i {
    let rotated = _mm512_xor_si512(_mm512_ror_epi32::<X>(word), _mm512_ror_epi32::<Y>(word));
    _mm512_xor_si512(rotated, _mm512_srli_epi32::<SHIFT>(word))
}

#[inline]
#[target_feature(enable = "avx512f")]
fn sum<const TERMS: usize>(terms: [__m512i; TERMS]) -> __m512i {
    let mut sum = splat(0);
    for term in terms {
        sum = _mm512_add_epi32(sum, term);
    }
    sum
}

/// Four perfect shuffles transpose sixteen rows of sixteen words.
#[inline]
#[target_feature(enable = "avx512f")]
fn transpose(mut rows: [__m512i; WIDTH]) -> [__m512i; WIDTH] {
    let low = vector([0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23]);
    let halves = [low, sum([low, splat(8)])];
    for _ in 0..4 {
        let before = rows;
        for (i, row) in rows.iter_mut().enumerate() {
            *row = _mm512_permutex2var_epi32(before[i / 2], halves[i % 2], before[8 + i / 2]);
        }
    }
    rows
}

#[inline]
#[target_feature(enable = "avx512f")]
fn swap_bytes(words: __m512i) -> __m512i {
    let (right, left) = (_mm512_ror_epi32::<8>(words), _mm512_rol_epi32::<8>(words));
    _mm512_ternarylogic_epi32::<CH>(splat(0xff00_ff00), right, left)
}

#[inline(always)]
fn scatter(columns: &mut [[u32; WIDTH]], lane: usize, row: &[u32]) {
    for (column, word) in columns.iter_mut().zip(row) {
        column[lane] = *word;
    }
}

#[inline(always)]
fn gather(columns: &[[u32; WIDTH]], lane: usize, row: &mut [u32]) {
    for (column, word) in columns.iter().zip(row) {
        *word = column[lane];
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn splat(word: u32) -> __m512i {
    _mm512_set1_epi32(word as i32)
}

#[inline(always)]
fn vector(words: [u32; WIDTH]) -> __m512i {
    // SAFETY: both types are 64 bytes for which every bit pattern is valid.
    unsafe { transmute(words) }
}

#[inline(always)]
fn words(vector: __m512i) -> [u32; WIDTH] {
    // SAFETY: both types are 64 bytes for which every bit pattern is valid.
    unsafe { transmute(vector) }
}
