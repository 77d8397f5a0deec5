//! Accounts and credentials as they are stored.
//!
//! The JSON of every [`Document`] is a stored format. A later release may add members that have
//! defaults; any other change needs a new [format](crate::format).

use pq_sig::Record;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::database::{Document, now};
use crate::error::MAX_CREDENTIALS;
use crate::store::StoreError;
use crate::text::{self, Bytes};
use crate::users::FormerName;
use crate::{Algorithm, Error, Policy, Result, SignIn, random};

/// How many of a credential's sign-ins are remembered.
const MAX_RECENT: usize = 10;

/// An account with all its credentials, stored under [`Username::key`](crate::text::Username).
///
/// They are one entry so that one compare-and-swap guards every rule about them together.
#[derive(Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) name: String,
    /// The name that keys and browsers show, if it was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) display_name: Option<String>,
    /// The name in the system that its first credential was imported from, if that is not `name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) imported_as: Option<String>,
    /// The user handle, without an envelope's prefix.
    pub(crate) handle: Bytes,
    pub(crate) created_at: u64,
    /// Whether the account has ever had a post-quantum credential.
    pub(crate) post_quantum: bool,
    /// The digest of the one enrolment link that may be used.
    pub(crate) enrolment: Option<String>,
    pub(crate) credentials: Vec<Credential>,
    /// Newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) former_names: Vec<FormerName>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Credential {
    pub(crate) base_id: Bytes,
    /// The user handle as it was sent to the key.
    pub(crate) handle: Bytes,
    #[serde(with = "cose_number")]
    pub(crate) algorithm: Algorithm,
    /// For sd-MSS the record, which every sign-in replaces. Otherwise the COSE key.
    pub(crate) key: Bytes,
    pub(crate) counter: u32,
    pub(crate) transports: Vec<String>,
    pub(crate) label: String,
    pub(crate) envelope: bool,
    pub(crate) attested: bool,
    pub(crate) backup_eligible: bool,
    pub(crate) backed_up: bool,
    pub(crate) suspended: bool,
    /// A session lasts while this is what it was when the session began.
    pub(crate) session_stamp: Bytes,
    pub(crate) created_at: u64,
    pub(crate) sign_ins: u64,
    /// Newest first.
    pub(crate) recent: Vec<SignIn>,
    /// The key's model, as a hyphenated UUID, unless it was withheld.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) aaguid: Option<String>,
    /// Whether the key stores the credential. This and the next two are the client's word, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) discoverable: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) prf: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) large_blob: Option<bool>,
    /// When a sign-in first failed with the claim that the key is locked out. Nothing signs that
    /// claim, so it may choose a warning's words and must decide nothing. A valid signature clears it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) lockout_reported_at: Option<u64>,
}

/// Which account has the credential whose [ID](credential_id) is the key. It keeps base IDs
/// unique, and finds the account of a usernameless sign-in.
#[derive(Serialize, Deserialize)]
pub(crate) struct Owner {
    pub(crate) account: String,
}

/// Which account an enrolment link is for, under the digest of its token.
#[derive(Serialize, Deserialize)]
pub(crate) struct Enrolment {
    pub(crate) account: String,
}

impl Document for Account {
    const KIND: &str = "account";
}

impl Document for Owner {
    const KIND: &str = "owner";
}

impl Document for Enrolment {
    const KIND: &str = "enrolment";
}

/// The name of a credential in pages, logs and commands: short, and of no use to a key.
pub(crate) fn credential_id(base_id: &[u8]) -> String {
    hex::encode(&Sha256::digest(base_id)[..16])
}

impl Account {
    pub(crate) fn new(name: String, handle: Bytes) -> Self {
        Self {
            name,
            display_name: None,
            imported_as: None,
            handle,
            created_at: now().as_secs(),
            post_quantum: false,
            enrolment: None,
            credentials: Vec::new(),
            former_names: Vec::new(),
        }
    }

    /// A user handle that says nothing about its user.
    pub(crate) fn new_handle() -> Bytes {
        random::bytes::<32>().into()
    }

    pub(crate) fn user_id(&self) -> String {
        text::b64(&self.handle)
    }

    /// The index of the credential with this [ID](credential_id).
    pub(crate) fn find(&self, id: &str) -> Option<usize> {
        self.credentials
            .iter()
            .position(|credential| credential.id() == id)
    }

    /// Its credentials as the core takes them.
    pub(crate) fn core_credentials(&self) -> Vec<pqsk_rp_core::Credential> {
        self.credentials.iter().map(Credential::core).collect()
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
        if credential.suspended {
            Err(Error::Suspended)
        } else if !policy.accepts(credential.algorithm, self.post_quantum) {
            Err(Error::PostQuantumRequired(credential.algorithm))
        } else {
            Ok(())
        }
    }
}

impl Credential {
    /// A credential that has never signed in here.
    pub(crate) fn new(core: pqsk_rp_core::Credential, label: String) -> Self {
        Self {
            base_id: core.id.into(),
            handle: core.user_handle.unwrap_or_default().into(),
            algorithm: core.algorithm,
            key: core.public_key.into(),
            counter: core.counter,
            transports: core.transports,
            label,
            envelope: core.envelope,
            attested: core.attested,
            backup_eligible: core.backup_eligible,
            backed_up: core.backed_up,
            suspended: core.suspended,
            session_stamp: random::bytes::<9>().into(),
            created_at: now().as_secs(),
            sign_ins: 0,
            recent: Vec::new(),
            aaguid: core.aaguid,
            discoverable: core.discoverable,
            prf: core.prf,
            large_blob: core.large_blob,
            lockout_reported_at: None,
        }
    }

    /// What the core needs to list it and to verify with it.
    pub(crate) fn core(&self) -> pqsk_rp_core::Credential {
        let mut core = pqsk_rp_core::Credential::from_parts(
            self.base_id.to_vec(),
            self.algorithm,
            self.key.to_vec(),
        );
        core.user_handle = Some(self.handle.to_vec());
        core.counter = self.counter;
        core.transports.clone_from(&self.transports);
        core.suspended = self.suspended;
        core
    }

    /// Takes over what a valid signature has changed.
    pub(crate) fn advance(&mut self, after: &pqsk_rp_core::Credential) {
        if after.suspended && !self.suspended {
            self.suspended = true;
            // This ends its sessions for good.
            self.session_stamp = random::bytes::<9>().into();
        }
        self.key = after.public_key.clone().into();
        self.counter = after.counter;
        self.backup_eligible = after.backup_eligible;
        self.backed_up = after.backed_up;
        self.lockout_reported_at = None;
    }

    pub(crate) fn id(&self) -> String {
        credential_id(&self.base_id)
    }

    /// The record, if this is an sd-MSS credential.
    pub(crate) fn record(&self) -> Result<Option<Record>> {
        let Algorithm::SdMss(_) = self.algorithm else {
            return Ok(None);
        };
        let record =
            Record::from_bytes(&self.key).map_err(|_| StoreError::Damaged(Account::KIND))?;
        Ok(Some(record))
    }

    pub(crate) fn remember(&mut self, sign_in: SignIn) {
        self.sign_ins += 1;
        self.recent.truncate(MAX_RECENT - 1);
        self.recent.insert(0, sign_in);
    }
}

mod cose_number {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use crate::Algorithm;

    pub(super) fn serialize<S: Serializer>(
        algorithm: &Algorithm,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.serialize_i32(algorithm.cose())
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Algorithm, D::Error> {
        Algorithm::from_cose(i64::deserialize(from)?)
            .ok_or_else(|| de::Error::custom("unknown algorithm"))
    }
}
