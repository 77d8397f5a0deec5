//! The board during a request: keepalives, cancellation and the wait for a touch.

use alloc::string::String;
use core::num::NonZeroU32;

use opensk::api::clock::Clock;
use opensk::api::connection::{HidConnection, RecvStatus, UsbEndpoint};
use opensk::api::rng::Rng;
use opensk::api::rng::rand_core::{self, CryptoRng, RngCore, impls};
use opensk::api::user_presence::{UserPresence, UserPresenceError, UserPresenceWaitResult};
use opensk::ctap::hid::{
    ChannelID, CtapHid, CtapHidCommand, HidPacketIterator, KeepaliveStatus, ProcessedPacket,
};
use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};

use crate::board::{Action, Answer, Board, Fault, Packet, Prompt};
use crate::env::Platform;
use crate::handle::Handle;
use crate::waiting::Waiting;

/// CTAP wants a keepalive every 100 ms, and work is interrupted only between leaves.
const KEEPALIVE_MS: u64 = 50;

/// OpenSK's shortest timer allows 100 ms between the packets of a message, which a busy desktop
/// overruns. Its other timers are at least this long already.
const SHORTEST_TIMER_MS: usize = 1000;

pub(crate) struct Host<B> {
    pub(crate) board: B,
    /// The first fault of the board's, after which the key stays stopped.
    pub(crate) fault: Option<Fault>,
    /// The handle that OpenSK will get when it next makes an ES256 key.
    pub(crate) staged: Option<Handle>,
    /// What to do if this request comes to wait for a touch.
    pub(crate) waiting: Option<Waiting>,
    /// A CTAPHID_INIT on the request's own channel, which is answered in place of the request.
    pub(crate) resync: Option<Packet>,
    pub(crate) channel: ChannelID,
    next_keepalive_ms: u64,
    /// Whether this request registers a post-quantum credential.
    pub(crate) post_quantum: bool,
    /// Whether OpenSK is serving a request of our own, which the user has approved already.
    #[cfg(feature = "desktop")]
    pub(crate) vouching: bool,
    /// Whether the board has just verified the user.
    #[cfg(feature = "desktop")]
    pub(crate) verified: bool,
    action: Action,
    site: Option<String>,
    user: Option<String>,
}

impl<B: Board> Host<B> {
    pub(crate) fn new(board: B) -> Self {
        Self {
            board,
            fault: None,
            staged: None,
            waiting: None,
            resync: None,
            channel: ChannelID::default(),
            next_keepalive_ms: 0,
            post_quantum: false,
            #[cfg(feature = "desktop")]
            vouching: false,
            #[cfg(feature = "desktop")]
            verified: false,
            action: Action::Select,
            site: None,
            user: None,
        }
    }

    /// Starts a request from `channel`.
    pub(crate) fn begin(&mut self, channel: ChannelID) {
        self.channel = channel;
        self.next_keepalive_ms = self.board.now_ms() + KEEPALIVE_MS;
        self.will_ask(Action::Select, None, None);
    }

    /// Sets what the user is told if this request comes to need a touch.
    pub(crate) fn will_ask(&mut self, action: Action, site: Option<&str>, user: Option<&str>) {
        self.action = action;
        self.post_quantum = false;
        self.site = site.map(String::from);
        self.user = user.map(String::from);
    }

    /// Called often during long work. Keeps the client waiting, and fails if it cancelled.
    pub(crate) fn keep_alive(&mut self) -> CtapResult<()> {
        if self.board.now_ms() < self.next_keepalive_ms {
            return Ok(());
        }
        self.say_processing()?;
        self.listen(0)
    }

    pub(crate) fn send_all(&mut self, packets: HidPacketIterator) -> CtapResult<()> {
        for packet in packets {
            self.board.send(&packet).map_err(|f| self.stop(f))?;
        }
        Ok(())
    }

    pub(crate) fn stop(&mut self, fault: Fault) -> Ctap2StatusCode {
        self.fault.get_or_insert(fault);
        Ctap2StatusCode::CTAP2_ERR_VENDOR_HARDWARE_FAILURE
    }

    fn say_processing(&mut self) -> CtapResult<()> {
        self.next_keepalive_ms = self.board.now_ms() + KEEPALIVE_MS;
        CtapHid::<Platform<B>>::keepalive(self.channel, KeepaliveStatus::Processing)
            .try_for_each(|packet| self.send(&packet, UsbEndpoint::MainHid))
    }

