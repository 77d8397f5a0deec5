//! The relying party, tested through its public interface.

mod accounts;
#[cfg(feature = "sqlite")]
mod archives;
mod attestation;
mod certificates;
mod checks;
mod faulty;
mod key;
mod level3;
mod own_table;
mod passkeys;
mod pki;
mod platforms;
mod policy;
mod rooms;
mod sd_mss;
mod site;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
mod stores;
mod team;
mod tickets;
mod tokens;
mod users;
