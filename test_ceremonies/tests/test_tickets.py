"""Attestation tickets: `pqsk attest init`, `pqsk key provision`, and the kit's own verifier."""

import json
import shutil
from contextlib import suppress
from hashlib import sha256

import pytest
from fido2.ctap import CtapError

from pqsk import VerificationError
from pqsk._explain import explain
from pqsk.testing import User
from pqsk.tickets import Issuer
from support import PIN, REPOSITORY, kit
from ticket_rig import key_file, read_issuer, spend

VECTORS = json.loads((REPOSITORY / "libraries/pq_sig/tests/ots-ske.json").read_text())
HASHED = [case for case in VECTORS["issuers"] if case["scheme"] == 1]
(BILINEAR,) = [case for case in VECTORS["issuers"] if case["scheme"] == 2]


def verify(case, item):
    issuer = Issuer.from_bytes(bytes.fromhex(case["issuer"]))
    return issuer.verify(bytes.fromhex(item["message"]), bytes.fromhex(item["statement"]))


def shown(value):
    return [" ".join(line.split()) for line in explain(value.encode()).lines()]


def test_the_kit_agrees_with_the_vectors():
    assert [verify(case, good) for case in HASHED for good in case["accepted"]] == [
        0,
        5,
        0,
        682,
        1023,
    ]
    steps = []
    for bad in HASHED[0]["refused"]:
        with pytest.raises(VerificationError) as refusal:
            verify(HASHED[0], bad)
        steps.append(refusal.value.step)
    assert steps == ["anchor", "RP ID", "anchor", "ticket number", "anchor", "anchor", "statement"]
    with pytest.raises(VerificationError, match="bilinear, not post-quantum"):
        verify(BILINEAR, BILINEAR["accepted"][0])


def test_the_kit_explains_issuers_and_statements():
    statement = HASHED[1]["accepted"][1]["statement"]
    lines = shown(statement)
    assert lines[:3] == [
        "ticket statement 2308 bytes, hash",
        "issuer ID 41430202b031d9c4",
        "number 682, of key number 85",
    ]
    assert lines[-1] == f"path node 9 {statement[-32:]}"
    assert shown(HASHED[1]["issuer"])[:3] == ["ticket issuer hash", lines[1], "tickets 1024"]
    for value in BILINEAR["issuer"], BILINEAR["accepted"][0]["statement"]:
        assert shown(value)[0].endswith("bilinear, not post-quantum")
    with pytest.raises(ValueError, match="as a ticket's statement, it ends after 100 bytes"):
        shown(statement[:200])


def test_the_kit_replays_and_explains_a_registration(operator, pqsk_key, pqsk_server):
    ours, theirs = operator.init(), operator.init("other")
    operator.provision(pqsk_key, ours, 2)
    user, path = User(pqsk_key, pqsk_server), operator.folder / "recording.json"
    recording = user.record()
    user.register()  # A site that trusts no issuer takes it for no attestation.
    recording.save(path)

    good = kit(
        "replay", path, "--ticket-issuer", theirs / "issuer", "--ticket-issuer", ours / "issuer"
    )
    assert f"attested by ticket 16 of issuer {read_issuer(ours).id.hex()}" in good.stdout
    bad = kit("replay", path, "--ticket-issuer", theirs / "issuer")
    assert (good.returncode, bad.returncode, "is unknown" in bad.stdout) == (0, 1, True)
    assert "number 16, of key number 2" in shown(path.read_text())


def test_init_writes_an_issuer_and_private_files_and_overwrites_nothing(operator):
    printed = operator.ok("attest", "init", "a/b", "--rp-id", "example.com")
    folder = operator.folder / "a/b"
    files = {path: path.read_bytes() for path in sorted(folder.iterdir())}
    issuer, *keys = files
    assert read_issuer(folder).id.hex() in printed
    assert keys == [key_file(folder, number) for number in range(128)]
    assert {(files[key][:66], len(files[key])) for key in keys} == {(files[issuer], 66 + 8 * 196)}
    assert {key.stat().st_mode & 0o777 for key in keys} == {0o600}

    assert "already holds an issuer" in operator.fails("attest", "init", folder, "--rp-id", "a.b")
    for gone in issuer, keys[0]:
        del files[gone]
        gone.unlink()
    assert keys[1].name in operator.fails("attest", "init", folder, "--rp-id", "a.b")
    assert {path: path.read_bytes() for path in folder.iterdir()} == files


def test_init_reads_a_domain_as_a_browser_does(operator):
    for name, (typed, hashed) in enumerate(
        [(" Example.COM\r", b"example.com"), ("bücher.example", b"xn--bcher-kva.example")]
    ):
        assert read_issuer(operator.init(str(name), typed)).rp_id_hash == sha256(hashed).digest()
    for typed in (
        "https://example.com",
        "example.com:8443",
        "example.com/",
        "example.com.",
        "*.a.b",
        "",
    ):
        assert "a bare domain" in operator.fails("attest", "init", "x", "--rp-id", typed)
    assert "not an IP address" in operator.fails("attest", "init", "x", "--rp-id", "192.0.2.1")
    for keys in 0, 513:
        assert "1..=512" in operator.fails("attest", "init", "x", "--rp-id", "a.b", "--keys", keys)
    assert not (operator.folder / "x").exists()


