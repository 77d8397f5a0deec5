//! Tock 2's system calls on Arm, after Tock's reference document TRD104.

use core::arch::asm;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

const SUBSCRIBE: u8 = 1;
const COMMAND: u8 = 2;
const ALLOW_WRITE: u8 = 3;
const ALLOW_READ: u8 = 4;
const MEMOP: u8 = 5;
const EXIT: u8 = 6;

/// Return variants from here up are successes.
const SUCCESS: usize = 128;

/// The kernel's error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Error(usize);

impl Error {
    pub(crate) const BUSY: Self = Self(2);
    pub(crate) const ALREADY: Self = Self(3);
}

/// A driver in the kernel.
#[derive(Clone, Copy)]
pub(crate) enum Driver {
    Alarm = 0,
    Console = 1,
    Led = 2,
    Button = 3,
    Usb = 0x20009,
    Rng = 0x40001,
    Flash = 0x50003,
}

impl Driver {
    /// Runs a command and returns its value, if it has one.
    pub(crate) fn command(self, number: usize, a: usize, b: usize) -> Result<usize, Error> {
        // SAFETY: a command touches only buffers that are lent. The exception is the store,
        // which `Region` alone writes to, under a mutable borrow.
        unsafe { call::<COMMAND>([self as usize, number, a, b]) }
    }

    /// Lets the driver read `buffer` while `work` runs.
    pub(crate) fn lend<T>(
        self,
        slot: usize,
        buffer: &[u8],
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        // SAFETY: `buffer` is borrowed until `allow` has taken it back.
        unsafe { self.allow::<ALLOW_READ, T>(slot, buffer.as_ptr(), buffer.len(), work) }
    }

    /// Lets the driver write to `buffer` while `work` runs.
    pub(crate) fn lend_mut<T>(
        self,
        slot: usize,
        buffer: &mut [u8],
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        // SAFETY: `buffer` is borrowed, exclusively, until `allow` has taken it back.
        unsafe { self.allow::<ALLOW_WRITE, T>(slot, buffer.as_mut_ptr(), buffer.len(), work) }
    }

    /// # Safety
    ///
    /// The buffer must be valid, for the access that `CLASS` grants, until this returns.
    unsafe fn allow<const CLASS: u8, T>(
        self,
        slot: usize,
        start: *const u8,
        len: usize,
        work: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        // SAFETY: the caller vouches for the buffer, and nothing unwinds past its return below.
        unsafe { call::<CLASS>([self as usize, slot, start.expose_provenance(), len]) }?;
        let result = work();
        // SAFETY: an empty buffer grants nothing. The kernel cannot refuse one in a slot that it
        // has just filled.
        unsafe { call::<CLASS>([self as usize, slot, 0, 0]) }?;
        result
    }
}

/// An event that a driver reports. Each has a bit in [`ARRIVED`].
#[derive(Clone, Copy)]
pub(crate) enum Upcall {
    Alarm,
    Printed,
    Sent,
    Received,
    Random,
    Flashed,
}

static ARRIVED: AtomicU32 = AtomicU32::new(0);

impl Upcall {
    /// Asks the kernel for this event from now on.
    pub(crate) fn subscribe(self) -> Result<(), Error> {
        extern "C" fn note(_: usize, _: usize, _: usize, bit: u32) {
            ARRIVED.fetch_or(bit, Relaxed);
        }
        let (driver, number) = match self {
            Self::Alarm => (Driver::Alarm, 0),
            Self::Printed => (Driver::Console, 1),
            Self::Sent => (Driver::Usb, 0),
            Self::Received => (Driver::Usb, 1),
            Self::Random => (Driver::Rng, 0),
            Self::Flashed => (Driver::Flash, 0),
        };
        let function = note as *const () as usize;
        // SAFETY: `note` has an upcall's signature, lives for ever and touches only an atomic.
        unsafe { call::<SUBSCRIBE>([driver as usize, number, function, self.bit() as usize]) }?;
        Ok(())
    }

    /// Whether the event has arrived since it was last taken. Events arrive only in [`sleep`].
    pub(crate) fn take(self) -> bool {
        ARRIVED.fetch_and(!self.bit(), Relaxed) & self.bit() != 0
    }

    /// Sleeps until the event arrives, and takes it.
    pub(crate) fn wait(self) {
        while !self.take() {
            sleep();
        }
    }

    fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// Yields until one event of any kind has arrived.
pub(crate) fn sleep() {
    // SAFETY: the kernel calls the upcall as a C function on this stack, and it returns here.
    unsafe { asm!("svc 0", in("r0") 1, in("r1") 0, clobber_abi("C")) }
}

/// Asks the kernel about the process's memory.
pub(super) fn query_memory(question: MemoryQuery, index: usize) -> Result<usize, Error> {
    // SAFETY: these operations change nothing.
    unsafe { call::<MEMOP>([question as usize, index, 0, 0]) }
}

/// The memory operations that OpenSK's kernel adds.
pub(super) enum MemoryQuery {
    Locations = 12,
    Start = 13,
    Size = 14,
    Kind = 15,
}

/// Ends the process until the board is reset.
pub(super) fn terminate() -> ! {
    // SAFETY: the kernel never resumes a terminated process.
    unsafe { asm!("svc {}", const EXIT, in("r0") 0, in("r1") 1, options(noreturn)) }
}

/// # Safety
///
/// Whatever memory or code the arguments hand to the kernel must be fit for its use.
unsafe fn call<const CLASS: u8>(arguments: [usize; 4]) -> Result<usize, Error> {
    let (variant, value): (usize, usize);
    // SAFETY: these classes return in r0 to r3, and keep every other register.
    unsafe {
        asm!(
            "svc {}",
            const CLASS,
            inlateout("r0") arguments[0] => variant,
            inlateout("r1") arguments[1] => value,
            inlateout("r2") arguments[2] => _,
            inlateout("r3") arguments[3] => _,
        );
    }
    match variant {
        SUCCESS.. => Ok(value),
        _ => Err(Error(value)),
    }
}
