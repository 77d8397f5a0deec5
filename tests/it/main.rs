//! The authenticator core, driven through CTAPHID on the board in memory.

extern crate alloc; // For the CBOR macros.

mod archive;
mod capacity;
mod channel;
mod classical;
mod damage;
mod extensions;
mod format;
mod idle;
mod management;
mod power_cuts;
mod relocate;
mod sd_mss;
mod snapshots;
mod support;
#[cfg(feature = "tickets")]
mod tickets;
mod transport;
mod u2f;
mod waiting;
