//! Certificates written byte by byte, so that a test can give them any quirk, and the keys behind them.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use pqsk_rp::{Algorithm, Registered, Registrant, Result};
use ring::rand::SystemRandom;
use ring::rsa::{KeyPair, PublicKeyComponents};
use ring::signature::{RSA_PKCS1_SHA256, RSA_PSS_SHA256};
use serde_cbor_2::Value as Cbor;

use crate::key::{Key, cbor_map};
use crate::site::{ORIGIN, Site, key};

pub const RSA_2048: &[u8] = include_bytes!("../fixtures/attestation/rsa-2048.der");
pub const RSA_3072: &[u8] = include_bytes!("../fixtures/attestation/rsa-3072.der");

pub const SEQUENCE: u8 = 0x30;
pub const OCTETS: u8 = 0x04;

/// A DER value whose contents are `parts`, end to end.
pub fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    let length = match u16::try_from(contents.len()).unwrap().to_be_bytes() {
        [0, short @ ..0x80] => vec![short],
        [0, low] => vec![0x81, low],
        [high, low] => vec![0x82, high, low],
    };
    [vec![tag], length, contents].concat()
}

/// An object identifier, from its contents in hex.
pub fn oid(contents: &str) -> Vec<u8> {
    der(0x06, &[&hex::decode(contents).unwrap()])
}

pub fn extension(id: &str, critical: bool, value: &[u8]) -> Vec<u8> {
    let flag: &[u8] = if critical { &[0x01, 1, 0xff] } else { &[] };
    der(SEQUENCE, &[&oid(id), flag, &der(OCTETS, &[value])])
}

/// The basic constraints of an authority, with any limit on the intermediates below it.
pub fn authority(limit: Option<u8>) -> Vec<u8> {
    let limit = limit
        .map(|limit| der(0x02, &[&[limit]]))
        .unwrap_or_default();
    extension("551d13", true, &der(SEQUENCE, &[&[0x01, 1, 0xff], &limit]))
}

/// A key pair, and the subject of its certificates.
pub struct Party {
    pub algorithm: Algorithm,
    pub name: Vec<u8>,
    pub cose_key: Vec<u8>,
    secret: Secret,
}

enum Secret {
    Key(Box<Key>),
    Rsa(Box<KeyPair>),
}

impl Party {
    /// One whose name is fit for a `packed` statement. RSA's key has 3,072 bits.
    pub fn new(common_name: &str, algorithm: Algorithm) -> Self {
        Self::with_rsa(common_name, algorithm, RSA_3072)
    }

    pub fn with_rsa(common_name: &str, algorithm: Algorithm, private_key: &[u8]) -> Self {
        let attributes = [
            ("550406", "AA"),
            ("55040a", "Maker"),
            ("55040b", "Authenticator Attestation"),
            ("550403", common_name),
        ];
        let attribute = |(id, text): (&str, &str)| {
            der(
                0x31,
                &[&der(SEQUENCE, &[&oid(id), &der(0x13, &[text.as_bytes()])])],
            )
        };
        let (cose_key, secret) = if let Algorithm::Rs256 | Algorithm::Ps256 = algorithm {
            let pair = KeyPair::from_der(private_key).unwrap();
            let PublicKeyComponents::<Vec<u8>> { n, e } = pair.public().into();
            (rsa_key(algorithm, &n, &e), Secret::Rsa(Box::new(pair)))
        } else {
            let mut key = Key::new(algorithm, ORIGIN);
            (key.generate().1, Secret::Key(Box::new(key)))
        };
        Self {
            algorithm,
            name: der(SEQUENCE, &[&attributes.map(attribute).concat()]),
            cose_key,
            secret,
        }
    }

    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        let pair = match &self.secret {
            Secret::Key(key) => return key.sign(message),
            Secret::Rsa(pair) => pair,
        };
        let (mut signature, random) = (vec![0; pair.public().modulus_len()], SystemRandom::new());
        match self.algorithm {
            Algorithm::Ps256 => pair.sign(&RSA_PSS_SHA256, &random, message, &mut signature),
            _ => pair.sign(&RSA_PKCS1_SHA256, &random, message, &mut signature),
        }
        .unwrap();
        signature
    }

    /// The bytes under a label of its COSE key.
    pub fn public(&self, label: i8) -> Vec<u8> {
        let mut members: BTreeMap<i8, Cbor> = serde_cbor_2::from_slice(&self.cose_key).unwrap();
        match members.remove(&label) {
            Some(Cbor::Bytes(bytes)) => bytes,
            other => panic!("{other:?}"),
        }
    }

    /// A certificate for `subject` from 2020 to 2120, with no extensions. A test edits it, then signs.
    pub fn draft(&self, subject: &Self) -> Draft<'_> {
        Draft {
            issuer: self,
            algorithm: self.identifiers().1,
            dates: ["200101000000Z", "21200101000000Z"],
            subject: subject.name.clone(),
            key_info: subject.key_info(),
            extensions: Vec::new(),
        }
    }

    pub fn certify(&self, subject: &Self, extensions: &[Vec<u8>]) -> Vec<u8> {
        Draft {
            extensions: extensions.to_vec(),
            ..self.draft(subject)
        }
        .sign()
    }

    /// Its certificate as a root.
    pub fn root(&self) -> Vec<u8> {
        self.certify(self, &[authority(None)])
    }

    fn key_info(&self) -> Vec<u8> {
        let public = match (&self.secret, self.algorithm) {
            (Secret::Rsa(pair), _) => pair.public().as_ref().to_vec(),
            (_, Algorithm::Es256) => [vec![4], self.public(-2), self.public(-3)].concat(),
            (_, Algorithm::EdDsa) => self.public(-2),
            _ => self.public(-1),
        };
        der(
            SEQUENCE,
            &[
                &der(SEQUENCE, &[&self.identifiers().0]),
                &der(0x03, &[&[0], &public]),
            ],
        )
    }

    /// The contents of the algorithm identifiers of its key and of its signatures.
    fn identifiers(&self) -> (Vec<u8>, Vec<u8>) {
        let both = |id| (oid(id), oid(id));
        let with_null = |id| [oid(id), vec![0x05, 0]].concat();
        match self.algorithm {
            Algorithm::Es256 => (
                [oid("2a8648ce3d0201"), oid("2a8648ce3d030107")].concat(),
                oid("2a8648ce3d040302"),
            ),
            Algorithm::EdDsa => both("2b6570"),
            Algorithm::MlDsa44 => both("608648016503040311"),
            Algorithm::MlDsa65 => both("608648016503040312"),
            Algorithm::MlDsa87 => both("608648016503040313"),
            _ => (
                with_null("2a864886f70d010101"),
                with_null("2a864886f70d01010b"),
            ),
        }
    }
}

