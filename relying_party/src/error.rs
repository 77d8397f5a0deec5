//! Every way in which a call can fail, with its stable code and HTTP status.

use std::fmt;

use pq_sig::Marker;
use pqsk_rp_core::Error as Core;

use crate::store::StoreError;
use crate::{Algorithm, Challenge, ConfigError};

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
    /// The signature did not verify, but one more touch may. Send the new challenge to the browser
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
    /// Part of the request or the response cannot be read.
    #[error("{}", Core::Malformed { part, cause: cause.clone() })]
    Malformed {
        /// Which part.
        part: &'static str,
        /// What is wrong with it.
        cause: String,
    },
    /// The ceremony is finished, has expired or was never begun.
    #[error("{}", Core::UnknownCeremony)]
    UnknownCeremony,
    /// The client data belong to the other ceremony.
    #[error("{}", Core::WrongType)]
    WrongType,
    /// The client data hold another challenge.
    #[error("{}", Core::WrongChallenge)]
    WrongChallenge,
    /// The ceremony ran at this origin, which is not one of the site's.
    #[error("{}", Core::WrongOrigin(_0.clone()))]
    WrongOrigin(String),
    /// The ceremony ran in a frame of another site.
    #[error("{}", Core::CrossOrigin)]
    CrossOrigin,
    /// The key signed for another RP ID.
    #[error("{}", Core::WrongRpId)]
    WrongRpId,
    /// The key was not touched.
    #[error("{}", Core::UserNotPresent)]
    UserNotPresent,
    /// The ceremony requires user verification, and the key did none.
    #[error("{}", Core::UserNotVerified)]
    UserNotVerified,
    /// The key says that the credential is backed up, and that it cannot be.
    #[error("{}", Core::BackupFlags)]
    BackupFlags,
    /// The new credential has this COSE algorithm, which was not offered.
    #[error("{}", Core::AlgorithmNotOffered(*_0))]
    AlgorithmNotOffered(i64),
    /// The attestation statement does not verify, for this reason.
    #[error("{}", Core::InvalidAttestation(_0.clone()))]
    InvalidAttestation(String),
    /// The enrolment link is used, replaced, expired or made up.
    #[error("This enrolment link has expired or was already used. Ask for a new one.")]
    InvalidEnrolment,

    /// The signature does not verify. A marker is the key's own, unproven account of why.
    #[error("{}", Core::InvalidSignature(*_0))]
    InvalidSignature(Option<Marker>),
    /// The credential was not asked for, or is not registered.
    #[error("{}", Core::UnknownCredential)]
    UnknownCredential,
    /// The user handle is not the credential's, or is missing from a usernameless sign-in.
    #[error("{}", Core::WrongUserHandle)]
    WrongUserHandle,
    /// There is no such session, or it has ended.
    #[error("You are not signed in.")]
    NotSignedIn,

    /// The account exists, and the caller has no session of it.
    #[error("That user name is taken. If it is yours, sign in first to add a key.")]
    UsernameTaken,
    /// The policy closes registration, and the caller has neither a link nor a session of the account.
    #[error(
        "This site registers keys by invitation. Ask for an enrolment link, or sign in first to add a key."
    )]
    RegistrationClosed,
    /// The attestation does not lead to one of the site's roots.
    #[error("{}", Core::UntrustedAttestation)]
    UntrustedAttestation,
    /// The ticket that attests the credential has admitted another, or its key is revoked.
    #[error("This key's ticket was already used, or the key is revoked. Ask the site's operator.")]
    TicketSpent,
    /// The policy demands a post-quantum key, and this one has that other algorithm.
    #[error("{}", Core::PostQuantumRequired(*_0))]
    PostQuantumRequired(Algorithm),
    /// The credential is suspended.
    #[error("{}", Core::Suspended)]
    Suspended,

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
    /// An imported name differs from this account's only in ways that do not count here, and its
    /// user handle says that it is someone else's.
    #[error(
        "That name would share the account {0:?}, which has another user handle. Give one of them a new name."
    )]
    NameClash(String),

    /// A refusal by the core that has no variant of its own here.
    #[error(transparent)]
    Core(Core),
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
    400: InvalidUsername "invalid_username", InvalidLabel "invalid_label", Malformed "malformed",
        UnknownCeremony "unknown_ceremony", WrongType "wrong_type", WrongChallenge "wrong_challenge",
        WrongOrigin "wrong_origin", CrossOrigin "cross_origin", WrongRpId "wrong_rp_id",
        UserNotPresent "user_not_present", UserNotVerified "user_not_verified",
        BackupFlags "backup_flags", AlgorithmNotOffered "algorithm_not_offered",
        InvalidAttestation "invalid_attestation", InvalidEnrolment "invalid_enrolment";
    401: InvalidSignature "invalid_signature", UnknownCredential "unknown_credential",
        WrongUserHandle "wrong_user_handle", NotSignedIn "not_signed_in";
    403: UsernameTaken "username_taken", UntrustedAttestation "untrusted_attestation",
        PostQuantumRequired "post_quantum_required", Suspended "suspended",
        RegistrationClosed "registration_closed", TicketSpent "ticket_spent";
    404: UnknownAccount "unknown_account", NoSuchCredential "no_such_credential";
    409: Retry "retry";
    422: CredentialExists "credential_exists", TooManyCredentials "too_many_credentials",
        LastCredential "last_credential", NameClash "name_clash";
    500: Config "invalid_config";
    503: Store "store_unavailable";
}

impl Error {
    pub(crate) fn malformed(part: &'static str, cause: impl fmt::Display) -> Self {
        Core::malformed(part, cause).into()
    }
}

impl From<Core> for Error {
    fn from(error: Core) -> Self {
        match error {
            Core::Malformed { part, cause } => Self::Malformed { part, cause },
            Core::UnknownCeremony => Self::UnknownCeremony,
            Core::WrongType => Self::WrongType,
            Core::WrongChallenge => Self::WrongChallenge,
            Core::CrossOrigin => Self::CrossOrigin,
            Core::WrongRpId => Self::WrongRpId,
            Core::UserNotPresent => Self::UserNotPresent,
            Core::UserNotVerified => Self::UserNotVerified,
            Core::BackupFlags => Self::BackupFlags,
            Core::UnknownCredential => Self::UnknownCredential,
            Core::WrongUserHandle => Self::WrongUserHandle,
            Core::UntrustedAttestation => Self::UntrustedAttestation,
            Core::Suspended => Self::Suspended,
            Core::WrongOrigin(origin) => Self::WrongOrigin(origin),
            Core::AlgorithmNotOffered(number) => Self::AlgorithmNotOffered(number),
            Core::InvalidAttestation(cause) => Self::InvalidAttestation(cause),
            Core::InvalidSignature(marker) => Self::InvalidSignature(marker),
            Core::PostQuantumRequired(algorithm) => Self::PostQuantumRequired(algorithm),
            Core::DamagedCredential => StoreError::Damaged("account").into(),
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
