//! The work that a request lets the key do while it waits for the touch.
//!
//! It starts only once OpenSK asks for the touch, which is after its checks of the PIN and of
//! credProtect. It has no way to the flash. A request that is refused, cancelled or timed out
//! drops it, which wipes the one-time key that a sign-in unfolds.

use alloc::boxed::Box;

use pq_sig::{HINT_LEN, Signer, State};

use crate::board::Board;
use crate::handle::RecordId;

pub(crate) enum Waiting {
    /// Generating the new credential's key.
    Registration(Box<Signer>),
    SignIn(ExpectedSignIn),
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
        }
    }
}
