//! ANT, ANT-FS and MT-ANT: lattice signatures whose signer never computes a public key.
//!
//! After Behnia and Yavuz, "Towards Practical Post-quantum Signatures for Resource-Limited Internet
//! of Things", with repairs: as printed, the public key gives away the secret. **Nobody has reviewed
//! these parameters.** `docs/ant.md` has the bytes and the argument.
//!
//! The signer holds three secret shares, and signs once in each *period* with their sum. Three
//! [`KeyServer`]s hold one share each, and a verifier adds up their parts of that period's key.
//! [`tree`] (MT-ANT) puts those keys under one root, so that it need not trust the servers.
//!
//! ```
//! use pq_sig::ant::{self, OneTimeKey, Scheme};
//! # use zeroize::Zeroizing;
//! # struct Flash(Option<Vec<u8>>);
//! # impl pq_sig::Storage for Flash {
//! #     type Error = std::convert::Infallible;
//! #     fn load(&mut self) -> Result<Option<Zeroizing<Vec<u8>>>, Self::Error> {
//! #         Ok(self.0.clone().map(Zeroizing::new))
//! #     }
//! #     fn save(&mut self, state: &[u8]) -> Result<(), Self::Error> {
//! #         Ok(self.0 = Some(state.to_vec()))
//! #     }
//! # }
//! # let mut flash = Flash(None);
//!
//! let (public_seed, servers) = ant::generate(&mut flash, Scheme::AntFs, &rand::random())?;
//! let signature = ant::sign(&mut flash, b"an entry")?;
//!
//! let period = ant::period(&signature).unwrap();
//! let [a, b, c] = servers.map(|server| server.part(period).unwrap());
//! let key = OneTimeKey::from_parts(period, [&a, &b, &c])?;
//! assert!(key.verify(&public_seed, b"an entry", &signature));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "measure")]
#[doc(hidden)]
pub mod measure;
mod one_time;
mod ring;
mod shares;
#[cfg(test)]
mod tests;
pub mod tree;

use alloc::vec::Vec;

pub use one_time::OneTimeKey;
pub use shares::KeyServer;

use crate::error::SignError;
use crate::identity::N;
use crate::storage::{self, Storage};
use shares::Shares;

/// The length of a [`OneTimeKey`], and of a server's part of one.
pub const KEY_LEN: usize = 2 * 14 * ring::DEGREE / 8;
/// The length of a signature: `u32 period ‖ R ‖ z2`.
pub const SIGNATURE_LEN: usize = 4 + N + 11 * ring::DEGREE / 8;

/// `PK.seed`, which every verifier needs.
pub type PublicSeed = [u8; N];

/// How a period's secrets come from the shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// By the period's number. Whoever steals the signer's state can sign for every period.
    Ant,
    /// From a ratchet, so that a stolen state cannot sign for the periods before it.
    AntFs,
}

/// Makes a key from a fresh `seed`, in place of whatever `storage` holds. Erase the seed afterwards,
/// and never use it twice: it would start again at period 0.
pub fn generate<S: Storage>(
    storage: &mut S,
    scheme: Scheme,
    seed: &[u8; 32],
) -> Result<(PublicSeed, [KeyServer; 3]), SignError<S::Error>> {
    let shares = Shares::new(scheme, seed);
    storage::save(storage, Shares::<3>::LEN, |out| shares.write(out))?;
    Ok((shares.seed, shares.servers()))
}

/// Signs in the next period, which is spent in `storage` before it signs.
pub fn sign<S: Storage>(storage: &mut S, message: &[u8]) -> Result<Vec<u8>, SignError<S::Error>> {
    let shares = storage::load(storage, |mut reader| {
        let shares = Shares::<3>::read(&mut reader)?;
        reader.finish().map(|()| shares)
    });
    let mut shares = shares?.ok_or(SignError::NoKey)?;
    let (period, once) = shares.draw().ok_or(SignError::UsedUp)?;
    storage::save(storage, Shares::<3>::LEN, |out| shares.write(out))?;
    Ok(one_time::sign(&shares.seed, period, &once, message))
}

/// The period that a signature names, which is the one to ask the key servers for.
pub fn period(signature: &[u8]) -> Option<u32> {
    signature.first_chunk().copied().map(u32::from_be_bytes)
}
