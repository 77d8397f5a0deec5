//! authenticatorMakeCredential.

use alloc::vec::Vec;

use opensk::ctap::command::{AuthenticatorMakeCredentialParameters, Command};
use opensk::ctap::data_formats::{
    EDDSA_ALGORITHM, ES256_ALGORITHM, PublicKeyCredentialDescriptor, extract_map,
};
use opensk::ctap::response::{AuthenticatorMakeCredentialResponse, ResponseData};
use opensk::ctap::status_code::CtapResult;
use opensk::ctap::{ES256_CRED_PARAM, cbor_read, cbor_write};
use pq_sig::{Suite, envelope, ml_dsa};
use sk_cbor::{Value, cbor_map, cbor_map_options, destructure_cbor_map};

use super::{INTERNAL, Request, client_data_hash};
use crate::authenticator::Authenticator;
use crate::board::{Action, Board, Event};
use crate::cbor;
use crate::handle::Algorithm;
use crate::signers::NewCredential;
use crate::store::{Discoverable, Label};
use crate::waiting::{MlDsaWork, Waiting};

/// In authenticator data, the length of the credential ID follows the site's hash, the flags, the
/// counter and the AAGUID. After the ID come the COSE key and any extension outputs.
const ID_LEN_OFFSET: usize = 32 + 1 + 4 + 16;
const ES256_COSE_KEY_LEN: usize = 77;

/// The kind of credential that a request gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Choice {
    /// ES256, EdDSA or a refusal: all up to OpenSK.
    Classical,
    PostQuantum(Algorithm),
    Enveloped(Suite),
}

/// A post-quantum registration that passed OpenSK's checks, and has left no trace yet.
struct Approved {
    credential: NewCredential,
    /// An ML-DSA credential's public key, if the wait for the touch was long enough.
    public_key: Option<Vec<u8>>,
    enveloped: bool,
    discoverable: Option<Discoverable>,
    label: Label,
    client_data_hash: [u8; 32],
}

impl<B: Board> Authenticator<B> {
    #[inline(never)]
    pub(super) fn make_credential(&mut self, request: Request) -> CtapResult<Vec<u8>> {
        #[cfg(feature = "desktop")]
        if self.config.extras {
            self.prf = crate::desktop::Prf::parse(&request[1..])?;
        }
        let (mut response, approved) = self.approve_registration(request)?;
        let forced = self.force_flags(&mut response.auth_data);
        let Some(approved) = approved else {
            if forced {
                // OpenSK's statement is for the honest flags.
                return cbor::success(unattested(response), 0);
            }
            if response.att_stmt.x5c.is_some() {
                // OpenSK names the credential's algorithm here, even when the batch key signed.
                response.att_stmt.alg = ES256_ALGORITHM;
            }
            return cbor::success(response.into(), 0);
        };
        let client_data_hash = approved.client_data_hash;
        #[cfg(feature = "desktop")]
        let original = response.auth_data.clone();
        response.auth_data = self.generate_key(approved, &response.auth_data)?;
        #[cfg(feature = "desktop")]
        self.add_prf(&original, &mut response.auth_data)?;
        self.attest(response, &client_data_hash)
    }

