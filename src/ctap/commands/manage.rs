//! authenticatorGetInfo and authenticatorCredentialManagement.

use alloc::vec::Vec;

use opensk::ctap::response::{
    AuthenticatorCredentialManagementResponse, AuthenticatorGetInfoResponse,
};
use opensk::ctap::status_code::CtapResult;
use pq_sig::ml_dsa;

use crate::authenticator::Authenticator;
use crate::board::Board;
use crate::cbor;
use crate::env::MAX_ID_LEN;
use crate::handle::{Algorithm, Handle};

const MANAGEMENT_PUBLIC_KEY: u64 = 0x08;

impl<B: Board> Authenticator<B> {
    #[inline(never)]
    pub(super) fn edit_info(
        &mut self,
        mut info: AuthenticatorGetInfoResponse,
    ) -> CtapResult<Vec<u8>> {
        info.max_credential_id_length = Some(MAX_ID_LEN as u64);
        info.remaining_discoverable_credentials = Some(self.discoverable_left()?);
        // Firefox before 153 cannot parse a list with an algorithm that it does not know, and then
        // falls back to U2F. The list is optional, and the vendor status has it.
        info.algorithms = None;
        #[cfg(feature = "desktop")]
        {
            self.edit_methods(&mut info)?;
            let extra = self.config.extras.then(|| crate::desktop::Prf::NAME.into());
            info.extensions.get_or_insert_default().extend(extra);
        }
        cbor::success(info.into(), 0)
    }

    #[inline(never)]
    pub(super) fn edit_credential_management(
        &mut self,
        mut response: AuthenticatorCredentialManagementResponse,
    ) -> CtapResult<Vec<u8>> {
        if let Some(left) = &mut response.max_possible_remaining_resident_credentials_count {
            *left = self.discoverable_left()?;
        }
        let credential = match &response.credential_id {
            Some(descriptor) => self.env.flash.discoverable(&descriptor.key_id)?,
            None => None,
        };
        let Some(handle) = credential.and_then(|c| Handle::from_private_key(c.wrapped_private_key))
        else {
            return cbor::success(response.into(), 0);
        };
        let public = match handle.algorithm {
            Algorithm::MlDsa44 => ml_dsa::public_key(&handle.seed).to_vec(),
            #[cfg(feature = "desktop")]
            Algorithm::LargeMlDsa(level) => level.public_key(&handle.seed),
            Algorithm::SdMss(suite) => self.signers.public_key(&mut self.env, &handle, suite)?,
        };
        let bulk = public.len();
        let cose_key = handle.algorithm.cose_key(public);
        cbor::success(
            cbor::replace(response.into(), MANAGEMENT_PUBLIC_KEY, cose_key)?,
            bulk,
        )
    }

    /// OpenSK counts free slots, and the flash may fill first.
    fn discoverable_left(&self) -> CtapResult<u64> {
        Ok(self.env.flash.space()?.discoverable_left as u64)
    }
}
