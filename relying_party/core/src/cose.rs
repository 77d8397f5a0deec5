//! A credential's public key in COSE (RFCs 9052, 9053 and 8230), and COSE's algorithm numbers.

use std::collections::BTreeMap;

use k256::ecdsa::signature::Verifier;
use pq_sig::{Record, Suite};
use serde_cbor_2::Value;

use crate::algorithm::Algorithm;
use crate::error::{Error, Result};
use crate::key::{Curve, Hash, Key, Level, Scheme};

const PART: &str = "public key";

const KEY_TYPE: i128 = 1;
const ALGORITHM: i128 = 3;
// The key types, each with its own meanings for the negative labels.
const OKP: i128 = 1;
const EC2: i128 = 2;
const CURVE: i128 = -1;
const X: i128 = -2;
const Y: i128 = -3;
const RSA: i128 = 3;
const MODULUS: i128 = -1;
const EXPONENT: i128 = -2;
const AKP: i128 = 7;
const PUBLIC: i128 = -1;

/// A public key of the kind that its algorithm needs.
pub(crate) enum PublicKey {
    SdMss(Suite, Box<Record>),
    Stateless(Algorithm, Key),
    /// Kept apart from [`Key`], as it never attests, and WebCrypto lacks its curve.
    Es256K(k256::ecdsa::VerifyingKey),
}

impl PublicKey {
    /// Reads the key of a new credential, and refuses one that is weak or could never verify.
    pub(crate) fn vetted(cose: &[u8]) -> Result<Self> {
        let key = Self::from_cose(cose)?;
        match key.stateless().and_then(Key::fault) {
            Some(fault) => Err(Error::malformed(PART, fault)),
            None => Ok(key),
        }
    }

    pub(crate) fn from_cose(cose: &[u8]) -> Result<Self> {
        let value =
            serde_cbor_2::from_slice(cose).map_err(|error| Error::malformed(PART, error))?;
        let Value::Map(map) = value else {
            return Err(Error::malformed(PART, "it is not a map"));
        };
        let integer = |label| match map.get(&Value::Integer(label)) {
            Some(&Value::Integer(integer)) => Some(integer),
            _ => None,
        };
        let bytes = |key_type, label| match map.get(&Value::Integer(label)) {
            Some(Value::Bytes(bytes)) if integer(KEY_TYPE) == Some(key_type) => Some(&bytes[..]),
            _ => None,
        };
        let ecdsa = |curve| Key::ecdsa(curve, bytes(EC2, X)?, bytes(EC2, Y)?);
        let ml_dsa = |level| Some(Key::MlDsa(level, bytes(AKP, PUBLIC)?.to_vec()));

        let number = (integer(ALGORITHM).and_then(|number| i64::try_from(number).ok()))
            .ok_or_else(|| Error::malformed(PART, "it names no algorithm"))?;
        let algorithm = Algorithm::from_cose(number).ok_or(Error::AlgorithmNotOffered(number))?;
        let key = match (algorithm, integer(CURVE)) {
            (Algorithm::SdMss(suite), _) => {
                return Self::sd_mss(suite, bytes(AKP, PUBLIC).unwrap_or_default());
            }
            (Algorithm::Es256K, Some(8)) => {
                let [x, y] = [X, Y].map(|label| bytes(EC2, label).unwrap_or_default());
                let key = k256::ecdsa::VerifyingKey::from_sec1_bytes(&[&[4], x, y].concat());
                return (key.map(Self::Es256K))
                    .map_err(|_| Error::malformed(PART, "its point is not on its curve"));
            }
            (Algorithm::MlDsa44, _) => ml_dsa(Level::MlDsa44),
            (Algorithm::MlDsa65, _) => ml_dsa(Level::MlDsa65),
            (Algorithm::MlDsa87, _) => ml_dsa(Level::MlDsa87),
            (Algorithm::Es256, Some(1)) => ecdsa(Curve::P256),
            (Algorithm::Es384, Some(2)) => ecdsa(Curve::P384),
            (Algorithm::Es512, Some(3)) => ecdsa(Curve::P521),
            (Algorithm::EdDsa, Some(6)) => bytes(OKP, X).map(|x| Key::Ed25519(x.to_vec())),
            (Algorithm::Rs256 | Algorithm::Ps256, _) => bytes(RSA, MODULUS)
                .zip(bytes(RSA, EXPONENT))
                .map(|(n, e)| Key::rsa(n, e)),
            _ => None,
        };
        key.map(|key| Self::Stateless(algorithm, key))
            .ok_or_else(|| {
                Error::malformed(PART, format_args!("it is not a valid {algorithm} key"))
            })
    }

