//! A credential as Python sites store it: WebAuthn's attested credential data (section 6.5.1).
//!
//! Those have no room for a counter or anything else that the core remembers. So their COSE key has
//! one more member, `"pqsk"`, which python-fido2 ignores: the core's own versioned JSON, with the ID
//! and the key left empty. A credential without it has yet to sign in here.

use std::collections::BTreeMap;

use pqsk_rp_core::{Algorithm, Credential, Error};
use serde_cbor_2::Value;

const DETAILS: &str = "pqsk";

/// A key that cannot be read is refused only when it signs, so that its owner's others work.
pub(crate) fn read(bytes: &[u8]) -> Result<Credential, Error> {
    let (aaguid, id, key) = split(bytes).ok_or(Error::DamagedCredential)?;
    let mut members: BTreeMap<Value, Value> = serde_cbor_2::from_slice(key).unwrap_or_default();
    let mut credential = Credential::from_cose(id, key)
        .unwrap_or_else(|_| Credential::from_parts(id.to_vec(), Algorithm::Es256, Vec::new()));
    if let Some(Value::Text(details)) = members.remove(&Value::Text(DETAILS.into())) {
        let mut whole: Credential = serde_json::from_str(&details)
            .map_err(|error| Error::malformed("stored credential", error))?;
        (whole.id, whole.algorithm, whole.public_key) =
            (credential.id, credential.algorithm, credential.public_key);
        credential = whole;
    }
    credential.set_aaguid(aaguid);
    Ok(credential)
}

pub(crate) fn write(credential: &Credential) -> Result<Vec<u8>, Error> {
    let damaged = |_| Error::DamagedCredential;
    let mut members: BTreeMap<Value, Value> =
        serde_cbor_2::from_slice(&credential.cose_key()).map_err(damaged)?;
    // An authenticator may add members of any kind, and python-fido2 reads only some kinds.
    members.retain(|label, value| {
        matches!(
            (label, value),
            (Value::Integer(_), Value::Integer(_) | Value::Bytes(_))
        )
    });
    let mut rest = credential.clone();
    (rest.id, rest.public_key) = Default::default();
    let uuid = rest.aaguid.take().unwrap_or_default().replace('-', "");
    members.insert(Value::Text(DETAILS.into()), crate::text(&rest).into());

    let aaguid = u128::from_str_radix(&uuid, 16).unwrap_or(0).to_be_bytes();
    let id_len = u16::try_from(credential.id.len()).map_err(|_| Error::DamagedCredential)?;
    let mut bytes = [&aaguid[..], &id_len.to_be_bytes(), &credential.id].concat();
    serde_cbor_2::to_writer(&mut bytes, &members).map_err(damaged)?;
    Ok(bytes)
}

/// The AAGUID, the credential ID and the COSE key.
fn split(bytes: &[u8]) -> Option<(&[u8; 16], &[u8], &[u8])> {
    let (aaguid, rest) = bytes.split_first_chunk()?;
    let (id_len, rest) = rest.split_first_chunk()?;
    let (id, key) = rest.split_at_checked(u16::from_be_bytes(*id_len).into())?;
    Some((aaguid, id, key))
}
