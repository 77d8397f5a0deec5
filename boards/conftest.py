"""What the tests of the two firmwares share. Each has a `key` of its own."""

import shlex
import subprocess

import pytest
from fido2.ctap2 import Ctap2
from intelhex import IntelHex

from pqsk_deploy import cli


@pytest.fixture
def ctap(key):
    return Ctap2(key.device)


@pytest.fixture
def deploy(capfd):
    def deploy(*arguments, status=0):
        actual, output = cli.main(list(map(str, arguments))), capfd.readouterr()
        assert actual == status, output.err
        return output

    return deploy


@pytest.fixture
def flash_dk(deploy, tmp_path):
    """Runs the real tockloader on a file full of 0x55, and returns what that then holds."""

    def flash_dk(*options):
        [command] = deploy("flash", "--board", "nrf52840dk", "--dry-run", *options).out.splitlines()
        (chip := tmp_path / "chip").write_bytes(b"\x55" * 0x100000)
        arguments = shlex.split(command)
        arguments[arguments.index("--jlink")] = f"--flash-file={chip}"
        subprocess.run(arguments, check=True, capture_output=True)
        return chip.read_bytes()

    return flash_dk


@pytest.fixture
def flash_dongle(deploy, monkeypatch, tmp_path):
    """Flashes through a stand-in for nrfutil, and returns the image that it was given."""

    def flash_dongle(*options):
        (nrfutil := tmp_path / "nrfutil").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
        nrfutil.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        where = ["--board", "nrf52840_dongle", "--output", tmp_path, "--device", tmp_path / "port"]
        deploy("flash", *where, "--no-attestation", *options)
        generate, send = (tmp_path / "calls").read_text().splitlines()
        assert send.startswith("dfu usb-serial")
        assert send.endswith(f"--port={tmp_path}/port")
        return IntelHex(generate.split("--application=")[1].split()[0])

    return flash_dongle
