"""Shows a key's socket to chosen programs as a USB device, with no help from the kernel.

Programs find keys through udev, which reads /sys. umockdev's preload points that at a folder of
ours. Our own preload, hidraw.c, connects the device's node to a relay, and the relay to the key.
"""

import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from ._tools import find_tool

_REPORT_SIZE = 64
_NAME = "pqsk software key"
_VENDOR, _PRODUCT = 0x1209, 0x0001  # pid.codes keeps this pair for testing.
_DESCRIPTOR = bytes.fromhex(
    "06d0f1 0901 a101"  # The FIDO usage page, and a CTAPHID collection of:
    "0920 1500 26ff00 7508 9540 8102"  # 64 bytes in,
    "0921 1500 26ff00 7508 9540 9102"  # 64 bytes out.
    "c0"
)


class Hidraw:
    """The key at `key_socket`, as the only USB device of programs run in `environment()`.

    :raises MissingTool: Without umockdev or a C compiler.
    :ivar path: The device's node, as those programs see it.
    :ivar key_socket: Set it to put another key in the port, for programs that open it afterwards.
    """

    path = "/dev/hidraw0"

    def __init__(self, key_socket: str | os.PathLike[str]) -> None:
        find_tool("umockdev-wrapper", package="umockdev")
        self.key_socket = key_socket
        with ExitStack() as stack:
            self._folder = Path(tempfile.mkdtemp(prefix="pqsk-hidraw-"))
            stack.callback(shutil.rmtree, self._folder, ignore_errors=True)
            _compile_preload(self._folder / "hidraw.so")
            _describe_device(self._folder)

            listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            listener.bind(str(self._folder / "relay"))
            listener.listen()
            # Closing one end makes the other readable for good, which wakes every thread.
            self._closed, closer = socket.socketpair()
            stack.enter_context(self._closed)
            acceptor = threading.Thread(target=self._accept, args=[listener], daemon=True)
            acceptor.start()
            stack.callback(acceptor.join)
            stack.enter_context(closer)
            self._resources = stack.pop_all()

    def environment(self) -> dict[str, str]:
        """This process's environment, and what a child needs in order to see the device."""
        preloads = [self._folder / "hidraw.so", "libumockdev-preload.so.0", os.getenv("LD_PRELOAD")]
        return {
            **os.environ,
            "LD_PRELOAD": ":".join(str(preload) for preload in preloads if preload),
            "UMOCKDEV_DIR": str(self._folder),
            "PQSK_HIDRAW": str(self._folder / "relay"),
        }

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _accept(self, listener: socket.socket) -> None:
        relays = []
        while self._readable(listener):
            program, _ = listener.accept()
            relays.append(threading.Thread(target=self._relay, args=[program], daemon=True))
            relays[-1].start()
        for relay in relays:
            relay.join()

    def _relay(self, program: socket.socket) -> None:
        """Carries reports both ways until the program closes the node or the key is unplugged."""
        with program, socket.socket(socket.AF_UNIX) as key, suppress(OSError):
            key.connect(os.fspath(self.key_socket))
            while ready := self._readable(program, key):
                if program in ready:
                    # A write to hidraw starts with a report ID, which CTAPHID does not use.
                    if not (report := program.recv(1 + _REPORT_SIZE)):
                        return
                    key.sendall(report[1:].ljust(_REPORT_SIZE, b"\0"))
                if key in ready:
                    if not (report := key.recv(_REPORT_SIZE, socket.MSG_WAITALL)):
                        return
                    program.send(report)

    def _readable(self, *sockets: socket.socket) -> list[socket.socket]:
        """Waits for any of `sockets`. Empty once the device is closed."""
        ready, _, _ = select.select([*sockets, self._closed], [], [])
        return [] if self._closed in ready else ready


def _compile_preload(library: Path) -> None:
    constants = {
        "NAME": f'"{_NAME}"',
        "VENDOR": _VENDOR,
        "PRODUCT": _PRODUCT,
        "DESCRIPTOR": ",".join(map(str, _DESCRIPTOR)),
    }
    compiler = find_tool("cc", package="gcc")
    source = Path(__file__).with_name("hidraw.c")
    defines = [f"-D{name}={value}" for name, value in constants.items()]
    subprocess.run([compiler, "-shared", "-fPIC", *defines, "-o", library, source], check=True)


def _describe_device(root: Path) -> None:
    """Lays out under `root` what Linux shows of a USB key: a device, its HID function, a node."""

    def add(device: Path, subsystem: str, **uevent: str) -> None:
        index = root / "sys" / subsystem / ("devices" if subsystem.startswith("bus/") else "")
        for folder in device, index:
            folder.mkdir(parents=True)
        (device / "uevent").write_text("".join(f"{key}={value}\n" for key, value in uevent.items()))
        _link(device / "subsystem", root / "sys" / subsystem)
        _link(index / device.name, device)

    usb = root / "sys/devices/usb1/1-1"
    add(usb, "bus/usb", DEVTYPE="usb_device")
    (usb / "manufacturer").write_text("pqsk\n")
    (usb / "product").write_text("software key\n")

    hid = usb / f"0003:{_VENDOR:04X}:{_PRODUCT:04X}.0001"
    add(hid, "bus/hid", HID_ID=f"0003:{_VENDOR:08X}:{_PRODUCT:08X}", HID_NAME=_NAME, HID_UNIQ="")
    (hid / "report_descriptor").write_bytes(_DESCRIPTOR)

    node = hid / "hidraw/hidraw0"
    add(node, "class/hidraw", DEVNAME=Hidraw.path)
    _link(node / "device", hid)
    (root / "dev").mkdir()
    (root / "dev/hidraw0").touch()


def _link(link: Path, target: Path) -> None:
    link.symlink_to(os.path.relpath(target, link.parent))
