//! The clock, random names and digests.

use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

/// Seconds since 1970.
pub(crate) fn now() -> u64 {
    let since = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
    since.unwrap_or_default().as_secs()
}

pub(crate) fn b64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub(crate) fn from_b64(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD.decode(text).ok()
}

/// 256 random bits, in base64url.
pub(crate) fn random() -> String {
    b64(rand::random::<[u8; 32]>())
}

/// SHA-256 in base64url, which is also PKCE's `S256`. Secrets are compared by their digests, so the
/// time that a comparison takes tells nothing about them.
pub(crate) fn digest(text: &str) -> String {
    b64(Sha256::digest(text))
}
