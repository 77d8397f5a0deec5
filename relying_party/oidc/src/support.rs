//! The clock, random names and digests.

use pqsk_rp_core::encoding;
pub(crate) use pqsk_rp_core::encoding::b64;
use sha2::{Digest, Sha256};

/// Seconds since 1970.
pub(crate) fn now() -> u64 {
    pqsk_rp::now().as_secs()
}

/// JOSE and PKCE allow no padding.
pub(crate) fn from_b64(text: &str) -> Option<Vec<u8>> {
    encoding::from_b64(text).filter(|_| !text.ends_with('='))
}

/// 256 random bits, in base64url.
pub(crate) fn random() -> String {
    b64(&rand::random::<[u8; 32]>())
}

/// SHA-256 in base64url, which is also PKCE's `S256`. Secrets are compared by their digests, so the
/// time that a comparison takes tells nothing about them.
pub(crate) fn digest(text: &str) -> String {
    b64(&Sha256::digest(text))
}
