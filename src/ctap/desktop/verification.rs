//! Verifying the user through the board, in place of a PIN.
//!
//! To OpenSK the board is a fingerprint sensor. It honours one only beside a PIN, so the store holds
//! a random placeholder, and no client is told of it or may try it.

use alloc::vec::Vec;

use opensk::api::fingerprint::{
    Ctap2EnrollFeedback, Fingerprint, FingerprintCheckError, FingerprintKind,
};
use opensk::api::persist::{Persist, keys};
use opensk::api::user_presence::{UserPresence, UserPresenceError};
use opensk::ctap::command::{AuthenticatorClientPinParameters, Command};
use opensk::ctap::data_formats::{ClientPinSubCommand, ConfigSubCommand};
use opensk::ctap::hid::{CtapHid, KeepaliveStatus};
use opensk::ctap::response::AuthenticatorGetInfoResponse;
use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use wasefire_store::Storage;

use crate::authenticator::Authenticator;
use crate::board::{Action, Board, Fault};
use crate::env::Platform;
use crate::host::Host;
use crate::store::{Flash, OpenError};

/// Present if the board verifies. It lies where OpenSK names a first finger, so a reset clears it.
pub(crate) const MARK: usize = keys::FRIENDLY_NAMES.start;

const TOUCH_MS: u64 = 30_000;
const VERIFY_MS: u64 = 60_000;
const KEEPALIVE_MS: usize = 100;
const MAX_PIN_LEN: u8 = 63;

/// Permissions of a token: to register, to sign in, and to manage credentials, fingers or settings.
const REGISTER: u8 = 0x01;
const SIGN_IN: u8 = 0x02;
const MANAGE: u8 = 0x04 | 0x08 | 0x20;

/// How a store verifies its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verification {
    /// It does not, and any client may give it a PIN.
    None,
    /// By a PIN, which the client asks for.
    Pin,
    /// By [`Board::verify`].
    BuiltIn,
}

/// Reads how the store in `storage` verifies its user.
pub fn read(storage: impl Storage) -> Result<Verification, OpenError> {
    let flash = Flash::open(storage)?;
    Ok(method(&flash).map_err(|_| Fault::Flash)?)
}

/// A way to verify that a store can be [given](write).
pub enum Switch {
    /// Built-in verification, with random bytes for the placeholder.
    BuiltIn([u8; 16]),
    /// A PIN in its place, by the first half of its SHA-256 and its length in characters.
    Pin([u8; 16], u8),
    /// None. Whoever then sets the first PIN is verified for every credential.
    None,
}

/// Turns built-in verification on or off. A store with a PIN stays as it is. This takes several
/// writes, which the caller must commit as one.
pub fn write(storage: impl Storage, switch: &Switch) -> Result<(), OpenError> {
    let mut flash = Flash::open(storage)?;
    let written = method(&flash).and_then(|method| match (method, switch) {
        (Verification::None, Switch::BuiltIn(hash)) => {
            flash.set_pin(hash, MAX_PIN_LEN)?;
            flash.insert(MARK, &[1])
        }
        (Verification::BuiltIn, Switch::Pin(hash, len)) => {
            flash.set_pin(hash, *len)?;
            if flash.min_pin_length()? > Some(*len) {
                flash.force_pin_change()?;
            }
            flash.remove(MARK)
        }
        (Verification::BuiltIn, Switch::None) => {
            flash.remove(MARK)?;
            flash.remove(keys::PIN_PROPERTIES)
        }
        _ => Ok(()),
    });
    Ok(written.map_err(|_| Fault::Flash)?)
}

fn method(flash: &impl Persist) -> CtapResult<Verification> {
    Ok(match (flash.pin_hash()?, flash.template_infos()?.len()) {
        (_, 1..) => Verification::BuiltIn,
        (Some(_), _) => Verification::Pin,
        (None, _) => Verification::None,
    })
}

impl<B: Board> Authenticator<B> {
    /// Refuses the commands of the method that this key does not use.
    pub(crate) fn screen(&mut self, command: &Command) -> CtapResult<()> {
        use ClientPinSubCommand::{
            GetKeyAgreement, GetPinUvAuthTokenUsingUvWithPermissions as GetUvToken, GetUvRetries,
        };
        let is_built_in = || Ok::<_, Ctap2StatusCode>(!self.env.flash.template_infos()?.is_empty());
        let wants_uv = match command {
            Command::AuthenticatorBioEnrollment(_) => {
                return Err(Ctap2StatusCode::CTAP1_ERR_INVALID_COMMAND);
            }
            Command::AuthenticatorClientPin(params) => {
                return match (&params.sub_command, is_built_in()?) {
                    (GetUvToken, true) => self.will_ask_for_token(params),
                    (GetKeyAgreement, _) | (GetUvRetries, true) => Ok(()),
                    (GetUvToken | GetUvRetries, false) | (_, true) => {
                        Err(Ctap2StatusCode::CTAP2_ERR_INVALID_SUBCOMMAND)
                    }
                    (_, false) => Ok(()),
                };
            }
            // It can demand a change of the placeholder, which would block every token.
            Command::AuthenticatorConfig(params)
                if params.sub_command == ConfigSubCommand::SetMinPinLength && is_built_in()? =>
            {
                return Err(Ctap2StatusCode::CTAP2_ERR_INVALID_SUBCOMMAND);
            }
            Command::AuthenticatorMakeCredential(p) => {
                p.options.uv && p.pin_uv_auth_param.is_none()
            }
            Command::AuthenticatorGetAssertion(p) => p.options.uv && p.pin_uv_auth_param.is_none(),
            _ => false,
        };
        match wants_uv && !is_built_in()? {
            true => Err(Ctap2StatusCode::CTAP2_ERR_INVALID_OPTION),
            false => Ok(()),
        }
    }

