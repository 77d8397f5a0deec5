//! The client data (section 5.8.1): what the browser says about the ceremony.

use serde::Deserialize;
use subtle::ConstantTimeEq;

use crate::ceremony::Expected;
use crate::encoding::{base64url, bounded, sha256};
use crate::error::{Error, Result, excerpt};
use crate::origin::Origin;

/// Clients add members of their own. Those are ignored, and so is `tokenBinding`, which Level 3
/// retired and which old clients send in more than one shape.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a JSON object")]
struct ClientData {
    #[serde(rename = "type")]
    type_: String,
    #[serde(with = "base64url")]
    challenge: Vec<u8>,
    origin: String,
    cross_origin: Option<bool>,
    top_origin: Option<String>,
}

/// Checks the type, challenge, origin and framing, and returns the hash that the key signs.
pub(crate) fn check(json: &[u8], type_: &str, expected: &Expected<'_>) -> Result<[u8; 32]> {
    let json = bounded("client data", json)?;
    // The specification's "UTF-8 decode" drops a byte order mark. The hash still covers it.
    let text = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let data: ClientData =
        serde_json::from_slice(text).map_err(|error| Error::malformed("client data", error))?;
    let rp = expected.rp;

    if data.type_ != type_ {
        return Err(Error::WrongType);
    }
    if !bool::from(data.challenge.ct_eq(expected.challenge)) {
        return Err(Error::WrongChallenge);
    }
    if !is_among(&data.origin, &rp.origins) {
        return Err(Error::WrongOrigin(excerpt(data.origin)));
    }
    let framing_allowed = match &data.top_origin {
        Some(top) => is_among(top, &rp.top_origins),
        None => data.cross_origin != Some(true) || !rp.top_origins.is_empty(),
    };
    if !framing_allowed {
        return Err(Error::CrossOrigin);
    }
    Ok(sha256(json))
}

fn is_among(origin: &str, allowed: &[Origin]) -> bool {
    origin.parse().is_ok_and(|origin| allowed.contains(&origin))
}
