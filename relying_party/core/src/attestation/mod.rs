//! The attestation object (section 6.5), and whether its statement (section 8) earns trust.
//!
//! A false statement is always refused. One that we cannot check proves nothing, like `none`.

mod android;
mod apple;
mod packed;
mod statement;
pub(crate) mod ticket;
mod tpm;
mod u2f;

use std::collections::BTreeMap;

use serde_cbor_2::Value;

use self::statement::{Proof, Statement, invalid};
use self::ticket::Ticket;
use crate::authenticator_data::{AttestedCredential, AuthenticatorData};
use crate::ceremony::{Expected, since_1970};
use crate::config::Policy;
use crate::cose::PublicKey;
use crate::credential::Credential;
use crate::encoding::{MAX_MEMBER_LEN, within};
use crate::error::{Error, Result};
use crate::response::RegistrationResponse;
use crate::{client_data, x509};

const PART: &str = "attestation object";
/// Twice the usual limit, as a certificate for ML-DSA-87 has 7 KiB.
const MAX_OBJECT_LEN: usize = 2 * MAX_MEMBER_LEN;

/// Whether a new credential must prove where it was made.
pub(crate) fn is_demanded(policy: &Policy) -> bool {
    !policy.trust_anchors.is_empty() || !policy.ticket_issuers.is_empty()
}

/// Makes the checks of section 7.1, save those of the algorithm and of uniqueness. `open` gives the
/// credential for the ID and the key that passed them.
pub(crate) fn check(
    response: &RegistrationResponse,
    expected: &Expected<'_>,
    open: impl FnOnce(AttestedCredential<'_>, &PublicKey) -> Result<Credential>,
) -> Result<(Credential, Option<Ticket>)> {
    let (id, response) = (response.id()?, &response.response);
    let client_data_hash = client_data::check(&response.client_data, "webauthn.create", expected)?;
    let object: BTreeMap<String, Value> =
        serde_cbor_2::from_slice(within(MAX_OBJECT_LEN, PART, &response.attestation_object)?)
            .map_err(|error| Error::malformed(PART, error))?;
    let (Some(Value::Text(format)), Some(members), Some(Value::Bytes(auth_data))) = (
        object.get("fmt"),
        object.get("attStmt"),
        object.get("authData"),
    ) else {
        return Err(Error::malformed(PART, "it needs fmt, attStmt and authData"));
    };
    let data = AuthenticatorData::check(auth_data, expected)?;
    let credential = data
        .credential
        .ok_or_else(|| Error::malformed(PART, "it holds no credential"))?;
    if credential.id != id {
        return Err(Error::malformed(PART, "its credential ID is not the rawId"));
    }
    let key = PublicKey::vetted(credential.cose_key)?;

    let statement = Statement {
        members,
        credential,
        key: &key,
        rp_id_hash: data.rp_id_hash,
        client_data_hash: &client_data_hash,
        message: &[&auth_data[..], &client_data_hash].concat(),
    };
    let policy = &expected.rp.config().policy;
    let proof = match format.as_str() {
        "none" if *members == Value::Map(BTreeMap::new()) => Proof::Nothing,
        "none" => return Err(invalid("the format none must have an empty statement")),
        "packed" => match ticket::verify(&statement, &policy.ticket_issuers)? {
            Some(proof) => proof,
            None => packed::verify(&statement)?,
        },
        "tpm" => tpm::verify(&statement)?,
        "android-key" => android::verify(&statement)?,
        "apple" => apple::verify(&statement)?,
        "fido-u2f" => u2f::verify(&statement)?,
        _ => Proof::Nothing,
    };
    let trusted = match &proof {
        Proof::Nothing => false,
        Proof::Ticket(_) => true,
        Proof::Chain { chain, model } => x509::leads_to(
            chain,
            &policy.trust_anchors,
            model.as_ref(),
            since_1970(expected.now),
        ),
    };
    if is_demanded(policy) && !trusted {
        return Err(Error::UntrustedAttestation);
    }
    let mut new = open(credential, &key)?;
    new.counter = data.counter;
    new.user_verified = data.user_verified;
    new.backup_eligible = data.backup_eligible;
    new.backed_up = data.backed_up;
    new.attested = trusted;
    new.set_aaguid(credential.aaguid);
    match proof {
        Proof::Ticket(ticket) => Ok((new, Some(ticket))),
        _ => Ok((new, None)),
    }
}
