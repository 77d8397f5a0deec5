//! What differs between boards. `deploy.py` writes it into the image, so one build fits all.

use embassy_nrf::pac::gpio::vals::{Dir, Input, Pull};
use embassy_nrf::pac::{self, gpio::Gpio};
use pqsk_board::Pins;

/// No other value locks the debug port, since unlocking it erases the chip.
const LOCK: [u8; 4] = *b"LOCK";

/// A pin is `32 * port + number`, or 0xFF for none. Buttons and LEDs are active low.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Settings {
    buttons: [u8; 4],
    leds: [u8; 4],
    debug_port: [u8; 4],
    /// Only `deploy.py` reads it.
    _length: [u8; 2],
    loader: [u8; 2],
}

impl Settings {
    /// Not while an earlier program has made a button the reset pin. The key can take no touch
    /// then, and a lock could block the erasure of UICR that frees the pin.
    pub(crate) fn locks_debug_port(&self) -> bool {
        let reset_pin = pac::UICR.pselreset(0).read().0 & 0x8000_003F;
        self.debug_port == LOCK && !self.buttons.map(u32::from).contains(&reset_pin)
    }

    pub(crate) fn has_uf2_bootloader(&self) -> bool {
        self.loader == *b"UF"
    }

    pub(crate) fn connect_pins(&self) {
        self.light(|_| false);
        for (port, number) in pins(self.leds) {
            port.pin_cnf(number).write(|w| w.set_dir(Dir::Output));
        }
        for (port, number) in pins(self.buttons) {
            port.pin_cnf(number).write(|w| {
                w.set_input(Input::Connect);
                w.set_pull(Pull::Pullup);
            });
        }
    }
}

impl Pins for Settings {
    fn is_pressed(&self) -> bool {
        pins(self.buttons).any(|(port, number)| !port.in_().read().pin(number))
    }

    fn light(&self, is_on: impl Fn(usize) -> bool) {
        for (led, (port, number)) in pins(self.leds).enumerate() {
            if is_on(led) {
                port.outclr().write(|w| w.set_pin(number, true));
            } else {
                port.outset().write(|w| w.set_pin(number, true));
            }
        }
    }
}

fn pins(codes: [u8; 4]) -> impl Iterator<Item = (Gpio, usize)> {
    codes.into_iter().map(usize::from).filter_map(|code| {
        let port = [pac::P0, pac::P1].get(code / 32).copied()?;
        Some((port, code % 32))
    })
}
