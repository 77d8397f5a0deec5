//! A key on a [`TestBoard`], and the client's end of its cable.

use alloc::vec;
use alloc::vec::Vec;

use opensk::ctap::hid::{ChannelID, CtapHidCommand, HidPacketIterator, KeepaliveStatus, Message};
use pq_sig::VerifyError;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use sk_cbor::Value;

use super::{TestBoard, TestFlash};
use crate::{Authenticator, Config, Fault, OpenError, Packet};

const BROADCAST: ChannelID = [0xff; 4];
const INIT_BIT: u8 = 0x80;

/// Why a test's request came to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The key answered with this CTAP status.
    #[error("the key answered with status {0:#04x}")]
    Status(u8),
    /// The key answered with this CTAPHID error.
    #[error("the key answered with CTAPHID error {0:#04x}")]
    Hid(u8),
    /// The key stopped, as after a power cut.
    #[error(transparent)]
    Stopped(#[from] Fault),
    /// The key did not start.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// The key answered, and the relying party's record refused the signature.
    #[error(transparent)]
    Rejected(#[from] VerifyError),
}

/// A key and a client. Its methods panic if the key breaks CTAP's framing.
#[non_exhaustive]
pub struct TestKey {
    /// The key.
    pub authenticator: Authenticator<TestBoard>,
    /// What [`replug`](Self::replug) starts from. Replace it to restore a copy.
    pub flash: TestFlash,
    /// What [`replug`](Self::replug) starts with. `restored` is cleared by a start that succeeds.
    pub config: Config,
    /// The client's CTAPHID channel.
    pub channel: ChannelID,
    /// How many keepalives came before the latest response.
    pub keepalives: usize,
    /// How many of those said that the key was working, and not waiting for a touch.
    pub busy_keepalives: usize,
    pub(super) rng: ChaCha8Rng,
}

impl TestKey {
    /// A new key with 80 KiB of flash.
    pub fn new(seed: u64) -> Self {
        Self::open(seed, TestFlash::new(20), Config::default()).expect("erased flash opens")
    }

    /// Plugs in a key that has `flash`.
    pub fn open(seed: u64, flash: TestFlash, config: Config) -> Result<Self, Error> {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let board = TestBoard::new(rng.next_u64());
        let authenticator = Authenticator::new(board, flash.clone(), config.clone())?;
        let config = Config {
            restored: false,
            ..config
        };
        let mut key = Self {
            authenticator,
            flash,
            config,
            channel: BROADCAST,
            keepalives: 0,
            busy_keepalives: 0,
            rng,
        };
        key.channel = key.new_channel()?;
        Ok(key)
    }

    /// Unplugs the key and plugs it in again, which loses all that is not in flash.
    pub fn replug(&mut self) -> Result<(), Error> {
        *self = Self::open(self.rng.next_u64(), self.flash.clone(), self.config.clone())?;
        Ok(())
    }

    /// The key's board.
    pub fn board(&mut self) -> &mut TestBoard {
        self.authenticator.board()
    }

    /// Lets the key do all its idle work, and returns the number of slices.
    pub fn rest(&mut self) -> usize {
        core::iter::from_fn(|| self.authenticator.idle().then_some(())).count()
    }

    /// Allocates a CTAPHID channel.
    pub fn new_channel(&mut self) -> Result<ChannelID, Error> {
        self.queue(BROADCAST, CtapHidCommand::Init as u8, &[0; 8]);
        let response = self.response(BROADCAST)?;
        Ok(*response[8..]
            .first_chunk()
            .expect("an INIT response is 17 bytes"))
    }

    /// Sends a CTAP2 command, and returns the body of its response: null if there is none.
    pub fn call(&mut self, command: u8, parameters: Option<Value>) -> Result<Value, Error> {
        let mut request = vec![command];
        if let Some(parameters) = parameters {
            request.extend(encode(parameters));
        }
        match &self.exchange(CtapHidCommand::Cbor as u8, &request)?[..] {
            [] => panic!("a response without a status"),
            [0] => Ok(Value::null_value()),
            [0, body @ ..] => Ok(sk_cbor::read(body).expect("the key writes canonical CBOR")),
            [status, ..] => Err(Error::Status(*status)),
        }
    }

    /// Sends a CTAPHID message, and returns the payload of its response. Packets that were already
    /// queued arrive after the message, while the key is working on it.
    pub fn exchange(&mut self, command: u8, payload: &[u8]) -> Result<Vec<u8>, Error> {
        let later = core::mem::take(&mut self.board().incoming);
        self.queue(self.channel, command, payload);
        self.board().incoming.extend(later);
        self.response(self.channel)
    }

    /// Queues the packets of a CTAPHID message.
    pub fn queue(&mut self, channel: ChannelID, command: u8, payload: &[u8]) {
        let message = Message {
            cid: channel,
            cmd: CtapHidCommand::Ping,
            payload: payload.to_vec(),
        };
        let packets = HidPacketIterator::new(message).expect("at most 7,609 bytes");
        let mut packets: Vec<Packet> = packets.collect();
        packets[0][4] = command | INIT_BIT;
        self.board().incoming.extend(packets);
    }

    /// Runs the key until it has taken every queued packet, and returns its next message on `channel`.
    pub fn response(&mut self, channel: ChannelID) -> Result<Vec<u8>, Error> {
        while !self.board().incoming.is_empty() || self.authenticator.env.host.resync.is_some() {
            self.authenticator.step(0)?;
        }
        (self.keepalives, self.busy_keepalives) = (0, 0);
        loop {
            let first = self.take_packet(channel);
            let len = usize::from(u16::from_be_bytes([first[5], first[6]]));
            let mut payload = first[7..].to_vec();
            while payload.len() < len {
                payload.extend(&self.take_packet(channel)[5..]);
            }
            payload.truncate(len);
            match CtapHidCommand::from(first[4] & !INIT_BIT) {
                CtapHidCommand::Keepalive => {
                    self.keepalives += 1;
                    self.busy_keepalives +=
                        usize::from(payload == [KeepaliveStatus::Processing as u8]);
                }
                CtapHidCommand::Error => return Err(Error::Hid(payload[0])),
                _ => return Ok(payload),
            }
        }
    }

    pub(super) fn random<const LEN: usize>(&mut self) -> [u8; LEN] {
        let mut bytes = [0; LEN];
        self.rng.fill_bytes(&mut bytes);
        bytes
    }

    fn take_packet(&mut self, channel: ChannelID) -> Packet {
        let outgoing = &mut self.board().outgoing;
        let index = outgoing
            .iter()
            .position(|packet| packet.starts_with(&channel));
        index
            .and_then(|index| outgoing.remove(index))
            .expect("the key did not answer")
    }
}

pub(super) fn encode(value: Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    sk_cbor::write(value, &mut bytes).expect("a test's request is shallow");
    bytes
}
