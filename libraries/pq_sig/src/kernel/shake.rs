//! SHAKE256 of several short inputs at once, four to a register where there is AVX2.

use zeroize::Zeroizing;

/// The bytes squeezed from each input.
pub(crate) const STREAM_LEN: usize = 2048;

/// Calls `consume` with the number of each input and its stream, which is wiped afterwards.
pub(crate) fn expand<const LEN: usize>(
    inputs: &[[u8; LEN]],
    mut consume: impl FnMut(usize, &[u8; STREAM_LEN]),
) {
    // Whole words, because `zeroize` writes one element at a time.
    let mut words = Zeroizing::new([[0u64; STREAM_LEN / 8]; 4]);
    // SAFETY: both types have the same size and no padding, and any bits are valid in either.
    let streams = unsafe { &mut *(&raw mut *words).cast::<[[u8; STREAM_LEN]; 4]>() };
    for (group, inputs) in inputs.chunks(4).enumerate() {
        fill(inputs, streams);
        for (i, stream) in streams.iter().take(inputs.len()).enumerate() {
            consume(4 * group + i, stream);
        }
    }
}

fn fill<const LEN: usize>(inputs: &[[u8; LEN]], streams: &mut [[u8; STREAM_LEN]; 4]) {
    #[cfg(target_arch = "x86_64")]
    if super::has_avx2::get() {
        let inputs = core::array::from_fn(|i| &inputs[i % inputs.len()]);
        // SAFETY: the processor has AVX2.
        return unsafe { avx2::fill(inputs, streams) };
    }
    for (input, stream) in inputs.iter().zip(streams) {
        libcrux_sha3::shake256_ema(stream, input);
    }
}

/// libcrux has this too, but unless the whole program is built for AVX2, it calls a function for
/// each instruction that copies its output. That takes as long as the permutation.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use core::arch::x86_64::*;
    use core::mem::transmute;

    use zeroize::Zeroizing;

    use super::STREAM_LEN;

    const RATE: usize = 136;

    /// ρ's rotation of each word (FIPS 202, section 3.2.2).
    const OFFSETS: [i32; 25] = [
        0, 1, 62, 28, 27, 36, 44, 6, 55, 20, 3, 10, 43, 25, 39, 41, 45, 15, 21, 8, 18, 2, 61, 56,
        14,
    ];

    /// ι's constants, from their shift register (FIPS 202, section 3.2.5).
    const ROUND_CONSTANTS: [i64; 24] = {
        let (mut constants, mut register, mut t) = ([0; 24], 1u8, 0);
        while t < 7 * 24 {
            constants[t / 7] |= (register as i64 & 1) << ((1 << (t % 7)) - 1);
            (register, t) = ((register << 1) ^ ((register >> 7) * 0x71), t + 1);
        }
        constants
    };

    #[target_feature(enable = "avx2")]
    pub(super) fn fill<const LEN: usize>(
        inputs: [&[u8; LEN]; 4],
        streams: &mut [[u8; STREAM_LEN]; 4],
    ) {
        const { assert!(LEN < RATE - 1) };
        let mut state = Zeroizing::new([_mm256_setzero_si256(); 25]);
        // SAFETY: both types are 800 bytes, for which every bit pattern is valid.
        let words: fn(&mut [__m256i; 25]) -> &mut [[[u8; 8]; 4]; 25] = |s| unsafe { transmute(s) };
        for (lane, input) in inputs.into_iter().enumerate() {
            for (i, &byte) in input.iter().chain(&[0x1f]).enumerate() {
                words(&mut state)[i / 8][lane][i % 8] = byte;
            }
            words(&mut state)[RATE / 8 - 1][lane][7] = 0x80;
        }
        for start in (0..STREAM_LEN).step_by(RATE) {
            permute(&mut state);
            for (lane, stream) in streams.iter_mut().enumerate() {
                let out = stream[start..].as_chunks_mut().0.iter_mut();
                for (out, word) in out.zip(&words(&mut state)[..RATE / 8]) {
                    *out = word[lane];
                }
            }
        }
    }

    /// Keccak-f\[1600\] of four states, whose word `(x, y)` is at `x + 5y`.
    #[inline(never)]
    #[target_feature(enable = "avx2")]
    fn permute(state: &mut [__m256i; 25]) {
        let xor = |a, b| _mm256_xor_si256(a, b);
        let rotate = |word, by: i32| {
            let left = _mm256_sll_epi64(word, _mm_cvtsi32_si128(by));
            _mm256_or_si256(left, _mm256_srl_epi64(word, _mm_cvtsi32_si128(64 - by)))
        };
        macro_rules! five {
            ($i:ident => $value:expr) => { five!($i => $value; 0 1 2 3 4) };
            ($i:ident => $value:expr; $($n:literal)*) => { [$({ let $i = $n; $value }),*] };
        }
        for constant in ROUND_CONSTANTS {
            let a = *state;
            let parity =
                five!(x => xor(xor(a[x], a[x + 5]), xor(xor(a[x + 10], a[x + 15]), a[x + 20])));
            let theta = five!(x => xor(parity[(x + 4) % 5], rotate(parity[(x + 1) % 5], 1)));
            let rows = five!(y => {
                // θ, ρ and π, and then χ.
                let b = five!(x => {
                    let from = (x + 3 * y) % 5 + 5 * x;
                    rotate(xor(a[from], theta[from % 5]), OFFSETS[from])
                });
                five!(x => xor(b[x], _mm256_andnot_si256(b[(x + 1) % 5], b[(x + 2) % 5])))
            });
            state.copy_from_slice(rows.as_flattened());
            state[0] = xor(state[0], _mm256_set1_epi64x(constant));
        }
    }
}
