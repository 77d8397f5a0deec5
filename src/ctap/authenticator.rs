//! The packet loop.

use alloc::vec;
use alloc::vec::Vec;

use opensk::ctap::CtapState;
use opensk::ctap::hid::{ChannelID, CtapHid, CtapHidCommand, Message};
use opensk::ctap::main_hid::MainHid;
use opensk::ctap::status_code::{Ctap2StatusCode, CtapResult};

use crate::board::{Board, Fault, Packet};
use crate::commands::{Boundary, Session, SignInContext, U2fPrompt};
use crate::env::Platform;
use crate::signers::Signers;
use crate::snapshots::Snapshots;
use crate::store::{Flash, OpenError};

/// The longest message that CTAPHID can frame, and the shortest limit that CTAP allows.
#[doc(hidden)]
pub const MAX_MESSAGE_LEN: usize = 7609;
const MIN_MESSAGE_LEN: usize = 1024;

/// Idle work waits for this much silence, so that it stays out of a conversation.
const QUIET_MS: u32 = 100;

/// What differs between boards, besides the [`Board`] itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Compute each announced value twice, and verify each signature before it leaves.
    pub glitch_checks: bool,
    /// The longest request, which is kept between 1,024 and 7,609 bytes. The limits on credentials
    /// in a list and on CBOR items follow from it.
    pub max_message_len: usize,
    /// How many credentials of the default suite to make ahead. They are kept in RAM only.
    pub pool: usize,
    /// For how many recently used credentials to compute the next leaves ahead, in RAM only.
    pub ready_signers: usize,
    /// While waiting for a touch, do the part of an sd-MSS registration or signature that needs
    /// neither the message nor the commit, and all of ML-DSA's. That holds up to 9 KB of heap.
    pub work_while_asking: bool,
    /// Compact the flash while idle when the next sign-in would otherwise wait for an erase.
    pub idle_compaction: bool,
    /// The store is known to be a copy, so its positions may be stale: drop them all. Credentials
    /// with a backup then move to a new epoch by themselves, and pure ones never sign again.
    /// Attestation tickets go, and so does the identity, so the key must be paired again.
    /// Keep saying so at each start until [`Authenticator::new`] has called [`Board::commit`] or returned.
    pub restored: bool,
    /// Whether the key may also be rolled back without the board noticing. Any but the default
    /// needs the feature `hash-suite`.
    pub snapshots: Snapshots,
    /// Accept the vendor command that installs an attestation key.
    pub provisioning: bool,
    /// Offer ML-DSA-65, ML-DSA-87 and `hmac-secret-mc`.
    #[cfg(feature = "desktop")]
    pub extras: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            glitch_checks: false,
            max_message_len: MAX_MESSAGE_LEN,
            pool: 2,
            ready_signers: 4,
            work_while_asking: false,
            idle_compaction: false,
            restored: false,
            snapshots: Snapshots::Impossible,
            provisioning: false,
            #[cfg(feature = "desktop")]
            extras: false,
        }
    }
}

/// A key that is plugged in.
pub struct Authenticator<B: Board> {
    pub(crate) env: Platform<B>,
    pub(crate) opensk: CtapState<Platform<B>>,
    pub(crate) main_hid: MainHid<Platform<B>>,
    pub(crate) signers: Signers,
    pub(crate) config: Config,
    pub(crate) sign_in: Option<SignInContext>,
    pub(crate) u2f_prompt: Option<U2fPrompt>,
    pub(crate) session: Session,
    pub(crate) boundary: Boundary,
    /// What the registration in hand asks of the PRF.
    #[cfg(feature = "desktop")]
    pub(crate) prf: Option<crate::desktop::Prf>,
    framing: CtapHid<Platform<B>>,
    activity: Activity,
    compaction_due: bool,
}

#[derive(Clone, Copy)]
enum Activity {
    Conversing,
    Preparing,
    Resting,
}

impl<B: Board> Authenticator<B> {
    /// Plugs the key in: opens its store, or makes one on erased flash.
    pub fn new(board: B, flash: B::Flash, mut config: Config) -> Result<Self, OpenError> {
        config.max_message_len = config
            .max_message_len
            .clamp(MIN_MESSAGE_LEN, MAX_MESSAGE_LEN);
        if config.snapshots == Snapshots::Memory {
            // Two runs of one snapshot would give the same seed to two sites.
            config.pool = 0;
        }
        let mut env = Platform::new(board, Flash::open(flash)?, &config);
        if config.restored {
            env.flash.lose_positions().map_err(|_| Fault::Flash)?;
            env.flash.discard_slots().map_err(|_| Fault::Flash)?;
            #[cfg(feature = "tickets")]
            env.flash.discard_tickets().map_err(|_| Fault::Flash)?;
        }
        env.start_run().map_err(|_| Fault::Flash)?;
        env.make_master_keys().map_err(|_| Fault::Flash)?;
        let capabilities =
            CtapHid::<Platform<B>>::CAPABILITY_WINK | CtapHid::<Platform<B>>::CAPABILITY_CBOR;
        let mut key = Self {
            opensk: CtapState::new(&mut env),
            env,
            main_hid: MainHid::default(),
            signers: Signers::new(&config),
            sign_in: None,
            u2f_prompt: None,
            session: Session::Closed,
            boundary: Boundary::default(),
            #[cfg(feature = "desktop")]
            prf: None,
            framing: CtapHid::new(capabilities),
            activity: Activity::Conversing,
            compaction_due: config.idle_compaction,
            config,
        };
        key.commit().map_err(|_| Fault::Flash)?;
        Ok(key)
    }

