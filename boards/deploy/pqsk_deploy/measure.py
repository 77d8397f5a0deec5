"""The figures in the firmware's docs: whole CTAP commands, in modelled time, and their RAM."""

import re
import tempfile
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import mean
from typing import Any

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from fido2.ctap2 import Ctap2

from pqsk import SUITES, channel

from . import bare_metal, build, strain
from .account import ALGORITHMS, Account, offered
from .attestation import Attestation
from .check import ChainSteps
from .emulator.bench import Bench, BenchKey, Cost, RenodeKey
from .emulator.cycles import HERTZ
from .emulator.renode.chip import CryptoCell
from .emulator.renode.link import Renode
from .image import Image
from .layout import (
    APP_RAM_SIZE,
    APP_START,
    BARE_METAL_RAM,
    BARE_METAL_STACK,
    RAM_START,
    STORE_START,
    UF2_END,
)
from .tbf import Application

# ML-DSA signs by rejection sampling, so one run says little.
_RANDOMISED_RUNS = 8
_NEIGHBOURS = 20
# How long a person takes to touch, in seconds.
TOUCH_AFTER = 1.0
# Nordic does not say how long the CryptoCell takes. These are guesses, for a whole chain step.
_CRYPTOCELL_STEP_CYCLES = (200, 400)
# Two computations of 8 + 128 leaves, each of 35 chains with a PRF call and 15 steps.
PURE_STEPS = 2 * (8 + 128) * 35 * 16

PARTS = (*ALGORITHMS, "channel", "idle", "ram", "cryptocell")

_HEADINGS = f"{'':<46}{'ms':>8}{'instructions':>14}{'flash words':>13}{'stack':>8}"

Row = tuple[str, list[Cost]]


def report(application: Application, parts: Sequence[str], profile: bool) -> None:
    symbols = _symbols(build.ELF) if profile else []
    algorithms = [part for part in parts if part in ALGORITHMS]
    if algorithms:
        print("Modelled at 64 MHz without wait states: with flash writes, without USB.")
        print(_HEADINGS)
    with tempfile.TemporaryDirectory() as folder:
        for algorithm in algorithms:
            with BenchKey(application, Path(folder, algorithm)) as key:
                for what, costs in timings(key, algorithm):
                    _print_row(f"{algorithm}: {what}", costs, symbols)
                    if (algorithm, what) == ("sdmss-128-pure", "register, cold"):
                        print(f"    {costs[0].cycles / PURE_STEPS:.0f} cycles a chain step, all in")
        if "channel" in parts:
            with BenchKey(application, Path(folder, "channel")) as key:
                _print_handshakes(key)
        if "idle" in parts:
            with BenchKey(application, Path(folder, "idle")) as key:
                _print_idling(key)
        if "ram" in parts:
            with BenchKey(application, Path(folder, "ram")) as key:
                stack_size = key.kernel.process.stack_top - RAM_START
                _print_memory(key, stack_size, APP_RAM_SIZE - stack_size)
    print(f"Flash: {application.code_size} of {STORE_START - APP_START} bytes")


def report_bare_metal(image: Image, parts: Sequence[str], profile: bool) -> None:
    symbols = _symbols(bare_metal.ELF) if profile else []
    print("Modelled at 64 MHz without wait states, with flash writes. `ms` is all the computing.")
    print(f"`touch` is from a touch after {TOUCH_AFTER:.0f} s to the answer's last byte, with USB.")
    print(f"{_HEADINGS}{'touch':>8}")
    with tempfile.TemporaryDirectory() as folder, closing(Renode()) as renode:

        def new_key(cryptocell: CryptoCell = CryptoCell.ABSENT, cycles: int = 0) -> RenodeKey:
            return RenodeKey(renode, image, Path(tempfile.mkdtemp(dir=folder)), cryptocell, cycles)

        def print_rows(algorithm: str, rows: int | None, cell: CryptoCell, cycles: int) -> None:
            with new_key(cell, cycles) as key:
                at_once = list(islice(timings(key, algorithm), rows))
            with new_key(cell, cycles) as key:
                key.touch_after = TOUCH_AFTER
                later = timings(key, algorithm)
                for (what, costs), (_, waited) in zip(at_once, later, strict=False):
                    touch = mean(cost.after_touch_ms or 0 for cost in waited)
                    _print_row(f"{algorithm}: {what}", costs, symbols, f"{touch:>8.0f}")

        for algorithm in (part for part in parts if part in ALGORITHMS):
            print_rows(algorithm, None, CryptoCell.ABSENT, 0)
        if "cryptocell" in parts:
            with new_key(CryptoCell.WORKING) as key:
                steps = ChainSteps.ask(key.replug(count=True).device)
            assert steps is not None
            driver = round(steps.cryptocell_ns * HERTZ / 1e9)
            for total in _CRYPTOCELL_STEP_CYCLES:
                step = max(total, driver)
                print(f"If a step took {step} cycles on the CryptoCell, {driver} of them ours:")
                for algorithm in ("sdmss-128", "sdmss-128-pure"):
                    print_rows(algorithm, 2, CryptoCell.WORKING, step - driver)
        if "channel" in parts:
            with new_key() as key:
                _print_handshakes(key)
        if "idle" in parts:
            with new_key() as key:
                _print_idling(key)
        if "ram" in parts:
            with new_key() as key:
                _print_memory(key, len(BARE_METAL_STACK), len(BARE_METAL_RAM))
    print(f"Flash: {len(image.content)} of {UF2_END - image.start} bytes")


