"""The packages that `./package.sh` has built, for the tests that are marked `packaged`."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import REPOSITORY

DIST = Path(os.environ.get("PQSK_DIST", REPOSITORY / "dist")).absolute()
PATTERNS = {
    "npm": "*.tgz",
    "wheel": "*.whl",
    "tar": "*.tar.gz",
    "deb": "*.deb",
    "oci": "*.oci.tar",
    "firmware": "*.uf2",
}


def package(part):
    found = sorted(DIST.glob(PATTERNS[part]))
    if not found:
        pytest.skip(f"needs ./package.sh {part}")
    return found[-1]


def copy_examples(checkout):
    """Makes `checkout` hold what the examples need of a real one, and none of the source."""
    litter = shutil.ignore_patterns("node_modules", ".venv", "*.db")
    shutil.copytree(REPOSITORY / "examples", checkout / "examples", ignore=litter)
    (checkout / "dist").symlink_to(DIST)
    return checkout / "examples"


@pytest.fixture(scope="session")
def express_example(tmp_path_factory):
    """The example's folder, outside the checkout and with the npm package installed."""
    package("npm")
    folder = copy_examples(tmp_path_factory.mktemp("checkout")) / "express"
    run("npm", "install", cwd=folder)
    return folder


def run(*command, env=(), timeout=600, **options):
    """Runs a command that cannot import the kit from the checkout, and returns its output."""
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | dict(env)
    return subprocess.check_output(command, env=env, text=True, timeout=timeout, **options)
