//! authenticatorGetAssertion and authenticatorGetNextAssertion.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use opensk::api::rng::Rng;
use opensk::ctap::command::{AuthenticatorGetAssertionParameters, Command};
use opensk::ctap::data_formats::{PublicKeyCredentialDescriptor, PublicKeyCredentialType};
use opensk::ctap::response::{AuthenticatorGetAssertionResponse, ResponseData};
use opensk::ctap::status_code::CtapResult;
use pq_sig::{HINT_LEN, Marker, ml_dsa};
use sha2::{Digest, Sha256};

use super::{INTERNAL, Request, client_data_hash};
use crate::authenticator::Authenticator;
use crate::board::{Action, Board};
use crate::cbor;
use crate::env::{DISCOVERABLE_ID_LEN, WRAPPED_ID_LEN};
use crate::handle::{Algorithm, Handle};
use crate::signers::Challenge;
use crate::waiting::{MlDsaWork, Waiting};

/// What getNextAssertion needs of the getAssertion before it. OpenSK decides for how long.
#[derive(Clone)]
pub(crate) struct SignInContext {
    site: String,
    client_data_hash: Vec<u8>,
    is_probe: bool,
}

/// An entry of the allow list that names an sd-MSS credential of this key, with a hint.
struct Hinted {
    base_id: Vec<u8>,
    hint: [u8; HINT_LEN],
    handle: Handle,
}

impl<B: Board> Authenticator<B> {
    #[inline(never)]
    pub(super) fn get_assertion(&mut self, request: Request) -> CtapResult<Vec<u8>> {
        let approved = self.approve_sign_in(request);
        let done = self.env.host.waiting.take();
        let (response, hinted) = approved?;
        self.sign(response, hinted, done)
    }

    #[inline(never)]
    pub(super) fn get_next_assertion(&mut self) -> CtapResult<Vec<u8>> {
        let response = self.process_assertion(Command::AuthenticatorGetNextAssertion)?;
        self.sign(response, None, None)
    }

    /// Lets OpenSK pick a credential, check the PIN, ask for a touch and run the extensions.
    #[inline(never)]
    fn approve_sign_in(
        &mut self,
        request: Request,
    ) -> CtapResult<(AuthenticatorGetAssertionResponse, Option<Hinted>)> {
        let Command::AuthenticatorGetAssertion(mut params) = Command::deserialize(&request)? else {
            return Err(INTERNAL);
        };
        drop(request);
        self.will_ask_for(
            Action::SignIn,
            &params.rp_id,
            None,
            params.pin_uv_auth_param.as_deref(),
        );
        // Clients send an empty list for an absent one, which OpenSK would match against nothing.
        params.allow_list.take_if(|list| list.is_empty());
        let hinted = match &mut params.allow_list {
            Some(list) => self.strip_hints(&params.rp_id, list)?,
            None => Vec::new(),
        };
        self.sign_in = Some(SignInContext {
            site: params.rp_id.clone(),
            client_data_hash: params.client_data_hash.clone(),
            is_probe: !params.options.up,
        });
        if self.config.work_while_asking && params.options.up {
            self.env.host.waiting = self.expect_sign_in(&params, &hinted)?;
        }
        let response = self.process_assertion(Command::AuthenticatorGetAssertion(params))?;
        let id = response.credential.as_ref().map(|c| &c.key_id);
        let hinted = hinted.into_iter().find(|entry| Some(&entry.base_id) == id);
        Ok((response, hinted))
    }

    #[inline(never)]
    fn expect_sign_in(
        &mut self,
        params: &AuthenticatorGetAssertionParameters,
        hinted: &[Hinted],
    ) -> CtapResult<Option<Waiting>> {
        // OpenSK asks for the touch only if the proof of the PIN is right.
        let has_uv = params.pin_uv_auth_param.is_some();
        let list = params.allow_list.as_deref();
        let Some((id, handle)) = self.env.first_choice(&params.rp_id, list, has_uv)? else {
            return Ok(None);
        };
        if handle.algorithm == Algorithm::MlDsa44 {
            let work = MlDsaWork::new(handle, expected_message(params, has_uv));
            return Ok(Some(Waiting::MlDsa(work)));
        }
        let hint = hinted.iter().find(|h| h.base_id == id).map(|h| h.hint);
        self.signers.expect_sign_in(&mut self.env, &handle, hint)
    }

    fn process_assertion(
        &mut self,
        command: Command,
    ) -> CtapResult<AuthenticatorGetAssertionResponse> {
        match self.process(command)? {
            ResponseData::AuthenticatorGetAssertion(response)
            | ResponseData::AuthenticatorGetNextAssertion(response) => Ok(response),
            _ => Err(INTERNAL),
        }
    }

