"""Checks a real board, and times it: registrations and sign-ins that leave nothing pinned."""

import struct
import time
from dataclasses import dataclass
from typing import Self

from cryptography.exceptions import InvalidSignature
from fido2.ctap import STATUS, CtapDevice, CtapError
from fido2.ctap2 import Ctap2

from pqsk import SUITES

from . import DeployError, tools
from .account import Account

_SUITE = "sdmss-128"
_REPORT_COMMAND, _REPORT_VERSION = 0x68, 1
_ENGINES = (
    "the CryptoCell",
    "software, as no CryptoCell was found",
    "software, as the CryptoCell hung or gave a wrong answer",
)


@dataclass(frozen=True)
class ChainSteps:
    """What takes them on a board, and the nanoseconds for one, by the board's own clock."""

    engine: str
    software_ns: int
    cryptocell_ns: int

    @classmethod
    def ask(cls, device: CtapDevice) -> Self | None:
        """None from a key without the command, such as the Tock image."""
        try:
            answer = device.call(_REPORT_COMMAND)
        except CtapError:
            return None
        if answer[0] > _REPORT_VERSION:
            raise DeployError("the key's firmware is newer than this deploy.py: upgrade it")
        state, software, cryptocell = struct.unpack_from(">xBII", answer)
        return cls(_ENGINES[state], software, cryptocell)


class Stopwatch:
    """Times a command from the touch to the end of its answer, so with USB and without you."""

    def __init__(self) -> None:
        self._touched = time.perf_counter()

    def on_keepalive(self, status: int) -> None:
        if status == STATUS.UPNEEDED:
            tools.say("Touch the key")
        self._touched = time.perf_counter()

    def report(self, what: str, ended: float) -> None:
        print(f"{what:<34}{1000 * (ended - self._touched):>7.0f} ms", flush=True)


def check(ctap: Ctap2) -> None:
    """Raises unless every signature verifies and has the expected tier."""
    losses = SUITES[_SUITE].params.shallow_leaves
    tools.say(f"This takes {losses + 7} touches. Times run from the touch, and include USB")
    try:
        account = _register(ctap, _SUITE)
        _sign_in(ctap, account, f"{_SUITE}: shallow sign-in", "shallow")
        account.lose(ctap, losses, on_keepalive=Stopwatch().on_keepalive)
        _sign_in(ctap, account, f"{_SUITE}: deep sign-in", "deep")
        # ML-DSA needs the deepest stack, as a backup signature does.
        for algorithm in ("ES256", "ML-DSA-44"):
            _sign_in(ctap, _register(ctap, algorithm), f"{algorithm}: sign-in", None)
    except InvalidSignature:
        raise DeployError("the key gave a signature that does not verify") from None
    except ValueError as error:
        raise DeployError(f"the key gave a bad answer: {error}") from None
    # Last, so that it shows a CryptoCell that failed on the way.
    _print_chain_steps(ChainSteps.ask(ctap.device))
    print("Every signature verified.")


def _print_chain_steps(steps: ChainSteps | None) -> None:
    if steps is None:
        print("Chain steps are taken by software: this firmware has no CryptoCell driver.")
        return
    print(f"Chain steps are taken by {steps.engine}.")
    for what, ns in (
        ("in software", steps.software_ns),
        ("on the CryptoCell", steps.cryptocell_ns),
    ):
        if ns:
            print(f"{f'One step {what}':<34}{ns / 1000:>7.1f} us")


def _register(ctap: Ctap2, algorithm: str) -> Account:
    watch = Stopwatch()
    account = Account(ctap, algorithm, on_keepalive=watch.on_keepalive)
    # A key that has idled for two seconds has such a credential ready.
    source = " (pool)" if algorithm == _SUITE else ""
    watch.report(f"{algorithm}: registration{source}", time.perf_counter())
    return account


def _sign_in(ctap: Ctap2, account: Account, what: str, tier: str | None) -> None:
    watch = Stopwatch()
    answer = account.sign(ctap, on_keepalive=watch.on_keepalive)
    ended = time.perf_counter()
    verified = account.accept(answer)
    if verified and verified.tier.value != tier:
        raise ValueError(f"a {verified.tier.value} signature in place of a {tier} one")
    watch.report(what, ended)
