//! What one ceremony may ask for beyond the policy, under WebAuthn's own names.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::encoding::{base64url, optional_base64url, or_default, within};
use crate::error::{Error, Result};
use crate::words::{Attachment, ClientHint, Mediation, Requirement};

const PART: &str = "extension input";
/// The most bytes in the JSON of a request's extensions, which a sign-in keeps for its retry.
const MAX_EXTENSIONS_LEN: usize = 4096;
/// A site must be able to read the state back, and parsers limit their recursion.
const MAX_EXTENSION_DEPTH: usize = 16;

/// The wishes of one registration. The default asks for what the policy does.
///
/// It can be deserialised from a request's body, in camel case. Other members are ignored.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct RegistrationRequest {
    /// The name that keys and browsers show for the user, in place of the user name.
    pub display_name: Option<String>,
    /// Counts only if it asks for more than the policy.
    pub user_verification: Option<Requirement>,
    /// Overrides [`Policy::discoverable`](crate::Policy::discoverable).
    pub resident_key: Option<Requirement>,
    /// The only kind of key that the browser should offer.
    pub authenticator_attachment: Option<Attachment>,
    /// The kinds that it should suggest, best first.
    #[serde(deserialize_with = "or_default")]
    pub hints: Vec<ClientHint>,
    /// Inputs for extensions such as `prf` and `largeBlob`, in WebAuthn's JSON form. `credProps`
    /// is asked for unless it is set to false.
    #[serde(deserialize_with = "or_default")]
    pub extensions: Map<String, Value>,
    /// A conditional registration needs no touch, so allow it only to a user who is signed in.
    pub mediation: Option<Mediation>,
    /// Whether this user must have a post-quantum key, even if the policy lets others do without.
    pub post_quantum: bool,
}

/// The wishes of one sign-in. The default asks for what the policy does.
///
/// It can be deserialised from a request's body, in camel case. Other members are ignored. A step-up
/// is only as good as its check, so either set it on the server or look at the result.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct LoginRequest {
    /// Counts only if it asks for more than the policy.
    pub user_verification: Option<Requirement>,
    /// The kinds of key that the browser should suggest, best first.
    #[serde(deserialize_with = "or_default")]
    pub hints: Vec<ClientHint>,
    /// Inputs for extensions such as `prf` and `largeBlob`, in WebAuthn's JSON form.
    /// `prf.evalByCredential` names each credential by its ID in base64url, or by its
    /// [fingerprint](crate::Credential::fingerprint).
    #[serde(deserialize_with = "or_default")]
    pub extensions: Map<String, Value>,
    /// Whether only a post-quantum key will do, even if the policy allows others.
    pub post_quantum: bool,
}

/// The part of a request that only the browser acts on.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ForClient {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hints: Vec<ClientHint>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    extensions: Map<String, Value>,
}

impl RegistrationRequest {
    pub(crate) fn for_client(&self) -> Result<ForClient> {
        let mut wishes = ForClient::new::<RegistrationInputs>(&self.hints, &self.extensions)?;
        wishes.extensions.entry("credProps").or_insert(true.into());
        Ok(wishes)
    }
}

impl LoginRequest {
    pub(crate) fn for_client(&self) -> Result<ForClient> {
        ForClient::new::<LoginInputs>(&self.hints, &self.extensions)
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

impl ForClient {
    /// Checks the extensions that we know against `Inputs`. Others go to the browser as they are.
    fn new<Inputs: for<'de> Deserialize<'de>>(
        hints: &[ClientHint],
        extensions: &Map<String, Value>,
    ) -> Result<Self> {
        let mut extensions = extensions.clone();
        extensions.retain(|_, input| !input.is_null());
        within(
            MAX_EXTENSIONS_LEN,
            PART,
            json!(extensions).to_string().as_bytes(),
        )?;
        if extensions
            .values()
            .any(|input| depth(input) > MAX_EXTENSION_DEPTH)
        {
            let cause = format_args!("an extension nests deeper than {MAX_EXTENSION_DEPTH} levels");
            return Err(Error::malformed(PART, cause));
        }
        if extensions.contains_key("appid") {
            return Err(Error::malformed(PART, "appid is not supported"));
        }
        Inputs::deserialize(json!(extensions)).map_err(|error| Error::malformed(PART, error))?;

        let mut distinct = Vec::new();
        for hint in hints {
            if !distinct.contains(hint) {
                distinct.push(*hint);
            }
        }
        Ok(Self {
            hints: distinct,
            extensions,
        })
    }

    /// Adds `hints` and `extensions` to a ceremony's options, where there are any.
    pub(crate) fn complete(&self, options: &mut Value) {
        if !self.hints.is_empty() {
            options["hints"] = json!(self.hints);
        }
        if !self.extensions.is_empty() {
            options["extensions"] = json!(self.extensions);
        }
    }
}

// The inputs of sections 10.1.3 to 10.1.5, which are read only to refuse what a browser would.

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code)]
struct RegistrationInputs {
    cred_props: Option<bool>,
    prf: Option<PrfSetUp>,
    large_blob: Option<BlobSetUp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code)]
struct LoginInputs {
    prf: Option<PrfUse>,
    large_blob: Option<BlobUse>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "prf to be an object")]
#[expect(dead_code)]
struct PrfSetUp {
    eval: Option<Salts>,
}

#[derive(Deserialize)]
#[serde(
    rename_all = "camelCase",
    deny_unknown_fields,
    expecting = "prf to be an object"
)]
#[expect(dead_code)]
struct PrfUse {
    eval: Option<Salts>,
    eval_by_credential: Option<BTreeMap<String, Salts>>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with first and perhaps second"
)]
#[expect(dead_code)]
struct Salts {
    #[serde(with = "base64url")]
    first: Vec<u8>,
    #[serde(default, with = "optional_base64url")]
    second: Option<Vec<u8>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "largeBlob to be an object")]
#[expect(dead_code)]
struct BlobSetUp {
    support: Option<BlobSupport>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum BlobSupport {
    Preferred,
    Required,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "largeBlob to be an object")]
#[expect(dead_code)]
struct BlobUse {
    read: Option<bool>,
    #[serde(default, with = "optional_base64url")]
    write: Option<Vec<u8>>,
}
