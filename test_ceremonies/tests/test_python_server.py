"""`SdMssServer`, with the running key."""

import json
import pickle
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from fido2.server import to_descriptor
from fido2.utils import websafe_decode
from fido2.webauthn import AttestedCredentialData

import support
from pqsk import SUITES
from pqsk.server import MemoryStore, Refusal, RetryError, SdMssServer, user_id
from pqsk.server._limit import RateLimit
from pqsk.testing.check._answer import Answer, client_data
from pqsk.testing.check._signers import new_signer
from support import ORIGIN, RP, client

pytest.importorskip("pqsk.server._core", reason="needs the extension that ./run_tests.sh builds")

ES256 = -7
RELEASED = json.loads((Path(__file__).parent / "data/python-credentials-v1.json").read_text())


class Site(support.Site):
    def __init__(self, key, algorithm="sdmss-128", store=None, **options):
        super().__init__(key, algorithm, store)
        options = {"suites": [algorithm], "envelope": False, **options}
        self.server = SdMssServer(RP, store=self.store, **options)


def passkey_answer(options, key, counter=0, **client_members):
    creates = hasattr(options.public_key, "user")
    client = client_data(creates, options.public_key.challenge, ORIGIN) | client_members
    return Answer(creates, client, RP["id"], b"a passkey", key, counter=counter).to_json()


def register_passkey(server, key, **client_members):
    options, state = server.register_begin({"id": b"42"})
    answer = passkey_answer(options, key, **client_members)
    return server.register_complete(state, answer).credential_data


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


def test_a_site_can_change_the_options():
    options, _ = Site(None).server.authenticate_begin()
    sent = dict(pickle.loads(pickle.dumps(options)))["publicKey"]
    changed = replace(options, public_key=replace(options.public_key, timeout=7))
    assert dict(changed) == {"publicKey": sent | {"timeout": 7}}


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
    with pytest.raises(ValueError, match="algorithm -7, which this site does not accept"):
        site.server.register_complete(state, made)


def test_bad_settings_name_the_fix():
    with pytest.raises(ValueError, match="must be a list of sdmss-128, "):
        SdMssServer(RP, store=MemoryStore(), suites="sdmss-128")
    with pytest.raises(ValueError, match="1 to 56 bytes"):
        Site(None, envelope=True).server.register_begin({"id": bytes(57)})


@pytest.mark.parametrize("name", RELEASED)
def test_a_credential_that_bb78df4_stored_signs_in_once(name):
    old, store = AttestedCredentialData(websafe_decode(RELEASED[name]["stored"])), MemoryStore()
    store.add(old)
    server = SdMssServer(RP, store=store)
    _, state = server.authenticate_begin(challenge=b"a stored credential's challenge.")
    new = server.authenticate_complete(state, [old], RELEASED[name]["response"])
    assert AttestedCredentialData(bytes(new)) == store.load(old.credential_id) != old
    assert (new.aaguid, new.public_key[3]) == (old.aaguid, old.public_key[3])
    with pytest.raises(Refusal, match="already used"):
        server.authenticate_complete(state, [old], RELEASED[name]["response"])
    later = AttestedCredentialData(new.replace(b'"version":1', b'"version":2'))
    store.replace(new, later)
    with pytest.raises(Refusal, match="upgrade pqsk"):
        server.authenticate_begin([later])


def test_a_passkeys_counter_is_kept_and_its_key_cannot_write_the_details():
    site, key = Site(None), new_signer(ES256).but({"pqsk": '{"version":2}'})
    site.store.add(credential := register_passkey(site.server, key))

    def sign_in(counter):
        options, state = site.server.authenticate_begin([credential])
        return site.server.sign_in(state, [credential], passkey_answer(options, key, counter))

    assert not sign_in(9).clone_warning
    with pytest.raises(Refusal, check=lambda error: error.code == "stale_counter"):
        sign_in(3)


