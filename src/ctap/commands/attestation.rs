//! Which statement attests a registration, and the batch attestation key.

use alloc::vec;
use alloc::vec::Vec;

use opensk::api::crypto::ec_signing::{EcSecretKey, EcSignature};
use opensk::ctap::data_formats::{ES256_ALGORITHM, PackedAttestationStatement};
use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use zeroize::Zeroizing;

use super::{INTERNAL, INVALID_PARAMETER};
use crate::authenticator::Authenticator;
use crate::board::{Action, Board};
use crate::cbor;
use crate::handle::Es256Key;
use crate::software::Point;
use crate::store::MAX_VALUE_LEN;

impl<B: Board> Authenticator<B> {
    /// Takes `AAGUID ‖ P-256 key ‖ DER certificate`, which attest every later registration.
    pub(super) fn provision(&mut self, argument: &[u8]) -> CtapResult<Vec<u8>> {
        if !self.config.provisioning || self.env.flash.is_attested()? {
            return Err(Ctap2StatusCode::CTAP2_ERR_NOT_ALLOWED);
        }
        let (aaguid, rest) = argument
            .split_first_chunk::<16>()
            .ok_or(INVALID_PARAMETER)?;
        let (private_key, certificate) = rest.split_first_chunk::<32>().ok_or(INVALID_PARAMETER)?;
        self.require_touch(Action::Provision)?;
        let key = Es256Key::<B::Crypto>::import(private_key).ok_or(INVALID_PARAMETER)?;
        // This cannot be undone, so catch a mix-up of files: the point must be in the certificate.
        let Point { x, .. } = Point::of(&key);
        let is_for_key = certificate.windows(x.len()).any(|bytes| bytes == x);
        if !is_for_key || certificate.len() > MAX_VALUE_LEN {
            return Err(INVALID_PARAMETER);
        }
        let flash = &mut self.env.flash;
        flash
            .save_attestation(private_key, certificate, aaguid)
            .map_err(|_| Ctap2StatusCode::CTAP2_ERR_VENDOR_HARDWARE_FAILURE)?;
        Ok(cbor::empty_success())
    }

    /// A ticket's statement, or else the batch key's, or none.
    pub(crate) fn statement(
        &mut self,
        auth_data: &[u8],
        client_data_hash: &[u8],
    ) -> CtapResult<Option<PackedAttestationStatement>> {
        match self.ticket_statement(auth_data, client_data_hash)? {
            None => self.batch_statement(auth_data, client_data_hash),
            ticket => Ok(ticket),
        }
    }

    #[cfg(not(feature = "tickets"))]
    pub(super) fn ticket_statement(
        &self,
        _: &[u8],
        _: &[u8],
    ) -> CtapResult<Option<PackedAttestationStatement>> {
        Ok(None)
    }

    /// A `packed` statement by the batch key, if there is one.
    fn batch_statement(
        &self,
        auth_data: &[u8],
        client_data_hash: &[u8],
    ) -> CtapResult<Option<PackedAttestationStatement>> {
        let Some(attestation) = self.env.flash.own_attestation()? else {
            return Ok(None);
        };
        let private_key = Zeroizing::new(attestation.wrapped_private_key);
        let key = Es256Key::<B::Crypto>::import(&private_key).ok_or(INTERNAL)?;
        Ok(Some(PackedAttestationStatement {
            alg: ES256_ALGORITHM,
            sig: key.sign(&[auth_data, client_data_hash].concat()).to_der(),
            x5c: Some(vec![attestation.certificate]),
            ecdaa_key_id: None,
        }))
    }
}
