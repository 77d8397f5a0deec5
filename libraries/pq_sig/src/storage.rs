//! Durable storage for a key that keeps its whole state in one value.
//!
//! The value is `checksum ‖ version ‖ body`. Every later version must keep that frame.

use alloc::vec::Vec;

use sha2::Digest;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use crate::error::{ParseError, SignError};
use crate::kernel::Sha256;
use crate::reader::Reader;

const VERSION: u8 = 1;
const CHECKSUM_LEN: usize = 16;
const HEAD_LEN: usize = CHECKSUM_LEN + 1;

/// One secret value that outlives power cuts.
///
/// No one-time key is used twice as long as `load` never returns anything older than the last
/// successful `save`.
pub trait Storage {
    /// Why storage failed.
    type Error;

    /// The last saved value. One that is damaged or may be stale is `None`.
    fn load(&mut self) -> Result<Option<Zeroizing<Vec<u8>>>, Self::Error>;

    /// Replaces the value atomically, and returns once a power cut can no longer undo that.
    fn save(&mut self, value: &[u8]) -> Result<(), Self::Error>;
}

/// Saves the `len` bytes that `write` appends, and reads them back. With the length known, the
/// buffer never moves, and so leaves no copy of a seed behind.
pub(crate) fn save<S: Storage>(
    storage: &mut S,
    len: usize,
    write: impl FnOnce(&mut Vec<u8>),
) -> Result<(), SignError<S::Error>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(HEAD_LEN + len));
    bytes.resize(HEAD_LEN, VERSION);
    write(&mut bytes);
    debug_assert_eq!(bytes.len(), HEAD_LEN + len);
    let checksum = Sha256::digest(&bytes[CHECKSUM_LEN..]);
    bytes[..CHECKSUM_LEN].copy_from_slice(&checksum[..CHECKSUM_LEN]);
    storage.save(&bytes).map_err(SignError::Device)?;
    match storage.load().map_err(SignError::Device)? {
        Some(stored) if stored.ct_eq(&bytes).into() => Ok(()),
        _ => Err(SignError::NotDurable),
    }
}

/// The state that `read` finds. A damaged one counts as missing, and a newer one is refused.
pub(crate) fn load<S: Storage, T>(
    storage: &mut S,
    read: impl FnOnce(Reader) -> Result<T, ParseError>,
) -> Result<Option<T>, SignError<S::Error>> {
    let Some(bytes) = storage.load().map_err(SignError::Device)? else {
        return Ok(None);
    };
    let parts = bytes.split_at_checked(CHECKSUM_LEN);
    let intact = parts.filter(|(checksum, rest)| Sha256::digest(rest).starts_with(checksum));
    let state = intact.map(|(_, rest)| {
        let mut reader = Reader::new(rest);
        reader.version(VERSION)?;
        read(reader)
    });
    state.transpose().map_err(SignError::Unreadable)
}

/// An intact state from a later release.
#[cfg(test)]
pub(crate) fn of_version_2() -> Vec<u8> {
    [&Sha256::digest([2])[..CHECKSUM_LEN], &[2]].concat()
}

/// Storage in memory, for tests and benchmarks.
#[cfg(any(test, feature = "measure"))]
#[doc(hidden)]
impl Storage for Option<Vec<u8>> {
    type Error = core::convert::Infallible;

    fn load(&mut self) -> Result<Option<Zeroizing<Vec<u8>>>, Self::Error> {
        Ok(self.clone().map(Zeroizing::new))
    }

    fn save(&mut self, value: &[u8]) -> Result<(), Self::Error> {
        *self = Some(value.to_vec());
        Ok(())
    }
}
