"""The store's flash with the nRF52840's rules, kept in a file."""

import fcntl
import os
import random
import struct
from functools import cached_property
from pathlib import Path

from .. import DeployError
from ..layout import PAGE_SIZE, RESERVED, STORE_SIZE
from . import CrashError, PowerCutError

WORD_SIZE = 4
MAX_WORD_WRITES = 2
MAX_PAGE_ERASES = 10_000

# The file is this header, the flash, and for each word the count of writes since its erasure.
_HEADER = struct.Struct(">20sI")
_MAGIC = b"pqsk emulated flash\n"
_VERSION = 1


class Flash:
    """A write only clears bits, a word takes two writes, and only a whole page is erased."""

    def __init__(self, folder: Path, size: int = STORE_SIZE) -> None:
        self._folder, self._size = folder, size
        self.words_written = 0
        self.pages_erased = 0
        # How many more word writes and page erasures complete before the power fails in one.
        self.cut_after: int | None = None
        self._unsynced = self._is_closed = False
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = os.open(folder, os.O_RDONLY)
        try:
            content = self._open(folder)
        except BaseException:
            os.close(self._lock)
            raise
        self.content = bytearray(content[:size])
        self._writes = bytearray(content[size:])

    @cached_property
    def reserved(self) -> "Flash":
        """The pages in which the MDK dongle has its store. They close with these."""
        return Flash(self._folder / "reserved", len(RESERVED))

    def _open(self, folder: Path) -> bytes:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DeployError(f"another emulator is using {folder}") from None
        path, words = folder / "flash", self._size // WORD_SIZE
        if not path.exists():
            partial = folder / "flash.partial"
            partial.touch(mode=0o600)
            partial.write_bytes(
                _HEADER.pack(_MAGIC, _VERSION) + b"\xff" * self._size + bytes(words)
            )
            partial.replace(path)
        content = path.read_bytes()
        magic, version = _HEADER.unpack_from(content.ljust(_HEADER.size))
        if magic != _MAGIC:
            raise DeployError(f"{path} is not an emulator's flash. Choose another --store")
        if version > _VERSION:
            raise DeployError(f"{path} has version {version}, and this emulator reads {_VERSION}")
        if len(content) != (size := _HEADER.size + self._size + words):
            raise DeployError(f"{path} is damaged: it has {len(content)} bytes, not {size}")
        self._file = os.open(path, os.O_WRONLY)
        return content[_HEADER.size :]

    def write(self, offset: int, data: bytes) -> None:
        """Like the kernel's driver, this skips words that would not change.

        The driver and the store both take it that a torn write may be repeated, so one does
        not count against the word.
        """
        try:
            for at, (new,) in enumerate(struct.iter_unpack("<I", data), offset // WORD_SIZE):
                (old,) = struct.unpack_from("<I", self.content, at * WORD_SIZE)
                if old & new == old:
                    continue
                if self._writes[at] >= MAX_WORD_WRITES:
                    raise CrashError(f"word {at} of the store was written a third time")
                self.words_written += 1
                if self._power_fails():
                    torn = new | self._noise().getrandbits(32)
                    struct.pack_into("<I", self.content, at * WORD_SIZE, old & torn)
                    raise PowerCutError
                struct.pack_into("<I", self.content, at * WORD_SIZE, old & new)
                self._writes[at] += 1
        finally:
            self._save(offset, len(data))

    def erase(self, offset: int) -> None:
        page = slice(offset, offset + PAGE_SIZE)
        self.pages_erased += 1
        if self._power_fails():
            noise = self._noise().randbytes(PAGE_SIZE)
            self.content[page] = (a | b for a, b in zip(self.content[page], noise, strict=True))
            self._save(offset, PAGE_SIZE)
            raise PowerCutError
        self.content[page] = b"\xff" * PAGE_SIZE
        self._writes[page.start // WORD_SIZE : page.stop // WORD_SIZE] = bytes(
            PAGE_SIZE // WORD_SIZE
        )
        self._save(offset, PAGE_SIZE)

    def sync(self) -> None:
        """Makes what was written survive a crash of the host."""
        if self._unsynced:
            os.fsync(self._file)
            self._unsynced = False

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            os.close(self._file)
            os.close(self._lock)
            if "reserved" in vars(self):
                self.reserved.close()

    def _power_fails(self) -> bool:
        if self.cut_after is None:
            return False
        self.cut_after -= 1
        return self.cut_after < 0

    def _noise(self) -> random.Random:
        """Chooses the bits that a cut operation reaches, the same ones in every run."""
        return random.Random(self.words_written)

    def _save(self, offset: int, size: int) -> None:
        first, end = offset // WORD_SIZE, (offset + size) // WORD_SIZE
        os.pwrite(self._file, self.content[offset : offset + size], _HEADER.size + offset)
        os.pwrite(self._file, self._writes[first:end], _HEADER.size + self._size + first)
        self._unsynced = True
