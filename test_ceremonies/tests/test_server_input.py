"""Malformed JSON, keys and signatures get a 4xx with a code, and the server carries on."""

import pytest
from fido2.cose import CoseKey
from fido2.utils import websafe_decode, websafe_encode
from fido2.webauthn import AttestationObject, AttestedCredentialData, AuthenticatorData

from support import accounts, refusal, signature_of, with_response

ROUTES = [f"/api/{what}/{step}" for what in ("register", "login") for step in ("start", "finish")]
MALFORMED_KEY = ("malformed", "algorithm_not_offered")


@pytest.fixture
def user(pqsk_user):
    """Afterwards the account must be as it was, and still sign in."""
    pqsk_user.register()
    before = accounts(pqsk_user.server)
    yield pqsk_user
    assert accounts(pqsk_user.server) == before
    assert pqsk_user.sign_in()["username"] == "alice"
    assert "panicked" not in pqsk_user.server.output


def test_malformed_json(user):
    bodies = [b"", b"{", b"null", b"7", b"\xff\xfe", b'{"username": 7}', b'{"username": "\\ud800"}']
    bodies += [b"[" * 10_000, b'{"username": "bob"} x', b'{"username": ["bob"], "ceremony": 1}']
    for route in ROUTES:
        for body in bodies:
            assert refusal(user.post, route, body) in ("bad_request", "malformed"), (
                route,
                body[:40],
            )
        assert refusal(user.post, route, {"username": "x" * 70_000}) == "too_large"
    for name in "", " ", "a\0b", "x" * 1000:
        assert refusal(user.post, "/api/register/start", {"username": name}) == "invalid_username"


def test_malformed_signatures(user):
    for mangle in (
        lambda s: b"\xff",
        lambda s: s[:-1],
        lambda s: s + b"\0",
        lambda s: b"\xc0" * 5000,
    ):
        signed = user.sign()
        body = with_response(signed, signature=mangle(signature_of(signed)))
        assert refusal(user.post, "/api/login/finish", body) == "retry"


def test_malformed_public_keys(user):
    def mangled(change_key, change_id, options=None):
        start = user.post("/api/register/start", {"username": "bob"})
        made = user.create(start["publicKey"] | (options or {}))
        data = AttestationObject(websafe_decode(made["response"]["attestationObject"])).auth_data
        old = data.credential_data
        key, new_id = CoseKey(change_key(dict(old.public_key))), change_id(old.credential_id)
        new = AttestedCredentialData.create(old.aaguid, new_id, key)
        data = AuthenticatorData.create(data.rp_id_hash, data.flags, 0, new)
        made["id"] = made["rawId"] = websafe_encode(new_id)
        signed = {"ceremony": start["ceremony"], "credential": made}
        return with_response(signed, attestationObject=AttestationObject.create("none", data, {}))

    def same(value):
        return value

    def splice(place, new):
        return lambda key: key | {-1: key[-1][:place] + new + key[-1][place + len(new) :]}

    es256 = {"pubKeyCredParams": [{"type": "public-key", "alg": -7}]}
    for name, body in {
        "cut short": mangled(lambda key: key | {-1: key[-1][:-1]}, same),
        "too long": mangled(lambda key: key | {-1: key[-1] + b"\0"}, same),
        "as text": mangled(lambda key: key | {-1: "key"}, same),
        "another key type": mangled(lambda key: key | {1: 2}, same),
        "another suite's number": mangled(lambda key: key | {3: -65603}, same),
        "an unknown number": mangled(lambda key: key | {3: -65600}, same),
        "a later version": mangled(splice(0, b"\2"), same),
        "a counter of 2^31": mangled(splice(22, b"\x80"), same),
        "an envelope's length": mangled(same, lambda i: i[:-8] + b"\xff\xffsd-MSS", es256),
        "an envelope's key": mangled(same, lambda i: i[:-30] + i[-29:], es256),
    }.items():
        assert refusal(user.post, "/api/register/finish", body) in MALFORMED_KEY, name
