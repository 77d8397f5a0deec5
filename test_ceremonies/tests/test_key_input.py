"""Malformed CTAPHID and CBOR get the error that CTAP names, and the key carries on."""

import random
import struct
from contextlib import closing

import pytest
from fido2 import cbor
from fido2.ctap2 import Ctap2
from fido2.hid import CTAPHID

from pqsk import open_socket
from pqsk.transport import SocketConnection
from support import ERR, RP, Site

pytestmark = pytest.mark.any_key

BROADCAST = 0xFFFFFFFF
MAKE, GET = 1, 2
TOO_MUCH = {ERR.REQUEST_TOO_LARGE, ERR.LIMIT_EXCEEDED}
REGISTRATION = {
    1: bytes(32),
    2: RP,
    3: {"id": b"alice"},
    4: [{"type": "public-key", "alg": -65601}],
}
ASSERTION = {1: RP["id"], 2: bytes(32)}


@pytest.fixture
def key(pqsk_key):
    """Afterwards the key must still sign in, with no leaf spent."""
    site = Site(pqsk_key)
    credential = site.register()
    yield pqsk_key
    assert site.sign_in(credential).leaf == 0
    assert "panicked" not in pqsk_key.output


def first(channel, command, size, data=b""):
    return (struct.pack(">IBH", channel, 0x80 | command, size) + data).ljust(64, b"\0")


def continuation(channel, sequence):
    return struct.pack(">IB", channel, sequence).ljust(64, b"\0")


def test_malformed_ctaphid(key):
    with closing(SocketConnection(key.socket)) as wire:
        wire.write_packet(first(BROADCAST, CTAPHID.INIT, 8, b"my nonce"))
        nonce, ours = struct.unpack_from(">8sI", wire.read_packet(), 7)
        assert nonce == b"my nonce"
        long_ping = first(ours, CTAPHID.PING, 100)
        for name, packets, error in [
            ("unknown command", [first(ours, 0x22, 0)], ERR.INVALID_COMMAND),
            ("channel 0", [first(0, CTAPHID.PING, 0)], ERR.INVALID_CHANNEL),
            ("broadcast", [first(BROADCAST, CTAPHID.PING, 0)], ERR.INVALID_CHANNEL),
            ("unallocated", [first(0x7654_3210, CTAPHID.PING, 0)], ERR.INVALID_CHANNEL),
            ("short nonce", [first(ours, CTAPHID.INIT, 7)], ERR.INVALID_LENGTH),
            ("too long", [first(ours, CTAPHID.PING, 7610)], ERR.INVALID_LENGTH),
            ("out of order", [long_ping, continuation(ours, 1)], ERR.INVALID_SEQ),
            ("begun twice", [long_ping, long_ping], ERR.INVALID_SEQ),
        ]:
            for packet in packets:
                wire.write_packet(packet)
            assert wire.read_packet()[4:8] == bytes([0x80 | CTAPHID.ERROR, 0, 1, error]), name

        # A stray continuation or CANCEL has no answer, so the next report is the ping's.
        wire.write_packet(continuation(ours, 0))
        wire.write_packet(first(ours, CTAPHID.CANCEL, 0))
        wire.write_packet(ping := first(ours, CTAPHID.PING, 2, b"hi"))
        assert wire.read_packet() == ping


def test_a_client_that_leaves_in_mid_report_harms_no_other(key):
    wire = SocketConnection(key.socket)
    wire._socket.sendall(b"half a report")
    wire.close()
    with closing(open_socket(key.socket)) as device:
        assert device.ping(b"x" * 1000) == b"x" * 1000


def request(command, fields, **changes):
    fields = fields | {int(name[1:]): value for name, value in changes.items()}
    return bytes([command]) + cbor.encode({k: v for k, v in fields.items() if v is not None})


def test_malformed_cbor(key):
    unknown = [{"type": "public-key", "id": bytes(285)}]
    limit = Ctap2(key.device).info.max_msg_size
    for name, message, errors in [
        ("no command", b"", {ERR.INVALID_LENGTH, ERR.INVALID_PARAMETER}),
        ("unknown command", b"\x3e", {ERR.INVALID_COMMAND}),
        ("cut short", request(MAKE, REGISTRATION)[:-3], {ERR.INVALID_CBOR}),
        ("trailing bytes", request(GET, ASSERTION) + b"\0", {ERR.INVALID_CBOR}),
        ("keys out of order", b"\x02\xa2\x02\x40\x01\x60", {ERR.INVALID_CBOR}),
        ("a key twice", b"\x02\xa2\x01\x60\x01\x60", {ERR.INVALID_CBOR}),
        ("not UTF-8", b"\x02\xa1\x01\x61\xff", {ERR.INVALID_CBOR}),
        ("nested deeply", b"\x02\xa1\x01" + b"\x81" * 100 + b"\0", {ERR.INVALID_CBOR}),
        ("endless array", b"\x02\xa1\x03\x9b" + b"\xff" * 8, {ERR.INVALID_CBOR, *TOO_MUCH}),
        ("many items", request(GET, ASSERTION, _3=[0] * (limit - 60)), TOO_MUCH),
        ("not a map", b"\x01\x80", {ERR.CBOR_UNEXPECTED_TYPE}),
        ("no user", request(MAKE, REGISTRATION, _3=None), {ERR.MISSING_PARAMETER}),
        ("no algorithms", request(MAKE, REGISTRATION, _4=None), {ERR.MISSING_PARAMETER}),
        ("algorithms as text", request(MAKE, REGISTRATION, _4="x"), {ERR.CBOR_UNEXPECTED_TYPE}),
        (
            "unknown algorithm",
            request(MAKE, REGISTRATION, _4=[{"type": "public-key", "alg": -65600}]),
            {ERR.UNSUPPORTED_ALGORITHM},
        ),
        (
            "silent registration",
            request(MAKE, REGISTRATION, _7={"up": False}),
            {ERR.INVALID_OPTION},
        ),
        ("no site", request(GET, ASSERTION, _1=None), {ERR.MISSING_PARAMETER}),
        (
            "ID as text",
            request(GET, ASSERTION, _3=[unknown[0] | {"id": ""}]),
            {ERR.CBOR_UNEXPECTED_TYPE},
        ),
        ("unknown hinted ID", request(GET, ASSERTION, _3=unknown), {ERR.NO_CREDENTIALS}),
    ]:
        answer = key.device.call(CTAPHID.CBOR, message)
        assert answer in {bytes([error]) for error in errors}, name


def test_mangled_requests_always_get_an_answer(key):
    chance = random.Random(1)
    listed = [{"type": "public-key", "id": chance.randbytes(76)}]
    samples = [request(MAKE, REGISTRATION, _5=listed), request(GET, ASSERTION, _3=listed)]
    statuses = set()
    for _ in range(200):
        message = bytearray(chance.choice(samples))
        for _ in range(chance.randint(2, 5)):
            message[chance.randrange(1, len(message))] = chance.randrange(256)
        statuses.add(key.device.call(CTAPHID.CBOR, bytes(message))[0])
    assert {ERR.INVALID_CBOR, ERR.NO_CREDENTIALS} <= statuses
    assert not statuses & {ERR.OTHER, *range(0xF0, 0x100)}
