"""The software key's store in daily use: damage, archives and passphrases."""

import json
import os
import subprocess
import threading
from pathlib import Path

import pytest
from fido2.ctap2 import ClientPin

from desk import DEFAULT, ES256, PURE, register, sign, unplug

AUTO = ("--touch", "auto")
NEEDS_HINT, RETIRED = b"\xfc", b"\xfd"
PHRASE = "open sesame\n"


@pytest.fixture
def pure(desk):
    """A credential of a pure suite, in a store that is not running."""
    key = desk.plug_in(*AUTO)
    credential = register(desk.ctap(), PURE)
    unplug(key)
    return credential


def still_signs(desk, credential):
    key = desk.plug_in(*AUTO)
    signature = sign(desk.ctap(), credential)
    return unplug(key) == "" and len(signature) > 1


def test_the_key_runs_without_flags(desk):
    pipe = subprocess.PIPE
    key = desk.spawn("run", stdin=pipe, stdout=pipe, stderr=pipe)
    ready, store = key.stdout.readline().decode(), desk.home / ".local/share/pqsk/key"
    assert (store / "flash").exists()
    if os.access("/dev/uhid", os.W_OK):
        assert ready == "ready on USB\n"
        return
    assert ready == f"ready on {store}/key.sock\n"
    if not any(Path("/sys/class/hidraw").glob("*")):  # A key on USB would come first.
        assert "sdmss-128" in desk.run("info")
    assert "pqsk key setup udev" in unplug(key)


def test_an_archive_of_a_running_key_has_no_position(desk, pure):
    key = desk.plug_in(*AUTO)
    ctap = desk.ctap()
    default, classical = register(ctap, DEFAULT), register(ctap, ES256)
    register(ctap, DEFAULT, "carol", discoverable=True)
    desk.manage("pair")
    desk.manage("pin", "set", typed="1234\n")

    done = threading.Event()

    def keep_signing():
        while not done.is_set():
            sign(ctap, classical)
            ClientPin(ctap).get_pin_token("1234")  # Each writes the store.

    signer = threading.Thread(target=keep_signing)
    signer.start()
    try:
        said = desk.run("backup", "key.pqsk", "--store", "store", typed=PHRASE)
    finally:
        done.set()
        signer.join()
    assert 'would not survive, so keep another way to sign in there:\n  example.com, as "al' in said
    archive = desk.home / "key.pqsk"
    assert archive.stat().st_mode & 0o077 == 0
    assert b"carol" not in archive.read_bytes()
    unplug(key)
    assert still_signs(desk, pure)

    new = ("restore", archive, "--store", "new")
    assert "wrong passphrase" in desk.run(*new, typed="other\n", fails=True)
    assert not (desk.home / "new").exists()
    desk.run(*new, typed=PHRASE)
    assert "already holds a store" in desk.run(*new, typed=PHRASE, fails=True)

    key = desk.plug_in(*AUTO, store="new")
    ctap = desk.ctap()
    assert [sign(ctap, default), sign(ctap, pure)] == [NEEDS_HINT, RETIRED]
    assert len(sign(ctap, classical)) > 1
    assert "proved no identity" in desk.manage("verify", fails=True)
    listed = desk.manage("credentials", "list", "--no-channel", "--json", typed="1234\n")
    assert [(c["user"], c["position"]) for c in json.loads(listed)] == [("carol", None)]


def test_an_archive_replaces_only_an_archive_and_only_if_asked(desk, pure):
    backup = ("backup", "--store", "store")
    assert "no key's store" in desk.run("backup", "file", typed=PHRASE, fails=True)
    assert "not a key's archive" in desk.run(*backup, "store/flash", "-y", fails=True)
    assert "no archive's new passphrase" in desk.run(*backup, "file", fails=True)
    assert "cannot create" in desk.run(*backup, "no/such/file", typed=PHRASE, fails=True)
    said = json.loads(desk.run(*backup, "file", "--json", typed=PHRASE))
    lost = {"site": "example.com", "user": "alice", "algorithm": "sdmss-128-pure"}
    assert said["would_not_survive"] == [lost]
    assert "--yes" in desk.run(*backup, "file", typed=PHRASE, fails=True)
    desk.run(*backup, "file", "--yes", typed=PHRASE)
    assert still_signs(desk, pure)

    whole = (desk.home / "file").read_bytes()
    for spoilt, cause in [
        (whole[:-1], "is damaged"),
        (whole[:9] + b"\2" + whole[10:], "format version 2"),
    ]:
        (desk.home / "file").write_bytes(spoilt)
        assert cause in desk.run("restore", "file", typed=PHRASE, fails=True)


def test_a_new_store_on_a_desktop_is_encrypted(desk):
    desk.dialogs("echo open sesame")
    pipe = subprocess.PIPE
    key = desk.spawn("run", "--store", "store", stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)
    assert key.stdout.readline().startswith(b"ready")
    assert "passphrase at each start" in unplug(key)
    assert "wrong passphrase" in desk.run("run", "--store", "store", typed="other\n", fails=True)


def test_an_encrypted_store_is_restored_encrypted(desk):
    desk.run("passphrase", "--store", "store", typed=PHRASE)
    desk.run("backup", "file", "--store", "store", typed=PHRASE)
    desk.run("restore", "file", "--store", "new", typed=PHRASE)
    assert "wrong passphrase" in desk.run("run", "--store", "new", typed="other\n", fails=True)
    (desk.home / "secret").write_text(PHRASE)
    # The archive is older than the store's first start, and than this credential.
    key = desk.plug_in(*AUTO, "--passphrase-file", "secret")
    credential = register(desk.ctap(), ES256)
    unplug(key)
    desk.plug_in(*AUTO, "--passphrase-file", "secret", store="new")
    assert sign(desk.ctap(), credential)


def test_an_encrypted_store_starts_with_the_desktop(desk):
    desk.run("passphrase", "--store", "store", typed=PHRASE)
    desk.dialogs("test $2 = --error && : >told; test -e told && echo open sesame || echo typo")
    unplug(desk.plug_in())
    asked = (desk.home / "asked").read_text()
    assert (asked.count("--hide-text"), asked.count("Wrong passphrase")) == (2, 1)

    # As systemd hands over a credential.
    (desk.home / "asked").unlink()
    (desk.home / "pqsk-passphrase").write_text(PHRASE.strip())
    desk.env["CREDENTIALS_DIRECTORY"] = str(desk.home)
    desk.plug_in()
    assert not (desk.home / "asked").exists()
