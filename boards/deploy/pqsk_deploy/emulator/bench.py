"""An emulated key inside the caller's process, which runs only while the caller waits for it.

So "cold" and "after idling" mean the same in every run, however busy the host is.
"""

from abc import abstractmethod
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, Self, TypeVar

from fido2.ctap2 import Ctap2
from fido2.hid import CtapHidDevice
from fido2.hid.base import CtapHidConnection, HidDescriptor

from ..image import Image
from ..tbf import Application
from . import CrashError, cycles
from .drivers import REPORT_SIZE
from .flash import Flash
from .kernel import Kernel
from .renode.chip import Chip, CryptoCell
from .renode.link import Renode

_Machine = TypeVar("_Machine", Kernel, Chip)

_FIRST_OF_MESSAGE, _KEEPALIVE = 0x80, 0xBB
_PATIENCE_SECONDS = 60
# The firmware sleeps for longer than this only when it has no work.
_REST_SECONDS = 0.5


@dataclass(frozen=True)
class Cost:
    """One command, from the delivery of its last report to the first report of its answer."""

    instructions: int
    cycles: int
    words_written: int
    pages_erased: int
    stack: int
    # Static data and heap, at their highest since the key was plugged in.
    heap: int
    # Cycles by the address of each basic block.
    profile: Counter[int]
    # From the touch to the last report of the answer, where USB has a clock.
    after_touch_ms: int | None = None

    @property
    def milliseconds(self) -> float:
        return 1000 * self.cycles / cycles.HERTZ


class Bench(CtapHidConnection, Generic[_Machine]):
    """Give `device` to python-fido2. After each command, `cost` says what it took.

    Instructions and cycles are counted only after `replug(count=True)`, which is slower.
    """

    cost: Cost
    kernel: _Machine

    def __init__(self, store: Path) -> None:
        self._store = store
        self._plug_in(count=False)

    def replug(self, count: bool = False) -> Ctap2:
        self.close()
        self._plug_in(count)
        return Ctap2(self.device)

    @abstractmethod
    def idle(self) -> int | None:
        """Runs until the firmware has nothing left to do. Returns its longest slice, if known."""

    def wait(self, seconds: float) -> None:
        """Lets time pass."""
        end = self.kernel.seconds + seconds
        while (left := end - self.kernel.seconds) > 0:
            self._step(left)

    def write_packet(self, data: bytes) -> None:
        self.kernel.usb.to_key.append(data)

    def read_packet(self) -> bytes:
        usb = self.kernel.usb
        deadline = self.kernel.seconds + _PATIENCE_SECONDS
        while not usb.to_host:
            if self.kernel.seconds > deadline:
                raise CrashError("the firmware does not answer")
            is_arriving = bool(usb.to_key)
            self._step(_PATIENCE_SECONDS)
            if is_arriving and not usb.to_key:
                self._start()
        report = usb.to_host.popleft()
        if report[4] & _FIRST_OF_MESSAGE and report[4] != _KEEPALIVE:
            self._finish()
        return report

    def close(self) -> None:
        self.kernel.flash.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _plug_in(self, count: bool) -> None:
        flash = Flash(self._store)
        name = "emulated nRF52840"
        descriptor = HidDescriptor(name, 0, 0, REPORT_SIZE, REPORT_SIZE, name, None)
        try:
            self.kernel = self._power_up(flash, count)
            self.device = CtapHidDevice(descriptor, self)
        except BaseException:
            flash.close()
            raise

    def _step(self, longest_sleep: float) -> None:
        if not self.kernel.step():
            alarm = self.kernel.until_alarm()
            self.kernel.sleep(longest_sleep if alarm is None else min(alarm, longest_sleep))

    @abstractmethod
    def memory_used(self) -> tuple[int, int]:
        """The most since plugging in of the stack, and of the heap with the static data."""

    @abstractmethod
    def _power_up(self, flash: Flash, count: bool) -> _Machine: ...

    @abstractmethod
    def _start(self) -> None:
        """A request has arrived."""

    @abstractmethod
    def _finish(self) -> None:
        """Its answer has begun. Sets `cost`."""


class BenchKey(Bench[Kernel]):
    """The Tock application."""

    def __init__(self, application: Application, store: Path) -> None:
        self._application = application
        super().__init__(store)

    def idle(self) -> int:
        kernel, longest = self.kernel, 0
        while True:
            started = kernel.cycles
            if kernel.step():
                longest = max(longest, kernel.cycles - started)
            elif (alarm := kernel.until_alarm()) is not None and alarm < _REST_SECONDS:
                kernel.sleep(alarm)
            else:
                return longest

    def memory_used(self) -> tuple[int, int]:
        return self.kernel.process.worst_stack(), self.kernel.process.heap_used()

    def _power_up(self, flash: Flash, count: bool) -> Kernel:
        return Kernel(self._application, flash, count)

    def _totals(self) -> tuple[int, int, int, int]:
        kernel, flash = self.kernel, self.kernel.flash
        instructions = kernel.process.counter.instructions
        return instructions, kernel.cycles, flash.words_written, flash.pages_erased

    def _start(self) -> None:
        self._before = self._totals()
        self.kernel.process.counter.profile = Counter()
        self.kernel.process.repaint_stack()

    def _finish(self) -> None:
        process = self.kernel.process
        spent = (now - before for now, before in zip(self._totals(), self._before, strict=True))
        instructions, modelled, words, pages = spent
        stack, heap, profile = process.stack_used(), process.heap_used(), process.counter.profile
        self.cost = Cost(instructions, modelled, words, pages, stack, heap, profile.copy())


class RenodeKey(Bench[Chip]):
    """The bare-metal image. `cryptocell` holds from the next plugging-in, and `touch_after` from
    the next that counts.
    """

    def __init__(
        self,
        renode: Renode,
        image: Image,
        store: Path,
        cryptocell: CryptoCell,
        block_cycles: int = 0,
    ) -> None:
        self.cryptocell, self.touch_after = cryptocell, 0.0
        self._renode, self._image, self._block_cycles = renode, image, block_cycles
        super().__init__(store)

    def idle(self) -> None:
        rested_since = self.kernel.seconds
        while self.kernel.seconds < rested_since + _REST_SECONDS:
            if self.kernel.step():
                rested_since = self.kernel.seconds
            else:
                self.kernel.sleep(self.kernel.until_alarm())

    def memory_used(self) -> tuple[int, int]:
        return self.kernel.memory_used()

    def read_packet(self) -> bytes:
        report = super().read_packet()
        if report[4] != _KEEPALIVE:
            self.cost = replace(
                self.cost, after_touch_ms=self.kernel.frame - self.kernel.touched_at
            )
        return report

    def _power_up(self, flash: Flash, count: bool) -> Chip:
        chip = Chip(self._renode, self._image, flash, count)
        chip.set_cryptocell(self.cryptocell, self._block_cycles)
        chip.touch_after = self.touch_after if count else 0
        chip.start()
        return chip

    def _totals(self) -> tuple[int, int, int, int]:
        now, flash = self._renode.latest, self.kernel.flash
        return now.instructions, now.cycles, flash.words_written, flash.pages_erased

    def _start(self) -> None:
        self._before, self._profile = self._totals(), self._renode.profile()

    def _finish(self) -> None:
        spent = (now - before for now, before in zip(self._totals(), self._before, strict=True))
        instructions, modelled, words, pages = spent
        profile = self._renode.profile() - self._profile
        self.cost = Cost(instructions, modelled, words, pages, *self.memory_used(), profile)