    /// Leaves base IDs in `list`, and returns the hints. A credential that is listed both with and
    /// without a hint gets the hint.
    fn strip_hints(
        &mut self,
        site: &str,
        list: &mut Vec<PublicKeyCredentialDescriptor>,
    ) -> CtapResult<Vec<Hinted>> {
        let is_base_id = |id: &[u8]| matches!(id.len(), DISCOVERABLE_ID_LEN | WRAPPED_ID_LEN);
        list.retain(|entry| entry.key_type == PublicKeyCredentialType::PublicKey);
        let mut hinted = Vec::new();
        for entry in list.iter_mut() {
            if let Some((base_id, &hint)) = entry.key_id.split_last_chunk()
                && is_base_id(base_id)
                && let Some(handle) = self.env.handle(site, base_id)?
                && handle.suite().is_some()
            {
                entry.key_id.truncate(base_id.len());
                hinted.push(Hinted {
                    base_id: entry.key_id.clone(),
                    hint,
                    handle,
                });
            }
        }
        // Each entry that is left costs OpenSK a pass over the discoverable credentials.
        list.retain(|entry| is_base_id(&entry.key_id));
        // OpenSK takes the first match. A retired credential must not shadow the one that its owner
        // registered in its place, and still answers with its marker if there is no other.
        for entry in &hinted {
            if list.len() > 1
                && self.env.cannot_sign(&entry.handle)?
                && let Some(index) = list.iter().position(|d| d.key_id == entry.base_id)
            {
                list[index..].rotate_left(1);
            }
        }
        Ok(hinted)
    }

    /// Fills in the signature that a handle left empty.
    fn sign(
        &mut self,
        mut response: AuthenticatorGetAssertionResponse,
        hinted: Option<Hinted>,
        done: Option<Waiting>,
    ) -> CtapResult<Vec<u8>> {
        let is_probe = self.sign_in.as_ref().is_some_and(|c| c.is_probe);
        if !is_probe && self.force_flags(&mut response.auth_data) && !response.signature.is_empty()
        {
            let context = self.sign_in.clone().ok_or(INTERNAL)?;
            let id = &response.credential.as_ref().ok_or(INTERNAL)?.key_id;
            let message = [&response.auth_data[..], &context.client_data_hash].concat();
            response.signature = self.sign_classical(&context.site, id, &message)?;
        }
        if response.signature.is_empty() {
            let context = self.sign_in.clone().ok_or(INTERNAL)?;
            let id = &mut response.credential.as_mut().ok_or(INTERNAL)?.key_id;
            let discoverable = id.len() == DISCOVERABLE_ID_LEN;
            let (handle, hint) = match hinted {
                Some(Hinted { handle, hint, .. }) => {
                    id.extend(hint);
                    (handle, Some(hint))
                }
                None => (self.env.handle(&context.site, id)?.ok_or(INTERNAL)?, None),
            };
            let client_data_hash = client_data_hash(&context.client_data_hash)?;
            response.signature = match handle.algorithm {
                Algorithm::MlDsa44 => {
                    self.sign_ml_dsa(&handle, &response.auth_data, client_data_hash, done)
                }
                #[cfg(feature = "desktop")]
                Algorithm::LargeMlDsa(level) => {
                    let message = [&response.auth_data[..], client_data_hash].concat();
                    level.sign(&handle.seed, &message, self.env.host.gen_uniform_u8x32())
                }
                Algorithm::SdMss(_) if context.is_probe => vec![Marker::Probe.byte()],
                Algorithm::SdMss(suite) => {
                    let expected = match done {
                        Some(Waiting::SignIn(expected)) => Some(expected),
                        _ => None,
                    };
                    let challenge = Challenge {
                        site: &context.site,
                        discoverable,
                        hint: hint.as_ref(),
                        auth_data: &response.auth_data,
                        client_data_hash,
                    };
                    self.signers
                        .sign(&mut self.env, &handle, suite, &challenge, expected)?
                }
            };
        }
        let id = response.credential.as_ref().map_or(0, |c| c.key_id.len());
        let bulk = id + response.auth_data.len() + response.signature.len();
        cbor::success(response.into(), bulk)
    }

    #[inline(never)]
    fn sign_ml_dsa(
        &mut self,
        handle: &Handle,
        auth_data: &[u8],
        client_data_hash: &[u8],
        done: Option<Waiting>,
    ) -> Vec<u8> {
        let message = [auth_data, client_data_hash].concat();
        if let Some(Waiting::MlDsa(work)) = done
            && let Some(signature) = work.finish(handle, &message, &mut self.env.host.board)
        {
            return signature;
        }
        ml_dsa::sign(
            &handle.seed,
            &message,
            &[],
            self.env.host.gen_uniform_u8x32(),
        )
        .to_vec()
    }
}

/// What a sign-in will sign, unless it has extension outputs, which OpenSK makes after the touch.
fn expected_message(params: &AuthenticatorGetAssertionParameters, has_uv: bool) -> Option<Vec<u8>> {
    const USER_PRESENT: u8 = 0x01;
    const USER_VERIFIED: u8 = 0x04;
    if params.extensions.hmac_secret.is_some() || params.extensions.cred_blob {
        return None;
    }
    let flags = USER_PRESENT | if has_uv { USER_VERIFIED } else { 0 };
    let (site, counter) = (Sha256::digest(&params.rp_id), [0; 4]);
    Some([&site[..], &[flags], &counter, &params.client_data_hash].concat())
}
