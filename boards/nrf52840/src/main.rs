//! The pqsk security key for the nRF52840, on bare metal. See `docs/firmware.md`.
//!
//! The authenticator core blocks, so it has thread mode to itself. USB and the buttons are served
//! above it, in an interrupt, however long the core computes.
#![no_std]
#![no_main]

extern crate alloc;

mod chip;
mod cryptocell;
mod flash;
mod panel;
mod report;
mod settings;
mod usb;
mod usbd;

use embassy_futures::select::{Either, select};
use embassy_nrf::config::{Config, Debug, HfclkSource, LfclkSource};
use embassy_nrf::rng::Rng;
use embassy_time::{Duration, Instant, Timer, with_timeout};
use pqsk_board::{NOISE_LEN, Pins, Random};
use pqsk_ctap::{Answer, Authenticator, Board, Fault, OpenError, Packet, Prompt};
use zeroize::Zeroizing;

use chip::{Pages, SETTINGS, Stop, block_on, halt};
use usb::{Status, Usb};

/// How long a button must be held to erase a store that cannot be opened.
const ERASE_HOLD: Duration = Duration::from_secs(5);

#[cortex_m_rt::entry]
fn main() -> ! {
    chip::start();
    SETTINGS.connect_pins();
    match &mut plug_in() {
        Ok(key) => {
            key.run();
            halt(Stop::Flash)
        }
        Err(OpenError::Damaged) => offer_erasure(),
        Err(OpenError::Newer { .. }) => halt(Stop::NewerStore),
        Err(_) => halt(Stop::Flash),
    }
}

// Its temporaries must be off the stack by the time that ML-DSA needs most of it.
#[inline(never)]
fn plug_in() -> Result<Authenticator<Nrf52840>, OpenError> {
    let mut config = Config::default();
    // USB needs the crystal, and not every board has a second one for the slow clock.
    config.hfclk_source = HfclkSource::ExternalXtal;
    config.lfclk_source = LfclkSource::Synthesized;
    if SETTINGS.locks_debug_port() {
        config.debug = Debug::Disallowed;
    }
    let peripherals = embassy_nrf::init(config);

    let mut source = Rng::new_blocking(peripherals.RNG);
    source.set_bias_correction(true);
    let mut noise = Zeroizing::new([0; NOISE_LEN]);
    source.blocking_fill_bytes(&mut *noise);
    cryptocell::start();

    let (flash, snapshots) = flash::open()?;
    let board = Nrf52840 {
        random: Random::new(&noise, flash.content()).unwrap_or_else(|| halt(Stop::Noise)),
        usb: Usb::default(),
    };
    let mut config = pqsk_board::config();
    config.work_while_asking = true;
    config.snapshots = snapshots;
    let key = Authenticator::new(board, flash, config)?;
    let spawner = chip::start_executor();
    panel::start(spawner);
    usb::connect(spawner, peripherals.USBD);
    Ok(key)
}

/// Flickers until a button is pressed and held, then erases the store and starts again.
fn offer_erasure() -> ! {
    // A button that is down from the start is stuck, or was meant for a bootloader.
    let mut last_up = None;
    while last_up.is_none_or(|at: Instant| at.elapsed() < ERASE_HOLD) {
        if !SETTINGS.is_pressed() {
            last_up = Some(Instant::now());
        }
        let is_lit = Instant::now().as_millis() % 128 < 64;
        SETTINGS.light(|_| is_lit);
        block_on(Timer::after_millis(16));
    }
    flash::erase_store();
    cortex_m::peripheral::SCB::sys_reset()
}

struct Nrf52840 {
    random: Random,
    usb: Usb,
}

impl Board for Nrf52840 {
    type Flash = Pages;
    type Crypto = pqsk_ctap::SoftwareCrypto;

    fn random(&mut self, bytes: &mut [u8]) {
        self.random.fill(bytes);
    }

    fn now_ms(&mut self) -> u64 {
        Instant::now().as_millis()
    }

    fn send(&mut self, packet: &Packet) -> Result<(), Fault> {
        block_on(self.usb.send(packet));
        Ok(())
    }

    fn receive(&mut self, timeout_ms: u32) -> Result<Option<Packet>, Fault> {
        let event = select(self.usb.receive(), panel::TOUCHED.wait());
        let timeout = Duration::from_millis(timeout_ms.into());
        let Ok(Either::First(packet)) = block_on(with_timeout(timeout, event)) else {
            return Ok(None);
        };
        match report::answer(&packet) {
            Some(answer) => self.send(&answer).map(|()| None),
            None => Ok(Some(packet)),
        }
    }

    fn begin(&mut self, channel: [u8; 4]) {
        self.usb.begin(channel);
    }

    fn ask(&mut self, _: &Prompt<'_>) {
        self.usb.repeat(Status::TouchNeeded);
        panel::change(|panel, now_ms| panel.ask(now_ms));
    }

    fn answer(&mut self) -> Option<Answer> {
        panel::is_touched().then_some(Answer::Approved)
    }

    fn dismiss(&mut self) {
        panel::change(|panel, _| panel.dismiss());
    }

    fn wink(&mut self) {
        panel::change(|panel, now_ms| panel.wink(now_ms));
    }
}
