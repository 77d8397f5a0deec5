//! Each forgery of `docs/attestation.md`: on a toy of the scheme as printed, and then on ours.

use std::vec::Vec;

use sha2::{Digest, Sha256};

use super::super::{Error, Scheme, attest, subsets};
use super::{SCHEMES, SITE, bundle, message};
use crate::ram::Ram;

/// A keyed permutation of 128 bits: a Feistel network, which runs backwards with `rounds` reversed.
fn permute(key: u128, block: u128, rounds: [u8; 4]) -> u128 {
    let round = |(left, right): (u64, u64), round: u8| {
        let hash =
            Sha256::digest([&key.to_be_bytes()[..], &[round], &right.to_be_bytes()].concat());
        (right, left ^ u64::from_be_bytes(hash.as_chunks().0[0]))
    };
    let (left, right) = rounds
        .into_iter()
        .fold(((block >> 64) as u64, block as u64), round);
    u128::from(right) << 64 | u128::from(left)
}

fn prp(key: u128, message: u128) -> u128 {
    permute(key, message, [0, 1, 2, 3])
}

/// The printed schemes select by `PRP(key, M)`. This finds the message for which `other_key`
/// selects what `key` did.
fn refit(key: u128, message: u128, other_key: u128) -> u128 {
    permute(other_key, prp(key, message), [3, 2, 1, 0])
}

#[test]
fn a_permutation_lets_one_hash_signature_sign_other_messages() {
    let subkeys = Vec::from_iter((0..132u8).map(|j| Sha256::digest([j])));
    let public = Vec::from_iter(subkeys.iter().map(Sha256::digest));
    let select = |key, message| {
        let chosen = subsets::subset(prp(key, message));
        (0..132).filter(move |&j| chosen[j])
    };
    let verify = |message, key, revealed: &[_]| {
        select(key, message)
            .map(|j| public[j])
            .eq(revealed.iter().map(Sha256::digest))
    };

    let (message, key) = (1000, 1);
    let revealed = Vec::from_iter(select(key, message).map(|j| subkeys[j]));
    assert!(verify(message, key, &revealed) && !verify(message + 1, key, &revealed));
    for other_key in 2..20 {
        let forged = refit(key, message, other_key);
        assert!(forged != message && verify(forged, other_key, &revealed));
    }
}

/// `R` stands where the permutation's key stood, so the forger changes it and refits the message.
#[test]
fn our_digest_cannot_be_refitted() {
    for &scheme in SCHEMES {
        let bundle = bundle(scheme);
        let with = |block: u128| [message(SITE, ""), block.to_be_bytes().into()].concat();
        let mut statement =
            attest(bundle.issuer(), &mut Ram::holding(&bundle), &with(1000)).unwrap();
        let key = u128::from_be_bytes(statement[20..36].try_into().unwrap());
        assert!(
            bundle
                .issuer()
                .verify(&with(refit(key, 1000, key)), &statement)
                .is_ok()
        );
        for other_key in 2..20u128 {
            statement[20..36].copy_from_slice(&other_key.to_be_bytes());
            let forged = with(refit(key, 1000, other_key));
            assert_eq!(
                bundle.issuer().verify(&forged, &statement),
                Err(Error::Mismatch)
            );
        }
    }
}

/// Whoever watched one statement has its 66 subkeys, and the images of the others.
#[test]
fn our_revealed_subkeys_fit_no_other_selection() {
    let bundle = bundle(Scheme::Hash);
    let statement = attest(
        bundle.issuer(),
        &mut Ram::holding(&bundle),
        &message(SITE, ""),
    )
    .unwrap();
    for attempt in 0..1000 {
        let forged = message(SITE, &std::format!("{attempt}"));
        assert_eq!(
            bundle.issuer().verify(&forged, &statement),
            Err(Error::Mismatch)
        );
    }
}

#[cfg(feature = "bilinear")]
mod bilinear {
    use blstrs::{G1Projective, G2Projective, Scalar, pairing};
    use group::Group;
    use group::ff::PrimeField;

    use super::*;
    use crate::ticket::bilinear::open;

    /// The scheme as printed: every key shares `U` and `W`, and signs `number·2^128 + B`.
    struct Toy {
        alpha: Scalar,
        bases: [G1Projective; 3],
    }

