"""Starts Renode, and speaks to `Bridge.cs`. Renode runs only inside `resume` and `power_cycle`."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import tempfile
import time
from collections import Counter
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from ... import DeployError, tools
from ...layout import BARE_METAL_CRATE
from .. import CrashError

PACKAGE = "renode-cli=1.16.1"

_HERE = Path(__file__).parent
_OWN_COPY = BARE_METAL_CRATE / "target" / "renode"
_IS_WHOLE = _OWN_COPY / "installed"
_PATIENCE_SECONDS = 120
_MESSAGE = struct.Struct("<8Q")
_RESUME, _PEEK, _POKE, _INTERRUPT, _PIN, _STALL, _POWER_CYCLE, _CELL, _PROFILE = range(9)


class Kind(IntEnum):
    RESET = 0
    FRAME = 1
    READ = 2
    WRITE = 3
    PRICE = 4


class Message(NamedTuple):
    """Why the machine has stopped, and its counters since it was last reset."""

    kind: int
    address: int
    value: int
    frame: int
    instructions: int
    cycles: int
    cryptocell_blocks: int
    # The levels of the output pins, one bit each, at the latest frame.
    outputs: int


def is_available() -> bool:
    return bool(_installed() or shutil.which("micromamba"))


def find() -> Path:
    """Renode's program. If there is none, micromamba installs one beside the firmware."""
    if program := _installed():
        return program
    if not shutil.which("micromamba"):
        raise DeployError(f"Renode is missing. Put it on the path, or micromamba for {PACKAGE}")
    _OWN_COPY.parent.mkdir(exist_ok=True)
    with _OWN_COPY.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _installed():
            tools.say(f"Installing {PACKAGE} in {_OWN_COPY}")
            tools.run(["micromamba", "create", "-qyp", _OWN_COPY, "-c", "conda-forge", PACKAGE])
            _IS_WHOLE.touch()
    return _OWN_COPY / "bin" / "renode"


def _installed() -> Path | None:
    if program := shutil.which("renode"):
        return Path(program).resolve()
    return _OWN_COPY / "bin" / "renode" if _IS_WHOLE.exists() else None


class Renode:
    """One process, which takes seconds to start and serves any number of pluggings-in."""

    def __init__(self) -> None:
        program = find()
        self._commands = bytearray()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"{folder}/bridge")
            listener.listen()
            # Renode's scripts cannot quote every path that this folder may have.
            sources = "".join((_HERE / name).read_text() for name in ("CryptoCell.cs", "Bridge.cs"))
            Path(folder, "models.cs").write_text(_with_imports_first(sources))
            shutil.copy(_HERE / "nrf52840.repl", folder)
            script = (
                f"include @{folder}/models.cs",
                "mach create",
                f"machine LoadPlatformDescription @{folder}/nrf52840.repl",
                "logLevel 3",
                'emulation SetGlobalQuantum "0.01"',
                "emulation SetGlobalAdvanceImmediately true",
                f'bridge Connect "{folder}/bridge"',
                "machine Reset",
                "start",
            )
            self._process = subprocess.Popen(
                [program, "--console", "--disable-gui", "--plain", "-e", "; ".join(script)],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                env=_environment(program),
            )
            try:
                self._socket = self._accept(listener)
            except BaseException:
                self._end_process()
                raise
        self._socket.settimeout(_PATIENCE_SECONDS)
        self._answers = self._socket.makefile("rb")
        self._is_new = True
        self.latest = self._message()

    def resume(self, value: int, until_frame: int) -> Message:
        """Answers the latest message with `value`, and runs to the next."""
        self._command(_RESUME, value, until_frame)
        return self._message()

    def power_cycle(self, count: bool) -> Message:
        """Runs to a reset. After it, time follows the cycle model if `count` is set."""
        if self._is_new:
            # A machine that has yet to start takes no request for a reset. This one sleeps.
            self._is_new = False
            self.write(0, struct.pack("<II2H", 0x20001000, 9, 0xBF30, 0xE7FD))
            self.resume(0, 0)
        self._command(_POWER_CYCLE, count, 0)
        return self._message()

    def read(self, address: int, size: int) -> bytes:
        self._command(_PEEK, address, size)
        return self._receive(size)

    def write(self, address: int, data: bytes) -> None:
        self._command(_POKE, address, len(data))
        self._commands += data

    def set_interrupt(self, is_raised: bool) -> None:
        self._command(_INTERRUPT, is_raised, 0)

    def set_pin(self, pin: int, is_high: bool) -> None:
        self._command(_PIN, pin, is_high)

    def stall(self, cycles: int) -> None:
        self._command(_STALL, cycles, 0)

    def set_cryptocell(self, health: int, cycles_a_block: int) -> None:
        self._command(_CELL, health, cycles_a_block)

    def profile(self) -> Counter[int]:
        """Cycles since the reset, by the address of each basic block."""
        self._command(_PROFILE, 0, 0)
        (count,) = struct.unpack("<Q", self._receive(8))
        spent: Counter[int] = Counter()
        for address, cycles in struct.iter_unpack("<QQ", self._receive(16 * count)):
            spent[address] += cycles
        return spent

    def close(self) -> None:
        self._answers.close()
        self._socket.close()
        self._end_process()

    def _accept(self, listener: socket.socket) -> socket.socket:
        listener.settimeout(0.5)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        # After an error in its script, Renode waits at its prompt.
        while self._process.poll() is None and "rror" not in self._output():
            try:
                return listener.accept()[0]
            except TimeoutError:
                if time.monotonic() > deadline:
                    break
        raise DeployError(f"Renode did not start. We use {PACKAGE}. It said:\n{self._output()}")

    def _command(self, command: int, a: int, b: int) -> None:
        self._commands += struct.pack("<III", command, a, b)

    def _message(self) -> Message:
        self.latest = Message(*_MESSAGE.unpack(self._receive(_MESSAGE.size)))
        return self.latest

    def _receive(self, size: int) -> bytes:
        try:
            self._socket.sendall(self._commands)
            self._commands.clear()
            if len(data := self._answers.read(size)) == size:
                return data
        except OSError:
            pass
        raise CrashError(
            f"Renode has stopped, as it does if the stack overflows. It said:\n{self._output()}"
        )

    def _output(self) -> str:
        return os.pread(self._log.fileno(), 8192, 0).decode(errors="replace")

    def _end_process(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.close()


def _with_imports_first(sources: str) -> str:
    """Makes several C# files one, since each start of the compiler takes seconds."""
    lines = sources.splitlines(keepends=True)
    imports = sorted({line for line in lines if line.startswith("using ")})
    return "".join(imports + [line for line in lines if line not in imports])


def _environment(program: Path) -> dict[str, str]:
    """conda-forge's Renode needs what activating its environment would set."""
    prefix = program.parent.parent
    if not (prefix / "conda-meta").is_dir():
        return dict(os.environ)
    return os.environ | {
        "CONDA_PREFIX": str(prefix),
        "DOTNET_ROOT": str(prefix / "lib" / "dotnet"),
        "LD_LIBRARY_PATH": str(prefix / "lib"),
    }
