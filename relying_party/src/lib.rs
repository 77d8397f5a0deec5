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
//! rp.accounts().create("alice").await?;
//! let link = rp.accounts().create_enrolment("alice", std::time::Duration::from_secs(3600)).await?;
//!
//! // For `PublicKeyCredential.parseCreationOptionsFromJSON` in the browser.
//! let challenge = rp.start_registration(Registrant::enrolment(link.as_str())).await?;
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
//! | `server` | those three, and the server behind `pqsk serve` |
//! | `webauthn-rs` | `ImportedCredential::from_passkey`, to import that library's passkeys |

// The rooms, from the lowest up. Each uses only those before it, as `tests/it/rooms.rs` checks.
mod support;

pub mod store;

mod error;

mod config;

// Open to the crates of `pqsk serve` that stand above this one. It is no stable interface.
#[doc(hidden)]
pub mod database;

mod accounts;

mod sessions;

mod ceremonies;

mod party;

#[cfg(feature = "axum")]
pub mod http;

#[cfg(feature = "server")]
pub mod server;

#[cfg(feature = "sqlite")]
pub use accounts::Restored;
pub use accounts::{
    AccountChange, AccountInfo, Accounts, Actor, CredentialInfo, Event, EventKind, Health,
    ImportedCredential, Listing, SignIn, group_name,
};
pub use ceremonies::{Registered, Registrant, SignedIn};
pub use config::{Config, Policy};
pub use error::{Challenge, Error, Result};
pub use party::RelyingParty;
pub use pqsk_rp_core::{
    Algorithm, Attachment, ClientHint, ConfigError, Error as CoreError, Evidence, LoginRequest,
    LoginResponse, Mediation, OnClone, PostQuantum, Reason, RegistrationRequest,
    RegistrationResponse, Requirement, Suite, TicketIssuer, Tier, TrustAnchor,
};
pub use sessions::Session;
pub use support::Token;
#[doc(hidden)]
pub use support::clock::now;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub use support::random::make_this_thread_predictable;
pub use url::Url;
