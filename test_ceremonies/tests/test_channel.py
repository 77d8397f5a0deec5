"""Pairing and the channel: the Python host and `pqsk key`, against the real key."""

import json
import socket
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import pytest
from fido2.ctap import CtapError
from fido2.ctap2 import ClientPin, CredentialManagement, Ctap2
from fido2.utils import sha256

from pqsk import SUITES, Record, Tier, verify
from pqsk.channel import ChannelError, Refusal, connect, pair

PIN = "correct horse"
HELLO, OFFER, FINISH, PROOF, REQUEST, ANSWER = range(6)


class Wire:
    """A device's cable, which keeps every message and may change one."""

    def __init__(self, device, target=None, change=None):
        self.device, self.target, self.change = device, target, change
        self.messages = []

    def call(self, command, data, *rest):
        answer = self.device.call(command, data[:2] + self._carry(data[2:]), *rest)
        return answer[:1] + self._carry(answer[1:])

    def _carry(self, message):
        self.messages.append(message)
        return self.change(message) if len(self.messages) - 1 == self.target else message


def flip(at):
    def change(message):
        changed = bytearray(message)
        changed[at] ^= 1
        return bytes(changed)

    return change


@contextmanager
def refused(refusal):
    with pytest.raises(ChannelError) as caught:
        yield
    assert caught.value.refusal == refusal


@pytest.fixture
def cli(operator):
    """Runs `pqsk key ...` in a new home, and returns its output, or its errors if it must fail."""

    def run(key, *arguments, typed="", fails=False):
        words = "key", *arguments, "--socket", getattr(key, "socket", key)
        return (operator.fails if fails else operator.ok)(*words, stdin=typed)

    return run


@pytest.mark.any_key
def test_a_key_is_paired_and_managed_through_a_new_batch(pqsk_key, cli):
    fingerprint = json.loads(cli(pqsk_key, "pair", "--json"))["fingerprint"]
    cli(pqsk_key, "pin", "set", typed=PIN)
    pqsk_key.replug()
    seen, proofs = None, []
    for _ in range(32):
        wire = Wire(pqsk_key.device)
        channel = connect(wire, [fingerprint], seen)
        seen = channel.seen
        proofs.append(len(wire.messages[PROOF]))
    assert proofs == [794, *[54] * 29, 794, 54]
    assert (seen.leaf, seen.index) == (1, 1)

    # The deepest stack and the longest answer: a backup signature inside the channel.
    ctap, challenge = Ctap2(channel), bytes(32)
    made = ctap.make_credential(
        challenge,
        {"id": "example.com"},
        {"id": b"alice"},
        [{"type": "public-key", "alg": SUITES["sdmss-128"].algorithm}],
    ).auth_data.credential_data
    record = Record.from_bytes(made.public_key[-1])
    for _ in range(21):
        hinted = [{"type": "public-key", "id": made.credential_id + record.hint()}]
        signed = ctap.get_assertion("example.com", challenge, hinted)
    assert verify(record, signed.auth_data + challenge, signed.signature).tier == Tier.BACKUP

    pin = ClientPin(ctap)
    token = pin.get_pin_token(PIN, ClientPin.PERMISSION.CREDENTIAL_MGMT)
    assert CredentialManagement(ctap, pin.protocol, token).enumerate_rps() == []
    assert not any(b"example.com" in message for message in wire.messages)

    pqsk_key.replug()
    cli(pqsk_key, "reset", "--yes")
    assert fingerprint in cli(pqsk_key, "verify")


