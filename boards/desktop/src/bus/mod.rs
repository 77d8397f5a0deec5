//! The cable: reports from any number of hosts, handed to the key one message at a time.

pub(crate) mod socket;
pub(crate) mod uhid;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use opensk::ctap::hid::{CtapHidCommand, CtapHidError};
use pqsk_client::report::{FIRST_PACKET, channel};
use pqsk_ctap::{Fault, Packet};

/// Messages that may wait for the key. Past this their senders block, or are told that it is busy.
const QUEUE_LEN: usize = 64;

/// Something that sends requests, and takes the answers.
pub(crate) trait Host: Send + Sync {
    /// Delivers a report, unless the host has gone.
    fn send(&self, packet: &Packet);

    fn has_gone(&self) -> bool {
        false
    }
}

/// Packets that one host sent in a row.
pub(crate) struct Burst {
    host: Arc<dyn Host>,
    packets: VecDeque<Packet>,
}

/// The way for other threads to reach the key.
#[derive(Clone)]
pub(crate) struct Line {
    /// `None` only wakes the key.
    sender: SyncSender<Option<Burst>>,
    unplugged: Arc<AtomicBool>,
}

impl Line {
    /// Returns false once the key has stopped.
    fn deliver(&self, host: Arc<dyn Host>, packets: VecDeque<Packet>) -> bool {
        packets.is_empty() || self.sender.send(Some(Burst { host, packets })).is_ok()
    }

    pub(crate) fn wake(&self) {
        // A full queue wakes the key by itself.
        let _ = self.sender.try_send(None);
    }

    pub(crate) fn unplug(&self) {
        self.unplugged.store(true, Ordering::SeqCst);
        self.wake();
    }

    fn is_unplugged(&self) -> bool {
        self.unplugged.load(Ordering::SeqCst)
    }
}

/// What the key is doing when it looks for a packet.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Activity {
    /// Nothing: any host may speak.
    Idle,
    /// A moment's work for one host: the others wait their turn.
    Working,
    /// Waiting for the user on behalf of one host: the others are told that it is busy.
    Prompting,
}

pub(crate) struct Bus {
    line: Line,
    receiver: Receiver<Option<Burst>>,
    waiting: VecDeque<Burst>,
    /// The host being served, which gets all that the key sends.
    current: Option<Burst>,
    channel: [u8; 4],
}

impl Bus {
    pub(crate) fn new() -> Self {
        let (sender, receiver) = mpsc::sync_channel(QUEUE_LEN);
        let line = Line {
            sender,
            unplugged: Arc::default(),
        };
        Self {
            line,
            receiver,
            waiting: VecDeque::new(),
            current: None,
            channel: [0; 4],
        }
    }

    pub(crate) fn line(&self) -> Line {
        self.line.clone()
    }

    pub(crate) fn send(&self, packet: &Packet) {
        if let Some(current) = &self.current {
            current.host.send(packet);
        }
    }

    pub(crate) fn receive(
        &mut self,
        activity: Activity,
        timeout: Duration,
    ) -> Result<Option<Packet>, Fault> {
        let deadline = Instant::now() + timeout;
        loop {
            if self.line.is_unplugged() {
                return Err(Fault::Unplugged);
            }
            if let Some(current) = &mut self.current {
                if let Some(packet) = current.packets.pop_front() {
                    if activity == Activity::Idle {
                        self.channel = channel(&packet);
                    }
                    return Ok(Some(packet));
                }
                if activity == Activity::Prompting && current.host.has_gone() {
                    return Ok(Some(short_message(
                        self.channel,
                        CtapHidCommand::Cancel,
                        &[],
                    )));
                }
            }
            let waiting = (activity != Activity::Working).then(|| self.waiting.pop_front());
            let left = deadline.saturating_duration_since(Instant::now());
            let next = waiting
                .flatten()
                .or_else(|| self.receiver.recv_timeout(left).ok()?);
            let Some(burst) = next else {
                return Ok(None);
            };
            if !self.admit(burst, activity) && left.is_zero() {
                return Ok(None);
            }
        }
    }

    /// Makes `burst` the current one, queues it, or turns it away. Returns true for the first.
    fn admit(&mut self, burst: Burst, activity: Activity) -> bool {
        let same_host = self
            .current
            .as_ref()
            .is_some_and(|c| Arc::ptr_eq(&c.host, &burst.host));
        let first = &burst.packets[0];
        if activity == Activity::Idle || same_host {
            self.current = Some(burst);
            return true;
        }
        if activity == Activity::Working && self.waiting.len() < QUEUE_LEN {
            self.waiting.push_back(burst);
        } else if first[4] >= FIRST_PACKET
            && first[4] != FIRST_PACKET | CtapHidCommand::Cancel as u8
        {
            let busy = [CtapHidError::ChannelBusy as u8];
            burst
                .host
                .send(&short_message(channel(first), CtapHidCommand::Error, &busy));
        }
        false
    }
}

fn short_message(channel: [u8; 4], command: CtapHidCommand, payload: &[u8]) -> Packet {
    let mut packet = [0; 64];
    packet[..4].copy_from_slice(&channel);
    packet[4] = FIRST_PACKET | command as u8;
    packet[6] = payload.len() as u8;
    packet[7..][..payload.len()].copy_from_slice(payload);
    packet
}
