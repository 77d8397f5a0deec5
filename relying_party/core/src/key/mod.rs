//! Keys that stay the same from one signature to the next, whether COSE, X.509 or a TPM gave them.

#[cfg(feature = "host")]
pub(crate) mod host;
#[cfg(feature = "ring")]
mod native;

use libcrux_ml_dsa::{MLDSASignature, MLDSAVerificationKey, ml_dsa_44, ml_dsa_65, ml_dsa_87};
use sha2::{Digest, Sha256, Sha384, Sha512};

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
            Self::Ed25519(key) if key.len() != 32 => (false, "an Ed25519 key must have 32 bytes"),
            Self::Ed25519(key) => (!has_small_order(key), "anyone could sign for its point"),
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
        if let Self::MlDsa(level, key) = self {
            return scheme == Scheme::MlDsa(*level)
                && ml_dsa(*level, key, message, signature).is_some();
        }
        #[cfg(feature = "host")]
        if let Some(verdict) = host::ask(self, scheme, message, signature) {
            return verdict;
        }
        #[cfg(feature = "ring")]
        return native::verify(self, scheme, message, signature).is_some();
        #[cfg(not(feature = "ring"))]
        false
    }
}

impl Hash {
    pub(crate) fn digest(self, message: &[u8]) -> Vec<u8> {
        match self {
            #[cfg(feature = "ring")]
            Self::Sha1 => native::sha1(message),
            #[cfg(not(feature = "ring"))]
            Self::Sha1 => host::sha1(message),
            Self::Sha256 => Sha256::digest(message).to_vec(),
            Self::Sha384 => Sha384::digest(message).to_vec(),
            Self::Sha512 => Sha512::digest(message).to_vec(),
        }
    }
}

/// Whether this is one of the eight points for which anyone can sign, in any encoding.
fn has_small_order(ed25519: &[u8]) -> bool {
    // Their y-coordinates, without the sign of x: 0, 1, -1, the two of order 8, and p and p + 1.
    const SMALL: [&str; 7] = [
        "0000000000000000000000000000000000000000000000000000000000000000",
        "0100000000000000000000000000000000000000000000000000000000000000",
        "ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
        "26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05",
        "c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac037a",
        "edffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
        "eeffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
    ];
    let mut y = ed25519.to_vec();
    y[31] &= 0x7f;
    SMALL.contains(&hex::encode(y).as_str())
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
