//! Why an issuer, a bundle or a statement was refused. No error holds a secret.

use super::MAX_KEYS;
use crate::error::ParseError;

/// Why an issuer, a bundle or a statement was refused.
#[derive(Clone, Copy, Debug, thiserror::Error, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)] // The messages describe the variants and their fields.
pub enum Error {
    #[error("{0}")]
    Malformed(ParseError),
    #[error(
        "it names scheme {0}, and this release knows 1 and 2: \
         it is something else, or needs an upgrade of pqsk"
    )]
    UnknownScheme(u8),
    #[error("this build lacks the feature `bilinear`, whose scheme is not post-quantum")]
    NoBilinear,
    #[error("it holds a point that is infinity, or is not in the group")]
    Point,
    #[error("an issuer serves 1 to {MAX_KEYS} keys, not {0}")]
    Keys(u32),
    #[error("ticket {0} of its 8 is damaged, or is not its issuer's")]
    Ticket(u32),
    #[error("the statement is not from this issuer")]
    OtherIssuer,
    #[error("the ticket is for another site")]
    OtherSite,
    #[error("the issuer has no ticket {0}")]
    Number(u32),
    #[error("the statement does not match the issuer and the registration")]
    Mismatch,
}

impl From<ParseError> for Error {
    fn from(error: ParseError) -> Self {
        Self::Malformed(error)
    }
}