def _print_handshakes(key: Bench[Any]) -> None:
    """Both steps together. The host answers at once, so the key has no time to idle."""
    fingerprints: list[str] = []
    for what, skipped in (("First pairing", 0), ("Handshake", 0), ("With a new batch", 30)):
        key.replug()
        for _ in range(skipped):
            channel.connect(key.device, fingerprints)
        device = key.replug(count=True).device
        started = key.kernel.cycles
        opened = channel.connect(device, fingerprints) if fingerprints else channel.pair(device)
        fingerprints = [opened.fingerprint]
        print(f"{what}: {1000 * (key.kernel.cycles - started) / HERTZ:.0f} ms")


def _print_idling(key: Bench[Any]) -> None:
    key.replug(count=True)
    started = key.kernel.cycles
    longest = key.idle()
    print(f"Starting: {1000 * started / HERTZ:.0f} ms")
    print(f"Filling the pool: {1000 * (key.kernel.cycles - started) / HERTZ:.0f} ms")
    if longest is not None:
        print(f"Longest slice of that, in which USB waits: {1000 * longest / HERTZ:.0f} ms")


def _print_memory(key: Bench[Any], stack_size: int, heap_size: int) -> None:
    stack, heap = strain.worst_memory(key)
    print(f"Worst stack: {stack} of {stack_size} bytes")
    print(f"Worst heap and statics: {heap} of {heap_size} bytes")
    print(f"Never used: {stack_size + heap_size - stack - heap} of {stack_size + heap_size} bytes")


def timings(key: Bench[Any], algorithm: str, runs: int = _RANDOMISED_RUNS) -> Iterator[Row]:
    """Measures a new key that has an attestation key, which makes registering dearer.

    Cold means just plugged in, with caches in flash. Warm means that the key idled first.
    """
    if algorithm not in offered(ctap := Ctap2(key.device)):
        return
    Attestation.generate().install(ctap)

    def cold() -> Ctap2:
        return key.replug(count=True)

    def sign_in(ctap: Ctap2, tier: str | None) -> Cost:
        if (actual := account.sign_in(ctap)) != tier:
            raise ValueError(f"expected the {tier} tier, and got {actual}")
        return key.cost

    account = Account(cold(), algorithm)
    yield "register, cold", [key.cost]
    if algorithm not in SUITES:
        count = 1 if algorithm == "ES256" else runs
        yield "sign in, cold", [sign_in(cold(), None) for _ in range(count)]
        return

    params = SUITES[algorithm].params
    yield "shallow sign-in, cold", [sign_in(ctap := cold(), "shallow")]
    key.idle()
    yield "shallow sign-in, warm", [sign_in(ctap, "shallow")]
    account.lose(key.replug(), params.shallow_leaves)
    yield "deep sign-in, cold", [sign_in(cold(), "deep")]
    if params.backup and algorithm != "sdmss-128":
        account.lose(key.replug(), params.shallow_leaves + params.deep_leaves)
        yield "backup sign-in", [sign_in(cold(), "backup")]
    if algorithm == "sdmss-128":
        account.lose(key.replug(), params.shallow_leaves + params.deep_leaves)
        ctap, costs = cold(), []
        for _ in range(runs - 1):
            account.lose(ctap, 1)
            costs.append(key.cost)
        yield "backup sign-in", [*costs, sign_in(ctap, "backup")]
        key.idle()
        Account(ctap, algorithm)
        yield "register, from the pool", [key.cost]
        ctap = key.replug()
        for _ in range(_NEIGHBOURS):
            Account(ctap, algorithm)
        yield f"shallow, cold, {_NEIGHBOURS} more credentials", [sign_in(cold(), "shallow")]


def _print_row(
    what: str, costs: list[Cost], symbols: list[tuple[int, str]], more: str = ""
) -> None:
    milliseconds = mean(cost.milliseconds for cost in costs)
    instructions = mean(cost.instructions for cost in costs)
    words, stack = costs[-1].words_written, max(cost.stack for cost in costs)
    print(
        f"{what:<46}{milliseconds:>8.1f}{instructions:>14.0f}{words:>13}{stack:>8}{more}",
        flush=True,
    )
    if symbols:
        functions: Counter[str] = Counter()
        for address, cycles in costs[-1].profile.items():
            functions[symbols[bisect_right(symbols, (address, "~")) - 1][1]] += cycles
        for name, cycles in functions.most_common(8):
            print(f"{cycles / costs[-1].cycles:>10.1%}  {name[-88:]}")


def _symbols(elf: Path) -> list[tuple[int, str]]:
    with elf.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        assert isinstance(table, SymbolTableSection)
        functions = (s for s in table.iter_symbols() if s["st_info"]["type"] == "STT_FUNC")
        return sorted((symbol["st_value"] & ~1, _readable(symbol.name)) for symbol in functions)


def _readable(symbol: str) -> str:
    """Rust's mangled names, roughly undone."""
    names, rest = [], symbol.removeprefix("_ZN")
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        names.append(re.sub(r"\$\w+\$", " ", rest[length.end() : end]).replace("..", "::"))
        rest = rest[end:]
    # The last name is a hash.
    return "::".join(names[:-1]) or symbol
