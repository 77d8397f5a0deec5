//! Accounts and credentials as they are stored.
//!
//! The JSON of every [`Document`] is a stored format. A later release may add members that have
//! defaults; any other change needs a new [format](super::format).

use std::ops::{Deref, Not};

use pqsk_rp_core::{Algorithm, Credential as CoreCredential, Error as CoreError, Evidence};
use serde::{Deserialize, Serialize};

use super::history::History;
use super::users::FormerName;
use crate::database::Document;
use crate::error::MAX_CREDENTIALS;
use crate::store::kind;
use crate::support::clock::now;
use crate::support::random;
use crate::support::text::{self, base64url};
use crate::{Error, Policy, Result, SignIn};

/// An account with all its credentials, stored under [`Username::key`](super::names::Username).
///
/// They are one entry so that one compare-and-swap guards every rule about them together.
#[derive(Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) name: String,
    /// The name that keys and browsers show, if it was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) display_name: Option<String>,
    /// Whether an operator gave it, so that the user cannot change it.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) display_name_is_fixed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) email: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) groups: Vec<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) admin: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(crate) disabled: bool,
    /// The name in the system that its first credential was imported from, if that is not `name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) imported_as: Option<String>,
    /// The user handle, without an envelope's prefix.
    #[serde(with = "base64url")]
    pub(crate) handle: Vec<u8>,
    pub(crate) created_at: u64,
    /// Whether the account has ever had a post-quantum credential.
    // A replica of format 2 that still runs cannot read an account without the old name. So it can
    // neither admit a disabled account nor drop what it does not know.
    #[serde(rename = "had_post_quantum", alias = "post_quantum")]
    pub(crate) post_quantum: bool,
    /// The digest of the one enrolment link that may be used.
    pub(crate) enrolment: Option<String>,
    /// What [`Credential::added_under`] will be for that link's key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) enrolment_under: Option<Algorithm>,
    pub(crate) credentials: Vec<Credential>,
    /// Newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) former_names: Vec<FormerName>,
}

/// The core's credential, with what the server adds to it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Credential {
    #[serde(flatten, with = "Spelling")]
    pub(crate) core: CoreCredential,
    pub(crate) label: String,
    /// The algorithm of the classical session that added this post-quantum key, or issued its link.
    /// Whoever can forge that algorithm may have done so, until an operator confirms the key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) added_under: Option<Algorithm>,
    /// A session lasts while this is what it was when the session began.
    pub(crate) session_stamp: String,
    pub(crate) created_at: u64,
    pub(crate) sign_ins: u64,
    pub(crate) recent: History,
    /// When a sign-in first failed with the claim that the key is locked out. Nothing signs that
    /// claim, so it may choose a warning's words and must decide nothing. A valid signature clears it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lockout_reported_at: Option<u64>,
}

impl Document for Account {
    const KIND: &str = kind::ACCOUNT;
}

impl Account {
    pub(crate) fn new(name: String, handle: Vec<u8>) -> Self {
        Self {
            name,
            display_name: None,
            display_name_is_fixed: false,
            email: None,
            groups: Vec::new(),
            admin: false,
            disabled: false,
            imported_as: None,
            handle,
            created_at: now().as_secs(),
            post_quantum: false,
            enrolment: None,
            enrolment_under: None,
            credentials: Vec::new(),
            former_names: Vec::new(),
        }
    }

    /// A user handle that says nothing about its user.
    pub(crate) fn new_handle() -> Vec<u8> {
        random::bytes::<32>().into()
    }

    pub(crate) fn user_id(&self) -> String {
        text::b64(&self.handle)
    }

    /// The index of the credential with this [ID](Credential::id).
    pub(crate) fn find(&self, id: &str) -> Option<usize> {
        self.credentials
            .iter()
            .position(|credential| credential.id() == id)
    }

    /// Its credentials as the core takes them.
    pub(crate) fn core_credentials(&self) -> Vec<CoreCredential> {
        Vec::from_iter(self.credentials.iter().map(|known| known.core.clone()))
    }

    pub(crate) fn check_room(&self) -> Result<()> {
        if self.credentials.len() < MAX_CREDENTIALS {
            Ok(())
        } else {
            Err(Error::TooManyCredentials)
        }
    }

