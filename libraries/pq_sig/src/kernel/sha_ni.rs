//! Interleaved chains on x86's SHA extensions.
//!
//! A value never leaves the registers between steps: two shuffles turn one step's state into the
//! next step's message. The first four rounds see only the address, so they run once for a chain.

use core::arch::x86_64::*;

use super::lanes::{self, Lanes};
use super::{Chain, ROUND_CONSTANTS, block};

/// `sha256rnds2` can start again before its result is ready; this many chains keep it busy.
const WIDTH: usize = 3;

#[target_feature(enable = "sha,ssse3,sse4.1")]
pub(super) fn advance<const N: usize>(midstate: &[u32; 8], chains: &mut [Chain]) {
    let [a, b, c, d, e, f, g, h] = *midstate;
    let midstate = [vector([f, e, b, a]), vector([h, g, d, c])];
    let (even, rest) = lanes::split_even::<WIDTH>(chains);
    for group in even {
        let lanes = core::array::from_fn(|lane| Lane::new(midstate, &group[lane]));
        let mut registers = Registers::<N> { midstate, lanes };
        registers.step(group[0].end - group[0].step);
        for (lane, chain) in group.iter_mut().enumerate() {
            registers.store(lane, &mut chain.value);
            chain.step = chain.end;
        }
    }
    let lanes = [Lane::new(midstate, &Chain::default()); WIDTH];
    lanes::run::<WIDTH>(&mut Registers::<N> { midstate, lanes }, rest);
}

/// The state as the instructions want it: words `ABEF` and `CDGH`, from the top down.
type State = [__m128i; 2];

/// Exists only inside [`advance`], which is the proof that the processor has its features.
struct Registers<const N: usize> {
    midstate: State,
    lanes: [Lane; WIDTH],
}

#[derive(Clone, Copy)]
struct Lane {
    /// Message words 0 to 3, and the state after their rounds.
    address: __m128i,
    after_address: State,
    /// Message word 4, and the step in the top half of word 5.
    counter: __m128i,
    /// The value's words `ABCD` and `EFGH`, from the top down.
    value: [__m128i; 2],
}

impl<const N: usize> Lanes for Registers<N> {
    #[inline(always)]
    fn load(&mut self, lane: usize, chain: &Chain) {
        // SAFETY: see `Registers`.
        self.lanes[lane] = unsafe { Lane::new(self.midstate, chain) };
    }

    #[inline(always)]
    fn step(&mut self, count: u32) {
        // SAFETY: see `Registers`.
        unsafe { step::<N>(self.midstate, &mut self.lanes, count) }
    }

    #[inline(always)]
    fn store(&self, lane: usize, value: &mut [u32; 8]) {
        // SAFETY: both types are 32 bytes for which every bit pattern is valid.
        let [d, c, b, a, h, g, f, e] =
            unsafe { core::mem::transmute::<[__m128i; 2], [u32; 8]>(self.lanes[lane].value) };
        value[..N].copy_from_slice(&[a, b, c, d, e, f, g, h][..N]);
    }
}

impl Lane {
    #[inline]
    #[target_feature(enable = "sha,ssse3,sse4.1")]
    fn new(midstate: State, chain: &Chain) -> Self {
        let [w0, w1, w2, w3, w4] = chain.address;
        let [a, b, c, d, e, f, g, h] = chain.value;
        let address = vector([w0, w1, w2, w3]);
        Self {
            address,
            after_address: four_rounds(midstate, address, 0),
            counter: vector([w4, chain.step << 16, 0, 0]),
            value: [vector([d, c, b, a]), vector([h, g, f, e])],
        }
    }

    /// The block of the next step, four words to a register.
    #[inline]
    #[target_feature(enable = "sha,ssse3,sse4.1")]
    fn message<const N: usize>(&self) -> [__m128i; 4] {
        // Sixteen bytes of value start in the middle of one register and end in the next.
        let head = _mm_setr_epi8(-1, -1, -1, -1, 14, 15, -1, -1, 10, 11, 12, 13, 6, 7, 8, 9);
        let tail = _mm_setr_epi8(2, 3, 4, 5, -1, -1, 0, 1, -1, -1, -1, -1, -1, -1, -1, -1);
        let used = |word: usize| if word < N { u32::MAX } else { 0 };
        let first = self.value[0];
        let second = _mm_and_si128(self.value[1], vector([used(7), used(6), used(5), used(4)]));
        let [.., p8, p9, p10, p11, p12, p13, p14, p15] = block::<N>([0; 5], 0, [0; 8]);
        let middle = _mm_or_si128(
            _mm_shuffle_epi8(first, tail),
            _mm_shuffle_epi8(second, head),
        );
        [
            self.address,
            _mm_or_si128(_mm_shuffle_epi8(first, head), self.counter),
            _mm_or_si128(middle, vector([p8, p9, p10, p11])),
            _mm_or_si128(_mm_shuffle_epi8(second, tail), vector([p12, p13, p14, p15])),
        ]
    }
}

#[inline]
#[target_feature(enable = "sha,ssse3,sse4.1")]
fn step<const N: usize>(midstate: State, lanes: &mut [Lane; WIDTH], count: u32) {
    for _ in 0..count {
        let mut states = [midstate; WIDTH];
        let mut messages = [[_mm_setzero_si128(); 4]; WIDTH];
        for i in 0..WIDTH {
            states[i] = lanes[i].after_address;
            messages[i] = lanes[i].message::<N>();
        }
        macro_rules! groups {
            ($($group:literal)*) => {$(
                for i in 0..WIDTH {
                    let words = schedule(&mut messages[i], $group);
                    states[i] = four_rounds(states[i], words, $group);
                }
            )*};
        }
        groups!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        for (lane, [abef, cdgh]) in lanes.iter_mut().zip(states) {
            let abef = _mm_add_epi32(abef, midstate[0]);
            let cdgh = _mm_add_epi32(cdgh, midstate[1]);
            lane.value[0] = _mm_unpackhi_epi64(cdgh, abef);
            if N > 4 {
                lane.value[1] = _mm_unpacklo_epi64(cdgh, abef);
            }
            lane.counter = _mm_add_epi32(lane.counter, vector([0, 1 << 16, 0, 0]));
        }
    }
}

/// The four message words of `group`; `w` holds the last sixteen.
#[inline]
#[target_feature(enable = "sha,ssse3,sse4.1")]
fn schedule(w: &mut [__m128i; 4], group: usize) -> __m128i {
    if group >= 4 {
        let back = |distance: usize| w[(group - distance) % 4];
        let sum = _mm_add_epi32(
            _mm_sha256msg1_epu32(back(4), back(3)),
            _mm_alignr_epi8::<4>(back(1), back(2)),
        );
        w[group % 4] = _mm_sha256msg2_epu32(sum, back(1));
    }
    w[group % 4]
}

#[inline]
#[target_feature(enable = "sha,ssse3,sse4.1")]
fn four_rounds([abef, cdgh]: State, words: __m128i, group: usize) -> State {
    let keyed = _mm_add_epi32(words, vector(ROUND_CONSTANTS.as_chunks().0[group]));
    let cdgh = _mm_sha256rnds2_epu32(cdgh, abef, keyed);
    let abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_shuffle_epi32::<0x0e>(keyed));
    [abef, cdgh]
}

#[inline]
#[target_feature(enable = "sse2")]
fn vector([w0, w1, w2, w3]: [u32; 4]) -> __m128i {
    _mm_setr_epi32(w0 as i32, w1 as i32, w2 as i32, w3 as i32)
}