    /// Leaves the method that this key does not use out of getInfo.
    pub(crate) fn edit_methods(&self, info: &mut AuthenticatorGetInfoResponse) -> CtapResult<()> {
        let hidden: &[&str] = if method(&self.env.flash)? == Verification::BuiltIn {
            &["bioEnroll", "clientPin", "setMinPINLength"]
        } else {
            info.preferred_platform_uv_attempts = None;
            &["bioEnroll", "uv"]
        };
        info.uv_modality = None;
        if let Some(options) = &mut info.options {
            options.retain(|(name, _)| !hidden.contains(&name.as_str()));
        }
        Ok(())
    }

    /// The token carries its touch to the next request, so this prompt must say what it allows.
    fn will_ask_for_token(&mut self, params: &AuthenticatorClientPinParameters) -> CtapResult<()> {
        let has = |wanted: u8| params.permissions.is_some_and(|all| all & wanted != 0);
        let action = match (has(MANAGE), has(REGISTER), has(SIGN_IN)) {
            (_, false, false) => Action::Manage,
            (false, true, _) => Action::RegisterOrSignIn,
            (false, false, true) => Action::SignIn,
            (true, ..) => return Err(Ctap2StatusCode::CTAP2_ERR_UNAUTHORIZED_PERMISSION),
        };
        let site = params.permissions_rp_id.as_deref();
        self.env.host.will_ask(action, site, None);
        Ok(())
    }
}

impl<B: Board> Host<B> {
    /// Waits for the board's answer, keeps the client waiting meanwhile, and stops asking.
    fn approval(&mut self, timeout_ms: u64) -> CtapResult<()> {
        let deadline = self.board.now_ms() + timeout_ms;
        let mut wait = || {
            while self.board.now_ms() < deadline {
                match self.wait_with_timeout(&mut [0; 64], KEEPALIVE_MS)?.0 {
                    Ok(()) => return Ok(()),
                    Err(UserPresenceError::Timeout) => self.send_all(
                        CtapHid::<Platform<B>>::keepalive(self.channel, KeepaliveStatus::UpNeeded),
                    )?,
                    Err(_) => return Err(Ctap2StatusCode::CTAP2_ERR_OPERATION_DENIED),
                }
            }
            Err(Ctap2StatusCode::CTAP2_ERR_USER_ACTION_TIMEOUT)
        };
        let outcome = wait();
        self.board.dismiss();
        outcome
    }
}

impl<B: Board> Fingerprint for Host<B> {
    /// The whole check is here, where a failure ends the request and OpenSK counts no try. Limits
    /// are the board's to set, as there is no PIN with which to unblock the key.
    fn check_fingerprint_init(&mut self) -> CtapResult<()> {
        if !self.vouching {
            self.check_init();
            self.approval(TOUCH_MS)?;
            if !self.board.verify() {
                return Err(Ctap2StatusCode::CTAP2_ERR_OPERATION_DENIED);
            }
            self.approval(VERIFY_MS)?;
        }
        self.verified = true;
        Ok(())
    }

    fn check_fingerprint(&mut self, _: usize) -> Result<(), FingerprintCheckError> {
        let verified = core::mem::take(&mut self.verified);
        verified.then_some(()).ok_or(FingerprintCheckError::Other)
    }

    fn check_fingerprint_complete(&mut self) -> CtapResult<()> {
        Ok(())
    }

    fn prepare_enrollment(&mut self) -> CtapResult<()> {
        Err(Ctap2StatusCode::CTAP1_ERR_INVALID_COMMAND)
    }

    fn capture_sample(
        &mut self,
        _: Option<usize>,
    ) -> CtapResult<(Ctap2EnrollFeedback, usize, Option<Vec<u8>>)> {
        Err(Ctap2StatusCode::CTAP1_ERR_INVALID_COMMAND)
    }

    fn cancel_enrollment(&mut self) -> CtapResult<()> {
        Ok(())
    }

    fn remove_enrollment(&mut self, _: &[u8]) -> CtapResult<()> {
        Ok(())
    }

    fn fingerprint_kind(&self) -> FingerprintKind {
        FingerprintKind::Touch
    }

    fn max_capture_samples_required_for_enroll(&self) -> usize {
        0
    }
}
