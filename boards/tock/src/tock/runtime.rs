//! What a process needs around `main`: its entry point, its heap and a way to stop.

use core::alloc::{GlobalAlloc, Layout};
use core::arch::global_asm;
use core::cell::RefCell;
use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::ptr::NonNull;

use linked_list_allocator::Heap;
use pqsk_board::Pins;

use super::syscall::{self, Driver, Upcall};

// The kernel starts a process with 32 bytes of RAM, which is one system call's frame. Memory
// operation 0 moves the end of RAM; 10 and 11 tell the kernel where stack and heap begin.
global_asm!(
    ".section .text._start, \"ax\"",
    ".global _start",
    ".thumb_func",
    "_start:",
    "    movs r0, #0",
    "    ldr r1, =_heap_end",
    "    svc 5",
    "    movs r0, #10",
    "    ldr r1, =_stack_top",
    "    mov sp, r1",
    "    svc 5",
    "    movs r0, #11",
    "    ldr r1, =_heap_start",
    "    svc 5",
    "    ldr r0, =_data_start",
    "    ldr r1, =_data_image",
    "    ldr r2, =_data_end",
    "    subs r2, r0",
    "    bl __aeabi_memcpy",
    "    ldr r0, =_data_end",
    "    ldr r1, =_heap_start",
    "    subs r1, r0",
    "    bl __aeabi_memclr",
    "    bl {start}",
    ".ltorg",
    start = sym start,
);

unsafe extern "C" {
    static mut _heap_start: u8;
    static mut _heap_end: u8;
}

extern "C" fn start() -> ! {
    let (first, end) = (&raw mut _heap_start, &raw mut _heap_end);
    // SAFETY: this runs once, and the linker script gives that range to the heap alone.
    unsafe { HEAP.0.borrow_mut().init(first, end.addr() - first.addr()) };
    crate::main()
}

#[global_allocator]
static HEAP: Allocator = Allocator(RefCell::new(Heap::empty()));

struct Allocator(RefCell<Heap>);

// SAFETY: a process has one thread, and upcalls run only while it yields.
unsafe impl Sync for Allocator {}

// SAFETY: `Heap` hands out disjoint blocks of the requested layout.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = self.0.borrow_mut().allocate_first_fit(layout);
        block.map_or_else(|()| halt(&"its heap is full"), NonNull::as_ptr)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let mut heap = self.0.borrow_mut();
        // SAFETY: the caller returns a block that `alloc` gave it for this layout.
        unsafe { heap.deallocate(NonNull::new_unchecked(block), layout) }
    }
}

/// Ignoring the message lets the linker drop them all, and the flash is nearly full.
#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    halt(&"it panicked")
}

/// Lights every LED, prints `reason` on the kernel's console and ends the process.
pub(crate) fn halt(reason: &dyn fmt::Display) -> ! {
    crate::pins::KernelPins.light(|_| true);
    if Upcall::Printed.subscribe().is_ok() {
        // There is nobody left to tell if this fails.
        let _ = writeln!(Console, "{reason}");
    }
    syscall::terminate()
}

struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const WRITE: usize = 1;
        if text.is_empty() {
            return Ok(());
        }
        let print = || {
            Driver::Console.command(WRITE, text.len(), 0)?;
            Upcall::Printed.wait();
            Ok(())
        };
        let printed = Driver::Console.lend(WRITE, text.as_bytes(), print);
        printed.map_err(|_| fmt::Error)
    }
}
