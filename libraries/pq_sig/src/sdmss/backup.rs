//! The backup tier: ES256 and ML-DSA-44 together sign a whole new public key (protocol, section 7).
//!
//! ```text
//! body = (0x80 | reason) ‖ u32 s ‖ u32 d ‖ E ‖ parent ‖ ticket ‖ leaves ‖ root
//! body ‖ P-256 key ‖ ML-DSA key ‖ ES256 signature ‖ ML-DSA signature
//! ```

use alloc::vec::Vec;

use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{self, VerifyingKey};
use sha2::{Digest, Sha256};

use super::params::Params;
use super::secrets::Seed;
use super::state::State;
use crate::error::ParseError;
use crate::position::{Epoch, Position, Reason, TICKET_LEN, Ticket};
use crate::reader::Reader;
use crate::{es256, ml_dsa};

pub(super) const COMMITMENT_LEN: usize = 32;
/// The first byte of a backup signature, less its reason.
pub(super) const HEAD: u8 = 0x80;
const P256_KEY_LEN: usize = 33;
const ES256_LEN: usize = 64;
const CONTEXT: &[u8] = b"sd-MSS v1";

/// The hash of both public keys, which is all that the verifier keeps of them.
pub(super) type Commitment = [u8; COMMITMENT_LEN];

/// A well-formed backup signature, not yet checked.
pub(super) struct Backup<'a> {
    pub(super) state: State,
    pub(super) ticket: Ticket,
    pub(super) leaves: &'a [u8],
    pub(super) root: &'a [u8],
    body: &'a [u8],
    p256_key: &'a [u8],
    ml_dsa_key: &'a [u8; ml_dsa::PUBLIC_KEY_LEN],
    es256: &'a [u8],
    ml_dsa: &'a [u8; ml_dsa::SIGNATURE_LEN],
}

pub(super) fn signature_len(params: Params) -> usize {
    body_len(params) + P256_KEY_LEN + ml_dsa::PUBLIC_KEY_LEN + ES256_LEN + ml_dsa::SIGNATURE_LEN
}

pub(super) fn commitment(params: Params, seed: &Seed) -> Commitment {
    commit(
        params,
        &p256_public_key(seed),
        ml_dsa::KeyPair::new(&seed.ml_dsa_seed()).public_key(),
    )
}

/// Signs `message` and `announced`: the ticket, leaves and root at `state`. Both halves are hedged.
pub(super) fn sign(
    params: Params,
    seed: &Seed,
    state: &State,
    announced: [&[u8]; 3],
    message: [&[u8]; 2],
    randomness: &[[u8; 32]; 2],
) -> Vec<u8> {
    let position = state.position;
    let mut out = Vec::with_capacity(signature_len(params));
    out.push(HEAD + Reason::code(state.reason));
    out.extend(position.shallow.to_be_bytes());
    out.extend(position.deep.to_be_bytes());
    out.extend(position.epoch.0);
    out.extend(state.parent.0);
    announced
        .iter()
        .for_each(|part| out.extend_from_slice(part));

    let p256_key = p256_public_key(seed);
    let ml_dsa = ml_dsa::KeyPair::new(&seed.ml_dsa_seed());
    let signed = signed_bytes(
        &commit(params, &p256_key, ml_dsa.public_key()),
        &out,
        message,
    );
    out.extend(p256_key);
    out.extend_from_slice(ml_dsa.public_key());
    out.extend(es256::sign(&seed.p256_key(), &signed, &randomness[0]).to_bytes());
    out.resize(signature_len(params), 0);
    let last = out
        .last_chunk_mut()
        .expect("the ML-DSA signature comes last");
    ml_dsa.sign(&signed, CONTEXT, randomness[1], last);
    out
}

impl<'a> Backup<'a> {
    pub(super) fn parse(params: Params, signature: &'a [u8]) -> Result<Self, ParseError> {
        let mut reader = Reader::new(signature);
        let head = reader.byte()?;
        let undefined = ParseError::Undefined {
            field: "head",
            value: head,
        };
        let reason = Reason::from_code(head ^ HEAD).map_err(|_| undefined)?;
        reader.require_len(signature_len(params))?;
        let (shallow, deep) = (reader.counter()?, reader.counter()?);
        let position = Position {
            epoch: Epoch(reader.array()?),
            shallow,
            deep,
        };
        Ok(Self {
            state: State {
                position,
                parent: Epoch(reader.array()?),
                reason,
                frozen: false,
            },
            ticket: Ticket(reader.array()?),
            leaves: reader.take(params.windows_len() - params.n())?,
            root: reader.take(params.n())?,
            body: &signature[..body_len(params)],
            p256_key: reader.take(P256_KEY_LEN)?,
            ml_dsa_key: reader.borrow()?,
            es256: reader.take(ES256_LEN)?,
            ml_dsa: reader.borrow()?,
        })
    }

    /// The commitment to the keys that this signature carries.
    pub(super) fn commitment(&self, params: Params) -> Commitment {
        commit(params, self.p256_key, self.ml_dsa_key)
    }

    /// Whether both halves sign `message` under the keys that this signature carries.
    pub(super) fn signs(&self, commitment: &Commitment, message: [&[u8]; 2]) -> bool {
        let signed = signed_bytes(commitment, self.body, message);
        let es256 = || {
            let signature = ecdsa::Signature::from_slice(self.es256)?;
            VerifyingKey::from_sec1_bytes(self.p256_key)?.verify(&signed, &signature)
        };
        ml_dsa::verify(self.ml_dsa_key, &signed, CONTEXT, self.ml_dsa) && es256().is_ok()
    }
}

fn body_len(params: Params) -> usize {
    1 + 4 + 4 + 16 + 16 + TICKET_LEN + params.windows_len()
}

fn commit(params: Params, p256_key: &[u8], ml_dsa_key: &[u8]) -> Commitment {
    let hash = Sha256::new_with_prefix("sd-MSS v1 backup keys").chain_update(params.to_bytes());
    hash.chain_update(p256_key)
        .chain_update(ml_dsa_key)
        .finalize()
        .into()
}

/// `MB`. It names both keys, so neither half means anything without the other.
fn signed_bytes(commitment: &Commitment, body: &[u8], message: [&[u8]; 2]) -> Vec<u8> {
    let domain = Sha256::digest("sd-MSS v1 backup signature");
    [&domain[..], commitment, body, message[0], message[1]].concat()
}

fn p256_public_key(seed: &Seed) -> [u8; P256_KEY_LEN] {
    es256::public_key(&seed.p256_key(), true)
        .as_bytes()
        .try_into()
        .expect("a compressed point has 33 bytes")
}
