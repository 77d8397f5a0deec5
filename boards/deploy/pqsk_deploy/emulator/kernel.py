"""The system calls of Tock 2.1.1 with OpenSK's patches. `third_party/tock.md` has the sources."""

import time
from collections import deque
from dataclasses import dataclass

from ..layout import STORE_START
from ..tbf import Application
from . import CrashError, cycles
from .drivers import (
    STORE_LOCATIONS,
    Alarm,
    Buttons,
    Console,
    Driver,
    Error,
    FlashDriver,
    Leds,
    RefusedError,
    Rng,
    Usb,
)
from .flash import Flash
from .process import Process

_YIELD, _SUBSCRIBE, _COMMAND, _ALLOW_WRITE, _ALLOW_READ, _MEMOP, _EXIT = range(7)
_FAILURE, _FAILURE_2, _SUCCESS, _SUCCESS_1, _SUCCESS_2 = 0, 2, 128, 129, 130
_QUEUE_LENGTH = 9
_STORE_KIND = 1


@dataclass(frozen=True)
class _Upcall:
    driver: Driver
    number: int
    function: int
    arguments: tuple[int, ...]


class Kernel:
    """A board with one process. Its clock runs while the process does, and in `sleep`.

    With `count`, the process takes its modelled time. Without, it runs several times faster
    and takes the processor time that the host spends on it.
    """

    def __init__(self, application: Application, flash: Flash, count: bool = False) -> None:
        self.process = Process(application, bytes(flash.content), count)
        self.flash = flash
        self.seconds = 0.0
        self._count = count
        self._is_waiting = False
        self._queue: deque[_Upcall] = deque()
        self._alarm, self._console = Alarm(self), Console(self)
        self.usb, self.leds, self.buttons = Usb(self), Leds(self), Buttons(self)
        self._drivers: dict[int, Driver] = {
            0x00000: self._alarm,
            0x00001: self._console,
            0x00002: self.leds,
            0x00003: self.buttons,
            0x20009: self.usb,
            0x40001: Rng(self),
            0x50003: FlashDriver(self),
        }

    @property
    def cycles(self) -> int:
        """All modelled cycles so far, with those in which the flash halts the processor."""
        writing = self.flash.words_written * cycles.WORD_WRITE
        return self.process.counter.cycles + writing + self.flash.pages_erased * cycles.PAGE_ERASE

    def step(self) -> bool:
        """Runs up to and through one system call. False if the process is asleep."""
        self._alarm.poll()
        self.usb.poll()
        if self._is_waiting:
            if not self._queue:
                return False
            upcall = self._queue.popleft()
            self.process.call(upcall.function, upcall.arguments)
            self._is_waiting = False
        started = self._elapsed()
        number, arguments = self.process.run()
        self._handle(number, *arguments)
        self.seconds += self._elapsed() - started
        return True

    def until_alarm(self) -> float | None:
        """How many seconds the process would sleep for, if no report came."""
        return self._alarm.remaining()

    def sleep(self, seconds: float) -> None:
        self.seconds += seconds

    def schedule(self, driver: Driver, number: int, *arguments: int) -> None:
        function, data = driver.upcalls[number]
        if len(self._queue) == _QUEUE_LENGTH:
            raise CrashError("the queue of upcalls overflowed")
        if function:
            self._queue.append(_Upcall(driver, number, function, (*arguments, data)))

    def show_flash(self, offset: int, size: int) -> None:
        self.process.write(STORE_START + offset, bytes(self.flash.content[offset : offset + size]))

    def _elapsed(self) -> float:
        return self.cycles / cycles.HERTZ if self._count else time.thread_time()

    def _handle(self, number: int, r0: int, r1: int, r2: int, r3: int) -> None:
        if number == _YIELD and (r0, r1) == (1, 0):
            self._is_waiting = True
        elif number in (_SUBSCRIBE, _ALLOW_WRITE, _ALLOW_READ):
            try:
                self.process.answer(_SUCCESS_2, *self._swap(number, self._driver(r0), r1, r2, r3))
            except RefusedError as refusal:
                self.process.answer(_FAILURE_2, refusal.error, r2, r3)
        elif number in (_COMMAND, _MEMOP):
            try:
                is_command = number == _COMMAND
                value = self._driver(r0).command(r1, r2, r3) if is_command else self._memop(r0, r1)
                self.process.answer(*((_SUCCESS,) if value is None else (_SUCCESS_1, value)))
            except RefusedError as refusal:
                self.process.answer(_FAILURE, refusal.error)
        elif number == _EXIT:
            raise CrashError(f"the firmware stopped: {self._console.text.strip()}")
        else:
            raise CrashError(f"system call {number} ({r0:#x}, {r1:#x}) is not emulated")

    def _driver(self, number: int) -> Driver:
        if number not in self._drivers:
            raise RefusedError(Error.NODEVICE)
        return self._drivers[number]

    def _swap(self, kind: int, driver: Driver, slot: int, a: int, b: int) -> tuple[int, int]:
        """Subscribing and allowing each put a pair into a slot, and return the one before."""
        process = self.process
        if kind == _SUBSCRIBE:
            slots, is_valid = driver.upcalls, a == 0 or process.is_code(a, 1)
        elif kind == _ALLOW_WRITE:
            slots, is_valid = driver.writable, b == 0 or process.owns(a, b)
        else:
            slots, is_valid = driver.readable, b == 0 or process.owns(a, b) or process.is_code(a, b)
        if not is_valid:
            raise RefusedError(Error.INVAL)
        if slot >= len(slots):
            raise RefusedError(Error.NOSUPPORT)
        if kind == _SUBSCRIBE:
            self._queue = deque(u for u in self._queue if (u.driver, u.number) != (driver, slot))
        previous, slots[slot] = slots[slot], (a, b)
        return previous

    def _memop(self, operation: int, argument: int) -> int | None:
        match operation:
            case 0:
                if not self.process.move_break(argument):
                    raise RefusedError(Error.NOMEM)
            case 10:
                self.process.declare_stack(argument)
            case 11:
                pass  # Where the heap starts is a hint for the kernel's debugger.
            case 12:
                return len(STORE_LOCATIONS)
            case 13 | 14 | 15:
                if argument >= len(STORE_LOCATIONS):
                    raise RefusedError(Error.FAIL)
                return (*STORE_LOCATIONS[argument], _STORE_KIND)[operation - 13]
            case _:
                raise CrashError(f"memory operation {operation} is not emulated")
        return None
