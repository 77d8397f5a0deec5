//! Which key signs: the table in section 7 of the protocol, as a pure function.
//!
//! `assurance/proof` proves the guarantees of a model of this table, and a test holds the two equal.

use super::device::Saved;
use super::lineage::{Lineage, Run};
use super::params::Params;
use crate::answer::Marker;
use crate::position::{Epoch, Position, Reason};

/// A stale state renews without a hint only while fewer epochs than this are unconfirmed. Each such
/// renewal may go unseen, and the verifier's epoch must stay among those that the key remembers.
const UNHINTED_RENEWALS: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Answer with a marker, and change nothing.
    Refuse(Marker),
    /// The state cannot be trusted and there is no backup: stop for good.
    Freeze(Saved),
    /// Spend the next leaf of a tier.
    Spend(Saved, Leaf),
    /// Announce the current position under a backup key.
    Backup(Saved),
    /// Pass the next shallow leaf unused, and announce that under the backup key. The verifier can
    /// then tell two copies of the state apart, as it could by a leaf.
    Skip(Saved),
    /// Start afresh, and announce that under a backup key.
    NewEpoch {
        parent: Epoch,
        reason: Reason,
        lineage: Lineage,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Leaf {
    /// Announce the newest `renewed` shallow leaves, and perhaps the deep root.
    Shallow { renewed: u32, with_root: bool },
    /// Prove the leaf under the root of the deep window that starts at `window`.
    Deep { window: u32 },
}

/// `hint` is the verifier's position, if its proof was right.
pub(super) fn decide(
    params: Params,
    run: Run,
    saved: Option<Saved>,
    hint: Option<Position>,
) -> Action {
    let renews = params.has_hash_backup();
    let if_backup = |action, otherwise| match params.has_backup() {
        true => action,
        false => otherwise,
    };
    let retired = Action::Refuse(Marker::Retired);
    let needs_hint = if_backup(Action::Refuse(Marker::NeedsHint), retired);

    // Only version 2 remembers the epochs that it has left.
    let child = |lineage: Lineage, left, renewed| match renews {
        true => lineage.child(run, left, renewed),
        false => Lineage::first(run),
    };

    // A pure suite has nothing but leaves, so it waits unchanged for a run that vouches for them.
    let Some(mut saved) = saved.filter(|_| params.has_backup() || run != Run::Never) else {
        // Rows 2 and 4: only a hint can say which epoch to leave.
        return hint.map_or(needs_hint, |Position { epoch, .. }| {
            let new_epoch = Action::NewEpoch {
                parent: epoch,
                reason: Reason::StateLost,
                lineage: child(Lineage::default(), epoch, false),
            };
            if_backup(new_epoch, retired)
        });
    };
    let (state, key) = (saved.state, saved.state.position);
    let is_stale = params.has_backup() && (run == Run::Never || !saved.lineage.is_of(run));
    // A leaf of an epoch that no run answers for may have signed twice, and must not stay trusted.
    let is_unclaimed = is_stale && !renews && saved.lineage.is_of(Run::Endless);
    let skips = is_stale && !renews && !is_unclaimed;
    if hint.is_some_and(|hint| hint.epoch == key.epoch) {
        saved.lineage.unconfirmed = 0;
    }
    let leave = |parent, reason, renewed| Action::NewEpoch {
        parent,
        reason,
        lineage: child(saved.lineage, key.epoch, renewed),
    };
    let renew = |parent| leave(parent, Reason::StateLost, true);
    let shallow = |renewed, with_root| Action::Spend(saved, Leaf::Shallow { renewed, with_root });

    if state.frozen {
        return retired; // Row 1: stopped for good.
    }
    let Some(hint) = hint else {
        return if !is_stale {
            shallow(params.shallow_leaves(), true) // Row 3: tell any verifier all that it may lack.
        } else if skips {
            Action::Skip(saved) // Row 3a: any verifier in this epoch, or its parent, can follow.
        } else if is_unclaimed || saved.lineage.unconfirmed < UNHINTED_RENEWALS {
            renew(key.epoch) // Row 2a: the verifier is most likely in this epoch.
        } else {
            needs_hint // Row 2: it has guessed often enough, so ask where the verifier is.
        };
    };

    let freeze = Action::Freeze(Saved {
        state: state.frozen(),
        ..saved
    });
    let warn = |reason| if_backup(leave(hint.epoch, reason, false), freeze);
    if hint.epoch != key.epoch {
        return if hint.epoch == state.parent {
            // Row 5: it missed the change of epoch.
            match (skips, is_unclaimed) {
                (true, _) => Action::Skip(saved),
                (_, true) => renew(hint.epoch),
                _ => if_backup(Action::Backup(saved), freeze),
            }
        } else if renews && saved.lineage.has_left(hint.epoch) {
            renew(hint.epoch) // Row 5a: an old tab, or a verifier that missed several changes.
        } else {
            warn(Reason::ForeignEpoch) // Row 6: this key knows nothing of that epoch.
        };
    }
    if hint.shallow > key.shallow || hint.deep > key.deep {
        return warn(Reason::VerifierAhead); // Row 7: it has seen leaves that this key never spent.
    }

    let (shallow_lost, deep_lost) = (key.shallow - hint.shallow, key.deep - hint.deep);
    if skips {
        Action::Skip(saved) // Row 7b: no leaf may sign, and the backup key outlives epochs.
    } else if is_stale {
        renew(hint.epoch) // Row 7a: an earlier run may have spent more leaves than were saved.
    } else if shallow_lost < params.shallow_leaves() {
        shallow(shallow_lost + 1, deep_lost != 0) // Row 8: it still holds the next shallow leaf.
    } else if deep_lost < params.deep_leaves() {
        Action::Spend(saved, Leaf::Deep { window: hint.deep }) // Row 9: its root covers the next.
    } else if renews {
        renew(key.epoch) // Row 10: both windows are used up.
    } else {
        if_backup(Action::Backup(saved), Action::Refuse(Marker::Exhausted))
    }
}
