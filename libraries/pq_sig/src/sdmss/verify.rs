//! Verification: a pure function from one record to the next (protocol, section 8).

use super::backup::{self, Backup};
use super::one_time::OneTime;
use super::record::{Record, window};
use crate::answer::{Marker, Tier};
use crate::error::VerifyError;
use crate::hash::Node;
use crate::position::{HintProof, Position, Reason};

/// A valid signature. It counts only once `record` has replaced the old one, by compare-and-swap.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verified {
    /// The public key at the position that the key had after signing.
    pub record: Record,
    /// Which of the credential's keys signed.
    pub tier: Tier,
    /// The leaf that signed, unless the backup did.
    pub leaf: Option<u32>,
    /// The leaves of this epoch that the key spent on signatures which the verifier never saw.
    /// It is zero if the tier was [chosen](Self::chosen), though a renewal may hide any number.
    pub skipped: u64,
    /// Whether the key chose the backup tier, and lost answers did not force it there: it renewed
    /// its epoch, or stayed in it while one of the verifier's windows still had a leaf for it.
    pub chosen: bool,
    /// Whether a backup signature stayed in the epoch and its `s` did not rise. Two copies that
    /// take turns do that, but so does an honest key that does not count its backup signatures.
    pub repeated: bool,
    /// Set when the key has moved to a new epoch.
    pub new_epoch: Option<Reason>,
    /// Whether a lazy verifier may keep its old record, at the price of one loss.
    pub commit_optional: bool,
}

impl Record {
    /// Checks `signature` over `message`, which in WebAuthn is `authData ‖ clientDataHash`.
    ///
    /// A shallow or deep signature is checked without allocating.
    pub fn verify(&self, message: &[u8], signature: &[u8]) -> Result<Verified, VerifyError> {
        if let Some(marker) = Marker::from_signature(signature) {
            return Err(VerifyError::Marker(marker));
        }
        match signature.first() {
            Some(backup::HEAD..) if self.params.has_backup() => {
                self.verify_backup(message, &Backup::parse(self.params, signature)?)
            }
            _ => self.verify_one_time(
                message,
                &OneTime::parse(self.params, self.position, signature)?,
            ),
        }
    }

    fn verify_one_time(
        &self,
        message: &[u8],
        signature: &OneTime<'_>,
    ) -> Result<Verified, VerifyError> {
        let (params, said) = (self.params, &signature.announcement);
        let (shallow_spent, deep_spent) = self.distance_to(said.position)?;
        // A shallow signature must announce every leaf that the window has lost.
        let (tier, spent, reach) = match said.is_deep {
            false => (Tier::Shallow, shallow_spent, said.renewed()),
            true => (Tier::Deep, deep_spent, params.deep_leaves()),
        };
        if spent == 0 {
            return Err(VerifyError::Stale);
        }
        if spent > reach {
            return Err(VerifyError::OutsideWindow);
        }

        let n = params.n();
        let hasher = self.position.epoch.hasher(n);
        let leaf = said.signer(params).1.index;
        let recovered = signature.recover(params, &hasher, [message, &[]]);
        let (is_trusted, kept) = if said.is_deep {
            let tree = params.deep_window(self.position.deep);
            (
                tree.climb(&hasher, leaf, recovered, signature.path) == self.root,
                &[][..],
            )
        } else {
            let (used, unused) = self.shallow_window().split_at(spent as usize * n);
            let kept = self.shallow_window().len() - said.leaves.len();
            (used.ends_with(&recovered), &unused[..kept])
        };
        if !is_trusted {
            return Err(VerifyError::Mismatch(tier));
        }

        Ok(Verified {
            record: self.advanced(
                said.position,
                HintProof::of(said.randomiser),
                [kept, said.leaves],
                said.root,
            ),
            tier,
            leaf: Some(leaf),
            skipped: u64::from(shallow_spent) + u64::from(deep_spent) - 1,
            chosen: false,
            repeated: false,
            new_epoch: None,
            commit_optional: said.root.is_none(),
        })
    }

    fn verify_backup(
        &self,
        message: &[u8],
        signature: &Backup<'_>,
    ) -> Result<Verified, VerifyError> {
        let (params, said, epoch) = (self.params, &signature.body, self.position.epoch);
        let (state, position) = (said.state, said.state.position);
        let is_in_epoch = position.epoch == epoch;
        // An epoch's own backup key signs only to leave it.
        let ((shallow_spent, deep_spent), new_epoch) = if is_in_epoch && params.has_hash_backup() {
            return Err(VerifyError::Stale);
        } else if is_in_epoch {
            (self.distance_to(position)?, None)
        } else if state.parent == epoch && state.reason.is_some() {
            ((position.shallow, position.deep), state.reason)
        } else {
            return Err(VerifyError::UnrelatedEpoch);
        };
        if !signature.signs(params, epoch, &self.commitment, [message, &[]]) {
            return Err(VerifyError::Mismatch(Tier::Backup));
        }

        let is_forced =
            shallow_spent >= params.shallow_leaves() && deep_spent >= params.deep_leaves();
        let chosen = said.renewed || is_in_epoch && !is_forced;
        let spent = u64::from(shallow_spent) + u64::from(deep_spent);
        Ok(Verified {
            record: Self {
                commitment: said.next_key.map_or(self.commitment, Node::new),
                ..self.advanced(
                    position,
                    said.hint_proof,
                    [&[], said.leaves],
                    Some(said.root),
                )
            },
            tier: Tier::Backup,
            leaf: None,
            skipped: if chosen { 0 } else { spent },
            chosen,
            repeated: is_in_epoch && shallow_spent == 0,
            new_epoch: said.renewed.then_some(Reason::Renewal).or(new_epoch),
            commit_optional: false,
        })
    }

    /// The shallow and deep leaves from here to `position`. A record never moves back.
    fn distance_to(&self, position: Position) -> Result<(u32, u32), VerifyError> {
        let shallow = position.shallow.checked_sub(self.position.shallow);
        let deep = position.deep.checked_sub(self.position.deep);
        shallow.zip(deep).ok_or(VerifyError::Stale)
    }

    fn advanced(
        &self,
        position: Position,
        hint_proof: HintProof,
        [kept, announced]: [&[u8]; 2],
        root: Option<&[u8]>,
    ) -> Self {
        Self {
            position,
            hint_proof,
            hint_key: self.hint_key.clone(),
            leaves: window(kept, announced),
            root: root.map_or(self.root, Node::new),
            ..*self
        }
    }
}
