//! The work that a request lets the key do while it waits for the touch.
//!
//! It starts only once OpenSK asks for the touch, which is after its checks of the PIN and of
//! credProtect. It has no way to the flash. A request that is refused, cancelled or timed out
//! drops it, which wipes the one-time key that a sign-in unfolds, or its ML-DSA signature.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use pq_sig::ml_dsa::{KeyPair, SIGNATURE_LEN};
use pq_sig::{HINT_LEN, Signer, State};
use zeroize::Zeroizing;

use crate::board::Board;
use crate::handle::{Handle, RecordId};

pub(crate) enum Waiting {
    /// Generating the new credential's key.
    Registration(Box<Signer>),
    SignIn(ExpectedSignIn),
    MlDsa(MlDsaWork),
}

/// The sd-MSS credential that OpenSK is about to choose. `state` only says which leaves to work
/// on: what signs is the state in flash after the touch.
pub(crate) struct ExpectedSignIn {
    pub(crate) id: RecordId,
    pub(crate) signer: Box<Signer>,
    pub(crate) state: State,
    pub(crate) hint: Option<[u8; HINT_LEN]>,
}

impl Waiting {
    /// Does about one leaf's worth of work. Returns whether there was any.
    pub(crate) fn work(&mut self, board: &mut impl Board) -> bool {
        match self {
            Self::Registration(signer) => signer.prepare_registration(|bytes| board.random(bytes)),
            Self::SignIn(expected) => expected
                .signer
                .prepare_signature(&expected.state, expected.hint.as_ref()),
            Self::MlDsa(work) => work.advance(board),
        }
    }
}

/// An ML-DSA credential's keys, and then its signature of the message that is expected. Signing has
/// no state to spend, so only the signature's release needs the touch.
pub(crate) struct MlDsaWork {
    handle: Handle,
    expected: Option<Vec<u8>>,
    keys: Option<Box<KeyPair>>,
    signature: Option<Zeroizing<Vec<u8>>>,
}

impl MlDsaWork {
    pub(crate) fn new(handle: Handle, expected: Option<Vec<u8>>) -> Self {
        Self {
            handle,
            expected,
            keys: None,
            signature: None,
        }
    }

    pub(crate) fn public_key(&self) -> Option<Vec<u8>> {
        Some(self.keys.as_ref()?.public_key().to_vec())
    }

    /// The signature of `message`, unless the work was for another credential or never began.
    #[inline(never)]
    pub(crate) fn finish(
        mut self,
        handle: &Handle,
        message: &[u8],
        board: &mut impl Board,
    ) -> Option<Vec<u8>> {
        if self.keys.is_none() || self.handle.record_id() != handle.record_id() {
            return None;
        }
        if self.expected.as_deref() != Some(message) {
            (self.expected, self.signature) = (Some(message.to_vec()), None);
        }
        self.advance(board);
        self.signature.as_deref().cloned()
    }

    #[inline(never)]
    fn advance(&mut self, board: &mut impl Board) -> bool {
        match (&self.keys, &self.expected, &self.signature) {
            (None, ..) => self.keys = Some(expand(&self.handle)),
            (Some(keys), Some(message), None) => {
                let mut randomness = [0; 32];
                board.random(&mut randomness);
                let signature = self.signature.insert(vec![0; SIGNATURE_LEN].into());
                let out = signature.first_chunk_mut().expect("it has that length");
                keys.sign(message, &[], randomness, out);
            }
            _ => return false,
        }
        true
    }
}

/// The keys pass through this frame, which is gone before signing needs the stack.
#[inline(never)]
fn expand(handle: &Handle) -> Box<KeyPair> {
    Box::new(KeyPair::new(&handle.seed))
}
