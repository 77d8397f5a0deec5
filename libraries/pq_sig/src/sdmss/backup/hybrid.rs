//! The backup key of version 1: ES256 and ML-DSA-44 together.
//!
//! ```text
//! proof = P-256 key ‖ ML-DSA key ‖ ES256 signature ‖ ML-DSA signature
//! ```

use alloc::vec::Vec;

use sha2::{Digest, Sha256};

use crate::hash::Node;
use crate::reader::Reader;
use crate::sdmss::params::Params;
use crate::sdmss::secrets::Seed;
use crate::{es256, ml_dsa};

pub(super) const PROOF_LEN: usize =
    P256_KEY_LEN + ml_dsa::PUBLIC_KEY_LEN + ES256_LEN + ml_dsa::SIGNATURE_LEN;
const P256_KEY_LEN: usize = 33;
const ES256_LEN: usize = 64;
const CONTEXT: &[u8] = b"sd-MSS v1";

/// The keys as a signer's first backup signature expanded them. A microcontroller keeps nothing.
#[derive(Default)]
pub(in crate::sdmss) struct Expanded(
    #[cfg(target_pointer_width = "64")]
    Option<alloc::boxed::Box<([u8; P256_KEY_LEN], ml_dsa::KeyPair)>>,
);

struct Proof<'a> {
    p256_key: &'a [u8],
    ml_dsa_key: &'a [u8; ml_dsa::PUBLIC_KEY_LEN],
    es256: &'a [u8],
    ml_dsa: &'a [u8; ml_dsa::SIGNATURE_LEN],
}

/// The hash of both public keys, which is all that the verifier keeps of them.
pub(in crate::sdmss) fn commitment(params: Params, seed: &Seed) -> Node {
    commit(
        params,
        &p256_public_key(seed),
        ml_dsa::KeyPair::new(&seed.ml_dsa_seed()).public_key(),
    )
}

/// Appends the proof to `out`, which holds the body. Both halves are hedged.
pub(in crate::sdmss) fn sign(
    params: Params,
    seed: &Seed,
    #[cfg_attr(not(target_pointer_width = "64"), expect(unused))] expanded: &mut Expanded,
    message: [&[u8]; 2],
    randomness: &[[u8; 32]; 2],
    out: &mut Vec<u8>,
) {
    #[cfg(target_pointer_width = "64")]
    let (p256_key, ml_dsa) = &**expanded.0.get_or_insert_with(|| {
        (
            p256_public_key(seed),
            ml_dsa::KeyPair::new(&seed.ml_dsa_seed()),
        )
            .into()
    });
    #[cfg(not(target_pointer_width = "64"))]
    let (p256_key, ml_dsa) = (
        &p256_public_key(seed),
        &ml_dsa::KeyPair::new(&seed.ml_dsa_seed()),
    );
    let signed = signed_bytes(&commit(params, p256_key, ml_dsa.public_key()), out, message);
    out.extend(p256_key);
    out.extend_from_slice(ml_dsa.public_key());
    out.extend(es256::sign(&seed.p256_key(), &signed, &randomness[0]).to_bytes());
    out.resize(out.len() + ml_dsa::SIGNATURE_LEN, 0);
    let last = out
        .last_chunk_mut()
        .expect("the ML-DSA signature comes last");
    ml_dsa.sign(&signed, CONTEXT, randomness[1], last);
}

/// Whether both halves of `proof` sign `body` and `message`, under the keys of `commitment`.
pub(super) fn verify(
    params: Params,
    commitment: &[u8],
    body: &[u8],
    message: [&[u8]; 2],
    proof: &[u8],
) -> bool {
    Proof::parse(proof).is_some_and(|proof| {
        *proof.commitment(params) == *commitment && proof.signs(commitment, body, message)
    })
}

/// Whether a whole `signature` is valid under the keys that it carries.
pub(in crate::sdmss) fn is_consistent(
    params: Params,
    signature: &[u8],
    message: [&[u8]; 2],
) -> bool {
    let (body, proof) = signature.split_at(signature.len() - PROOF_LEN);
    Proof::parse(proof).is_some_and(|proof| proof.signs(&proof.commitment(params), body, message))
}

impl<'a> Proof<'a> {
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader::new(bytes);
        Some(Self {
            p256_key: reader.take(P256_KEY_LEN).ok()?,
            ml_dsa_key: reader.borrow().ok()?,
            es256: reader.take(ES256_LEN).ok()?,
            ml_dsa: reader.borrow().ok()?,
        })
    }

    fn commitment(&self, params: Params) -> Node {
        commit(params, self.p256_key, self.ml_dsa_key)
    }

    fn signs(&self, commitment: &[u8], body: &[u8], message: [&[u8]; 2]) -> bool {
        let signed = signed_bytes(commitment, body, message);
        ml_dsa::verify(self.ml_dsa_key, &signed, CONTEXT, self.ml_dsa)
            && es256::verify(self.p256_key, &signed, self.es256)
    }
}

fn commit(params: Params, p256_key: &[u8], ml_dsa_key: &[u8]) -> Node {
    let hash = Sha256::new_with_prefix("sd-MSS v1 backup keys").chain_update(params.to_bytes());
    Node::new(
        &hash
            .chain_update(p256_key)
            .chain_update(ml_dsa_key)
            .finalize(),
    )
}

/// `MB`. It names both keys, so neither half means anything without the other.
fn signed_bytes(commitment: &[u8], body: &[u8], message: [&[u8]; 2]) -> Vec<u8> {
    let domain = Sha256::digest("sd-MSS v1 backup signature");
    [&domain[..], commitment, body, message[0], message[1]].concat()
}

fn p256_public_key(seed: &Seed) -> [u8; P256_KEY_LEN] {
    es256::public_key(&seed.p256_key(), true)
        .as_bytes()
        .try_into()
        .expect("a compressed point has 33 bytes")
}
