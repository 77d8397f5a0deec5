//! The backup tier, which signs a whole new public key (protocol, section 7).
//!
//! ```text
//! body = (0x80 | reason) ‖ u32 s ‖ u32 d ‖ E ‖ parent ‖ proof ‖ leaves ‖ root [‖ B(E)]
//! body ‖ the proof of either kind
//! ```

pub(super) mod hash;
pub(super) mod hybrid;

use alloc::vec::Vec;

use super::params::Params;
use super::state::State;
use crate::error::ParseError;
use crate::position::{Epoch, HINT_PROOF_LEN, HintProof, Position, Reason};
use crate::reader::Reader;
use crate::slh_dsa;

/// The first byte of a backup signature, less its reason.
pub(super) const HEAD: u8 = 0x80;
/// The reason of a renewal, for which [`Reason`] has no variant of its own.
const RENEWAL: u8 = 4;

/// What a backup signature announces.
pub(super) struct Body<'a> {
    pub(super) state: State,
    /// Whether the state's reason, [`Reason::StateLost`], stands for a renewal.
    pub(super) renewed: bool,
    pub(super) hint_proof: HintProof,
    pub(super) leaves: &'a [u8],
    pub(super) root: &'a [u8],
    /// The backup key of the announced epoch, if each epoch has its own.
    pub(super) next_key: Option<&'a [u8]>,
}

/// A well-formed backup signature, not yet checked.
pub(super) struct Backup<'a> {
    pub(super) body: Body<'a>,
    signed: &'a [u8],
    proof: &'a [u8],
}

pub(super) fn signature_len(params: Params) -> usize {
    let rest = match params.has_hash_backup() {
        true => slh_dsa::N + hash::SHAPE.signature_len(),
        false => hybrid::PROOF_LEN,
    };
    1 + 4 + 4 + 16 + 16 + HINT_PROOF_LEN + params.windows_len() + rest
}

impl Body<'_> {
    /// The signature up to its proof, with room for the rest.
    pub(super) fn encode(&self, params: Params) -> Vec<u8> {
        let position = self.state.position;
        let reason = match self.renewed {
            true => RENEWAL,
            false => Reason::code(self.state.reason),
        };
        let mut out = Vec::with_capacity(signature_len(params));
        out.push(HEAD + reason);
        out.extend(position.shallow.to_be_bytes());
        out.extend(position.deep.to_be_bytes());
        out.extend(position.epoch.0);
        out.extend(self.state.parent.0);
        out.extend(self.hint_proof.0);
        out.extend_from_slice(self.leaves);
        out.extend_from_slice(self.root);
        out.extend_from_slice(self.next_key.unwrap_or_default());
        out
    }
}

impl<'a> Backup<'a> {
    pub(super) fn parse(params: Params, signature: &'a [u8]) -> Result<Self, ParseError> {
        let mut reader = Reader::new(signature);
        let head = reader.byte()?;
        let undefined = ParseError::Undefined {
            field: "head",
            value: head,
        };
        let renewed = params.has_hash_backup() && head == HEAD + RENEWAL;
        let reason = match renewed {
            true => Some(Reason::StateLost),
            false => Reason::from_code(head ^ HEAD).map_err(|_| undefined)?,
        };
        reader.require_len(signature_len(params))?;
        let (shallow, deep) = (reader.counter()?, reader.counter()?);
        let position = Position {
            epoch: Epoch(reader.array()?),
            shallow,
            deep,
        };
        let body = Body {
            state: State {
                position,
                parent: Epoch(reader.array()?),
                reason,
                frozen: false,
            },
            renewed,
            hint_proof: HintProof(reader.array()?),
            leaves: reader.take(params.windows_len() - params.n())?,
            root: reader.take(params.n())?,
            next_key: (params.has_hash_backup().then(|| reader.take(slh_dsa::N))).transpose()?,
        };
        let (signed, proof) = signature.split_at(reader.offset());
        Ok(Self {
            body,
            signed,
            proof,
        })
    }

    /// Whether this signs `message` under the backup key that a verifier in `epoch` holds.
    pub(super) fn signs(
        &self,
        params: Params,
        epoch: Epoch,
        commitment: &[u8],
        message: [&[u8]; 2],
    ) -> bool {
        match params.has_hash_backup() {
            true => hash::verify(params, epoch, commitment, self.signed, message, self.proof),
            false => hybrid::verify(params, commitment, self.signed, message, self.proof),
        }
    }
}
