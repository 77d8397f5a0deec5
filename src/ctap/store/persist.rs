//! OpenSK's values, with each change of several made one transaction.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use opensk::api::persist::{
    Attestation, AttestationId, LargeBlobBuffer, Persist, PersistCredentialIter, PersistIter, keys,
};
use opensk::ctap::cbor_read;
use opensk::ctap::data_formats::PublicKeyCredentialSource;
#[cfg(feature = "desktop")]
use opensk::ctap::fingerprint::TemplateInfo;
use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use wasefire_store::Storage;
use zeroize::Zeroizing;

use super::space::{Class, words};
use super::{Flash, MAX_VALUE_LEN, Update};
use crate::handle::{Handle, RecordId};
#[cfg(feature = "desktop")]
use crate::verification;

/// The AAGUID of a key without attestation.
const AAGUID: [u8; 16] = 0xcd6d508c_8f91_453d_a11f_188c2f896b61_u128.to_be_bytes();

/// U2F has no way to say "no attestation". A key without its own uses this one, which is public
/// and the same everywhere, so that it neither proves nor reveals anything.
const UNATTESTED_KEY: &[u8; 32] = b"pqsk: this key attests nothing. ";
const UNATTESTED_CERTIFICATE: &[u8] = include_bytes!("unattested.der");

/// A discoverable credential as OpenSK encodes it, and the key that it goes under.
pub(crate) struct Discoverable {
    key: usize,
    value: Zeroizing<Vec<u8>>,
}

pub(crate) fn decode_credential(value: Vec<u8>) -> Option<PublicKeyCredentialSource> {
    cbor_read(&Zeroizing::new(value)).ok()?.try_into().ok()
}

/// The record ID of an encoded credential, if it is post-quantum.
fn record_id(value: &[u8]) -> Option<RecordId> {
    record_id_of(decode_credential(value.to_vec())?)
}

pub(super) fn record_id_of(credential: PublicKeyCredentialSource) -> Option<RecordId> {
    Some(Handle::from_private_key(credential.wrapped_private_key)?.record_id())
}

impl<S: Storage> Flash<S> {
    pub(crate) fn discoverable(&self, id: &[u8]) -> CtapResult<Option<PublicKeyCredentialSource>> {
        // The ID is the first value of the map, after three heads. Parse only what starts so.
        const ID_OFFSET: usize = 4;
        for entry in self.iter_credentials()? {
            let mut value = Zeroizing::new(entry?.1);
            if value
                .get(ID_OFFSET..)
                .is_some_and(|rest| rest.starts_with(id))
            {
                return Ok(decode_credential(core::mem::take(&mut value))
                    .filter(|c| c.credential_id == id));
            }
        }
        Ok(None)
    }

    /// Writes a credential and its `record`. A credential that it overwrites loses its own record.
    pub(crate) fn put_discoverable(
        &mut self,
        credential: &Discoverable,
        record: Option<Update<'_>>,
    ) -> CtapResult<()> {
        let Discoverable { key, value } = credential;
        let mut updates = vec![Update::Insert { key: *key, value }];
        updates.extend(record);
        let added = updates
            .iter()
            .filter_map(Update::value)
            .map(|v| words(v.len()))
            .sum();
        let mut freed = 0;
        let mut orphan = None;
        if let Some(old) = self.read(*key)?.map(Zeroizing::new) {
            freed += words(old.len());
            if let Some(id) = record_id(&old).filter(|&id| Some(id) != record_id(value))
                && let Some(found) = self.find_record(&id)?
            {
                if found.is_pinned() {
                    freed += words(found.record.encode(found.key).len());
                }
                orphan = Some(found.key);
            }
        }
        self.admit(added, freed)?;
        if let Some(key) = orphan {
            updates.extend(self.record_removal(key)?);
        }
        self.apply(&updates)
    }

    pub(crate) fn is_attested(&self) -> CtapResult<bool> {
        Ok(self.own_attestation()?.is_some())
    }

    pub(crate) fn save_attestation(
        &mut self,
        private_key: &[u8],
        certificate: &[u8],
        aaguid: &[u8],
    ) -> CtapResult<()> {
        let values = [
            (keys::ATTESTATION_PRIVATE_KEY, private_key),
            (keys::ATTESTATION_CERTIFICATE, certificate),
            (keys::AAGUID, aaguid),
        ];
        self.make_room(
            Class::Pinned,
            values.iter().map(|(_, v)| words(v.len())).sum(),
        )?;
        self.apply(&values.map(|(key, value)| Update::Insert { key, value }))
    }