pub struct Draft<'a> {
    pub issuer: &'a Party,
    pub algorithm: Vec<u8>,
    /// UTCTime has 13 characters, and GeneralizedTime 15.
    pub dates: [&'a str; 2],
    pub subject: Vec<u8>,
    pub key_info: Vec<u8>,
    pub extensions: Vec<Vec<u8>>,
}

impl Draft<'_> {
    pub fn sign(self) -> Vec<u8> {
        let date = |text: &str| {
            der(
                if text.len() == 13 { 0x17 } else { 0x18 },
                &[text.as_bytes()],
            )
        };
        let algorithm = der(SEQUENCE, &[&self.algorithm]);
        let extensions = match self.extensions.is_empty() {
            true => Vec::new(),
            false => der(0xa3, &[&der(SEQUENCE, &[&self.extensions.concat()])]),
        };
        let (version_3, serial) = ([0xa0, 3, 0x02, 1, 2], [0x02, 1, 1]);
        let validity = der(SEQUENCE, &[&self.dates.map(date).concat()]);
        let signed = der(
            SEQUENCE,
            &[
                &version_3,
                &serial,
                &algorithm,
                &self.issuer.name,
                &validity,
                &self.subject,
                &self.key_info,
                &extensions,
            ],
        );
        der(
            SEQUENCE,
            &[
                &signed,
                &algorithm,
                &der(0x03, &[&[0], &self.issuer.sign(&signed)]),
            ],
        )
    }
}

pub fn rsa_key(algorithm: Algorithm, n: &[u8], e: &[u8]) -> Vec<u8> {
    cbor_map([
        (1, 3.into()),
        (3, algorithm.cose().into()),
        (-1, bytes(n)),
        (-2, bytes(e)),
    ])
}

pub fn pem(certificate: &[u8]) -> String {
    format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        BASE64_STANDARD.encode(certificate)
    )
}

pub async fn trusting(anchor: &[u8]) -> Site {
    Site::with(|config| config.policy.trust_roots_pem(&pem(anchor)).unwrap()).await
}

pub fn bytes(bytes: &[u8]) -> Cbor {
    Cbor::Bytes(bytes.to_vec())
}

pub fn x5c(chain: &[&[u8]]) -> (&'static str, Cbor) {
    (
        "x5c",
        Cbor::Array(chain.iter().map(|der| bytes(der)).collect()),
    )
}

pub fn statement<'a>(members: impl IntoIterator<Item = (&'a str, Cbor)>) -> Cbor {
    let named = |(name, value): (&str, _)| (Cbor::Text(name.into()), value);
    Cbor::Map(members.into_iter().map(named).collect())
}

/// Registers `key` for a new user, with the attestation that `attest` makes.
pub async fn attested(
    site: &Site,
    key: &mut Key,
    attest: impl FnOnce(&Key, &[u8]) -> (&'static str, Cbor),
) -> Result<Registered> {
    let name = hex::encode(&key.base_id[..9]);
    let challenge = site.start_registration(Registrant::named(&name)).await?;
    let response = key.attest(&challenge.public_key, attest);
    site.submit_registration(&challenge, response).await
}

/// The same for `cose_key`, with the members that `attest` makes of the authenticator data and the
/// client data's hash, end to end. The key returned has its ID and handle.
pub async fn register(
    site: &Site,
    cose_key: &[u8],
    format: &'static str,
    attest: impl FnOnce(&[u8]) -> Vec<(&'static str, Cbor)>,
) -> Result<(Key, Registered)> {
    let mut key = key(Algorithm::Es256);
    key.cose_key = Some(cose_key.to_vec());
    let attest = |_: &Key, message: &[u8]| (format, statement(attest(message)));
    let registered = attested(site, &mut key, attest).await?;
    Ok((key, registered))
}
