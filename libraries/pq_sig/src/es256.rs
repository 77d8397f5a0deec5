//! P-256: ECDSA with SHA-256 for the backup key and a key's own ES256 credentials, and the
//! ECDH of the channel and of PINs.
//!
//! The curve's arithmetic is ring's wherever there is an operating system, assembly with the
//! feature `cortex-m4-p256`, and otherwise the `p256` crate's. The results are the same.
//! Signing is never inlined, so the curve's frames are gone before ML-DSA needs the stack.

use p256::ecdsa::{Signature, VerifyingKey};
use p256::{EncodedPoint, FieldBytes, SecretKey};
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

const NEVER_ZERO: &str = "r or s is zero with probability 2^-255";

/// The public point of `key`.
#[inline(never)]
pub fn public_key(key: &SecretKey, compress: bool) -> EncodedPoint {
    arithmetic::public_key(key, compress)
}

/// Signs with the nonce of RFC 6979, into which any `randomness` is mixed.
#[inline(never)]
pub fn sign(key: &SecretKey, message: &[u8], randomness: &[u8]) -> Signature {
    arithmetic::sign(key, &Sha256::digest(message), randomness)
}

/// Whether `signature`, which is `r ‖ s`, is that of the SEC 1 `point` on `message`.
pub(crate) fn verify(point: &[u8], message: &[u8], signature: &[u8]) -> bool {
    let key = VerifyingKey::from_sec1_bytes(point);
    let (Ok(key), Ok(signature)) = (key, Signature::from_slice(signature)) else {
        return false;
    };
    #[cfg(feature = "host")]
    if let Some(host) = host::HOST.get() {
        let point = key.to_encoded_point(false);
        return host(point.as_bytes(), message, signature.to_der().as_bytes());
    }
    #[cfg(any(unix, windows))]
    return arithmetic::verify(&key.to_encoded_point(false), message, &signature.to_bytes());
    #[cfg(not(any(unix, windows)))]
    p256::ecdsa::signature::Verifier::verify(&key, message, &signature).is_ok()
}

#[cfg(feature = "host")]
pub use self::host::verify_on_host;

#[cfg(feature = "host")]
mod host {
    extern crate std;

    type Verify = fn(&[u8], &[u8], &[u8]) -> bool;

    pub(super) static HOST: std::sync::OnceLock<Verify> = std::sync::OnceLock::new();

    /// Has `host` check signatures from now on, given an uncompressed point, a message and DER.
    pub fn verify_on_host(host: Verify) {
        HOST.get_or_init(|| host);
    }
}

/// The secret that `key` shares with the owner of `other`.
#[cfg(feature = "channel")]
pub fn agree(key: &SecretKey, other: &p256::PublicKey) -> p256::ecdh::SharedSecret {
    #[cfg(any(unix, windows))]
    return arithmetic::agree(key, &other.into()).into();
    #[cfg(not(any(unix, windows)))]
    p256::ecdh::diffie_hellman(&*Zeroizing::new(key.to_nonzero_scalar()), other.as_affine())
}

#[cfg(any(unix, windows, all(target_arch = "arm", feature = "cortex-m4-p256")))]
fn nonce(key: &SecretKey, digest: &FieldBytes, randomness: &[u8]) -> Zeroizing<FieldBytes> {
    use p256::elliptic_curve::{Curve, bigint::ArrayEncoding};

    let secret = Zeroizing::new(key.to_bytes());
    let order = p256::NistP256::ORDER.to_be_byte_array();
    rfc6979::generate_k::<Sha256, _>(&secret, &order, digest, randomness).into()
}

#[cfg(any(unix, windows))]
#[path = "es256/ring.rs"]
mod arithmetic;

#[cfg(not(any(unix, windows, all(target_arch = "arm", feature = "cortex-m4-p256"))))]
mod arithmetic {
    use ecdsa::hazmat::SignPrimitive;
    use p256::elliptic_curve::sec1::ToEncodedPoint;

    use super::*;

    pub(super) fn public_key(key: &SecretKey, compress: bool) -> EncodedPoint {
        key.public_key().to_encoded_point(compress)
    }

    pub(super) fn sign(key: &SecretKey, digest: &FieldBytes, randomness: &[u8]) -> Signature {
        let (signature, _) = Zeroizing::new(key.to_nonzero_scalar())
            .try_sign_prehashed_rfc6979::<Sha256>(digest, randomness)
            .expect(NEVER_ZERO);
        signature
    }
}

#[cfg(all(
    target_arch = "arm",
    feature = "cortex-m4-p256",
    not(any(unix, windows))
))]
mod arithmetic {
    use p256::U256;
    use p256::elliptic_curve::bigint::ArrayEncoding;

    use super::*;

    pub(super) fn public_key(key: &SecretKey, compress: bool) -> EncodedPoint {
        let (mut x, mut y) = ([0; 8], [0; 8]);
        let is_in_range = p256_cm4::keygen(&mut x, &mut y, &words(key.to_bytes()));
        assert!(is_in_range, "a SecretKey is between 1 and the order");
        EncodedPoint::from_affine_coordinates(&bytes(x), &bytes(y), compress)
    }

    pub(super) fn sign(key: &SecretKey, digest: &FieldBytes, randomness: &[u8]) -> Signature {
        let (secret, nonce) = (
            words(key.to_bytes()),
            words(*nonce(key, digest, randomness)),
        );
        let (mut r, mut s) = ([0; 8], [0; 8]);
        p256_cm4::sign(&mut r, &mut s, digest, &secret, &nonce)
            .then(|| Signature::from_scalars(bytes(r), bytes(s)).ok())
            .flatten()
            .expect(NEVER_ZERO)
    }

    fn words(secret: FieldBytes) -> Zeroizing<[u32; 8]> {
        Zeroizing::new(U256::from_be_byte_array(secret).to_words())
    }

    fn bytes(words: [u32; 8]) -> FieldBytes {
        U256::from_words(words).to_be_byte_array()
    }
}
