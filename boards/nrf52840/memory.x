/* Flash runs from the end of a dongle's boot record to the store, which is where the Tock image
 * has it. The stack lies at the bottom of RAM, so that an overflow meets the MPU and not the heap.
 * pqsk_deploy/layout.py has the same addresses. */
MEMORY {
    FLASH : ORIGIN = 0x1000, LENGTH = 0xC0000 - 0x1000
    STACK : ORIGIN = 0x20000000, LENGTH = 128K
    RAM : ORIGIN = 0x20020000, LENGTH = 128K
}

_stack_end = ORIGIN(STACK);
_stack_start = ORIGIN(STACK) + LENGTH(STACK);
_heap_end = ORIGIN(RAM) + LENGTH(RAM);

/* deploy.py writes the board's settings between the vector table and the code. */
_settings = ORIGIN(FLASH) + 0x100;
_stext = _settings + 0x10;
