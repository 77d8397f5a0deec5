//! Classical signatures, checked in this process.

use ring::{digest, signature as ring_signature};

use super::{Curve, Hash, Key, Scheme};

pub(super) fn verify(key: &Key, scheme: Scheme, message: &[u8], signature: &[u8]) -> Option<()> {
    match (key, scheme) {
        (Key::Ecdsa(curve, point), Scheme::Ecdsa(hash)) => {
            ecdsa(*curve, hash, point, message, signature)
        }
        (Key::Ed25519(key), Scheme::Ed25519) => {
            by_ring(&ring_signature::ED25519, key, message, signature)
        }
        (Key::Rsa { n, e }, _) => {
            let key = ring_signature::RsaPublicKeyComponents { n, e };
            key.verify(rsa_padding(scheme)?, message, signature).ok()
        }
        _ => None,
    }
}

pub(super) fn sha1(message: &[u8]) -> Vec<u8> {
    let digest = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, message);
    digest.as_ref().to_vec()
}

/// ring is several times as fast as RustCrypto, which takes the cases that ring lacks.
fn ecdsa(curve: Curve, hash: Hash, point: &[u8], message: &[u8], signature: &[u8]) -> Option<()> {
    macro_rules! by_rust_crypto {
        ($curve:ident) => {{
            use $curve::ecdsa::signature::hazmat::PrehashVerifier;
            let key = $curve::ecdsa::VerifyingKey::from_sec1_bytes(point).ok()?;
            let signature = $curve::ecdsa::Signature::from_der(signature).ok()?;
            return key.verify_prehash(&hash.digest(message), &signature).ok();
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
