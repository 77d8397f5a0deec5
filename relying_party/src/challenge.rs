//! What the start of a ceremony gives, and a retry too.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

/// The first half of a ceremony, to be sent to the browser. In JSON it is `{ceremony, publicKey}`.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Challenge {
    /// The text with which the ceremony is finished, once. A sign-in's has several hundred
    /// characters, and more with many keys or extensions.
    pub ceremony: String,
    /// The options for `navigator.credentials`, in the JSON form of WebAuthn Level 3.
    pub public_key: Value,
}

// Whoever knows a ceremony's name can spend it, so the name stays out of logs.
impl fmt::Debug for Challenge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Challenge").finish_non_exhaustive()
    }
}
