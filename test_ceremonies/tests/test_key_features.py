"""CTAP's other features work with sd-MSS credentials as they do with ordinary ones."""

import os
from dataclasses import replace

import pytest
from fido2.cose import CoseKey
from fido2.ctap1 import APDU, ApduError, Ctap1
from fido2.ctap2 import ClientPin, CredentialManagement, Ctap2
from fido2.utils import sha256, websafe_encode

from support import ALGORITHMS, ERR, PIN, RP, Site, client, manage, refused

pytestmark = pytest.mark.any_key

RESULT = CredentialManagement.RESULT
RP_ID_HASH = sha256(RP["id"].encode())

either_kind = pytest.mark.parametrize("discoverable", [False, True], ids=["listed", "discoverable"])


@pytest.fixture(params=["sdmss-128", "ES256"])
def site(request, pqsk_key):
    return Site(pqsk_key, request.param)


@pytest.fixture
def sd_mss(pqsk_key):
    return Site(pqsk_key)


def test_the_key_lists_its_algorithms_and_has_room_for_a_hint(sd_mss):
    info = Ctap2(sd_mss.key.device).info
    # The Tock image has no room for the hash suite.
    left_out = (
        {ALGORITHMS["sdmss-128-hash"]} if ".tbf" in os.getenv("PQSK_KEY_COMMAND", "") else set()
    )
    software_only = set() if os.getenv("PQSK_KEY_COMMAND") else {-49, -50}
    assert (
        set(Ctap2(sd_mss.key.device).send_cbor(0x50, {1: 1})[11])
        == set(ALGORITHMS.values()) - left_out | software_only
    )
    [hinted] = sd_mss.begin(sd_mss.register())[0].allow_credentials
    assert len(hinted.id) <= info.max_cred_id_length


@either_kind
@pytest.mark.parametrize("algorithm", ["ES256", "EdDSA", "ML-DSA-44"])
def test_ordinary_algorithms(pqsk_key, algorithm, discoverable):
    site = Site(pqsk_key, algorithm)
    credential = site.register(discoverable=discoverable)
    pqsk_key.replug()
    state, response = site.sign(credential)
    assert site.server.authenticate_complete(state, [credential], response) == credential


def test_a_pin_verifies_the_user(site):
    site.key.set_pin(PIN)
    credential = site.register(user_verification="required")
    site.sign_in(credential, user_verification="required")
    assert site.response.response.authenticator_data.is_user_verified()
    site.sign_in(credential)
    assert not site.response.response.authenticator_data.is_user_verified()


def test_a_wrong_pin_spends_a_try_and_no_leaf(sd_mss):
    key, credential = sd_mss.key, sd_mss.register()
    key.set_pin(PIN)
    tries, _ = ClientPin(Ctap2(key.device)).get_pin_retries()
    key.pin = "wrong horse"
    with refused(ERR.PIN_INVALID):
        sd_mss.sign(credential, user_verification="required")
    with refused(ERR.PIN_AUTH_INVALID):
        sd_mss.ask(credential, pin_uv_param=bytes(32), pin_uv_protocol=2)
    key.replug()
    assert ClientPin(Ctap2(key.device)).get_pin_retries()[0] == tries - 1
    key.pin = PIN
    assert sd_mss.sign_in(credential, user_verification="required").leaf == 0


@either_kind
def test_cred_protect_hides_a_credential_until_the_pin(site, discoverable):
    site.key.set_pin(PIN)
    credential = site.register(
        discoverable=discoverable,
        user_verification="required",
        extensions={"credentialProtectionPolicy": "userVerificationRequired"},
    )
    assert site.response.response.attestation_object.auth_data.extensions == {"credProtect": 3}
    for options in {"up": False}, None:
        with refused(ERR.NO_CREDENTIALS):
            site.ask(credential, options=options)
    verified = site.sign_in(credential, user_verification="required")
    assert verified is None or verified.leaf == 0


@either_kind
def test_exclude_list(site, discoverable):
    credential = site.register(discoverable=discoverable)
    with refused(ERR.CREDENTIAL_EXCLUDED):
        site.register(discoverable=discoverable, credentials=[credential])
    site.sign_in(credential)


@either_kind
def test_hmac_secret_is_stable_while_the_hint_changes(site, discoverable):
    credential = site.register(discoverable=discoverable, extensions={"prf": {}})
    assert site.response.client_extension_results.prf.enabled

    def secret(salt):
        inputs = {websafe_encode(credential.credential_id): {"first": websafe_encode(salt)}}
        site.sign_in(credential, extensions={"prf": {"evalByCredential": inputs}})
        return site.response.client_extension_results.prf.results.first

    first = secret(b"one")
    site.key.replug()
    assert secret(b"one") == first != secret(b"two")


@either_kind
def test_cred_blob(site, discoverable):
    blob = os.urandom(32)
    credential = site.register(discoverable=discoverable, extensions={"credBlob": blob})
    site.sign_in(credential, extensions={"getCredBlob": True})
    assert site.response.response.authenticator_data.extensions == {"credBlob": blob}


def test_large_blob(site):
    site.key.set_pin(PIN)
    blob = os.urandom(600)
    credential = site.register(discoverable=True, extensions={"largeBlob": {"support": "required"}})
    site.sign_in(credential, extensions={"largeBlob": {"write": websafe_encode(blob)}})
    assert site.response.client_extension_results.large_blob.written
    site.key.replug()
    site.sign_in(credential, extensions={"largeBlob": {"read": True}})
    assert site.response.client_extension_results.large_blob.blob == blob


