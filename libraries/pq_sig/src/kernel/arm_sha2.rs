//! Interleaved chains on the SHA-2 instructions of 64-bit ARM.
//!
//! A value never leaves the registers between steps. The first four rounds see only the address,
//! so they run once for a chain.

use core::arch::aarch64::*;

use super::lanes::{self, Lanes};
use super::{Block, Chain, ROUND_CONSTANTS, block};

/// `sha256h` can start again before its result is ready, so several chains take turns.
const WIDTH: usize = 3;

#[target_feature(enable = "sha2")]
pub(super) fn advance<const N: usize>(midstate: &[u32; 8], chains: &mut [Chain]) {
    let midstate = halves(midstate);
    let lanes = [Lane::new(midstate, &Chain::default()); WIDTH];
    lanes::run::<WIDTH>(&mut Registers::<N> { midstate, lanes }, chains);
}

/// One message, block after block.
#[target_feature(enable = "sha2")]
pub(super) fn compress(state: &mut [u32; 8], blocks: &[Block]) {
    let mut current = halves(state);
    for block in blocks {
        let word = |i: usize| u32::from_be_bytes(block.as_chunks().0[i]);
        let mut message = [0, 4, 8, 12].map(|i| vector([i, i + 1, i + 2, i + 3].map(word)));
        let before = current;
        for group in 0..16 {
            current = four_rounds(current, schedule(&mut message, group), group);
        }
        current = sum(current, before);
    }
    *state = words(current);
}

/// Words `ABCD` and `EFGH`.
type State = [uint32x4_t; 2];

/// Exists only inside [`advance`], which is the proof that the processor has its features.
struct Registers<const N: usize> {
    midstate: State,
    lanes: [Lane; WIDTH],
}

#[derive(Clone, Copy)]
struct Lane {
    /// Message words 0 to 3, and the state after their rounds.
    address: uint32x4_t,
    after_address: State,
    /// Message word 4, and the step in the top half of word 5.
    counter: uint32x4_t,
    value: State,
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
        value[..N].copy_from_slice(&words(self.lanes[lane].value)[..N]);
    }
}

impl Lane {
    #[inline]
    #[target_feature(enable = "sha2")]
    fn new(midstate: State, chain: &Chain) -> Self {
        let [w0, w1, w2, w3, w4] = chain.address;
        let address = vector([w0, w1, w2, w3]);
        Self {
            address,
            after_address: four_rounds(midstate, address, 0),
            counter: vector([w4, chain.step << 16, 0, 0]),
            value: halves(&chain.value),
        }
    }

    /// The block of the next step, four words to a register.
    #[inline]
    #[target_feature(enable = "sha2")]
    fn message<const N: usize>(&self) -> [uint32x4_t; 4] {
        // The value starts a word and a half into a register, and so ends in the next.
        let straddle = |before, after, rest| {
            let high = vshlq_n_u32::<16>(vextq_u32::<2>(before, after));
            vorrq_u32(vsriq_n_u32::<16>(high, vextq_u32::<3>(before, after)), rest)
        };
        let used = vector([4, 5, 6, 7].map(|word| if word < N { u32::MAX } else { 0 }));
        let [first, second] = [self.value[0], vandq_u32(self.value[1], used)];
        let [.., p8, p9, p10, p11, p12, p13, p14, p15] = block::<N>([0; 5], 0, [0; 8]);
        let none = vector([0; 4]);
        [
            self.address,
            straddle(none, first, self.counter),
            straddle(first, second, vector([p8, p9, p10, p11])),
            straddle(second, none, vector([p12, p13, p14, p15])),
        ]
    }
}

#[inline]
#[target_feature(enable = "sha2")]
fn step<const N: usize>(midstate: State, lanes: &mut [Lane; WIDTH], count: u32) {
    for _ in 0..count {
        let mut states = [midstate; WIDTH];
        let mut messages = [[vector([0; 4]); 4]; WIDTH];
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
        for (lane, state) in lanes.iter_mut().zip(states) {
            lane.value = sum(state, midstate);
            lane.counter = vaddq_u32(lane.counter, vector([0, 1 << 16, 0, 0]));
        }
    }
}

/// The four message words of `group`; `w` holds the last sixteen.
#[inline]
#[target_feature(enable = "sha2")]
fn schedule(w: &mut [uint32x4_t; 4], group: usize) -> uint32x4_t {
    if group >= 4 {
        let back = |distance: usize| w[(group - distance) % 4];
        w[group % 4] = vsha256su1q_u32(vsha256su0q_u32(back(4), back(3)), back(2), back(1));
    }
    w[group % 4]
}

#[inline]
#[target_feature(enable = "sha2")]
fn four_rounds([abcd, efgh]: State, words: uint32x4_t, group: usize) -> State {
    let keyed = vaddq_u32(words, vector(ROUND_CONSTANTS.as_chunks().0[group]));
    [
        vsha256hq_u32(abcd, efgh, keyed),
        vsha256h2q_u32(efgh, abcd, keyed),
    ]
}

#[inline]
#[target_feature(enable = "neon")]
fn sum(left: State, right: State) -> State {
    [vaddq_u32(left[0], right[0]), vaddq_u32(left[1], right[1])]
}

#[inline(always)]
fn vector(words: [u32; 4]) -> uint32x4_t {
    // SAFETY: it reads the four words that are there.
    unsafe { vld1q_u32(words.as_ptr()) }
}

#[inline(always)]
fn halves(&[a, b, c, d, e, f, g, h]: &[u32; 8]) -> State {
    [vector([a, b, c, d]), vector([e, f, g, h])]
}

#[inline(always)]
fn words([abcd, efgh]: State) -> [u32; 8] {
    let mut words = [0; 8];
    // SAFETY: it writes the eight words that are there.
    unsafe { vst1q_u32_x2(words.as_mut_ptr(), uint32x4x2_t(abcd, efgh)) };
    words
}
