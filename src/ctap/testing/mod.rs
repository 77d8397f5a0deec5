//! A key in memory, for tests, simulations and fuzzing.
//!
//! Everything follows from a seed, and the clock moves only when it is moved or waited on.
//!
//! ```
//! use pq_sig::{Suite, Tier};
//! use pqsk_ctap::testing::{Registration, TestKey};
//!
//! let mut key = TestKey::new(1);
//! let mut credential = key.register(&Registration::of(Suite::DEFAULT))?;
//! key.replug()?;
//! assert_eq!(key.sign_in(&mut credential)?.tier, Tier::Shallow);
//! # Ok::<(), pqsk_ctap::testing::Error>(())
//! ```

mod board;
mod ceremony;
mod flash;
mod key;
mod pin;

pub use board::TestBoard;
pub use ceremony::{Assertion, Credential, Registration, SignIn, bytes, descriptor, field};
pub use flash::TestFlash;
pub use key::{Error, TestKey};
pub use pin::Token;
pub use sk_cbor;
