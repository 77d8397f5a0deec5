//! What can go wrong. No error holds a secret.

use thiserror::Error;

use crate::answer::{Marker, Tier};

/// Bytes that are not what they should encode.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)] // The messages describe the variants and their fields.
pub enum ParseError {
    #[error("it ends after {found} bytes, in the middle of a field")]
    Truncated { found: usize },
    #[error("expected {expected} bytes, found {found}")]
    Length { expected: usize, found: usize },
    #[error("its format is version {0}, which this release cannot read")]
    Version(u8),
    #[error("{field} must be {allowed}, not {value}")]
    Parameter {
        field: &'static str,
        allowed: &'static str,
        value: u8,
    },
    #[error("{value:#04x} is not a defined {field}")]
    Undefined { field: &'static str, value: u8 },
    #[error("the counter {0} is not below 2^31")]
    Counter(u32),
    #[error("the coefficient {0} is not below the modulus")]
    Coefficient(u16),
}

impl ParseError {
    /// Refuses the parameter `field` unless its `value` is `valid`.
    pub(crate) fn require(
        valid: bool,
        field: &'static str,
        allowed: &'static str,
        value: u8,
    ) -> Result<(), Self> {
        if valid {
            Ok(())
        } else {
            Err(Self::Parameter {
                field,
                allowed,
                value,
            })
        }
    }
}

/// Why a signature was refused. A refusal changes nothing, and is no evidence of an attack.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)] // The messages describe the variants and their fields.
pub enum VerifyError {
    #[error("the signature is malformed: {0}")]
    Malformed(#[from] ParseError),
    #[error("the key did not sign, and says that {0}")]
    Marker(Marker),
    #[error("the signature is from a position that the verifier has passed")]
    Stale,
    #[error("the signature is from too far ahead of the verifier's window")]
    OutsideWindow,
    #[error("the signature is from an epoch that does not follow the verifier's")]
    UnrelatedEpoch,
    #[error("the {0} signature does not match the public key and the message")]
    Mismatch(Tier),
}

/// Why a signer released nothing. `E` is the error of its [`Device`](crate::Device).
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum SignError<E> {
    /// The device failed to load or save, or cancelled the work.
    #[error(transparent)]
    Device(E),
    /// The device gave back something other than what it had just saved.
    #[error("the saved position did not read back")]
    NotDurable,
    /// A value came out differently the second time, or the signature did not verify.
    #[error("a glitch check failed")]
    Glitch,
    /// The next position would have a counter of 2^31.
    #[error("the credential has used all 2^31 leaves of a tier")]
    CounterLimit,
    /// The storage holds no key, a damaged one, or another.
    #[error("the key is missing from its storage")]
    NoKey,
    /// Every leaf of the identity has signed.
    #[error("the identity has used all its leaves")]
    UsedUp,
    /// The storage holds an intact state that this release cannot read.
    #[error("the stored state cannot be read: {0}")]
    Unreadable(ParseError),
    /// The parameters have a hash-based backup, and this build cannot sign with one.
    #[error("signing with this suite needs pq_sig's feature `hash-suite`")]
    Unsupported,
}

/// A name that is not one of [`Suite::ALL`](crate::Suite::ALL).
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
#[error(
    "no such suite; the suites are sdmss-128, sdmss-128-pure, sdmss-128-compact, \
     sdmss-192-pure, sdmss-256-pure and sdmss-128-hash"
)]
pub struct UnknownSuite;
