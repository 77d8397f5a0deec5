//! The signature algorithms that a credential can have.

use std::fmt;

use pq_sig::Suite;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A credential's signature algorithm. It is displayed and serialised as its [name](Self::name),
/// and deserialised from that or its COSE number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// An sd-MSS suite, registered by its number or in the ES256 envelope.
    SdMss(Suite),
    /// ML-DSA-44 of FIPS 204.
    MlDsa44,
    /// ML-DSA-65 of FIPS 204.
    MlDsa65,
    /// ML-DSA-87 of FIPS 204.
    MlDsa87,
    /// ECDSA on P-256 with SHA-256.
    Es256,
    /// Ed25519.
    EdDsa,
    /// ECDSA on P-384 with SHA-384.
    Es384,
    /// RSA with PKCS #1 v1.5 padding and SHA-256.
    Rs256,
    /// ECDSA on P-521 with SHA-512.
    Es512,
    /// RSA with PSS padding and SHA-256.
    Ps256,
    /// ECDSA on secp256k1 with SHA-256. It is never offered, but python-fido2 registers such keys.
    Es256K,
}

impl Algorithm {
    /// Every algorithm that is offered beside sd-MSS, in the order of our preference.
    pub(crate) const STATELESS: [Self; 9] = [
        Self::MlDsa44,
        Self::MlDsa65,
        Self::MlDsa87,
        Self::Es256,
        Self::EdDsa,
        Self::Es384,
        Self::Rs256,
        Self::Es512,
        Self::Ps256,
    ];

    /// The algorithm with this COSE number, if it is one that the library verifies.
    pub fn from_cose(number: i64) -> Option<Self> {
        Self::all().find(|algorithm| number == i64::from(algorithm.cose()))
    }

    /// The COSE number.
    pub fn cose(self) -> i32 {
        self.identifiers().0
    }

    /// The usual name, such as `sdmss-128`, `ML-DSA-44` or `ES256`.
    pub fn name(self) -> &'static str {
        self.identifiers().1
    }

    /// Whether the algorithm is believed to withstand a quantum computer.
    pub fn is_post_quantum(self) -> bool {
        matches!(
            self,
            Self::SdMss(_) | Self::MlDsa44 | Self::MlDsa65 | Self::MlDsa87
        )
    }

    fn all() -> impl Iterator<Item = Self> {
        let suites = Suite::ALL.iter().copied().map(Self::SdMss);
        suites.chain(Self::STATELESS).chain([Self::Es256K])
    }

    fn identifiers(self) -> (i32, &'static str) {
        match self {
            Self::SdMss(suite) => (suite.algorithm(), suite.name()),
            Self::MlDsa44 => (-48, "ML-DSA-44"),
            Self::MlDsa65 => (-49, "ML-DSA-65"),
            Self::MlDsa87 => (-50, "ML-DSA-87"),
            Self::Es256 => (-7, "ES256"),
            Self::EdDsa => (-8, "EdDSA"),
            Self::Es384 => (-35, "ES384"),
            Self::Rs256 => (-257, "RS256"),
            Self::Es512 => (-36, "ES512"),
            Self::Ps256 => (-37, "PS256"),
            Self::Es256K => (-47, "ES256K"),
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Algorithm {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Algorithm {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = serde_json::Value::deserialize(deserializer)?;
        let is_named = |algorithm: &Self| match given.as_str() {
            Some(name) => name.trim().eq_ignore_ascii_case(algorithm.name()),
            None => given == algorithm.cose(),
        };
        Self::all()
            .find(is_named)
            .ok_or_else(|| de::Error::custom(format_args!("{given} is not a known algorithm")))
    }
}
