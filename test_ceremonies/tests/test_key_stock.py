"""What the key does for sites and tools that know nothing of pqsk, as docs/key.md lists it."""

import getpass
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import webauthn
from fido2.utils import websafe_decode, websafe_encode
from webauthn.helpers.cose import COSEAlgorithmIdentifier
from webauthn.helpers.exceptions import InvalidAuthenticationResponse
from webauthn.helpers.structs import PublicKeyCredentialDescriptor

from support import ORIGIN, PIN, RP, Site, client

ML_DSA_44 = -48
PATIENCE = 300


def create(key, options):
    return dict(client(key).make_credential(options))


def get(key, options):
    return dict(client(key).get_assertion(options).get_response(0))


def spoilt(signed):
    signature = bytearray(websafe_decode(signed["response"]["signature"]))
    signature[100] ^= 1
    return signed | {"response": signed["response"] | {"signature": websafe_encode(signature)}}


def need(*tools, package):
    if not all(map(shutil.which, tools)):
        pytest.skip(f"needs {' and '.join(tools)} ({package})")


@pytest.fixture
def simplewebauthn(tmp_path):
    need("node", "npm", package="Node.js 24")
    if int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) < 24:
        pytest.skip("SimpleWebAuthn needs Node.js 24 for ML-DSA")
    site = shutil.copytree(Path(__file__).with_name("simplewebauthn"), tmp_path / "site")
    fetch = subprocess.run(["npm", "ci", "--ignore-scripts"], cwd=site, capture_output=True)
    if fetch.returncode:
        pytest.skip(f"npm cannot fetch SimpleWebAuthn: {fetch.stderr.decode()[-300:]}")

    def call(function, **options):
        command, given = ["node", "site.js", function], json.dumps(options).encode()
        return json.loads(subprocess.check_output(command, cwd=site, input=given, timeout=PATIENCE))

    return call


def test_simplewebauthn_verifies_ml_dsa(pqsk_key, simplewebauthn):
    pqsk_key.set_pin(PIN)
    site = {"expectedOrigin": ORIGIN, "expectedRPID": RP["id"]}
    # python-fido2 would send the default, an empty display name, as an empty list.
    user = {"userName": "alice", "userDisplayName": "Alice"}
    options = simplewebauthn("generateRegistrationOptions", rpName="Example", rpID=RP["id"], **user)
    made = create(pqsk_key, options)
    registered = simplewebauthn(
        "verifyRegistrationResponse", response=made, expectedChallenge=options["challenge"], **site
    )
    site["credential"] = registered["registrationInfo"]["credential"]

    options = simplewebauthn("generateAuthenticationOptions", rpID=RP["id"])
    signed = get(pqsk_key, options)
    assert len(websafe_decode(signed["response"]["signature"])) == 2420
    site["expectedChallenge"] = options["challenge"]
    for response, verified in (signed, True), (spoilt(signed), False):
        result = simplewebauthn("verifyAuthenticationResponse", response=response, **site)
        assert result["verified"] is verified


def test_py_webauthn_verifies_ml_dsa(pqsk_key):
    pqsk_key.set_pin(PIN)
    site = {"expected_origin": ORIGIN, "expected_rp_id": RP["id"]}
    algorithms = {"supported_pub_key_algs": [COSEAlgorithmIdentifier(ML_DSA_44)]}
    options = webauthn.generate_registration_options(
        rp_id=RP["id"], rp_name=RP["name"], user_name="alice", **algorithms
    )
    made = create(pqsk_key, json.loads(webauthn.options_to_json(options)))
    credential = webauthn.verify_registration_response(
        credential=made, expected_challenge=options.challenge, **site, **algorithms
    )

    allowed = [PublicKeyCredentialDescriptor(id=credential.credential_id)]
    options = webauthn.generate_authentication_options(rp_id=RP["id"], allow_credentials=allowed)
    signed = get(pqsk_key, json.loads(webauthn.options_to_json(options)))
    assert len(websafe_decode(signed["response"]["signature"])) == 2420
    site |= {
        "expected_challenge": options.challenge,
        "credential_public_key": credential.credential_public_key,
        "credential_current_sign_count": credential.sign_count,
    }
    webauthn.verify_authentication_response(credential=signed, **site)
    with pytest.raises(InvalidAuthenticationResponse):
        webauthn.verify_authentication_response(credential=spoilt(signed), **site)


