//! The two ceremonies: the core's checks, joined to accounts and sessions in one commit.

mod begun;
mod decoy;
mod draft;
mod lockout;
mod login;
mod registration;
mod token;

pub(crate) use login::Logins;
pub use login::SignedIn;
pub(crate) use registration::Registrations;
pub use registration::{Registered, Registrant};
pub(crate) use token::Horizon;