def test_only_another_librarys_passkey_may_be_missing_from_the_store():
    server, key = Site(None).server, new_signer(ES256)
    ours = register_passkey(server, key)
    cose = {label: value for label, value in ours.public_key.items() if label != "pqsk"}
    theirs = AttestedCredentialData.create(
        ours.aaguid, ours.credential_id, ours.public_key.parse(cose)
    )
    options, state = server.authenticate_begin([ours])
    assert server.authenticate_complete(state, [theirs], passkey_answer(options, key)) == theirs
    with pytest.raises(Refusal, check=lambda error: error.code == "unknown_credential"):
        server.authenticate_complete(state, [ours], passkey_answer(options, key))


@pytest.mark.parametrize(
    "ways",
    [
        [
            ("11.0.0.1", "11.0.0.2"),
            ("::ffff:11.0.0.1", ""),
            ("", "11.0.0.3, 11.0.0.1:443, 10.0.0.1"),
        ],
        [("2a00::1", ""), ("2A00:0:0:0:1::", ""), ("::1", "2a00::2")],
    ],
)
def test_the_limit_of_rate_falls_on_the_last_public_address_and_wears_off(ways, monkeypatch):
    limit = RateLimit()
    for now, admitted in (50, [True, True, False]), (95, [True, False, False]):
        monkeypatch.setattr(
            "pqsk.server._limit.time", SimpleNamespace(monotonic=lambda now=now: now)
        )
        assert [limit.admits(2, *way) for way in ways] == admitted


@pytest.mark.parametrize(
    ("options", "client_members", "code"),
    [
        ({}, {"origin": "https://www.example.com"}, "wrong_origin"),
        ({}, {"crossOrigin": True}, "cross_origin"),
        ({"origins": ["https://www.example.com"]}, {"origin": "https://www.example.com"}, None),
        ({"verify_origin": lambda origin: True}, {"origin": "https://example.org"}, None),
        ({"verify_origin": lambda origin: False}, {}, "wrong_origin"),
        ({"verify_top_origin": bool}, {"topOrigin": "https://example.org"}, None),
        ({"verify_top_origin": bool}, {"crossOrigin": True}, "cross_origin"),
        ({"verify_top_origin": bool}, {"origin": "https://example.org"}, "wrong_origin"),
        ({"require_post_quantum": True, "envelope": True}, {}, "post_quantum_required"),
        ({}, {"padding": "x" * 3_000_000}, "malformed"),
    ],
)
def test_the_sites_settings_reach_the_core(options, client_members, code):
    server, key = Site(None, **options).server, new_signer(ES256)
    if code is None:
        assert register_passkey(server, key, **client_members).credential_id == b"a passkey"
    else:
        with pytest.raises(Refusal, check=lambda error: error.code == code):
            register_passkey(server, key, **client_members)


def test_the_sites_own_check_of_attestation_runs():
    site = Site(None, attestation="direct", verify_attestation=lambda made, _: {}[made.fmt])
    with pytest.raises(KeyError, match="none"):
        register_passkey(site.server, new_signer(ES256))


def test_an_overtaken_sign_in_is_offered_one_retry(site):
    credential = site.register()
    state, response = site.sign(credential)
    site.sign_in(credential)
    with pytest.raises(RetryError) as caught:
        site.server.sign_in(state, [credential], response)
    assert str(caught.value) == "Touch your key once more to finish signing in."
    assert "behind the record" in caught.value.detail
    options, state = site.server.retry_begin(state, pickle.loads(pickle.dumps(caught.value)))
    response = client(site.key).get_assertion(options.public_key).get_response(0)
    assert site.sign_in(caught.value.credential).leaf == 3
    with pytest.raises(Refusal, check=lambda error: error.code == "invalid_signature"):
        site.server.sign_in(state, [credential], response)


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
    with pytest.raises(Refusal, match="already used"):
        site.server.sign_in(state, [credential], response)


def test_there_is_no_success_without_the_commit(site):
    credential = site.register()
    site.store.replace = lambda old, new: False
    with pytest.raises(Refusal, check=lambda error: error.code == "conflict"):
        site.sign_in(credential)
    site.store.load = lambda credential_id: None
    with pytest.raises(Refusal, check=lambda error: error.code == "unknown_credential"):
        site.sign_in(credential)
