//! Sixteen chains, or sixteen messages, in the 32-bit elements of AVX-512's registers.
//!
//! Unlike `vector`, this is written in intrinsics, for what the compiler does not find by itself.
//! It keeps the order of a round's additions, and shuffles sixteen chains into lanes at once.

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
    let (even, rest) = lanes::split_even::<WIDTH>(chains);
    advance_even::<N, 1>(midstate, even.as_chunks_mut().0);
    if !rest.is_empty() {
        lanes::run::<WIDTH>(&mut Columns::<N, 1>::new(midstate), rest);
    }
}

/// Advances equally long chains on two sets of lanes, and returns those that are left over.
/// One set often waits for its own results, and the other fills those gaps.
///
/// This pays only if a narrow kernel takes what is left: three of a key's 35 chains would keep
/// sixteen lanes for as long as a full set does.
#[target_feature(enable = "avx512f")]
pub(super) fn advance_pairs<'a, const N: usize>(
    midstate: &[u32; 8],
    chains: &'a mut [Chain],
) -> &'a mut [Chain] {
    if !lanes::are_even(chains) {
        return chains;
    }
    let (pairs, rest) = chains.as_chunks_mut::<{ 2 * WIDTH }>();
    let sets = pairs.as_flattened_mut().as_chunks_mut().0;
    advance_even::<N, 2>(midstate, sets.as_chunks_mut().0);
    rest
}

#[inline]
#[target_feature(enable = "avx512f")]
fn advance_even<const N: usize, const SETS: usize>(
    midstate: &[u32; 8],
    groups: &mut [[[Chain; WIDTH]; SETS]],
) {
    for group in groups {
        let mut columns = Columns::<N, SETS>::new(midstate);
        for (words, chains) in columns.sets.iter_mut().zip(&*group) {
            *words = load_all(chains);
        }
        columns.step_all(group[0][0].end - group[0][0].step);
        for (words, chains) in columns.sets.iter().zip(group) {
            for (lane, chain) in chains.iter_mut().enumerate() {
                gather(&words[VALUE..], lane, &mut chain.value[..N]);
                chain.step = chain.end;
            }
        }
    }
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
            [current] = unsafe { compress(current, [transpose(rows)]) };
        }
        columns = current.map(words);
        for (lane, state) in states.iter_mut().enumerate() {
            gather(&columns, lane, state);
        }
    }
}

/// Sets of chains, transposed: the same word of every lane is contiguous. Making one needs
/// AVX-512F, so it is the proof that the processor has that.
#[repr(C, align(64))]
struct Columns<const N: usize, const SETS: usize> {
    sets: [[[u32; WIDTH]; 16]; SETS],
    midstate: [u32; 8],
}

/// Where the value and the step are among the words of a [`Chain`]. The address comes first.
const VALUE: usize = core::mem::offset_of!(Chain, value) / 4;
const STEP: usize = core::mem::offset_of!(Chain, step) / 4;

impl<const N: usize> Lanes for Columns<N, 1> {
    #[inline(always)]
    fn load(&mut self, lane: usize, chain: &Chain) {
        let [words] = &mut self.sets;
        scatter(words, lane, &chain.address);
        scatter(&mut words[VALUE..], lane, &chain.value[..N]);
        words[STEP][lane] = chain.step;
    }

    #[inline(always)]
    fn step(&mut self, count: u32) {
        // SAFETY: see `Columns`.
        unsafe { self.step_all(count) }
    }

    #[inline(always)]
    fn store(&self, lane: usize, value: &mut [u32; 8]) {
        gather(&self.sets[0][VALUE..], lane, &mut value[..N]);
    }
}

impl<const N: usize, const SETS: usize> Columns<N, SETS> {
    #[inline]
    #[target_feature(enable = "avx512f")]
    fn new(midstate: &[u32; 8]) -> Self {
        Self {
            sets: [[[0; WIDTH]; 16]; SETS],
            midstate: *midstate,
        }
    }

