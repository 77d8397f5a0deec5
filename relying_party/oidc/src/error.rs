//! What can go wrong: for an operator, and in the protocol.

use std::path::PathBuf;

/// The result of this crate's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store failed, or a group's name cannot be used.
    #[error(transparent)]
    Party(#[from] pqsk_rp::Error),
    /// A client's name cannot be used.
    #[error("A client's name must have 1 to 64 characters, and none that is invisible.")]
    InvalidName,
    /// An address cannot be registered, for this reason.
    #[error("The address {0:?} {1}.")]
    InvalidAddress(String, &'static str),
    /// A client has too few or too many addresses or groups.
    #[error(
        "A client needs a redirect address, and can have at most {0} of each kind, and {0} groups."
    )]
    OutOfRange(usize),
    /// There is no room for another client.
    #[error("There can be at most {0} clients.")]
    TooManyClients(u32),
    /// Another client has that name.
    #[error("There is already a client with that name.")]
    NameTaken,
    /// No client has that name or ID.
    #[error("There is no client with that name or ID.")]
    UnknownClient,
    /// A public client was to get a secret.
    #[error("That client is public, so it has no secret.")]
    PublicClient,
    /// The server was given no secret file, and has no place for one of its own.
    #[error(
        "OpenID Connect needs --secret-file, the same on every replica: `openssl rand -hex 32` makes its text"
    )]
    NoSecret,
    /// The secret file cannot be used, for this reason.
    #[error("cannot use the secret file {}: {}", .0.display(), .1)]
    SecretFile(PathBuf, String),
    /// A signing key could not be made, opened or used.
    #[error("a signing key is damaged, or could not be made: a new secret file gives new keys")]
    SigningKey,
}

/// Why a client's request gets no answer.
#[derive(Debug)]
pub(crate) enum Fault {
    /// An error code of OAuth or OpenID Connect, and its description. Neither holds a client's text.
    Refused(&'static str, &'static str),
    Failed(Error),
}

impl Fault {
    pub(crate) const fn request(description: &'static str) -> Self {
        Self::Refused("invalid_request", description)
    }

    pub(crate) const fn grant(description: &'static str) -> Self {
        Self::Refused("invalid_grant", description)
    }

    /// Logs the fault, and gives the code and description that a client may see.
    pub(crate) fn report(self) -> (&'static str, &'static str) {
        match self {
            Self::Refused(error, description) => {
                tracing::info!(error, description, "refused a client's request");
                (error, description)
            }
            Self::Failed(error) => {
                let cause = match error {
                    Error::Party(pqsk_rp::Error::Store(cause)) => cause.to_string(),
                    error => error.to_string(),
                };
                tracing::error!(cause, "cannot serve a client's request");
                let description = "The sign-in server has a fault, which its log names.";
                ("temporarily_unavailable", description)
            }
        }
    }
}

impl<E: Into<Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}
