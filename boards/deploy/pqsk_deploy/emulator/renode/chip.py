"""A board that runs the bare-metal image: its power, clocks and flash controller, and its user."""

import secrets
import struct
from collections import defaultdict
from enum import IntEnum
from functools import cache

from ...bare_metal import Settings
from ...image import Image
from ...layout import BARE_METAL_RAM, BARE_METAL_STACK, PAGE_SIZE, RESERVED, STORE_SIZE, STORE_START
from .. import PAINT, CrashError, cycles
from ..flash import WORD_SIZE, Flash
from . import usb
from .link import Kind, Renode

FICR, UICR = 0x10000000, 0x10001000
_USBD = 0x40027000
# The tasks that start the two clocks, and the events that follow.
_CRYSTAL_STARTED = 0x40000100
_CLOCKS = {0x40000000: _CRYSTAL_STARTED, 0x40000008: 0x40000104}
_USB_POWER, _STOP_REASON = 0x40000438, 0x40000520
_FLASH_READY, _FLASH_MODE, _ERASE_PAGE = 0x4001E400, 0x4001E504, 0x4001E508
_NOISE_READY, _NOISE = 0x4000D100, 0x4000D508
_WRITING, _ERASING = 1, 2
_ERRATUM_187 = 0x4006ED14
# The part, and the variant of the revision that is sold today.
_IDENTITY = struct.pack("<I4s", 0x52840, b"AAF0"[::-1])

# As `Stop` in boards/nrf52840/src/chip.rs.
_STOPS = {
    1: "it panicked, or its heap is full",
    2: "the processor faulted, as when the stack overflows",
    3: "the noise source is stuck",
    4: "its store could not be written",
    5: "a later release wrote its store: upgrade pqsk",
}

_SLICE_FRAMES = 10
_STARTING_FRAMES = 3000
# Fewer instructions than this in a frame mean that the firmware only woke up and slept again.
_WORKING = 5000


class CryptoCell(IntEnum):
    WORKING = 0
    ABSENT = 1
    HANGS = 2
    WRONG = 3


