"""The Python verifier against the known answers, and on bad input."""

from dataclasses import replace

import pytest
from cryptography.exceptions import InvalidSignature
from fido2.cose import CoseKey

from pqsk import SUITES, Params, Position, Reason, Record, VerificationError, verify
from pqsk._envelope import split_id
from pqsk.cose import SdMssKey
from pqsk.testing._model_key import ModelKey
from support import stories

EPOCH, OTHER_EPOCH, MESSAGE = b"E" * 16, b"F" * 16, b"message"
BACKUP_RANDOM_SIZE = 2484

each_story = pytest.mark.parametrize("story", stories(), ids=lambda story: story["name"])


def unhex(fields, *names):
    return [bytes.fromhex(fields[name]) for name in names]


@pytest.fixture(scope="module")
def key():
    return ModelKey(SUITES["sdmss-128"].params, b"s" * 32, EPOCH)


@each_story
def test_known_answers(story):
    for step in story["steps"]:
        public, message, signature, after = unhex(
            step, "record", "message", "signature", "recordAfter"
        )
        record = Record.from_bytes(public)
        assert bytes(record) == public
        if step["tier"] is None:
            with pytest.raises(VerificationError):
                verify(record, message, signature)
        else:
            verified = verify(record, message, signature)
            assert (verified.tier, bytes(verified.record)) == (step["tier"], after)


@each_story
def test_known_envelopes(story):
    parts = split_id(bytes.fromhex(story["envelopeId"]))
    assert parts == (b"\x11" * 32, bytes.fromhex(story["steps"][0]["record"]))


@each_story
def test_known_hints_and_the_model_key(story):
    params, seed = unhex(story, "params", "seed")
    key = ModelKey(Params.from_bytes(params), seed, b"")
    for step in (step for step in story["steps"] if step["tier"] and step["key"]):
        public, message, signature = unhex(step, "record", "message", "signature")
        record, state = Record.from_bytes(public), step["key"]
        assert key.record(record.position) == record
        epoch, key.parent = unhex(state, "E", "parent")
        key.position, key.reason = Position(epoch, state["s"], state["d"]), state["reason"]
        hint = bytes.fromhex(step["hint"] or "00" * 44)
        has_ticket = record._mask(hint[:12], hint[12:])[-8:] == record.ticket
        hint = record.read_hint(hint) if has_ticket else None
        fixed = slice(-BACKUP_RANDOM_SIZE if step["tier"] == "backup" else None)
        made = key.sign(hint, message, bytes.fromhex(step["keyAfter"]["E"]))
        assert made[fixed] == signature[fixed]


def test_hints_are_masked_afresh(key):
    record = key.record(Position(EPOCH, 7, 3))
    first, second = record.hint(), record.hint()
    assert first[12:] != second[12:]
    assert record.read_hint(first) == record.read_hint(second) == record.position


def at(shallow, deep, epoch=EPOCH):
    return Position(epoch, shallow, deep)


@pytest.mark.parametrize(
    ("step", "sign"),
    [
        ("position", lambda key: key.shallow(at(5, 5), MESSAGE, 1, False)),
        ("position", lambda key: key.shallow(at(7, 5), MESSAGE, 1, False)),
        ("position", lambda key: key.shallow(at(10, 5), MESSAGE, 4, True)),
        ("position", lambda key: key.shallow(at(6, 4), MESSAGE, 1, True)),
        ("one-time key", lambda key: key.shallow(at(6, 6), MESSAGE, 1, False)),
        ("one-time key", lambda key: key.shallow(at(6, 5), b"another", 1, False)),
        ("encoding", lambda key: key.shallow(at(6, 5), MESSAGE, 5, False)),
        ("encoding", lambda key: key.shallow(at(6, 2**31), MESSAGE, 1, True)),
        ("encoding", lambda key: key.shallow(at(6, 5), MESSAGE, 1, False) + b"\0"),
        ("encoding", lambda key: key.deep(at(9, 6), MESSAGE, 5, count=3)),
        ("encoding", lambda key: key.deep(at(9, 6), MESSAGE, 5, with_root=False)),
        ("position", lambda key: key.deep(at(4, 6), MESSAGE, 5)),
        ("position", lambda key: key.deep(at(9, 5), MESSAGE, 5)),
        ("position", lambda key: key.deep(at(9, 22), MESSAGE, 5)),
        ("deep path", lambda key: key.deep(at(9, 6), MESSAGE, 4)),
        ("position", lambda key: key.backup(MESSAGE, at(4, 9))),
        ("position", lambda key: key.backup(MESSAGE, at(9, 4))),
        ("position", lambda key: key.backup(MESSAGE, at(0, 0, OTHER_EPOCH), b"G" * 16, 2)),
        ("position", lambda key: key.backup(MESSAGE, at(0, 0, OTHER_EPOCH), EPOCH, 0)),
        ("encoding", lambda key: key.backup(MESSAGE, at(9, 9), reason=4)),
        ("ES256", lambda key: key.backup(b"another", at(9, 9))),
        ("ML-DSA-44", lambda key: key.backup(MESSAGE, at(9, 9))[:-2420] + bytes(2420)),
        ("backup keys", lambda key: ModelKey(key.params, b"t" * 32, EPOCH).backup(MESSAGE)),
        ("marker", lambda key: b"\xff"),
        ("encoding", lambda key: b""),
    ],
)
def test_even_the_key_cannot_break_a_rule(key, step, sign):
    with pytest.raises(VerificationError) as refusal:
        verify(key.record(at(5, 5)), MESSAGE, sign(key))
    assert refusal.value.step == step


def test_a_new_epoch_is_reported_once(key):
    signature = key.backup(MESSAGE, at(0, 0, OTHER_EPOCH), EPOCH, 3)
    first = verify(key.record(at(5, 5)), MESSAGE, signature)
    assert first.new_epoch is Reason.VERIFIER_AHEAD
    assert verify(first.record, MESSAGE, signature).new_epoch is None


@pytest.mark.parametrize(
    "params",
    [
        "021002044401",
        "011102044401",
        "011006044401",
        "011002004401",
        "0110020b4401",
        "011002045401",
        "011002044501",
        "011002044402",
        "011802044401",
        "0110020444",
    ],
)
def test_parameters_outside_the_protocol_are_refused(params):
    with pytest.raises(ValueError, match=r"\d"):
        Params.from_bytes(bytes.fromhex(params))


def test_a_record_has_an_exact_length_and_small_counters(key):
    record = key.record()
    public = bytes(record)
    too_far = bytes(replace(record, position=at(2**31, 0)))
    for bad in [public[:size] for size in range(len(public))] + [public + b"\0", too_far]:
        with pytest.raises(ValueError, match="not an sd-MSS public key"):
            Record.from_bytes(bad)


def test_a_record_does_not_show_its_hint_key(key):
    assert repr(key.record().hint_key) not in repr(key.record())


def test_python_fido2_finds_the_cose_classes(key):
    cose = CoseKey.parse({1: 7, 3: -65601, -1: bytes(key.record())})
    assert cose == SdMssKey.from_record(key.record())
    signature = key.shallow(at(1, 0), MESSAGE, 1, False)
    cose.verify(MESSAGE, signature)
    with pytest.raises(InvalidSignature):
        cose.verify(b"another", signature)
    with pytest.raises(ValueError, match="not those of algorithm -65602"):
        CoseKey.parse({**cose, 3: -65602}).verify(MESSAGE, signature)
