//! One chain in each 32-bit element of a vector register.
//!
//! This is plain SHA-256 on words that lie side by side in memory, in a loop that the compiler
//! turns into vector instructions. AVX2, SSE2, NEON and WebAssembly therefore share one source
//! with no intrinsics, and a test of any width on any processor tests the logic of them all.

use super::lanes::{self, Lanes};
use super::{Chain, ROUND_CONSTANTS, block};

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
pub(super) fn advance_avx2<const N: usize>(midstate: &[u32; 8], chains: &mut [Chain]) {
    advance::<N, 8>(midstate, chains);
}

/// Advances chains on `WIDTH` lanes.
#[inline(always)]
pub(super) fn advance<const N: usize, const WIDTH: usize>(
    midstate: &[u32; 8],
    chains: &mut [Chain],
) {
    let mut columns = Columns::<N, WIDTH> {
        address: [[0; WIDTH]; 5],
        step: [0; WIDTH],
        value: [[0; WIDTH]; 8],
        midstate: *midstate,
    };
    lanes::run::<WIDTH>(&mut columns, chains);
}

/// Chains, transposed: the same word of every lane is contiguous.
#[repr(C, align(64))]
struct Columns<const N: usize, const WIDTH: usize> {
    address: [[u32; WIDTH]; 5],
    step: [u32; WIDTH],
    value: [[u32; WIDTH]; 8],
    midstate: [u32; 8],
}

impl<const N: usize, const WIDTH: usize> Lanes for Columns<N, WIDTH> {
    #[inline(always)]
    fn load(&mut self, lane: usize, chain: &Chain) {
        for (column, word) in self.address.iter_mut().zip(chain.address) {
            column[lane] = word;
        }
        for (column, word) in self.value[..N].iter_mut().zip(chain.value) {
            column[lane] = word;
        }
        self.step[lane] = chain.step;
    }

    #[inline(always)]
    fn step(&mut self, count: u32) {
        for _ in 0..count {
            // The loop that becomes one pass of vector instructions.
            for lane in 0..WIDTH {
                let (address, value) = (row(&self.address, lane), row(&self.value, lane));
                let state = compress(&self.midstate, block::<N>(address, self.step[lane], value));
                #[allow(clippy::needless_range_loop)] // Iterators here halve the vectors.
                for word in 0..N {
                    self.value[word][lane] = state[word];
                }
                self.step[lane] = self.step[lane].wrapping_add(1);
            }
        }
    }

    #[inline(always)]
    fn store(&self, lane: usize, value: &mut [u32; 8]) {
        value[..N].copy_from_slice(&row(&self.value, lane)[..N]);
    }
}

#[inline(always)]
fn row<const WORDS: usize, const WIDTH: usize>(
    columns: &[[u32; WIDTH]; WORDS],
    lane: usize,
) -> [u32; WORDS] {
    let mut row = [0; WORDS];
    for (word, column) in row.iter_mut().zip(columns) {
        *word = column[lane];
    }
    row
}

/// FIPS 180-4, section 6.2.2. It must unroll to be vectorised.
#[inline(always)]
fn compress(midstate: &[u32; 8], mut block: [u32; 16]) -> [u32; 8] {
    let mut state = *midstate;
    macro_rules! rounds {
        ($($t:literal)*) => {$(round(&mut state, &mut block, $t);)*};
    }
    rounds!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    rounds!(32 33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59);
    rounds!(60 61 62 63);
    for (word, initial) in state.iter_mut().zip(midstate) {
        *word = word.wrapping_add(*initial);
    }
    state
}

#[inline(always)]
fn round(state: &mut [u32; 8], w: &mut [u32; 16], t: usize) {
    if t >= 16 {
        let (x, y) = (w[(t - 15) % 16], w[(t - 2) % 16]);
        w[t % 16] = w[t % 16]
            .wrapping_add(x.rotate_right(7) ^ x.rotate_right(18) ^ x >> 3)
            .wrapping_add(w[(t - 7) % 16])
            .wrapping_add(y.rotate_right(17) ^ y.rotate_right(19) ^ y >> 10);
    }
    let [a, b, c, d, e, f, g, h] = *state;
    let t1 = h
        .wrapping_add(ROUND_CONSTANTS[t].wrapping_add(w[t % 16]))
        .wrapping_add(g ^ (e & (f ^ g)))
        .wrapping_add(e.rotate_right(6) ^ e.rotate_right(11) ^ e.rotate_right(25));
    let t2 = (a.rotate_right(2) ^ a.rotate_right(13) ^ a.rotate_right(22))
        .wrapping_add((a & b) | (c & (a | b)));
    *state = [t1.wrapping_add(t2), a, b, c, d.wrapping_add(t1), e, f, g];
}
