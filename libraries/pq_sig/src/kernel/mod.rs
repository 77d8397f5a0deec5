//! The hash kernels: "advance these chains", which is nearly all of the work in WOTS+.
//!
//! A step of a chain is FIPS 205's `F` (or `PRF`, which has the same shape): one SHA-256
//! compression of `address ‖ value ‖ padding`, starting from the state that `PK.seed` leaves.
//! One chain is serial, so a kernel gets its speed from advancing several at once.
#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
mod arm_sha2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(all(target_arch = "arm", feature = "cortex-m4"))]
mod cortex_m4;
#[cfg(feature = "engine")]
pub(crate) mod engine;
#[cfg(any(target_pointer_width = "64", target_feature = "simd128"))]
mod lanes;
#[cfg(target_arch = "x86_64")]
mod paired;
mod portable;
#[cfg(target_pointer_width = "64")]
pub(crate) mod sha256;
#[cfg(target_arch = "x86_64")]
mod sha_ni;
#[cfg(feature = "ant")]
pub(crate) mod shake;
#[cfg(test)]
mod tests;
#[cfg(any(target_pointer_width = "64", target_feature = "simd128"))]
mod vector;

// A microcontroller's kernel has nothing faster, and its flash should hold one SHA-256.
#[cfg(not(target_pointer_width = "64"))]
pub(crate) use sha2::Sha256;

#[cfg(target_pointer_width = "64")]
pub(crate) use self::sha256::Sha256;

/// The 64 bytes that SHA-256 compresses at a time.
type Block = sha2::digest::core_api::Block<Sha256>;

/// A WOTS+ chain on its way from `step` to `end`. All words are big-endian readings of bytes.
#[derive(Clone, Copy, Default)]
#[repr(C)] // A kernel may read it as a row of words.
pub(crate) struct Chain {
    /// The first 20 bytes of the compressed address. Its last two are `step`.
    pub(crate) address: [u32; 5],
    /// The value in the first `n / 4` words. The others are unspecified.
    pub(crate) value: [u32; 8],
    pub(crate) step: u32,
    pub(crate) end: u32,
}

/// The block that one step compresses, for a value of `N` words.
///
/// The address is 22 bytes long, so the value straddles the block's words.
#[inline(always)]
fn block<const N: usize>(address: [u32; 5], step: u32, value: [u32; 8]) -> [u32; 16] {
    let mut block = [0; 16];
    block[..5].copy_from_slice(&address);
    let mut carried = step;
    for i in 0..N {
        block[5 + i] = carried << 16 | value[i] >> 16;
        carried = value[i];
    }
    block[5 + N] = carried << 16 | 0x8000;
    block[15] = 8 * (64 + 22 + 4 * N as u32);
    block
}

/// Runs `work` with AVX2 if there is any. Only what is inlined into `work` gains by it.
#[cfg(feature = "ant")]
#[inline(always)]
pub(crate) fn widely<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    if has_avx2::get() {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// One way to advance chains. Only [`Kernel::available`] makes one, so it can always run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    ShaNi,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    ArmSha2,
    #[cfg(any(target_pointer_width = "64", target_feature = "simd128"))]
    Vector,
    #[cfg(all(target_arch = "arm", feature = "cortex-m4"))]
    CortexM4,
    Portable,
}

#[cfg(target_arch = "x86_64")]
cpufeatures::new!(has_avx512, "avx512f", "avx512vl");
#[cfg(target_arch = "x86_64")]
cpufeatures::new!(has_sha_ni, "sha", "ssse3", "sse4.1");
#[cfg(target_arch = "x86_64")]
cpufeatures::new!(has_avx2, "avx2");
#[cfg(target_arch = "aarch64")]
cpufeatures::new!(has_arm_sha2, "sha2");

#[cfg(any(test, feature = "measure"))]
std::thread_local! {
    static CHOSEN: core::cell::Cell<Option<Kernel>> = const { core::cell::Cell::new(None) };
}

