"""`SdMssServer`, with the running key."""

import json
import pickle

import pytest
from fido2.server import to_descriptor
from fido2.utils import websafe_encode

from pqsk import SUITES
from pqsk.server import MemoryStore, Refusal, RetryError, SdMssServer, user_id
from support import RP, Site, client

ES256 = -7


@pytest.fixture
def site(pqsk_key):
    return Site(pqsk_key)


@pytest.mark.parametrize("suite", SUITES)
def test_it_follows_the_key_through_every_tier(pqsk_key, suite):
    site, params = Site(pqsk_key, suite), SUITES[suite].params
    credential = site.register()
    story = [(0, "shallow"), (params.shallow_leaves, "deep"), (1, "shallow")]
    story += [(20, "backup"), (0, "shallow")] if params.backup else [(20, "deep")]
    for losses, tier in story:
        site.lose(credential, losses)
        verified = site.sign_in(credential)
        assert verified.tier == tier
        assert site.store.load(credential.credential_id).public_key.record == verified.record


def test_it_takes_the_calls_of_fido2_server_with_everything_as_json(site):
    def wire(value):
        return json.loads(json.dumps(value))

    server, browser = site.server, client(site.key)
    user = {"id": b"alice", "name": "alice"}
    options, state = server.register_begin(user, user_verification="discouraged")
    made = browser.make_credential(wire(dict(options))["publicKey"])
    credential = server.register_complete(wire(state), wire(dict(made))).credential_data
    site.store.add(credential)
    for listed in credential, to_descriptor(credential, ["usb"]):
        options, state = server.authenticate_begin([listed], user_verification="discouraged")
        got = browser.get_assertion(wire(dict(options))["publicKey"]).get_response(0)
        stored = server.authenticate_complete(wire(state), [credential], wire(dict(got)))
        assert stored == site.store.load(credential.credential_id) != credential


def test_an_envelope_comes_back_as_the_credential_in_it(pqsk_key):
    site = Site(pqsk_key, "sdmss-128-compact", envelope=True, allowed_algorithms=[])
    credential = site.register(discoverable=True, only=ES256)
    assert site.response.raw_id.endswith(b"sd-MSS")
    state, response = site.sign(None)
    assert user_id(response.response.user_handle) == b"alice"
    assert site.server.sign_in(state, [credential], response).verified.leaf == 0


def test_offering_es256_for_the_envelope_does_not_accept_es256(pqsk_key):
    site = Site(pqsk_key, envelope=True, allowed_algorithms=[])
    options, state = site.server.register_begin({"id": b"a"}, user_verification="discouraged")
    assert [entry.alg for entry in options.public_key.pub_key_cred_params] == [-65601, ES256]
    classical = {"user": {"id": "AA"}, "pubKeyCredParams": [{"type": "public-key", "alg": ES256}]}
    made = client(pqsk_key).make_credential({**options.public_key, **classical})
    with pytest.raises(ValueError, match="does not accept algorithm -7"):
        site.server.register_complete(state, made)


def test_bad_settings_name_the_fix():
    with pytest.raises(ValueError, match="must be a list of sdmss-128, "):
        SdMssServer(RP, store=MemoryStore(), suites="sdmss-128")
    with pytest.raises(ValueError, match="at most 56, or pass envelope=False"):
        Site(None, envelope=True).server.register_begin({"id": bytes(57)})


def test_webauthn_checks_come_first_and_commit_nothing(site):
    credential = site.register()
    state, response = site.sign(credential)
    for change, complaint in [
        ({"challenge": "AAAA"}, "Wrong challenge"),
        ({"user_verification": "required"}, "User verification required"),
        (site.begin(credential)[1] | {"challenge": state["challenge"]}, "Unknown credential ID"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            site.server.sign_in(state | change, [credential], response)
    unhinted = websafe_encode(credential.credential_id)
    with pytest.raises(ValueError, match="Unknown credential ID"):
        site.server.sign_in(state, [credential], {**response, "id": unhinted, "rawId": unhinted})
    assert site.store.load(credential.credential_id) == credential


def test_an_overtaken_sign_in_is_offered_a_retry(site):
    credential = site.register()
    state, response = site.sign(credential)
    site.sign_in(credential)
    with pytest.raises(RetryError) as caught:
        site.server.sign_in(state, [credential], response)
    assert str(caught.value) == "Touch your key once more to finish signing in."
    assert "behind the record" in caught.value.detail
    assert site.sign_in(caught.value.credential).leaf == 2


def test_a_retry_asks_for_as_much_and_its_failure_is_final(site):
    credential = site.register()
    error = RetryError("position", "", credential)
    strict = site.begin(credential, user_verification="required")[1]
    assert site.server.retry_begin(strict, error)[0].public_key.user_verification == "required"

    options, state = site.server.retry_begin(site.begin(credential)[1], error)
    response = client(site.key).get_assertion(options.public_key).get_response(0)
    site.sign_in(credential)
    with pytest.raises(Refusal) as caught:
        site.server.sign_in(state, [credential], response)
    assert (caught.value.code, caught.value.__context__) == ("invalid_signature", None)


def test_post_quantum_algorithms_are_offered_first():
    options, _ = Site(None).server.register_begin({"id": b"a"})
    offered = [entry.alg for entry in options.public_key.pub_key_cred_params]
    assert offered[:6] == [-65601, -48, -49, -50, ES256, -8]


class RacingStore(MemoryStore):
    """Lets a rival commit between the next load and its replace."""

    rival = None

    def replace(self, old, new):
        rival, self.rival = self.rival, None
        if rival:
            rival()
        return super().replace(old, new)


def test_a_lost_race_verifies_again_against_the_newer_record(pqsk_key):
    site = Site(pqsk_key, store=RacingStore())
    credential = site.register()
    earlier, later = site.sign(credential), site.sign(credential)
    site.store.rival = lambda: site.server.sign_in(earlier[0], [credential], earlier[1])
    assert site.server.sign_in(later[0], [credential], later[1]).verified.leaf == 1

    state, response = site.sign(credential)
    site.store.rival = lambda: site.server.sign_in(state, [credential], response)
    with pytest.raises(RetryError, check=lambda error: "leaf 2 is spent" in error.detail):
        site.server.sign_in(state, [credential], response)


def test_there_is_no_success_without_the_commit(site):
    credential = site.register()
    site.store.replace = lambda old, new: False
    with pytest.raises(RuntimeError, match="refused to replace"):
        site.sign_in(credential)


def test_a_refusal_crosses_between_processes():
    error = pickle.loads(pickle.dumps(Refusal("wrong_origin", "No.", 403)))
    assert (type(error), error.code, str(error), error.status) == (
        Refusal,
        "wrong_origin",
        "No.",
        403,
    )
