"""The software key in a desktop's session: its set-up, the keyring, and polkit."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from fido2.ctap import CtapError
from fido2.ctap2 import ClientPin

from desk import ES256, HASH, PATIENCE, register, sign, unplug
from login_rig import PASSWORD, UID, logged_in
from page_rig import REGISTERED
from support import ERR

AUTO, STORE = ("--touch", "auto"), ("--store", "store")
PHRASE = "open sesame\n"

PRF = """() => { window.secrets = (async () => {
    const challenge = new Uint8Array(32), extensions = { prf: { eval: { first: challenge } } };
    const required = { userVerification: "required" };
    const made = await navigator.credentials.create({ publicKey: {
        challenge, extensions, authenticatorSelection: required, rp: { name: "" },
        user: { id: challenge, name: "bob", displayName: "" },
        pubKeyCredParams: [{ type: "public-key", alg: -7 }],
    } });
    const signed = await navigator.credentials.get({ publicKey: {
        challenge, extensions, ...required,
        allowCredentials: [{ type: "public-key", id: made.rawId }],
    } });
    const secret = (one) => [...new Uint8Array(one.getClientExtensionResults().prf.results.first)];
    return [made, signed].map(secret);
})(); }"""


@pytest.fixture
def login(pqsk_bin):
    with logged_in(pqsk_bin) as login:
        yield login


@pytest.fixture(scope="module")
def verifying(pqsk_bin):
    """A new user's key after the one set-up, and the terminal of their polkit agent."""
    with logged_in(pqsk_bin) as login:
        login.start_keyring()
        # No device, a passphrase, polkit, its action, an archive and the unit.
        said = login.run("setup", *STORE, typed=f"n\n{PHRASE}y\ny\ny\ny\n", fails=True)
        assert "install zenity" in said
        shutil.copy(login.home / "sudo", login.home / "zenity")
        login.env["DISPLAY"] = "unused"
        assert "pqsk key backup" in login.run("setup", *STORE, typed="n\n")
        del login.env["DISPLAY"]
        yield login, login.agent(login.plug_in(*AUTO))


def refusal(call, *arguments, **options):
    with pytest.raises(CtapError) as caught:
        call(*arguments, **options)
    return caught.value.code


def typing(agent, password, call, *arguments, **options):
    with ThreadPoolExecutor() as background:
        result = background.submit(call, *arguments, **options)
        agent.answer_hidden("Password: ", password)
        return result.result(PATIENCE)


def test_one_set_up_does_it_all(verifying):
    login, _ = verifying
    assert "systemctl --user enable --now pqsk-key" in (login.home / "called").read_text()
    assert str(login.home) in (login.home / ".config/systemd/user/pqsk-key.service").read_text()
    doctor = login.spawn("doctor", *STORE, stdout=subprocess.PIPE).communicate()[0].decode()
    for found in "the keyring opens it", "through polkit", "it runs, but not on USB":
        assert found in doctor

    # The first archive is older than this credential.
    credential = register(login.ctap(), ES256)
    login.run("restore", "pqsk-key.archive", "--store", "new", typed=PHRASE)
    (login.home / "phrase").write_text(PHRASE)
    key = login.plug_in(*AUTO, "--passphrase-file", "phrase", store="new", socket="new.sock")
    restored = login.ctap("new.sock")
    assert sign(restored, credential)
    assert restored.info.options["uv"]
    unplug(key)

    off = ("polkit", "off", "--store", "new", "--passphrase-file", "phrase")
    assert "(its PRF)" in login.run(*off, "--no-pin", fails=True)
    assert "any program can give it one" in login.run(*off, "--no-pin", "--yes")
    assert "has no PIN" in login.run(*off, "--yes", typed="1234")
    login.run("polkit", "on", *off[2:], "--yes")
    assert "no new PIN" in login.run(*off, "--yes", fails=True)
    assert "at least 4" in login.run(*off, "--yes", typed="123", fails=True)
    assert "has a PIN" in login.run(*off, "--yes", typed="cafe\u0301")
    login.plug_in(*AUTO, "--passphrase-file", "phrase", store="new", socket="new.sock")
    pin = ClientPin(login.ctap("new.sock"))
    with pytest.raises(CtapError, match="PIN_AUTH_INVALID"):
        pin.set_pin("1234")
    assert pin.get_pin_token("caf\xe9")


def test_browsers_verify_with_the_login_password(verifying, newcomer, pqsk_start_server):
    (login, agent), visitor = verifying, newcomer
    visitor.browser.plug_in(login.socket)
    visitor.open(pqsk_start_server("--user-verification", "required").origin)
    visitor.start_registration("alice")
    agent.answer_hidden("Password: ", PASSWORD)
    assert visitor.notice() == REGISTERED
    assert visitor.keys()[0]["algorithm"] == "sdmss-128"
    visitor.sign_out()
    visitor.start_sign_in("alice")
    agent.answer_hidden("Password: ", PASSWORD)
    assert visitor.notice().startswith("Signed in")

    if visitor.browser.name == "chromium":
        visitor.page.evaluate(PRF)
        for _ in "registration", "sign-in":
            agent.answer_hidden("Password: ", PASSWORD)
        first, later = visitor.page.evaluate("window.secrets")
        assert len(first) == 32
        assert first == later


