//! Every way in which a call can fail, with its stable code and HTTP status.

use std::fmt;

use pq_sig::Marker;

use crate::algorithm::Algorithm;

/// The result of a call to the library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a ceremony failed.
///
/// The message is fit to show to the user: it holds no secret, and nothing about a key's position.
/// Programs should go by the variant or its [code](Self::code).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Part of the request or the response cannot be read.
    #[error("The {part} is malformed: {cause}.")]
    Malformed {
        /// Which part.
        part: &'static str,
        /// What is wrong with it.
        cause: String,
    },
    /// The ceremony has expired, or has signed in already.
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
    /// The ceremony requires user verification, and the key did none.
    #[error("This site needs the key to check your PIN or fingerprint.")]
    UserNotVerified,
    /// The key says that the credential is backed up, and that it cannot be.
    #[error("The key reports an impossible backup state.")]
    BackupFlags,
    /// The new credential has this COSE algorithm, which was not offered.
    #[error("The key chose algorithm {0}, which this site did not offer.")]
    AlgorithmNotOffered(i64),
    /// The attestation statement does not verify, for this reason.
    #[error("The key's attestation is not valid: {0}.")]
    InvalidAttestation(String),

    /// The signature does not verify. A marker is the key's own, unproven account of why.
    #[error("{}", signature_advice(.0))]
    InvalidSignature(Option<Marker>),
    /// The credential was not asked for, or is not registered.
    #[error("This key is not registered for that account.")]
    UnknownCredential,
    /// The user handle is not the credential's, or is missing from a usernameless sign-in.
    #[error("The key did not name the account that it is registered for.")]
    WrongUserHandle,

    /// The attestation does not lead to one of the site's trust anchors.
    #[error("This site accepts only certain makes of key, and this key did not prove to be one.")]
    UntrustedAttestation,
    /// The ticket that attests the credential has admitted another, or its key is revoked.
    #[error("This key's ticket was already used, or the key is revoked. Ask the site's operator.")]
    TicketSpent,
    /// A post-quantum key is demanded, and this one has that other algorithm.
    #[error("A post-quantum key is required here, and this one uses {0}.")]
    PostQuantumRequired(Algorithm),
    /// The credential is suspended.
    #[error("This key is suspended, as it may have been copied. Ask the site's operator.")]
    Suspended,
    /// An ordinary key's signature counter did not rise.
    #[error(
        "This key's counter did not rise, so it may have been copied. Try again, or ask the site's operator."
    )]
    StaleCounter,

    /// The site's swap found the credential changed. Load it again, and verify again.
    #[error("Another sign-in with this key came first. Try again.")]
    Conflict,
    /// The public key of the stored credential cannot be read.
    #[error("The site's record of this key is damaged.")]
    DamagedCredential,
    /// The site has ticket issuers, and finished a registration in the way that spends no ticket.
    #[error("This site admits keys by ticket, so it must call finish_registration_with_tickets.")]
    NoTicketTable,
}

impl Error {
    /// A name for the error that will never change, such as `wrong_origin`.
    pub fn code(&self) -> &'static str {
        self.identifiers().1
    }

    /// The HTTP status that fits. No error has 409, which is left for a retry.
    pub fn status(&self) -> u16 {
        self.identifiers().0
    }

    /// A [`Malformed`](Self::Malformed) whose cause is safe to show, even if it quotes a client.
    pub fn malformed(part: &'static str, cause: impl fmt::Display) -> Self {
        Self::Malformed {
            part,
            cause: excerpt(cause),
        }
    }

    fn identifiers(&self) -> (u16, &'static str) {
        match self {
            Self::Malformed { .. } => (400, "malformed"),
            Self::UnknownCeremony => (400, "unknown_ceremony"),
            Self::WrongType => (400, "wrong_type"),
            Self::WrongChallenge => (400, "wrong_challenge"),
            Self::WrongOrigin(_) => (400, "wrong_origin"),
            Self::CrossOrigin => (400, "cross_origin"),
            Self::WrongRpId => (400, "wrong_rp_id"),
            Self::UserNotPresent => (400, "user_not_present"),
            Self::UserNotVerified => (400, "user_not_verified"),
            Self::BackupFlags => (400, "backup_flags"),
            Self::AlgorithmNotOffered(_) => (400, "algorithm_not_offered"),
            Self::InvalidAttestation(_) => (400, "invalid_attestation"),
            Self::InvalidSignature(_) => (401, "invalid_signature"),
            Self::UnknownCredential => (401, "unknown_credential"),
            Self::WrongUserHandle => (401, "wrong_user_handle"),
            Self::UntrustedAttestation => (403, "untrusted_attestation"),
            Self::PostQuantumRequired(_) => (403, "post_quantum_required"),
            Self::TicketSpent => (403, "ticket_spent"),
            Self::Suspended => (403, "suspended"),
            Self::StaleCounter => (403, "stale_counter"),
            Self::DamagedCredential => (500, "damaged_credential"),
            Self::NoTicketTable => (500, "invalid_config"),
            Self::Conflict => (503, "conflict"),
        }
    }
}

/// A setting that cannot work.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// No web origin was given.
    #[error("at least one origin is needed, such as https://example.com")]
    NoOrigin,
    /// WebAuthn cannot run at this origin.
    #[error("{origin:?} is not a usable origin: {problem}")]
    Origin {
        /// The origin as it was given.
        origin: String,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// No origin lies under this RP ID.
    #[error("the RP ID {0:?} must be the host of an origin, or a domain above it, in lower case")]
    RpId(String),
    /// A setting is too small or too large.
    #[error("{setting} must be {expected}")]
    OutOfRange {
        /// Which setting.
        setting: &'static str,
        /// What it may be.
        expected: &'static str,
    },
    /// A word is not one of the choices.
    #[error("{given:?} is not one of {}", choices.join(", "))]
    Choice {
        /// The word as it was given.
        given: String,
        /// The words that are understood.
        choices: &'static [&'static str],
    },
    /// A ticket issuer cannot be used at this site.
    #[error("the ticket issuer {issuer} cannot be used, as {problem}")]
    TicketIssuer {
        /// Its ID and its scheme.
        issuer: String,
        /// Why not.
        problem: String,
    },
    /// The attestation roots hold no certificate.
    #[error("the attestation roots must be PEM text, but have no line -----BEGIN CERTIFICATE-----")]
    NoRoot,
    /// This attestation root, counting from 1, cannot be read.
    #[error("attestation root number {0} is not a valid X.509 certificate")]
    Root(usize),
    /// The attestation roots hold a block that is no certificate, or is cut. This is its marker.
    #[error(
        "the attestation roots hold a line {0:?} outside any whole CERTIFICATE block; remove that \
         block, or convert it with `openssl x509`"
    )]
    OtherBlock(String),
    /// No attestation could ever lead to this root.
    #[error("the attestation root {subject:?} can never match, as {problem}")]
    UnusableRoot {
        /// The name in its certificate.
        subject: String,
        /// What is wrong with it.
        problem: &'static str,
    },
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

fn signature_advice(marker: &Option<Marker>) -> String {
    let claim = match marker {
        Some(Marker::Exhausted) => {
            "too many of its answers were lost for it to sign in here again."
        }
        // The marker does not say whether the credential is retired or only waits.
        Some(Marker::Retired) => {
            "it will not sign with this credential. A software key whose store was never restored \
             may only need --snapshots none."
        }
        _ => return "The key's signature could not be verified.".into(),
    };
    format!(
        "The key says that {claim} You can use another key, or ask for an enrolment link. \
         To enrol this same key again, have its old credential removed first."
    )
}
