"""Where things are in the nRF52840, and which boards there are."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

_BOARDS_FOLDER = Path(__file__).resolve().parents[2]
CRATE = _BOARDS_FOLDER / "tock"
BARE_METAL_CRATE = _BOARDS_FOLDER / "nrf52840"

PAGE_SIZE = 4096

# On the dongles the first page is the master boot record, and the bootloader follows the store.
DONGLE_KERNEL_START = 0x1000
# The kernel looks for applications here. A padding entry leads it on to ours.
APPS_START = 0x30000
APP_START = 0x40000
APP_HEADER_SIZE = 0x80
STORE_START = 0xC0000
STORE_SIZE = 0x14000
# Where the MDK dongle has its store. No UF2 bootloader shows or writes these pages.
RESERVED = range(0xEA000, 0xF4000)

# MDK dongles made before July 2023 drop every block of a UF2 file from here on.
UF2_END = 0xAD000

# The Tock application's RAM.
RAM_START = 0x20020000
RAM_END = 0x20040000
APP_RAM_SIZE = 112 * 1024

# The bare-metal image's stack, and the RAM that its static data and heap share.
BARE_METAL_STACK = range(0x20000000, 0x20020000)
BARE_METAL_RAM = range(0x20020000, 0x20040000)

# The vendor and product of the key, and of Nordic's bootloader.
USB_ID = (0x1915, 0x521F)


class Loader(Enum):
    """How an image gets onto a board."""

    PROBE = "tockloader, through the board's debug probe"
    DFU = "Nordic's USB bootloader"
    UF2 = "the UF2 bootloader's USB drive"


@dataclass(frozen=True)
class Board:
    name: str
    opensk_name: str
    loader: Loader
    # A pin is 32 times its port, plus its number. Under Tock, the kernel knows them.
    buttons: tuple[int, ...]
    leds: tuple[int, ...]

    @property
    def is_dongle(self) -> bool:
        return self.loader is not Loader.PROBE


BOARDS = (
    Board("nrf52840dk", "nrf52840dk_opensk", Loader.PROBE, (11, 12, 24, 25), (13, 14, 15, 16)),
    Board("nrf52840_dongle", "nrf52840_dongle_dfu", Loader.DFU, (32 + 6,), (6, 8, 32 + 9, 12)),
    Board("nrf52840_mdk", "nrf52840_mdk_dfu", Loader.UF2, (18,), (23, 22, 24)),
)
