//! Bringing over the credentials that a site already has, and taking them out again.

use super::Holder;
use super::model::{Account, Credential};
use super::names::{self, Username};
use crate::database::transact;
use crate::{Accounts, Algorithm, Error, EventKind, Result};

/// A credential that was registered with another library, for the same RP ID.
#[derive(Clone)]
#[non_exhaustive]
pub struct ImportedCredential {
    /// The credential ID.
    pub id: Vec<u8>,
    /// The public key in COSE, as most libraries store it.
    pub cose_key: Vec<u8>,
    /// The `user.id` that was sent at its registration.
    pub user_handle: Vec<u8>,
    /// The last signature counter.
    pub counter: u32,
    /// The transports that the client reported.
    pub transports: Vec<String>,
    /// What its owner calls it.
    pub label: String,
    /// Whether its provider may synchronise it.
    pub backup_eligible: bool,
    /// Whether its provider has synchronised it.
    pub backed_up: bool,
    /// The key's model. Zeros say that it is unknown.
    pub aaguid: [u8; 16],
    /// Whether it has checked a PIN or a fingerprint, and so must go on doing that.
    pub user_verified: bool,
    /// The classical algorithm that a post-quantum key counts as, until an operator confirms it.
    pub added_under: Option<Algorithm>,
}

impl ImportedCredential {
    /// A credential with a counter of zero, and no transports, label, backup flags or model.
    pub fn new(
        id: impl Into<Vec<u8>>,
        cose_key: impl Into<Vec<u8>>,
        user_handle: impl Into<Vec<u8>>,
    ) -> Self {
        Self {
            id: id.into(),
            cose_key: cose_key.into(),
            user_handle: user_handle.into(),
            counter: 0,
            transports: Vec::new(),
            label: String::new(),
            backup_eligible: false,
            backed_up: false,
            aaguid: [0; 16],
            user_verified: false,
            added_under: None,
        }
    }

    /// A passkey of webauthn-rs. Its user handle is the 16 bytes of the user's UUID.
    #[cfg(feature = "webauthn-rs")]
    pub fn from_passkey(
        passkey: webauthn_rs::prelude::Passkey,
        user_handle: impl Into<Vec<u8>>,
    ) -> Self {
        use std::collections::BTreeMap;

        use serde_cbor_2::Value;
        use webauthn_rs::prelude::COSEKeyType;

        let credential = webauthn_rs::prelude::Credential::from(passkey);
        let (integer, bytes) = (Value::Integer, Value::Bytes);
        let (key_type, parameters) = match credential.cred.key {
            COSEKeyType::EC_OKP(key) => (1, vec![integer(key.curve as i128), bytes(key.x)]),
            COSEKeyType::EC_EC2(key) => (
                2,
                vec![integer(key.curve as i128), bytes(key.x), bytes(key.y)],
            ),
            COSEKeyType::RSA(key) => (3, vec![bytes(key.n), bytes(key.e.into())]),
        };
        let common = [
            (1, integer(key_type)),
            (3, integer(credential.cred.type_ as i128)),
        ];
        let map: BTreeMap<i8, Value> = common
            .into_iter()
            .chain([-1, -2, -3].into_iter().zip(parameters))
            .collect();
        let cose_key = serde_cbor_2::to_vec(&map).expect("CBOR can hold these integers and bytes");
        Self {
            counter: credential.counter,
            backup_eligible: credential.backup_eligible,
            backed_up: credential.backup_state,
            user_verified: credential.user_verified,
            transports: credential
                .transports
                .iter()
                .flatten()
                .map(ToString::to_string)
                .collect(),
            ..Self::new(credential.cred_id, cose_key, user_handle)
        }
    }

