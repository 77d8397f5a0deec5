//! The three algorithms of ID tokens, their JWKs, and compact JWS (RFC 7515).
//!
//! No Rust library for JOSE signs with ML-DSA, so the three parts of a token are joined here. The
//! signatures are ring's and libcrux's. The key alone decides the algorithm, and never a header.

use std::fmt;
use std::str::FromStr;

use libcrux_ml_dsa::ml_dsa_44::{
    self, MLDSA44Signature, MLDSA44SigningKey, MLDSA44VerificationKey,
};
use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair,
    RSA_PKCS1_2048_8192_SHA256, RSA_PKCS1_SHA256, RsaKeyPair, RsaPublicKeyComponents,
    UnparsedPublicKey,
};
use rsa::pkcs8::EncodePrivateKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zeroize::{Zeroize, Zeroizing};

use crate::support::{b64, digest, from_b64};

const RSA_BITS: usize = 2048;
/// RFC 9964, section 5.
const NO_CONTEXT: &[u8] = b"";

/// How a client's ID tokens are signed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Algorithm {
    /// RSA with 2,048 bits, which every client takes.
    #[default]
    #[serde(rename = "RS256")]
    Rs256,
    /// ECDSA on P-256.
    #[serde(rename = "ES256")]
    Es256,
    /// The post-quantum one, as in RFC 9964.
    #[serde(rename = "ML-DSA-44")]
    MlDsa44,
}

impl Algorithm {
    /// All of them, the default first.
    pub const ALL: [Self; 3] = [Self::Rs256, Self::Es256, Self::MlDsa44];

    /// Its name in JOSE.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rs256 => "RS256",
            Self::Es256 => "ES256",
            Self::MlDsa44 => "ML-DSA-44",
        }
    }

    /// A new private key: PKCS #8, or ML-DSA's seed. For RSA it can take a second.
    pub(crate) fn generate(self) -> Option<Zeroizing<Vec<u8>>> {
        Some(Zeroizing::new(match self {
            Self::Rs256 => {
                let key = rsa::RsaPrivateKey::new(&mut rand::rng(), RSA_BITS).ok()?;
                key.to_pkcs8_der().ok()?.as_bytes().to_vec()
            }
            Self::Es256 => {
                let curve = &ECDSA_P256_SHA256_FIXED_SIGNING;
                let key = EcdsaKeyPair::generate_pkcs8(curve, &SystemRandom::new());
                key.ok()?.as_ref().to_vec()
            }
            Self::MlDsa44 => rand::random::<[u8; 32]>().into(),
        }))
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Algorithm {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_named = |algorithm: &Self| algorithm.name().eq_ignore_ascii_case(text.trim());
        (Self::ALL.into_iter().find(is_named)).ok_or("expected RS256, ES256 or ML-DSA-44")
    }
}

/// A public key, with the members of RFC 7518 or RFC 9964. They are in the order of a thumbprint.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum PublicKey {
    Rsa {
        e: String,
        kty: String,
        n: String,
    },
    Ec {
        crv: String,
        kty: String,
        x: String,
        y: String,
    },
    MlDsa {
        alg: Algorithm,
        kty: String,
        r#pub: String,
    },
}

impl PublicKey {
    /// The thumbprint of RFC 7638.
    pub(crate) fn id(&self) -> String {
        digest(&serde_json::to_string(self).expect("a key holds only text"))
    }

    pub(crate) fn jwk(&self) -> Value {
        let mut jwk = json!(self);
        (jwk["alg"], jwk["use"]) = (json!(self.algorithm()), json!("sig"));
        jwk["kid"] = self.id().into();
        jwk
    }

    fn algorithm(&self) -> Algorithm {
        match self {
            Self::Rsa { .. } => Algorithm::Rs256,
            Self::Ec { .. } => Algorithm::Es256,
            Self::MlDsa { alg, .. } => *alg,
        }
    }

