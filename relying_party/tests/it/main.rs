//! The relying party, tested through its public interface.

mod accounts;
mod attestation;
mod captures;
mod checks;
mod key;
mod policy;
mod sd_mss;
mod site;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
mod stores;
mod users;
