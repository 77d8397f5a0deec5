"""`pqsk-kit explain`."""

import base64
import json
import random
import re
from contextlib import suppress

import pytest

from pqsk import Record
from pqsk._explain import explain
from support import FIXTURE, kit, stories

STORY = stories()[0]
STEP = STORY["steps"][1]
SIGNATURE, RECORD = bytes.fromhex(STEP["signature"]), bytes.fromhex(STEP["record"])


def shown(value, record=None):
    data = value if isinstance(value, bytes) else value.encode()
    return re.sub(" +", " ", "\n".join(explain(data, record).lines()))


@pytest.mark.parametrize("story", stories(), ids=lambda story: story["name"])
def test_every_known_key_and_signature_is_recognised(story):
    for step in story["steps"]:
        record = Record.from_bytes(bytes.fromhex(step["record"]))
        key = shown(step["record"])
        assert key.startswith("sd-MSS public key")
        assert f"deep root {record.root.hex()}" in key
        heading, *fields = shown(step["signature"], record).splitlines()
        assert heading.startswith("sd-MSS marker" if not fields else "sd-MSS signature")
        assert step["tier"] is None or f": {step['tier']}" in fields[0]


def test_a_signature_is_shown_field_by_field():
    lines = shown(SIGNATURE.hex()).splitlines()
    assert lines[:5] == [
        "sd-MSS signature 597 bytes, of sdmss-128 or sdmss-128-pure or sdmss-128-hash",
        " head 0x00: shallow leaf 1 signs, and announces 1 shallow",
        " shallow counter 2",
        f" randomizer R {SIGNATURE[5:21].hex()}",
        f" announced leaf {SIGNATURE[21:37].hex()}",
    ]
    assert lines[-1] == f" WOTS+ chain 34 {SIGNATURE[-16:].hex()}"


@pytest.mark.parametrize(
    "spelling",
    [
        SIGNATURE,
        SIGNATURE.hex().upper() + "\r\n",
        "0x" + SIGNATURE.hex(),
        SIGNATURE.hex(":"),
        ", ".join(f"0x{byte:02x}" for byte in SIGNATURE),
        SIGNATURE.hex("\n", -30),
        base64.encodebytes(SIGNATURE),
        base64.urlsafe_b64encode(SIGNATURE).rstrip(b"="),
        f' "{base64.b64encode(SIGNATURE).decode()}",',
        SIGNATURE.hex().encode("utf-16"),
        f"```text\n{SIGNATURE.hex()}\n```\n",
    ],
    ids=range(11),
)
def test_every_spelling_gives_the_same(spelling):
    assert shown(spelling) == shown(SIGNATURE.hex())


def test_the_record_unmasks_a_hint():
    assert "give --record" in shown(STEP["hint"])
    run = kit("explain", "--record", RECORD.hex(), stdin="11" * 32 + STEP["hint"])
    assert "at the record's position" in run.stdout
    assert re.search(r"shallow counter +1\n", run.stdout)


@pytest.mark.parametrize(
    ("value", "heading"),
    [
        (STORY["envelopeId"], "ES256 envelope"),
        (STORY["params"], "sd-MSS parameters sdmss-128"),
        (b"sd-MSS\1\2alice".hex(), "user handle asks for sdmss-128-pure"),
        ("_g", "sd-MSS marker 0xfe"),
        ("3006020101020102", "ECDSA signature"),
    ],
)
def test_other_values(value, heading):
    assert shown(value).startswith(heading)


def test_browser_responses_are_opened_all_the_way_down():
    registration, _, _, backup, _ = json.loads(FIXTURE.read_text())["ceremonies"]
    text = shown(json.dumps(registration["response"]))
    for part in "type webauthn.create", "algorithm -65601 (sdmss-128)", "backup commitment":
        assert part in text
    text = shown(json.dumps({"ceremony": "c", "credential": backup["response"]}))
    for part in "hinted credential ID", "flags 0x01 UP", "backup, in the first epoch":
        assert part in text


def test_the_command_takes_a_value_or_a_file(tmp_path):
    hyphenated = base64.urlsafe_b64encode(b"\xf8" + bytes(43)).decode()
    assert kit("explain", hyphenated).stdout.startswith("sd-MSS hint")
    (tmp_path / "key").write_bytes(RECORD)
    assert kit("explain", tmp_path / "key").stdout == kit("explain", RECORD.hex()).stdout != ""


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (" ", "empty"),
        ("no such.file", "is not hex, base64, JSON or the name of a file"),
        (SIGNATURE[:-1].hex(), "before the end of its WOTS. chain 34"),
        (RECORD.hex() + "00", "as a public key, it has 167 bytes, and should have 166"),
        ('{"a": ', "not JSON"),
        ("[" * 20 + "]" * 20, "nested more than 16"),
        ("00" * 2**20, "limit of 1 MiB"),
    ],
    ids=range(7),
)
def test_what_cannot_be_explained_says_why(value, complaint):
    with pytest.raises(ValueError, match=complaint):
        shown(value)


def test_mangled_values_are_explained_or_refused_in_printable_text():
    chance = random.Random(1)
    response = json.loads(FIXTURE.read_text())["ceremonies"][0]["response"]["response"]
    samples = [base64.urlsafe_b64decode(text + "==") for text in response.values()]
    explained = 0
    for _ in range(2000):
        data = bytearray(chance.choice([*samples, RECORD, SIGNATURE]))
        for _ in range(3):
            data[chance.randrange(len(data))] = chance.randrange(256)
        with suppress(ValueError):
            lines = shown(data.hex()).split("\n")
            assert all(line.isprintable() for line in lines)
            explained += 1
    assert 500 < explained < 2000
