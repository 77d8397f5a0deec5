//! ECDSA on P-256 with SHA-256, for the backup key and for a board's own ES256 credentials.
//!
//! The feature `cortex-m4-p256` does the arithmetic in assembly. The results are the same.
//! No function is inlined, so the curve's frames are gone before ML-DSA needs the stack.

use p256::ecdsa::Signature;
use p256::{EncodedPoint, SecretKey};
use sha2::{Digest, Sha256};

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

#[cfg(not(all(target_arch = "arm", feature = "cortex-m4-p256")))]
mod arithmetic {
    use ecdsa::hazmat::SignPrimitive;
    use p256::FieldBytes;
    use p256::elliptic_curve::sec1::ToEncodedPoint;
    use zeroize::Zeroizing;

    use super::{EncodedPoint, NEVER_ZERO, SecretKey, Sha256, Signature};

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

#[cfg(all(target_arch = "arm", feature = "cortex-m4-p256"))]
mod arithmetic {
    use p256::elliptic_curve::Curve;
    use p256::elliptic_curve::bigint::ArrayEncoding;
    use p256::{FieldBytes, NistP256, U256};
    use zeroize::Zeroizing;

    use super::{EncodedPoint, NEVER_ZERO, SecretKey, Sha256, Signature};

    pub(super) fn public_key(key: &SecretKey, compress: bool) -> EncodedPoint {
        let (mut x, mut y) = ([0; 8], [0; 8]);
        let is_in_range = p256_cm4::keygen(&mut x, &mut y, &words(key.to_bytes()));
        assert!(is_in_range, "a SecretKey is between 1 and the order");
        EncodedPoint::from_affine_coordinates(&bytes(x), &bytes(y), compress)
    }

    pub(super) fn sign(key: &SecretKey, digest: &FieldBytes, randomness: &[u8]) -> Signature {
        let (secret, order) = (Zeroizing::new(key.to_bytes()), NistP256::ORDER);
        let nonce = rfc6979::generate_k::<Sha256, _>(
            &secret,
            &order.to_be_byte_array(),
            digest,
            randomness,
        );
        let (mut r, mut s) = ([0; 8], [0; 8]);
        p256_cm4::sign(&mut r, &mut s, digest, &words(*secret), &words(nonce))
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
