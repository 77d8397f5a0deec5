//! authenticatorGetInfo and authenticatorCredentialManagement.

use alloc::vec::Vec;

use opensk::ctap::response::{
    AuthenticatorCredentialManagementResponse, AuthenticatorGetInfoResponse,
};
use opensk::ctap::status_code::CtapResult;
use pq_sig::{HINT_LEN, ml_dsa};
use sk_cbor::{Value, cbor_map};

use crate::authenticator::Authenticator;
use crate::board::Board;
use crate::cbor;
use crate::env::WRAPPED_ID_LEN;
use crate::handle::{Algorithm, Handle};

const INFO_ALGORITHMS: u64 = 0x0A;
const MANAGEMENT_PUBLIC_KEY: u64 = 0x08;

impl<B: Board> Authenticator<B> {
    #[inline(never)]
    pub(super) fn edit_info(
        &mut self,
        mut info: AuthenticatorGetInfoResponse,
    ) -> CtapResult<Vec<u8>> {
        info.max_credential_id_length = Some((WRAPPED_ID_LEN + HINT_LEN) as u64);
        info.remaining_discoverable_credentials = Some(self.discoverable_left()?);
        let ours = self
            .env
            .algorithms()
            .map(|a| cbor_map! { "alg" => a.cose(), "type" => "public-key" });
        let classical = info
            .algorithms
            .take()
            .into_iter()
            .flatten()
            .map(Value::from);
        let algorithms = Value::array(ours.chain(classical).collect());
        cbor::success(cbor::replace(info.into(), INFO_ALGORITHMS, algorithms)?, 0)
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
