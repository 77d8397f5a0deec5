"""The Tock Binary Format, read as Tock 2.1.1 reads it."""

import struct
from dataclasses import dataclass
from functools import reduce
from operator import xor

from . import DeployError
from .layout import APP_START, RAM_START, STORE_START

_BASE = struct.Struct("<HHIII")
_VERSION = 2
_ENABLED = 1
_MAIN, _FIXED_ADDRESSES, _KERNEL_VERSION = 1, 5, 8


@dataclass(frozen=True)
class Application:
    """An application that the kernel would load at `APP_START`."""

    image: bytes
    entry: int
    code_start: int
    minimum_ram: int

    @property
    def code_size(self) -> int:
        """The image without the zeros that fill it up to a power of two."""
        return len(self.image.rstrip(b"\0"))

    @classmethod
    def parse(cls, image: bytes) -> "Application":
        """Refuses what the kernel's loader refuses, and what would run into the store."""
        try:
            version, header_size, size, flags, checksum = _BASE.unpack_from(image)
            _require(version == _VERSION, "it does not start with a TBF header")
            _require(checksum == _checksum(image[:header_size]), "its header is damaged")
            fields = _fields(image[_BASE.size : header_size])
            entry, protected, minimum_ram = struct.unpack("<III", fields[_MAIN])
            ram, flash = struct.unpack("<II", fields[_FIXED_ADDRESSES])
            major, minor = struct.unpack("<HH", fields[_KERNEL_VERSION])
        except (struct.error, KeyError):
            raise DeployError("the image cannot be loaded: its header is incomplete") from None
        after_header = APP_START + header_size
        _require(size == len(image), f"it has {len(image)} bytes, and its header says {size}")
        _require(bool(flags & _ENABLED), "it is disabled")
        _require(major == 2 and minor <= 1, f"it needs Tock {major}.{minor}")
        _require(flash == after_header + protected, f"it is linked for flash at {flash:#x}")
        _require(ram == RAM_START, f"it is linked for RAM at {ram:#x}")
        _require(size.bit_count() == 1, "the MPU needs its size to be a power of two")
        _require(APP_START + size <= STORE_START, f"its {size} bytes would run into the store")
        return cls(image, after_header + entry, flash, minimum_ram)


def padding(size: int) -> bytes:
    """An entry of `size` bytes that the kernel skips."""
    checksum = _checksum(_BASE.pack(_VERSION, _BASE.size, size, 0, 0))
    return _BASE.pack(_VERSION, _BASE.size, size, 0, checksum).ljust(size, b"\xff")


def _fields(header: bytes) -> dict[int, bytes]:
    fields = {}
    while header:
        kind, length = struct.unpack_from("<HH", header)
        fields[kind] = header[4 : 4 + length]
        header = header[4 + (length + 3) // 4 * 4 :]
    return fields


def _checksum(header: bytes) -> int:
    words = [word for (word,) in struct.iter_unpack("<I", header)]
    return reduce(xor, words[:3] + words[4:], 0)


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise DeployError(f"the image cannot be loaded: {otherwise}")
