"""sd-MSS for python-fido2. Importing the package teaches `fido2.cose` the suites."""

from . import channel, cose, tickets
from ._params import SUITES, Params, Suite
from ._record import Position, Record
from ._signature import Reason, Tier, VerificationError
from ._verifier import Verified, verify
from .transport import open_socket

__all__ = [
    "SUITES",
    "Params",
    "Position",
    "Reason",
    "Record",
    "Suite",
    "Tier",
    "VerificationError",
    "Verified",
    "channel",
    "cose",
    "open_socket",
    "tickets",
    "verify",
]
