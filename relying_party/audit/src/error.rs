//! Why the work stopped. No error holds a secret.

use std::io;
use std::path::PathBuf;

use pqsk_rp::store::StoreError;

use crate::Fault;

/// Why sealing, exporting or verifying failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)] // The messages describe the variants and their fields.
pub enum Error {
    /// The only error that says something of the log. After any other, nothing is known of it.
    #[error("{}: {}", .0.name(), .0)]
    Fault(Fault),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    File(#[from] pqsk_durable::Error),
    #[error("cannot {0}")]
    Io(&'static str, #[source] io::Error),
    #[error("{0} holds no sealing key; `pqsk admin audit init` makes one")]
    NoKey(PathBuf),
    #[error(
        "{0} already holds a sealing key; go on with `audit seal`, or pass --replace to end its log"
    )]
    HasKey(PathBuf),
    #[error(
        "the database already has a sealed log; export it, then pass --replace to start another"
    )]
    HasLog,
    #[error("the database has no sealed log; `pqsk admin audit init` starts one")]
    NoLog,
    #[error(
        "both copies of the key in {0} are damaged; export the log, then run `audit init --replace`"
    )]
    Damaged(PathBuf),
    #[error(
        "{what} has format {found}, and this release of pqsk reads only format 1: upgrade pqsk"
    )]
    Newer { what: String, found: u64 },
    #[error(
        "the database's newest seal is not this key's seal {0}. Either the key belongs to another \
         database, or one of them was restored or tampered with: run `audit verify`. To start a \
         new log, export this one and run `audit init --replace`"
    )]
    Diverged(u64),
    #[error(
        "the clock is {} ahead of {what}, and one seal dated too late would spoil the log. Mend \
         the clock or, if it is right, start the sealer with --accept-clock",
        crate::clock::span(*seconds)
    )]
    ClockAhead { seconds: u64, what: &'static str },
    #[error("a seal could not be signed: {0}")]
    Signing(String),
    #[error("line {line} of the export is not usable: {reason}")]
    Export { line: u64, reason: String },
    #[error(
        "the export holds seals and no events, so it shows nothing about them. Ask for a whole \
         export, or pass --seals-only to check the seals alone"
    )]
    NoEvents,
    #[error("the checkpoint is not usable: {0}")]
    Checkpoint(String),
}
