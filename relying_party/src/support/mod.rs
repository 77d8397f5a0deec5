//! What every room uses: the clock, randomness, bearer tokens and text.

pub(crate) mod clock;
pub(crate) mod random;
mod token;
pub(crate) mod unicode;

pub(crate) use pqsk_rp_core::encoding as text;
pub use token::Token;
