//! The vendor command that opens the channel and carries commands in it (`docs/channel.md`).

use alloc::vec;
use alloc::vec::Vec;
use core::mem;

use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};
use pq_sig::channel::{
    BatchSize, Channel, Device, Error, Hello, Offered, OneTimeKey, SequentialBatch, Slot, Step,
};
use pq_sig::{SignError, identity};
use zeroize::Zeroizing;

use super::{CHANNEL, INTERNAL};
use crate::authenticator::Authenticator;
use crate::board::{Action, Board};
use crate::env::Platform;

const SUCCESS: u8 = 0x00;
const MALFORMED: u8 = Ctap2StatusCode::CTAP1_ERR_INVALID_PARAMETER as u8;
const NO_IDENTITY: u8 = 0xF8;
const NOT_OPEN: u8 = 0xF9;
const ALTERED: u8 = 0xFA;
const OUT_OF_ORDER: u8 = 0xFB;

/// How far the one host has come. A step takes this out, and puts it back only if it succeeds.
#[derive(Default)]
pub(crate) enum Session {
    #[default]
    Closed,
    Offered(Offered),
    Open(Channel),
}

/// A status, which may be one that OpenSK has no name for.
struct Refusal(u8);

impl From<Ctap2StatusCode> for Refusal {
    fn from(status: Ctap2StatusCode) -> Self {
        Self(status as u8)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(match error {
            Error::Altered => ALTERED,
            Error::OutOfOrder { .. } => OUT_OF_ORDER,
            Error::Closed => NOT_OPEN,
            _ => MALFORMED,
        })
    }
}

impl<B: Board> Authenticator<B> {
    /// Answers `CHANNEL ‖ step ‖ message` with `status ‖ message`.
    #[inline(never)]
    pub(super) fn channel(&mut self, request: Vec<u8>) -> Vec<u8> {
        let answer = match request.get(1).copied().and_then(Step::from_byte) {
            Some(Step::Hello) => self.hello(&request[2..]),
            Some(Step::Finish) => self.finish(&request[2..]),
            Some(Step::Record) => self.record(request),
            _ => Err(Refusal(MALFORMED)),
        };
        match answer {
            Ok(mut message) => {
                message.reserve_exact(1);
                message.insert(0, SUCCESS);
                message
            }
            Err(Refusal(status)) => vec![status],
        }
    }

    #[inline(never)]
    fn hello(&mut self, message: &[u8]) -> Result<Vec<u8>, Refusal> {
        let hello = Hello::parse(message)?;
        let action = match (hello.replaces_identity(), hello.pairs()) {
            (true, _) => Action::NewIdentity,
            (_, true) => Action::Pair,
            _ => Action::Identify,
        };
        self.require_touch(action)?;

        self.session = Session::Closed;
        if hello.replaces_identity() {
            self.env.flash.discard_slots()?;
        }
        let key = self.one_time_key(hello.pairs())?;
        let mut seed = Zeroizing::new([0; 32]);
        self.env.host.board.random(&mut *seed);
        let (offered, offer) = hello.offer(key, &seed);
        self.session = Session::Offered(offered);
        Ok(offer)
    }

    fn one_time_key(&mut self, pairs: bool) -> Result<OneTimeKey, Refusal> {
        let (device, size) = (&mut self.env, BatchSize::DEFAULT);
        let key = match pairs {
            true => SequentialBatch::take_to_pair(device, size, identity::Params::DEFAULT),
            false => SequentialBatch::take(device, size),
        };
        key.map_err(|error| match error {
            SignError::Device(status) => status.into(),
            SignError::NoKey | SignError::UsedUp => Refusal(NO_IDENTITY),
            _ => INTERNAL.into(),
        })
    }

    #[inline(never)]
    fn finish(&mut self, message: &[u8]) -> Result<Vec<u8>, Refusal> {
        let Session::Offered(offered) = mem::take(&mut self.session) else {
            return Err(Refusal(NOT_OPEN));
        };
        let (channel, proof) = offered.finish(message)?;
        self.session = Session::Open(channel);
        self.boundary.open();
        Ok(proof)
    }

    /// Works in the buffers of the request and the response, as a board has no heap for copies.
    fn record(&mut self, mut request: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        let Session::Open(mut channel) = mem::take(&mut self.session) else {
            return Err(Refusal(NOT_OPEN));
        };
        request.drain(..2);
        let command = channel.open(request)?;
        self.boundary.enter();
        let response = match command.first() {
            Some(&CHANNEL) => Err(Ctap2StatusCode::CTAP1_ERR_INVALID_COMMAND),
            _ => self.dispatch(command),
        };
        self.boundary.leave();
        // Sealing encrypts the buffer before it grows it, so no plain copy is left behind.
        let record = channel.seal(response.unwrap_or_else(|status| vec![status as u8]))?;
        self.session = Session::Open(channel);
        Ok(record)
    }
}

impl<B: Board> Device for Platform<B> {
    type Error = Ctap2StatusCode;

    fn load(&mut self, slot: Slot) -> CtapResult<Option<Zeroizing<Vec<u8>>>> {
        self.flash.read_slot(slot)
    }

    fn save(&mut self, slot: Slot, state: &[u8]) -> CtapResult<()> {
        self.flash.write_slot(slot, state)
    }

    fn random(&mut self, bytes: &mut [u8]) {
        self.host.board.random(bytes);
    }

    fn progress(&mut self) -> CtapResult<()> {
        self.host.keep_alive()
    }
}
