//! sd-MSS: a stateful hash-based signature of about 600 bytes, whose public key renews itself.
//!
//! A [`Signer`] is at a [`Position`]. The verifier's [`Record`] is the public key of one past
//! position, and its hint tells the signer which. Each signature carries what the verifier needs
//! to catch up, however many were lost on the way.
//!
//! ```
//! use pq_sig::{Cache, Device, Run, Saved, Signer, Suite, Tier};
//!
//! /// A real device keeps its state where a power cut cannot undo it.
//! struct Ram(Option<Saved>);
//!
//! impl Device for Ram {
//!     type Error = std::convert::Infallible;
//!     fn load(&mut self) -> Result<Option<Saved>, Self::Error> {
//!         Ok(self.0)
//!     }
//!     fn save(&mut self, saved: &Saved, _: &Cache) -> Result<(), Self::Error> {
//!         Ok(self.0 = Some(*saved))
//!     }
//!     fn run(&mut self) -> Run {
//!         Run::Endless // Nobody can put this state back. Of a file, that is not true.
//!     }
//!     fn random(&mut self, bytes: &mut [u8]) {
//!         rand::fill(bytes)
//!     }
//! }
//!
//! let mut device = Ram(None);
//! let mut signer = Signer::new(Suite::DEFAULT.params(), rand::random::<[u8; 32]>().into());
//! let record = signer.register(&mut device)?;
//!
//! let challenge = [7; 32];
//! let hint = record.hint(rand::random());
//! let signature = signer.sign(&mut device, Some(&hint), b"", &challenge)?;
//!
//! let verified = record.verify(&challenge, signature.as_bytes())?;
//! assert_eq!((verified.tier, signature.as_bytes().len()), (Tier::Shallow, 597));
//! // The renewed record no longer trusts the leaf that signed.
//! assert!(verified.record.verify(&challenge, signature.as_bytes()).is_err());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The crate is `no_std` with `alloc`, and does no I/O. Its layers, from the bottom: hash kernels,
//! WOTS+, sliding Merkle windows, and the schemes. It has not been audited.
#![no_std]

extern crate alloc;
#[cfg(any(test, feature = "std"))]
extern crate std;

mod address;
mod answer;
#[cfg(feature = "ant")]
pub mod ant;
#[cfg(feature = "channel")]
pub mod channel;
mod error;
// For the boards, and no part of the interface.
#[doc(hidden)]
pub mod es256;
#[cfg(feature = "forest")]
pub mod forest;
mod hash;
pub mod identity;
mod kernel;
mod leaves;
#[cfg(feature = "measure")]
#[doc(hidden)]
pub mod measure;
pub mod ml_dsa;
mod position;
#[cfg(any(test, feature = "measure"))]
mod ram;
mod reader;
mod sdmss;
mod slh_dsa;
mod storage;
pub mod ticket;
mod window;
mod wots;

pub use answer::{Marker, Tier};
pub use error::{ParseError, SignError, UnknownSuite, VerifyError};
#[cfg(feature = "engine")]
pub use kernel::engine::{Compress, Engine};
pub use position::{Epoch, Position, Reason};
pub use sdmss::cache::{Cache, Part};
pub use sdmss::device::{Device, Saved};
pub use sdmss::envelope;
#[cfg(feature = "std")]
pub use sdmss::estimate::Estimate;
pub use sdmss::hint::HINT_LEN;
pub use sdmss::lineage::{Lineage, Run};
pub use sdmss::params::{Params, Suite};
pub use sdmss::record::Record;
pub use sdmss::secrets::Seed;
pub use sdmss::signer::{Signature, Signer};
pub use sdmss::state::State;
pub use sdmss::verify::Verified;
pub use storage::Storage;