    /// The header of each of its tokens, with the dot after it.
    fn prefix(&self) -> String {
        let (alg, kid) = (self.algorithm(), self.id());
        b64(format!(r#"{{"alg":"{alg}","kid":"{kid}","typ":"JWT"}}"#).as_bytes()) + "."
    }

    /// The claims in `token`, if this key signed it.
    pub(crate) fn verify(&self, token: &str) -> Option<Value> {
        let (signed, signature) = token.rsplit_once('.')?;
        let claims = signed.strip_prefix(&self.prefix())?;
        let (signed, signature) = (signed.as_bytes(), from_b64(signature)?);
        match self {
            Self::Rsa { n, e, .. } => {
                let (n, e) = (from_b64(n)?, from_b64(e)?);
                let key = RsaPublicKeyComponents { n, e };
                (key.verify(&RSA_PKCS1_2048_8192_SHA256, signed, &signature)).ok()?;
            }
            Self::Ec { x, y, .. } => {
                let point = [vec![4], from_b64(x)?, from_b64(y)?].concat();
                let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point);
                key.verify(signed, &signature).ok()?;
            }
            Self::MlDsa { r#pub, .. } => {
                let key = MLDSA44VerificationKey::new(from_b64(r#pub)?.try_into().ok()?);
                let signature = MLDSA44Signature::new(signature.try_into().ok()?);
                ml_dsa_44::verify(&key, signed, NO_CONTEXT, &signature).ok()?;
            }
        }
        serde_json::from_slice(&from_b64(claims)?).ok()
    }
}

/// A private key that is ready to sign.
pub(crate) struct Signer {
    pub(crate) public: PublicKey,
    prefix: String,
    private: Private,
}

enum Private {
    Rsa(Box<RsaKeyPair>),
    Ec(Box<EcdsaKeyPair>),
    MlDsa(Box<MLDSA44SigningKey>),
}

impl Signer {
    /// Reads what [`Algorithm::generate`] made.
    pub(crate) fn new(alg: Algorithm, bytes: &[u8]) -> Option<Self> {
        let (public, private) = match alg {
            Algorithm::Rs256 => {
                let key = RsaKeyPair::from_pkcs8(bytes).ok()?;
                let parts = RsaPublicKeyComponents::<Vec<u8>>::from(key.public());
                let (e, kty, n) = (b64(&parts.e), "RSA".into(), b64(&parts.n));
                (PublicKey::Rsa { e, kty, n }, Private::Rsa(key.into()))
            }
            Algorithm::Es256 => {
                let curve = &ECDSA_P256_SHA256_FIXED_SIGNING;
                let key = EcdsaKeyPair::from_pkcs8(curve, bytes, &SystemRandom::new()).ok()?;
                let (x, y) = key.public_key().as_ref()[1..].split_at(32);
                let (crv, kty, x, y) = ("P-256".into(), "EC".into(), b64(x), b64(y));
                (PublicKey::Ec { crv, kty, x, y }, Private::Ec(key.into()))
            }
            Algorithm::MlDsa44 => {
                let pair = ml_dsa_44::generate_key_pair(bytes.try_into().ok()?);
                let (kty, r#pub) = ("AKP".into(), b64(pair.verification_key.as_ref()));
                let private = Private::MlDsa(pair.signing_key.into());
                (PublicKey::MlDsa { alg, kty, r#pub }, private)
            }
        };
        Some(Self {
            prefix: public.prefix(),
            public,
            private,
        })
    }

    pub(crate) fn sign(&self, claims: &Value) -> Option<String> {
        let signed = self.prefix.clone() + &b64(claims.to_string().as_bytes());
        let (message, rng) = (signed.as_bytes(), &SystemRandom::new());
        let signature = match &self.private {
            Private::Rsa(key) => {
                let mut signature = vec![0; key.public().modulus_len()];
                (key.sign(&RSA_PKCS1_SHA256, rng, message, &mut signature)).ok()?;
                b64(&signature)
            }
            Private::Ec(key) => b64(key.sign(rng, message).ok()?.as_ref()),
            Private::MlDsa(key) => {
                let signature = ml_dsa_44::sign(key, message, NO_CONTEXT, rand::random());
                b64(signature.ok()?.as_ref())
            }
        };
        Some(format!("{signed}.{signature}"))
    }
}

impl Drop for Signer {
    fn drop(&mut self) {
        if let Private::MlDsa(key) = &mut self.private {
            key.as_ref_mut().zeroize();
        }
    }
}
