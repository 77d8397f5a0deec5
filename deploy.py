#!/usr/bin/env python3
"""Builds, emulates and flashes the firmware. Try `./deploy.py --help`, or see docs/firmware.md.

If this Python lacks a package that the tool needs, the tool gets an environment of its own.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
TOOL = ROOT / "boards" / "deploy"
ENVIRONMENT = TOOL / "target" / "venv"
MODULES = (
    "capstone",
    "cryptography",
    "elftools",
    "fido2",
    "intelhex",
    "tockloader",
    "unicorn",
    "webencodings",
)


def restart_in_own_environment() -> None:
    requirements = TOOL / "requirements.txt"
    python, installed = ENVIRONMENT / "bin" / "python", ENVIRONMENT / requirements.name
    if not installed.exists() or installed.read_bytes() != requirements.read_bytes():
        print(f"Installing Python packages in {ENVIRONMENT}", file=sys.stderr)
        if subprocess.call([sys.executable, "-m", "venv", ENVIRONMENT], stdout=sys.stderr):
            sys.exit("error: Python's venv module failed. On Debian, install python3-venv")
        if subprocess.call([python, "-m", "pip", "install", "-qr", requirements]):
            sys.exit(f"error: pip could not install {requirements}")
        installed.write_bytes(requirements.read_bytes())
    os.execv(python, [str(python), __file__, *sys.argv[1:]])


def has_packages() -> bool:
    if not all(map(importlib.util.find_spec, MODULES)):
        return False
    # Older releases of these two lack ML-DSA.
    from fido2 import cose

    return hasattr(cose, "MLDSA44") and bool(
        importlib.util.find_spec("cryptography.hazmat.primitives.asymmetric.mldsa")
    )


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("error: deploy.py needs Python 3.11 or later")
    if not has_packages():
        if Path(sys.prefix) == ENVIRONMENT:
            sys.exit(f"error: {ENVIRONMENT} is damaged. Delete it and try again")
        restart_in_own_environment()
    sys.path[:0] = [str(TOOL), str(ROOT / "test_ceremonies" / "src")]
    from pqsk_deploy.cli import main

    sys.exit(main())