    /// Reads a record, which must have the parameters of `suite`.
    pub(crate) fn sd_mss(suite: Suite, public: &[u8]) -> Result<Self> {
        let record = Record::from_bytes(public).map_err(|error| Error::malformed(PART, error))?;
        if record.params() != suite.params() {
            let cause = format_args!("its parameters are not those of {suite}");
            return Err(Error::malformed(PART, cause));
        }
        Ok(Self::SdMss(suite, Box::new(record)))
    }

    pub(crate) fn algorithm(&self) -> Algorithm {
        match self {
            Self::SdMss(suite, _) => Algorithm::SdMss(*suite),
            Self::Stateless(algorithm, _) => *algorithm,
            Self::Es256K(_) => Algorithm::Es256K,
        }
    }

    pub(crate) fn stateless(&self) -> Option<&Key> {
        match self {
            Self::SdMss(..) | Self::Es256K(_) => None,
            Self::Stateless(_, key) => Some(key),
        }
    }

    /// Whether this is a stateless key, and made `signature` with its own algorithm.
    pub(crate) fn made(&self, message: &[u8], signature: &[u8]) -> bool {
        if let Self::Es256K(key) = self {
            // k256 takes only the lower of the two values of s, and WebAuthn either.
            let read = k256::ecdsa::Signature::from_der(signature);
            return read.is_ok_and(|s| key.verify(message, &s.normalize_s().unwrap_or(s)).is_ok());
        }
        let signer = self.stateless().zip(scheme(self.algorithm().cose().into()));
        signer.is_some_and(|(key, scheme)| key.verifies(scheme, message, signature))
    }
}

/// The COSE key that holds an sd-MSS record.
pub(crate) fn wrap_record(suite: Suite, record: &[u8]) -> Vec<u8> {
    let members = [
        (KEY_TYPE, Value::Integer(AKP)),
        (ALGORITHM, suite.algorithm().into()),
        (PUBLIC, Value::Bytes(record.to_vec())),
    ];
    let map = BTreeMap::from(members.map(|(label, value)| (Value::Integer(label), value)));
    serde_cbor_2::to_vec(&map).expect("CBOR can hold these integers and bytes")
}

/// The scheme with this COSE number. Attestation keys use more of them than credentials do.
pub(crate) fn scheme(number: i128) -> Option<Scheme> {
    Some(match number {
        -7 | -9 => Scheme::Ecdsa(Hash::Sha256),
        -35 | -51 => Scheme::Ecdsa(Hash::Sha384),
        -36 | -52 => Scheme::Ecdsa(Hash::Sha512),
        -8 | -19 => Scheme::Ed25519,
        -37 => Scheme::Pss(Hash::Sha256),
        -38 => Scheme::Pss(Hash::Sha384),
        -39 => Scheme::Pss(Hash::Sha512),
        -48 => Scheme::MlDsa(Level::MlDsa44),
        -49 => Scheme::MlDsa(Level::MlDsa65),
        -50 => Scheme::MlDsa(Level::MlDsa87),
        -257 => Scheme::Pkcs1(Hash::Sha256),
        -258 => Scheme::Pkcs1(Hash::Sha384),
        -259 => Scheme::Pkcs1(Hash::Sha512),
        _ => return None,
    })
}
