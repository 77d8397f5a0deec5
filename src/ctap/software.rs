//! OpenSK's software cryptography, with a quicker P-256.
//!
//! OpenSK's own key computes its public point whenever it is imported, which doubles the time of
//! each ES256 signature, attestations included.

use alloc::vec::Vec;

use opensk::api::crypto::Crypto;
use opensk::api::crypto::ec_signing::{EcPublicKey, EcSecretKey, EcSignature, Ecdsa};
use opensk::api::crypto::ecdh::{self, Ecdh};
use opensk::api::crypto::software_crypto::SoftwareCrypto as OpenSk;
use opensk::api::rng::Rng;
use pq_sig::es256;
use zeroize::Zeroizing;

/// The classical algorithms, for a board that has no hardware for them.
pub struct SoftwareCrypto;

impl Crypto for SoftwareCrypto {
    type Aes256 = <OpenSk as Crypto>::Aes256;
    type Ecdh = Self;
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

impl Ecdh for SoftwareCrypto {
    type SecretKey = SecretKey;
    type PublicKey = Point;
    type SharedSecret = Shared;
}

/// A key of P-256: the scalar alone.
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

impl ecdh::SecretKey for SecretKey {
    type PublicKey = Point;
    type SharedSecret = Shared;

    fn random(rng: &mut impl Rng) -> Self {
        EcSecretKey::random(rng)
    }

    fn public_key(&self) -> Point {
        EcSecretKey::public_key(self)
    }

    fn diffie_hellman(&self, other: &Point) -> Shared {
        let other = other.checked().expect("it was checked when it was read");
        Shared(es256::agree(&self.0, &other))
    }
}

/// The secret that protects a PIN or a PRF on the cable.
pub struct Shared(p256::ecdh::SharedSecret);

impl ecdh::SharedSecret for Shared {
    fn raw_secret_bytes(&self, secret: &mut [u8; 32]) {
        secret.copy_from_slice(self.0.raw_secret_bytes());
    }
}

/// A point of P-256.
pub struct Point {
    pub(crate) x: [u8; 32],
    pub(crate) y: [u8; 32],
}

impl Point {
    fn checked(&self) -> Option<p256::PublicKey> {
        p256::PublicKey::from_sec1_bytes(&[&[4][..], &self.x, &self.y].concat()).ok()
    }
}

impl ecdh::PublicKey for Point {
    fn from_coordinates(x: &[u8; 32], y: &[u8; 32]) -> Option<Self> {
        Some(Self { x: *x, y: *y }).filter(|point| point.checked().is_some())
    }

    fn to_coordinates(&self, x: &mut [u8; 32], y: &mut [u8; 32]) {
        EcPublicKey::to_coordinates(self, x, y);
    }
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

#[test]
fn no_secret_is_agreed_with_a_point_off_the_curve() {
    use ecdh::PublicKey;

    let Point { x, y } = EcSecretKey::public_key(&SecretKey::import(&[7; 32]).unwrap());
    assert!(Point::from_coordinates(&x, &y).is_some());
    assert!(Point::from_coordinates(&y, &x).is_none());
}