def test_the_kit_refuses_what_is_swapped_altered_or_replayed(pqsk_key, pqsk_start_key):
    old = Wire(pqsk_key.device)
    channel = pair(old)
    pinned = [channel.fingerprint]
    Ctap2(channel)

    other = pqsk_start_key().device
    with refused(Refusal.NO_IDENTITY):
        connect(other, pinned)
    pair(other)
    with refused(Refusal.UNKNOWN):
        connect(other, pinned, channel.seen)
    with refused(Refusal.ROLLED_BACK):
        connect(pqsk_key.device, pinned, replace(channel.seen, index=9))

    for target, change, refusal in [
        (HELLO, flip(1), Refusal.ALTERED),
        (OFFER, flip(64), Refusal.MALFORMED),
        (OFFER, lambda offer: offer[:-1], Refusal.MALFORMED),
        (OFFER, flip(200), Refusal.PATH),
        (OFFER, flip(-1), Refusal.PATH),
        (OFFER, lambda _: old.messages[OFFER], Refusal.ALTERED),
        (FINISH, flip(0), Refusal.ALTERED),
        (FINISH, lambda _: old.messages[FINISH], Refusal.ALTERED),
        (PROOF, flip(100), Refusal.ALTERED),
        (PROOF, lambda _: old.messages[PROOF], Refusal.ALTERED),
    ]:
        with refused(refusal):
            connect(Wire(pqsk_key.device, target, change), pinned)

    for target, change, refusal in [
        (REQUEST, flip(3), Refusal.OUT_OF_ORDER),
        (REQUEST, flip(4), Refusal.ALTERED),
        (ANSWER, flip(3), Refusal.OUT_OF_ORDER),
        (ANSWER, lambda _: old.messages[ANSWER], Refusal.ALTERED),
    ]:
        channel = connect(Wire(pqsk_key.device, target, change), pinned)
        with refused(refusal):
            Ctap2(channel)
        with refused(Refusal.CLOSED):
            Ctap2(channel)


@pytest.mark.any_key
def test_nothing_stateful_crosses_the_boundary(pqsk_key):
    outside, challenge = Ctap2(pqsk_key.device), bytes(32)
    for site, user in [("a.example", b"1"), ("a.example", b"2"), ("b.example", b"1")]:
        es256 = [{"type": "public-key", "alg": -7}]
        outside.make_credential(challenge, {"id": site}, {"id": user}, es256, options={"rk": True})
    pqsk_key.set_pin(PIN)
    inside = Ctap2(pair(pqsk_key.device))

    def token(ctap, permission, site=None):
        pin = ClientPin(ctap)
        return pin.protocol, pin.get_pin_token(PIN, permission, site)

    def manager(ctap, unlocked_by):
        return CredentialManagement(ctap, *token(unlocked_by, ClientPin.PERMISSION.CREDENTIAL_MGMT))

    def sign_in(ctap):
        protocol, secret = token(ctap, ClientPin.PERMISSION.GET_ASSERTION, "a.example")
        proof = protocol.authenticate(secret, challenge)
        ctap.get_assertion("a.example", challenge, None, None, None, proof, protocol.VERSION)

    commands = [
        (sign_in, Ctap2.get_next_assertion),
        (lambda c: manager(c, c).enumerate_rps_begin(), lambda c: c.credential_mgmt(3)),
        (
            lambda c: manager(c, c).enumerate_creds_begin(sha256(b"a.example")),
            lambda c: c.credential_mgmt(5),
        ),
    ]
    for here, there in (inside, outside), (outside, inside):
        for begin, go_on in commands:
            begin(here)
            go_on(here)
            begin(here)
            with pytest.raises(CtapError, match="NOT_ALLOWED"):
                go_on(there)
        with pytest.raises(CtapError, match="PIN_AUTH_INVALID"):
            manager(there, here).get_metadata()

    # Nor from one channel into the next, which anyone can open with a touch.
    sign_in(inside)
    inside.device = pair(pqsk_key.device)
    with pytest.raises(CtapError, match="NOT_ALLOWED"):
        inside.get_next_assertion()


def test_every_handshake_takes_a_touch(pqsk_key, cli):
    cli(pqsk_key, "pair")
    cli(pqsk_key, "verify")
    cli(pqsk_key, "pin", "set", typed=PIN)
    assert pqsk_key.prompts == 3

    commits = pqsk_key.commits
    pqsk_key.touch("deny")
    assert "denied" in cli(pqsk_key, "verify", fails=True)
    assert "denied" in cli(pqsk_key, "credentials", "list", typed=PIN, fails=True)
    with pytest.raises(CtapError, match="OPERATION_DENIED"):
        pair(pqsk_key.device)
    assert pqsk_key.commits == commits


