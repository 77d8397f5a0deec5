//! The pqsk security key for the nRF52840, as a Tock application. See `docs/firmware-tock.md`.
#![no_std]
#![no_main]

extern crate alloc;

mod clock;
mod flash;
mod pins;
mod tock;
mod usb;

use pqsk_board::{NOISE_LEN, Panel, Random};
use pqsk_ctap::{Answer, Authenticator, Board, Fault, OpenError, Packet, Prompt};
use zeroize::Zeroizing;

use clock::Clock;
use flash::Flash;
use pins::KernelPins;
use tock::{Driver, Upcall, halt};
use usb::Usb;

fn main() -> ! {
    match &mut plug_in() {
        Ok(key) => halt(&key.run()),
        Err(error) => halt(error),
    }
}

// Its temporaries must be off the stack by the time that ML-DSA needs nearly all of it.
#[inline(never)]
fn plug_in() -> Result<Authenticator<Nrf52840>, OpenError> {
    let Some(flash) = Usb::exists().then(Flash::take).flatten() else {
        halt(&"this kernel is not OpenSK 2.1's: its USB or flash driver is missing");
    };
    let Ok(board) = Nrf52840::new(&flash) else {
        halt(&"the kernel refused the clock, the noise source or USB");
    };
    let mut config = pqsk_board::config();
    config.max_message_len = 2048;
    config.ready_signers = 1;
    Authenticator::new(board, flash, config)
}

fn seed(flash: &Flash) -> Result<Random, tock::Error> {
    const FILL: usize = 1;
    let mut noise = Zeroizing::new([0; NOISE_LEN]);
    Upcall::Random.subscribe()?;
    Driver::Rng.lend_mut(0, &mut *noise, || {
        Driver::Rng.command(FILL, NOISE_LEN, 0)?;
        Upcall::Random.wait();
        Ok(())
    })?;
    Ok(Random::new(&noise, flash.content()).unwrap_or_else(|| halt(&"the noise source is stuck")))
}

struct Nrf52840 {
    clock: Clock,
    random: Random,
    usb: Usb,
    panel: Panel<KernelPins>,
}

impl Nrf52840 {
    fn new(flash: &Flash) -> Result<Self, tock::Error> {
        Ok(Self {
            clock: Clock::new()?,
            random: seed(flash)?,
            usb: Usb::connect()?,
            panel: Panel::new(KernelPins),
        })
    }

    fn update_panel(&mut self) {
        self.panel.update(self.clock.now_ms());
    }
}

impl Board for Nrf52840 {
    type Flash = Flash;
    type Crypto = pqsk_ctap::SoftwareCrypto;

    fn random(&mut self, bytes: &mut [u8]) {
        self.random.fill(bytes);
    }

    fn now_ms(&mut self) -> u64 {
        self.clock.now_ms()
    }

    fn send(&mut self, packet: &Packet) -> Result<(), Fault> {
        let sent = self.usb.send(packet, &mut self.clock);
        sent.map_err(|_| Fault::Transport)
    }

    fn receive(&mut self, mut timeout_ms: u32) -> Result<Option<Packet>, Fault> {
        if self.panel.is_active() {
            self.update_panel();
            timeout_ms = timeout_ms.min(pins::POLL_MS);
        }
        let received = self.usb.receive(timeout_ms, &mut self.clock);
        received.map_err(|_| Fault::Transport)
    }

    fn ask(&mut self, _: &Prompt<'_>) {
        self.panel.ask(self.clock.now_ms());
    }

    fn answer(&mut self) -> Option<Answer> {
        self.update_panel();
        self.panel.is_touched().then_some(Answer::Approved)
    }

    fn dismiss(&mut self) {
        self.panel.dismiss();
    }

    fn wink(&mut self) {
        self.panel.wink(self.clock.now_ms());
    }
}
