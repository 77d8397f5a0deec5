//! What every room uses: the clock, randomness, bearer tokens and text.

pub(crate) mod clock;
pub(crate) mod random;
pub(crate) mod text;
mod token;
pub(crate) mod unicode;

pub use token::Token;