def test_power_cuts_repeat_no_key(pqsk_key):
    seen = pair(pqsk_key.device).seen
    while seen.index < 31:
        seen = connect(pqsk_key.device, [seen.fingerprint], seen).seen
    for step in range(7):
        pqsk_key.cut_power(step)
        with pytest.raises(ConnectionError):
            connect(pqsk_key.device, [seen.fingerprint], seen)
        pqsk_key.replug()
        before, seen = seen, connect(pqsk_key.device, [seen.fingerprint], seen).seen
        assert (seen.leaf, seen.index) > (before.leaf, before.index)


def test_a_new_identity_is_another_key(pqsk_key, cli):
    first = json.loads(cli(pqsk_key, "pair", "--json"))["fingerprint"]
    paired = cli(pqsk_key, "pair", "--new-identity")
    assert first not in paired
    assert "lists 2 keys" in paired
    assert first not in cli(pqsk_key, "verify")


def test_nothing_goes_to_another_key_unless_asked(pqsk_key, pqsk_start_key, cli, tmp_path):
    other = pqsk_start_key()
    assert "lists no key" in cli(pqsk_key, "verify", fails=True)
    assert "lists no key" in cli(other, "pin", "set", "--known-keys", "typo", typed=PIN, fails=True)
    assert cli(pqsk_key, "pair", "--name", "blue key").startswith("Paired with SHA256:")
    assert cli(pqsk_key, "pair").startswith("Already paired")
    assert "(blue key)" in cli(pqsk_key, "verify")

    fingerprint = pair(other.device).fingerprint
    for command in ("verify", "pin set", "pin change", "credentials list", "config always-uv on"):
        error = cli(other, *command.split(), typed=PIN, fails=True)
        assert f"not a paired key: its identity is {fingerprint}" in error
    cli(other, "pin", "set", "--no-channel", typed=PIN)

    (tmp_path / "typed").write_text(f"{fingerprint}\n")
    cli(other, "credentials", "list", "--known-keys", "typed", typed=PIN)
    cli(pqsk_key, "verify", "--known-keys", "typed", fails=True)


@contextmanager
def cable(key, change):
    """A socket that leads to `key`. Yields its path, and the CTAP2 commands that it carried.

    `change(step, report)` may edit the first report of each answer to the channel's command.
    """
    commands = []

    def carry(listener):
        with listener.accept()[0] as host, closing(socket.socket(socket.AF_UNIX)) as device:
            device.connect(str(key.socket))
            answers = threading.Thread(target=answer, args=(device, host))
            answers.start()
            with suppress(ConnectionResetError):  # A host that refuses may leave mid-answer.
                while report := host.recv(64, socket.MSG_WAITALL):
                    if report[4] == 0x90:
                        commands.append(report[7:9])
                    device.sendall(report)
            device.shutdown(socket.SHUT_RDWR)
            answers.join()

    def answer(device, host):
        with suppress(ConnectionError):
            while report := device.recv(64, socket.MSG_WAITALL):
                host.sendall(change(commands[-1][1], report) if report[4] == 0x90 else report)

    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        path = Path(folder) / "cable"
        listener.bind(str(path))
        listener.listen()
        thread = threading.Thread(target=carry, args=(listener,), daemon=True)
        thread.start()
        yield path, commands
        thread.join()


def test_the_commands_use_the_channel_and_never_fall_back(pqsk_key, cli):
    cli(pqsk_key, "pair")
    for command in ("pin set", "credentials list", "config always-uv on"):
        with cable(pqsk_key, lambda _, report: report) as (path, commands):
            cli(path, *command.split(), typed=PIN)
        assert commands[:2] == [b"\x51\x01", b"\x51\x02"]
        assert set(commands[2:]) == {b"\x51\x03"}

    def unknown_command(report):
        return report[:5] + b"\x00\x01\x01" + report[8:]

    for step, change, message in [
        (1, unknown_command, "does not support pairing"),
        (2, flip(20), "a message was altered"),
        (3, flip(11), "may or may not have run: a message was repeated, lost or reordered"),
        (3, unknown_command, "may or may not have run"),
    ]:
        with cable(pqsk_key, lambda at, r, s=step, c=change: c(r) if at == s else r) as (
            path,
            sent,
        ):
            assert message in cli(path, "credentials", "list", typed=PIN, fails=True)
        assert sent == [bytes([0x51, number]) for number in range(1, step + 1)]
