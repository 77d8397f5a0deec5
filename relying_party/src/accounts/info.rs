//! What can be shown of an account. Nothing here is secret, and all of it serialises to JSON.

use std::ops::Deref;

use pqsk_rp_core::{Algorithm, Evidence};
use serde::{Deserialize, Serialize};

use super::model::{Account, Credential};
use crate::Result;

/// An account. Times are in seconds since 1970, here and in all that it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AccountInfo {
    /// The account's random user handle, in base64url. It never changes and is never given out
    /// again, as a deleted account's name can be, so keep a site's own data under it.
    pub user_id: String,
    /// The name as it was first typed.
    pub username: String,
    /// The user's full name, which keys and password managers show beside the name.
    pub display_name: Option<String>,
    /// Its e-mail address. Only an operator can set one.
    pub email: Option<String>,
    /// Its groups.
    pub groups: Vec<String>,
    /// Whether it is an administrator's.
    pub admin: bool,
    /// Whether an operator has shut it out.
    pub disabled: bool,
    /// Whether its last enrolment link is unspent. The link may have expired.
    pub invited: bool,
    /// When the account was made.
    pub created_at: u64,
    /// Its credentials, oldest first.
    pub credentials: Vec<CredentialInfo>,
}

/// One credential of an account.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CredentialInfo {
    /// Its name in calls, pages and logs: the first 16 bytes of the base ID's SHA-256, in hex.
    pub id: String,
    /// What its owner calls it. It may be empty.
    pub label: String,
    /// Its algorithm.
    pub algorithm: Algorithm,
    /// Whether that algorithm is post-quantum.
    pub post_quantum: bool,
    /// Whether it counts as classical all the same, because a classical session added it and no
    /// operator has [confirmed](crate::Accounts::confirm) it.
    pub unconfirmed: bool,
    /// Whether it was registered in the ES256 envelope.
    pub envelope: bool,
    /// Whether its attestation led to one of the site's roots.
    pub attested: bool,
    /// Whether it is a passkey that its provider has synchronised.
    pub backed_up: bool,
    /// Whether it is suspended on a sign of cloning.
    pub suspended: bool,
    /// When a failed sign-in claimed that it is locked out, if none has succeeded since. The claim is
    /// unsigned and anyone can send it, so use it for wording only.
    pub lockout_reported_at: Option<u64>,
    /// The model that it claims to be. Only attestation vouches for that.
    pub aaguid: Option<String>,
    /// Whether the key stores it for usernameless sign-in, if the client said.
    pub discoverable: Option<bool>,
    /// Whether it has the PRF extension, if the client said.
    pub prf: Option<bool>,
    /// Whether it can hold a large blob, if the client said.
    pub large_blob: Option<bool>,
    /// How the client said that it can be reached.
    pub transports: Vec<String>,
    /// When it was registered.
    pub created_at: u64,
    /// When it last signed in.
    pub last_used_at: Option<u64>,
    /// How often it has signed in.
    pub sign_ins: u64,
    /// Where it stands, if it is sd-MSS.
    pub health: Option<Health>,
    /// Its last ten sign-ins, newest first.
    pub recent: Vec<SignIn>,
}

/// The position of an sd-MSS key as the relying party last saw it, and the size of its windows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Health {
    /// The first four bytes of the epoch, in hex: enough to see it change.
    pub epoch: String,
    /// The next unused shallow leaf, where the shallow window starts.
    pub shallow: u32,
    /// The next unused deep leaf, where the deep window starts.
    pub deep: u32,
    /// How many leaves the shallow window holds.
    pub shallow_leaves: u32,
    /// How many leaves the deep window holds.
    pub deep_leaves: u32,
    /// Whether the suite has the backup tier, so that no number of losses locks the key out.
    pub has_backup: bool,
}

/// One past sign-in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SignIn {
    /// When it happened.
    pub at: u64,
    /// What its signature showed. Its fields can be read as this one's.
    #[serde(flatten)]
    pub evidence: Evidence,
}

impl Deref for SignIn {
    type Target = Evidence;

    fn deref(&self) -> &Evidence {
        &self.evidence
    }
}

impl AccountInfo {
    pub(crate) fn of(account: &Account) -> Result<Self> {
        Ok(Self {
            user_id: account.user_id(),
            username: account.name.clone(),
            display_name: account.display_name.clone(),
            email: account.email.clone(),
            groups: account.groups.clone(),
            admin: account.admin,
            disabled: account.disabled,
            invited: account.enrolment.is_some(),
            created_at: account.created_at,
            credentials: account
                .credentials
                .iter()
                .map(CredentialInfo::of)
                .collect::<Result<_>>()?,
        })
    }
}

impl CredentialInfo {
    pub(crate) fn of(credential: &Credential) -> Result<Self> {
        let health = credential.record()?.map(|record| {
            let (position, params) = (record.position(), record.params());
            Health {
                epoch: hex::encode(&position.epoch.0[..4]),
                shallow: position.shallow,
                deep: position.deep,
                shallow_leaves: params.shallow_leaves(),
                deep_leaves: params.deep_leaves(),
                has_backup: params.has_backup(),
            }
        });
        let recent = Vec::from_iter(credential.recent.iter());
        Ok(Self {
            id: credential.id(),
            label: credential.label.clone(),
            algorithm: credential.algorithm,
            post_quantum: credential.algorithm.is_post_quantum(),
            unconfirmed: credential.added_under.is_some(),
            envelope: credential.envelope,
            attested: credential.attested,
            backed_up: credential.backed_up,
            suspended: credential.suspended,
            lockout_reported_at: credential.lockout_reported_at,
            aaguid: credential.aaguid.clone(),
            discoverable: credential.discoverable,
            prf: credential.prf,
            large_blob: credential.large_blob,
            transports: credential.transports.clone(),
            created_at: credential.created_at,
            last_used_at: recent.first().map(|sign_in| sign_in.at),
            sign_ins: credential.sign_ins,
            health,
            recent,
        })
    }
}