    /// Deals with a packet that arrives in mid-request, if one does.
    fn listen(&mut self, timeout_ms: u32) -> CtapResult<()> {
        const CANCEL: u8 = CtapHidCommand::Cancel as u8;
        const INIT: u8 = CtapHidCommand::Init as u8;

        let Some(packet) = self.board.receive(timeout_ms).map_err(|f| self.stop(f))? else {
            return Ok(());
        };
        let (channel, content) = CtapHid::<Platform<B>>::process_single_packet(&packet);
        let ProcessedPacket::InitPacket { cmd, .. } = content else {
            return Ok(());
        };
        match (channel == self.channel, cmd) {
            (true, CANCEL | INIT) => {
                self.resync = (cmd == INIT).then_some(packet);
                Err(Ctap2StatusCode::CTAP2_ERR_KEEPALIVE_CANCEL)
            }
            (true, _) | (false, CANCEL) => Ok(()),
            (false, _) => self.send_all(CtapHid::<Platform<B>>::busy_error(channel)),
        }
    }
}

impl<B: Board> UserPresence for Host<B> {
    fn check_init(&mut self) {
        #[cfg(feature = "desktop")]
        if self.vouching {
            return;
        }
        self.board.ask(&Prompt {
            action: self.action,
            site: self.site.as_deref(),
            user: self.user.as_deref(),
            post_quantum: self.post_quantum,
        });
    }

    fn wait_with_timeout(&mut self, _: &mut Packet, timeout_ms: usize) -> UserPresenceWaitResult {
        #[cfg(feature = "desktop")]
        if self.vouching {
            return Ok((Ok(()), RecvStatus::Timeout));
        }
        let deadline = self.board.now_ms() + timeout_ms as u64;
        // A touch that only selects a key comes before the checks of the PIN.
        let mut has_work = self.action != Action::Select;
        let outcome = loop {
            match self.board.answer() {
                Some(Answer::Approved) => break Ok(self.say_processing()?),
                Some(Answer::Denied) => break Err(UserPresenceError::Declined),
                None => match deadline.saturating_sub(self.board.now_ms()) {
                    0 => {
                        // However short the wait was, a cancel is heard in it.
                        self.listen(0)?;
                        break Err(UserPresenceError::Timeout);
                    }
                    left => {
                        let waiting = self.waiting.as_mut().filter(|_| has_work);
                        has_work = waiting.is_some_and(|waiting| waiting.work(&mut self.board));
                        self.listen(if has_work { 0 } else { left as u32 })?;
                    }
                },
            }
        };
        Ok((outcome, RecvStatus::Timeout))
    }

    fn check_complete(&mut self) {
        #[cfg(feature = "desktop")]
        if self.vouching {
            return;
        }
        self.board.dismiss();
    }
}

/// Carries keepalives only: packets that come in go through [`Host::listen`].
impl<B: Board> HidConnection for Host<B> {
    fn send(&mut self, packet: &Packet, _: UsbEndpoint) -> CtapResult<()> {
        self.board.send(packet).map_err(|f| self.stop(f))
    }

    fn recv(&mut self, _: &mut Packet, timeout_ms: usize) -> CtapResult<RecvStatus> {
        self.listen(timeout_ms as u32)?;
        Ok(RecvStatus::Timeout)
    }
}

impl<B: Board> Clock for Host<B> {
    /// A deadline, so that the default has elapsed.
    type Timer = u64;

    fn make_timer(&mut self, milliseconds: usize) -> u64 {
        self.board.now_ms() + milliseconds.max(SHORTEST_TIMER_MS) as u64
    }

    fn is_elapsed(&mut self, timer: &u64) -> bool {
        self.board.now_ms() >= *timer
    }
}

impl<B: Board> RngCore for Host<B> {
    fn next_u32(&mut self) -> u32 {
        impls::next_u32_via_fill(self)
    }

    fn next_u64(&mut self) -> u64 {
        impls::next_u64_via_fill(self)
    }

    fn fill_bytes(&mut self, bytes: &mut [u8]) {
        self.board.random(bytes);
    }

    /// A fallible request for exactly a handle's length asks for the staged handle.
    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), rand_core::Error> {
        if bytes.len() == Handle::LEN {
            let handle = self.staged.take().ok_or(NonZeroU32::MAX)?;
            bytes.copy_from_slice(&*handle.to_bytes());
        } else {
            self.fill_bytes(bytes);
        }
        Ok(())
    }
}

impl<B: Board> CryptoRng for Host<B> {}

impl<B: Board> Rng for Host<B> {}
