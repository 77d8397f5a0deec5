//! What of a store may be in two places at once, and what cannot.

use alloc::string::String;
use alloc::vec::Vec;

use opensk::api::persist::{Persist, keys};
use opensk::ctap::status_code::CtapResult;
use pq_sig::Suite;
use wasefire_store::Storage;
use zeroize::Zeroizing;

use super::persist::record_id_of;
use super::{FORMAT, Flash, OpenError, RECORDS, Record, Update, decode_credential};
use crate::board::Fault;

/// The values that an archive takes. All else stays out, and so does whatever is added later: put
/// nothing here that is used once, or that is erased to keep the past secret.
fn is_archived(key: usize) -> bool {
    #[cfg(feature = "desktop")]
    if key == crate::verification::MARK {
        return true;
    }
    keys::CREDENTIALS.contains(&key)
        || keys::LARGE_BLOB_SHARDS.contains(&key)
        || matches!(
            key,
            FORMAT
                | keys::ATTESTATION_PRIVATE_KEY
                | keys::ATTESTATION_CERTIFICATE
                | keys::ATTESTATION_ID
                | keys::AAGUID
                | keys::KEY_STORE
                | keys::PIN_PROPERTIES
                | keys::PIN_RETRIES
                | keys::MIN_PIN_LENGTH
                | keys::MIN_PIN_LENGTH_RP_IDS
                | keys::FORCE_PIN_CHANGE
                | keys::ALWAYS_UV
        )
}

/// A credential that signs now, and would never sign in a copy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Irreplaceable {
    /// Its suite, which has no backup tier.
    pub suite: Suite,
    /// The RP ID. Like the user's name, it is text that a site chose.
    pub site: String,
    /// The user's name, which may be empty.
    pub user: String,
}

/// Lists the credentials that need this very store.
pub fn irreplaceable(storage: impl Storage) -> Result<Vec<Irreplaceable>, OpenError> {
    Ok(Flash::open(storage)?
        .irreplaceable()
        .map_err(|_| Fault::Flash)?)
}

/// Writes the values that an archive takes to `erased` flash, on which nothing else leaves a trace.
pub fn fill(storage: impl Storage, erased: impl Storage) -> Result<(), OpenError> {
    let (from, mut to) = (Flash::open(storage)?, Flash::open(erased)?);
    Ok(from.archive_to(&mut to).map_err(|_| Fault::Flash)?)
}

impl<S: Storage> Flash<S> {
    fn archive_to(&self, archive: &mut Flash<impl Storage>) -> CtapResult<()> {
        self.values(is_archived)?.try_for_each(|entry| {
            let (key, value) = entry?;
            let value = &Zeroizing::new(value);
            archive.apply(&[Update::Insert { key, value }])
        })
    }

    fn irreplaceable(&self) -> CtapResult<Vec<Irreplaceable>> {
        let mut discoverable = Vec::new();
        for entry in self.iter_credentials()? {
            discoverable.extend(decode_credential(entry?.1).and_then(|credential| {
                let user = credential.user_name.clone().unwrap_or_default();
                Some((credential.rp_id.clone(), user, record_id_of(credential)?))
            }));
        }
        let mut list = Vec::new();
        for entry in self.values(|key| RECORDS.contains(&key))? {
            let (key, value) = entry?;
            if let Some(record) = Record::decode(key, &value)
                && !record.suite.params().has_backup()
                && !record.saved.state.is_frozen()
            {
                let (site, user) = match discoverable.iter().find(|(.., id)| *id == record.id) {
                    Some((site, user, _)) => (site.clone(), user.clone()),
                    None => (record.label.site, record.label.user),
                };
                let suite = record.suite;
                list.push(Irreplaceable { suite, site, user });
            }
        }
        list.sort_by(|a, b| (&a.site, &a.user).cmp(&(&b.site, &b.user)));
        Ok(list)
    }
}
