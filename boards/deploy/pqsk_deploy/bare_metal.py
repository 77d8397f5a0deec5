"""Compiles the bare-metal firmware, and makes each board's image of it."""

import math
import struct
from dataclasses import dataclass
from typing import Self

from elftools.elf.elffile import ELFFile

from . import DeployError
from .build import TARGET, cargo
from .image import Image
from .layout import (
    BARE_METAL_CRATE,
    BARE_METAL_STACK,
    DONGLE_KERNEL_START,
    STORE_START,
    Board,
    Loader,
)

OUTPUT = BARE_METAL_CRATE / "target"
ELF = OUTPUT / TARGET / "release" / "pqsk"

START = DONGLE_KERNEL_START
# The settings follow the vector table.
_VECTORS_SIZE = 0x100
_SETTINGS = struct.Struct("<4s4s4sH2s")
# The unit of the image's length.
_BLOCK = 256
_NO_PIN, _LOCK, _OPEN, _UF2 = b"\xff", b"LOCK", b"OPEN", b"UF"


@dataclass(frozen=True)
class Settings:
    """What `boards/nrf52840/src/settings.rs` reads, and the image's length."""

    buttons: tuple[int, ...]
    leds: tuple[int, ...]
    locks_debug_port: bool
    blocks: int
    has_uf2_bootloader: bool

    @classmethod
    def of(cls, image: Image) -> Self:
        head = image.content[: _VECTORS_SIZE + _SETTINGS.size].ljust(_VECTORS_SIZE + _SETTINGS.size)
        *pins, debug_port, blocks, loader = _SETTINGS.unpack_from(head, _VECTORS_SIZE)
        stack = int.from_bytes(head[:4], "little") - 1
        if (
            image.start != START
            or debug_port not in (_LOCK, _OPEN)
            or stack not in BARE_METAL_STACK
        ):
            raise DeployError("that image was not built with --runtime embassy")
        if image.end < min(START + _BLOCK * blocks, STORE_START):
            raise DeployError(f"that image is cut short: it covers only {image}")
        buttons, leds = (tuple(codes.rstrip(_NO_PIN)) for codes in pins)
        return cls(buttons, leds, debug_port == _LOCK, blocks, loader == _UF2)

    def __bytes__(self) -> bytes:
        pins = (bytes(codes).ljust(4, _NO_PIN) for codes in (self.buttons, self.leds))
        debug_port = _LOCK if self.locks_debug_port else _OPEN
        return _SETTINGS.pack(*pins, debug_port, self.blocks, _UF2 * self.has_uf2_bootloader)


def build() -> bytes:
    """The flash from `START` to the end of the code, without settings."""
    cargo("build", crate=BARE_METAL_CRATE)
    code = bytearray()
    with ELF.open("rb") as file:
        segments = (s for s in ELFFile(file).iter_segments("PT_LOAD") if s["p_filesz"])
        for segment in sorted(segments, key=lambda s: s["p_paddr"]):
            code = code.ljust(segment["p_paddr"] - START, b"\xff") + segment.data()
    return bytes(code)


def code_of(image: Image) -> bytes:
    """Without the padding that Nordic's bootloader needs."""
    return image.content[: _BLOCK * Settings.of(image).blocks]


def assemble(code: bytes, board: Board, lock_debug_port: bool = False) -> Image:
    """The image that `board` runs. `code` is from `build` or `code_of`."""
    blocks = math.ceil(len(code) / _BLOCK)
    is_uf2 = board.loader is Loader.UF2
    settings = bytes(Settings(board.buttons, board.leds, lock_debug_port, blocks, is_uf2))
    content = code[:_VECTORS_SIZE] + settings + code[_VECTORS_SIZE + len(settings) :]
    # The DK has no boot record to start an image at `START`, so it gets a copy of the vectors.
    boot_record = (
        code[:_VECTORS_SIZE].ljust(START, b"\xff") if board.loader is Loader.PROBE else b""
    )
    return Image(START, content.ljust(_BLOCK * blocks, b"\xff"), boot_record)