def test_a_provisioned_key_attests_and_its_file_is_gone(operator, pqsk_key):
    folder = operator.init()
    link = operator.folder / "link"
    link.symlink_to(key_file(folder, 3))
    assert operator.left(pqsk_key) == []
    assert "key number 3 of issuer" in operator.ok(
        "key", "provision", link, "--socket", pqsk_key.socket
    )
    assert not key_file(folder, 3).exists()
    assert [spend(pqsk_key, folder) for _ in range(2)] == [24, 25]
    pqsk_key.replug()
    info = operator.ok("key", "info", "--socket", pqsk_key.socket)
    assert f"6 left, of issuer {read_issuer(folder).id.hex()} (hash)" in info


def test_a_bad_file_is_named_and_kept_and_the_key_is_not_asked(operator, pqsk_key):
    folder = operator.init()
    good, path = key_file(folder, 0).read_bytes(), folder / "bad"
    foreign = key_file(operator.init("other"), 0).read_bytes()
    for content, cause in [
        (b"", "it ends after 0 bytes"),
        (good[:-1], f"expected {len(good)} bytes"),
        (good + b"\n", f"expected {len(good)} bytes"),
        (good[:-1] + bytes([good[-1] ^ 1]), "ticket 8 of its 8 is damaged"),
        (good[:30] + bytes([good[30] ^ 1]) + good[31:], "they name different sites"),
        (good[:66] + foreign[66:], "ticket 1 of its 8 is damaged, or is not its issuer's"),
        (b"\3" + good[1:], "needs an upgrade of pqsk"),
        (good[:66], "is the public issuer"),
        (bytes(1 << 20), "over 4096 bytes"),
    ]:
        path.write_bytes(content)
        error = operator.fails("key", "provision", path, "--socket", pqsk_key.socket)
        assert cause in error
        assert str(path) in error
        assert path.read_bytes() == content
    assert (pqsk_key.prompts, operator.left(pqsk_key)) == (0, [])


def test_provisioning_needs_the_touch_the_pin_and_a_paired_key(operator, pqsk_start_key):
    path, key, paired = key_file(operator.init(), 0), pqsk_start_key(), pqsk_start_key()
    provision = "key", "provision", path, "--socket", key.socket
    key.touch_next("accept", "deny")
    assert "denied" in operator.fails(*provision)
    key.set_pin(PIN)
    assert "wrong PIN" in operator.fails(*provision, stdin="0000\n")
    operator.ok("key", "pair", "--socket", paired.socket)
    assert "not a paired key" in operator.fails(*provision, stdin=PIN)
    to_paired = "key", "provision", path, "--socket", paired.socket
    assert "another key" in operator.fails(*to_paired, "--fingerprint", "SHA256:" + "A" * 43)
    paired.touch_next("accept", "deny")
    assert "This is the paired key" in operator.fails(*to_paired)
    assert (path.exists(), operator.left(key)) == (True, [])
    operator.ok(*provision, "--unpaired", stdin=PIN)
    assert (path.exists(), operator.left(key)) == (False, [8])


def test_unspent_tickets_go_only_with_replace_and_spent_ones_never_return(operator, pqsk_key):
    first, second = operator.init(), operator.init("second")
    operator.provision(pqsk_key, first, 0)
    assert spend(pqsk_key, first) == 0
    error = operator.fails("key", "provision", key_file(second, 0), "--socket", pqsk_key.socket)
    assert "--replace" in error
    operator.provision(pqsk_key, second, 0, "--replace")
    assert "Tickets left: 7" in operator.provision(pqsk_key, first, 0, "--replace")
    assert [spend(pqsk_key, first) for _ in range(8)] == [1, 2, 3, 4, 5, 6, 7, None]
    error = operator.fails("key", "provision", key_file(first, 0), "--socket", pqsk_key.socket)
    assert "already spent" in error


def test_a_power_cut_at_each_step_of_the_write_releases_no_ticket_twice(operator, pqsk_key):
    folder, released = operator.init(), []
    operator.provision(pqsk_key, folder, 0)
    for step in range(7):
        pqsk_key.cut_power(step)
        with suppress(OSError, CtapError):
            released.append(spend(pqsk_key, folder))
        pqsk_key.replug()
    assert released == []
    (left,) = operator.left(pqsk_key)
    assert 0 < left < 8
    assert [spend(pqsk_key, folder) for _ in range(left + 1)] == [*range(8 - left, 8), None]


def test_tickets_wait_unharmed_while_restores_are_expected(operator, pqsk_start_key, monkeypatch):
    monkeypatch.setenv("PQSK_SNAPSHOTS", "none")
    key, folder = pqsk_start_key(), operator.init()
    operator.provision(key, folder, 0)
    for mode, ticket in ("memory", None), ("disk", None), ("none", 0):
        monkeypatch.setenv("PQSK_SNAPSHOTS", mode)
        key.replug()
        assert spend(key, folder) == ticket
    assert "--snapshots none" in key.output


def test_a_key_from_an_archive_has_no_tickets(operator, pqsk_key):
    operator.provision(pqsk_key, operator.init(), 0)
    pqsk_key.unplug()
    operator.ok("key", "backup", "archive", "--store", pqsk_key.store, stdin=PIN)
    shutil.rmtree(pqsk_key.store)
    operator.ok("key", "restore", "archive", "--store", pqsk_key.store, stdin=PIN)
    pqsk_key.plug_in()
    assert operator.left(pqsk_key) == []
