"""Finds the key: a board on USB, or an emulator's socket."""

import time
from collections.abc import Sequence
from pathlib import Path

from fido2.hid import CtapHidDevice, list_descriptors, open_connection
from fido2.hid.base import HidDescriptor

from pqsk import open_socket

from . import DeployError
from .layout import USB_ID


def plugged_in() -> list[HidDescriptor]:
    """Other makers' keys are left alone."""
    return [found for found in list_descriptors() if (found.vid, found.pid) == USB_ID]


def open_key(
    socket: Path | None, patience: float = 0, others: Sequence[HidDescriptor] = ()
) -> CtapHidDevice:
    """Waits up to `patience` seconds for a board to appear that is not among `others`."""
    if socket:
        return open_socket(socket)
    deadline = time.monotonic() + patience
    while not (found := [key for key in plugged_in() if key not in others]):
        if time.monotonic() >= deadline:
            raise DeployError(
                "no key is on USB. Plug it in again (the DK by its port marked nRF USB), and "
                "check that you may open /dev/hidraw*. If its LEDs flicker or are all on, see "
                '"The LEDs" in docs/firmware.md'
            )
        time.sleep(0.5)
    if len(found) > 1:
        raise DeployError(f"{len(found)} keys are on USB. Unplug all but one")
    return CtapHidDevice(found[0], open_connection(found[0]))
