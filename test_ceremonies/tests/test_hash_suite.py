"""`sdmss-128-hash` on the running software key."""

import random

import pytest

from pqsk import VerificationError, verify
from pqsk._explain import explain
from pqsk._rust import Question, Refusal, ask_rust
from pqsk.testing import User
from serve_rig import logged
from support import FIXTURE, Site, kit

HASH = "sdmss-128-hash"


def held(site, credential):
    return site.store.load(credential.credential_id).public_key.record


def unheard(site, credential):
    """A sign-in that never reaches the site: its record, the message and the signature."""
    response = site.sign(credential)[1].response
    message = response.authenticator_data + response.client_data.hash
    return held(site, credential), message, response.signature


@pytest.mark.parametrize("envelope", [False, True], ids=["by number", "by envelope"])
def test_restarts_and_old_tabs_are_renewals_at_one_touch(
    pqsk_start_key, pqsk_start_server, envelope
):
    pqsk_key = pqsk_start_key("--snapshots", "disk")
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


def test_explain_names_its_key_and_its_backup_signature(pqsk_start_key):
    pqsk_key = pqsk_start_key("--snapshots", "disk")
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
