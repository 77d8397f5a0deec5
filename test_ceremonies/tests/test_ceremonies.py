"""python-fido2's client drives the running key against the running server."""

from itertools import cycle

import pytest
from fido2.ctap2 import Ctap2
from fido2.utils import websafe_decode

from pqsk import SUITES
from pqsk.testing import User
from serve_rig import register_as
from support import ERR, PIN, accounts, refusal, refused, signature_of, with_response

LOSSES_TO_REACH = {"shallow": 0, "deep": 4, "backup": 20}


@pytest.fixture
def user_of(pqsk_key, pqsk_start_server):
    return lambda suite: User(pqsk_key, pqsk_start_server("--suite", suite))


@pytest.fixture
def user(pqsk_user):
    """Registered with the default suite."""
    assert pqsk_user.register()["algorithm"] == SUITES["sdmss-128"].algorithm
    return pqsk_user


def tier(user, **how):
    """Signs in at the first touch, with no retry."""
    answer = user.finish(user.sign(**how))
    assert answer["username"] == user.name
    return answer["tier"]


@pytest.mark.any_key
@pytest.mark.parametrize("envelope", [False, True], ids=["by number", "by envelope"])
@pytest.mark.parametrize("discoverable", [False, True], ids=["listed", "discoverable"])
@pytest.mark.parametrize("suite", [name for name in SUITES if SUITES[name].params.version == 1])
def test_every_suite_signs_in_across_restarts(user_of, suite, discoverable, envelope):
    user = user_of(suite)
    registered = user.register(discoverable=discoverable, envelope=envelope)
    assert registered == {"username": "alice", "algorithm": SUITES[suite].algorithm}
    assert tier(user) == "shallow"
    user.key.replug()
    assert tier(user) == "shallow"
    user.lose(SUITES[suite].params.shallow_leaves)
    user.key.replug()
    user.server.restart()
    assert [tier(user), tier(user)] == ["deep", "shallow"]
    if discoverable:
        assert tier(user, usernameless=True) == "shallow"
    else:
        with refused(ERR.NO_CREDENTIALS):
            user.sign(usernameless=True)


@pytest.mark.any_key
@pytest.mark.parametrize("suite", ["sdmss-128", "sdmss-128-compact"])
def test_losses_push_the_key_down_the_tiers_and_the_server_catches_up(user_of, suite):
    user = user_of(suite)
    user.register()
    for losses, expected in (3, "shallow"), (4, "deep"), (19, "deep"), (20, "backup"):
        user.lose(losses)
        assert [tier(user), tier(user)] == [expected, "shallow"]


def hinted(user):
    """The key's entry in a new sign-in's options, as CTAP takes it."""
    options = user.post("/api/login/start", {"username": user.name})["publicKey"]
    [allowed] = options["allowCredentials"]
    return {"type": "public-key", "id": websafe_decode(allowed["id"])}


def test_the_default_suite_recovers_after_1000_losses(user):
    # Straight over CTAP: a client would ask the key several things for each.
    ctap, allowed = Ctap2(user.key.device), hinted(user)
    for _ in range(1000):
        assert len(ctap.get_assertion("localhost", bytes(32), [allowed]).signature) > 1
    assert [tier(user), tier(user)] == ["backup", "shallow"]


def test_a_thousand_probes_spend_nothing_and_write_nothing(user):
    def stored():
        files = sorted(path for path in user.key.store.rglob("*") if path.is_file())
        return user.key.commits, [(path.stat().st_mtime_ns, path.read_bytes()) for path in files]

    allowed = hinted(user)
    before, prompts, ctap = stored(), user.key.prompts, Ctap2(user.key.device)
    for _ in range(1000):
        probe = ctap.get_assertion("localhost", bytes(32), [allowed], options={"up": False})
        assert (probe.signature, probe.credential) == (b"\xff", allowed)
    assert (stored(), user.key.prompts) == (before, prompts)

    signed = user.sign()
    assert signature_of(signed)[:5] == bytes([0, 0, 0, 0, 1]), "the first leaf signs"
    assert user.finish(signed)["tier"] == "shallow"
    assert stored() != before


@pytest.mark.parametrize(("expected", "losses"), LOSSES_TO_REACH.items())
def test_a_changed_byte_of_a_signature_is_refused_and_changes_no_record(
    pqsk_key, pqsk_start_server, expected, losses
):
    # A ceremony serves once, but this server remembers only the last two that it refused.
    # Going round three lets each alteration meet the right challenge.
    user = User(pqsk_key, pqsk_start_server("--max-ceremonies", "1"))
    user.register()
    user.lose(losses)
    answers, before = cycle([user.sign() for _ in range(3)]), accounts(user.server)
    # pq_sig's tests change every byte. Here the backup tier's long proof is only sampled.
    size = len(signature_of(next(answers)))
    for place in (p for p in range(size) if size < 1000 or p < 200 or p % 15 == 0):
        signed = next(answers)
        altered = bytearray(signature_of(signed))
        altered[place] ^= 1 << place % 8
        assert refusal(user.finish, with_response(signed, signature=altered)) == "retry", place
    assert accounts(user.server) == before
    assert user.finish(next(answers))["tier"] == expected
    assert accounts(user.server) != before


@pytest.mark.any_key
def test_a_usernameless_sign_in_past_the_window_gets_a_hinted_retry(pqsk_user):
    pqsk_user.key.set_pin(PIN)
    pqsk_user.register(discoverable=True)
    for _ in range(4):
        pqsk_user.sign(usernameless=True)
    assert refusal(pqsk_user.finish, pqsk_user.sign(usernameless=True)) == "retry"
    assert pqsk_user.sign_in(usernameless=True) == {"username": "alice", "tier": "deep"}


@pytest.mark.any_key
@pytest.mark.parametrize("algorithm", [-7, -8, -48], ids=["ES256", "EdDSA", "ML-DSA-44"])
def test_other_algorithms_sign_in_with_no_tier(pqsk_user, algorithm):
    assert register_as(pqsk_user, algorithm)["algorithm"] == algorithm
    assert [tier(pqsk_user), tier(pqsk_user)] == [None, None]