def test_no_client_is_verified_without_the_password(verifying):
    login, agent = verifying
    ctap = login.ctap()
    assert not {"clientPin", "bioEnroll"} & set(ctap.info.options)
    ask = (ctap.get_assertion, "example.com", HASH, register(ctap, ES256))
    assert not ask[0](*ask[1:]).auth_data.is_user_verified()
    for subcommand in 1, 3, 4, 5, 9:
        assert refusal(ctap.client_pin, 2, subcommand) == ERR.INVALID_SUBCOMMAND
    assert refusal(ctap.send_cbor, 0x09, {6: True}) == ERR.INVALID_COMMAND
    guess = {"pin_uv_param": bytes(32), "pin_uv_protocol": 2}
    assert refusal(*ask, **guess) == ERR.PIN_AUTH_INVALID

    uv = {"options": {"uv": True}}
    assert typing(agent, "wrong", refusal, *ask, **uv) == ERR.OPERATION_DENIED
    assert typing(agent, PASSWORD, *ask, **uv).auth_data.is_user_verified()
    # polkit remembers nothing, and a silent request is no exception.
    silent = {"options": {"uv": True, "up": False}}
    assert typing(agent, "wrong", refusal, *ask, **silent) == ERR.OPERATION_DENIED
    assert ClientPin(ctap).get_uv_retries() == 8

    assert refusal(ctap.config, 3, {3: True}) == ERR.INVALID_SUBCOMMAND
    listed = typing(agent, PASSWORD, login.manage, "credentials", "list", "--json")
    assert isinstance(json.loads(listed), list)


def test_the_prompt_names_the_site_and_permission_is_no_proof(verifying):
    login, _ = verifying
    (login.home / "copy").mkdir()
    shutil.copy(login.home / "store/flash", login.home / "copy")
    for path in "copy", "copy/flash":
        shutil.chown(login.home / path, UID)
    terminal = login.terminal()
    key = login.plug_in(store="copy", socket="copy.sock", stdin=terminal.fd, stderr=terminal.fd)
    token = (ClientPin(login.ctap("copy.sock")).get_uv_token, 0x02, "example.com")
    with ThreadPoolExecutor() as background:
        denied = background.submit(refusal, *token)
        terminal.answer("Sign in to example.com? [y/N] ", "n")
        assert denied.result(PATIENCE) == ERR.OPERATION_DENIED
    key.kill()

    # polkit allows root everything.
    root = (*login.root, login.binary, "key")
    shutil.copytree(login.home / "store", login.home / "root")
    (login.home / "phrase").write_text(PHRASE)
    command = ("run", "--store", "root", "--passphrase-file", "phrase", *AUTO)
    key = login.start(*root, *command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert key.stdout.readline().startswith(b"ready")
    token = (ClientPin(login.ctap("root/key.sock")).get_uv_token, *token[1:])
    assert refusal(*token) == ERR.OPERATION_DENIED
    assert "asks this user for no password" in unplug(key)


def test_a_locked_absent_or_reset_keyring_loses_nothing(login):
    login.start_keyring()
    terminal, key = login.in_terminal("run", *STORE)
    terminal.answer_hidden("new passphrase: ", PHRASE.strip())
    terminal.answer_hidden("again: ", PHRASE.strip())
    terminal.expect("ready")
    key.terminate()
    key.wait()
    key = login.plug_in(*AUTO)
    credential = register(login.ctap(), ES256, discoverable=True)
    assert b"example.com" not in (login.home / "store/flash").read_bytes()
    unplug(key)

    def reset():
        login.stop_keyring()
        shutil.rmtree(login.home / ".local/share/keyrings")
        login.start_keyring()

    (login.home / "phrase").write_text(PHRASE)
    for mishap in lambda: login.start_keyring(locked=True), login.stop_keyring, reset:
        mishap()
        assert "passphrase opens it too" in login.run("run", *STORE, *AUTO, fails=True)
        with (login.home / "phrase").open() as typed:
            key = login.plug_in(*AUTO, stdin=typed)
        assert sign(login.ctap(), credential)
        said = unplug(key)
    assert "holds the store's key again" in said

    login.run("passphrase", *STORE, typed="another\n")
    login.plug_in(*AUTO)
    assert sign(login.ctap(), credential)


def test_the_set_up_encrypts_a_used_store_and_leaves_its_prf_alone(login):
    key = login.plug_in(*AUTO)
    credential = register(login.ctap(), ES256)
    unplug(key)
    (login.home / "phrase").write_text(PHRASE)
    secret = ("--passphrase-file", "phrase")
    # It has no keyring, and the stand-in for sudo makes no device.
    (login.home / "sudo").write_text('#!/bin/sh\necho "$*" >>called\n')
    said = login.run("setup", *STORE, *secret, "--yes", fails=True)
    assert "at each start" in said
    assert "(its PRF)" in said
    assert "/dev/uhid" in said
    assert "70-pqsk.rules\nudevadm control --reload\n" in (login.home / "called").read_text()
    login.plug_in(*AUTO, *secret)
    assert sign(login.ctap(), credential)
    assert "uv" not in login.ctap().info.options


def test_the_end_of_input_is_no_consent(login):
    terminal, _ = login.start_in_terminal(*login.prefix, login.binary, "key", "setup", *STORE)
    terminal.expect("keyboards included? [Y/n] ")
    os.write(terminal.ours, b"\x04")
    terminal.expect("Choose a passphrase")
    assert not (login.home / "called").exists()
