//! What a site stores of a key: the credential record of section 4.

use std::fmt;
use std::ops::Not;

use pq_sig::Record;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::algorithm::Algorithm;
use crate::authenticator_data::MAX_ID_LEN;
use crate::cose::{self, PublicKey};
use crate::encoding::{Version, b64, base64url, fingerprint, optional_base64url};
use crate::error::{Error, Result};
use crate::response::PUBLIC_KEY;

const MAX_TRANSPORTS: usize = 8;
const MAX_TRANSPORT_LEN: usize = 32;

/// A registered key. Store it whole, under its [`id`](Self::id), which must be unique.
///
/// Its serialised form is versioned, and later releases read it. Keep it private: nothing in it can
/// sign in, but an sd-MSS record holds the key that masks its hints.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Credential {
    version: Version,
    /// The credential ID. For sd-MSS this is the base ID, without a hint or an envelope.
    #[serde(with = "base64url")]
    pub id: Vec<u8>,
    /// The user handle as the key has it, with any envelope's prefix. If it is unknown, the handle
    /// in a response is not compared, and the credential's ID alone says whose it is.
    #[serde(default, with = "optional_base64url")]
    pub user_handle: Option<Vec<u8>>,
    /// Its algorithm. For an envelope, this is the suite inside.
    pub algorithm: Algorithm,
    /// For sd-MSS the record, which every sign-in replaces. Otherwise the COSE key.
    #[serde(with = "base64url")]
    pub public_key: Vec<u8>,
    /// The highest signature counter so far.
    pub counter: u32,
    /// How the client said that the key can be reached.
    pub transports: Vec<String>,
    /// The key's model as a hyphenated UUID, unless it was withheld. It is only a claim unless
    /// the credential is [`attested`](Self::attested).
    pub aaguid: Option<String>,
    /// Whether its provider may synchronise it, as last reported.
    pub backup_eligible: bool,
    /// Whether its provider has synchronised it, as last reported.
    pub backed_up: bool,
    /// Whether it was registered in the ES256 envelope.
    pub envelope: bool,
    /// Whether its attestation led to one of the site's trust anchors.
    pub attested: bool,
    /// Whether it is suspended on a sign of cloning. To lift that, also set the counter to zero,
    /// or an ordinary key whose counter fell is suspended again.
    pub suspended: bool,
    /// Whether the key stores the credential, if the client said (`credProps`).
    pub discoverable: Option<bool>,
    /// Whether it can evaluate a PRF, if the client said.
    pub prf: Option<bool>,
    /// Whether it can hold a large blob, if the client said.
    pub large_blob: Option<bool>,
    /// Whether it has ever checked a PIN or a fingerprint. Where verification is preferred, it must
    /// then go on doing so.
    // A site may compare the JSON of `Change::before` with its stored text, so absent stays absent.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub user_verified: bool,
    /// Whether [`OnClone::Refuse`](crate::OnClone::Refuse) holds an ordinary key to its counter. An
    /// earlier release may have stored a counter that the key never reaches, so its credentials are
    /// held to theirs only once it has risen.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub trusts_counter: bool,
    /// A digest of the last challenge that it answered. It makes every sign-in a change, so that of
    /// racing copies of one answer only one wins the swap, even for a key without a counter.
    pub(crate) last_challenge: Option<String>,
}

impl Credential {
    /// A credential that was registered with another library, for the same RP ID. Set its counter,
    /// transports, backup flags and user handle afterwards, where they are known.
    pub fn from_cose(id: &[u8], cose_key: &[u8]) -> Result<Self> {
        if !(1..=MAX_ID_LEN).contains(&id.len()) {
            let cause = format_args!("it must have 1 to {MAX_ID_LEN} bytes");
            return Err(Error::malformed("credential ID", cause));
        }
        Ok(Self::with_key(id, &PublicKey::vetted(cose_key)?, cose_key))
    }

