//! Every way in which a call can fail, with its stable code and HTTP status.

use std::fmt;

use pq_sig::Marker;

use crate::model::MAX_CREDENTIALS;
use crate::store::StoreError;
use crate::{Algorithm, Challenge, ConfigError};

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
    /// Part of the response cannot be read.
    #[error("The {part} is malformed: {cause}.")]
    Malformed {
        /// Which part.
        part: &'static str,
        /// What is wrong with it.
        cause: String,
    },
    /// The ceremony is finished, has expired or was never begun.
    #[error("This attempt has expired or was already used. Start again.")]
    UnknownCeremony,
    /// The client data belong to the other ceremony.
    #[error("The response is for another kind of ceremony.")]
    WrongType,
    /// The client data hold another challenge.
    #[error("The response answers another challenge.")]
    WrongChallenge,
    /// The ceremony ran at this origin, which is not one of the site's.
    #[error("The response comes from {0:?}, which is not an origin of this site.")]
    WrongOrigin(String),
    /// The ceremony ran in a frame of another site.
    #[error("The response comes from a page inside another site.")]
    CrossOrigin,
    /// The key signed for another RP ID.
    #[error("The key answered for another site.")]
    WrongRpId,
    /// The key was not touched.
    #[error("The key did not confirm that you were present.")]
    UserNotPresent,
    /// The policy requires user verification, and the key did none.
    #[error("This site needs the key to check your PIN or fingerprint.")]
    UserNotVerified,
    /// The flags for backup eligibility and state contradict each other or the past.
    #[error("The key reports an impossible backup state.")]
    BackupFlags,
    /// The new credential has this COSE algorithm, which was not offered.
    #[error("The key chose algorithm {0}, which this site did not offer.")]
    AlgorithmNotOffered(i64),
    /// The attestation statement does not verify, for this reason.
    #[error("The key's attestation is not valid: {0}.")]
    InvalidAttestation(String),
    /// The enrolment link is used, replaced, expired or made up.
    #[error("This enrolment link has expired or was already used. Ask for a new one.")]
    InvalidEnrolment,

    /// The signature does not verify. A marker is the key's own, unproven account of why.
    #[error("{}", signature_advice(.0))]
    InvalidSignature(Option<Marker>),
    /// The credential was not asked for, or is not registered.
    #[error("This key is not registered for that account.")]
    UnknownCredential,
    /// The user handle is not the credential's, or is missing from a usernameless sign-in.
    #[error("The key did not name the account that it is registered for.")]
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
    #[error("This site accepts only certain makes of key, and this key did not prove to be one.")]
    UntrustedAttestation,
    /// The policy demands a post-quantum key, and this one has that other algorithm.
    #[error("A post-quantum key is required here, and this one uses {0}.")]
    PostQuantumRequired(Algorithm),
    /// The credential is suspended.
    #[error("This key is suspended, as it may have been copied. Ask the site's operator.")]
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
}

macro_rules! codes {
    ($($status:literal: $($variant:ident $code:literal),+;)+) => {
        impl Error {
            /// A name for the error that will never change, such as `retry`.
            pub fn code(&self) -> &'static str {
                match self {
                    Self::Store(StoreError::Damaged(_)) => "store_damaged",
                    $($(Self::$variant { .. } => $code,)+)+
                }
            }

            /// The HTTP status that fits. Only [`Retry`](Self::Retry) has 409.
            pub fn status(&self) -> u16 {
                match self {
                    Self::Store(StoreError::Damaged(_)) => 500,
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
        RegistrationClosed "registration_closed";
    404: UnknownAccount "unknown_account", NoSuchCredential "no_such_credential";
    409: Retry "retry";
    422: CredentialExists "credential_exists", TooManyCredentials "too_many_credentials",
        LastCredential "last_credential";
    500: Config "invalid_config";
    503: Store "store_unavailable";
}

impl Error {
    pub(crate) fn malformed(part: &'static str, cause: impl fmt::Display) -> Self {
        Self::Malformed {
            part,
            cause: excerpt(cause),
        }
    }
}

/// The start of `text` with its control characters masked, for messages that quote a client.
pub(crate) fn excerpt(text: impl fmt::Display) -> String {
    let mask = |c: char| {
        if c.is_control() {
            char::REPLACEMENT_CHARACTER
        } else {
            c
        }
    };
    text.to_string().chars().take(160).map(mask).collect()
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

fn signature_advice(marker: &Option<Marker>) -> &'static str {
    match marker {
        Some(Marker::Exhausted) => {
            "The key says that too many of its answers were lost for it to sign in here again. \
             Use another key, or ask for an enrolment link."
        }
        Some(Marker::Retired) => {
            "The key says that it has retired this credential. \
             Use another key, or ask for an enrolment link."
        }
        _ => "The key's signature could not be verified.",
    }
}
