"""The kernel's drivers, as far as the firmware uses them. Anything else stops the emulator."""

import math
import os
from collections import deque
from enum import IntEnum
from typing import TYPE_CHECKING, NoReturn

from ..layout import PAGE_SIZE, STORE_START
from . import CrashError
from .flash import MAX_PAGE_ERASES, MAX_WORD_WRITES, WORD_SIZE

if TYPE_CHECKING:
    from .kernel import Kernel

REPORT_SIZE = 64
# Twenty pages, split in two for the MPU's sake.
STORE_LOCATIONS = ((STORE_START, 0x10000), (STORE_START + 0x10000, 0x4000))


class Error(IntEnum):
    FAIL = 1
    BUSY = 2
    ALREADY = 3
    RESERVE = 5
    INVAL = 6
    NOMEM = 9
    NOSUPPORT = 10
    NODEVICE = 11


class RefusedError(Exception):
    """A system call fails with `error`."""

    def __init__(self, error: Error) -> None:
        self.error = error


class Driver:
    # How many upcalls, read-only buffers and writable buffers the driver has.
    SLOTS = (0, 0, 0)

    def __init__(self, kernel: "Kernel") -> None:
        self.kernel = kernel
        self.upcalls, self.readable, self.writable = ([(0, 0)] * count for count in self.SLOTS)

    def command(self, number: int, a: int, b: int) -> int | None:
        raise NotImplementedError

    def unknown(self, number: int) -> NoReturn:
        raise CrashError(f"command {number} of the {type(self).__name__} driver is not emulated")


class Alarm(Driver):
    SLOTS = (1, 0, 0)
    HERTZ = 32768
    MASK = 0xFF_FFFF
    # The counter wraps after half a second, so that every run meets a wrap.
    START = MASK - HERTZ // 2

    _due: int | None = None

    def command(self, number: int, a: int, b: int) -> int | None:
        match number:
            case 1:
                return self.HERTZ
            case 2:
                return self._ticks() & self.MASK
            case 5:
                self._due = self._ticks() + (a & self.MASK)
                return (self._ticks() & self.MASK) + a
        return self.unknown(number)

    def remaining(self) -> float | None:
        return None if self._due is None else max(self._due - self._ticks(), 0) / self.HERTZ

    def poll(self) -> None:
        if self._due is not None and self._ticks() >= self._due:
            self.kernel.schedule(self, 0, self._ticks() & self.MASK, self._due & self.MASK, 0)
            self._due = None

    def _ticks(self) -> int:
        return self.START + math.floor(self.kernel.seconds * self.HERTZ)


class Console(Driver):
    SLOTS = (3, 2, 2)
    text = ""

    def command(self, number: int, a: int, b: int) -> int | None:
        if number != 1:
            self.unknown(number)
        address, size = self.readable[1]
        written = self.kernel.process.read(address, min(size, a))
        self.text += written.decode(errors="replace")
        self.kernel.schedule(self, 1, len(written), 0, 0)
        return None


class Leds(Driver):
    COUNT = 4
    # One bit for each LED.
    lit = 0

    def command(self, number: int, a: int, b: int) -> int | None:
        if number == 0:
            return self.COUNT
        if number not in (1, 2):
            self.unknown(number)
        if a >= self.COUNT:
            raise RefusedError(Error.INVAL)
        self.lit = self.lit | 1 << a if number == 1 else self.lit & ~(1 << a)
        return None


class Buttons(Driver):
    """One button, and a user who holds it down whenever an LED is lit."""

    # Overrides that user: the button is down, or up, whatever the LEDs show.
    held: bool | None = None

    def command(self, number: int, a: int, b: int) -> int | None:
        if number == 0:
            return 1
        if number != 3:
            self.unknown(number)
        if a > 0:
            raise RefusedError(Error.INVAL)
        return int(bool(self.kernel.leds.lit) if self.held is None else self.held)


class Rng(Driver):
    SLOTS = (1, 0, 1)

    def command(self, number: int, a: int, b: int) -> int | None:
        if number != 1:
            self.unknown(number)
        address, size = self.writable[0]
        self.kernel.process.write(address, self.noise(min(size, a)))
        self.kernel.schedule(self, 0, 0, min(size, a), 0)
        return None

    def noise(self, size: int) -> bytes:
        return os.urandom(size)


