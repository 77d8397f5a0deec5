//! The pqsk software key.
//!
//! The key is the authenticator core with a file for flash ([`Store`]), a socket or UHID for USB,
//! and a prompt for the button ([`Touch`]). A [`pqsk_client::Client`] is the other end of the cable.
//!
//! ```
//! use pqsk_desktop::{Key, Options, Store, Touch};
//! use pqsk_client::Client;
//!
//! let dir = tempfile::tempdir()?;
//! let store = Store::new(dir.path().join("store"));
//! let socket = dir.path().join("key.sock");
//! let _key = Key::start(Options::new(store).socket(&socket).touch(Touch::Auto))?;
//!
//! assert!(!Client::socket(&socket)?.info()?.pin.set);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod board;
mod bus;
mod control;
mod error;
mod key;
mod polkit;
mod store;
mod text;
mod touch;

pub use error::Error;
pub use key::{Key, Options, Plug};
pub use polkit::check_polkit;
pub use pqsk_ctap::Snapshots;
pub use pqsk_ctap::archive::Irreplaceable;
pub use pqsk_ctap::verification::Verification;
pub use store::{Archive, Store};
pub use text::printable;
pub use touch::{Touch, error_dialog, has_dialogs, has_terminal, is_unattended, passphrase_dialog};
