"""Malformed public keys get a 4xx with a code, and the server carries on."""

from fido2.cose import CoseKey
from fido2.utils import websafe_decode, websafe_encode
from fido2.webauthn import AttestationObject, AttestedCredentialData, AuthenticatorData

from support import accounts, refusal, with_response

MALFORMED_KEY = ("malformed", "algorithm_not_offered")


def test_malformed_public_keys(pqsk_user):
    user = pqsk_user
    user.register()
    before = accounts(user.server)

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
    assert accounts(user.server) == before
    assert user.sign_in()["username"] == "alice"
