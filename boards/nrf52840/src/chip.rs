//! The processor and its memory: the heap, the stack's guard, sleeping and stopping.
//!
//! All of the firmware's `unsafe` code is here.
#![allow(unsafe_code)]

use core::arch::global_asm;
use core::ops::Range;
use core::panic::PanicInfo;
use core::pin::pin;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::task::{Context, Poll, RawWaker, RawWakerVTable, Waker};
use core::{ptr, slice};

use cortex_m::asm;
use embassy_executor::{InterruptExecutor, SendSpawner};
use embassy_nrf::interrupt::{InterruptExt, Priority};
use embassy_nrf::nvmc::Nvmc;
use embassy_nrf::{interrupt, pac, peripherals};
use embedded_alloc::LlffHeap;
use pqsk_board::Pins;

use crate::settings::Settings;

pub(crate) const STORE: Range<usize> = 0xC_0000..0xD_4000;
/// What the UF2 bootloader keeps for an application's data. It neither shows nor writes that.
pub(crate) const RESERVED: Range<usize> = 0xE_A000..0xF_4000;

// SAFETY: `memory.x` defines both. The settings are in flash that the firmware never writes, and
// any bytes make a `Settings`.
unsafe extern "C" {
    #[link_name = "_settings"]
    pub(crate) safe static SETTINGS: Settings;
    static _heap_end: u8;
}

#[global_allocator]
static HEAP: LlffHeap = LlffHeap::empty();

static EXECUTOR: InterruptExecutor = InterruptExecutor::new();

/// Why the firmware stopped. The number stays in `POWER.GPREGRET2`, for a debugger to read.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    Panic = 1,
    Fault = 2,
    Noise = 3,
    Flash = 4,
    NewerStore = 5,
}

/// Guards the stack, turns the instruction cache on and makes the heap.
pub(crate) fn start() {
    /// A region of the MPU: the mebibyte below RAM, which nothing may read, write or run.
    const GUARD_START: u32 = 0x1FF0_0000;
    const GUARD_ATTRIBUTES: u32 = 1 << 28 | (20 - 1) << 1 | 1;
    /// The MPU is on, and all other memory keeps its default rules.
    const ENABLE: u32 = 0b101;

    let mpu = cortex_m::Peripherals::take().expect("this runs once").MPU;
    let heap = cortex_m_rt::heap_start().addr()..(&raw const _heap_end).addr();
    // SAFETY: the region covers no memory. `memory.x` gives that range of RAM to the heap alone,
    // and `take` lets this run only once.
    unsafe {
        mpu.rnr.write(0);
        mpu.rbar.write(GUARD_START);
        mpu.rasr.write(GUARD_ATTRIBUTES);
        mpu.ctrl.write(ENABLE);
        HEAP.init(heap.start, heap.len());
    }
    asm::dsb();
    asm::isb();
    pac::NVMC.icachecnf().write(|w| w.set_cacheen(true));
}

/// The pages of [`STORE`] or of [`RESERVED`]. They change only through their own controller.
pub(crate) struct Pages {
    pub(crate) controller: Nvmc<'static>,
    range: Range<usize>,
}

impl Pages {
    /// At most one for each range may exist at a time.
    pub(crate) fn new(range: Range<usize>) -> Self {
        // SAFETY: only thread mode writes flash, and each operation ends before the next begins.
        let controller = Nvmc::new(unsafe { peripherals::NVMC::steal() });
        Self { controller, range }
    }

    pub(crate) fn content(&self) -> &[u8] {
        let start = ptr::with_exposed_provenance(self.range.start);
        // SAFETY: both ranges are flash, which is always mapped.
        unsafe { slice::from_raw_parts(start, self.range.len()) }
    }

    pub(crate) fn address(&self, offset: usize) -> u32 {
        (self.range.start + offset) as u32
    }
}

/// Registers that only the workarounds for Nordic's errata use, and that embassy does not name.
pub(crate) enum Erratum {
    DuringDma = 0x4002_7C1C,
    Unlock = 0x4006_EC00,
    StayReady = 0x4006_ED14,
}

pub(crate) fn write_erratum(register: Erratum, value: u32) {
    // SAFETY: each is a register of the USB controller or its power supply, and reaches no memory.
    unsafe { ptr::with_exposed_provenance_mut::<u32>(register as usize).write_volatile(value) }
}

/// Starts the executor whose tasks interrupt thread mode.
pub(crate) fn start_executor() -> SendSpawner {
    interrupt::EGU0_SWI0.set_priority(Priority::P6);
    EXECUTOR.start(interrupt::EGU0_SWI0)
}

#[interrupt]
fn EGU0_SWI0() {
    // SAFETY: this is the executor's own interrupt, which only `start` unmasks.
    unsafe { EXECUTOR.on_interrupt() }
}

/// Sleeps until `future` is ready. It is polled with interrupts masked, after each one.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    static WOKEN: AtomicBool = AtomicBool::new(false);
    static METHODS: RawWakerVTable =
        RawWakerVTable::new(|data| RawWaker::new(data, &METHODS), wake, wake, drop);
    fn wake(_: *const ()) {
        WOKEN.store(true, Relaxed);
    }
    // SAFETY: the methods ignore their pointer, and touch only an atomic.
    let waker = unsafe { Waker::new(ptr::null(), &METHODS) };
    let mut future = pin!(future);
    loop {
        // A masked interrupt still ends the sleep, so none is missed.
        let poll = cortex_m::interrupt::free(|_| {
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            if !WOKEN.swap(false, Relaxed) && poll.is_pending() {
                asm::wfi();
            }
            poll
        });
        if let Poll::Ready(output) = poll {
            return output;
        }
    }
}

/// Leaves the bus and lights every LED, until the board is plugged in again.
pub(crate) fn halt(reason: Stop) -> ! {
    cortex_m::interrupt::disable();
    pac::USBD.usbpullup().write(|w| w.set_connect(false));
    SETTINGS.light(|_| true);
    pac::POWER.gpregret2().write(|w| w.0 = reason as u32);
    loop {
        asm::wfi();
    }
}

#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    halt(Stop::Panic)
}

// Every fault, and every interrupt that nothing handles. The stack may have overflowed, so this
// starts it afresh. cortex-m-rt's own handlers of these names give way.
global_asm!(
    ".section .HardFault.user, \"ax\"",
    ".global HardFault, DefaultHandler",
    ".thumb_func",
    "HardFault:",
    ".thumb_func",
    "DefaultHandler:",
    "    ldr r0, =_stack_start",
    "    mov sp, r0",
    "    b {stop}",
    ".ltorg",
    stop = sym stop_at_fault,
);

extern "C" fn stop_at_fault() -> ! {
    halt(Stop::Fault)
}
