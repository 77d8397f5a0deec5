//! The format `packed` (section 8.2), for a credential of any algorithm.

use x509_cert::der::oid::db::rfc4519::{C, CN, O, OU};

use super::statement::{BAD_SIGNATURE, Proof, Statement, require};
use crate::cose;
use crate::error::Result;
use crate::x509::Certificate;

pub(super) fn verify(statement: &Statement<'_>) -> Result<Proof> {
    let number = statement.algorithm()?;
    if statement.member("x5c").is_none() {
        return self_signed(statement, number);
    }
    let chain = statement.chain()?;
    let Some((key, scheme)) = chain[0].key().zip(cose::scheme(number)) else {
        return Ok(Proof::Nothing);
    };
    statement.check_signature(&key, scheme, statement.message)?;
    require(
        names_a_maker(&chain[0]),
        "its certificate needs a country, a maker, a name and the unit Authenticator Attestation",
    )?;
    statement.of_model(chain)
}

fn self_signed(statement: &Statement<'_>, number: i128) -> Result<Proof> {
    let key = statement.key;
    require(
        key.stateless().is_some(),
        "an sd-MSS key never signs its own registration",
    )?;
    require(
        number == key.algorithm().cose().into(),
        "its algorithm is not the credential's",
    )?;
    require(
        key.made(statement.message, statement.bytes("sig")?),
        BAD_SIGNATURE,
    )?;
    Ok(Proof::Nothing)
}

/// The demands of section 8.2.1 on the subject.
fn names_a_maker(certificate: &Certificate) -> bool {
    let attributes = |oid| {
        certificate
            .fields()
            .subject()
            .iter()
            .filter(move |attribute| attribute.oid == oid)
    };
    [C, O, OU, CN]
        .into_iter()
        .all(|oid| attributes(oid).next().is_some())
        && attributes(OU).all(|unit| unit.value.value() == b"Authenticator Attestation")
}
