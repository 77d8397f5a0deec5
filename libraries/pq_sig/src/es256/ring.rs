//! P-256 on ring, which multiplies points about ten times as fast as the `p256` crate.
//!
//! ring's own ECDSA draws its nonce from the system. Ours must be RFC 6979's, which the known
//! answers fix, and which cannot repeat for another message even if a machine's memory is resumed
//! twice. So ring only multiplies, and the last line of ECDSA is here.

use p256::elliptic_curve::Curve;
use p256::elliptic_curve::ops::Reduce;
use p256::{NistP256, Scalar, U256};
use ring::agreement::{ECDH_P256, EphemeralPrivateKey};
use ring::signature::{ECDSA_P256_SHA256_FIXED, UnparsedPublicKey};

use super::*;

const IN_RANGE: &str = "a key or a nonce is between 1 and the order";

pub(super) fn public_key(key: &SecretKey, compress: bool) -> EncodedPoint {
    let [x, y] = times_generator(&Zeroizing::new(key.to_bytes()));
    EncodedPoint::from_affine_coordinates(&x, &y, compress)
}

/// FIPS 186-5, section 6.4.1.
pub(super) fn sign(key: &SecretKey, digest: &FieldBytes, randomness: &[u8]) -> Signature {
    let scalar = <Scalar as Reduce<U256>>::reduce_bytes;
    let nonce = nonce(key, digest, randomness);
    let r = scalar(&times_generator(&nonce)[0]);
    // In constant time, like `Scalar::invert`, and in a third as long.
    let (inverse, _) = Zeroizing::new(U256::from_be_slice(&nonce)).inv_odd_mod(&NistP256::ORDER);
    let inverse = Zeroizing::new(Scalar::reduce(inverse));
    let s = *inverse * (scalar(digest) + r * **Zeroizing::new(key.to_nonzero_scalar()));
    Signature::from_scalars(r, s).expect(NEVER_ZERO)
}

pub(super) fn verify(point: &EncodedPoint, message: &[u8], signature: &[u8]) -> bool {
    let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, point);
    key.verify(message, signature).is_ok()
}

#[cfg(feature = "channel")]
pub(super) fn agree(key: &SecretKey, other: &EncodedPoint) -> FieldBytes {
    let key = import(&Zeroizing::new(key.to_bytes()));
    let other = ring::agreement::UnparsedPublicKey::new(&ECDH_P256, other);
    ring::agreement::agree_ephemeral(key, &other, |x| x.iter().copied().collect())
        .expect("the point was checked when it was read")
}

fn times_generator(scalar: &FieldBytes) -> [FieldBytes; 2] {
    let point = import(scalar).compute_public_key().expect(IN_RANGE);
    let (x, y) = point.as_ref()[1..].split_at(scalar.len());
    [x, y].map(|coordinate| coordinate.iter().copied().collect())
}

/// ring takes a bare scalar only from a generator, and only this one gives chosen bytes. ring
/// means to remove it, which would stop the build; the test below would show any other change.
#[allow(deprecated)]
fn import(scalar: &FieldBytes) -> EphemeralPrivateKey {
    let generator = ring::test::rand::FixedSliceRandom { bytes: scalar };
    EphemeralPrivateKey::generate(&ECDH_P256, &generator).expect(IN_RANGE)
}

#[cfg(test)]
mod tests {
    use ecdsa::hazmat::SignPrimitive;
    use p256::NonZeroScalar;
    use p256::elliptic_curve::sec1::ToEncodedPoint;

    use super::*;
    use crate::es256;

    #[test]
    fn ring_gives_what_the_p256_crate_does() {
        let seeded = (0..16).map(|i| <Scalar as Reduce<U256>>::reduce_bytes(&Sha256::digest([i])));
        for (i, scalar) in seeded.chain([Scalar::ONE, -Scalar::ONE]).enumerate() {
            let key = SecretKey::from(NonZeroScalar::new(scalar).unwrap());
            let (message, hedge, compress) = ([i as u8; 69], &[7; 32][..i % 3 * 16], i % 2 == 0);
            let point = es256::public_key(&key, compress);
            assert_eq!(point, key.public_key().to_encoded_point(compress));

            let digest = Sha256::digest(message);
            let expected = scalar.try_sign_prehashed_rfc6979::<Sha256>(&digest, hedge);
            let signature = es256::sign(&key, &message, hedge);
            assert_eq!(signature, expected.unwrap().0);
            let verifies =
                |message| es256::verify(point.as_bytes(), message, &signature.to_bytes());
            assert!(verifies(&message) && !verifies(&message[1..]));

            #[cfg(feature = "channel")]
            assert_eq!(
                es256::agree(&key, &key.public_key()).raw_secret_bytes(),
                p256::ecdh::diffie_hellman(key.to_nonzero_scalar(), key.public_key().as_affine())
                    .raw_secret_bytes()
            );
        }
    }
}