    /// Whether a valid signature by `credential` signs the user in, and if not, why.
    pub(crate) fn admits(&self, credential: &Credential, policy: &Policy) -> Result<()> {
        if self.disabled {
            Err(Error::AccountDisabled)
        } else if credential.suspended {
            Err(CoreError::Suspended.into())
        } else if !policy.accepts(credential.algorithm, self.post_quantum) {
            Err(CoreError::PostQuantumRequired(credential.algorithm).into())
        } else {
            Ok(())
        }
    }
}

impl Credential {
    /// A credential that has never signed in here.
    pub(crate) fn new(core: CoreCredential, label: String) -> Self {
        Self {
            core,
            label,
            added_under: None,
            session_stamp: text::b64(&random::bytes::<9>()),
            created_at: now().as_secs(),
            sign_ins: 0,
            recent: History::default(),
            lockout_reported_at: None,
        }
    }

    /// Its name in pages, logs and commands.
    pub(crate) fn id(&self) -> String {
        self.fingerprint()
    }

    /// The algorithm that its sessions count as.
    pub(crate) fn counts_as(&self) -> Algorithm {
        self.added_under.unwrap_or(self.algorithm)
    }

    pub(crate) fn end_sessions(&mut self) {
        self.session_stamp = text::b64(&random::bytes::<9>());
    }

    /// Becomes what a valid signature has made of it.
    pub(crate) fn advance(&mut self, after: CoreCredential) {
        if after.suspended && !self.suspended {
            self.end_sessions();
        }
        self.core = after;
        self.lockout_reported_at = None;
    }

    /// Spares a key whose last sign-in was accepted though its counter did not rise, under another
    /// policy or an earlier release. Holding it to that counter would lock it out.
    pub(crate) fn spare_fallen_counter(&mut self) {
        self.core.trusts_counter = self.trusts_counter && !self.last_warned();
    }

    /// Whether its last sign-in showed a sign of cloning.
    pub(crate) fn last_warned(&self) -> bool {
        self.recent
            .iter()
            .next()
            .is_some_and(|last| last.clone_warning)
    }

    pub(crate) fn remember(&mut self, evidence: Evidence) {
        let at = now().as_secs();
        self.sign_ins += 1;
        self.recent.add(&SignIn { at, evidence });
    }
}

impl Deref for Credential {
    type Target = CoreCredential;

    fn deref(&self) -> &CoreCredential {
        &self.core
    }
}

/// How the database spells the members of the core's credential. No such value is ever kept.
#[derive(Serialize, Deserialize)]
#[serde(remote = "CoreCredential")]
struct Spelling {
    #[serde(rename = "base_id", with = "base64url")]
    id: Vec<u8>,
    #[serde(getter = "handle", with = "base64url")]
    handle: Vec<u8>,
    #[serde(serialize_with = "cose_number")]
    algorithm: Algorithm,
    #[serde(rename = "key", with = "base64url")]
    public_key: Vec<u8>,
    counter: u32,
    transports: Vec<String>,
    envelope: bool,
    attested: bool,
    backup_eligible: bool,
    backed_up: bool,
    suspended: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    aaguid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    discoverable: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prf: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    large_blob: Option<bool>,
    #[serde(default)]
    user_verified: bool,
}

impl From<Spelling> for CoreCredential {
    fn from(read: Spelling) -> Self {
        let mut core = Self::from_parts(read.id, read.algorithm, read.public_key);
        (core.user_handle, core.counter) = (Some(read.handle), read.counter);
        (core.transports, core.aaguid) = (read.transports, read.aaguid);
        (core.envelope, core.attested) = (read.envelope, read.attested);
        (core.backup_eligible, core.backed_up) = (read.backup_eligible, read.backed_up);
        (core.suspended, core.discoverable) = (read.suspended, read.discoverable);
        (core.prf, core.large_blob) = (read.prf, read.large_blob);
        core.user_verified = read.user_verified;
        core
    }
}

fn handle(credential: &CoreCredential) -> Vec<u8> {
    credential.user_handle.clone().unwrap_or_default()
}

fn cose_number<S: serde::Serializer>(algorithm: &Algorithm, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_i32(algorithm.cose())
}