@pytest.mark.parametrize("algorithm", ["ES256", "ML-DSA-44"])
def test_prf_gives_one_secret_for_each_credential_and_input(pqsk_key, algorithm):
    site = Site(pqsk_key, algorithm)
    alice, bob = (site.register(name, extensions={"prf": {}}) for name in ("alice", "bob"))

    def prf(credential, text):
        site.sign_in(credential, extensions={"prf": {"eval": {"first": websafe_encode(text)}}})
        return site.response.client_extension_results.prf.results.first

    secret = prf(alice, b"vault")
    pqsk_key.replug()
    assert prf(alice, b"vault") == secret
    assert len({secret, prf(alice, b"other"), prf(bob, b"vault")}) == 3


@pytest.fixture
def tool(pqsk_hidraw, tmp_path):
    """Runs a program that sees the key on USB."""

    def run(*command, typed=""):
        return subprocess.run(
            command,
            input=typed,
            cwd=tmp_path,
            env=pqsk_hidraw.environment() | {"HOME": str(tmp_path), "SSH_AUTH_SOCK": ""},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
            start_new_session=True,
        )

    return run


def ssh_keygen(tool, kind):
    need("ssh-keygen", package="apt install openssh-client")
    made = tool("ssh-keygen", "-t", kind, "-N", "", "-f", "id")
    assert made.returncode == 0, made.stdout


def test_ssh_signs_with_an_ed25519_sk_key(pqsk_key, tool, tmp_path):
    ssh_keygen(tool, "ed25519-sk")
    (tmp_path / "signers").write_text("alice " + (tmp_path / "id.pub").read_text())
    (tmp_path / "note").write_text("hello")
    sign = ("ssh-keygen", "-Y", "sign", "-f", "id", "-n", "file", "note")
    pqsk_key.touch("deny")
    assert tool(*sign).returncode != 0
    pqsk_key.touch("accept")
    assert tool(*sign).returncode == 0
    verify = ("ssh-keygen", "-Y", "verify", "-f", "signers", "-I", "alice", "-n", "file")
    assert "ED25519-SK" in tool(*verify, "-s", "note.sig", typed="hello").stdout
    assert tool(*verify, "-s", "note.sig", typed="other").returncode != 0


# Authenticates a user by the rules in ./login, and leaves the system's own alone.
PAM = """
import ctypes, sys
pam, handle, conversation = ctypes.CDLL("libpam.so.0"), ctypes.c_void_p(), (ctypes.c_void_p * 2)()
silent = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 19)  # PAM_CONV_ERR
conversation[0] = ctypes.cast(silent, ctypes.c_void_p)
user = sys.argv[1].encode()
assert pam.pam_start_confdir(b"login", user, conversation, b".", ctypes.byref(handle)) == 0
sys.exit(pam.pam_authenticate(handle, 0))
"""


def test_pam_u2f_admits_a_touch(pqsk_key, tool, tmp_path):
    need("pamu2fcfg", package="apt install libpam-u2f pamu2fcfg")
    ssh_keygen(tool, "ecdsa-sk")
    rule = f"auth required pam_u2f.so sshformat origin=ssh: authfile={tmp_path}/id\n"
    (tmp_path / "login").write_text(rule)
    log_in = (sys.executable, "-c", PAM, getpass.getuser())
    assert tool(*log_in).returncode == 0
    pqsk_key.touch("deny")
    assert tool(*log_in).returncode == 7  # PAM_AUTH_ERR
