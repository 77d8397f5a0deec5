"""`sdmss-128-hash` and `--snapshots`, on the running software key."""

import random
import shutil
import subprocess

import pytest
from fido2.ctap2 import Ctap2

from pqsk import SUITES, Reason, VerificationError, verify
from pqsk._explain import explain
from pqsk._rust import Question, Refusal, ask_rust
from pqsk.server import RetryError
from pqsk.testing import User
from serve_rig import logged
from support import ERR, FIXTURE, Site, kit, refused

HASH = "sdmss-128-hash"


class Disk:
    """The key's store and its anchor, copied and put back into the same files."""

    def __init__(self, key, copies):
        self.key, self.copies = key, copies

    def snapshot(self):
        self.key.unplug()
        for name in ("store", "state"):
            shutil.copytree(self.key.store.parent / name, self.copies / name, dirs_exist_ok=True)
        self.key.plug_in()

    def roll_back(self):
        self.key.unplug()
        for name in ("store", "state"):
            shutil.copytree(self.copies / name, self.key.store.parent / name, dirs_exist_ok=True)
        self.key.plug_in()
        assert "copied or restored" not in self.key.output


def held(site, credential):
    return site.store.load(credential.credential_id).public_key.record


def unheard(site, credential):
    """A sign-in that never reaches the site: its record, the message and the signature."""
    response = site.sign(credential)[1].response
    message = response.authenticator_data + response.client_data.hash
    return held(site, credential), message, response.signature


def leaves_signed_across_rollbacks(key, suite, copies):
    site, disk, leaves = Site(key, suite), Disk(key, copies), []
    credential = site.register()
    for turn in range(6):
        if turn % 3 == 0:
            site.sign_in(credential)
            site.sign_in(credential)
            disk.snapshot()
        # After a restart, leaves sign only once the site has heard of the new epoch.
        if turn % 3 == 2:
            site.sign_in(credential)
        for _ in range(6):
            verified = verify(*unheard(site, credential))
            if verified.leaf is not None:
                leaves.append((verified.record.position.epoch, verified.tier, verified.leaf))
        disk.roll_back()
    site.sign_in(credential)
    assert leaves
    return leaves


@pytest.mark.parametrize(
    ("suite", "options", "is_safe"),
    [(HASH, (), True), ("sdmss-128", ("--snapshots", "disk"), True), ("sdmss-128", (), False)],
)
def test_a_disk_put_back_with_its_anchor(pqsk_start_key, tmp_path, suite, options, is_safe):
    """The last case shows that the key does not notice these rollbacks."""
    leaves = leaves_signed_across_rollbacks(pqsk_start_key(*options), suite, tmp_path)
    assert (len(set(leaves)) == len(leaves)) == is_safe


@pytest.mark.parametrize("envelope", [False, True], ids=["by number", "by envelope"])
def test_restarts_and_old_tabs_are_renewals_at_one_touch(pqsk_key, pqsk_start_server, envelope):
    user = User(pqsk_key, pqsk_start_server("--suite", HASH))
    assert user.register(discoverable=True, envelope=envelope)["algorithm"] == -65606
    old_tab = user.post("/api/login/start", {"username": user.name})

    def sign_in(usernameless=False):
        user.finish(user.sign(usernameless=usernameless))
        latest = user.server.get("/api/keys", user.cookies)["keys"][0]["recent"][0]
        return latest["tier"], latest.get("renewed", False), latest["cloneWarning"]

    usual, renewal = ("shallow", False, False), ("backup", True, False)
    for usernameless in (False, True, True):
        assert sign_in(usernameless) == usual
        pqsk_key.replug()
        assert sign_in(usernameless) == renewal
    user.get(old_tab["publicKey"])
    assert sign_in() == renewal
    user.lose(14)
    assert [sign_in(), sign_in()] == [renewal, usual]
    assert "renewed its leaves" in logged(user.server, event="epoch_change")["message"]


