//! A security key without CTAP, behind the stand-in browser: options go in, and JSON comes out.

use std::collections::BTreeMap;

use libcrux_ml_dsa::{ml_dsa_44, ml_dsa_65, ml_dsa_87};
use p256::ecdsa::signature::Signer as _;
use pq_sig::measure::Ram;
use pq_sig::{Signer, Suite, envelope};
pub use pqsk_browser::encode as b64;
use pqsk_browser::{Assertion, Browser};
use pqsk_rp::Algorithm;
use serde_cbor_2::Value as Cbor;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub const USER_PRESENT: u8 = 0x01;
const HAS_CREDENTIAL: u8 = 0x40;

pub fn unb64(text: &Value) -> Vec<u8> {
    pqsk_browser::decode(text).unwrap()
}

/// One credential. A test changes the public fields to make it, or its browser, misbehave.
pub struct Key {
    pub algorithm: Algorithm,
    pub base_id: Vec<u8>,
    pub handle: Vec<u8>,
    pub flash: Ram,
    /// Whether to register in the ES256 envelope.
    pub envelope: bool,
    pub flags: u8,
    pub counter: u32,
    pub rp_id: Option<String>,
    /// Bytes to put at the end of the authenticator data.
    pub tail: Vec<u8>,
    /// Members that replace or join those of the client data.
    pub client_data: Value,
    /// A public key to register in place of its own.
    pub cose_key: Option<Vec<u8>>,
    seed: [u8; 32],
    signer: Option<Signer>,
}

impl Key {
    pub fn new(algorithm: Algorithm, origin: &str) -> Self {
        Self::from_seed(rand::random(), algorithm, origin)
    }

    pub fn from_seed(seed: [u8; 32], algorithm: Algorithm, origin: &str) -> Self {
        Self {
            algorithm,
            base_id: [&[1][..], &Sha256::digest(seed)[..16].repeat(15)].concat(),
            handle: Vec::new(),
            flash: Ram(None, rand::fill),
            envelope: false,
            flags: USER_PRESENT,
            counter: 0,
            rp_id: None,
            tail: Vec::new(),
            client_data: json!({"origin": origin}),
            cose_key: None,
            seed,
            signer: match algorithm {
                Algorithm::SdMss(suite) => Some(Signer::new(suite.params(), seed.into())),
                _ => None,
            },
        }
    }

    /// `navigator.credentials.create()`.
    pub fn create(&mut self, options: &Value) -> Value {
        self.attest(options, |_, _| ("none", Cbor::Map(BTreeMap::new())))
    }