    /// Lets OpenSK check the request, ask for a touch and make the credential's ID.
    #[inline(never)]
    fn approve_registration(
        &mut self,
        request: Request,
    ) -> CtapResult<(AuthenticatorMakeCredentialResponse, Option<Approved>)> {
        let (mut params, offered) = parse(request)?;
        let (site, user) = (&params.rp.rp_id, params.user.user_name.as_deref());
        self.will_ask_for(
            Action::Register,
            site,
            user,
            params.pin_uv_auth_param.as_deref(),
        );
        if let Some(list) = params.exclude_list.take() {
            params.exclude_list = Some(self.without_retired(site, list)?);
        }

        let choice = choose(&offered, &params.user.user_id, |number| {
            self.env.algorithms().find(|a| a.cose() == number)
        });
        self.env.host.post_quantum = choice != Choice::Classical;
        let is_pure =
            |&number: &i64| Suite::from_algorithm(number).is_some_and(|s| !s.params().has_backup());
        if choice == Choice::Classical
            && self.env.snapshots.are_expected()
            && offered.iter().any(is_pure)
        {
            self.env.host.board.observe(&Event::PureSuiteWithheld);
        }
        self.env.customization.use_batch_attestation =
            choice == Choice::Classical && self.env.flash.is_attested()?;
        let algorithm = match choice {
            Choice::Classical => return Ok((self.register_classical(params)?, None)),
            Choice::PostQuantum(algorithm) => algorithm,
            Choice::Enveloped(suite) => Algorithm::SdMss(suite),
        };
        let client_data_hash = *client_data_hash(&params.client_data_hash)?;
        let label = match params.options.rk {
            true => Label::default(),
            false => Label::new(site, user.unwrap_or_default()),
        };
        params.pub_key_cred_params = alloc::vec![ES256_CRED_PARAM];

        let mut credential =
            self.signers
                .new_credential(algorithm, &client_data_hash, &mut self.env.host.board);
        self.env.host.staged = Some(credential.handle.clone());
        if self.config.work_while_asking {
            self.env.host.waiting = match algorithm {
                Algorithm::SdMss(_) => self.signers.expect_registration(&mut credential),
                #[cfg(feature = "desktop")]
                Algorithm::LargeMlDsa(_) => None,
                Algorithm::MlDsa44 => {
                    let work = MlDsaWork::new(credential.handle.clone(), None);
                    Some(Waiting::MlDsa(work))
                }
            };
        }
        let response = self.process_registration(params);
        let mut public_key = None;
        match self.env.host.waiting.take() {
            Some(Waiting::Registration(signer)) => credential.signer = Some(signer),
            Some(Waiting::MlDsa(work)) => public_key = work.public_key(),
            _ => {}
        }
        let discoverable = self.env.flash.held.take();
        if self.env.host.staged.take().is_some() {
            // Refused before OpenSK saw the seed, so the next registration can have it.
            self.signers.put_back(credential);
            return response.and(Err(INTERNAL));
        }
        let enveloped = matches!(choice, Choice::Enveloped(_));
        let approved = Approved {
            credential,
            public_key,
            enveloped,
            discoverable,
            label,
            client_data_hash,
        };
        Ok((response?, Some(approved)))
    }

    /// OpenSK does it all, but a ticket's statement takes the place of its own.
    fn register_classical(
        &mut self,
        params: AuthenticatorMakeCredentialParameters,
    ) -> CtapResult<AuthenticatorMakeCredentialResponse> {
        let client_data_hash = params.client_data_hash.clone();
        let mut response = self.process_registration(params)?;
        #[cfg(feature = "desktop")]
        if self.prf.is_some() {
            return self.add_prf_and_attest(response, &client_data_hash);
        }
        if let Some(statement) = self.ticket_statement(&response.auth_data, &client_data_hash)? {
            response.att_stmt = statement;
        }
        Ok(response)
    }

    fn process_registration(
        &mut self,
        params: AuthenticatorMakeCredentialParameters,
    ) -> CtapResult<AuthenticatorMakeCredentialResponse> {
        match self.process(Command::AuthenticatorMakeCredential(params))? {
            ResponseData::AuthenticatorMakeCredential(response) => Ok(response),
            _ => Err(INTERNAL),
        }
    }

    /// Drops the pure credentials that cannot sign, so that their owner can register anew.
    fn without_retired(
        &mut self,
        site: &str,
        list: Vec<PublicKeyCredentialDescriptor>,
    ) -> CtapResult<Vec<PublicKeyCredentialDescriptor>> {
        let mut kept = Vec::new();
        for descriptor in list {
            match self.env.handle(site, &descriptor.key_id)? {
                Some(handle) if self.env.cannot_sign(&handle)? => {}
                _ => kept.push(descriptor),
            }
        }
        Ok(kept)
    }

