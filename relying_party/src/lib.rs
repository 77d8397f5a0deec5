//! A WebAuthn relying party for sd-MSS security keys, ML-DSA and ordinary passkeys.
//!
//! A [`RelyingParty`] runs both ceremonies in two calls each. `start_*` gives a [`Challenge`] to
//! send to the browser, and `finish_*` takes what the browser sends back. All that lies between
//! the calls is in the [`Store`](store::Store), so any replica can finish what another began.
//!
//! ```
//! use pqsk_rp::{Config, Error, LoginResponse, Registrant, RelyingParty, store::MemoryStore};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Error> {
//! let rp = RelyingParty::new(Config::new(["https://example.com"])?, MemoryStore::new()).await?;
//!
//! // For `PublicKeyCredential.parseCreationOptionsFromJSON` in the browser.
//! let challenge = rp.start_registration(Registrant::named("alice")).await?;
//! assert_eq!(challenge.public_key["rp"]["id"], "example.com");
//! # Ok(()) }
//!
//! async fn finish(rp: &RelyingParty, ceremony: &str, response: &LoginResponse) -> String {
//!     match rp.finish_login(ceremony, response).await {
//!         Ok(user) => format!("{} signed in with {}", user.username, user.algorithm),
//!         // The key and the server were out of step, and one more touch brings them together.
//!         Err(Error::Retry(challenge)) => serde_json::to_string(&challenge).unwrap(),
//!         Err(error) => format!("{}: {error}", error.code()),
//!     }
//! }
//! ```
//!
//! An sd-MSS public key changes with every signature. A [`SignedIn`] exists only after the store
//! has committed the new one, so there is nothing for the caller to save, or to forget to save.
//!
//! A site that keeps its own users and sessions needs only [`pqsk_rp_core`], on which this is built.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlite`, `postgres` | `store::SqlStore` |
//! | `axum` | a router to mount in an application |
//! | `server` | all of these, and the server behind `pqsk serve` |

mod accounts;
mod audit;
mod ceremony;
mod challenge;
mod config;
mod database;
mod decoy;
mod error;
mod export;
mod format;
#[cfg(feature = "axum")]
pub mod http;
mod import;
mod index;
mod info;
mod lockout;
mod login;
mod login_token;
mod model;
mod party;
mod random;
mod registration;
#[cfg(feature = "server")]
pub mod server;
mod session;
pub mod store;
mod text;
mod tickets;
mod unicode;
mod upkeep;
mod users;
mod webauthn;

pub use accounts::{Accounts, Listing};
pub use audit::{Event, EventKind};
pub use challenge::Challenge;
pub use config::{Config, Policy};
pub use error::{Error, Result};
pub use import::ImportedCredential;
pub use info::{AccountInfo, CredentialInfo, Health, SignIn};
pub use login::SignedIn;
pub use party::RelyingParty;
pub use pq_sig::ticket::Issuer as TicketIssuer;
pub use pq_sig::{Reason, Suite, Tier};
pub use pqsk_rp_core::{
    Algorithm, Attachment, ClientHint, ConfigError, LoginRequest, Mediation, OnClone, PostQuantum,
    RegistrationRequest, Requirement,
};
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub use random::make_this_thread_predictable;
pub use registration::{Registered, Registrant};
pub use session::{Session, Token};
pub use webauthn::{LoginResponse, RegistrationResponse};
pub use webauthn_rs::prelude::{AttestationCaList, Url};
