//! CTAPHID: channels, and messages cut into 64-byte reports.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use opensk::ctap::hid::{CtapHidCommand, HidPacketIterator, KeepaliveStatus, Message};
use pqsk_ctap::Packet;

use crate::report::{FIRST_PACKET, channel, is_readable, message_len};
use crate::secret::random;
use crate::{Error, Status, Transport, Waiting};

const BROADCAST: [u8; 4] = [0xFF; 4];
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);
const BUSY_TIMEOUT: Duration = Duration::from_secs(3);
const BUSY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Hid {
    device: File,
    /// hidraw wants a report number before each report.
    prefix: &'static [u8],
    channel: [u8; 4],
}

impl Hid {
    pub(crate) fn socket(path: &Path) -> Result<Self, Error> {
        let stream = UnixStream::connect(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => Error::NotRunning(path.into()),
            _ => Error::Open(path.into(), error),
        })?;
        Self::open(OwnedFd::from(stream).into(), &[])
    }

    pub(crate) fn hidraw(path: &Path) -> Result<Self, Error> {
        let device = OpenOptions::new().read(true).write(true).open(path);
        let device = device.map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => Error::Denied(path.into()),
            _ => Error::Open(path.into(), error),
        })?;
        Self::open(device, &[0])
    }

    fn open(device: File, prefix: &'static [u8]) -> Result<Self, Error> {
        let mut hid = Self {
            device,
            prefix,
            channel: BROADCAST,
        };
        let nonce = random::<8>();
        let mut answer = hid.transact(CtapHidCommand::Init, &nonce, &mut drop)?;
        // On USB, the answers to other programs come on the broadcast channel too.
        while !answer.starts_with(&nonce) {
            answer = hid.receive(CtapHidCommand::Init, &mut drop)?;
        }
        hid.channel = *answer[8..]
            .first_chunk()
            .ok_or(Error::Malformed("the channel"))?;
        Ok(hid)
    }

    fn transact(
        &mut self,
        command: CtapHidCommand,
        payload: &[u8],
        waiting: &mut dyn FnMut(Waiting),
    ) -> Result<Vec<u8>, Error> {
        let start = Instant::now();
        loop {
            let message = Message {
                cid: self.channel,
                cmd: command,
                payload: payload.to_vec(),
            };
            for packet in HidPacketIterator::new(message).ok_or(Error::TooLarge)? {
                self.device
                    .write_all(&[self.prefix, &packet].concat())
                    .map_err(Error::Unplugged)?;
            }
            match self.receive(command, waiting) {
                Err(Error::Refused(Status::BUSY)) if start.elapsed() < BUSY_TIMEOUT => {}
                result => return result,
            }
            // A busy key may have refused each packet separately.
            thread::sleep(BUSY_PAUSE);
            while self.read(Duration::ZERO)?.is_some() {}
        }
    }

    fn receive(
        &mut self,
        command: CtapHidCommand,
        waiting: &mut dyn FnMut(Waiting),
    ) -> Result<Vec<u8>, Error> {
        let first = loop {
            let packet = self.next_packet()?;
            match packet[4] ^ FIRST_PACKET {
                kind if kind == command as u8 => break packet,
                kind if kind == CtapHidCommand::Keepalive as u8 => {
                    let is_touch = packet[7] == KeepaliveStatus::UpNeeded as u8;
                    waiting(if is_touch {
                        Waiting::Touch
                    } else {
                        Waiting::Work
                    });
                }
                kind if kind == CtapHidCommand::Error as u8 => {
                    return Err(Error::Refused(Status(packet[7])));
                }
                _ => return Err(Error::Malformed("the first packet")),
            }
        };
        let mut payload = first[7..].to_vec();
        for sequence in 0..FIRST_PACKET {
            if payload.len() >= message_len(&first) {
                break;
            }
            match self.next_packet()? {
                packet if packet[4] == sequence => payload.extend(&packet[5..]),
                _ => return Err(Error::Malformed("a continuation packet")),
            }
        }
        payload
            .get(..message_len(&first))
            .map(Vec::from)
            .ok_or(Error::Malformed("the length"))
    }

    /// The next packet on our channel.
    fn next_packet(&mut self) -> Result<Packet, Error> {
        loop {
            let packet = self.read(SILENCE_TIMEOUT)?.ok_or(Error::Silent)?;
            if channel(&packet) == self.channel {
                return Ok(packet);
            }
        }
    }

    fn read(&mut self, timeout: Duration) -> Result<Option<Packet>, Error> {
        let mut packet = [0; 64];
        let mut filled = 0;
        // A stream may deliver a report in pieces.
        while filled < packet.len() {
            let timeout = if filled == 0 {
                timeout
            } else {
                SILENCE_TIMEOUT
            };
            if !is_readable(&self.device, timeout).map_err(Error::Unplugged)? {
                return Ok(None);
            }
            match self
                .device
                .read(&mut packet[filled..])
                .map_err(Error::Unplugged)?
            {
                0 => return Err(Error::Unplugged(ErrorKind::UnexpectedEof.into())),
                len => filled += len,
            }
        }
        Ok(Some(packet))
    }
}

impl Transport for Hid {
    fn exchange(
        &mut self,
        request: &[u8],
        waiting: &mut dyn FnMut(Waiting),
    ) -> Result<Vec<u8>, Error> {
        self.transact(CtapHidCommand::Cbor, request, waiting)
    }
}
