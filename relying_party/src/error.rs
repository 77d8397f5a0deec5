//! Every way in which a call can fail, with its stable code and HTTP status.

use std::fmt;

use pqsk_rp_core::{ConfigError, Error as CoreError};
use serde::Serialize;
use serde_json::Value;

use crate::store::{StoreError, kind};

/// The most credentials in one account.
pub(crate) const MAX_CREDENTIALS: usize = 20;

/// The result of a call to the library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// The message is fit to show to the user: it holds no secret, and nothing about an account that
/// the caller has not shown to be theirs. Programs should go by the variant or its [code](Self::code).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// One of WebAuthn's checks, or the core's policy, refused the ceremony.
    #[error(transparent)]
    Core(CoreError),
    /// The answer will not do, but one more touch may. Send the new challenge to the browser
    /// as if it were the first, and count it against the rate limit. Its failure is final.
    #[error("Touch your key once more to finish signing in.")]
    Retry(Box<Challenge>),
    /// The store failed. The source says how, and is for the log only.
    #[error("{}", store_advice(.0))]
    Store(#[from] StoreError),
    /// The settings cannot work.
    #[error(transparent)]
    Config(#[from] ConfigError),

    /// The user name cannot be used, for this reason.
    #[error("The user name {0}.")]
    InvalidUsername(&'static str),
    /// The label cannot be used, for this reason.
    #[error("The key's name {0}.")]
    InvalidLabel(&'static str),
    /// The enrolment link is used, replaced, expired or made up.
    #[error("This enrolment link has expired or was already used. Ask for a new one.")]
    InvalidEnrolment,

    /// There is no such session, or it has ended.
    #[error("You are not signed in.")]
    NotSignedIn,

    /// The account exists, and the caller has no session of it.
    #[error("That user name is taken. If it is yours, sign in first to add a key.")]
    UsernameTaken,
    /// An account that was deleted or renamed had the name, and applications may still know it.
    #[error("That user name belonged to another account. Choose another.")]
    NameRetired,
    /// An operator has disabled the account.
    #[error("This account is disabled. Ask the site's operator.")]
    AccountDisabled,
    /// An administrator's session is too old for this, or its key checked no PIN or fingerprint.
    #[error("An administrator must sign in again for this, with a PIN or a fingerprint.")]
    SignInAgain,
    /// The policy closes registration, and the caller has neither a link nor a session of the account.
    #[error(
        "This site registers keys by invitation. Ask for an enrolment link, or sign in first to add a key."
    )]
    RegistrationClosed,

    /// No account has that name or user ID.
    #[error("There is no account with that name or ID.")]
    UnknownAccount,
    /// No credential has that ID.
    #[error("There is no key with that ID.")]
    NoSuchCredential,

    /// A credential with this base ID is registered already.
    #[error("This key is already registered.")]
    CredentialExists,
    /// The account is full.
    #[error("An account can have at most {MAX_CREDENTIALS} keys. Remove one first.")]
    TooManyCredentials,
    /// Removing the credential would lock its owner out.
    #[error("This is the last key that can sign in to the account. Add another first.")]
    LastCredential,
    /// The change would leave no administrator who can sign in.
    #[error("This is the last administrator who can sign in. Make another first.")]
    LastAdministrator,
    /// An imported name differs from this account's only in ways that do not count here, and its
    /// user handle says that it is someone else's.
    #[error(
        "That name would share the account {0:?}, which has another user handle. Give one of them a new name."
    )]
    NameClash(String),
}

/// The first half of a ceremony, to be sent to the browser. In JSON it is `{ceremony, publicKey}`.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Challenge {
    /// The text with which the ceremony is finished, once. A sign-in's has several hundred
    /// characters, and more with many keys or extensions.
    pub ceremony: String,
    /// The options for `navigator.credentials`, in the JSON form of WebAuthn Level 3.
    pub public_key: Value,
}

// Whoever knows a ceremony's name can spend it, so the name stays out of logs.
impl fmt::Debug for Challenge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Challenge").finish_non_exhaustive()
    }
}

macro_rules! codes {
    ($($status:literal: $($variant:ident $code:literal),+;)+) => {
        impl Error {
            /// A name for the error that will never change, such as `retry`.
            pub fn code(&self) -> &'static str {
                match self {
                    Self::Store(StoreError::Damaged(_)) => "store_damaged",
                    Self::Core(error) => error.code(),
                    $($(Self::$variant { .. } => $code,)+)+
                }
            }

            /// The HTTP status that fits. Only [`Retry`](Self::Retry) has 409.
            pub fn status(&self) -> u16 {
                match self {
                    Self::Store(StoreError::Damaged(_)) => 500,
                    Self::Core(error) => error.status(),
                    $($(Self::$variant { .. })|+ => $status,)+
                }
            }
        }
    };
}

codes! {
    400: InvalidUsername "invalid_username", InvalidLabel "invalid_label", InvalidEnrolment "invalid_enrolment";
    401: NotSignedIn "not_signed_in";
    403: UsernameTaken "username_taken", RegistrationClosed "registration_closed",
        NameRetired "name_retired", AccountDisabled "account_disabled", SignInAgain "sign_in_again";
    404: UnknownAccount "unknown_account", NoSuchCredential "no_such_credential";
    409: Retry "retry";
    422: CredentialExists "credential_exists", TooManyCredentials "too_many_credentials",
        LastCredential "last_credential", LastAdministrator "last_administrator", NameClash "name_clash";
    500: Config "invalid_config";
    503: Store "store_unavailable";
}

impl Error {
    pub(crate) fn malformed(part: &'static str, cause: impl fmt::Display) -> Self {
        CoreError::malformed(part, cause).into()
    }
}

impl From<CoreError> for Error {
    fn from(error: CoreError) -> Self {
        match error {
            CoreError::DamagedCredential => StoreError::Damaged(kind::ACCOUNT).into(),
            other => Self::Core(other),
        }
    }
}

fn store_advice(error: &StoreError) -> &'static str {
    match error {
        StoreError::Damaged(_) => {
            "An entry in the service's database is damaged. Tell the site's operator."
        }
        StoreError::Newer { .. } => "The service is older than its database, and needs an upgrade.",
        _ => "The service cannot reach its database. Try again in a moment.",
    }
}