impl Kernel {
    /// The kernels that this processor can run, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        [
            #[cfg(target_arch = "x86_64")]
            has_avx512::get().then_some(Kind::Avx512),
            #[cfg(target_arch = "x86_64")]
            has_sha_ni::get().then_some(Kind::ShaNi),
            #[cfg(target_arch = "x86_64")]
            has_avx2::get().then_some(Kind::Avx2),
            #[cfg(target_arch = "aarch64")]
            has_arm_sha2::get().then_some(Kind::ArmSha2),
            #[cfg(any(target_pointer_width = "64", target_feature = "simd128"))]
            Some(Kind::Vector),
            #[cfg(all(target_arch = "arm", feature = "cortex-m4"))]
            Some(Kind::CortexM4),
            Some(Kind::Portable),
        ]
        .into_iter()
        .flatten()
        .map(Self)
    }

    /// The kernel that signers and verifiers use.
    pub fn current() -> Self {
        #[cfg(any(test, feature = "measure"))]
        if let Some(kernel) = CHOSEN.get() {
            return kernel;
        }
        Self::available().next().unwrap_or(Self(Kind::Portable))
    }

    /// Makes this the kernel of the calling thread's signers and verifiers.
    #[cfg(any(test, feature = "measure"))]
    pub fn choose(self) {
        CHOSEN.set(Some(self));
    }

    /// A short name, for reports.
    #[cfg(any(test, feature = "measure"))]
    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Kind::ShaNi => "SHA-NI",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => "AVX2",
            #[cfg(target_arch = "aarch64")]
            Kind::ArmSha2 => "ARMv8 SHA-2",
            #[cfg(any(target_pointer_width = "64", target_feature = "simd128"))]
            Kind::Vector => "128-bit vectors",
            #[cfg(all(target_arch = "arm", feature = "cortex-m4"))]
            Kind::CortexM4 => "Cortex-M4",
            Kind::Portable => "portable",
        }
    }

    /// Advances every chain to its `end`, for values of `n` bytes.
    pub(crate) fn advance(self, midstate: &[u32; 8], n: usize, chains: &mut [Chain]) {
        match n {
            16 => self.advance_words::<4>(midstate, chains),
            24 => self.advance_words::<6>(midstate, chains),
            _ => self.advance_words::<8>(midstate, chains),
        }
    }

    /// Compresses the blocks of one message. The `sha2` crate finds x86's SHA extensions itself.
    pub(crate) fn compress(self, state: &mut [u32; 8], blocks: &[Block]) {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `available` made this kernel only after it had found AVX-512F and VL.
            Kind::Avx512 if !has_sha_ni::get() => unsafe { paired::compress(state, blocks) },
            #[cfg(target_arch = "aarch64")]
            // SAFETY: `available` made this kernel only after it had found the SHA-2 instructions.
            Kind::ArmSha2 => unsafe { arm_sha2::compress(state, blocks) },
            _ => sha2::compress256(state, blocks),
        }
    }

    /// Compresses a message into each of `states`. The messages are equally long, and end to end.
    #[cfg(target_pointer_width = "64")]
    pub(crate) fn compress_each(self, states: &mut [[u32; 8]], messages: &[[u8; 64]]) {
        #[cfg(target_arch = "x86_64")]
        if self.0 == Kind::Avx512 {
            // SAFETY: `available` made this kernel only after it had found AVX-512F.
            return unsafe { avx512::compress_each(states, messages) };
        }
        let messages = messages.chunks(messages.len() / states.len());
        for (state, blocks) in states.iter_mut().zip(messages) {
            for block in blocks {
                self.compress(state, core::slice::from_ref(block.into()));
            }
        }
    }

    fn advance_words<const N: usize>(self, midstate: &[u32; 8], chains: &mut [Chain]) {
        #[cfg(feature = "engine")]
        engine::advance::<N>(midstate, chains);
        self.in_software::<N>(midstate, chains);
    }

    fn in_software<const N: usize>(self, midstate: &[u32; 8], chains: &mut [Chain]) {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512 if has_sha_ni::get() => lanes::relay::<{ avx512::WIDTH }>(
                // SAFETY: `available` made this kernel only after it had found AVX-512F.
                unsafe { avx512::advance_pairs::<N>(midstate, chains) },
                // SAFETY: `available` made this kernel only after it had found AVX-512F.
                |chains| unsafe { avx512::advance::<N>(midstate, chains) },
                // SAFETY: this arm's guard found SHA, SSSE3 and SSE4.1.
                |chains| unsafe { sha_ni::advance::<N>(midstate, chains) },
            ),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `available` made this kernel only after it had found AVX-512F.
            Kind::Avx512 => unsafe { avx512::advance::<N>(midstate, chains) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `available` made this kernel only after it had found SHA, SSSE3 and SSE4.1.
            Kind::ShaNi => unsafe { sha_ni::advance::<N>(midstate, chains) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `available` made this kernel only after it had found AVX2.
            Kind::Avx2 => unsafe { vector::advance_avx2::<N>(midstate, chains) },
            #[cfg(target_arch = "aarch64")]
            // SAFETY: `available` made this kernel only after it had found the SHA-2 instructions.
            Kind::ArmSha2 => unsafe { arm_sha2::advance::<N>(midstate, chains) },
            #[cfg(any(target_pointer_width = "64", target_feature = "simd128"))]
            Kind::Vector => vector::advance::<N, 4>(midstate, chains),
            #[cfg(all(target_arch = "arm", feature = "cortex-m4"))]
            Kind::CortexM4 => cortex_m4::advance::<N>(midstate, chains),
            Kind::Portable => portable::advance::<N>(midstate, chains),
        }
    }
}

/// SHA-256's initial state (FIPS 180-4, section 5.3.3).
pub(crate) const INITIAL_STATE: [u32; 8] = [
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
];

/// SHA-256's round constants (FIPS 180-4, section 4.2.2).
#[cfg(any(
    target_pointer_width = "64",
    target_feature = "simd128",
    all(target_arch = "arm", feature = "cortex-m4")
))]
const ROUND_CONSTANTS: [u32; 64] = [
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
];
