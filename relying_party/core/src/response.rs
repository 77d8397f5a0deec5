//! What the browser sends back, in the JSON form of section 5.1.

use std::fmt;

use serde::Deserialize;
use serde_json::Value;

use crate::encoding::{base64url, bounded, from_b64, optional_base64url};
use crate::error::{Error, Result};

pub(crate) const PUBLIC_KEY: &str = "public-key";

/// What `navigator.credentials.create()` returned. Deserialise it from the request.
#[derive(Clone, Deserialize)]
#[serde(
    rename_all = "camelCase",
    expecting = "a registration credential in WebAuthn's JSON form"
)]
pub struct RegistrationResponse {
    id: String,
    #[serde(with = "base64url")]
    raw_id: Vec<u8>,
    #[serde(rename = "type")]
    type_: String,
    pub(crate) response: AttestationResponse,
    /// Where clients older than Level 3 put the transports.
    transports: Option<Vec<String>>,
    /// Clients differ in its shape, and nothing signs it, so it is never a reason to refuse.
    #[serde(default)]
    client_extension_results: Value,
}

/// What `navigator.credentials.get()` returned. Deserialise it from the request.
///
/// Its extension results are not read: a PRF's outputs and a large blob belong in the browser.
#[derive(Clone, Deserialize)]
#[serde(
    rename_all = "camelCase",
    expecting = "a sign-in credential in WebAuthn's JSON form"
)]
pub struct LoginResponse {
    id: String,
    #[serde(with = "base64url")]
    raw_id: Vec<u8>,
    #[serde(rename = "type")]
    type_: String,
    pub(crate) response: AssertionResponse,
}

#[derive(Clone, Deserialize)]
pub(crate) struct AttestationResponse {
    #[serde(rename = "clientDataJSON", with = "base64url")]
    pub(crate) client_data: Vec<u8>,
    #[serde(rename = "attestationObject", with = "base64url")]
    pub(crate) attestation_object: Vec<u8>,
    transports: Option<Vec<String>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AssertionResponse {
    #[serde(rename = "clientDataJSON", with = "base64url")]
    pub(crate) client_data: Vec<u8>,
    #[serde(with = "base64url")]
    pub(crate) authenticator_data: Vec<u8>,
    #[serde(with = "base64url")]
    pub(crate) signature: Vec<u8>,
    #[serde(default, with = "optional_base64url")]
    pub(crate) user_handle: Option<Vec<u8>>,
}

impl RegistrationResponse {
    pub(crate) fn id(&self) -> Result<&[u8]> {
        checked_id(&self.id, &self.raw_id, &self.type_)
    }

    /// The transports as the client named them, known to us or not.
    pub(crate) fn transports(&self) -> &[String] {
        let named = self
            .response
            .transports
            .as_ref()
            .or(self.transports.as_ref());
        named.map_or(&[], Vec::as_slice)
    }

    /// What the client says of one extension, if it says yes or no.
    pub(crate) fn reports(&self, extension: &str, member: &str) -> Option<bool> {
        self.client_extension_results[extension][member].as_bool()
    }
}

impl LoginResponse {
    pub(crate) fn id(&self) -> Result<&[u8]> {
        checked_id(&self.id, &self.raw_id, &self.type_)
    }
}

fn checked_id<'a>(id: &str, raw_id: &'a [u8], type_: &str) -> Result<&'a [u8]> {
    let raw_id = bounded("credential ID", raw_id)?;
    if type_ != PUBLIC_KEY {
        return Err(Error::malformed("credential", "its type is not public-key"));
    }
    if from_b64(id).as_deref() != Some(raw_id) {
        return Err(Error::malformed("credential", "its id and rawId differ"));
    }
    Ok(raw_id)
}

// A registration holds the key that masks hints, so neither response prints its contents.
impl fmt::Debug for RegistrationResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistrationResponse")
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for LoginResponse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoginResponse").finish_non_exhaustive()
    }
}
