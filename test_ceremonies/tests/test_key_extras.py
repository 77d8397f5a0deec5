"""What the software key has and the firmware does not."""

import pytest
from fido2.attestation import PackedAttestation
from fido2.cose import CoseKey
from fido2.ctap import CtapError
from fido2.ctap2 import ClientPin, CredentialManagement
from fido2.ctap2 import PinProtocolV2 as Protocol

from desk import DEFAULT, ES256, HASH

SITE, PIN = "example.com", "1234"
SALTS = bytes(range(64))


@pytest.fixture
def ctap(desk):
    desk.plug_in("--touch", "auto")
    return desk.ctap()


def make(ctap, algorithm, **more):
    offered = [{"type": "public-key", "alg": algorithm}]
    made = ctap.make_credential(HASH, {"id": SITE}, {"id": b"%d" % algorithm}, offered, **more)
    return made, [{"type": "public-key", "id": made.auth_data.credential_data.credential_id}]


@pytest.mark.parametrize("verified", [False, True])
def test_the_prf_at_registration_is_that_of_a_later_sign_in(ctap, verified):
    assert "hmac-secret-mc" in ctap.info.extensions
    assert "FIDO_2_2" not in ctap.info.versions
    protocol, pin = Protocol(), ClientPin(ctap, Protocol())
    if verified:
        pin.set_pin(PIN)

    def proof():
        if not verified:
            return {}
        token = pin.get_pin_token(PIN, 0x03, SITE)
        return {"pin_uv_param": protocol.authenticate(token, HASH), "pin_uv_protocol": 2}

    ours, shared = pin._get_shared_secret()
    salts = protocol.encrypt(shared, SALTS)
    asked = {1: ours, 2: salts, 3: protocol.authenticate(shared, salts), 4: 2}
    extensions = {"hmac-secret": True, "hmac-secret-mc": asked, "credProtect": 2}
    for algorithm, rk in (ES256, False), (-8, True), (DEFAULT, False), (DEFAULT, True), (-50, True):
        made, allowed = make(ctap, algorithm, extensions=extensions, options={"rk": rk}, **proof())
        assert made.auth_data.is_user_verified() == verified
        if made.fmt == "packed":
            PackedAttestation().verify(made.att_stmt, made.auth_data, HASH)
        later = ctap.get_assertion(SITE, HASH, allowed, {"hmac-secret": asked}, **proof())
        outputs = made.auth_data.extensions, later.auth_data.extensions
        first = protocol.decrypt(shared, outputs[0]["hmac-secret-mc"])
        assert len(first) == 64
        assert first == protocol.decrypt(shared, outputs[1]["hmac-secret"])

    made, _ = make(ctap, ES256, extensions=extensions | {"hmac-secret-mc": asked | {3: bytes(32)}})
    assert "hmac-secret-mc" not in made.auth_data.extensions
    with pytest.raises(CtapError, match="MISSING_PARAMETER"):
        make(ctap, ES256, extensions={"hmac-secret-mc": asked})
    with pytest.raises(CtapError, match="INVALID_OPTION"):
        make(ctap, ES256, extensions=extensions, options={"uv": True})


def test_the_larger_sets_of_ml_dsa_sign(ctap):
    keys = []
    for algorithm, length in (-49, 3309), (-50, 4627):
        for rk in False, True:
            made, allowed = make(ctap, algorithm, options={"rk": rk})
            signed = ctap.get_assertion(SITE, HASH, allowed)
            assert len(signed.signature) == length
            signed.verify(HASH, CoseKey.parse(made.auth_data.credential_data.public_key))
        keys.append(dict(made.auth_data.credential_data.public_key))
    pin = ClientPin(ctap)
    pin.set_pin(PIN)
    manager = CredentialManagement(ctap, pin.protocol, pin.get_pin_token(PIN, 0x04))
    listed = [entry[8] for entry in manager.enumerate_creds(made.auth_data.rp_id_hash)]
    assert sorted(listed, key=lambda key: -key[3]) == keys
