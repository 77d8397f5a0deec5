//! The boundary of the channel, which nothing that OpenSK remembers may cross.
//!
//! OpenSK ties a command that goes on, such as a list of credentials, to its CTAPHID channel, and a
//! PIN token to nothing. Anyone on the cable can use the same CTAPHID channel as ours does.

use opensk::ctap::Channel;
use opensk::ctap::command::Command;
use opensk::ctap::response::ResponseData;
use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};

use crate::authenticator::Authenticator;
use crate::board::Board;

/// Where a command comes from. Each handshake opens another inside.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Side {
    #[default]
    Outside,
    Inside(u32),
}

#[derive(Default)]
pub(crate) struct Boundary {
    handshakes: u32,
    now: Side,
    /// The side of OpenSK's last command, and the one that got the PIN token.
    last: Side,
    token: Side,
}

impl Boundary {
    pub(super) fn open(&mut self) {
        self.handshakes += 1;
    }

    pub(super) fn enter(&mut self) {
        self.now = Side::Inside(self.handshakes);
    }

    pub(super) fn leave(&mut self) {
        self.now = Side::Outside;
    }
}

impl<B: Board> Authenticator<B> {
    /// Hands a command to OpenSK.
    #[inline(never)]
    pub(crate) fn process(&mut self, command: Command) -> CtapResult<ResponseData> {
        let side = self.boundary.now;
        let has_foreign_token = self.boundary.token != side && uses_token(&command);
        // A refused command ends the one before it too, as it would in OpenSK.
        if self.boundary.last != side || has_foreign_token {
            self.end_stateful_command()?;
            self.boundary.last = side;
        }
        if has_foreign_token {
            return Err(Ctap2StatusCode::CTAP2_ERR_PIN_AUTH_INVALID);
        }
        #[cfg(feature = "desktop")]
        self.screen(&command)?;
        let channel = Channel::MainHid(self.env.host.channel);
        let response = self
            .opensk
            .process_parsed_command(&mut self.env, command, channel);
        if let Ok(ResponseData::AuthenticatorClientPin(Some(answer))) = &response
            && answer.pin_uv_auth_token.is_some()
        {
            self.boundary.token = side;
        }
        response
    }

    /// getInfo ends any command that could go on, and still allows a reset just after plugging in.
    #[inline(never)]
    fn end_stateful_command(&mut self) -> CtapResult<()> {
        let channel = Channel::MainHid(self.env.host.channel);
        self.opensk
            .process_parsed_command(&mut self.env, Command::AuthenticatorGetInfo, channel)
            .map(drop)
    }
}

/// An empty proof asks only which key is touched.
fn uses_token(command: &Command) -> bool {
    let proof = match command {
        Command::AuthenticatorMakeCredential(params) => &params.pin_uv_auth_param,
        Command::AuthenticatorGetAssertion(params) => &params.pin_uv_auth_param,
        Command::AuthenticatorCredentialManagement(params) => &params.pin_uv_auth_param,
        Command::AuthenticatorLargeBlobs(params) => &params.pin_uv_auth_param,
        Command::AuthenticatorConfig(params) => &params.pin_uv_auth_param,
        #[cfg(feature = "desktop")]
        Command::AuthenticatorBioEnrollment(params) => &params.pin_uv_auth_param,
        Command::AuthenticatorGetInfo
        | Command::AuthenticatorClientPin(_)
        | Command::AuthenticatorReset
        | Command::AuthenticatorGetNextAssertion
        | Command::AuthenticatorSelection => &None,
    };
    proof.as_ref().is_some_and(|proof| !proof.is_empty())
}
