//! OpenSK's software cryptography, with ES256 keys that cost nothing to load.
//!
//! OpenSK's own key computes its public point whenever it is imported, which doubles the time of
//! each ES256 signature, attestations included.

use alloc::vec::Vec;

use opensk::api::crypto::Crypto;
use opensk::api::crypto::ec_signing::{EcPublicKey, EcSecretKey, EcSignature, Ecdsa};
use opensk::api::crypto::software_crypto::SoftwareCrypto as OpenSk;
use opensk::api::rng::Rng;
use pq_sig::es256;
use zeroize::Zeroizing;

/// The classical algorithms, for a board that has no hardware for them.
pub struct SoftwareCrypto;

impl Crypto for SoftwareCrypto {
    type Aes256 = <OpenSk as Crypto>::Aes256;
    type Ecdh = <OpenSk as Crypto>::Ecdh;
    type Ecdsa = Self;
    type Ed25519 = <OpenSk as Crypto>::Ed25519;
    type Sha256 = <OpenSk as Crypto>::Sha256;
    type Hmac256 = <OpenSk as Crypto>::Hmac256;
    type Hkdf256 = <OpenSk as Crypto>::Hkdf256;
}

impl Ecdsa for SoftwareCrypto {
    type SecretKey = SecretKey;
    type PublicKey = Point;
    type Signature = Der;
}

/// An ES256 key: the scalar alone.
pub struct SecretKey(p256::SecretKey);

impl EcSecretKey for SecretKey {
    type PublicKey = Point;
    type Signature = Der;

    fn random(rng: &mut impl Rng) -> Self {
        Self(p256::SecretKey::random(rng))
    }

    fn public_key(&self) -> Point {
        let point = es256::public_key(&self.0, false);
        let coordinates = point.as_bytes()[1..].as_chunks().0;
        Point {
            x: coordinates[0],
            y: coordinates[1],
        }
    }

    /// With the nonce of RFC 6979, as OpenSK's.
    fn sign(&self, message: &[u8]) -> Der {
        Der(es256::sign(&self.0, message, &[])
            .to_der()
            .as_bytes()
            .into())
    }

    fn export(&self) -> Vec<u8> {
        Zeroizing::new(self.0.to_bytes()).to_vec()
    }

    fn import(bytes: &[u8]) -> Option<Self> {
        p256::SecretKey::from_slice(bytes).ok().map(Self)
    }
}

/// A point of P-256.
pub struct Point {
    pub(crate) x: [u8; 32],
    pub(crate) y: [u8; 32],
}

impl EcPublicKey for Point {
    type Signature = Der;

    fn to_coordinates(&self, x: &mut [u8; 32], y: &mut [u8; 32]) {
        (*x, *y) = (self.x, self.y);
    }
}

/// An encoded ES256 signature, or nothing from a handle.
pub struct Der(pub(crate) Vec<u8>);

impl EcSignature for Der {
    fn to_der(&self) -> Vec<u8> {
        self.0.clone()
    }
}
