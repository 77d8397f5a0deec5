//! What every room uses: the clock, randomness, queues, bearer tokens and text.

pub(crate) mod clock;
mod queues;
pub(crate) mod random;
mod token;
pub(crate) mod unicode;

pub(crate) use pqsk_rp_core::encoding as text;
pub(crate) use queues::Queues;
pub use token::Token;
