//! CTAPHID reports through the kernel's USB driver, which does one transfer at a time.

use pqsk_board::{Link, PATIENCE_MS};
use pqsk_ctap::Packet;

use crate::clock::Clock;
use crate::tock::{Driver, Error, Upcall};

const EXISTS: usize = 0;
const CONNECT: usize = 1;
const TRANSMIT: usize = 2;
const RECEIVE: usize = 3;
const CANCEL: usize = 5;

const ENDPOINT: usize = 1;

/// How often to look for a report while one of ours may be left in the controller.
const LOOK_MS: u32 = 10;

/// A host that has the device open collects a report within this time.
const COLLECTION_MS: u32 = 20;

pub(crate) struct Usb {
    link: Link,
    /// A transmission was cancelled. Unless the bus was reset, which the kernel does not tell us,
    /// its report is still in the controller. The kernel panics if a host collects it during
    /// another transfer, so none is left open until a host has spoken and had time to collect it.
    may_hold_report: bool,
}

impl Usb {
    /// Whether the kernel has OpenSK's USB driver.
    pub(crate) fn exists() -> bool {
        Driver::Usb.command(EXISTS, 0, 0).is_ok()
    }

    /// Appears on the bus.
    pub(crate) fn connect() -> Result<Self, Error> {
        Upcall::Sent.subscribe()?;
        Upcall::Received.subscribe()?;
        Driver::Usb.command(CONNECT, 0, 0)?;
        Ok(Self {
            link: Link::default(),
            may_hold_report: false,
        })
    }

    /// Waits until a host has read `packet`, or is taken for lost.
    pub(crate) fn send(&mut self, packet: &Packet, clock: &mut Clock) -> Result<(), Error> {
        if !self.link.admits(packet) {
            return Ok(());
        }
        Driver::Usb.lend(0, packet, || Driver::Usb.command(TRANSMIT, ENDPOINT, 0))?;
        if !clock.wait(Upcall::Sent, PATIENCE_MS)? && cancel(Upcall::Sent)? {
            self.link.lose();
            self.may_hold_report = true;
        }
        Ok(())
    }

    /// Returns the report that is waiting, or one that comes within `timeout_ms`.
    pub(crate) fn receive(
        &mut self,
        timeout_ms: u32,
        clock: &mut Clock,
    ) -> Result<Option<Packet>, Error> {
        if let Some(cancellation) = self.link.cancellation() {
            return Ok(Some(cancellation));
        }
        let packet = if self.may_hold_report {
            look(timeout_ms, clock)?
        } else {
            take(timeout_ms, clock)?
        };
        if packet.is_some() {
            self.link.regain();
            self.may_hold_report = false;
        }
        Ok(packet)
    }
}

/// Like [`take`], but it sleeps between transfers and not inside one.
fn look(timeout_ms: u32, clock: &mut Clock) -> Result<Option<Packet>, Error> {
    let deadline = clock.now_ms() + u64::from(timeout_ms);
    loop {
        let packet = take(0, clock)?;
        if packet.is_some() {
            clock.sleep(COLLECTION_MS)?;
        }
        if packet.is_some() || clock.now_ms() >= deadline {
            return Ok(packet);
        }
        clock.sleep(LOOK_MS)?;
    }
}

fn take(timeout_ms: u32, clock: &mut Clock) -> Result<Option<Packet>, Error> {
    let mut packet = [0; 64];
    let received = Driver::Usb.lend_mut(0, &mut packet, || {
        Driver::Usb.command(RECEIVE, ENDPOINT, 0)?;
        Ok(timeout_ms > 0 && clock.wait(Upcall::Received, timeout_ms)?
            || !cancel(Upcall::Received)?)
    })?;
    Ok(received.then_some(packet))
}

/// Ends the open transfer. False if it had just completed, in which case `done` is taken.
fn cancel(done: Upcall) -> Result<bool, Error> {
    match Driver::Usb.command(CANCEL, ENDPOINT, 0) {
        // Busy means that the collection of an old report has ended it already.
        Ok(_) | Err(Error::BUSY) => Ok(true),
        Err(Error::ALREADY) => {
            done.wait();
            Ok(false)
        }
        Err(error) => Err(error),
    }
}
