"""`pqsk key ...` as a user meets it: in pipes, in a terminal and on a desktop."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from fido2.ctap import CtapError
from fido2.ctap2 import ClientPin

from desk import DEFAULT, ES256, PATIENCE, PURE, register, sign, unplug
from pqsk.testing.browser import Hidraw, MissingTool
from pqsk.testing.browser._screen import Screen
from pqsk.testing.browser._tools import find_tool


def test_credentials_are_listed_and_deleted(desk):
    desk.plug_in("--touch", "auto")
    ctap = desk.ctap()
    register(ctap, ES256, "bob\x1b[2J", discoverable=True)
    register(ctap, DEFAULT, "carol", discoverable=True)
    pure = register(ctap, PURE)
    sign(ctap, pure)
    assert "pqsk key pin set" in desk.manage("credentials", "list", fails=True)
    desk.manage("pin", "set", typed="cafe\u0301\r\n")
    ClientPin(ctap).get_pin_token("caf\u00e9")

    pin = {"typed": "caf\u00e9"}
    listed = json.loads(desk.manage("credentials", "list", "--json", **pin))
    assert [(c["algorithm"], c["discoverable"], c["pinned"]) for c in listed] == [
        ("sdmss-128-pure", False, True),
        ("ES256", True, True),
        ("sdmss-128", True, True),
    ]
    assert (listed[0]["position"]["shallow"], listed[1]["position"]) == (1, None)
    assert "bob\\u{1b}[2J" in desk.manage("credentials", "list", **pin)

    assert "--yes" in desk.manage("credentials", "delete", listed[0]["id"], fails=True, **pin)
    assert "no credential" in desk.manage("credentials", "delete", "-y", "xy", fails=True, **pin)
    for credential in listed:
        desk.manage("credentials", "delete", "--yes", credential["id"][:12].upper(), **pin)
    assert json.loads(desk.manage("credentials", "list", "--json", **pin)) == []
    assert json.loads(desk.manage("info", "--json"))["storage"]["pinned_positions"] == 0
    assert sign(ctap, pure) == b"\xfd"


def test_a_missing_pin_costs_no_try(desk):
    desk.plug_in("--touch", "auto")
    desk.manage("pin", "set", typed="1234\n")
    assert "no PIN was given" in desk.manage("credentials", "list", fails=True)
    assert "tries left: 7" in desk.manage("credentials", "list", typed="4321\n", fails=True)


def test_a_terminal_hides_the_pin_and_guides_a_reset(desk):
    key = desk.plug_in("--touch", "auto")
    for again, status in [("other", 1), ("sesame", 0)]:
        terminal, command = desk.in_terminal("pin", "set")
        terminal.answer_hidden("new PIN: ", "sesame")
        terminal.answer_hidden("again: ", again)
        terminal.expect("nothing was changed" if status else "The PIN is set.")
        assert command.wait(PATIENCE) == status
        assert "sesame" not in terminal.screen

    terminal, command = desk.in_terminal("reset")
    terminal.answer("[y/N] ", "")
    assert command.wait(PATIENCE) == 1
    assert "10 seconds" in desk.manage("reset", "--yes", fails=True)

    terminal, command = desk.in_terminal("reset")
    terminal.answer("[y/N] ", "y")
    terminal.expect("plug it in again")
    unplug(key)
    desk.plug_in("--touch", "auto")
    assert command.wait(PATIENCE) == 0
    assert not desk.ctap().info.options["clientPin"]


def test_a_reset_spares_another_model_of_key(desk):
    key = desk.plug_in("--touch", "auto")
    aaguid = bytes.fromhex(json.loads(desk.manage("info", "--json"))["aaguid"])
    desk.manage("pin", "set", typed="1234\n")  # It is now too late for a reset.
    terminal, command = desk.in_terminal("reset", "--yes")
    terminal.expect("plug it in again")
    unplug(key)
    # One half at least lies within a single report.
    desk.plug_in_disguised(lambda r: r.replace(aaguid[:8], bytes(8)).replace(aaguid[8:], bytes(8)))
    terminal.expect("another key came back")
    assert command.wait(PATIENCE) == 1


def test_a_background_job_leaves_the_terminal_alone(desk):
    terminal = desk.terminal()
    script = 'exec 2>"$1" <"$1"; set -m; "$0" key run --store store & wait $!'
    command = ["bash", "-c", script, desk.binary, os.ttyname(terminal.fd)]
    job = subprocess.run(
        command, cwd=desk.home, env=desk.env, start_new_session=True, timeout=PATIENCE, check=False
    )
    assert job.returncode == 1
    terminal.expect("in a terminal's foreground")


def test_only_a_key_without_the_channel_gets_the_hint_to_skip_it(desk):
    key = desk.plug_in("--touch", "auto")
    desk.manage("pair")
    pipe = subprocess.PIPE
    again = desk.spawn("pair", "--name", "blue", "--socket", desk.socket, stderr=pipe)
    assert b"does not rename" in again.communicate(timeout=PATIENCE)[1]
    unplug(key)

    key = desk.plug_in("--touch", "auto", store="other")
    error = desk.manage("pin", "set", typed="1234\n", fails=True)
    assert "nothing was sent" in error
    assert "--no-channel" not in error
    unplug(key)

    desk.plug_in_disguised(lambda r: r[:5] + b"\0\1\1" + r[8:] if r[4] == 0x90 else r)
    assert "--no-channel" in desk.manage("pin", "set", typed="1234\n", fails=True)


def test_json_cannot_drive_a_terminal(desk):
    desk.plug_in("--touch", "auto")
    name = "\u5c71\x7f\x9b2J\u202e\U000e0041"
    register(desk.ctap(), ES256, name, discoverable=True)
    desk.manage("pin", "set", typed="1234\n")
    text = desk.manage("credentials", "list", "--json", typed="1234\n")
    assert '"\u5c71' + r'\u007f\u009b2J\u202e\udb40\udc41"' in text
    assert json.dumps(name) in json.dumps(json.loads(text))


def test_the_unit_names_the_store_and_the_mode(desk):
    desk.env["XDG_DATA_HOME"] = '/a b/5%/$x"'
    assert r' --store "/a b/5%%/$$x\"/pqsk/key" --snapshots none ' in desk.run("setup", "systemd")


@pytest.mark.parametrize("command", ["key setup udev", "params", "completions bash"])
def test_a_reader_that_has_left_is_no_error(desk, command):
    reader, writer = os.pipe()
    os.close(reader)
    desk.stack.callback(os.close, writer)
    subprocess.run([desk.binary, *command.split()], stdout=writer, timeout=PATIENCE, check=True)


def test_the_channel_comes_with_the_package():
    subprocess.run([sys.executable, "-c", "import pqsk; pqsk.channel.pair"], check=True)


def test_a_terminal_prompt_names_the_site_and_ignores_typing_ahead(desk):
    terminal = desk.terminal()
    unplug(desk.plug_in("--touch", "auto"))  # A new store would ask for a passphrase.
    desk.plug_in(stdin=terminal.fd, stderr=terminal.fd)
    ctap = desk.ctap()
    with ThreadPoolExecutor() as pool:
        made = pool.submit(register, ctap, DEFAULT)
        terminal.answer('Register with example.com as "alice" (post-quantum)? [y/N] ', "y\ny")
        allowed = made.result(PATIENCE)
        desk.manage("info")
        signed = pool.submit(sign, ctap, allowed)
        terminal.answer("Sign in to example.com? [y/N] ", "")
        assert signed.exception(PATIENCE).code == CtapError.ERR.OPERATION_DENIED


def test_a_desktop_asks_in_dialogs(desk):
    desk.run("passphrase", "--store", "store", typed="open sesame\n")
    desk.dialogs("test $2 = --entry && echo open sesame || . ./answer")
    desk.plug_in()
    ctap = desk.ctap()
    (desk.home / "answer").write_text("echo Allow; exit 1")
    allowed = register(ctap, DEFAULT)
    for answer, error in ("exit 0", "OPERATION_DENIED"), ("exit 255", "USER_ACTION_TIMEOUT"):
        (desk.home / "answer").write_text(answer)
        with pytest.raises(CtapError, match=error):
            sign(ctap, allowed)
    assert "--no-markup --text=Sign in to example.com?" in (desk.home / "asked").read_text()


def test_the_real_dialog_takes_any_name_and_no_stray_enter(desk):
    try:
        find_tool("zenity", package="zenity")
        screen = desk.stack.enter_context(closing(Screen(desk.home)))
    except MissingTool as missing:
        pytest.skip(str(missing))
    desk.env |= screen.environment | {"LANG": "C", "GSK_RENDERER": "cairo"}
    desk.plug_in()
    ctap = desk.ctap()
    with ThreadPoolExecutor() as pool:
        for keys in ["Return"], ["Escape"], None:
            made = pool.submit(register, ctap, ES256, "zoë")
            allow = screen.find_button("Allow")
            if keys:
                find = ["search", "--sync", "--onlyvisible", "--name", "pqsk security key"]
                # Apart, or the key's release goes to the closed window, and the key stays down.
                for command in [*find, "windowfocus", "--sync"], ["key", *keys]:
                    subprocess.run(["xdotool", *command], env=desk.env, timeout=PATIENCE)
                assert made.exception(PATIENCE).code == CtapError.ERR.OPERATION_DENIED
            else:
                screen.press(allow)
                assert made.result(PATIENCE)


def test_a_key_that_cannot_work_says_why(desk):
    null, pipe = subprocess.DEVNULL, subprocess.PIPE
    unasked = desk.spawn("run", "--store", "store", stdin=null, stderr=pipe)
    assert b"--touch auto" in unasked.communicate(timeout=PATIENCE)[1]
    assert "pqsk key run" in desk.manage("info", fails=True)
    assert "100 bytes" in desk.run("run", "--store", "store", "--socket", "s" * 120, fails=True)
    desk.plug_in("--touch", "auto")
    assert "in use" in desk.run("run", "--store", "store", fails=True)
    assert "in use" in desk.manage("run", "--store", "typo", fails=True)
    assert not (desk.home / "typo").exists()


@pytest.mark.parametrize("saved", [b"caf\xc3\xa9 x", b"\xef\xbb\xbfcafe\xcc\x81 x\r\n\r\n"])
def test_a_passphrase_file_opens_the_store_however_it_was_saved(desk, saved):
    desk.run("passphrase", "--store", "store", typed="caf\u00e9 x\n")
    assert "wrong passphrase" in desk.run("run", "--store", "store", typed="x\n", fails=True)
    (desk.home / "secret").write_bytes(saved)
    desk.plug_in("--touch", "auto", "--passphrase-file", "secret")


def test_a_killed_key_never_repeats_a_leaf(desk):
    delays = random.Random(5)
    key = desk.plug_in("--touch", "auto")
    pure = register(desk.ctap(), PURE)
    positions = []
    for _ in range(25):
        ctap = desk.ctap()
        positions.append(sign(ctap, pure)[1:5])
        threading.Timer(delays.uniform(0, 0.03), key.kill).start()
        with suppress(OSError):
            while True:
                positions.append(sign(ctap, pure)[1:5])
        assert key.wait(PATIENCE) == -signal.SIGKILL
        assert key.stderr.read() == b""
        key = desk.plug_in("--touch", "auto")
    assert positions == sorted(set(positions))


def test_a_key_is_found_on_usb(desk):
    desk.plug_in("--touch", "auto")
    try:
        device = desk.stack.enter_context(Hidraw(desk.socket))
    except MissingTool as missing:
        pytest.skip(str(missing))
    desk.env = {**device.environment(), **desk.env}
    desk.run("pin", "set", typed="1234\n")
    assert json.loads(desk.run("info", "--json", "--device", device.path))["pin"]["set"]
    assert "not a FIDO key" in desk.run("info", "--device", desk.home / "x", fails=True)