    fn to_credential(&self) -> Result<Credential> {
        if !(1..=64).contains(&self.user_handle.len()) {
            return Err(Error::malformed(
                "user handle",
                "it must have 1 to 64 bytes",
            ));
        }
        let mut core = pqsk_rp_core::Credential::from_cose(&self.id, &self.cose_key)?;
        core.user_handle = Some(self.user_handle.clone());
        core.counter = self.counter;
        core.backup_eligible = self.backup_eligible || self.backed_up;
        core.backed_up = self.backed_up;
        core.set_transports(&self.transports);
        core.set_aaguid(&self.aaguid);
        core.user_verified = self.user_verified;
        let mut credential = Credential::new(core, names::label(&self.label)?);
        credential.added_under = self.added_under.filter(|adder| !adder.is_post_quantum());
        Ok(credential)
    }
}

impl Accounts {
    /// Adds an existing credential to an account, making the account if need be, and returns the
    /// credential's [ID](crate::CredentialInfo::id).
    ///
    /// Names that differ only in case, spacing or Unicode form are one account here, though the old
    /// system may have told them apart. So a credential joins others only if its name is spelt
    /// exactly as theirs was, or it has the user handle of one of them. Otherwise the answer is
    /// [`Error::NameClash`], and one of the two users needs a new name.
    pub async fn import(&self, username: &str, imported: ImportedCredential) -> Result<String> {
        let name = Username::parse(username)?;
        transact!(self.db, tx => {
            let credential = imported.to_credential()?;
            let id = credential.id();
            let detail = format!("a key for {} was imported", credential.algorithm);
            let mut holder = match self.db.get(&name.key).await? {
                Some(account) => Holder::Existing(account),
                None => Holder::New(name.key.clone(), Account::new(name.shown.clone(), Account::new_handle())),
            };
            if let Holder::New(key, account) = &holder {
                match self.check_free(key, account, false).await {
                    // The commit will fail, and the next round will find that account.
                    Err(Error::UsernameTaken) => {}
                    checked => checked?,
                }
            }
            admit(holder.account_mut(), username, &credential)?;
            let account = self.add(tx, holder, credential).await?;
            self.audit(tx, EventKind::Imported, &account.name, Some(&id), &detail);
            Ok(id)
        })
    }

    /// An account's credentials as [`import`](Self::import) takes them, to move its user to another
    /// store or another library. Suspended ones are left out, since they would work again there.
    ///
    /// An sd-MSS public key changes with every sign-in, and two places that hold it would each accept
    /// a one-time key once. So stop signing in here before you export. Keep the result private: such
    /// a key holds the secret that masks its hints.
    pub async fn export(&self, username: &str) -> Result<Vec<ImportedCredential>> {
        let account = self.named(username).await?;
        let active = account.credentials.iter().filter(|known| !known.suspended);
        active.map(export).collect()
    }
}

/// Lets `credential`, which the old system had under `spelling`, into an account that is its owner's.
fn admit(account: &mut Account, spelling: &str, credential: &Credential) -> Result<()> {
    if account.credentials.is_empty() {
        account.imported_as = (spelling != account.name).then(|| spelling.to_owned());
        return Ok(());
    }
    let same_handle =
        (account.credentials.iter()).any(|known| known.user_handle == credential.user_handle);
    if same_handle || spelling == account.imported_as.as_ref().unwrap_or(&account.name) {
        Ok(())
    } else {
        Err(Error::NameClash(account.name.clone()))
    }
}

fn export(credential: &Credential) -> Result<ImportedCredential> {
    // A damaged record is refused here, and not by whoever imports it.
    credential.record()?;
    let aaguid = credential.aaguid.as_deref().unwrap_or_default();
    // The importer would hold a key to a counter that it has already fallen from.
    let counter = match credential.last_warned() {
        true => 0,
        false => credential.counter,
    };
    Ok(ImportedCredential {
        id: credential.id.clone(),
        cose_key: credential.cose_key(),
        user_handle: credential.user_handle.clone().unwrap_or_default(),
        counter,
        transports: credential.transports.clone(),
        label: credential.label.clone(),
        backup_eligible: credential.backup_eligible,
        backed_up: credential.backed_up,
        aaguid: hex::FromHex::from_hex(aaguid.replace('-', "")).unwrap_or_default(),
        user_verified: credential.user_verified,
        added_under: credential.added_under,
    })
}
