"""The test control that makes the key sign wrong flags."""

import pytest
from fido2.webauthn import AuthenticatorData

from pqsk.testing import ApiError
from support import Site

FLAG = AuthenticatorData.FLAG


@pytest.mark.parametrize("discoverable", [False, True])
@pytest.mark.parametrize("algorithm", ["sdmss-128", "ML-DSA-44", "ES256", "EdDSA"])
def test_forced_flags_are_signed_and_last_until_told_otherwise(pqsk_key, algorithm, discoverable):
    site = Site(pqsk_key, algorithm)
    pqsk_key.force_flags(be=True)
    credential = site.register(discoverable=discoverable)
    made = site.response.response.attestation_object
    assert (made.fmt, made.auth_data.flags) == ("none", FLAG.AT | FLAG.UP | FLAG.BE)

    for forced, flags in [
        ({"uv": True, "be": True, "bs": True}, FLAG.UP | FLAG.UV | FLAG.BE | FLAG.BS),
        ({}, FLAG.UP),
    ]:
        pqsk_key.force_flags(**forced)
        site.sign_in(credential)
        assert site.response.response.authenticator_data.flags == flags


def test_the_server_refuses_them(pqsk_user, pqsk_key):
    pqsk_user.register()
    for flags, code in ({"up": False}, "user_not_present"), ({"bs": True}, "backup_flags"):
        pqsk_key.force_flags(**flags)
        with pytest.raises(ApiError, match=code):
            pqsk_user.sign_in()
    with pytest.raises(ValueError, match="up, uv, be or bs"):
        pqsk_key._control("flags +at")