    #[inline(never)]
    #[target_feature(enable = "avx512f")]
    fn step_all(&mut self, count: u32) {
        let mut midstate = [splat(0); 8];
        for (lanes, word) in midstate.iter_mut().zip(self.midstate) {
            *lanes = splat(word);
        }
        let mut sets = [[splat(0); 16]; SETS];
        for (set, columns) in sets.iter_mut().zip(&self.sets) {
            for i in 0..16 {
                set[i] = vector(columns[i]);
            }
        }
        for _ in 0..count {
            let mut messages = sets;
            for set in &mut messages {
                *set = message::<N>(set);
            }
            // SAFETY: this function has the feature.
            let values = unsafe { compress(midstate, messages) };
            for i in 0..SETS {
                sets[i][VALUE..][..N].copy_from_slice(&values[i][..N]);
                sets[i][STEP] = sum([sets[i][STEP], splat(1)]);
            }
        }
        for (set, columns) in sets.iter().zip(&mut self.sets) {
            for i in VALUE..VALUE + N {
                columns[i] = words(set[i]);
            }
            columns[STEP] = words(set[STEP]);
        }
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn load_all(chains: &[Chain; WIDTH]) -> [[u32; WIDTH]; 16] {
    const WORDS: __mmask16 = (1 << (size_of::<Chain>() / 4)) - 1;
    let mut rows = [splat(0); WIDTH];
    for (row, chain) in rows.iter_mut().zip(chains) {
        // SAFETY: the mask admits only the words of `chain`, which has no padding.
        *row = unsafe { _mm512_maskz_loadu_epi32(WORDS, (&raw const *chain).cast()) };
    }
    transpose(rows).map(words)
}

/// The [`block`] of each lane's next step.
#[inline]
#[target_feature(enable = "avx512f")]
fn message<const N: usize>(chains: &[__m512i; 16]) -> [__m512i; 16] {
    let mut message = [splat(0); 16];
    for (i, padding) in block::<N>([0; 5], 0, [0; 8]).into_iter().enumerate() {
        message[i] = match i {
            ..VALUE => chains[i],
            _ => splat(padding),
        };
    }
    let straddle = |high, low| _mm512_or_si512(_mm512_slli_epi32::<16>(high), low);
    let mut carried = chains[STEP];
    for i in VALUE..VALUE + N {
        message[i] = straddle(carried, _mm512_srli_epi32::<16>(chains[i]));
        carried = chains[i];
    }
    message[VALUE + N] = straddle(carried, message[VALUE + N]);
    message
}

/// FIPS 180-4, section 6.2.2.
///
/// # Safety
///
/// The caller must have AVX-512F. A function that enables a feature cannot be forced inline.
#[inline(always)]
unsafe fn compress<const SETS: usize>(
    initial: [__m512i; 8],
    mut messages: [[__m512i; 16]; SETS],
) -> [[__m512i; 8]; SETS] {
    let mut states = [initial; SETS];
    macro_rules! rounds {
        ($constants:expr; $($t:literal)*) => {$(
            for set in 0..SETS {
                states[set] = round::<$t>(states[set], messages[set][$t % 16], $constants[$t % 16]);
                // As early as can be, since the first rounds alone leave the processor waiting.
                if $t < 48 {
                    schedule(&mut messages[set], $t % 16);
                }
            }
        )*};
    }
    // SAFETY: the caller has the feature.
    unsafe {
        // The middle rounds are a loop, so that the code for one set and for two fits in the caches.
        let constants = ROUND_CONSTANTS.as_chunks::<16>().0;
        rounds!(constants[0]; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        for constants in &constants[1..3] {
            rounds!(constants; 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
        }
        rounds!(constants[3]; 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63);
        for state in &mut states {
            for (word, initial) in state.iter_mut().zip(initial) {
                *word = sum([*word, initial]);
            }
        }
    }
    states
}

/// A round. A step is as long as its longest path, so each sum adds last what is ready last.
/// `T` is the round's number, or the first that shares its code.
#[inline]
#[target_feature(enable = "avx512f")]
fn round<const T: usize>(
    [a, b, c, d, e, f, g, h]: [__m512i; 8],
    word: __m512i,
    constant: u32,
) -> [__m512i; 8] {
    let choice = _mm512_ternarylogic_epi32::<CH>(e, f, g);
    let majority = _mm512_ternarylogic_epi32::<MAJ>(a, b, c);
    let (sigma_e, sigma_a) = (big_sigma::<6, 11, 25>(e), big_sigma::<2, 13, 22>(a));
    let next_e = in_order::<T, _>(word, [splat(constant), h, d, choice, sigma_e]);
    let t1 = pin::<T>(_mm512_sub_epi32(next_e, d));
    let next_a = in_order::<T, _>(t1, [majority, sigma_a]);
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
