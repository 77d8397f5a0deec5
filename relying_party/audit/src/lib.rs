//! An audit trail that an intruder cannot rewrite. `docs/audit.md` is its specification.
//!
//! A [`Sealer`] signs the events of a relying party's [`Store`](pqsk_rp::store::Store) in batches,
//! and erases each one-time key as it signs. Whoever later takes the database and the sealer
//! cannot change, add or remove what was sealed before, without [`verify`] noticing.
//!
//! The relying party knows nothing of this crate. It only leaves an `unsealed` entry beside each
//! event, so a sealer that is down never stops a sign-in.

mod clock;
mod error;
mod export;
mod key;
mod seal;
mod sealer;
mod state;
#[cfg(test)]
mod tests;
mod trail;
mod verify;

pub use error::Error;
pub use export::export;
pub use key::{Fingerprint, Scheme};
pub use sealer::{Sealer, init};
pub use verify::{Check, Checkpoint, Fault, Progress, Report, verify, verify_export};

/// No seal expires sooner than this, whatever the retention. Whoever takes a key that is older could
/// pass all its seals off as expired, and a key lasts a week at most while its sealer runs.
const SEAL_LIFE: std::time::Duration = std::time::Duration::from_secs(30 * 24 * 60 * 60);
