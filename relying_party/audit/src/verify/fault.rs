//! What can be wrong with a log, in words for whoever must act on it.

use crate::clock::{date, span};

/// The first thing that is wrong with a log. Events are named by their keys in the store.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)] // The messages describe the variants and their fields.
pub enum Fault {
    #[error("there is no sealed log here: it was deleted, or this is another database")]
    NoLog,
    #[error(
        "this log's first key does not have that fingerprint. Check the fingerprint; if it is \
         right, and nobody ran `audit init --replace`, the whole log was replaced"
    )]
    OtherLog,
    #[error(
        "seal {0} is gone, so nothing after it can be trusted. If the sealer pruned it, pass a \
         --retention shorter than the sealer's; if not, compare with an earlier export"
    )]
    MissingSeal(u64),
    #[error(
        "seal {0} is not what the sealer signed, so nothing from there on can be trusted. Compare \
         with an earlier export"
    )]
    BadSeal(u64),
    #[error(
        "seal {seal} claims format {format}, and this release of pqsk reads only format 1. If the \
         sealer is newer, upgrade pqsk; if not, the seal was changed"
    )]
    NewerSeal { seal: u64, format: u8 },
    #[error(
        "seal {0} does not follow the one before it: someone who held the sealer's key has tried \
         to rewrite the log. Treat the sealer's host as taken"
    )]
    BrokenChain(u64),
    #[error(
        "seal {0} is dated before an earlier seal, which the sealer never does. Treat the \
         sealer's host as taken"
    )]
    Backdated(u64),
    #[error(
        "seal {seal} is dated {}, which is still to come. Check this machine's clock, and then \
         the sealer's", date(*seconds)
    )]
    Postdated { seal: u64, seconds: u64 },
    #[error(
        "the log differs at seal {0} from the one that the checkpoint saw, so there are two \
         histories. Someone has an old copy of the sealer's key: keep the checkpoint, and compare \
         with an earlier export"
    )]
    Fork(u64),
    #[error(
        "event {event} of {}, in seal {seal}, has been deleted. If it expired, pass a --retention \
         shorter than the server's --audit-retention; if not, look it up in an earlier export",
        date(*seconds)
    )]
    MissingEvent {
        event: String,
        seconds: u64,
        seal: u64,
    },
    #[error(
        "event {event} of {} was changed after seal {seal}. Look it up in an earlier export, and \
         find out who can write the database", date(*seconds)
    )]
    ChangedEvent {
        event: String,
        seconds: u64,
        seal: u64,
    },
    #[error(
        "event {event:?} claims to be later than its ID, so the server did not write it. Find out \
         who can write the database"
    )]
    MisdatedEvent { event: String },
    #[error(
        "the log ends at seal {newest}, but the checkpoint saw seal {checkpoint}: its end was cut \
         off, or the database was restored"
    )]
    Truncated { newest: u64, checkpoint: u64 },
    #[error(
        "the newest seal, {seal}, is {} old: the sealer is down, or the log's end was cut off. \
         For an old export, pass a --max-age that covers its age", span(*age)
    )]
    Stale { seal: u64, age: u64 },
    #[error(
        "event {event:?} is in no seal, though it should be by now: it was slipped into the \
         database, or kept from the sealer. Do not believe it"
    )]
    UnsealedEvent { event: String },
}

impl Fault {
    /// A name that will never change, such as `changed_event`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::NoLog | Self::MissingSeal(_) => "missing_seal",
            Self::BadSeal(_) | Self::NewerSeal { .. } => "bad_seal",
            Self::OtherLog | Self::BrokenChain(_) => "broken_chain",
            Self::Backdated(_) | Self::Postdated { .. } => "bad_time",
            Self::Fork(_) => "fork",
            Self::MissingEvent { .. } => "missing_event",
            Self::ChangedEvent { .. } | Self::MisdatedEvent { .. } => "changed_event",
            Self::Truncated { .. } => "truncated",
            Self::Stale { .. } => "stale",
            Self::UnsealedEvent { .. } => "unsealed_event",
        }
    }
}
