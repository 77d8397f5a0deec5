"""`deploy.py` as a user runs it, on stand-ins for the loaders and for USB."""

import errno
import io
import os
import struct
import sys
from pathlib import Path

import pytest
from fido2.hid.base import HidDescriptor

from pqsk.testing import Key
from pqsk_deploy import DeployError, bare_metal, cli, device
from pqsk_deploy.account import Account
from pqsk_deploy.image import Image
from pqsk_deploy.layout import BOARDS, CRATE, STORE_START, UF2_END, USB_ID

DK, DONGLE, MDK = BOARDS


@pytest.fixture
def usb(monkeypatch):
    """The keys that are plugged in."""
    keys = []
    monkeypatch.setattr(device, "list_descriptors", lambda: keys)
    monkeypatch.setattr(cli, "_SECONDS_TO_BOOT", 0)
    return keys


@pytest.fixture
def deploy(deploy, monkeypatch, code, usb):
    monkeypatch.setattr(bare_metal, "build", lambda: code)
    return deploy


@pytest.fixture
def drive(tmp_path):
    """The options that flash an MDK dongle whose drive is `tmp_path`."""
    (tmp_path / "INFO_UF2.TXT").touch()
    return ["flash", "--board", MDK.name, "--output", tmp_path / "built", "--device", tmp_path]


def locks(file):
    return bare_metal.Settings.of(Image.read(file)).locks_debug_port


def test_the_dk_starts_at_our_vectors_and_keeps_its_store(flash_dk, image, tmp_path):
    flash = flash_dk("--output", tmp_path)
    assert flash[:8] == flash[0x1000:0x1008]
    assert flash[0x1000 : image.end] == image.content
    assert set(flash[STORE_START:]) == {0x55}
    assert Image.read(tmp_path / "nrf52840dk-embassy.hex") == image


def test_dfu_needs_no_kernel_and_fills_flash_up_to_the_store(flash_dongle):
    assert flash_dongle("--runtime", "embassy").segments() == [(0x1000, STORE_START)]


def test_a_packaged_file_is_flashed_without_rust_unless_it_is_cut_short(
    deploy, drive, code, monkeypatch, tmp_path
):
    file = bare_metal.assemble(code, MDK).save(MDK, tmp_path / "package", "packaged")
    monkeypatch.setenv("PATH", str(tmp_path))
    deploy(*drive, "--no-wait", "--image", file)
    assert [copy.read_bytes() for copy in tmp_path.glob("*.uf2")] == [file.read_bytes()]
    padded = bare_metal.assemble(code, DONGLE).save(DONGLE, tmp_path / "package", "padded")
    deploy(*drive, "--no-wait", "--no-lock-debug-port", "--image", padded)
    assert [copy.read_bytes() for copy in tmp_path.glob("*.uf2")] == [file.read_bytes()]
    file.write_bytes(file.read_bytes()[:-512])
    assert "cut short" in deploy(*drive, "--image", file, status=1).err


def test_uf2_is_copied_to_a_bootloaders_drive_only(deploy, drive, tmp_path):
    (tmp_path / "INFO_UF2.TXT").unlink()
    assert "not a UF2" in deploy(*drive, status=1).err


def test_the_oldest_uf2_bootloader_takes_the_whole_file(deploy, code, tmp_path):
    file = Path(deploy("build", "--board", MDK.name, "--output", tmp_path).out.strip())
    blocks = list(struct.iter_unpack("<8I480x", file.read_bytes()))
    assert [block[3] for block in blocks] == list(range(0x1000, 0x1000 + len(code), 256))
    # From that count on, it never takes a file for complete.
    assert {block[6] for block in blocks} == {len(blocks)}
    assert len(blocks) < 2852
    assert Image(0x1000, bytes(UF2_END - 0x1000)).to_uf2()
    with pytest.raises(DeployError, match="does not fit the MDK dongle"):
        Image(0x1000, bytes(UF2_END - 0x1000 + 1)).to_uf2()


def test_a_flash_succeeds_when_its_key_appears_and_installs_no_attestation(
    deploy, drive, usb, key, ctap, monkeypatch
):
    other, ours = (HidDescriptor(path, *USB_ID, 64, 64, None, None) for path in "ab")
    usb.append(other)
    assert "no key is on USB" in deploy(*drive, status=1).err

    def leave_usb(_):
        usb.append(ours)
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(device, "open_connection", lambda _: key)
    with monkeypatch.context() as patch:
        patch.setattr(key, "close", lambda: None)
        patch.setattr(os, "fsync", leave_usb)
        assert deploy(*drive).out == "Installed. The key is on USB.\n"
    assert Account(ctap, "sdmss-128").registration.fmt == "none"


@pytest.mark.parametrize(
    ("board", "options", "name", "is_locked"),
    [
        (MDK, [], "nrf52840_mdk-embassy.uf2", True),
        (DONGLE, [], "nrf52840_dongle-embassy.hex", True),
        (MDK, ["--no-lock-debug-port"], "nrf52840_mdk-embassy-open.uf2", False),
        (DK, ["--lock-debug-port"], "nrf52840dk-embassy-locked.hex", True),
    ],
)
def test_a_dongle_is_locked_by_default(deploy, tmp_path, board, options, name, is_locked):
    done = deploy("build", "--board", board.name, "--output", tmp_path, *options)
    assert ("locks the debug port" in done.err) == locks(tmp_path / name) == is_locked


@pytest.mark.parametrize(("answer", "is_locked"), [(" Yes\n", True), ("\n", False), ("", False)])
def test_the_owner_of_a_dk_is_asked(deploy, monkeypatch, tmp_path, answer, is_locked):
    monkeypatch.setattr(sys, "stdin", terminal := io.StringIO(answer))
    terminal.isatty = lambda: True
    done = deploy("flash", "--board", DK.name, "--output", tmp_path, "--dry-run")
    assert "each update erase every credential. Lock it?" in done.err
    assert [locks(file) for file in tmp_path.glob("*.hex")] == [is_locked]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--kernel", "kernel.bin"), "--kernel is for --runtime tock"),
        (("--runtime", "tock", "--lock-debug-port"), "--lock-debug-port is for --runtime embassy"),
    ],
)
def test_an_option_of_the_other_runtime_is_refused(deploy, options, message):
    assert message in deploy("build", "--board", MDK.name, *options, status=1).err


@pytest.mark.parametrize("content", [b"", b"\x7fELF\xff", b"UF2\n", b":0400000000"])
def test_a_file_that_is_no_image_is_named(tmp_path, content):
    (file := tmp_path / "image").write_bytes(content)
    with pytest.raises(DeployError, match="is not a whole image"):
        Image.read(file)


@pytest.mark.usefixtures("has_renode")
def test_the_emulator_runs_a_built_file_and_check_times_both_engines(deploy, code, tmp_path):
    file = bare_metal.assemble(code, MDK).save(MDK, tmp_path, "image")
    emulate = [sys.executable, str(CRATE.parent.parent / "deploy.py"), "emulate"]
    with Key("--image", str(file), command=emulate) as key:
        report = deploy("check", "--socket", key.socket).out
    assert "Chain steps are taken by the CryptoCell." in report
    assert "One step in software" in report
    assert "One step on the CryptoCell" in report
    assert report.endswith("Every signature verified.\n")
