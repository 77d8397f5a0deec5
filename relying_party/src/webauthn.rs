//! The browser's responses, which can also be made from webauthn-rs's types.

use serde::Deserialize;
use serde_json::json;
use webauthn_rs::prelude::{PublicKeyCredential, RegisterPublicKeyCredential};

/// What `navigator.credentials.create()` returned, in the JSON form of WebAuthn Level 3.
///
/// Deserialise it from the request. It can also be made from webauthn-rs's type, which has lost
/// the names of transports and extensions that it does not know.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct RegistrationResponse(pub(crate) pqsk_rp_core::RegistrationResponse);

/// What `navigator.credentials.get()` returned, in the JSON form of WebAuthn Level 3.
///
/// Deserialise it from the request, or make it from webauthn-rs's type.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct LoginResponse(pub(crate) pqsk_rp_core::LoginResponse);

const SAME_FORM: &str = "webauthn-rs writes WebAuthn's JSON form";

impl From<RegisterPublicKeyCredential> for RegistrationResponse {
    fn from(credential: RegisterPublicKeyCredential) -> Self {
        let mut json = json!(credential);
        json["clientExtensionResults"] = json!({"credProps": credential.extensions.cred_props});
        serde_json::from_value(json).expect(SAME_FORM)
    }
}

impl From<PublicKeyCredential> for LoginResponse {
    fn from(credential: PublicKeyCredential) -> Self {
        serde_json::from_value(json!(credential)).expect(SAME_FORM)
    }
}
