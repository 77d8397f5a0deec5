//! The buttons and the LEDs. The kernel knows how many a board has, so one image fits all.
//!
//! Buttons are polled. Each bounce of an interrupt would take one of the ten places in the queue
//! of upcalls, and the kernel's USB driver panics when that queue is full.

use pqsk_board::Pins;

use crate::tock::Driver;

const COUNT: usize = 0;
const LED_ON: usize = 1;
const LED_OFF: usize = 2;
const BUTTON_READ: usize = 3;

/// The longest time between two readings of the buttons during a prompt.
pub(crate) const POLL_MS: u32 = 10;

pub(crate) struct KernelPins;

impl Pins for KernelPins {
    fn is_pressed(&self) -> bool {
        let buttons = Driver::Button.command(COUNT, 0, 0).unwrap_or(0);
        (0..buttons).any(|button| Driver::Button.command(BUTTON_READ, button, 0) == Ok(1))
    }

    fn light(&self, is_on: impl Fn(usize) -> bool) {
        for led in 0..Driver::Led.command(COUNT, 0, 0).unwrap_or(0) {
            // The driver refuses only an LED that it does not have.
            let _ = Driver::Led.command(if is_on(led) { LED_ON } else { LED_OFF }, led, 0);
        }
    }
}
