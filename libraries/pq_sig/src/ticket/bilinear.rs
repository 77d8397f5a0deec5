//! The bilinear scheme, on BLS12-381. **It is not post-quantum.**
//!
//! A ticket's `rest` is `aux = ρ·G2`, `K = α·Q + ρ·U` and `D = ρ·W`, where `U` and `W` are hashed
//! from the ticket's number. Its 64 selected subkeys are masked, and add up to `K + B·D`: a
//! Boneh–Boyen signature on the digest `B`.

use alloc::vec::Vec;
use core::ops::Range;

use blstrs::{Bls12, G1Affine, G1Projective, G2Affine, G2Prepared, G2Projective, Scalar};
use group::ff::PrimeField;
use group::{CurveAffine, Group};
use pairing::{MillerLoopResult, MultiMillerLoop};
use zeroize::Zeroizing;

use super::issuer::{Construction, Lengths};
use super::{Error, Issuer};
use crate::hash::kdf;

const DST: &[u8] = b"PQSK-TICKET-V1-BLS12381G1_XMD:SHA-256_SSWU_RO_";
const G1_LEN: usize = 48;
const G2_LEN: usize = 96;
/// The digest has this many digits in base 4, and each selects one subkey.
const DIGITS: u8 = 64;

pub(super) struct Bilinear;

impl Construction for Bilinear {
    fn lengths(&self, _: u8) -> Lengths {
        Lengths {
            anchor: G2_LEN,
            aux: G2_LEN,
            rest: G2_LEN + 2 * G1_LEN,
            proof: G2_LEN + G1_LEN,
        }
    }

    fn check_anchor(&self, anchor: &[u8]) -> Result<(), Error> {
        g2(anchor).map(drop)
    }

    /// `K` signs the digest 0, and `K + D` the digest 1. Any secret will do, as the masks cancel.
    fn is_ticket(&self, issuer: &Issuer, number: u32, _: &[u8], rest: &[u8]) -> bool {
        let signs = |(aux, k, d)| {
            check(issuer, number, 0, aux, k).and_then(|()| check(issuer, number, 1, aux, k + d))
        };
        open(rest).and_then(signs).is_ok()
    }

    fn select(
        &self,
        _: &Issuer,
        _: u32,
        secret: &[u8],
        rest: &[u8],
        digest: u128,
    ) -> Result<Vec<u8>, Error> {
        // At digit `j`, `unmasked` is `K` less the masks so far, and `unit` is `4^j·D`.
        let (_, mut unmasked, mut unit) = open(rest)?;
        let mut selected = rest[..G2_LEN].to_vec();
        for j in 0..DIGITS {
            let mask = match j + 1 {
                DIGITS => unmasked,
                _ => G1Projective::generator() * *scalar(secret, "mask", &[j]),
            };
            let digit = digest >> (2 * j) & 3;
            let subkey = (0..digit).fold(mask, |sum, _| sum + unit);
            selected.extend(subkey.to_compressed());
            unmasked -= mask;
            unit = unit.double().double();
        }
        Ok(selected)
    }

    fn assemble(&self, selected: Vec<u8>) -> Result<Vec<u8>, Error> {
        let (aux, subkeys) = selected.split_at(G2_LEN);
        // The sum is checked when the statement is, so its terms need no subgroup check.
        let subkeys = subkeys
            .as_chunks()
            .0
            .iter()
            .map(G1Projective::from_compressed_unchecked);
        let sum = subkeys
            .map(|point| point.into_option())
            .sum::<Option<G1Projective>>();
        Ok([aux, &sum.ok_or(Error::Point)?.to_compressed()].concat())
    }

    fn verify(
        &self,
        issuer: &Issuer,
        number: u32,
        digest: u128,
        proof: &[u8],
    ) -> Result<(), Error> {
        let (aux, z) = proof.split_at(G2_LEN);
        check(issuer, number, digest, g2(aux)?, g1(z)?)
    }
}

/// `α·G2`.
pub(super) fn anchor(seed: &[u8; 32]) -> [u8; G2_LEN] {
    (G2Projective::generator() * *scalar(seed, "alpha", &[])).to_compressed()
}

/// `aux ‖ K ‖ D` of each ticket.
pub(super) fn rests(
    issuer: &Issuer,
    seed: &[u8; 32],
    numbers: Range<u32>,
) -> Vec<Zeroizing<Vec<u8>>> {
    let master = point(issuer, b"Q", &[]) * *scalar(seed, "alpha", &[]);
    let rest = |number: u32| {
        let rho = scalar(seed, "rho", &number.to_be_bytes());
        let (u, w) = bases(issuer, number);
        let aux = (G2Projective::generator() * *rho).to_compressed();
        let secret = Zeroizing::new([master + u * *rho, w * *rho].map(|p| p.to_compressed()));
        [&aux, secret.as_flattened()].concat().into()
    };
    numbers.map(rest).collect()
}

/// `aux`, `K` and `D`.
pub(super) fn open(rest: &[u8]) -> Result<(G2Affine, G1Projective, G1Projective), Error> {
    let (aux, points) = rest.split_at(G2_LEN);
    let (k, d) = points.split_at(G1_LEN);
    Ok((g2(aux)?, g1(k)?, g1(d)?))
}

/// Requires `e(z, G2) = e(Q, anchor)·e(U + B·W, aux)`, with one final exponentiation.
fn check(
    issuer: &Issuer,
    number: u32,
    digest: u128,
    aux: G2Affine,
    z: G1Projective,
) -> Result<(), Error> {
    let (u, w) = bases(issuer, number);
    let pairs = [
        (-z, G2Affine::generator()),
        (point(issuer, b"Q", &[]), g2(issuer.anchor())?),
        (u + w * Scalar::from_u128(digest), aux),
    ];
    let pairs = pairs.map(|(p, q)| (G1Affine::from(p), G2Prepared::from(q)));
    let product = Bls12::multi_miller_loop(&pairs.each_ref().map(|(p, q)| (p, q)));
    bool::from(product.final_exponentiation().is_identity())
        .then_some(())
        .ok_or(Error::Mismatch)
}

/// `U` and `W`. Each ticket has its own, so that what one reveals is useless under another number.
fn bases(issuer: &Issuer, number: u32) -> (G1Projective, G1Projective) {
    [b"H", b"W"]
        .map(|tag| point(issuer, tag, &number.to_be_bytes()))
        .into()
}

fn point(issuer: &Issuer, tag: &[u8], number: &[u8]) -> G1Projective {
    G1Projective::hash_to_curve(&[issuer.as_bytes(), tag, number].concat(), DST, &[])
}

fn scalar(key: &[u8], label: &str, input: &[u8]) -> Zeroizing<Scalar> {
    let wide = Zeroizing::new([0, 1].map(|half| *kdf(key, label, &[input, &[half]])));
    Zeroizing::new(Scalar::from_be_bytes_mod_order(wide.as_flattened()))
}

/// A point of the subgroup, other than infinity.
fn g1(bytes: &[u8]) -> Result<G1Projective, Error> {
    let point = G1Projective::from_compressed(&bytes.as_chunks().0[0]).into_option();
    point
        .filter(|point| !bool::from(point.is_identity()))
        .ok_or(Error::Point)
}

fn g2(bytes: &[u8]) -> Result<G2Affine, Error> {
    let point = G2Affine::from_compressed(&bytes.as_chunks().0[0]).into_option();
    point
        .filter(|point| !bool::from(point.is_identity()))
        .ok_or(Error::Point)
}