    /// A credential from columns that a site took out of one. They are checked when they are used.
    pub fn from_parts(id: Vec<u8>, algorithm: Algorithm, public_key: Vec<u8>) -> Self {
        Self {
            version: Version,
            id,
            user_handle: None,
            algorithm,
            public_key,
            counter: 0,
            transports: Vec::new(),
            aaguid: None,
            backup_eligible: false,
            backed_up: false,
            envelope: false,
            attested: false,
            suspended: false,
            discoverable: None,
            prf: None,
            large_blob: None,
            user_verified: false,
            trusts_counter: !matches!(algorithm, Algorithm::SdMss(_)),
            last_challenge: None,
        }
    }

    /// The public key in COSE, for sd-MSS too, as [`from_cose`](Self::from_cose) reads it.
    pub fn cose_key(&self) -> Vec<u8> {
        match self.algorithm {
            Algorithm::SdMss(suite) => cose::wrap_record(suite, &self.public_key),
            _ => self.public_key.clone(),
        }
    }

    /// A name for pages and logs, which is of no use to a key: the first 16 bytes of the ID's
    /// SHA-256, in hex.
    pub fn fingerprint(&self) -> String {
        fingerprint(&self.id)
    }

    /// Keeps the first eight names that are short and printable. Transports are only advice, so the
    /// rest are dropped and not refused.
    pub fn set_transports(&mut self, names: &[String]) {
        let usable = |name: &&String| {
            (1..=MAX_TRANSPORT_LEN).contains(&name.len()) && !name.contains(char::is_control)
        };
        self.transports = names
            .iter()
            .filter(usable)
            .take(MAX_TRANSPORTS)
            .cloned()
            .collect();
    }

    /// Sets [`aaguid`](Self::aaguid) from its bytes, where zeros say that it was withheld.
    pub fn set_aaguid(&mut self, aaguid: &[u8; 16]) {
        let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&aaguid[group]));
        self.aaguid = (*aaguid != [0; 16]).then(|| groups.join("-"));
    }

    /// `cose_key` is the encoding that a stateless `key` was read from.
    pub(crate) fn with_key(id: &[u8], key: &PublicKey, cose_key: &[u8]) -> Self {
        let public_key = match key {
            PublicKey::SdMss(_, record) => record.to_bytes(),
            PublicKey::Stateless(..) | PublicKey::Es256K(_) => cose_key.to_vec(),
        };
        Self::from_parts(id.to_vec(), key.algorithm(), public_key)
    }

    pub(crate) fn key(&self) -> Result<PublicKey> {
        let key = match self.algorithm {
            Algorithm::SdMss(suite) => PublicKey::sd_mss(suite, &self.public_key),
            _ => PublicKey::from_cose(&self.public_key),
        };
        (key.ok().filter(|key| key.algorithm() == self.algorithm)).ok_or(Error::DamagedCredential)
    }

    /// The record, if this is an sd-MSS credential.
    pub fn record(&self) -> Result<Option<Record>> {
        let is_sd_mss = matches!(self.algorithm, Algorithm::SdMss(_));
        let record = is_sd_mss.then(|| Record::from_bytes(&self.public_key));
        record.transpose().map_err(|_| Error::DamagedCredential)
    }

    /// An entry of `allowCredentials` or `excludeCredentials` that names this credential as `id`.
    pub(crate) fn descriptor(&self, id: &[u8]) -> Value {
        let mut descriptor = json!({"type": PUBLIC_KEY, "id": b64(id)});
        if !self.transports.is_empty() {
            descriptor["transports"] = json!(self.transports);
        } else if let Algorithm::SdMss(_) = self.algorithm {
            // Browsers report this for our keys. Assuming it where a client reported nothing makes
            // all of them, and the decoys, look alike.
            descriptor["transports"] = json!(["usb"]);
        }
        descriptor
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential")
            .field("fingerprint", &self.fingerprint())
            .field("algorithm", &self.algorithm)
            .finish_non_exhaustive()
    }
}
