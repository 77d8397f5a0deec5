//! Registration and sign-in, with just enough of a relying party to check them.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use opensk::ctap::data_formats::ES256_ALGORITHM;
use pq_sig::{Record, Suite, Verified, envelope};
use sk_cbor::{Value, cbor_map, cbor_map_options};

use super::{Error, TestKey, Token};
use crate::commands::split_id;

const MAKE_CREDENTIAL: u8 = 0x01;
const GET_ASSERTION: u8 = 0x02;
const GET_NEXT_ASSERTION: u8 = 0x08;

/// A makeCredential request.
#[derive(Clone)]
#[non_exhaustive]
pub struct Registration {
    /// The relying party's ID.
    pub site: String,
    /// The user handle. The user's name is always `alice`.
    pub user: Vec<u8>,
    /// COSE numbers, the preferred first.
    pub algorithms: Vec<i64>,
    /// The `rk` option.
    pub discoverable: bool,
    /// Base IDs for `excludeList`.
    pub exclude: Vec<Vec<u8>>,
    /// A map of extension inputs.
    pub extensions: Option<Value>,
    /// Proves the PIN.
    pub token: Option<Token>,
}

impl Registration {
    /// A non-discoverable credential of `suite` for `example.com`.
    pub fn of(suite: Suite) -> Self {
        Self::offering(&[suite.algorithm().into()])
    }

    /// The same, by the ES256 envelope.
    pub fn enveloped(suite: Suite) -> Self {
        let user = [&envelope::handle_prefix(suite)[..], b"user"].concat();
        Self {
            user,
            ..Self::offering(&[ES256_ALGORITHM])
        }
    }

    /// A non-discoverable credential of one of `algorithms` for `example.com`.
    pub fn offering(algorithms: &[i64]) -> Self {
        Self {
            site: "example.com".into(),
            user: b"user".to_vec(),
            algorithms: algorithms.to_vec(),
            discoverable: false,
            exclude: Vec::new(),
            extensions: None,
            token: None,
        }
    }

    /// Makes it discoverable, with this user handle.
    #[must_use]
    pub fn discoverable(self, user: &[u8]) -> Self {
        Self {
            discoverable: true,
            user: user.to_vec(),
            ..self
        }
    }
}

/// What a relying party keeps of a registration.
#[derive(Clone)]
#[non_exhaustive]
pub struct Credential {
    /// The relying party's ID.
    pub site: String,
    /// The base ID.
    pub id: Vec<u8>,
    /// The COSE key.
    pub cose_key: Value,
    /// The record, if the credential is sd-MSS.
    pub record: Option<Record>,
    /// The extension outputs.
    pub extensions: Option<Value>,
    /// The whole response.
    pub response: Value,
    /// `authData ‖ clientDataHash`, which an attestation signs.
    pub message: Vec<u8>,
}

/// A getAssertion request.
#[derive(Clone)]
#[non_exhaustive]
pub struct SignIn {
    /// The relying party's ID.
    pub site: String,
    /// `allowList`.
    pub allow: Option<Vec<Vec<u8>>>,
    /// The `up` option. Without it the request is a silent probe.
    pub presence: bool,
    /// A map of extension inputs.
    pub extensions: Option<Value>,
    /// Proves the PIN.
    pub token: Option<Token>,
}

impl SignIn {
    /// A usernameless sign-in.
    pub fn at(site: &str) -> Self {
        Self {
            site: site.into(),
            allow: None,
            presence: true,
            extensions: None,
            token: None,
        }
    }

    /// A sign-in by base ID, without a hint.
    pub fn with(credential: &Credential) -> Self {
        Self {
            allow: Some(vec![credential.id.clone()]),
            ..Self::at(&credential.site)
        }
    }
}

/// The answer to a [`SignIn`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Assertion {
    /// The credential ID, as the key echoed it.
    pub id: Vec<u8>,
    /// `authData ‖ clientDataHash`.
    pub message: Vec<u8>,
    /// The signature, or a marker.
    pub signature: Vec<u8>,
    /// The whole response.
    pub response: Value,
}

impl Credential {
    /// Verifies an sd-MSS assertion, and moves the record on. Panics for another algorithm.
    pub fn verify(&mut self, assertion: &Assertion) -> Result<Verified, Error> {
        let record = self.record.as_mut().expect("an sd-MSS credential");
        let verified = record.verify(&assertion.message, &assertion.signature)?;
        *record = verified.record.clone();
        Ok(verified)
    }
}

