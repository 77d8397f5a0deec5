//! Keys that stay the same from one signature to the next, whether COSE, X.509 or a TPM gave them.

use libcrux_ml_dsa::{MLDSASignature, MLDSAVerificationKey, ml_dsa_44, ml_dsa_65, ml_dsa_87};
use ring::{digest, signature as ring_signature};

const RSA_BITS: std::ops::RangeInclusive<usize> = 2048..=8192;
/// ring takes no larger exponent.
const MAX_EXPONENT_BITS: usize = 33;

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Key {
    /// The point is in SEC 1's uncompressed form.
    Ecdsa(Curve, Vec<u8>),
    Ed25519(Vec<u8>),
    /// Neither number has leading zeros.
    Rsa {
        n: Vec<u8>,
        e: Vec<u8>,
    },
    MlDsa(Level, Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Curve {
    P256,
    P384,
    P521,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    MlDsa44,
    MlDsa65,
    MlDsa87,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hash {
    /// Only in a TPM's statement, as Windows Hello makes it.
    Sha1,
    Sha256,
    Sha384,
    Sha512,
}

/// How a signature was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scheme {
    Ecdsa(Hash),
    Ed25519,
    Pkcs1(Hash),
    Pss(Hash),
    MlDsa(Level),
}

impl Key {
    /// The point with these coordinates, which may have lost or gained leading zeros.
    pub(crate) fn ecdsa(curve: Curve, x: &[u8], y: &[u8]) -> Option<Self> {
        let len: usize = match curve {
            Curve::P256 => 32,
            Curve::P384 => 48,
            Curve::P521 => 66,
        };
        let mut point = vec![4];
        for coordinate in [trim(x), trim(y)] {
            point.resize(point.len() + len.checked_sub(coordinate.len())?, 0);
            point.extend(coordinate);
        }
        Some(Self::Ecdsa(curve, point))
    }

    pub(crate) fn rsa(n: &[u8], e: &[u8]) -> Self {
        Self::Rsa {
            n: trim(n).to_vec(),
            e: trim(e).to_vec(),
        }
    }

    /// Why nothing could be verified with this key, if so. [`verifies`](Self::verifies) does not
    /// need the check; it keeps such keys from being stored.
    pub(crate) fn fault(&self) -> Option<&'static str> {
        let is_odd = |number: &[u8]| number.last().is_some_and(|last| last & 1 == 1);
        let (is_sound, fault) = match self {
            Self::Rsa { n, .. } if !RSA_BITS.contains(&bits(n)) => {
                (false, "an RSA key must have 2,048 to 8,192 bits")
            }
            Self::Rsa { n, e } => (
                is_odd(n) && is_odd(e) && (2..=MAX_EXPONENT_BITS).contains(&bits(e)),
                "an RSA key needs an odd modulus, and an odd exponent of 2 to 33 bits",
            ),
            Self::Ecdsa(curve, point) => {
                let is_on_curve = match curve {
                    Curve::P256 => p256::PublicKey::from_sec1_bytes(point).is_ok(),
                    Curve::P384 => p384::PublicKey::from_sec1_bytes(point).is_ok(),
                    Curve::P521 => p521::PublicKey::from_sec1_bytes(point).is_ok(),
                };
                (is_on_curve, "its point is not on its curve")
            }
            Self::Ed25519(key) => (key.len() == 32, "an Ed25519 key must have 32 bytes"),
            Self::MlDsa(level, key) => {
                let len = match level {
                    Level::MlDsa44 => ml_dsa_44::MLDSA44VerificationKey::len(),
                    Level::MlDsa65 => ml_dsa_65::MLDSA65VerificationKey::len(),
                    Level::MlDsa87 => ml_dsa_87::MLDSA87VerificationKey::len(),
                };
                (key.len() == len, "its ML-DSA key has the wrong length")
            }
        };
        (!is_sound).then_some(fault)
    }

    /// Whether this key made `signature` by `scheme`. A scheme for another kind of key never verifies.
    pub(crate) fn verifies(&self, scheme: Scheme, message: &[u8], signature: &[u8]) -> bool {
        let verified = match (self, scheme) {
            (Self::Ecdsa(curve, point), Scheme::Ecdsa(hash)) => {
                ecdsa(*curve, hash, point, message, signature)
            }
            (Self::Ed25519(key), Scheme::Ed25519) => {
                by_ring(&ring_signature::ED25519, key, message, signature)
            }
            (Self::Rsa { n, e }, _) => rsa_padding(scheme).and_then(|padding| {
                let key = ring_signature::RsaPublicKeyComponents { n, e };
                key.verify(padding, message, signature).ok()
            }),
            (Self::MlDsa(level, key), _) if scheme == Scheme::MlDsa(*level) => {
                ml_dsa(*level, key, message, signature)
            }
            _ => None,
        };
        verified.is_some()
    }
}

impl Hash {
    pub(crate) fn digest(self, message: &[u8]) -> digest::Digest {
        let algorithm = match self {
            Self::Sha1 => &digest::SHA1_FOR_LEGACY_USE_ONLY,
            Self::Sha256 => &digest::SHA256,
            Self::Sha384 => &digest::SHA384,
            Self::Sha512 => &digest::SHA512,
        };
        digest::digest(algorithm, message)
    }
}

/// ring is several times as fast as RustCrypto, which takes the cases that ring lacks.
fn ecdsa(curve: Curve, hash: Hash, point: &[u8], message: &[u8], signature: &[u8]) -> Option<()> {
    macro_rules! by_rust_crypto {
        ($curve:ident) => {{
            use $curve::ecdsa::signature::hazmat::PrehashVerifier;
            let key = $curve::ecdsa::VerifyingKey::from_sec1_bytes(point).ok()?;
            let signature = $curve::ecdsa::Signature::from_der(signature).ok()?;
            return key
                .verify_prehash(hash.digest(message).as_ref(), &signature)
                .ok();
        }};
    }
    let algorithm = match (curve, hash) {
        (Curve::P256, Hash::Sha256) => &ring_signature::ECDSA_P256_SHA256_ASN1,
        (Curve::P256, Hash::Sha384) => &ring_signature::ECDSA_P256_SHA384_ASN1,
        (Curve::P384, Hash::Sha256) => &ring_signature::ECDSA_P384_SHA256_ASN1,
        (Curve::P384, Hash::Sha384) => &ring_signature::ECDSA_P384_SHA384_ASN1,
        (Curve::P256, _) => by_rust_crypto!(p256),
        (Curve::P384, _) => by_rust_crypto!(p384),
        (Curve::P521, _) => by_rust_crypto!(p521),
    };
    by_ring(algorithm, point, message, signature)
}

fn by_ring(
    algorithm: &'static dyn ring_signature::VerificationAlgorithm,
    key: &[u8],
    message: &[u8],
    signature: &[u8],
) -> Option<()> {
    ring_signature::UnparsedPublicKey::new(algorithm, key)
        .verify(message, signature)
        .ok()
}

fn rsa_padding(scheme: Scheme) -> Option<&'static ring_signature::RsaParameters> {
    Some(match scheme {
        Scheme::Pkcs1(Hash::Sha1) => &ring_signature::RSA_PKCS1_2048_8192_SHA1_FOR_LEGACY_USE_ONLY,
        Scheme::Pkcs1(Hash::Sha256) => &ring_signature::RSA_PKCS1_2048_8192_SHA256,
        Scheme::Pkcs1(Hash::Sha384) => &ring_signature::RSA_PKCS1_2048_8192_SHA384,
        Scheme::Pkcs1(Hash::Sha512) => &ring_signature::RSA_PKCS1_2048_8192_SHA512,
        Scheme::Pss(Hash::Sha256) => &ring_signature::RSA_PSS_2048_8192_SHA256,
        Scheme::Pss(Hash::Sha384) => &ring_signature::RSA_PSS_2048_8192_SHA384,
        Scheme::Pss(Hash::Sha512) => &ring_signature::RSA_PSS_2048_8192_SHA512,
        _ => return None,
    })
}

fn ml_dsa(level: Level, key: &[u8], message: &[u8], signature: &[u8]) -> Option<()> {
    macro_rules! at {
        ($level:ident) => {{
            let key = MLDSAVerificationKey::new(key.try_into().ok()?);
            let signature = MLDSASignature::new(signature.try_into().ok()?);
            $level::verify(&key, message, b"", &signature).ok()
        }};
    }
    match level {
        Level::MlDsa44 => at!(ml_dsa_44),
        Level::MlDsa65 => at!(ml_dsa_65),
        Level::MlDsa87 => at!(ml_dsa_87),
    }
}

fn trim(number: &[u8]) -> &[u8] {
    &number[number.iter().take_while(|&&byte| byte == 0).count()..]
}

fn bits(trimmed: &[u8]) -> usize {
    trimmed.first().map_or(0, |first| {
        8 * trimmed.len() - first.leading_zeros() as usize
    })
}
