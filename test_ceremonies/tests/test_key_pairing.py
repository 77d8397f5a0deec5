"""Which key gets the PIN."""

import json

from desk import PATIENCE, unplug

AUTO = ("--touch", "auto")


def pair(desk, *arguments):
    return json.loads(desk.manage("pair", "--json", *arguments))["fingerprint"]


def test_the_key_is_named_before_its_pin_is_asked_for(desk):
    desk.plug_in(*AUTO)
    fingerprint = pair(desk, "--name", "blue")
    terminal, _ = desk.in_terminal("pin", "set")
    terminal.expect(f"{fingerprint} (blue)")
    terminal.expect("new PIN: ")


def test_a_fingerprint_admits_one_key(desk):
    key = desk.plug_in(*AUTO)
    blue = pair(desk, "--known-keys", "elsewhere")
    assert pair(desk, "--fingerprint", f" {blue}=") == blue
    unplug(key)

    desk.plug_in(*AUTO, store="other")
    for command in ("verify", "pin set", f"pair --fingerprint {blue}"):
        said = desk.manage(*command.split(), typed="1234\n", fails=True)
        assert "proved no identity" in said
        assert "key pair" not in said
    red = pair(desk, "--known-keys", "elsewhere")
    wrong = f"its identity is {red}, and not {blue}"
    assert wrong in desk.manage("pair", "--fingerprint", blue, fails=True)
    assert red not in (desk.home / ".config/pqsk/known_keys").read_text()

    pair(desk)
    assert wrong in desk.manage("pin", "set", "--fingerprint", blue, typed="1234\n", fails=True)
    desk.manage("pin", "set", "--fingerprint", red, typed="1234\n")


def test_a_terminal_confirms_a_further_key(desk):
    key = desk.plug_in(*AUTO)
    assert desk.in_terminal("pair")[1].wait(PATIENCE) == 0
    unplug(key)
    desk.plug_in(*AUTO, store="other")
    for answer, status in [("", 1), ("y", 0)]:
        terminal, command = desk.in_terminal("pair")
        terminal.expect("is not among your paired keys")
        terminal.answer("[y/N] ", answer)
        assert command.wait(PATIENCE) == status
        desk.manage("verify", fails=bool(status))


def test_a_key_that_went_back_stays_refused_until_it_is_paired_anew(desk):
    key = desk.plug_in(*AUTO)
    fingerprint = pair(desk)
    flash = desk.home / "store/flash"
    snapshot = flash.read_bytes()
    for _ in range(2):
        desk.manage("verify")
    unplug(key)
    flash.write_bytes(snapshot)

    desk.plug_in(*AUTO)
    for command in ["verify"] * 5 + ["pin set"]:
        assert "has gone back" in desk.manage(*command.split(), typed="1234\n", fails=True)
    terminal, command = desk.in_terminal("pair")
    terminal.expect("a clone of it may exist")
    terminal.answer("[y/N] ", "")
    assert command.wait(PATIENCE) == 1
    desk.manage("verify", fails=True)
    assert pair(desk) == fingerprint
    desk.manage("verify")