    impl Toy {
        fn new() -> Self {
            let bases = [b"Q", b"U", b"W"].map(|tag| G1Projective::hash_to_curve(tag, b"toy", &[]));
            Self {
                alpha: Scalar::from(12345),
                bases,
            }
        }

        fn rho(number: u64) -> Scalar {
            Scalar::from(777 + number)
        }

        fn exponent(number: u64, digest: u128) -> Scalar {
            Scalar::from(number).shl(128) + Scalar::from_u128(digest)
        }

        /// The subkey for the value `digit` at place `j`. The masks add up to nothing.
        fn subkey(&self, number: u64, j: u64, digit: u128) -> G1Projective {
            let ([q, u, w], rho) = (self.bases, Self::rho(number));
            let mask = |j: u64| G1Projective::generator() * Scalar::from(j % 64 + 5).shl(99);
            let share = mask(j) - mask(j + 1) + w * (rho * Scalar::from_u128(digit << (2 * j)));
            match j {
                0 => share + q * self.alpha + (u + w * Self::exponent(number, 0)) * rho,
                _ => share,
            }
        }

        fn sign(&self, number: u64, digest: u128) -> (G2Projective, G1Projective) {
            let selected = (0..64).map(|j| self.subkey(number, j, digest >> (2 * j) & 3));
            (
                G2Projective::generator() * Self::rho(number),
                selected.sum(),
            )
        }

        fn verify(
            &self,
            number: u64,
            digest: u128,
            (aux, z): (G2Projective, G1Projective),
        ) -> bool {
            let ([q, u, w], g2) = (self.bases, G2Projective::generator());
            let e = |p: G1Projective, q: G2Projective| pairing(&p.into(), &q.into());
            e(z, g2) == e(q, g2 * self.alpha) + e(u + w * Self::exponent(number, digest), aux)
        }
    }

    #[test]
    fn a_permutation_lets_one_bilinear_signature_sign_other_messages() {
        let toy = Toy::new();
        let signature = toy.sign(3, prp(1, 1000));
        assert!(!toy.verify(3, prp(1, 1001), signature));
        let forged = refit(1, 1000, 2);
        assert!(forged != 1000 && toy.verify(3, prp(2, forged), signature));
    }

    #[test]
    fn shared_bases_let_one_more_subkey_sign_anything_under_every_number() {
        let (toy, digest) = (Toy::new(), 0xabcd_ef00);
        let (aux, z) = toy.sign(3, digest);
        // The signature's own subkey at place 0, and one more, differ by `ρ·W`.
        let unit = toy.subkey(3, 0, 1) - toy.subkey(3, 0, 0);
        for (number, other) in [(3, 1), (0, u128::MAX), (1000, digest)] {
            assert!(!toy.verify(number, other, (aux, z)));
            let shift = Toy::exponent(number, other) - Toy::exponent(3, digest);
            assert!(toy.verify(number, other, (aux, z + unit * shift)));
        }
    }

    /// The forger has more here: all of ticket 8.
    #[test]
    fn our_whole_ticket_signs_under_its_own_number_alone() {
        let (bundle, message) = (bundle(Scheme::Bilinear), message(SITE, "forged"));
        let (issuer, ticket) = (bundle.issuer(), &Ram::holding(&bundle).0[0]);
        let (aux, k, d) = open(&ticket[36..]).unwrap();
        let (aux, r) = (aux.to_compressed(), [0; 16]);
        for number in 0..16u32 {
            let digest = issuer.selection(number, &r, &aux, &message);
            let shifted = Toy::exponent(number.into(), digest) - Toy::exponent(8, 0);
            for exponent in [shifted, Scalar::from_u128(digest)] {
                let z = (k + d * exponent).to_compressed();
                let forged = [
                    &b"pqsk-tkt"[..],
                    &issuer.id(),
                    &number.to_be_bytes(),
                    &r,
                    &aux,
                    &z,
                ];
                let expected = if number == 8 {
                    Ok(8)
                } else {
                    Err(Error::Mismatch)
                };
                assert_eq!(issuer.verify(&message, &forged.concat()), expected);
            }
        }
    }
}
