//! SHAKE256 of several short inputs at once, on libcrux's four-way permutation where there is one.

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
        let inputs = core::array::from_fn(|i| &inputs[i % inputs.len()][..]);
        // SAFETY: the processor has AVX2.
        return unsafe { fill_avx2(inputs, streams) };
    }
    for (input, stream) in inputs.iter().zip(streams) {
        libcrux_sha3::shake256_ema(stream, input);
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn fill_avx2([a, b, c, d]: [&[u8]; 4], [w, x, y, z]: &mut [[u8; STREAM_LEN]; 4]) {
    libcrux_sha3::avx2::x4::shake256(a, b, c, d, w, x, y, z);
}
