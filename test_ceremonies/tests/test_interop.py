"""Other people's software, unchanged, judges the key."""

import os
import shutil
import subprocess
import sys
import tarfile
from base64 import b64encode
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fido2.cose import MLDSA44, CoseKey
from fido2.ctap2 import Ctap2
from fido2.server import DEFAULT_ALLOWED_ALGORITHMS, Fido2Server, reject_cross_origin

from support import ALGORITHMS, RP, SOURCE, client

# It expects getPinRetries to fail while no PIN is set, which CTAP does not ask and OpenSK does
# not do. test_key_features.py covers reset.
LEFT_OUT = "test_set_and_reset"


def unadvertised(info):
    """The reasons for which the suite may skip, each only if the key lacks the feature."""
    reasons = {
        "BioEnrollment not supported": "bioEnroll" in info.options,
        "Enterprise Attestation not supported": "ep" in info.options,
        "Persistent PUAT not supported": "perCredMgmtRO" in info.options,
        "thirdPartyPayment not supported": "thirdPartyPayment" in info.extensions,
        "previewSign not supported": "previewSign" in info.extensions,
        "hmac-secret-mc not supported": "hmac-secret-mc" in info.extensions,
    }
    for algorithm in DEFAULT_ALLOWED_ALGORITHMS:
        name = CoseKey.for_alg(algorithm).__name__
        reasons[f"Algorithm {name} not supported"] = algorithm in ALGORITHMS.values()
    return tuple(reason for reason, advertised in reasons.items() if not advertised)


def test_python_fido2s_own_device_suite(pqsk_key, pqsk_bin, tmp_path):
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "fido2"]
    fetch = subprocess.run([*pip, f"fido2=={version('fido2')}"], cwd=tmp_path, capture_output=True)
    if fetch.returncode:
        pytest.skip(f"pip cannot fetch python-fido2's source: {fetch.stderr.decode()[-300:]}")
    [archive] = tmp_path.glob("*.tar.gz")
    with tarfile.open(archive) as source:
        tests = [member for member in source if Path(member.name).parts[1:2] == ("tests",)]
        source.extractall(tmp_path, tests, filter="data")

    report = tmp_path / "report.xml"
    paths = [Path(__file__).parent, SOURCE]
    run = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "tests/device",
            "-p",
            "device_suite_plugin",
            "-k",
            f"not {LEFT_OUT}",
            f"--junit-xml={report}",
        ],
        cwd=tmp_path / archive.name.removesuffix(".tar.gz"),
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PQSK_BIN": pqsk_bin}
        | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        timeout=1200,
    )
    assert run.returncode == 0

    cases = list(ElementTree.parse(report).iter("testcase"))
    skips = [skip.get("message") for case in cases for skip in case.iter("skipped")]
    allowed = unadvertised(Ctap2(pqsk_key.device).info)
    assert [reason for reason in skips if not reason.startswith(allowed)] == []
    assert len(cases) - len(skips) >= 48


@pytest.mark.any_key
def test_the_stock_fido2_server_verifies_an_ml_dsa_credential(pqsk_key):
    server = Fido2Server(RP, allowed_algorithms=[-48], verify_top_origin=reject_cross_origin)
    options, state = server.register_begin({"id": b"alice"}, user_verification="discouraged")
    made = client(pqsk_key).make_credential(options.public_key)
    credential = server.register_complete(state, made).credential_data
    assert type(credential.public_key) is MLDSA44

    options, state = server.authenticate_begin([credential], user_verification="discouraged")
    got = client(pqsk_key).get_assertion(options.public_key).get_response(0)
    assert server.authenticate_complete(state, [credential], got) == credential
    altered = replace(got, response=replace(got.response, signature=got.response.signature[::-1]))
    with pytest.raises(ValueError, match="Invalid signature"):
        server.authenticate_complete(state, [credential], altered)


@pytest.fixture
def libfido2(pqsk_hidraw):
    """Runs one of libfido2's tools on the key, which it sees as /dev/hidraw0."""
    if not shutil.which("fido2-token"):
        pytest.skip("needs libfido2's tools (apt install fido2-tools)")

    def run(*command, lines=(), check=True):
        done = subprocess.run(
            command,
            input="".join(f"{line}\n" for line in lines),
            env=pqsk_hidraw.environment(),
            capture_output=True,
            text=True,
            timeout=120,
            start_new_session=True,
        )
        assert (done.returncode == 0) == check, done.stderr
        return done.stdout.splitlines()

    return run


def test_fido2_token_lists_and_describes_the_key(libfido2, pqsk_hidraw):
    [listed] = libfido2("fido2-token", "-L")
    assert listed.startswith(pqsk_hidraw.path)
    info = "\n".join(libfido2("fido2-token", "-I", pqsk_hidraw.path))
    assert "FIDO_2_1" in info


@pytest.mark.parametrize("discoverable", [[], ["-r"]], ids=["listed", "discoverable"])
def test_fido2_cred_and_fido2_assert_with_es256(libfido2, pqsk_hidraw, tmp_path, discoverable):
    def challenge():
        return b64encode(os.urandom(32)).decode()

    device, public_key = pqsk_hidraw.path, tmp_path / "public.pem"
    request = [challenge(), RP["id"], "alice", b64encode(b"alice").decode()]
    made = libfido2("fido2-cred", "-M", *discoverable, device, "es256", lines=request)
    credential_id, *pem = libfido2("fido2-cred", "-V", "es256", lines=made)
    public_key.write_text("\n".join(pem))

    request = [challenge(), RP["id"]] + ([] if discoverable else [credential_id])
    got = libfido2("fido2-assert", "-G", "-p", *discoverable, device, lines=request)[:4]
    verify = ("fido2-assert", "-V", "-p", public_key, "es256")
    libfido2(*verify, lines=got)
    libfido2(*verify, lines=[challenge(), *got[1:]], check=False)
