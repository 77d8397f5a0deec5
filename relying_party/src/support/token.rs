//! Bearer tokens.

use std::fmt;

use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::{random, text};

/// A secret that stands for a session or an enrolment link: 43 characters, safe in a cookie or a
/// URL. The store holds only its digest.
#[derive(Clone)]
pub struct Token(Zeroizing<String>);

impl Token {
    /// The text to hand to its bearer.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// A new token, and its digest.
    pub(crate) fn generate() -> (Self, String) {
        let token = Self(text::b64(&*Zeroizing::new(random::bytes::<32>())).into());
        let digest = Self::digest(token.as_str());
        (token, digest)
    }

    /// The key under which a token's entry is stored. The time that a look-up takes can then tell
    /// nothing about any token.
    pub(crate) fn digest(token: &str) -> String {
        text::b64(&Sha256::digest(token.trim()))
    }

    /// The token that proves this session to the gate, and is good for nothing else: the key of the
    /// session's entry, a dot and a secret. Neither part leads back to this token.
    pub(crate) fn for_gate(&self) -> Self {
        let secret = Sha256::new_with_prefix("pqsk gate token\0").chain_update(self.as_str());
        let (key, secret) = (Self::digest(self.as_str()), text::b64(&secret.finalize()));
        Self(format!("{key}.{secret}").into())
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
