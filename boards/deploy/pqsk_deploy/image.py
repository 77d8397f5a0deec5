"""What is written to a board: one run of flash that ends before the store."""

import io
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from intelhex import IntelHex, IntelHexError

from . import DeployError, tbf
from .layout import (
    APP_START,
    APPS_START,
    BOARDS,
    DONGLE_KERNEL_START,
    PAGE_SIZE,
    RAM_START,
    STORE_START,
    UF2_END,
    Board,
    Loader,
)

_UF2_MAGIC = (0x0A324655, 0x9E5D5157, 0x0AB16F30)
_UF2_HAS_FAMILY = 0x2000
_UF2_NRF52840 = 0xADA52840
_UF2_PAYLOAD = 256
_UF2_BLOCK = struct.Struct("<8I476sI")
_MAX_FILE_SIZE = 4 * 1024 * 1024


@dataclass(frozen=True)
class Image:
    """No image can touch the store, or a dongle's boot record or bootloader.

    So installing one keeps every credential, and cannot move a position back.
    """

    start: int
    content: bytes
    # The page before `start`, for a board that has no boot record of its own.
    boot_record: bytes = b""

    def __post_init__(self) -> None:
        if self.start < DONGLE_KERNEL_START or self.end > STORE_START:
            raise DeployError(f"an image at {self} would overwrite a bootloader or the store")

    def __str__(self) -> str:
        return f"{self.first:#07x}-{self.end - 1:#07x}"

    @classmethod
    def read(cls, path: Path) -> Self:
        """A hex or UF2 file that `save` wrote."""
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_SIZE)
        records = IntelHex()
        try:
            if data.startswith(_UF2_MAGIC[0].to_bytes(4, "little")):
                for _, _, _, address, size, *_, payload, _ in _UF2_BLOCK.iter_unpack(data):
                    records.frombytes(payload[:size], address)
            else:
                records.loadhex(io.StringIO(data.decode("utf-8-sig"), newline=None))
            [(first, end)] = records.segments()
        except (IntelHexError, ValueError, struct.error):
            raise DeployError(f"{path} is not a whole image in hex or UF2") from None
        start = max(first, DONGLE_KERNEL_START)
        flash = records.tobinstr(first, end - 1)
        return cls(start, flash[start - first :], flash[: start - first])

    @property
    def first(self) -> int:
        return self.start - len(self.boot_record)

    @property
    def end(self) -> int:
        return self.start + len(self.content)

    def to_bin(self) -> bytes:
        return self.boot_record + self.content

    def to_hex(self) -> bytes:
        records, text = IntelHex(), io.StringIO()
        records.frombytes(self.to_bin(), self.first)
        records.write_hex_file(text)
        return text.getvalue().encode()

    def padded(self) -> Self:
        """Filled up to the store with what erased flash holds."""
        return replace(self, content=self.content.ljust(STORE_START - self.start, b"\xff"))

    def to_uf2(self) -> bytes:
        if self.end > UF2_END:
            raise DeployError(
                f"an image at {self} does not fit the MDK dongle, whose older bootloaders take "
                f"nothing from {UF2_END:#x} on. Build this release's bare-metal image"
            )
        offsets = range(0, len(self.content), _UF2_PAYLOAD)
        return b"".join(
            _UF2_BLOCK.pack(
                *_UF2_MAGIC[:2],
                _UF2_HAS_FAMILY,
                self.start + offset,
                _UF2_PAYLOAD,
                number,
                len(offsets),
                _UF2_NRF52840,
                self.content[offset : offset + _UF2_PAYLOAD].ljust(_UF2_PAYLOAD, b"\xff"),
                _UF2_MAGIC[2],
            )
            for number, offset in enumerate(offsets)
        )

    def save(self, board: Board, folder: Path, name: str) -> Path:
        """Writes the file that the board's loader takes."""
        match board.loader:
            case Loader.PROBE if not self.boot_record:
                suffix, content = "bin", self.content
            case Loader.PROBE:
                suffix, content = "hex", self.to_hex()
            case Loader.DFU:
                # Given room, Nordic's bootloader receives an update behind the image, on the store.
                suffix, content = "hex", self.padded().to_hex()
            case Loader.UF2:
                suffix, content = "uf2", self.to_uf2()
        path = folder / f"{name}.{suffix}"
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path


def assemble(application: tbf.Application, kernel: bytes | None) -> Image:
    """The application behind its padding entry, and before both the kernel, if one is given.

    The padding after the application ends the kernel's list of applications.
    """
    content = tbf.padding(APP_START - APPS_START) + application.image
    if kernel is None:
        return Image(APPS_START, content).padded()
    return Image(DONGLE_KERNEL_START, kernel + content).padded()


def read_kernel(path: Path, board: Board) -> bytes:
    """A dongle's kernel as OpenSK builds it, filled up to the applications."""
    wanted = f"OpenSK's {board.opensk_name}.bin"
    if board.loader is Loader.PROBE:
        raise DeployError(f"{board.name} takes no --kernel: OpenSK's deploy.py installs it")
    if path.stem != board.opensk_name and path.stem.startswith("nrf52840"):
        others = " or ".join(other.name for other in BOARDS if other.opensk_name == path.stem)
        raise DeployError(f"{path} is for {others or 'another board'}. Use {wanted}")
    room = APPS_START - DONGLE_KERNEL_START
    with path.open("rb") as file:
        kernel = file.read(room + 1)
    stack, reset = struct.unpack_from("<II", kernel.ljust(8))
    is_vector_table = 0x20000000 < stack <= RAM_START and reset & 1
    if not is_vector_table or not 0 < reset - DONGLE_KERNEL_START < len(kernel):
        raise DeployError(f"{path} is not a kernel's raw binary. Use {wanted}")
    if len(kernel) > room:
        raise DeployError(f"{path} is larger than the kernel's {room // PAGE_SIZE} pages")
    return kernel.ljust(room, b"\xff")
