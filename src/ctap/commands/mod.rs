//! Requests, on their way to OpenSK and back.
//!
//! ML-DSA takes most of a small board's stack. So no command is inlined into its caller, and each
//! signs only after OpenSK has returned and the request has been dropped.

mod attestation;
mod boundary;
mod channel;
mod flags;
mod manage;
mod register;
mod sign_in;
#[cfg(feature = "tickets")]
mod tickets;
mod u2f;
mod vendor;

use alloc::vec::Vec;

use opensk::ctap::command::Command;
use opensk::ctap::response::ResponseData;
use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use opensk::ctap::{Channel, check_user_presence};
use zeroize::Zeroizing;

pub(crate) use self::boundary::Boundary;
pub(crate) use self::channel::Session;
#[cfg(any(feature = "desktop", feature = "testing"))]
pub(crate) use self::register::split_id;
pub(crate) use self::sign_in::SignInContext;
pub(crate) use self::u2f::U2fPrompt;
use crate::authenticator::Authenticator;
use crate::board::{Action, Board};
use crate::cbor;

const MAKE_CREDENTIAL: u8 = 0x01;
const GET_ASSERTION: u8 = 0x02;
const GET_NEXT_ASSERTION: u8 = 0x08;
#[doc(hidden)]
pub const VENDOR: u8 = 0x50;
#[doc(hidden)]
pub const CHANNEL: u8 = 0x51;

/// At 2,048 bytes this admits a full list of credentials, every extension and 30 algorithms.
const BYTES_PER_ITEM: usize = 4;

/// The sites with which Chromium and Firefox "register" to learn which key is touched.
const PROBE_SITES: [&str; 2] = [".dummy", "make.me.blink"];

/// For what OpenSK's source rules out, such as the response of another command.
pub(crate) const INTERNAL: Ctap2StatusCode = Ctap2StatusCode::CTAP2_ERR_VENDOR_INTERNAL_ERROR;
const INVALID_PARAMETER: Ctap2StatusCode = Ctap2StatusCode::CTAP1_ERR_INVALID_PARAMETER;

/// `command ‖ CBOR`, which may have come through the channel, and so is wiped once it is parsed.
type Request = Zeroizing<Vec<u8>>;

impl<B: Board> Authenticator<B> {
    /// Carries out `command ‖ CBOR`, on the channel that the host is serving.
    pub(crate) fn dispatch(&mut self, request: Vec<u8>) -> CtapResult<Vec<u8>> {
        let mut request = Request::new(request);
        let Some((&command, parameters)) = request.split_first() else {
            return Err(Ctap2StatusCode::CTAP1_ERR_INVALID_LENGTH);
        };
        if request.len() > self.config.max_message_len {
            return Err(Ctap2StatusCode::CTAP2_ERR_REQUEST_TOO_LARGE);
        }
        if command == CHANNEL {
            return Ok(self.channel(core::mem::take(&mut request)));
        }
        if cbor::has_more_items(parameters, self.config.max_message_len / BYTES_PER_ITEM) {
            return Err(Ctap2StatusCode::CTAP2_ERR_LIMIT_EXCEEDED);
        }
        match command {
            MAKE_CREDENTIAL => self.make_credential(request),
            GET_ASSERTION => self.get_assertion(request),
            GET_NEXT_ASSERTION => self.get_next_assertion(),
            VENDOR => self.vendor(request),
            _ => self.other_command(request),
        }
    }

    #[inline(never)]
    fn other_command(&mut self, request: Request) -> CtapResult<Vec<u8>> {
        match self.parse_and_process(request)? {
            ResponseData::AuthenticatorGetInfo(info) => self.edit_info(info),
            ResponseData::AuthenticatorCredentialManagement(Some(response)) => {
                self.edit_credential_management(response)
            }
            ResponseData::AuthenticatorReset => {
                self.signers.forget();
                self.env.make_master_keys()?;
                Ok(cbor::empty_success())
            }
            response @ ResponseData::AuthenticatorCredentialManagement(None) => {
                self.signers.forget();
                cbor::unedited(response)
            }
            response => cbor::unedited(response),
        }
    }

    #[inline(never)]
    fn parse_and_process(&mut self, request: Request) -> CtapResult<ResponseData> {
        let command = Command::deserialize(&request)?;
        drop(request);
        if command == Command::AuthenticatorReset {
            self.env.host.will_ask(Action::Reset, None, None);
        }
        self.process(command)
    }

    /// Asks for a touch on behalf of a command that OpenSK does not know.
    fn require_touch(&mut self, action: Action) -> CtapResult<()> {
        self.env.host.will_ask(action, None, None);
        let channel = Channel::MainHid(self.env.host.channel);
        check_user_presence(&mut self.env, channel)
    }

    /// Names the site in the prompt, unless the client only wants to know which key is touched.
    /// CTAP says so with an empty `pinUvAuthParam`, and browsers also with these sites.
    fn will_ask_for(
        &mut self,
        action: Action,
        site: &str,
        user: Option<&str>,
        pin_param: Option<&[u8]>,
    ) {
        if !matches!(pin_param, Some([])) && !PROBE_SITES.contains(&site) {
            self.env.host.will_ask(action, Some(site), user);
        }
    }
}

/// OpenSK signs a `clientDataHash` of any length, but sd-MSS is defined for SHA-256's.
fn client_data_hash(bytes: &[u8]) -> CtapResult<&[u8; 32]> {
    bytes
        .try_into()
        .map_err(|_| Ctap2StatusCode::CTAP1_ERR_INVALID_LENGTH)
}