    /// Serves until the board fails or is unplugged.
    pub fn run(&mut self) -> Fault {
        loop {
            if let Err(fault) = self.step(1000) {
                return fault;
            }
        }
    }

    /// Takes one packet and answers the message that it completes. Without a packet, does one
    /// slice of [idle](Self::idle) work or, if there is none, waits at most `timeout_ms`.
    pub fn step(&mut self, timeout_ms: u32) -> Result<(), Fault> {
        self.health()?;
        self.expire_u2f_prompt();
        let wait_ms = match self.activity {
            Activity::Conversing => timeout_ms.min(QUIET_MS),
            Activity::Preparing => 0,
            Activity::Resting => timeout_ms,
        };
        let packet = match self.env.host.resync.take() {
            Some(packet) => Ok(Some(packet)),
            None => self.env.host.board.receive(wait_ms),
        };
        match packet {
            Ok(Some(packet)) => {
                self.activity = Activity::Conversing;
                self.take_packet(&packet);
            }
            Ok(None) if self.idle() => self.activity = Activity::Preparing,
            Ok(None) => self.activity = Activity::Resting,
            Err(fault) => self.env.host.fault = Some(fault),
        }
        self.health()
    }

    /// Does about one leaf's worth of work that a later request would otherwise wait for. Returns
    /// `false` when there was none. Only [`Config::idle_compaction`] lets it touch the flash.
    pub fn idle(&mut self) -> bool {
        if self.health().is_err() {
            return false;
        }
        if self.signers.prepare(&mut self.env.host.board) {
            return true;
        }
        if !self.compaction_due {
            return false;
        }
        self.compaction_due = false;
        // A worn-out flash refuses this as it will refuse the next sign-in, which reports it.
        // Otherwise `commit` makes compaction due again if one page was not enough.
        self.env
            .flash
            .compact_ahead()
            .and_then(|()| self.commit())
            .is_ok()
            && self.compaction_due
    }

    /// The board that this key runs on.
    pub fn board(&mut self) -> &mut B {
        &mut self.env.host.board
    }

    /// Makes the flash durable if it changed. Every response passes here before it leaves.
    pub(crate) fn commit(&mut self) -> CtapResult<()> {
        let Platform { host, flash, .. } = &mut self.env;
        if flash.has_failed() {
            return Err(host.stop(Fault::Flash));
        }
        if flash.take_changed() {
            self.compaction_due = self.config.idle_compaction;
            host.board.commit().map_err(|fault| host.stop(fault))?;
        }
        Ok(())
    }

    pub(crate) fn health(&self) -> Result<(), Fault> {
        match self.env.host.fault {
            Some(fault) => Err(fault),
            None if self.env.flash.has_failed() => Err(Fault::Flash),
            None => Ok(()),
        }
    }

    fn take_packet(&mut self, packet: &Packet) {
        let Some(message) = self.framing.parse_packet(&mut self.env, packet, false) else {
            return;
        };
        let Message { cid, cmd, payload } = message;
        let response = match cmd {
            CtapHidCommand::Cbor => {
                self.env.host.board.begin(cid);
                let payload = self.respond(payload, cid);
                Message { cid, cmd, payload }
            }
            CtapHidCommand::Msg => Message {
                cid,
                cmd,
                payload: self.u2f(payload, cid),
            },
            _ => {
                if cmd == CtapHidCommand::Wink && payload.is_empty() {
                    self.env.host.board.wink();
                }
                let message = Message { cid, cmd, payload };
                self.main_hid
                    .process_message(&mut self.env, message, &mut self.opensk)
            }
        };
        if self.env.host.resync.is_none() {
            // The host remembers a failure to send, and `step` reports it.
            let _ = self
                .env
                .host
                .send_all(CtapHid::<Platform<B>>::split_message(response));
        }
    }

    fn respond(&mut self, request: Vec<u8>, channel: ChannelID) -> Vec<u8> {
        self.end_u2f_prompt();
        self.env.host.begin(channel);
        let response = self.dispatch(request);
        // A refusal can write too, as when it counts a wrong PIN.
        self.commit()
            .and(response)
            .unwrap_or_else(|status: Ctap2StatusCode| vec![status as u8])
    }
}