    /// The same, with the format and statement that `attest` makes of the message that they cover.
    pub fn attest(
        &mut self,
        options: &Value,
        attest: impl FnOnce(&Self, &[u8]) -> (&'static str, Cbor),
    ) -> Value {
        let creation = self.browser().create(options).unwrap();
        self.handle = creation.user_id.clone();
        let (id, cose_key) = self.generate();
        let cose_key = self.cose_key.clone().unwrap_or(cose_key);
        let id_len = u16::try_from(id.len()).unwrap().to_be_bytes();
        let credential = [&[0xaa; 16][..], &id_len, &id, &cose_key].concat();
        let auth_data = self.auth_data(&creation.rp_id, HAS_CREDENTIAL, &credential);
        let message = [&auth_data[..], &creation.client_data.hash()].concat();
        let (format, statement) = attest(self, &message);
        let object = [
            ("fmt", Cbor::Text(format.into())),
            ("attStmt", statement),
            ("authData", Cbor::Bytes(auth_data)),
        ];
        creation.answer(&id, &cbor_map(object))
    }

    /// `navigator.credentials.get()`.
    pub fn get(&mut self, options: &Value) -> Value {
        let request = self.browser().get(options).unwrap();
        let mut ids = request.allowed.iter();
        let id = ids.find(|id| id.starts_with(&self.base_id));
        let id = id.unwrap_or(&self.base_id).clone();
        let auth_data = self.auth_data(&request.rp_id, 0, &[]);
        let hash = request.client_data.hash();
        let signature = match &mut self.signer {
            Some(signer) => {
                let hint = id[self.base_id.len()..].try_into().ok();
                signer
                    .sign(&mut self.flash, hint, &auth_data, &hash)
                    .unwrap()
                    .into_bytes()
            }
            None => self.sign(&[&auth_data[..], &hash].concat()),
        };
        let assertion = Assertion {
            id,
            client_data: request.client_data,
            auth_data,
            signature,
            user_handle: request.allowed.is_empty().then(|| self.handle.clone()),
        };
        assertion.to_json()
    }

    /// Makes the credential, and returns its ID and COSE key. Their members are not in canonical
    /// order, as with some real keys.
    pub fn generate(&mut self) -> (Vec<u8>, Vec<u8>) {
        let (integer, bytes) = (Cbor::Integer, |bytes: &[u8]| Cbor::Bytes(bytes.to_vec()));
        let algorithm = (3, integer(self.algorithm.cose().into()));
        let akp =
            |public: &[u8]| cbor_map([(-1, bytes(public)), algorithm.clone(), (1, integer(7))]);
        let es256 = |seed: &[u8; 32]| {
            let key = p256::ecdsa::SigningKey::from_slice(seed).unwrap();
            let point = key.verifying_key().to_encoded_point(false);
            let (x, y) = (bytes(point.x().unwrap()), bytes(point.y().unwrap()));
            cbor_map([
                (-3, y),
                (-2, x),
                (-1, integer(1)),
                (3, integer(-7)),
                (1, integer(2)),
            ])
        };
        let cose_key = match self.algorithm {
            Algorithm::SdMss(_) => {
                let record = self
                    .signer
                    .as_mut()
                    .unwrap()
                    .register(&mut self.flash)
                    .unwrap();
                if self.envelope {
                    return (envelope::wrap_id(&self.base_id, &record), es256(&self.seed));
                }
                akp(&record.to_bytes())
            }
            Algorithm::MlDsa44 => akp(ml_dsa_44::generate_key_pair(self.seed)
                .verification_key
                .as_slice()),
            Algorithm::MlDsa65 => akp(ml_dsa_65::generate_key_pair(self.seed)
                .verification_key
                .as_slice()),
            Algorithm::MlDsa87 => akp(ml_dsa_87::generate_key_pair(self.seed)
                .verification_key
                .as_slice()),
            Algorithm::EdDsa => {
                let x = bytes(&*ed25519_compact::KeyPair::from_seed(self.seed.into()).pk);
                cbor_map([
                    (-2, x),
                    (-1, integer(6)),
                    algorithm.clone(),
                    (1, integer(1)),
                ])
            }
            _ => es256(&self.seed),
        };
        (self.base_id.clone(), cose_key)
    }

    /// A signature by any algorithm but sd-MSS.
    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        macro_rules! ml_dsa {
            ($level:ident) => {{
                let key = $level::generate_key_pair(self.seed).signing_key;
                $level::sign(&key, message, b"", [0; 32])
                    .unwrap()
                    .as_slice()
                    .to_vec()
            }};
        }
        match self.algorithm {
            Algorithm::MlDsa44 => ml_dsa!(ml_dsa_44),
            Algorithm::MlDsa65 => ml_dsa!(ml_dsa_65),
            Algorithm::MlDsa87 => ml_dsa!(ml_dsa_87),
            Algorithm::EdDsa => ed25519_compact::KeyPair::from_seed(self.seed.into())
                .sk
                .sign(message, None)
                .to_vec(),
            _ => es256_sign(&self.seed, message),
        }
    }

    fn auth_data(&self, rp_id: &str, flags: u8, credential: &[u8]) -> Vec<u8> {
        let rp_id_hash = Sha256::digest(self.rp_id.as_deref().unwrap_or(rp_id));
        let counter = self.counter.to_be_bytes();
        [
            &rp_id_hash[..],
            &[self.flags | flags],
            &counter,
            credential,
            &self.tail,
        ]
        .concat()
    }

    fn browser(&self) -> Browser {
        Browser::claiming(self.client_data.as_object().unwrap().clone())
    }
}

pub const SD_MSS: Algorithm = Algorithm::SdMss(Suite::DEFAULT);

pub fn es256_sign(secret: &[u8; 32], message: &[u8]) -> Vec<u8> {
    let key = p256::ecdsa::SigningKey::from_slice(secret).unwrap();
    let signature: p256::ecdsa::DerSignature = key.sign(message);
    signature.as_bytes().to_vec()
}

/// A CBOR map with its members in the order given.
pub fn cbor_map<K: serde::Serialize, const N: usize>(members: [(K, Cbor); N]) -> Vec<u8> {
    let mut bytes = Vec::new();
    serde::Serializer::collect_map(&mut serde_cbor_2::Serializer::new(&mut bytes), members)
        .unwrap();
    bytes
}
