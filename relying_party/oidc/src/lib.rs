//! The OpenID Connect provider of `pqsk serve`: the authorization code flow, and nothing else.
//!
//! [`Clients`] registers applications, and a [`Provider`] answers them. `docs/oidc-reference.md`
//! has the profile. Two rules carry its safety:
//!
//! - **Every code and token stands on a session**, which is looked up at each use. Whatever ends a
//!   session therefore ends them: signing out, a revoked key, a disabled account, a restored archive.
//! - **The database holds nothing that signs in.** Tokens and clients' secrets are there as digests,
//!   signing keys are sealed under a secret file, and a code is in it only once it is spent.

// Each module uses only those before it.
mod support;

mod error;

mod secret;

mod jws;

mod keys;

mod address;

mod clients;

mod claims;

mod grants;

mod provider;

mod http;

pub use clients::{Client, Clients, Issued, Settings};
pub use error::{Error, Result};
pub use jws::Algorithm;
pub use provider::Provider;
pub use secret::SecretFile;
