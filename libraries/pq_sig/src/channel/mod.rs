//! An encrypted channel to a device that proves its [`identity`](crate::identity).
//!
//! The identity signs a batch of one-time ML-KEM keys, and each of those opens one channel, mixed
//! with a fresh P-256 exchange. `docs/channel.md` has the bytes and what they guarantee.
//!
//! | | host | key |
//! |---|---|---|
//! | [`Step::Hello`] | [`connect`] | [`Hello::parse`], a touch, [`SequentialBatch::take`], [`Hello::offer`] |
//! | [`Step::Finish`] | | [`Offered::finish`] |
//! | [`Step::Record`] | [`Channel::seal`], [`Channel::open`] | [`Channel::open`], [`Channel::seal`] |

mod batch;
mod device;
mod error;
mod host;
mod kem;
mod key;
#[cfg(feature = "measure")]
#[doc(hidden)]
pub mod measure;
mod record;
mod schedule;
#[cfg(test)]
mod tests;

pub use batch::{BatchSize, OneTimeKey, SequentialBatch};
pub use device::{Device, Slot};
pub use error::Error;
pub use host::{Seen, Trust, connect, connect_in_any_order};
pub use key::{Hello, Offered};
pub use record::Channel;

/// What a host's message is. A transport sends this number beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(u8)]
pub enum Step {
    /// Answered by the offer of a one-time key.
    Hello = 1,
    /// Answered by the proof of the identity.
    Finish = 2,
    /// Answered by a record.
    Record = 3,
}

impl Step {
    /// The step with this number.
    pub fn from_byte(byte: u8) -> Option<Self> {
        let steps = [Self::Hello, Self::Finish, Self::Record];
        steps.into_iter().find(|&step| step as u8 == byte)
    }
}
