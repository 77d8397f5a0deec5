//! Bytes as text, the version of stored values, and the limit on what a client sends.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

/// The most bytes in a binary member of a response.
pub(crate) const MAX_MEMBER_LEN: usize = 16 * 1024;

pub(crate) fn sha256(bytes: &[u8]) -> [u8; 32] {
    Sha256::digest(bytes).into()
}

/// The first half of the SHA-256 of `bytes`, in hex.
pub(crate) fn fingerprint(bytes: &[u8]) -> String {
    hex::encode(&sha256(bytes)[..16])
}

/// Writes base64url, without padding.
pub fn b64(bytes: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// Reads base64url, with or without padding.
pub fn from_b64(text: &str) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD
        .decode(text.trim_end_matches('='))
        .ok()
}

pub(crate) fn bounded<'a>(part: &'static str, bytes: &'a [u8]) -> Result<&'a [u8]> {
    within(MAX_MEMBER_LEN, part, bytes)
}

pub(crate) fn within<'a>(limit: usize, part: &'static str, bytes: &'a [u8]) -> Result<&'a [u8]> {
    if bytes.len() > limit {
        let cause = format_args!("it has {} bytes, and the limit is {limit}", bytes.len());
        return Err(Error::malformed(part, cause));
    }
    Ok(bytes)
}

/// For `#[serde(with)]`: bytes that are base64url.
pub mod base64url {
    use super::{Deserialize, Deserializer, Serializer, b64, de, from_b64};

    pub fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&b64(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        from_b64(&String::deserialize(from)?).ok_or_else(|| de::Error::custom("expected base64url"))
    }
}

/// For `#[serde(with)]`: bytes that are base64url, or null. Some clients send `""` for null.
pub(crate) mod optional_base64url {
    use super::{Deserialize, Deserializer, Serialize, Serializer, b64, base64url};

    pub(crate) fn serialize<S: Serializer>(
        bytes: &Option<Vec<u8>>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        bytes.as_deref().map(b64).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Vec<u8>>, D::Error> {
        #[derive(Deserialize)]
        struct Present(#[serde(with = "base64url")] Vec<u8>);

        let bytes = Option::deserialize(from)?.map(|Present(bytes)| bytes);
        Ok(bytes.filter(|bytes| !bytes.is_empty()))
    }
}

/// For `#[serde(deserialize_with)]`: a member for which null means the default.
pub(crate) fn or_default<'de, T, D>(from: D) -> Result<T, D::Error>
where
    T: Deserialize<'de> + Default,
    D: Deserializer<'de>,
{
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// The `version` of a serialised credential or state. A later release may add members that have
/// defaults; any other change needs a new number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Version;

impl Version {
    const NUMBER: u32 = 1;
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u32(Self::NUMBER)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match u32::deserialize(from)? {
            Self::NUMBER => Ok(Self),
            found => Err(de::Error::custom(format_args!(
                "its format is version {found}, and this release reads version {}: upgrade pqsk",
                Self::NUMBER
            ))),
        }
    }
}
