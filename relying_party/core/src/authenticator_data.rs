//! The authenticator data (section 6.1): what the key says about the ceremony.

use serde::Deserialize;
use serde_cbor_2::Value;

use crate::ceremony::Expected;
use crate::encoding::{bounded, sha256};
use crate::error::{Error, Result};
use crate::words::Requirement;

const PART: &str = "authenticator data";

/// The most bytes in a credential ID.
pub(crate) const MAX_ID_LEN: usize = 1023;

const USER_PRESENT: u8 = 0x01;
const USER_VERIFIED: u8 = 0x04;
const BACKUP_ELIGIBLE: u8 = 0x08;
const BACKED_UP: u8 = 0x10;
const HAS_CREDENTIAL: u8 = 0x40;
const HAS_EXTENSIONS: u8 = 0x80;

pub(crate) struct AuthenticatorData<'a> {
    pub(crate) rp_id_hash: &'a [u8; 32],
    pub(crate) user_verified: bool,
    pub(crate) backup_eligible: bool,
    pub(crate) backed_up: bool,
    pub(crate) counter: u32,
    pub(crate) credential: Option<AttestedCredential<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct AttestedCredential<'a> {
    pub(crate) aaguid: &'a [u8; 16],
    pub(crate) id: &'a [u8],
    pub(crate) cose_key: &'a [u8],
}

impl<'a> AuthenticatorData<'a> {
    /// Reads `bytes` to their very end, then checks the RP ID and the flags.
    pub(crate) fn check(bytes: &'a [u8], expected: &Expected<'_>) -> Result<Self> {
        let mut rest = bounded(PART, bytes)?;
        let rp_id_hash = take(&mut rest)?;
        let &[flags] = take(&mut rest)?;
        let has = |flag: u8| flags & flag != 0;
        let data = Self {
            rp_id_hash,
            user_verified: has(USER_VERIFIED),
            backup_eligible: has(BACKUP_ELIGIBLE),
            backed_up: has(BACKED_UP),
            counter: u32::from_be_bytes(*take(&mut rest)?),
            credential: has(HAS_CREDENTIAL)
                .then(|| take_credential(&mut rest))
                .transpose()?,
        };
        if has(HAS_EXTENSIONS) {
            // No output that the key gives here bears on a decision of ours.
            take_map(&mut rest)?;
        }

        if !rest.is_empty() {
            Err(Error::malformed(
                PART,
                format_args!("{} bytes follow its end", rest.len()),
            ))
        } else if *rp_id_hash != sha256(expected.rp.config().rp_id.as_bytes()) {
            Err(Error::WrongRpId)
        } else if expected.user_present && !has(USER_PRESENT) {
            Err(Error::UserNotPresent)
        } else if expected.verification == Requirement::Required && !data.user_verified {
            Err(Error::UserNotVerified)
        } else if data.backed_up && !data.backup_eligible {
            Err(Error::BackupFlags)
        } else {
            Ok(data)
        }
    }
}

fn take_credential<'a>(rest: &mut &'a [u8]) -> Result<AttestedCredential<'a>> {
    let aaguid = take(rest)?;
    let len = usize::from(u16::from_be_bytes(*take(rest)?));
    if !(1..=MAX_ID_LEN).contains(&len) {
        let cause = format_args!("it has {len} bytes, and must have 1 to {MAX_ID_LEN}");
        return Err(Error::malformed("credential ID", cause));
    }
    let id = rest.split_off(..len).ok_or_else(cut_short)?;
    Ok(AttestedCredential {
        aaguid,
        id,
        cose_key: take_map(rest)?,
    })
}

fn take<'a, const N: usize>(rest: &mut &'a [u8]) -> Result<&'a [u8; N]> {
    let (first, after) = rest.split_first_chunk().ok_or_else(cut_short)?;
    *rest = after;
    Ok(first)
}

/// Takes the bytes of one CBOR map, whose keys may come in any order.
fn take_map<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let mut decoder = serde_cbor_2::Deserializer::from_slice(rest);
    match Value::deserialize(&mut decoder) {
        Ok(Value::Map(_)) => rest
            .split_off(..decoder.byte_offset())
            .ok_or_else(cut_short),
        Ok(_) => Err(Error::malformed(PART, "a CBOR map was expected")),
        Err(error) => Err(Error::malformed(PART, error)),
    }
}

fn cut_short() -> Error {
    Error::malformed(PART, "it is cut short")
}
