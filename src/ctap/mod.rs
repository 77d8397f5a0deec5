//! The authenticator core of every pqsk board: OpenSK, extended with sd-MSS and ML-DSA-44.
//!
//! A board implements [`Board`] and [`Storage`], and hands both to an [`Authenticator`]:
//!
//! ```
//! use pqsk_ctap::{Authenticator, Board, Config, Fault, OpenError};
//!
//! fn plug_in<B: Board>(board: B, flash: B::Flash) -> Result<Fault, OpenError> {
//!     Ok(Authenticator::new(board, flash, Config::default())?.run())
//! }
//! ```
//!
//! OpenSK decides everything that CTAP decides: PINs, presence, extensions and which credential
//! answers. It takes a post-quantum credential for an ES256 one whose key cannot sign. This crate
//! edits each request on its way in, and puts the real public key or signature into the response
//! on its way out.

#![no_std]

extern crate alloc;

mod authenticator;
mod board;
mod cbor;
mod commands;
#[cfg(feature = "desktop")]
mod desktop;
mod env;
mod handle;
mod host;
mod signers;
mod snapshots;
mod software;
mod store;
#[cfg(feature = "testing")]
pub mod testing;
mod waiting;

pub use authenticator::{Authenticator, Config};
pub use board::{Action, Answer, Board, Event, Fault, Packet, Prompt};
#[cfg(feature = "desktop")]
pub use desktop::verification;
pub use opensk::api::crypto;
pub use snapshots::Snapshots;
pub use software::SoftwareCrypto;
pub use store::{Location, OpenError, relocate};
pub use wasefire_store::{Storage, StorageError, StorageIndex, StorageResult};

// For the desktop's client and socket, and no part of the interface.
#[doc(hidden)]
pub use {
    authenticator::MAX_MESSAGE_LEN,
    commands::{CHANNEL, VENDOR},
    env::MAX_ID_LEN,
    store::archive,
};
