//! Random numbers: ChaCha20, keyed from the chip's noise source at every start.
//!
//! The source is neither uniform nor quick enough to use as it comes.

use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

/// Enough for a 256-bit key if each byte has one bit of entropy.
pub const NOISE_LEN: usize = 256;

/// A board's generator.
pub struct Random(ChaCha20Rng);

impl Random {
    /// `None` if the source is stuck, as it would then give the same seeds after every start.
    ///
    /// A source could also repeat itself without being stuck. The bytes of the `store` are a hedge
    /// against that, as they change whenever an epoch is put to use.
    pub fn new(noise: &[u8; NOISE_LEN], store: &[u8]) -> Option<Self> {
        let is_alive = noise.chunks(32).all(|run| run.iter().any(|&b| b != run[0]));
        let seed = Sha256::new().chain_update(store).chain_update(noise);
        is_alive.then(|| Self(ChaCha20Rng::from_seed(seed.finalize().into())))
    }

    /// Fills `bytes` and replaces the key, so that RAM does not reveal earlier output.
    pub fn fill(&mut self, bytes: &mut [u8]) {
        let mut key = Zeroizing::new([0; 32]);
        self.0.fill_bytes(&mut *key);
        self.0.fill_bytes(bytes);
        self.0 = ChaCha20Rng::from_seed(*key);
    }
}
