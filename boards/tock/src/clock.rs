//! Milliseconds since the key was plugged in, and sleeping with a deadline.

use crate::tock::{self, Driver, Error, Upcall};

const FREQUENCY: usize = 1;
const NOW: usize = 2;
const SET_RELATIVE: usize = 5;

/// The kernel passes on the chip's 24-bit counter as it is, so it wraps every 512 seconds.
const COUNTER_MASK: usize = 0xFF_FFFF;

/// No sleep is longer, so that no wrap is missed.
const LONGEST_SLEEP_MS: u64 = 60_000;

pub(crate) struct Clock {
    hertz: u64,
    ticks: u64,
    counter: usize,
}

impl Clock {
    pub(crate) fn new() -> Result<Self, Error> {
        Upcall::Alarm.subscribe()?;
        Ok(Self {
            hertz: Driver::Alarm.command(FREQUENCY, 0, 0)? as u64,
            ticks: 0,
            counter: Driver::Alarm.command(NOW, 0, 0)?,
        })
    }

    pub(crate) fn now_ms(&mut self) -> u64 {
        let counter = Driver::Alarm.command(NOW, 0, 0);
        let counter = counter.expect("the driver answered in Clock::new");
        self.ticks += (counter.wrapping_sub(self.counter) & COUNTER_MASK) as u64;
        self.counter = counter;
        self.ticks * 1000 / self.hertz
    }

    /// Lets time pass while no transfer is open.
    pub(crate) fn sleep(&mut self, milliseconds: u32) -> Result<(), Error> {
        self.wait(Upcall::Received, milliseconds).map(drop)
    }

    /// Sleeps until `event` arrives, and takes it, or until `timeout_ms` have passed.
    pub(crate) fn wait(&mut self, event: Upcall, timeout_ms: u32) -> Result<bool, Error> {
        let mut now = self.now_ms();
        let deadline = now + u64::from(timeout_ms);
        // An alarm that is left over from an earlier wait only costs one more turn.
        while now < deadline {
            let ticks = ((deadline - now).min(LONGEST_SLEEP_MS) * self.hertz).div_ceil(1000);
            Driver::Alarm.command(SET_RELATIVE, ticks as usize, 0)?;
            tock::sleep();
            if event.take() {
                return Ok(true);
            }
            now = self.now_ms();
        }
        Ok(false)
    }
}
