//! sd-MSS: a shallow window of leaves, a deep one under a root, and a backup behind both.
//!
//! `docs/protocol.md` is the specification, and the modules follow its sections.

mod backup;
pub(crate) mod cache;
pub(crate) mod device;
pub mod envelope;
#[cfg(feature = "std")]
pub(crate) mod estimate;
pub(crate) mod hint;
pub(crate) mod lineage;
mod one_time;
pub(crate) mod params;
pub(crate) mod record;
mod rules;
pub(crate) mod secrets;
pub(crate) mod signer;
pub(crate) mod state;
#[cfg(test)]
mod tests;
pub(crate) mod verify;
