//! Bytes as text.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

pub(crate) fn b64(bytes: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// Reads base64url, with or without padding.
pub(crate) fn from_b64(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD
        .decode(text.trim_end_matches('='))
        .ok()
}

/// For `#[serde(with)]`: bytes that are base64url in JSON.
pub(crate) mod base64url {
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&super::b64(bytes))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        let bytes = super::from_b64(&String::deserialize(from)?);
        bytes.ok_or_else(|| de::Error::custom("expected base64url"))
    }
}
