"""Finds and runs the programs that we depend on."""

import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import DeployError
from .layout import CRATE

Command = Sequence[str | Path]

_SOURCES = {
    "cargo": "install Rust with rustup",
    "rustc": "install Rust with rustup",
    "JLinkExe": "install SEGGER's J-Link software, or use --programmer openocd",
    "openocd": "install the package openocd",
    "nrfutil": "install Nordic's nRF Util, then run `nrfutil install nrf5sdk-tools`",
}


def say(message: str) -> None:
    """Reports progress. Standard output is kept for results."""
    print(message, file=sys.stderr, flush=True)


def require(*programs: str) -> None:
    """Names every one of `programs` that is not on the path."""
    missing = [f"{name} ({_SOURCES[name]})" for name in programs if not shutil.which(name)]
    if missing:
        raise DeployError(f"missing from the path: {'; '.join(missing)}")


def run(command: Command, env: Mapping[str, str] | None = None, cwd: Path = CRATE) -> None:
    """Runs `command` in a firmware's folder, with its output among the progress."""
    if subprocess.run(command, cwd=cwd, env=env, stdout=sys.stderr, check=False).returncode:
        raise DeployError(f"this command failed: {show(command)}")


def show(command: Command) -> str:
    return shlex.join(map(str, command))
