//! A stand-in for a browser's part in WebAuthn, for `pqsk demo`, the simulation and the tests.
//!
//! It reads a site's options into a request, and writes a key's answer as the JSON that goes back.
//! The caller asks the key, whatever kind that is. Unlike a real browser, it checks nothing.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

/// A browser with one page open.
pub struct Browser {
    claims: Map<String, Value>,
}

/// What `navigator.credentials.create()` asks of a key.
pub struct Creation {
    /// The relying party's ID.
    pub rp_id: String,
    /// The user handle.
    pub user_id: Vec<u8>,
    /// The user's name.
    pub user_name: String,
    /// COSE numbers, the preferred first.
    pub algorithms: Vec<i64>,
    /// What the browser says of the ceremony.
    pub client_data: ClientData,
}

/// What `navigator.credentials.get()` asks of a key.
pub struct Request {
    /// The relying party's ID.
    pub rp_id: String,
    /// The credential IDs that may answer, with their hints. Empty in a usernameless sign-in.
    pub allowed: Vec<Vec<u8>>,
    /// What the browser says of the ceremony.
    pub client_data: ClientData,
}

/// A key's answer to a [`Request`].
#[derive(Clone)]
pub struct Assertion {
    /// The ID of the credential that answered.
    pub id: Vec<u8>,
    /// The request's client data.
    pub client_data: ClientData,
    /// The authenticator data.
    pub auth_data: Vec<u8>,
    /// The signature, or a marker.
    pub signature: Vec<u8>,
    /// The user handle, if the key gave one.
    pub user_handle: Option<Vec<u8>>,
}

/// A ceremony's type, challenge and origin, as JSON text.
#[derive(Clone)]
pub struct ClientData(String);

/// A member that the site's options lack, or have in another form.
#[derive(Debug, thiserror::Error)]
#[error("the site's options have no usable `{0}`")]
pub struct BadOptions(&'static str);

impl Browser {
    /// An honest browser at `origin`.
    pub fn at(origin: &str) -> Self {
        Self::claiming(Map::from_iter([("origin".into(), origin.into())]))
    }

    /// A browser that puts `claims` in its client data, over the true type and challenge.
    pub fn claiming(claims: Map<String, Value>) -> Self {
        Self { claims }
    }

    /// Reads the options of a registration.
    pub fn create(&self, options: &Value) -> Result<Creation, BadOptions> {
        let offers = options["pubKeyCredParams"].as_array().into_iter().flatten();
        Ok(Creation {
            rp_id: text(&options["rp"]["id"], "rp.id")?,
            user_id: decode(&options["user"]["id"]).ok_or(BadOptions("user.id"))?,
            user_name: text(&options["user"]["name"], "user.name")?,
            algorithms: offers.filter_map(|offer| offer["alg"].as_i64()).collect(),
            client_data: self.client_data("webauthn.create", options),
        })
    }

    /// Reads the options of a sign-in.
    pub fn get(&self, options: &Value) -> Result<Request, BadOptions> {
        let listed = options["allowCredentials"].as_array().into_iter().flatten();
        let allowed: Option<_> = listed.map(|entry| decode(&entry["id"])).collect();
        Ok(Request {
            rp_id: text(&options["rpId"], "rpId")?,
            allowed: allowed.ok_or(BadOptions("allowCredentials"))?,
            client_data: self.client_data("webauthn.get", options),
        })
    }

    fn client_data(&self, type_: &str, options: &Value) -> ClientData {
        let mut data = json!({"type": type_, "challenge": options["challenge"]});
        for (name, value) in &self.claims {
            data[name] = value.clone();
        }
        ClientData(data.to_string())
    }
}

impl Creation {
    /// What goes back to the site when the key has made the credential `id`.
    pub fn answer(&self, id: &[u8], attestation_object: &[u8]) -> Value {
        let response = json!({"attestationObject": encode(attestation_object)});
        credential(id, &self.client_data, response)
    }
}

impl Assertion {
    /// What the key signed.
    pub fn message(&self) -> Vec<u8> {
        [&self.auth_data[..], &self.client_data.hash()].concat()
    }

    /// What goes back to the site.
    pub fn to_json(&self) -> Value {
        let response = json!({
            "authenticatorData": encode(&self.auth_data),
            "signature": encode(&self.signature),
            "userHandle": self.user_handle.as_deref().map(encode),
        });
        credential(&self.id, &self.client_data, response)
    }
}

impl ClientData {
    /// All that a key sees of it.
    pub fn hash(&self) -> [u8; 32] {
        Sha256::digest(&self.0).into()
    }
}

/// Bytes as WebAuthn's JSON has them, in base64url.
pub fn encode(bytes: &[u8]) -> String {
    BASE64.encode(bytes)
}

/// The reverse of [`encode`].
pub fn decode(text: &Value) -> Option<Vec<u8>> {
    BASE64.decode(text.as_str()?).ok()
}

fn credential(id: &[u8], client_data: &ClientData, mut response: Value) -> Value {
    response["clientDataJSON"] = encode(client_data.0.as_bytes()).into();
    let id = encode(id);
    let mut credential = json!({"id": id, "rawId": id, "type": "public-key"});
    credential["response"] = response;
    credential
}

fn text(value: &Value, name: &'static str) -> Result<String, BadOptions> {
    value.as_str().map(str::to_owned).ok_or(BadOptions(name))
}
