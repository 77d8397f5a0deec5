//! Which statement attests a registration, and the batch attestation key.

use alloc::vec;

use opensk::api::crypto::ec_signing::{EcSecretKey, EcSignature};
use opensk::ctap::data_formats::{ES256_ALGORITHM, PackedAttestationStatement};
use opensk::ctap::status_code::CtapResult;
use zeroize::Zeroizing;

use super::INTERNAL;
use crate::authenticator::Authenticator;
use crate::board::Board;
use crate::handle::Es256Key;
use crate::software::Point;
use crate::store::MAX_VALUE_LEN;

/// Why an attestation key was not installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProvisionError {
    /// An attestation key is installed once, and a reset keeps it.
    #[error("this key already has an attestation key")]
    AlreadyProvisioned,
    /// The private key is zero, or not below the order of the curve.
    #[error("the private key is not a P-256 key")]
    InvalidKey,
    /// The certificate does not fit in one value of the store.
    #[error("the certificate is longer than {MAX_VALUE_LEN} bytes")]
    CertificateTooLong,
    /// The certificate is for another key, or is not in DER.
    #[error("the certificate is not a DER certificate for this private key")]
    WrongCertificate,
    /// The flash is worn out, or failed.
    #[error("the attestation key could not be stored")]
    Flash,
}

impl<B: Board> Authenticator<B> {
    /// Installs the P-256 key and the DER certificate that attest every later registration.
    pub fn provision(
        &mut self,
        private_key: &[u8; 32],
        certificate: &[u8],
        aaguid: &[u8; 16],
    ) -> Result<(), ProvisionError> {
        self.health().map_err(|_| ProvisionError::Flash)?;
        if self
            .env
            .flash
            .is_attested()
            .map_err(|_| ProvisionError::Flash)?
        {
            return Err(ProvisionError::AlreadyProvisioned);
        }
        if certificate.len() > MAX_VALUE_LEN {
            return Err(ProvisionError::CertificateTooLong);
        }
        let key = Es256Key::<B::Crypto>::import(private_key).ok_or(ProvisionError::InvalidKey)?;
        // This cannot be undone, so catch a mix-up of files: the point must be in the certificate.
        let Point { x, .. } = Point::of(&key);
        if !certificate.windows(x.len()).any(|bytes| bytes == x) {
            return Err(ProvisionError::WrongCertificate);
        }
        let saved = self
            .env
            .flash
            .save_attestation(private_key, certificate, aaguid);
        self.commit().and(saved).map_err(|_| ProvisionError::Flash)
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
