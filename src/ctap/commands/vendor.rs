//! The vendor command, for what CTAP has no words for. `docs/authenticator.md` gives its bytes.

use alloc::vec::Vec;

use opensk::api::persist::{Persist, keys};
use opensk::ctap::cbor_read;
use opensk::ctap::command::{AuthenticatorCredentialManagementParameters, Command};
use opensk::ctap::data_formats::{
    CredentialManagementSubCommand, CredentialManagementSubCommandParameters, PinUvAuthProtocol,
    extract_byte_string, extract_map, extract_unsigned, ok_or_missing,
};
use opensk::ctap::response::ResponseData;
use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use sha2::{Digest, Sha256};
use sk_cbor::{Value, cbor_map, cbor_map_options, destructure_cbor_map};
use zeroize::Zeroizing;

use super::{INTERNAL, INVALID_PARAMETER, VENDOR};
use crate::authenticator::Authenticator;
use crate::board::Board;
use crate::cbor;
use crate::handle::{Algorithm, Handle, RecordId};
use crate::store::{Found, RECORDS, VERSION, decode_credential};

const STATUS: u8 = 1;
const LIST: u8 = 2;
const DELETE: u8 = 3;
const PROVISION: u8 = 4;
#[cfg(feature = "tickets")]
const INSTALL_TICKETS: u8 = 5;

/// Few enough that a page with the longest names fits in 2,048 bytes.
const ENTRIES_PER_PAGE: usize = 4;

struct Request {
    subcommand: u8,
    argument: Zeroizing<Vec<u8>>,
    pin_protocol: Option<PinUvAuthProtocol>,
    pin_param: Option<Vec<u8>>,
}

impl Request {
    fn parse(parameters: &[u8]) -> CtapResult<Self> {
        destructure_cbor_map! {
            let {
                1 => subcommand,
                2 => argument,
                3 => pin_protocol,
                4 => pin_param,
            } = extract_map(cbor_read(parameters)?)?;
        }
        Ok(Self {
            subcommand: u8::try_from(extract_unsigned(ok_or_missing(subcommand)?)?)
                .map_err(|_| Ctap2StatusCode::CTAP2_ERR_INVALID_SUBCOMMAND)?,
            argument: argument
                .map(extract_byte_string)
                .transpose()?
                .unwrap_or_default()
                .into(),
            pin_protocol: pin_protocol.map(PinUvAuthProtocol::try_from).transpose()?,
            pin_param: pin_param.map(extract_byte_string).transpose()?,
        })
    }
}

impl<B: Board> Authenticator<B> {
    #[inline(never)]
    pub(super) fn vendor(&mut self, bytes: super::Request) -> CtapResult<Vec<u8>> {
        let request = Request::parse(&bytes[1..])?;
        drop(bytes);
        match request.subcommand {
            STATUS => self.status(),
            LIST => self
                .check_pin(&request)
                .and_then(|()| self.list(&request.argument)),
            DELETE => self
                .check_pin(&request)
                .and_then(|()| self.delete(&request.argument)),
            PROVISION => self.provision(&request.argument),
            #[cfg(feature = "tickets")]
            INSTALL_TICKETS => {
                if self.env.flash.pin_hash()?.is_some() {
                    self.check_pin(&request)?;
                }
                self.install_tickets(&request.argument)
            }
            _ => Err(Ctap2StatusCode::CTAP2_ERR_INVALID_SUBCOMMAND),
        }
    }

    /// OpenSK keeps its PIN token to itself. So the client signs a harmless getCredsMetadata whose
    /// unused `rpIDHash` is the hash of this request, and OpenSK judges that.
    fn check_pin(&mut self, request: &Request) -> CtapResult<()> {
        let digest = Sha256::new_with_prefix([VENDOR, request.subcommand])
            .chain_update(&request.argument)
            .finalize();
        let params = AuthenticatorCredentialManagementParameters {
            sub_command: CredentialManagementSubCommand::GetCredsMetadata,
            sub_command_params: Some(CredentialManagementSubCommandParameters {
                rp_id_hash: Some(digest.to_vec()),
                credential_id: None,
                user: None,
            }),
            pin_uv_auth_protocol: request.pin_protocol,
            pin_uv_auth_param: request.pin_param.clone(),
        };
        self.process(Command::AuthenticatorCredentialManagement(params))
            .map(drop)
    }

