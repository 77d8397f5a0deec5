//! What only the software key has room for. The feature `desktop` adds it.

mod ml_dsa;
mod prf;
pub mod verification;

pub(crate) use self::ml_dsa::Level;
pub(crate) use self::prf::Prf;
