//! The format `android-key` (section 8.4): the keystore's certificate for the credential's own key.

use x509_cert::der::asn1::{AnyRef, ObjectIdentifier, OctetStringRef};
use x509_cert::der::{self, Decode, Reader, SliceReader, Tag, Tagged};

use super::statement::{Proof, Statement, invalid, require};
use crate::cose;
use crate::error::Result;

const KEY_DESCRIPTION: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.11129.2.1.17");
// Tags of an `AuthorizationList`, and the values that we need of them.
const PURPOSE: u32 = 1;
const ALL_APPLICATIONS: u32 = 600;
const ORIGIN: u32 = 702;
const SIGN: u32 = 2;
const GENERATED: u32 = 0;

/// What a `KeyDescription` says, whether software, a TEE or a StrongBox enforces it.
#[derive(Default)]
struct Description<'a> {
    challenge: &'a [u8],
    purposes: Vec<u32>,
    origins: Vec<u32>,
    for_all_applications: bool,
}

pub(super) fn verify(statement: &Statement<'_>) -> Result<Proof> {
    let chain = statement.chain()?;
    let Some((key, scheme)) = chain[0].key().zip(cose::scheme(statement.algorithm()?)) else {
        return Ok(Proof::Nothing);
    };
    statement.check_signature(&key, scheme, statement.message)?;
    statement.check_subject(Some(key))?;

    let description = (chain[0].extension(KEY_DESCRIPTION))
        .and_then(|extension| Description::read(extension.extn_value.as_bytes()).ok())
        .ok_or_else(|| invalid("its certificate has no readable key description"))?;
    require(
        description.challenge == statement.client_data_hash,
        "its certificate answers another challenge",
    )?;
    require(
        !description.for_all_applications,
        "its key is open to all applications",
    )?;
    require(
        !description.origins.is_empty()
            && description
                .origins
                .iter()
                .all(|&origin| origin == GENERATED),
        "it does not say that the keystore made its key",
    )?;
    require(
        description.purposes.contains(&SIGN),
        "it does not say that its key is for signing",
    )?;
    Ok(Proof::Chain { chain, model: None })
}

impl<'a> Description<'a> {
    fn read(der: &'a [u8]) -> der::Result<Self> {
        // Two versions and two security levels, and an ID after the challenge, are passed over.
        let [_, _, _, _, challenge, _, software, hardware, ..] =
            Vec::<AnyRef<'a>>::from_der(der)?[..]
        else {
            return Err(Tag::Sequence.value_error().into());
        };
        let mut description = Self {
            challenge: challenge.decode_as::<&OctetStringRef>()?.as_bytes(),
            ..Self::default()
        };
        for entry in [elements(software)?, elements(hardware)?].concat() {
            match entry.tag().number().value() {
                PURPOSE => {
                    for purpose in elements(AnyRef::from_der(entry.value())?)? {
                        description.purposes.push(purpose.decode_as()?);
                    }
                }
                ORIGIN => description.origins.push(u32::from_der(entry.value())?),
                ALL_APPLICATIONS => description.for_all_applications = true,
                _ => {}
            }
        }
        Ok(description)
    }
}

/// The elements of a sequence or a set, in the order given, as keystores do not all sort theirs.
fn elements(list: AnyRef<'_>) -> der::Result<Vec<AnyRef<'_>>> {
    let (mut reader, mut elements) = (SliceReader::new(list.value())?, Vec::new());
    while !reader.is_finished() {
        elements.push(reader.decode()?);
    }
    Ok(elements)
}
