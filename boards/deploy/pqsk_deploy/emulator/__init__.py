"""Runs the firmware's image on an emulated board.

The Tock application runs on Unicorn, under a model of the kernel, and the bare-metal image runs
in Renode. They share the flash, the cycle model, the socket and the bench.
"""

from .. import DeployError

# Fills RAM at the start, so that its use can be seen.
PAINT = b"\xa5"


class CrashError(DeployError):
    """The firmware stopped, faulted, broke a rule of the flash, or would panic the kernel."""


class PowerCutError(Exception):
    """The power failed where `Flash.cut_after` asked."""
