"""A Tock process on Unicorn's Cortex-M4: its memory, as the MPU guards it, and its registers."""

from typing import Any

import unicorn
from unicorn import arm_const as arm

from ..layout import APP_START, RAM_END, RAM_START, STORE_SIZE, STORE_START
from ..tbf import Application
from . import PAINT, CrashError
from .cycles import BlockCounter

# The processor pushes this much onto the process's stack at every system call and interrupt.
FRAME_SIZE = 32
# The kernel's own records, at the top of the process's block. Any size up to a subregion
# gives the process the same RAM.
KERNEL_RAM_SIZE = 2048

_ARGUMENTS = (arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R1, arm.UC_ARM_REG_R2, arm.UC_ARM_REG_R3)
_SUPERVISOR_CALL = 2


class Process:
    def __init__(self, application: Application, store: bytes, count: bool) -> None:
        self._application = application
        self._block_size = 1 << (application.minimum_ram + KERNEL_RAM_SIZE - 1).bit_length()
        if RAM_START + self._block_size > RAM_END:
            raise CrashError(f"the kernel cannot give {application.minimum_ram} bytes of RAM")
        self._accessible = self._break = RAM_START
        self.stack_top = RAM_START
        self._exception = self._worst_stack = 0

        self._cpu = cpu = unicorn.Uc(
            unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS
        )
        cpu.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M4)
        cpu.mem_map(APP_START, len(application.image), unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        cpu.mem_write(APP_START, application.image)
        cpu.mem_map(STORE_START, STORE_SIZE, unicorn.UC_PROT_READ)
        cpu.mem_write(STORE_START, store)
        cpu.hook_add(unicorn.UC_HOOK_INTR, self._trap)
        self.counter = BlockCounter(application.image, APP_START)
        if count:
            cpu.hook_add(unicorn.UC_HOOK_BLOCK, self.counter.enter)

        self.move_break(RAM_START + FRAME_SIZE)
        cpu.reg_write(arm.UC_ARM_REG_SP, self._break)
        self._pc = 0
        arguments = (application.code_start, RAM_START, self._block_size, self._break)
        self.call(application.entry, arguments)

    def run(self) -> tuple[int, list[int]]:
        """Runs to the next system call, and returns its class and arguments."""
        try:
            self._cpu.emu_start(self._pc | 1, 0)
        except unicorn.UcError as error:
            raise self._fault(str(error)) from None
        if self._exception != _SUPERVISOR_CALL:
            raise self._fault(f"exception {self._exception}")
        self.counter.settle()
        self._pc = self._cpu.reg_read(arm.UC_ARM_REG_PC)
        frame = self._cpu.reg_read(arm.UC_ARM_REG_SP) - FRAME_SIZE
        if not self.owns(frame, FRAME_SIZE):
            raise self._fault("no room for a system call's frame")
        self.write(frame, bytes(FRAME_SIZE))
        number = self._application.image[self._pc - 2 - APP_START]
        return number, [self._cpu.reg_read(register) for register in _ARGUMENTS]

    def answer(self, *values: int) -> None:
        """Sets the registers that a system call returns in."""
        for register, value in zip(_ARGUMENTS, values, strict=False):
            self._cpu.reg_write(register, value)

    def call(self, function: int, arguments: tuple[int, ...]) -> None:
        """Resumes in `function`, which returns to the instruction after the yield."""
        self.answer(*arguments)
        self._cpu.reg_write(arm.UC_ARM_REG_LR, self._pc | 1)
        self._pc = function

    def move_break(self, address: int) -> bool:
        """The MPU opens RAM in eighths of the block, and never the one that the kernel uses."""
        eighth = self._block_size // 8
        end = RAM_START + -(-(address - RAM_START) // eighth) * eighth
        if address < self._break or end > RAM_START + self._block_size - KERNEL_RAM_SIZE:
            return False
        if size := end - self._accessible:
            self._cpu.mem_map(self._accessible, size, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
            self.write(self._accessible, PAINT * size)
        self._accessible, self._break = end, address
        return True

    def owns(self, address: int, size: int) -> bool:
        return address >= RAM_START and address + size <= self._break

    def is_code(self, address: int, size: int) -> bool:
        end = APP_START + len(self._application.image)
        return self._application.code_start <= address and address + size <= end

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._cpu.mem_read(address, size))

    def write(self, address: int, data: bytes) -> None:
        self._cpu.mem_write(address, data)

    def stack_used(self) -> int:
        """The deepest write since `repaint_stack`, and an interrupt's aligned frame below it."""
        stack = self.read(RAM_START, self.stack_top - RAM_START)
        return len(stack.lstrip(PAINT)) + FRAME_SIZE + 4

    def worst_stack(self) -> int:
        """The same since the start."""
        return max(self._worst_stack, self.stack_used())

    def declare_stack(self, top: int) -> None:
        self.repaint_stack()
        self.stack_top, self._worst_stack = top, 0

    def repaint_stack(self) -> None:
        self._worst_stack = self.worst_stack()
        self.write(RAM_START, PAINT * (self._cpu.reg_read(arm.UC_ARM_REG_SP) - RAM_START))

    def heap_used(self) -> int:
        """The heap's highest write so far, which counts holes too, and the static data."""
        return len(self.read(self.stack_top, self._break - self.stack_top).rstrip(PAINT))

    def _trap(self, cpu: unicorn.Uc, exception: int, _data: Any) -> None:
        self._exception = exception
        cpu.emu_stop()

    def _fault(self, cause: str) -> CrashError:
        pc, sp = map(self._cpu.reg_read, (arm.UC_ARM_REG_PC, arm.UC_ARM_REG_SP))
        if sp - FRAME_SIZE < RAM_START:
            cause = f"its stack overflowed by at least {RAM_START + FRAME_SIZE - sp} bytes"
        return CrashError(f"the firmware faulted near {pc:#x}: {cause}")
