//! WebAuthn's two ceremonies for sd-MSS security keys, ML-DSA and ordinary passkeys, without I/O.
//!
//! The site keeps its own users, tables and sessions, and passes in the time and the randomness.
//! `begin_*` gives a [`Ceremony`]: options for the browser, and a state for the site to keep on the
//! server until the answer comes. **Take each state out of its store once**, and only then finish.
//!
//! An sd-MSS public key changes with every signature, and the old one must never be trusted again.
//! So a valid signature gives a [`Change`], which becomes a [`SignedIn`] only in exchange for the
//! site's compare-and-swap.
//!
//! ```
//! use std::collections::HashMap;
//! use std::time::SystemTime;
//!
//! use pqsk_rp_core::{Credential, Error, LoginResponse, LoginState, RelyingParty, Verdict};
//!
//! fn finish(
//!     rp: &RelyingParty,
//!     table: &mut HashMap<Vec<u8>, Credential>,
//!     state: &LoginState,
//!     response: &LoginResponse,
//! ) -> Result<String, Error> {
//!     let assertion = rp.finish_login(state, response, SystemTime::now())?;
//!     let stored = table.get_mut(assertion.credential_id()).ok_or(Error::UnknownCredential)?;
//!     match assertion.verify(stored, rand::fill)? {
//!         // The key and the site were out of step. Keep `again.state`, and ask for one more touch.
//!         Verdict::Retry(again) => Ok(again.options.to_string()),
//!         Verdict::Valid(change) => {
//!             let signed_in = change.commit(|before, after| {
//!                 let unchanged = stored == before;
//!                 if unchanged {
//!                     stored.clone_from(after);
//!                 }
//!                 Ok::<_, Error>(unchanged)
//!             })?;
//!             Ok(format!("signed in with {}", signed_in.credential.algorithm))
//!         }
//!     }
//! }
//! ```
//!
//! Section numbers are those of WebAuthn Level 3. `pqsk-rp` adds accounts, sessions, stores and
//! routes to this crate.

mod algorithm;
mod attestation;
mod authenticator_data;
mod ceremony;
mod change;
mod client_data;
mod config;
mod cose;
mod credential;
mod decoy;
// Open to the crates that build on this one. It is no stable interface.
#[doc(hidden)]
pub mod encoding;
mod error;
mod evidence;
mod key;
mod login;
mod origin;
mod registration;
mod request;
mod response;
mod signals;
mod words;
mod x509;

pub use algorithm::Algorithm;
pub use attestation::ticket::Ticket;
pub use ceremony::{Ceremony, RelyingParty};
pub use change::{Change, SignedIn};
pub use config::{Config, Policy};
pub use credential::Credential;
pub use error::{ConfigError, Error, Result};
pub use evidence::Evidence;
#[cfg(feature = "host")]
pub use key::host::verify_on_host;
pub use login::{Assertion, LoginState, Verdict};
pub use origin::Origin;
pub use pq_sig::ticket::Issuer as TicketIssuer;
pub use pq_sig::{Marker, Reason, Suite, Tier};
pub use registration::{Admission, Registered, RegistrationState, User};
pub use request::{LoginRequest, RegistrationRequest};
pub use response::{LoginResponse, RegistrationResponse};
pub use words::{Attachment, ClientHint, Mediation, OnClone, PostQuantum, Requirement};
pub use x509::TrustAnchor;