impl TestKey {
    /// Registers a credential.
    pub fn register(&mut self, registration: &Registration) -> Result<Credential, Error> {
        let client_data_hash: [u8; 32] = self.random();
        let algorithms = registration.algorithms.iter();
        let algorithms = algorithms.map(|&alg| cbor_map! { "alg" => alg, "type" => "public-key" });
        let request = cbor_map_options! {
            1 => &client_data_hash[..],
            2 => cbor_map! { "id" => registration.site.as_str() },
            3 => cbor_map! { "id" => &registration.user[..], "name" => "alice" },
            4 => Value::array(algorithms.collect()),
            5 => (!registration.exclude.is_empty()).then(|| descriptors(&registration.exclude)),
            6 => registration.extensions.clone(),
            7 => cbor_map! { "rk" => registration.discoverable },
            8 => registration.token.map(|token| token.authenticate(&client_data_hash)),
            9 => registration.token.map(|_| 1),
        };
        let response = self.call(MAKE_CREDENTIAL, Some(request))?;

        let auth_data = bytes(&response, 2);
        let (id, rest) = split_id(&auth_data).expect("a credential ID");
        // Read the key and the extension outputs, if the flag says that they follow, as an array.
        let array = [&[0x81 + (auth_data[32] >> 7)], rest].concat();
        let items = sk_cbor::read(&array).ok().and_then(Value::extract_array);
        let mut items = items.expect("a COSE key in canonical CBOR").into_iter();
        let cose_key = items.next().expect("the array has an item");
        let (id, public) = match envelope::split_id(id) {
            Some((id, public)) => (id, Some(public.to_vec())),
            None => (
                id,
                field(&cose_key, -1).and_then(Value::extract_byte_string),
            ),
        };
        Ok(Credential {
            site: registration.site.clone(),
            id: id.to_vec(),
            record: public.and_then(|public| Record::from_bytes(&public).ok()),
            cose_key,
            extensions: items.next(),
            message: [&auth_data[..], &client_data_hash].concat(),
            response,
        })
    }

    /// The request that a relying party would make now: with a hint, if the credential is sd-MSS.
    pub fn hinted(&mut self, credential: &Credential) -> SignIn {
        let mut id = credential.id.clone();
        id.extend(
            credential
                .record
                .iter()
                .flat_map(|record| record.hint(self.random())),
        );
        SignIn {
            allow: Some(vec![id]),
            ..SignIn::at(&credential.site)
        }
    }

    /// Gets the first assertion for a request.
    pub fn assertion(&mut self, sign_in: &SignIn) -> Result<Assertion, Error> {
        let client_data_hash: [u8; 32] = self.random();
        let request = cbor_map_options! {
            1 => sign_in.site.as_str(),
            2 => &client_data_hash[..],
            3 => sign_in.allow.as_deref().map(descriptors),
            4 => sign_in.extensions.clone(),
            5 => cbor_map! { "up" => sign_in.presence },
            6 => sign_in.token.map(|token| token.authenticate(&client_data_hash)),
            7 => sign_in.token.map(|_| 1),
        };
        Ok(assertion(
            self.call(GET_ASSERTION, Some(request))?,
            &client_data_hash,
        ))
    }

    /// Gets the assertion that follows `previous`.
    pub fn next_assertion(&mut self, previous: &Assertion) -> Result<Assertion, Error> {
        let client_data_hash = &previous.message[previous.message.len() - 32..];
        Ok(assertion(
            self.call(GET_NEXT_ASSERTION, None)?,
            client_data_hash,
        ))
    }

    /// A hinted sign-in whose answer the relying party has not seen yet, and may never see.
    pub fn lose(&mut self, credential: &Credential) -> Result<Assertion, Error> {
        let sign_in = self.hinted(credential);
        self.assertion(&sign_in)
    }

    /// A whole hinted sign-in with an sd-MSS credential.
    pub fn sign_in(&mut self, credential: &mut Credential) -> Result<Verified, Error> {
        let assertion = self.lose(credential)?;
        credential.verify(&assertion)
    }
}

/// The value of `key`, if `map` is a map that has it.
pub fn field(map: &Value, key: impl Into<Value>) -> Option<Value> {
    let key = key.into();
    let mut entries = map.clone().extract_map()?.into_iter();
    entries.find_map(|(k, value)| (k == key).then_some(value))
}

/// The PublicKeyCredentialDescriptor of a credential ID.
pub fn descriptor(id: &[u8]) -> Value {
    cbor_map! { "id" => id, "type" => "public-key" }
}

fn descriptors(ids: &[Vec<u8>]) -> Value {
    Value::array(ids.iter().map(|id| descriptor(id)).collect())
}

fn assertion(response: Value, client_data_hash: &[u8]) -> Assertion {
    Assertion {
        id: bytes(&field(&response, 1).expect("a credential"), "id"),
        message: [&bytes(&response, 2), client_data_hash].concat(),
        signature: bytes(&response, 3),
        response,
    }
}

/// The byte string at `key`. Panics if there is none.
pub fn bytes(map: &Value, key: impl Into<Value>) -> Vec<u8> {
    field(map, key)
        .and_then(Value::extract_byte_string)
        .expect("a required byte string")
}
