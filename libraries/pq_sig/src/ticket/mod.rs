//! Attestation by tickets: one-time signatures with secret key exposure (`docs/attestation.md`).
//!
//! An organisation [`issue`]s a [`Bundle`] of eight tickets to each of its keys. A key trades one
//! ticket for one statement, with [`attest`]. The site checks the statement against the public
//! [`Issuer`], and **must accept each ticket's number only once**.
//!
//! ```
//! use pq_sig::ticket::{self, Scheme};
//! use sha2::{Digest, Sha256};
//! use zeroize::Zeroizing;
//!
//! /// A real key keeps its tickets where a power cut cannot undo a deletion.
//! struct Ram(std::collections::BTreeMap<u32, Vec<u8>>);
//!
//! impl ticket::Device for Ram {
//!     type Error = std::convert::Infallible;
//!     fn lowest(&mut self) -> Result<Option<Zeroizing<Vec<u8>>>, Self::Error> {
//!         Ok(self.0.values().next().cloned().map(Zeroizing::new))
//!     }
//!     fn delete(&mut self, number: u32) -> Result<(), Self::Error> {
//!         Ok(drop(self.0.remove(&number)))
//!     }
//!     fn holds(&mut self, number: u32) -> Result<bool, Self::Error> {
//!         Ok(self.0.contains_key(&number))
//!     }
//! }
//!
//! let (issuer, bundles) = ticket::issue(Scheme::Hash, "example.com", 4, &rand::random())?;
//! let mut key = Ram(bundles[3].tickets().map(|(i, bytes)| (i, bytes.to_vec())).collect());
//!
//! // A message is `authData ‖ clientDataHash`, which starts with the hash of the RP ID.
//! let message = [&Sha256::digest("example.com")[..], b"and so on"].concat();
//! let statement = ticket::attest(&issuer, &mut key, &message)?;
//! assert_eq!(issuer.verify(&message, &statement)?, 24);
//! assert_eq!(key.0.len(), 7);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "bilinear")]
mod bilinear;
mod error;
mod issuer;
#[cfg(feature = "measure")]
#[doc(hidden)]
pub mod measure;
mod statement;
mod subsets;
#[cfg(test)]
mod tests;
mod vault;

pub use self::error::Error;
pub use self::issuer::{Issuer, Scheme};
pub use self::statement::{attest, claimed_issuer};
pub use self::vault::{Bundle, Device, issue};

/// Key number `k` gets the tickets from `8k` to `8k + 7`.
pub const TICKETS_PER_KEY: u32 = 8;

/// The most keys that one issuer serves.
pub const MAX_KEYS: u32 = 512;

/// The length of hash values, of `PK.seed` and of `R`.
const N: usize = 16;
