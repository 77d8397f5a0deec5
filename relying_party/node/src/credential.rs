//! A credential in the four columns of SimpleWebAuthn, and a fifth that a site may leave out.

use pqsk_rp_core::encoding::base64url;
use pqsk_rp_core::{Algorithm, Credential};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Stored {
    id: Bytes,
    /// In COSE, for sd-MSS too.
    public_key: Bytes,
    /// sd-MSS keys always report 0. Theirs is 1 once they have verified their user, so that a table
    /// without `details` remembers it too.
    counter: u32,
    transports: Vec<String>,
    /// The core's own JSON, with the members above left empty.
    details: Option<String>,
    /// Whether to hold it to user verification, unless its counter shows that it never had any.
    #[serde(default, skip_serializing)]
    must_verify: bool,
}

/// What a site may show of a credential.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Facts<'a> {
    algorithm: i32,
    post_quantum: bool,
    user_verified: bool,
    aaguid: Option<&'a str>,
    attested: bool,
    discoverable: Option<bool>,
    credential_device_type: &'static str,
    credential_backed_up: bool,
}

/// Bytes, which cross the boundary as base64url.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bytes(#[serde(with = "base64url")] pub(crate) Vec<u8>);

impl Stored {
    pub(crate) fn new(credential: &Credential) -> Self {
        let mut rest = credential.clone();
        (rest.id, rest.public_key, rest.counter, rest.transports) = Default::default();
        let is_marked = is_sd_mss(credential) && credential.user_verified;
        Self {
            id: Bytes(credential.id.clone()),
            public_key: Bytes(credential.cose_key()),
            counter: credential.counter.max(is_marked.into()),
            transports: credential.transports.clone(),
            details: Some(text(&rest)),
            must_verify: false,
        }
    }

    /// A key that cannot be read is refused only when it signs, so that its owner's others work.
    pub(crate) fn open(self) -> Result<Credential, Failure> {
        let (Bytes(id), Bytes(key)) = (self.id, self.public_key);
        let mut credential = Credential::from_cose(&id, &key)
            .unwrap_or_else(|_| Credential::from_parts(id, Algorithm::Es256, Vec::new()));
        if let Some(details) = self.details {
            let mut whole: Credential = serde_json::from_str(&details).map_err(|error| {
                Failure::misuse(format_args!(
                    "a credential's details cannot be read: {error}"
                ))
            })?;
            (whole.id, whole.algorithm, whole.public_key) =
                (credential.id, credential.algorithm, credential.public_key);
            credential = whole;
        }
        credential.counter = self.counter;
        let never_verified = is_sd_mss(&credential) && self.counter == 0;
        credential.user_verified |= self.must_verify && !never_verified;
        credential.set_transports(&self.transports);
        Ok(credential)
    }
}

impl<'a> Facts<'a> {
    pub(crate) fn new(credential: &'a Credential, user_verified: bool) -> Self {
        Self {
            algorithm: credential.algorithm.cose(),
            post_quantum: credential.algorithm.is_post_quantum(),
            user_verified,
            aaguid: credential.aaguid.as_deref(),
            attested: credential.attested,
            discoverable: credential.discoverable,
            credential_device_type: match credential.backup_eligible {
                true => "multiDevice",
                false => "singleDevice",
            },
            credential_backed_up: credential.backed_up,
        }
    }
}

fn is_sd_mss(credential: &Credential) -> bool {
    matches!(credential.algorithm, Algorithm::SdMss(_))
}

pub(crate) fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every map here has text for keys")
}