def test_get_next_assertion_signs_for_each_account(pqsk_key):
    site, credentials = Site(pqsk_key), {}
    for name in "sdmss-128", "ES256", "sdmss-128-compact", "ML-DSA-44":
        credentials[name.encode()] = Site(pqsk_key, name, site.store).register(name, True)
    for leaf in 0, 1:
        request, state = site.begin(None)
        selection = client(pqsk_key).get_assertion(request)
        responses = [selection.get_response(i) for i in range(len(selection.get_assertions()))]
        assert [r.response.user_handle for r in responses] == list(reversed(credentials))
        for response in responses:
            credential = credentials[response.response.user_handle]
            verified = site.server.sign_in(state, [credential], response).verified
            assert verified is None or verified.leaf == leaf
    with refused(ERR.NOT_ALLOWED):
        Ctap2(pqsk_key.device).get_next_assertion()


def test_an_empty_allow_list_is_an_absent_one(sd_mss):
    credential = sd_mss.register(discoverable=True)
    answer = Ctap2(sd_mss.key.device).get_assertion(RP["id"], bytes(32), [])
    assert answer.credential["id"] == credential.credential_id


def test_a_forged_hint_counts_as_none(sd_mss):
    credential = sd_mss.register()
    record = credential.public_key.record
    ahead = replace(record, position=replace(record.position, shallow=1000))
    allowed = {"type": "public-key", "id": credential.credential_id + ahead.hint()}
    answer = Ctap2(sd_mss.key.device).get_assertion(RP["id"], bytes(32), [allowed])
    assert answer.signature[0] == 0x23, "shallow, with all four leaves and the root"
    verified = sd_mss.sign_in(credential)
    assert (verified.leaf, verified.new_epoch) == (1, None)


@either_kind
def test_another_site_cannot_use_a_credential(sd_mss, discoverable):
    credential = sd_mss.register(discoverable=discoverable)
    allowed = {"type": "public-key", "id": sd_mss.begin(credential)[0].allow_credentials[0].id}
    with refused(ERR.NO_CREDENTIALS):
        Ctap2(sd_mss.key.device).get_assertion("example.org", bytes(32), [allowed])
    assert sd_mss.sign_in(credential).leaf == 0


def test_credential_management_shows_renames_and_deletes(sd_mss):
    key = sd_mss.key
    key.set_pin(PIN)
    room = manage(key).get_metadata()[RESULT.MAX_REMAINING_COUNT]
    credential = sd_mss.register(discoverable=True)
    record = sd_mss.sign_in(credential).record
    [entry] = manage(key).enumerate_creds(RP_ID_HASH)
    assert entry[RESULT.CREDENTIAL_ID]["id"] == credential.credential_id
    assert CoseKey.parse(entry[RESULT.PUBLIC_KEY]).record == record

    manage(key).update_user_info(entry[RESULT.CREDENTIAL_ID], {"id": b"alice", "name": "alicia"})
    [entry] = manage(key).enumerate_creds(RP_ID_HASH)
    assert entry[RESULT.USER]["name"] == "alicia"
    assert sd_mss.sign_in(credential).leaf == 1

    manage(key).delete_cred(entry[RESULT.CREDENTIAL_ID])
    assert manage(key).get_metadata()[RESULT.MAX_REMAINING_COUNT] == room
    with refused(ERR.NO_CREDENTIALS):
        sd_mss.sign(credential)


def test_registering_an_account_again_replaces_its_credential(sd_mss):
    old, new = sd_mss.register(discoverable=True), sd_mss.register(discoverable=True)
    with refused(ERR.NO_CREDENTIALS):
        sd_mss.sign(old)
    assert sd_mss.sign_in(new).leaf == 0


def test_reset_forgets_everything_and_needs_a_fresh_plug(sd_mss):
    key = sd_mss.key
    credentials = [sd_mss.register(), sd_mss.register(discoverable=True)]
    credentials.append(Site(key, "ES256", sd_mss.store).register())
    key.set_pin(PIN)
    with refused(ERR.NOT_ALLOWED):
        Ctap2(key.device).reset()
    key.replug()
    Ctap2(key.device).reset()
    assert Ctap2(key.device).info.options["clientPin"] is False
    for credential in [*credentials, None]:
        with refused(ERR.NO_CREDENTIALS):
            sd_mss.sign(credential)
    assert sd_mss.sign_in(sd_mss.register()).leaf == 0


def touched(call, *arguments):
    """U2F has the client ask again until the key has been touched."""
    for _ in range(2000):
        try:
            return call(*arguments)
        except ApduError as error:
            if error.code != APDU.USE_NOT_SATISFIED:
                raise
    pytest.fail("the key never reported a touch")


def test_u2f_registers_and_signs(pqsk_key):
    u2f, challenge = Ctap1(pqsk_key.device), os.urandom(32)
    assert u2f.get_version() == "U2F_V2"
    made = touched(u2f.register, challenge, RP_ID_HASH)
    made.verify(RP_ID_HASH, challenge)
    signed = touched(u2f.authenticate, challenge, RP_ID_HASH, made.key_handle)
    signed.verify(RP_ID_HASH, challenge, made.public_key)


@pytest.mark.parametrize("algorithm", ["sdmss-128", "ML-DSA-44"])
def test_u2f_never_accepts_a_post_quantum_credential(pqsk_key, algorithm):
    credential = Site(pqsk_key, algorithm).register()
    u2f = Ctap1(pqsk_key.device)
    for check_only in False, True:
        with pytest.raises(ApduError) as caught:
            touched(u2f.authenticate, bytes(32), RP_ID_HASH, credential.credential_id, check_only)
        assert caught.value.code == APDU.WRONG_DATA
