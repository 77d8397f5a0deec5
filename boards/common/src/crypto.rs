//! OpenSK's software cryptography, with ES256 keys that cost nothing to load.
//!
//! OpenSK's own key computes its public point whenever it is imported, which doubles the time of
//! each ES256 signature, attestations included.

use alloc::vec::Vec;

use opensk::api::rng::Rng;
use pq_sig::es256;
use pqsk_ctap::SoftwareCrypto;
use pqsk_ctap::crypto::Crypto;
use pqsk_ctap::crypto::ec_signing::{EcPublicKey, EcSecretKey, EcSignature, Ecdsa};
use zeroize::Zeroizing;

/// The firmware's algorithms.
pub struct Algorithms;

impl Crypto for Algorithms {
    type Aes256 = <SoftwareCrypto as Crypto>::Aes256;
    type Ecdh = <SoftwareCrypto as Crypto>::Ecdh;
    type Ecdsa = Self;
    type Ed25519 = <SoftwareCrypto as Crypto>::Ed25519;
    type Sha256 = <SoftwareCrypto as Crypto>::Sha256;
    type Hmac256 = <SoftwareCrypto as Crypto>::Hmac256;
    type Hkdf256 = <SoftwareCrypto as Crypto>::Hkdf256;
}

impl Ecdsa for Algorithms {
    type SecretKey = SecretKey;
    type PublicKey = PublicKey;
    type Signature = Signature;
}

/// An ES256 key: the scalar alone.
pub struct SecretKey(p256::SecretKey);

impl EcSecretKey for SecretKey {
    type PublicKey = PublicKey;
    type Signature = Signature;

    fn random(rng: &mut impl Rng) -> Self {
        Self(p256::SecretKey::random(rng))
    }

    fn public_key(&self) -> PublicKey {
        PublicKey(es256::public_key(&self.0, false))
    }

    /// With the nonce of RFC 6979, as OpenSK's.
    fn sign(&self, message: &[u8]) -> Signature {
        Signature(es256::sign(&self.0, message, &[]))
    }

    fn export(&self) -> Vec<u8> {
        Zeroizing::new(self.0.to_bytes()).to_vec()
    }

    fn import(bytes: &[u8]) -> Option<Self> {
        p256::SecretKey::from_slice(bytes).ok().map(Self)
    }
}

/// An uncompressed point.
pub struct PublicKey(p256::EncodedPoint);

impl EcPublicKey for PublicKey {
    type Signature = Signature;

    fn to_coordinates(&self, x: &mut [u8; 32], y: &mut [u8; 32]) {
        let (first, second) = self.0.as_bytes()[1..].split_at(x.len());
        x.copy_from_slice(first);
        y.copy_from_slice(second);
    }
}

/// An ES256 signature.
pub struct Signature(p256::ecdsa::Signature);

impl EcSignature for Signature {
    fn to_der(&self) -> Vec<u8> {
        self.0.to_der().as_bytes().to_vec()
    }
}
