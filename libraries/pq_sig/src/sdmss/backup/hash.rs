//! The backup key of version 2: each epoch has a small SLH-DSA key, which signs for the next.
//!
//! A key is used only to leave its epoch, so it needs a budget for lost answers, and none for the
//! credential's life. That is why so small a shape is enough.

use alloc::vec::Vec;

use sha2::{Digest, Sha256};

use crate::error::SignError;
use crate::hash::{Node, kdf};
use crate::leaves::Effort;
use crate::position::Epoch;
use crate::sdmss::params::Params;
use crate::sdmss::secrets::Seed;
use crate::slh_dsa::{Message, N, SecretKey, Shape, Signer};

pub(in crate::sdmss) const SHAPE: Shape = Shape {
    layers: 4,
    height: 3,
    fors_trees: 20,
    fors_height: 8,
};
const CONTEXT: &[u8] = b"sd-MSS v2";

/// The backup key of one epoch.
pub(in crate::sdmss) struct Key {
    secret: SecretKey,
    effort: Effort,
}

impl Key {
    pub(in crate::sdmss) fn new<E>(
        seed: &Seed,
        epoch: Epoch,
        effort: Effort,
    ) -> Result<Self, SignError<E>> {
        // Without the feature, the code that signs is unreachable and takes no flash.
        if !cfg!(feature = "hash-suite") {
            return Err(SignError::Unsupported);
        }
        let secret = effort.checked(|| {
            let secrets = kdf(&seed.0, "slh", &[&epoch.0]);
            SecretKey {
                seed: secrets.as_chunks().0[0],
                prf: secrets.as_chunks().0[1],
                public_seed: public_seed(epoch),
            }
        })?;
        Ok(Self { secret, effort })
    }

    /// `B(E)`.
    pub(in crate::sdmss) fn root<E>(
        &self,
        progress: &mut dyn FnMut() -> Result<(), E>,
    ) -> Result<Node, SignError<E>> {
        Signer::new(SHAPE, &self.secret, self.effort, progress).root()
    }

    /// Appends the signature of `parts`, which [`signed_parts`] gives.
    pub(in crate::sdmss) fn sign<E>(
        &self,
        parts: &[&[u8]],
        randomness: &[u8; N],
        progress: &mut dyn FnMut() -> Result<(), E>,
        out: &mut Vec<u8>,
    ) -> Result<(), SignError<E>> {
        let context = CONTEXT;
        let mut signer = Signer::new(SHAPE, &self.secret, self.effort, progress);
        signer.sign(Message { context, parts }, randomness, out)
    }
}

pub(in crate::sdmss) fn signed_parts<'a>(
    params: &'a [u8; 6],
    body: &'a [u8],
    message: [&'a [u8]; 2],
) -> [&'a [u8]; 4] {
    [params, body, message[0], message[1]]
}

/// Whether `proof` signs `body` and `message` under `root`, which is `B(epoch)`.
pub(super) fn verify(
    params: Params,
    epoch: Epoch,
    root: &[u8],
    body: &[u8],
    message: [&[u8]; 2],
    proof: &[u8],
) -> bool {
    let params = params.to_bytes();
    let message = Message {
        context: CONTEXT,
        parts: &signed_parts(&params, body, message),
    };
    SHAPE.verify(&public_seed(epoch), root, message, proof)
}

/// `PK.seed`. It is not the windows', so the two never hash at the same address.
fn public_seed(epoch: Epoch) -> [u8; N] {
    let hash = Sha256::new_with_prefix("sd-MSS v2 backup seed").chain_update(epoch.0);
    hash.finalize().as_chunks().0[0]
}