    pub(crate) fn own_attestation(&self) -> CtapResult<Option<Attestation>> {
        let Some(wrapped_private_key) = self.read(keys::ATTESTATION_PRIVATE_KEY)? else {
            return Ok(None);
        };
        let certificate = self.read(keys::ATTESTATION_CERTIFICATE)?;
        Ok(certificate.map(|certificate| Attestation {
            wrapped_private_key,
            certificate,
        }))
    }
}

impl<S: Storage> Persist for Flash<S> {
    fn find(&self, key: usize) -> CtapResult<Option<Vec<u8>>> {
        self.read(key)
    }

    /// Settings are few and small, so a full key still takes them: a PIN attempt must be counted.
    fn insert(&mut self, key: usize, value: &[u8]) -> CtapResult<()> {
        self.make_room(Class::Pinned, words(value.len()))?;
        self.apply(&[Update::Insert { key, value }])
    }

    fn remove(&mut self, key: usize) -> CtapResult<()> {
        self.apply(&[Update::Remove { key }])
    }

    fn iter(&self) -> CtapResult<PersistIter<'_>> {
        Ok(Box::new(
            self.entries(|_| true)?.map(|entry| Ok(entry?.get_key())),
        ))
    }

    /// A reset is one operation here, so there is never half of one to finish.
    fn init(&mut self) -> CtapResult<()> {
        Ok(())
    }

    fn reset(&mut self) -> CtapResult<()> {
        self.write(|store| store.clear(super::TICKETS.end))
    }

    fn write_credential_bytes(&mut self, key: usize, value: &[u8]) -> CtapResult<()> {
        let credential = Discoverable {
            key,
            value: Zeroizing::new(value.to_vec()),
        };
        let old_id = self
            .read(key)?
            .and_then(|old| record_id(&Zeroizing::new(old)));
        if record_id(value).is_some_and(|id| Some(id) != old_id) {
            // Key generation comes next, and if that is cancelled the older credential must live.
            self.held = Some(credential);
            return Ok(());
        }
        self.put_discoverable(&credential, None)
    }

    fn remove_credential(&mut self, key: usize) -> CtapResult<()> {
        let mut updates = vec![Update::Remove { key }];
        if let Some(id) = record_id(&Zeroizing::new(self.credential_bytes(key)?))
            && let Some(found) = self.find_record(&id)?
        {
            updates.extend(self.record_removal(found.key)?);
        }
        self.apply(&updates)
    }

    /// One pass over the store, where the default makes one for each credential.
    fn iter_credentials(&self) -> CtapResult<PersistCredentialIter<'_>> {
        Ok(Box::new(
            self.values(|key| keys::CREDENTIALS.contains(&key))?,
        ))
    }

    fn free_credential_key(&self) -> CtapResult<usize> {
        let taken = self.keys_in(keys::CREDENTIALS)?;
        keys::CREDENTIALS
            .into_iter()
            .find(|key| taken.binary_search(key).is_err())
            .ok_or(Ctap2StatusCode::CTAP2_ERR_KEY_STORE_FULL)
    }

    #[cfg(feature = "desktop")]
    fn template_infos(&self) -> CtapResult<Vec<TemplateInfo>> {
        let has_sensor = self.vouching || self.read(verification::MARK)?.is_some();
        Ok(Vec::from_iter(has_sensor.then(|| TemplateInfo {
            template_id: Vec::new(),
            template_friendly_name: None,
        })))
    }

    /// The default is a constant 1, which relying parties take for a cloned key.
    fn global_signature_counter(&self) -> CtapResult<u32> {
        Ok(0)
    }

    fn commit_large_blob_array(&mut self, blobs: &LargeBlobBuffer) -> CtapResult<()> {
        self.make_room(Class::Pinned, words(blobs.len()))?;
        let mut parts = blobs.chunks(MAX_VALUE_LEN);
        let updates = keys::LARGE_BLOB_SHARDS.map(|key| match parts.next() {
            Some(value) => Update::Insert { key, value },
            None => Update::Remove { key },
        });
        self.apply(&updates.collect::<Vec<_>>())
    }

    fn get_attestation(&self, id: AttestationId) -> CtapResult<Option<Attestation>> {
        if id != AttestationId::Batch {
            return Ok(None);
        }
        Ok(Some(self.own_attestation()?.unwrap_or_else(|| {
            Attestation {
                wrapped_private_key: UNATTESTED_KEY.to_vec(),
                certificate: UNATTESTED_CERTIFICATE.to_vec(),
            }
        })))
    }

    fn aaguid(&self) -> CtapResult<[u8; 16]> {
        let own = self
            .read(keys::AAGUID)?
            .and_then(|value| value.try_into().ok());
        Ok(own.unwrap_or(AAGUID))
    }
}