class Chip:
    """Plugs the board in. Its clock runs in `step` and `sleep`, in frames of a millisecond.

    With `count`, instructions take their modelled time. Without, they take one cycle each, and
    the flash takes none. Only the latest `Chip` of a `Renode` may be used.
    """

    def __init__(self, renode: Renode, image: Image, flash: Flash, count: bool = False) -> None:
        self.flash = flash
        self.usb = usb.Usb(renode)
        # The user presses this many seconds after an LED lights, and lets go when all are dark.
        self.touch_after = 0.0
        # Overrides that user: the button is down, or up, whatever the LEDs show.
        self.held: bool | None = None
        # The frame in which the button last went down.
        self.touched_at = 0
        self.renode, self._image, self._settings = renode, image, Settings.of(image)
        self._is_working = True
        renode.power_cycle(count)
        # A dongle's boot record starts the image as its own vector table would.
        renode.write(0, image.boot_record or image.content[:8])
        renode.write(image.start, image.content.ljust(STORE_START - image.start, b"\xff"))
        # The flash that the firmware may change, by its addresses.
        self._areas = {range(STORE_START, STORE_START + STORE_SIZE): flash}
        if self._settings.has_uf2_bootloader:
            self._areas[RESERVED] = flash.reserved
        for addresses, area in self._areas.items():
            renode.write(addresses.start, bytes(area.content))
        renode.write(FICR, (b"\xff" * 0x100 + _IDENTITY).ljust(2 * PAGE_SIZE, b"\xff"))
        renode.write(BARE_METAL_STACK.start, PAINT * (len(BARE_METAL_STACK) + len(BARE_METAL_RAM)))
        self._reset()

    def noise(self) -> int:
        return secrets.randbits(8)

    @property
    def frame(self) -> int:
        return self.renode.latest.frame

    @property
    def seconds(self) -> float:
        return self.frame / 1000

    @property
    def cycles(self) -> int:
        """The modelled cycles in which the processor was not asleep."""
        return self.renode.latest.cycles

    @property
    def lit(self) -> list[bool]:
        return [not self.renode.latest.outputs >> pin & 1 for pin in self._settings.leds]

    def set_cryptocell(self, health: CryptoCell, cycles_a_block: int = 0) -> None:
        self.renode.set_cryptocell(health, cycles_a_block)

    def start(self) -> None:
        """Runs until the host has enumerated the key."""
        deadline = self.frame + _STARTING_FRAMES
        while not self.usb.interval:
            if self.frame > deadline:
                raise CrashError("the key does not appear on USB. Is its store foreign or damaged?")
            self._run(_SLICE_FRAMES)

    def step(self) -> bool:
        """Runs a few frames at most. False, without running, if the board is at rest."""
        if not (self._is_working or self._needs_every_frame() or self.usb.to_key):
            return False
        self._run(_SLICE_FRAMES)
        return True

    def until_alarm(self) -> float:
        """How long to sleep for. The firmware's timer is Renode's, so its alarm is not known."""
        return 0.05

    def sleep(self, seconds: float) -> None:
        self._run(max(round(1000 * seconds), 1))

    def memory_used(self) -> tuple[int, int]:
        """The most so far of the stack, and of the heap with the static data."""
        stack, rest = (
            self.renode.read(r.start, len(r)) for r in (BARE_METAL_STACK, BARE_METAL_RAM)
        )
        return len(stack.lstrip(PAINT)), len(rest.rstrip(PAINT))

    def _reset(self) -> None:
        """The host keeps its reports, and UICR its content."""
        old, self.usb = self.usb, usb.Usb(self.renode)
        self.usb.to_key, self.usb.to_host = old.to_key, old.to_host
        self.registers: dict[int, int] = defaultdict(int, {_USB_POWER: 0b11, _FLASH_READY: 1})
        self._lit_since: int | None = None
        self._last_lit = 0
        self._is_pressed = False
        for pin in self._settings.buttons:
            self.renode.set_pin(pin, True)
        self._watch_panel()

    def _needs_every_frame(self) -> bool:
        return self.usb.is_busy or (self.held is None and self._lit_since is not None)

    def _run(self, frames: int) -> None:
        """Stops early at a frame in which the host or the user may have something to do."""
        self._watch_panel()
        start, value = self.renode.latest, 0
        while True:
            due = 0 if self._needs_every_frame() else start.frame + frames
            now, value = self.renode.resume(value, due), 0
            match now.kind:
                case Kind.READ if now.address & ~0xFFF == _USBD:
                    value = self.usb.read(now.address - _USBD)
                case Kind.READ if now.address in (_NOISE_READY, _NOISE):
                    value = self.noise() if now.address == _NOISE else 1
                case Kind.READ:
                    value = self.registers[now.address]
                case Kind.WRITE:
                    self._write(now.address, now.value)
                case Kind.PRICE:
                    value = self._price(now.address, now.value)
                case Kind.RESET:
                    self._reset()
                    start = now
                case Kind.FRAME:
                    break
        executed = now.instructions - start.instructions
        self._is_working = executed > _WORKING * (now.frame - start.frame) or not self.usb.interval
        self._watch_panel()
        for area in self._areas.values():
            area.sync()
        self.usb.frame(now.frame)

    def _watch_panel(self) -> None:
        if self.usb.interval and any(self.lit):
            self._lit_since, self._last_lit = self._lit_since or self.frame, self.frame
        # All may be dark for an instant while they change.
        elif self.frame > self._last_lit + 1:
            self._lit_since = None
        is_due = self._lit_since and self.frame - self._lit_since >= 1000 * self.touch_after
        is_pressed = bool(is_due) if self.held is None else self.held
        if is_pressed != self._is_pressed:
            self._is_pressed = is_pressed
            self.touched_at = self.frame if is_pressed else self.touched_at
            self.renode.set_pin(self._settings.buttons[0], not is_pressed)

    def _write(self, address: int, value: int) -> None:
        if address < FICR:
            self._write_word(address, value.to_bytes(WORD_SIZE, "little"))
        elif address == _ERASE_PAGE:
            self._erase_page(value)
        elif address == _USBD + usb.ENABLE:
            # Without the crystal or the erratum's workaround, the controller never gets ready.
            if value and self.registers[_CRYSTAL_STARTED] and self.registers[_ERRATUM_187] == 3:
                self.usb.become_ready()
        elif address & ~0xFFF == _USBD:
            self.usb.write(address - _USBD, value)
        elif address == _ERRATUM_187:
            self.usb.wakes = value == 3
            self.registers[address] = value
        elif address in _CLOCKS:
            self.registers[_CLOCKS[address]] = 1
        elif address == _STOP_REASON:
            raise CrashError(f"the firmware stopped: {_STOPS.get(value, value)}")
        else:
            self.registers[address] = value

    def _write_word(self, address: int, word: bytes) -> None:
        flash, offset = self._locate(address, _WRITING, WORD_SIZE)
        written = flash.words_written
        flash.write(offset, word)
        if flash.words_written == written:
            raise CrashError(f"a write at {address:#x} wears the flash and changes nothing")
        self.renode.write(address, bytes(flash.content[offset : offset + WORD_SIZE]))
        self.renode.stall(cycles.WORD_WRITE)

    def _erase_page(self, address: int) -> None:
        flash, offset = self._locate(address, _ERASING, PAGE_SIZE)
        flash.erase(offset)
        self.renode.write(address, bytes(flash.content[offset : offset + PAGE_SIZE]))
        self.renode.stall(cycles.PAGE_ERASE)

    def _locate(self, address: int, mode: int, unit: int) -> tuple[Flash, int]:
        for addresses, flash in self._areas.items():
            if address in addresses[::unit] and self.registers[_FLASH_MODE] == mode:
                return flash, address - addresses.start
        raise CrashError(f"a change at {address:#x} is not enabled, aligned and in the store")

    def _price(self, address: int, instructions: int) -> int:
        offset = address - self._image.start
        return _price(self._image.content[offset : offset + 4 * instructions], instructions)


@cache
def _price(code: bytes, instructions: int) -> int:
    """A basic block's cycles, those of a jump to it, and its size, packed for `Bridge.cs`."""
    code = code[: cycles.size(code, instructions)]
    return sum(cycles.costs(code)) | cycles.REFILL << 14 | len(code) << 16
