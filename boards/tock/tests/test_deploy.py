"""`deploy.py` as a user runs it, on stand-ins for the loaders."""

import socket
import stat
import struct
import sys
from contextlib import closing
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from fido2.ctap2 import Ctap2

from pqsk import open_socket
from pqsk.testing import Key
from pqsk_deploy import DeployError, build, tbf
from pqsk_deploy.account import Account
from pqsk_deploy.attestation import Attestation
from pqsk_deploy.image import Image
from pqsk_deploy.layout import APP_START, CRATE, STORE_START

DEPLOY = [sys.executable, str(CRATE.parent.parent / "deploy.py")]
KERNEL = struct.pack("<II", 0x20001000, 0x1101).ljust(0x400, b"K")

TOCK = ("--runtime", "tock")


@pytest.fixture
def kernel(tmp_path):
    (file := tmp_path / "kernel.bin").write_bytes(KERNEL)
    return file


@pytest.fixture
def emulator(application):
    with Key(*TOCK, "--image", str(build.TBF), command=[*DEPLOY, "emulate"]) as key:
        yield key


def assert_bootable(flash, application):
    """Walks the list of applications, as the kernel does."""
    _, header_size, size = struct.unpack_from("<HHI", flash, 0x30000)
    assert (header_size, 0x30000 + size) == (16, APP_START)
    assert flash[APP_START:].startswith(application.image)


@pytest.mark.parametrize("board", ["nrf52840dk", "nrf52840_dongle"])
def test_nordics_boards_have_an_image(deploy, board):
    assert Path(deploy("build", *TOCK, "--board", board).out.strip()).stat().st_size > 0x40000


def test_tockloader_leaves_the_kernel_and_the_store_alone(application, flash_dk):
    flash = flash_dk(*TOCK)
    assert_bootable(flash, application)
    assert set(flash[:0x30000] + flash[STORE_START:]) == {0x55}


def test_dfu_sends_the_kernel_and_fills_flash_up_to_the_store(application, flash_dongle, kernel):
    records = flash_dongle(*TOCK, "--kernel", kernel)
    assert records.segments() == [(0x1000, STORE_START)]
    flash = records.tobinstr(start=0)
    assert flash[0x1000:].startswith(KERNEL)
    assert_bootable(flash, application)


def test_the_mdk_dongle_is_refused(deploy, kernel, tmp_path):
    options = ["--board", "nrf52840_mdk", "--kernel", kernel, "--output", tmp_path]
    assert "does not fit the MDK dongle" in deploy("build", *TOCK, *options, status=1).err


@pytest.mark.parametrize(("start", "size"), [(0, 4), (0x1000, STORE_START - 0x1000 + 1)])
def test_no_image_reaches_a_bootloader_or_the_store(start, size):
    with pytest.raises(DeployError, match="would overwrite"):
        Image(start, bytes(size))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("kernel.elf", b"\x7fELF" + bytes(4096), "not a kernel's raw binary"),
        ("empty.bin", b"", "not a kernel's raw binary"),
        ("big.bin", KERNEL + bytes(0x30000), "larger than"),
        ("nrf52840_dongle_dfu.bin", KERNEL, "is for nrf52840_dongle"),
    ],
    ids=["elf", "empty", "big", "other board"],
)
def test_a_wrong_kernel_is_named(deploy, tmp_path, name, content, message):
    (file := tmp_path / name).write_bytes(content)
    assert (
        message in deploy("build", *TOCK, "--board", "nrf52840_mdk", "--kernel", file, status=1).err
    )


def test_every_missing_tool_is_named_before_anything_is_built(deploy, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    errors = deploy("flash", *TOCK, "--board", "nrf52840dk", status=1).err
    assert all(tool in errors for tool in ("cargo", "rustc", "JLinkExe"))
    assert "Building" not in errors


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda image: image[:20] + b"\xff" + image[21:], "damaged"),
        (lambda image: image[:-1], "header says"),
        (lambda image: image[:10], "incomplete"),
    ],
)
def test_a_damaged_application_is_refused(application, damage, message):
    with pytest.raises(DeployError, match=message):
        tbf.Application.parse(damage(application.image))


def test_the_emulator_serves_several_clients_and_keeps_its_flash(deploy, emulator):
    assert stat.S_IMODE(emulator.socket.stat().st_mode) == 0o600
    account = Account(Ctap2(emulator.device), "sdmss-128")
    with socket.socket(socket.AF_UNIX) as idle, closing(open_socket(emulator.socket)) as other:
        idle.connect(str(emulator.socket))
        idle.sendall(b"half a report")
        assert account.sign_in(Ctap2(other)) == "shallow"
    elsewhere = ["--store", emulator.store.parent / "other", "--socket", emulator.socket]
    assert "another key is listening" in deploy("emulate", *TOCK, *elsewhere, status=1).err
    emulator.replug()
    assert account.accept(account.sign(Ctap2(emulator.device))).leaf == 1


def test_a_batch_key_is_provisioned_and_the_board_checked(deploy, emulator, tmp_path):
    batch, key_file, certificate_file = Attestation.generate(), tmp_path / "k", tmp_path / "c"
    key_file.write_bytes(batch.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    certificate_file.write_bytes(Attestation.generate().certificate.public_bytes(Encoding.PEM))
    provision = ["provision", "--socket", emulator.socket, "--attestation", key_file]
    assert "does not certify" in deploy(*provision, certificate_file, status=1).err
    certificate_file.write_bytes(batch.certificate.public_bytes(Encoding.DER))
    assert "Installed" in deploy(*provision, certificate_file).out
    assert "keeps" in deploy(*provision, certificate_file).out
    report = deploy("check", "--socket", emulator.socket).out
    assert "sdmss-128: deep sign-in" in report
    assert report.endswith("Every signature verified.\n")
