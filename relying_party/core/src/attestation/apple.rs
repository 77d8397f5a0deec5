//! The format `apple` (section 8.8): a certificate made for this one registration.

use x509_cert::der::asn1::ObjectIdentifier;

use super::statement::{Proof, Statement, require};
use crate::encoding::sha256;
use crate::error::Result;

const NONCE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113635.100.8.2");
/// The start of `SEQUENCE { [1] OCTET STRING }` around 32 bytes, which DER writes in only one way.
const NONCE_HEAD: [u8; 6] = [0x30, 36, 0xa1, 34, 0x04, 32];

pub(super) fn verify(statement: &Statement<'_>) -> Result<Proof> {
    let chain = statement.chain()?;
    let nonce = (chain[0].extension(NONCE))
        .and_then(|nonce| nonce.extn_value.as_bytes().strip_prefix(&NONCE_HEAD));
    require(
        nonce == Some(&sha256(statement.message)),
        "its certificate lacks this registration's nonce",
    )?;
    statement.check_subject(chain[0].key())?;
    Ok(Proof::Chain { chain, model: None })
}
