//! ML-DSA-65 and ML-DSA-87 (FIPS 204) from a 32-byte seed, on libcrux.

use alloc::vec::Vec;

use libcrux_ml_dsa::{ml_dsa_65, ml_dsa_87};
use zeroize::Zeroize;

/// The parameter sets that need more stack than a chip has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    MlDsa65 = 1,
    MlDsa87 = 2,
}

/// Evaluates `$body` with the keys of `$seed` in the module `$set`, and wipes them.
macro_rules! with_keys {
    ($set:ident, $seed:expr, |$keys:ident| $body:expr) => {{
        let mut $keys = $set::generate_key_pair(*$seed);
        let result = $body;
        $keys.signing_key.as_mut_slice().zeroize();
        result
    }};
}

impl Level {
    pub(crate) const ALL: [Self; 2] = [Self::MlDsa65, Self::MlDsa87];

    pub(crate) fn public_key(self, seed: &[u8; 32]) -> Vec<u8> {
        match self {
            Self::MlDsa65 => with_keys!(ml_dsa_65, seed, |keys| keys
                .verification_key
                .as_slice()
                .to_vec()),
            Self::MlDsa87 => with_keys!(ml_dsa_87, seed, |keys| keys
                .verification_key
                .as_slice()
                .to_vec()),
        }
    }

    /// A signature of `message`, hedged with fresh `randomness`.
    pub(crate) fn sign(self, seed: &[u8; 32], message: &[u8], randomness: [u8; 32]) -> Vec<u8> {
        let signature = match self {
            Self::MlDsa65 => with_keys!(ml_dsa_65, seed, |keys| {
                ml_dsa_65::sign(&keys.signing_key, message, &[], randomness)
                    .map(|s| s.as_slice().to_vec())
            }),
            Self::MlDsa87 => with_keys!(ml_dsa_87, seed, |keys| {
                ml_dsa_87::sign(&keys.signing_key, message, &[], randomness)
                    .map(|s| s.as_slice().to_vec())
            }),
        };
        signature.expect("rejection sampling gives up with probability 2^-256")
    }
}
