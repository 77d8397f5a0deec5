//! U2F, where a client repeats its request until the key has been touched.

use alloc::vec::Vec;

use opensk::ctap::apdu::{Apdu, ApduStatusCode};
use opensk::ctap::hid::{ChannelID, CtapHidCommand, Message};
use sha2::{Digest, Sha256};

use super::PROBE_SITES;
use crate::authenticator::Authenticator;
use crate::board::{Action, Answer, Board, Prompt};

const REGISTER: u8 = 0x01;
const AUTHENTICATE: u8 = 0x02;

/// Both requests start `challenge ‖ application`, and a sign-in goes on `u8 length ‖ key handle`.
const APPLICATION: core::ops::Range<usize> = 32..64;
const KEY_HANDLE_OFFSET: usize = 65;

/// A client that has not repeated its request for this long has given up.
const PATIENCE_MS: u64 = 3000;

/// A question to the user that outlives the request which raised it.
pub(crate) struct U2fPrompt {
    /// A touch approves only the same action for the same application.
    subject: (Action, Vec<u8>),
    deadline_ms: u64,
    /// U2F cannot say "denied". The client goes on asking, and the user is not bothered again.
    denied: bool,
}

impl<B: Board> Authenticator<B> {
    /// Answers an APDU.
    #[inline(never)]
    pub(crate) fn u2f(&mut self, request: Vec<u8>, channel: ChannelID) -> Vec<u8> {
        let apdu = match Apdu::try_from(&request[..]) {
            Ok(apdu) => apdu,
            Err(status) => return refusal(status),
        };
        if self.names_a_handle(&apdu) {
            return refusal(ApduStatusCode::SW_WRONG_DATA);
        }
        let mut response = self.process_u2f(request.clone(), channel);
        // A check for whether a key handle is known gets the same status, and needs no touch.
        let waits = response == refusal(ApduStatusCode::SW_COND_USE_NOT_SATISFIED)
            && (apdu.header.ins, apdu.header.p1) != (AUTHENTICATE, 0x07);
        if waits && self.is_touched(&apdu) {
            self.opensk.u2f_grant_user_presence(&mut self.env);
            response = self.process_u2f(request, channel);
        }
        match self.commit() {
            Ok(()) => response,
            Err(_) => refusal(ApduStatusCode::SW_MEMERR),
        }
    }

    pub(crate) fn expire_u2f_prompt(&mut self) {
        if let Some(prompt) = &self.u2f_prompt
            && self.env.host.board.now_ms() >= prompt.deadline_ms
        {
            self.end_u2f_prompt();
        }
    }

    pub(crate) fn end_u2f_prompt(&mut self) {
        if self.u2f_prompt.take().is_some_and(|prompt| !prompt.denied) {
            self.env.host.board.dismiss();
        }
    }

    /// A post-quantum credential's ID is never accepted over U2F.
    fn names_a_handle(&mut self, apdu: &Apdu) -> bool {
        let Some((&len, rest)) = apdu
            .data
            .get(KEY_HANDLE_OFFSET - 1..)
            .and_then(<[u8]>::split_first)
        else {
            return false;
        };
        apdu.header.ins == AUTHENTICATE
            && rest.get(..len.into()).is_some_and(|id| {
                !matches!(
                    self.env.wrapped_handle(&apdu.data[APPLICATION], id),
                    Ok(None)
                )
            })
    }

    fn process_u2f(&mut self, payload: Vec<u8>, cid: ChannelID) -> Vec<u8> {
        let message = Message {
            cid,
            cmd: CtapHidCommand::Msg,
            payload,
        };
        self.main_hid
            .process_message(&mut self.env, message, &mut self.opensk)
            .payload
    }

    /// Starts or continues asking about `apdu`.
    fn is_touched(&mut self, apdu: &Apdu) -> bool {
        let application = apdu.data.get(APPLICATION).unwrap_or_default();
        let action = match apdu.header.ins {
            REGISTER if is_probe(application) => Action::Select,
            REGISTER => Action::Register,
            _ => Action::SignIn,
        };
        let subject = (action, application.to_vec());
        if self
            .u2f_prompt
            .as_ref()
            .is_some_and(|prompt| prompt.subject != subject)
        {
            self.end_u2f_prompt();
        }
        let board = &mut self.env.host.board;
        let prompt = self.u2f_prompt.get_or_insert_with(|| {
            board.ask(&Prompt {
                action,
                site: None,
                user: None,
                post_quantum: false,
            });
            U2fPrompt {
                subject,
                deadline_ms: 0,
                denied: false,
            }
        });
        prompt.deadline_ms = board.now_ms() + PATIENCE_MS;
        if prompt.denied {
            return false;
        }
        match board.answer() {
            Some(Answer::Approved) => {
                self.end_u2f_prompt();
                return true;
            }
            Some(Answer::Denied) => {
                prompt.denied = true;
                board.dismiss();
            }
            None => {}
        }
        false
    }
}

/// A client that only wants a touch sends one byte repeated, or the hash of a made-up site.
fn is_probe(application: &[u8]) -> bool {
    application.iter().all(|&byte| byte == application[0])
        || PROBE_SITES
            .iter()
            .any(|site| Sha256::digest(site)[..] == *application)
}

fn refusal(status: ApduStatusCode) -> Vec<u8> {
    u16::from(status).to_be_bytes().to_vec()
}
