"""`deploy.py --runtime embassy` as a user runs it, on stand-ins for the loaders."""

import os
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from intelhex import IntelHex

from pqsk.testing import Key
from pqsk_deploy import DeployError, bare_metal
from pqsk_deploy.image import Image
from pqsk_deploy.layout import BOARDS, CRATE, STORE_START

DEPLOY = [sys.executable, str(CRATE.parent.parent / "deploy.py")]
EMBASSY = ("--runtime", "embassy")
DK, DONGLE, MDK = BOARDS


def deploy(*arguments, status=0, path=None):
    env = os.environ | ({"PATH": path} if path else {})
    command = [*DEPLOY, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_the_dk_starts_at_our_vectors_and_keeps_its_store(image, tmp_path):
    options = ["--board", DK.name, "--output", tmp_path, "--dry-run"]
    arguments = shlex.split(deploy("flash", *EMBASSY, *options).stdout)
    (chip := tmp_path / "chip").write_bytes(b"\x55" * 0x100000)
    arguments[arguments.index("--jlink")] = f"--flash-file={chip}"
    subprocess.run(arguments, check=True, capture_output=True)
    flash = chip.read_bytes()
    assert flash[:8] == flash[0x1000:0x1008]
    assert flash[0x1000:STORE_START] == image.content
    assert set(flash[STORE_START:]) == {0x55}
    assert Image.read(tmp_path / "nrf52840dk-embassy.hex") == image


def test_dfu_needs_no_kernel_and_fills_flash_up_to_the_store(tmp_path):
    (nrfutil := tmp_path / "nrfutil").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n')
    nrfutil.chmod(0o755)
    options = ["--board", DONGLE.name, "--output", tmp_path, "--device", tmp_path / "port"]
    deploy("flash", *EMBASSY, *options, "--no-attestation", path=f"{tmp_path}:{os.environ['PATH']}")
    generate, send = (tmp_path / "calls").read_text().splitlines()
    assert send.startswith("dfu usb-serial")
    file = generate.split("--application=")[1].split()[0]
    assert IntelHex(file).segments() == [(0x1000, STORE_START)]


def test_a_packaged_file_is_flashed_without_rust_unless_it_is_cut_short(code, tmp_path):
    file = bare_metal.assemble(code, MDK).save(MDK, tmp_path, "packaged")
    (drive := tmp_path / "drive").mkdir()
    (drive / "INFO_UF2.TXT").touch()
    options = ["--board", MDK.name, "--output", tmp_path, "--device", drive, "--no-attestation"]
    done = deploy("flash", *EMBASSY, *options, "--image", file, path=str(drive))
    assert "CURRENT.UF2" in done.stderr
    assert [copy.read_bytes() for copy in drive.glob("*.uf2")] == [file.read_bytes()]
    file.write_bytes(file.read_bytes()[: 1000 * 512])
    assert "cut short" in deploy("flash", *EMBASSY, *options, "--image", file, status=1).stderr


def test_a_locking_image_says_so_in_its_name_and_in_a_warning(tmp_path):
    done = deploy("build", *EMBASSY, "--board", MDK.name, "--output", tmp_path, "--lock-debug-port")
    assert "erases every credential" in done.stderr
    file = Path(done.stdout.strip())
    assert file.name == "nrf52840_mdk-embassy-locked.uf2"
    assert bare_metal.Settings.of(Image.read(file)) == bare_metal.Settings((18,), MDK.leds, True)
    addresses = [block[3] for block in struct.iter_unpack("<8I480x", file.read_bytes())]
    assert addresses == list(range(0x1000, STORE_START, 256))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((*EMBASSY, "--kernel", "kernel.bin"), "--kernel is for --runtime tock"),
        (("--lock-debug-port",), "--lock-debug-port is for --runtime embassy"),
    ],
)
def test_an_option_of_the_other_runtime_is_refused(options, message):
    assert message in deploy("build", "--board", MDK.name, *options, status=1).stderr


@pytest.mark.parametrize("content", [b"", b"\x7fELF\xff", b"UF2\n", b":0400000000"])
def test_a_file_that_is_no_image_is_named(tmp_path, content):
    (file := tmp_path / "image").write_bytes(content)
    with pytest.raises(DeployError, match="is not a whole image"):
        Image.read(file)


@pytest.mark.usefixtures("has_renode")
def test_the_emulator_runs_a_built_file_and_check_times_both_engines(code, tmp_path):
    file = bare_metal.assemble(code, MDK).save(MDK, tmp_path, "image")
    with Key(*EMBASSY, "--image", str(file), command=[*DEPLOY, "emulate"]) as key:
        assert "Installed" in deploy("provision", "--socket", key.socket).stdout
        report = deploy("check", "--socket", key.socket).stdout
    assert "Chain steps are taken by the CryptoCell." in report
    assert "One step in software" in report
    assert "One step on the CryptoCell" in report
    assert report.endswith("Every signature verified.\n")
