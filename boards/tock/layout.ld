/* Flash runs from the end of the TBF header to the store. RAM is seven of the eight MPU
 * subregions of a 128 KiB block, as the kernel keeps its own data in the eighth.
 * pqsk_deploy/layout.py has the same addresses, and checks each image against them. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x40080, LENGTH = 0xC0000 - 0x40080
    RAM (rw) : ORIGIN = 0x20020000, LENGTH = 112K
}

/* `deploy.py measure` shows how much of the stack and of the heap is used. */
STACK_SIZE = 87K + 512;

ENTRY(_start)

SECTIONS {
    .text : {
        *(.text._start)
        *(.text .text.*)
    } > FLASH

    .rodata : ALIGN(4) {
        *(.rodata .rodata.*)
        . = ALIGN(4);
    } > FLASH

    /* The stack comes first, so that an overflow meets the MPU and not the heap. */
    .stack (NOLOAD) : {
        _sram_origin = .; /* elf2tab reads this name. */
        . += STACK_SIZE;
        _stack_top = .;
    } > RAM

    .data : ALIGN(4) {
        _data_start = .;
        *(.data .data.*)
        . = ALIGN(4);
        _data_end = .;
    } > RAM AT > FLASH
    _data_image = LOADADDR(.data);

    .bss (NOLOAD) : ALIGN(4) {
        *(.bss .bss.*)
        . = ALIGN(8);
        _heap_start = .;
    } > RAM
    _heap_end = ORIGIN(RAM) + LENGTH(RAM);

    /DISCARD/ : { *(.ARM.exidx .ARM.exidx.* .ARM.extab.*) }
}