class FlashDriver(Driver):
    SLOTS = (1, 1, 0)

    def command(self, number: int, a: int, b: int) -> int | None:
        if number == 1 and a < 4:
            return (WORD_SIZE, PAGE_SIZE, MAX_WORD_WRITES, MAX_PAGE_ERASES)[a]
        if number not in (2, 3):
            self.unknown(number)
        if not any(start <= a and a + b <= start + size for start, size in STORE_LOCATIONS):
            raise RefusedError(Error.INVAL)
        offset = a - STORE_START
        if number == 2:
            address, size = self.readable[0]
            # The kernel checks the length in the command, but writes that of the buffer.
            if size != b or size > PAGE_SIZE or (a | size) % WORD_SIZE:
                raise CrashError(f"a write of {size} bytes at {a:#x} would wedge the driver")
            self.kernel.flash.write(offset, self.kernel.process.read(address, size))
        else:
            if b != PAGE_SIZE or a % PAGE_SIZE:
                raise CrashError(f"an erasure of {b} bytes at {a:#x} is not of one page")
            self.kernel.flash.erase(offset)
        self.kernel.show_flash(offset, b)
        self.kernel.schedule(self, 0, 0, 0, 0)
        return None


class Usb(Driver):
    """One transfer at a time. A report from the host waits until the process asks for one."""

    SLOTS = (2, 1, 1)
    ENDPOINT = 1

    def __init__(self, kernel: "Kernel") -> None:
        super().__init__(kernel)
        self.to_key: deque[bytes] = deque()
        self.to_host: deque[bytes] = deque()
        self.is_connected = False
        # Whether the host has the device open, and so collects its reports.
        self.is_read = True
        self._is_receiving = self._is_sending = False
        # The kernel's own record of a receive, which the collection of any report clears.
        self._expects_report = False
        self._in_controller: bytes | None = None

    def command(self, number: int, a: int, b: int) -> int | None:
        if number == 1:
            if self.is_connected:
                raise RefusedError(Error.ALREADY)
            self.is_connected = True
        elif number in (2, 3, 5):
            if not self.is_connected:
                raise RefusedError(Error.RESERVE)
            if a != self.ENDPOINT:
                raise CrashError(f"USB endpoint {a} is not FIDO's")
            {2: self._transmit, 3: self._receive, 5: self._cancel}[number]()
        elif number != 0:
            self.unknown(number)
        return None

    def reset_bus(self) -> None:
        """The controller drops its report, and the kernel tells the process nothing."""
        if self.to_key:
            raise CrashError("a reset while a report waits for the process would panic the kernel")
        self._in_controller = None

    def poll(self) -> None:
        if self._in_controller is not None and self.is_read:
            self.kernel.flash.sync()
            self.to_host.append(self._in_controller)
            self._in_controller, self._expects_report = None, False
            if self._is_sending:
                self._is_sending = False
                self.kernel.schedule(self, 0, 0, 0, 0)
        if self._is_receiving and self.to_key:
            if not self._expects_report:
                raise CrashError("an old report left during a receive, which panics the kernel")
            self.kernel.process.write(self._report(self.writable), self.to_key.popleft())
            self._is_receiving = self._expects_report = False
            self.kernel.schedule(self, 1, 1, self.ENDPOINT, 0)

    def _transmit(self) -> None:
        if self._is_receiving or self._is_sending:
            raise RefusedError(Error.INVAL if self._is_receiving else Error.ALREADY)
        if self._in_controller is not None:
            raise CrashError("a transmission behind a cancelled one would panic the kernel")
        self._in_controller = self.kernel.process.read(self._report(self.readable), REPORT_SIZE)
        self._is_sending = True

    def _receive(self) -> None:
        if self._is_receiving or self._is_sending:
            raise RefusedError(Error.ALREADY if self._is_receiving else Error.INVAL)
        self._is_receiving = self._expects_report = True
        if self.to_key:
            self.poll()

    def _cancel(self) -> None:
        """A report that was being sent stays in the controller."""
        if not (self._is_receiving or self._is_sending):
            raise RefusedError(Error.ALREADY)
        was_open = self._is_sending or self._expects_report
        self._is_receiving = self._is_sending = self._expects_report = False
        if not was_open:
            raise RefusedError(Error.BUSY)

    @staticmethod
    def _report(slots: list[tuple[int, int]]) -> int:
        address, size = slots[0]
        if size != REPORT_SIZE:
            raise CrashError(f"a USB buffer of {size} bytes would panic the kernel")
        return address
