//! Which key signs: the table in section 7 of the protocol, as a pure function.
//!
//! `assurance/proof` proves the guarantees of a model of this table, and a test holds the two equal.

use super::lineage::{Lineage, Run};
use super::params::Params;
use super::state::State;
use crate::answer::Marker;
use crate::position::{Epoch, Position, Reason};

/// A stale state renews without a hint only while fewer epochs than this are unconfirmed. Each such
/// renewal may go unseen, and the verifier's epoch must stay among those that the key remembers.
const UNHINTED_RENEWALS: u8 = 8;

/// What a device holds of a credential. Only version 2 has use for the lineage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Saved {
    pub(super) state: State,
    pub(super) lineage: Lineage,
}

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

    // Version 1 cannot renew an epoch, so there a stale state counts as missing.
    let Some(mut saved) = saved.filter(|_| renews || run != Run::Never) else {
        // Rows 2 and 4: only a hint can say which epoch to leave.
        return hint.map_or(needs_hint, |Position { epoch, .. }| {
            let new_epoch = Action::NewEpoch {
                parent: epoch,
                reason: Reason::StateLost,
                lineage: Lineage::default().child(run, epoch, false),
            };
            if_backup(new_epoch, retired)
        });
    };
    let (state, key) = (saved.state, saved.state.position);
    let is_stale = renews && (run == Run::Never || !saved.lineage.is_of(run));
    if hint.is_some_and(|hint| hint.epoch == key.epoch) {
        saved.lineage.unconfirmed = 0;
    }
    let leave = |parent, reason, renewed| Action::NewEpoch {
        parent,
        reason,
        lineage: saved.lineage.child(run, key.epoch, renewed),
    };
    let renew = |parent| leave(parent, Reason::StateLost, true);
    let shallow = |renewed, with_root| Action::Spend(saved, Leaf::Shallow { renewed, with_root });

    if state.frozen {
        return retired; // Row 1: stopped for good.
    }
    let Some(hint) = hint else {
        return if !is_stale {
            shallow(params.shallow_leaves(), true) // Row 3: tell any verifier all that it may lack.
        } else if saved.lineage.unconfirmed < UNHINTED_RENEWALS {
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
            if_backup(Action::Backup(saved), freeze) // Row 5: it missed the change of epoch.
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
    if is_stale {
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
