//! Statements: `"pqsk-tkt" ‖ issuer's ID ‖ u32 i ‖ R ‖ proof`. Nothing here sees a ticket's secret.

use alloc::vec::Vec;

use super::vault::{self, Device};
use super::{Error, Issuer, N};
use crate::error::SignError;
use crate::reader::Reader;

const MAGIC: &[u8; 8] = b"pqsk-tkt";

/// Spends the lowest ticket of `device` on `message`, which is `authData ‖ clientDataHash`.
///
/// The statement has been verified. [`SignError::NoKey`] means that `device` has no ticket of this
/// issuer for the message's site, and that nothing was spent.
pub fn attest<D: Device>(
    issuer: &Issuer,
    device: &mut D,
    message: &[u8],
) -> Result<Vec<u8>, SignError<D::Error>> {
    let statement = assemble(issuer, vault::release(issuer, device, message)?);
    let verified = statement.and_then(|bytes| issuer.verify(message, &bytes).map(|_| bytes));
    verified.map_err(|_| SignError::Glitch)
}

/// The [`Issuer::id`] that `signature` names, if it starts as a ticket's statement does.
pub fn claimed_issuer(signature: &[u8]) -> Option<[u8; 8]> {
    signature.strip_prefix(MAGIC)?.first_chunk().copied()
}

impl Issuer {
    /// The number of the ticket that made `statement` for `message`, which is
    /// `authData ‖ clientDataHash`. The caller must refuse a number that it has accepted before.
    pub fn verify(&self, message: &[u8], statement: &[u8]) -> Result<u32, Error> {
        if claimed_issuer(statement) != Some(self.id()) {
            return Err(Error::OtherIssuer);
        }
        let lengths = self.lengths();
        let mut reader = Reader::new(statement);
        reader.take(MAGIC.len() + self.id().len())?;
        reader.require_len(reader.offset() + size_of::<u32>() + N + lengths.proof)?;
        let number = u32::from_be_bytes(reader.array()?);
        let (randomiser, proof) = (reader.take(N)?, reader.rest());
        if number >> self.height() != 0 {
            return Err(Error::Number(number));
        }
        if !message.starts_with(self.rp_id_hash()) {
            return Err(Error::OtherSite);
        }
        let digest = self.selection(number, randomiser, &proof[..lengths.aux], message);
        self.construction().verify(self, number, digest, proof)?;
        Ok(number)
    }
}

pub(super) fn assemble(issuer: &Issuer, released: vault::Released) -> Result<Vec<u8>, Error> {
    let proof = issuer.construction().assemble(released.selected)?;
    let number = released.number.to_be_bytes();
    Ok([
        &MAGIC[..],
        &issuer.id(),
        &number,
        &released.randomiser,
        &proof,
    ]
    .concat())
}