    /// Computes the public key, stores the credential, and returns the authenticator data with that
    /// key in place of the one that never signs.
    fn generate_key(&mut self, approved: Approved, auth_data: &[u8]) -> CtapResult<Vec<u8>> {
        let Approved {
            credential,
            public_key,
            enveloped,
            discoverable,
            label,
            ..
        } = approved;
        let (id, rest) = split_id(auth_data).ok_or(INTERNAL)?;
        let extensions = rest.get(ES256_COSE_KEY_LEN..).ok_or(INTERNAL)?;

        if discoverable.is_some() {
            // It may overwrite a credential, whose seed should not stay in RAM.
            self.signers.forget();
        }
        let algorithm = credential.handle.algorithm;
        let public = match algorithm {
            Algorithm::MlDsa44 => {
                let seed = &credential.handle.seed;
                let public = public_key.unwrap_or_else(|| ml_dsa::public_key(seed).to_vec());
                if let Some(discoverable) = &discoverable {
                    self.env.flash.put_discoverable(discoverable, None)?;
                }
                public
            }
            #[cfg(feature = "desktop")]
            Algorithm::LargeMlDsa(level) => {
                if let Some(discoverable) = &discoverable {
                    self.env.flash.put_discoverable(discoverable, None)?;
                }
                level.public_key(&credential.handle.seed)
            }
            Algorithm::SdMss(suite) => {
                let record =
                    self.signers
                        .register(&mut self.env, credential, suite, discoverable, label)?;
                if enveloped {
                    let id = envelope::wrap_id(id, &record);
                    let (head, len) = (&auth_data[..ID_LEN_OFFSET], id.len() as u16);
                    return Ok([head, &len.to_be_bytes(), &id, rest].concat());
                }
                record.to_bytes()
            }
        };
        let mut cose_key = Vec::new();
        cbor_write(algorithm.cose_key(public), &mut cose_key)?;
        let head = &auth_data[..auth_data.len() - rest.len()];
        Ok([head, &cose_key, extensions].concat())
    }

    /// No leaf signs at registration: the statement is a ticket's or the batch key's, or there is none.
    #[inline(never)]
    fn attest(
        &mut self,
        mut response: AuthenticatorMakeCredentialResponse,
        client_data_hash: &[u8; 32],
    ) -> CtapResult<Vec<u8>> {
        let mut bulk = response.auth_data.len();
        let body = match self.statement(&response.auth_data, client_data_hash)? {
            Some(statement) => {
                bulk += statement.sig.len();
                bulk += statement.x5c.iter().flatten().map(Vec::len).sum::<usize>();
                response.att_stmt = statement;
                response.into()
            }
            None => unattested(response),
        };
        cbor::success(body, bulk)
    }
}

/// A registration's credential ID, and what follows it.
pub(crate) fn split_id(auth_data: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&len, rest) = auth_data.get(ID_LEN_OFFSET..)?.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(len).into())
}

fn unattested(response: AuthenticatorMakeCredentialResponse) -> Value {
    cbor_map_options! {
        0x01 => "none",
        0x02 => response.auth_data,
        0x03 => cbor_map! {},
        0x05 => response.large_blob_key,
    }
}

/// Also returns the algorithms offered, since OpenSK forgets the numbers that it does not know.
fn parse(request: Request) -> CtapResult<(AuthenticatorMakeCredentialParameters, Vec<i64>)> {
    let map = extract_map(cbor_read(&request[1..])?)?;
    drop(request);
    let list = map.iter().find(|(key, _)| *key == Value::from(0x04));
    let list = list.and_then(|(_, list)| list.clone().extract_array());
    let offered = list
        .into_iter()
        .flatten()
        .filter_map(offered_algorithm)
        .collect();
    Ok((Value::map(map).try_into()?, offered))
}

fn offered_algorithm(entry: Value) -> Option<i64> {
    destructure_cbor_map! {
        let { "alg" => algorithm, "type" => kind, } = entry.extract_map()?;
    }
    algorithm?
        .extract_integer()
        .filter(|_| kind == Some("public-key".into()))
}

/// The first algorithm offered that the key has, unless the user handle asks for an envelope.
fn choose(offered: &[i64], user_handle: &[u8], ours: impl Fn(i64) -> Option<Algorithm>) -> Choice {
    let is_suite = |number| matches!(ours(number), Some(Algorithm::SdMss(_)));
    if let Some((suite, _)) = envelope::split_handle(user_handle)
        && offered.contains(&ES256_ALGORITHM)
        && is_suite(suite.algorithm().into())
        && !offered.iter().copied().any(is_suite)
    {
        return Choice::Enveloped(suite);
    }
    let choice = offered.iter().find_map(|&number| match number {
        ES256_ALGORITHM | EDDSA_ALGORITHM => Some(Choice::Classical),
        _ => ours(number).map(Choice::PostQuantum),
    });
    choice.unwrap_or(Choice::Classical)
}
