//! The desktop as a board for the authenticator core.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use pq_sig::Marker;
use pqsk_ctap::{Answer, Authenticator, Board, Config, Event, Fault, Packet, Prompt};
use rand::TryRng;
use rand::rngs::SysRng;

use crate::bus::{Activity, Bus};
use crate::polkit::Check;
use crate::store::{Flash, OpenStore};
use crate::touch::{self, Button, Reply};
use crate::{Error, Snapshots, printable};

/// How long the core waits for a touch.
const TOUCH_TIMEOUT: Duration = Duration::from_secs(30);
/// How often the core gets to expire a prompt that no request is blocked on, as with U2F.
const PROMPT_POLL_MS: u32 = 100;
const IDLE_POLL_MS: u32 = 60_000;

pub(crate) struct Desktop {
    store: Rc<RefCell<OpenStore>>,
    bus: Bus,
    button: Box<dyn Button>,
    snapshots: Snapshots,
    started: Instant,
    /// Time that a test has skipped.
    skipped: Duration,
    /// Whether the core is in the middle of a request.
    serving: bool,
    asking: bool,
    /// The verification that is being asked for, in place of a touch.
    check: Option<Check>,
    /// Whether the core has asked for a commit while starting. `None` once it has started.
    changed_at_boot: Option<bool>,
    failure: Option<Error>,
}

impl Desktop {
    pub(crate) fn boot(
        mut store: OpenStore,
        bus: Bus,
        mut button: Box<dyn Button>,
        snapshots: Snapshots,
    ) -> Result<Authenticator<Self>, Error> {
        let mut config = Config::default();
        config.restored = std::mem::take(&mut store.is_marked_as_copy);
        config.snapshots = snapshots;
        config.extras = true;
        let restored = config.restored;
        if restored {
            button.tell(
                "This store is marked as copied or restored, so its positions count as lost. \
                 Credentials with a backup tier recover at their next sign-in; those of a pure suite \
                 cannot sign again. Any identity and attestation tickets are discarded.",
            );
        }
        let store = Rc::new(RefCell::new(store));
        let flash = Flash::new(store.clone());
        let board = Self {
            store: store.clone(),
            bus,
            button,
            snapshots,
            started: Instant::now(),
            skipped: Duration::ZERO,
            serving: false,
            asking: false,
            check: None,
            changed_at_boot: Some(false),
            failure: None,
        };
        let mut key = Authenticator::new(board, flash, config).map_err(Error::Contents)?;
        // Committed here, where a failure can still be returned with its cause.
        if key.board().changed_at_boot.take() == Some(true) || restored {
            store.borrow_mut().commit()?;
        }
        Ok(key)
    }

    /// Serves until the key is unplugged, or its store fails.
    pub(crate) fn run(key: &mut Authenticator<Self>) -> Result<(), Error> {
        loop {
            let board = key.board();
            board.serving = false;
            let timeout = if board.asking {
                PROMPT_POLL_MS
            } else {
                IDLE_POLL_MS
            };
            match key.step(timeout) {
                Ok(()) => {}
                Err(Fault::Unplugged) => return Ok(()),
                Err(fault) => {
                    return Err(key.board().failure.take().unwrap_or(Error::Fault(fault)));
                }
            }
        }
    }
}

impl Board for Desktop {
    type Flash = Flash;
    type Crypto = pqsk_ctap::SoftwareCrypto;

    fn random(&mut self, bytes: &mut [u8]) {
        SysRng
            .try_fill_bytes(bytes)
            .expect("Linux always has a generator");
    }

    fn now_ms(&mut self) -> u64 {
        (self.started.elapsed() + self.skipped).as_millis() as u64
    }

    fn send(&mut self, packet: &Packet) -> Result<(), Fault> {
        // A key without a store is as good as unplugged: not even an error leaves it.
        if self.failure.is_none() {
            self.bus.send(packet);
        }
        Ok(())
    }

    fn receive(&mut self, timeout_ms: u32) -> Result<Option<Packet>, Fault> {
        let activity = match (self.serving, self.asking) {
            (false, _) => Activity::Idle,
            (true, false) => Activity::Working,
            (true, true) => Activity::Prompting,
        };
        let packet = self
            .bus
            .receive(activity, Duration::from_millis(timeout_ms.into()))?;
        self.serving |= packet.is_some();
        Ok(packet)
    }

    fn ask(&mut self, prompt: &Prompt<'_>) {
        self.asking = true;
        self.button.ask(&touch::question(prompt));
    }

    fn verify(&mut self) -> bool {
        match Check::start() {
            Ok(check) => (self.check, self.asking) = (Some(check), true),
            Err(error) => self.button.tell(&format!("The key {error}.")),
        }
        self.check.is_some()
    }

    fn answer(&mut self) -> Option<Answer> {
        if let Some(check) = &mut self.check {
            return check.answer();
        }
        match self.button.reply()? {
            Reply::Accept => Some(Answer::Approved),
            Reply::Deny => Some(Answer::Denied),
            Reply::Timeout => {
                self.skipped += TOUCH_TIMEOUT;
                None
            }
        }
    }

    fn dismiss(&mut self) {
        self.asking = false;
        if self.check.take().is_none() {
            self.button.dismiss();
        }
    }

    fn commit(&mut self) -> Result<(), Fault> {
        if let Some(changed) = &mut self.changed_at_boot {
            *changed = true;
            return Ok(());
        }
        self.store.borrow_mut().commit().map_err(|error| {
            self.failure = Some(error);
            Fault::Flash
        })
    }

    fn flags(&mut self, honest: u8) -> u8 {
        self.button.flags(honest)
    }

    fn observe(&mut self, event: &Event<'_>) {
        const AGAIN: &str = "Sign in another way, and register the key again";
        const VOUCH: &str =
            "If this key's store is never copied or put back, start the key with --snapshots none";
        let notice = match event {
            Event::PureSuiteWithheld => {
                format!("A site asks for a pure suite, which a restore would make unsafe. {VOUCH}.")
            }
            Event::TicketWithheld => format!(
                "No attestation ticket was used, as a restore would make that unsafe. {VOUCH}."
            ),
            Event::Refused {
                site,
                suite,
                marker,
            } => {
                let why = match marker {
                    Marker::Retired if self.snapshots >= Snapshots::Disk => format!(
                        "a restore would make a pure suite unsafe. {VOUCH}. Otherwise: {AGAIN}"
                    ),
                    Marker::Retired => format!("its position was lost. {AGAIN}"),
                    Marker::Exhausted => format!(
                        "too many of its signatures in a row never reached the site. {AGAIN}"
                    ),
                    _ => return,
                };
                format!(
                    "The {suite} credential for {} cannot sign: {why}.",
                    printable(site)
                )
            }
            _ => return,
        };
        self.button.tell(&notice);
    }
}
