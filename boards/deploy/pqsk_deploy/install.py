"""Puts an image on a board, by the board's own loader."""

import errno
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from serial.tools.list_ports import comports

from . import DeployError, tools
from .image import Image
from .layout import USB_ID, Board, Loader

PROGRAMMERS = {"jlink": "JLinkExe", "openocd": "openocd"}

_DRIVES = ("media/*", "media/*/*", "run/media/*/*", "Volumes/*")
_UF2_INFO = "INFO_UF2.TXT"


@dataclass(frozen=True)
class Installer:
    """`device` is the bootloader's serial port or drive. Without it, one is looked for."""

    board: Board
    programmer: str
    device: Path | None
    dry_run: bool

    def check_tools(self, *others: str) -> None:
        needed = {Loader.PROBE: [PROGRAMMERS[self.programmer]], Loader.DFU: ["nrfutil"]}
        try:
            tools.require(*others, *needed.get(self.board.loader, []))
        except DeployError as error:
            if not self.dry_run:
                raise
            tools.say(f"warning: {error}")

    def install(self, image: Image, file: Path) -> None:
        verb = "Would write" if self.dry_run else "Writing"
        tools.say(f"{verb} {image} by {self.board.loader.value}. The store is not touched")
        match self.board.loader:
            case Loader.PROBE:
                tockloader = [sys.executable, "-m", "tockloader.main", "flash", "--board=nrf52dk"]
                (raw := file.with_suffix(".bin")).write_bytes(image.to_bin())
                self._run([*tockloader, f"--{self.programmer}", f"--address={image.first:#x}", raw])
            case Loader.DFU:
                port, package = self._find_port(), file.with_suffix(".zip")
                target = ["--hw-version=52", "--sd-req=0", "--application-version=1"]
                self._run(["nrfutil", "pkg", "generate", *target, f"--application={file}", package])
                self._run(
                    ["nrfutil", "dfu", "usb-serial", f"--package={package}", f"--port={port}"]
                )
            case Loader.UF2:
                self._copy(file, self._find_drive())

    def _run(self, command: tools.Command) -> None:
        if self.dry_run:
            print(tools.show(command))
        else:
            tools.run(command)

    def _copy(self, file: Path, drive: Path) -> None:
        if self.dry_run:
            print(tools.show(["cp", file, drive]))
            return
        if not (drive / _UF2_INFO).is_file():
            raise DeployError(f"{drive} is not a UF2 bootloader's drive: it has no {_UF2_INFO}")
        content, copy = file.read_bytes(), (drive / file.name).open("wb")
        try:
            with copy:
                copy.write(content)
                copy.flush()
                os.fsync(copy.fileno())
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise
            tools.say(f"The drive has gone ({error.strerror}), as it does after the last block")

    def _find_port(self) -> Path:
        if self.device or self.dry_run:
            return self.device or Path("PORT")
        ports = [Path(port.device) for port in comports() if (port.vid, port.pid) == USB_ID]
        return _only(ports, "press its sideways reset button, so that the red LED pulses")

    def _find_drive(self) -> Path:
        if self.device or self.dry_run:
            return self.device or Path("DRIVE")
        infos = [info for drive in _DRIVES for info in Path("/").glob(f"{drive}/{_UF2_INFO}")]
        # Other makers' boards show such a drive too.
        drives = [info.parent for info in infos if b"mdk" in info.read_bytes().lower()]
        return _only(drives, "hold its button while you plug it in, and mount its drive")


def _only(found: list[Path], advice: str) -> Path:
    if not found:
        raise DeployError(f"no dongle is in its bootloader: {advice}. --device names one")
    if len(found) > 1:
        raise DeployError(f"choose one of {', '.join(map(str, found))} with --device")
    return found[0]
