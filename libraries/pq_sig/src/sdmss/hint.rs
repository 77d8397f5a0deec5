//! How the verifier tells the key where it is (protocol, section 6).

use subtle::ConstantTimeEq;
use zeroize::{Zeroize, ZeroizeOnDrop};

use crate::hash::kdf;
use crate::position::{HINT_PROOF_LEN, HintProof, Position};
use crate::reader::Reader;

/// The length of a hint, which a relying party appends to a credential's base ID.
pub const HINT_LEN: usize = IV_LEN + 32;
pub(super) const HINT_KEY_LEN: usize = 16;
const IV_LEN: usize = 12;

/// Hides hints, which would tell anyone who types a user name how often that user signs in.
#[derive(Clone, Zeroize, ZeroizeOnDrop)]
pub(super) struct HintKey(pub(super) [u8; HINT_KEY_LEN]);

impl PartialEq for HintKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl HintKey {
    pub(super) fn mask(
        &self,
        iv: [u8; IV_LEN],
        position: Position,
        hint_proof: HintProof,
    ) -> [u8; HINT_LEN] {
        let mut hint = [0; HINT_LEN];
        hint[..IV_LEN].copy_from_slice(&iv);
        hint[IV_LEN..HINT_LEN - HINT_PROOF_LEN].copy_from_slice(&position.to_bytes());
        hint[HINT_LEN - HINT_PROOF_LEN..].copy_from_slice(&hint_proof.0);
        self.apply(hint)
    }

    /// What `hint` claims. Only its hint proof can show that the claim is true.
    pub(super) fn unmask(&self, hint: &[u8; HINT_LEN]) -> Option<(Position, HintProof)> {
        let plain = self.apply(*hint);
        let mut reader = Reader::new(&plain[IV_LEN..]);
        Some((
            Position::read(&mut reader).ok()?,
            HintProof(reader.array().ok()?),
        ))
    }

    fn apply(&self, mut hint: [u8; HINT_LEN]) -> [u8; HINT_LEN] {
        let (iv, body) = hint.split_at_mut(IV_LEN);
        for (byte, mask) in body.iter_mut().zip(*kdf(&self.0, "mask", &[iv])) {
            *byte ^= mask;
        }
        hint
    }
}