    fn status(&mut self) -> CtapResult<Vec<u8>> {
        let space = self.env.flash.space()?;
        let ResponseData::AuthenticatorGetInfo(info) =
            self.process(Command::AuthenticatorGetInfo)?
        else {
            return Err(INTERNAL);
        };
        let classical = info
            .algorithms
            .into_iter()
            .flatten()
            .map(|entry| entry.alg as i64);
        let algorithms = self.env.algorithms().map(Algorithm::cose).chain(classical);
        let body = cbor_map! {
            1 => space.pinned_limit_bytes as u64,
            2 => space.pinned_free_bytes as u64,
            3 => space.pinned_records as u64,
            4 => space.evictable_records as u64,
            5 => space.life_left_thousandths,
            6 => space.sign_ins_left,
            7 => space.discoverable_left as u64,
            8 => VERSION,
            9 => self.env.flash.is_attested()?,
            11 => Value::array(algorithms.map(Value::from).collect()),
            12 => self.env.snapshots.are_expected(),
        };
        #[cfg(feature = "tickets")]
        let body = cbor::replace(body, 10, self.tickets_left()?)?;
        cbor::success(body, 0)
    }

    /// Lists credentials in the order of their store keys. The cursor is the key to start from.
    fn list(&mut self, cursor: &[u8]) -> CtapResult<Vec<u8>> {
        let start = match *cursor {
            [] => 0,
            [high, low] => usize::from(u16::from_be_bytes([high, low])),
            _ => return Err(INVALID_PARAMETER),
        };
        let (mut entries, mut next) = (Vec::new(), None);
        for key in self.env.flash.keys_in(start..RECORDS.end)? {
            let entry = if keys::CREDENTIALS.contains(&key) {
                self.discoverable_entry(key)?
            } else if RECORDS.contains(&key)
                && let Some(found) = self.env.flash.record_at(key)?
                && !found.record.label.is_discoverable()
            {
                non_discoverable_entry(&found)?
            } else {
                continue;
            };
            if entries.len() == ENTRIES_PER_PAGE {
                next = Some((key as u16).to_be_bytes().to_vec());
                break;
            }
            entries.push(entry);
        }
        cbor::success(
            cbor_map_options! { 1 => Value::array(entries), 2 => next },
            0,
        )
    }

    fn discoverable_entry(&mut self, key: usize) -> CtapResult<Value> {
        let credential =
            decode_credential(self.env.flash.credential_bytes(key)?).ok_or(INTERNAL)?;
        let private_key = credential.wrapped_private_key;
        let (algorithm, found) = match Handle::from_private_key(private_key.clone()) {
            Some(handle) => (
                handle.algorithm.cose().into(),
                self.env.flash.find_record(&handle.record_id())?,
            ),
            None => (
                private_key
                    .extract_array()
                    .and_then(|a| a.into_iter().next())
                    .ok_or(INTERNAL)?,
                None,
            ),
        };
        let entry = cbor_map_options! {
            1 => algorithm,
            2 => true,
            3 => found.as_ref().is_none_or(Found::is_pinned),
            4 => credential.rp_id,
            5 => credential.user_name,
            6 => credential.credential_id,
        };
        match found {
            Some(found) => with_position(entry, &found),
            None => Ok(entry),
        }
    }

    /// Deletes a pinned, non-discoverable credential. It has no backup, so without its record it
    /// never signs again. Removing an evictable record would destroy nothing, and is refused.
    fn delete(&mut self, id: &[u8]) -> CtapResult<Vec<u8>> {
        let id: &RecordId = id.try_into().map_err(|_| INVALID_PARAMETER)?;
        let found = self
            .env
            .flash
            .find_record(id)?
            .ok_or(Ctap2StatusCode::CTAP2_ERR_NO_CREDENTIALS)?;
        if !found.is_pinned() || found.record.label.is_discoverable() {
            return Err(Ctap2StatusCode::CTAP2_ERR_NOT_ALLOWED);
        }
        self.env.flash.remove_record(found.key)?;
        self.signers.forget();
        Ok(cbor::empty_success())
    }
}

fn non_discoverable_entry(found: &Found) -> CtapResult<Value> {
    let label = &found.record.label;
    let entry = cbor_map_options! {
        1 => Algorithm::SdMss(found.record.suite).cose(),
        2 => false,
        3 => found.is_pinned(),
        4 => label.site.as_str(),
        5 => Some(label.user.as_str()).filter(|user| !user.is_empty()),
    };
    with_position(entry, found)
}

fn with_position(entry: Value, found: &Found) -> CtapResult<Value> {
    let position = found.record.saved.state.position();
    let mut entry = extract_map(entry)?;
    entry.extend(extract_map(cbor_map! {
        7 => &found.record.id[..],
        8 => &position.epoch.0[..],
        9 => position.shallow,
        10 => position.deep,
        11 => found.record.saved.state.is_frozen(),
    })?);
    Ok(Value::map(entry))
}