def test_resumable_memory_signs_only_with_backup_keys(pqsk_start_key):
    key = pqsk_start_key("--snapshots", "memory")
    for suite in (HASH, "sdmss-128"):
        site = Site(key, suite)
        credential = site.register()
        for _ in range(3):
            verified = site.sign_in(credential)
            assert (verified.tier, verified.new_epoch) == ("backup", Reason.STATE_LOST)
            assert verified.renewed == (suite == HASH)
    assert SUITES["sdmss-128-pure"].algorithm not in [
        entry["alg"] for entry in Ctap2(key.device).info.algorithms
    ]
    with refused(ERR.UNSUPPORTED_ALGORITHM):
        Site(key, "sdmss-128-pure").register()


def test_a_pure_credential_is_told_why_and_works_again_without_the_option(pqsk_key, monkeypatch):
    site = Site(pqsk_key, "sdmss-128-pure")
    credential = site.register()
    pqsk_key.unplug()
    monkeypatch.setenv("PQSK_SNAPSHOTS", "disk")
    pqsk_key.plug_in()
    with pytest.raises(RetryError):
        site.sign_in(credential)
    assert "--snapshots" in pqsk_key.output
    monkeypatch.delenv("PQSK_SNAPSHOTS")
    pqsk_key.replug()
    assert site.sign_in(credential).leaf == 0


def test_the_option_reaches_the_unit_and_explains_a_refused_channel(
    pqsk_bin, pqsk_start_key, tmp_path
):
    def key(*arguments):
        settings = {"HOME": str(tmp_path), "PQSK_SNAPSHOTS": "disk"}
        command = [pqsk_bin, "key", *arguments]
        return subprocess.run(command, env=settings, capture_output=True, text=True, check=False)

    assert " --snapshots disk " in key("setup", "systemd").stdout
    socket = pqsk_start_key("--snapshots", "disk").socket
    assert "--snapshots" in key("pair", "--socket", socket).stderr


def test_both_verifiers_agree_on_its_signatures_and_on_altered_ones(pqsk_key):
    site, rng, cases = Site(pqsk_key, HASH), random.Random(0), []
    credential = site.register()
    for losses in (0, 5, 12, 13, 0):
        site.lose(credential, losses)
        record, message, signature = unheard(site, credential)
        cases += [(record, message, signature), (record, b"other", signature)]
        cases += [(record, message, signature[:-1]), (record, message, signature + b"\0")]
        cases += [(record, message, bytes([head]) + signature[1:]) for head in range(0x80, 0x87)]
        for place in (*range(1, 145, 4), *rng.sample(range(len(signature)), 20)):
            altered = bytearray(signature)
            altered[place] ^= 1 << rng.randrange(8)
            cases.append((record, message, bytes(altered)))
        site.sign_in(credential)
        cases.append((held(site, credential), message, signature))

    accepted = set()
    answers = ask_rust([Question(bytes(record), *rest) for record, *rest in cases])
    for case, answer in zip(cases, answers, strict=True):
        if isinstance(answer, Refusal):
            with pytest.raises(VerificationError):
                verify(*case)
        else:
            assert verify(*case) == answer
            accepted.add((case[2], answer.renewed))
    assert sorted(renewed for _, renewed in accepted) == [False] * 3 + [True] * 2


def test_explain_names_its_key_and_its_backup_signature(pqsk_key):
    site = Site(pqsk_key, HASH)
    credential = site.register()
    pqsk_key.replug()
    record, _, signature = unheard(site, credential)
    key, signed = ("\n".join(explain(v.hex().encode()).lines()) for v in (bytes(record), signature))
    assert "150 bytes" in key
    assert "an SLH-DSA key for each epoch" in key
    for expected in (f"5473 bytes, of {HASH}", "(renewal)", "FORS tree 19", "hypertree layer 3"):
        assert expected in signed


def test_its_committed_recording_replays_in_both_verifiers():
    run = kit("replay", FIXTURE.with_name("recording-hash-v1.json"))
    assert run.returncode == 0, run.stdout
    assert "renewal" in run.stdout
