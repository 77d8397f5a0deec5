"""What several test files share."""

import json
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from copy import deepcopy
from http.cookiejar import CookieJar
from pathlib import Path
from types import SimpleNamespace

import pytest
from fido2.client import ClientError, DefaultClientDataCollector, Fido2Client
from fido2.ctap import CtapError
from fido2.ctap2 import ClientPin, CredentialManagement, Ctap2
from fido2.server import Fido2Server, reject_cross_origin
from fido2.utils import websafe_decode, websafe_encode
from fido2.webauthn import AttestedCredentialData

import pqsk
from pqsk import SUITES
from pqsk.cose import SdMssKey
from pqsk.server import MemoryStore
from pqsk.testing import ApiError
from pqsk.testing._user import _TypesPin

ORIGIN, RP = "https://example.com", {"id": "example.com", "name": "Example"}
PIN = "correct horse"
REPOSITORY = Path(__file__).parents[2]
SOURCE = Path(pqsk.__file__).parents[1]
FIXTURE = Path(__file__).parent / "data/recording-v1.json"
ERR = CtapError.ERR
ALGORITHMS = {"ES256": -7, "EdDSA": -8, "ML-DSA-44": -48} | {
    name: suite.algorithm for name, suite in SUITES.items()
}


def kit(*arguments, stdin=""):
    """Runs the `pqsk-kit` command."""
    command, env = [sys.executable, "-m", "pqsk", *arguments], os.environ | {"PYTHONPATH": SOURCE}
    return subprocess.run(command, input=stdin, env=env, capture_output=True, text=True)


def client(key, device=None):
    collector = DefaultClientDataCollector(ORIGIN)
    return Fido2Client(device or key.device, collector, _TypesPin(key))


class KitServer(Fido2Server):
    """Judges the key with python-fido2 and the kit's verifier, which share no code with it."""

    def __init__(self, store, **options):
        options = {"allowed_algorithms": list(ALGORITHMS.values()), **options}
        super().__init__(RP, verify_top_origin=reject_cross_origin, **options)
        self.store = store

    def authenticate_begin(self, credentials, extensions=None, **options):
        listed, sent = [], {}
        for credential in credentials or ():
            base, key = credential.credential_id, self._current(credential).public_key
            hinted = base + (key.record.hint() if isinstance(key, SdMssKey) else b"")
            listed.append({"type": "public-key", "id": hinted})
            sent[websafe_encode(base)] = websafe_encode(hinted)
        if salts := (extensions or {}).get("prf", {}).get("evalByCredential"):
            salts = {sent[base]: salt for base, salt in salts.items()}
            extensions = extensions | {"prf": extensions["prf"] | {"evalByCredential": salts}}
        return super().authenticate_begin(listed or None, extensions=extensions, **options)

    def sign_in(self, state, credentials, response):
        [old] = [
            self._current(c) for c in credentials if response.raw_id.startswith(c.credential_id)
        ]
        if not isinstance(old.public_key, SdMssKey):
            self.authenticate_complete(state, [old], response)
            return SimpleNamespace(verified=None)
        signed = []
        key = SimpleNamespace(verify=lambda *arguments: signed.extend(arguments))
        stand_in = SimpleNamespace(credential_id=response.raw_id, public_key=key)
        self.authenticate_complete(state, [stand_in], response)
        verified = pqsk.verify(old.public_key.record, *signed)
        key = SdMssKey.from_record(verified.record)
        self.store.replace(old, AttestedCredentialData.create(old.aaguid, old.credential_id, key))
        return SimpleNamespace(verified=verified)

    def _current(self, credential):
        return self.store.load(credential.credential_id) or credential


class Site:
    """A `KitServer` whose users all hold `key`, and register with one algorithm."""

    def __init__(self, key, algorithm="sdmss-128", store=None, **options):
        self.key, self.algorithm = key, ALGORITHMS[algorithm]
        self.store = store or MemoryStore()
        self.server = KitServer(self.store, **options)

    def begin_registration(self, name="alice", discoverable=False, only=None, **options):
        """Returns the request as JSON, listing one algorithm, and the server's state."""
        request, state = self.server.register_begin(
            {"id": name.encode(), "name": name},
            resident_key_requirement="required" if discoverable else "discouraged",
            **{"user_verification": "discouraged", **options},
        )
        only = [{"type": "public-key", "alg": only or self.algorithm}]
        return {**request.public_key, "pubKeyCredParams": only}, state

    def register(self, *arguments, **options):
        request, state = self.begin_registration(*arguments, **options)
        self.response = client(self.key).make_credential(request)
        credential = self.server.register_complete(state, self.response).credential_data
        assert credential.public_key[3] == self.algorithm
        self.store.add(credential)
        return credential

    def begin(self, credential, **options):
        """Starts a sign-in, which is usernameless if `credential` is None."""
        options = {"user_verification": "discouraged", **options}
        request, state = self.server.authenticate_begin(credential and [credential], **options)
        return request.public_key, state

    def sign(self, credential, **options):
        request, state = self.begin(credential, **options)
        self.response = client(self.key).get_assertion(request).get_response(0)
        return state, self.response

    def sign_in(self, credential, **options):
        """Returns what the sd-MSS verifier found, or None for another algorithm."""
        state, response = self.sign(credential, **options)
        return self.server.sign_in(state, [credential], response).verified

    def lose(self, credential, count):
        for _ in range(count):
            self.sign(credential)

    def ask(self, credential, device=None, **options):
        """A hinted getAssertion, straight over CTAP."""
        [allowed] = self.begin(credential)[0].allow_credentials
        allow_list = [{"type": "public-key", "id": allowed.id}]
        ctap = Ctap2(device or self.key.device)
        return ctap.get_assertion(RP["id"], os.urandom(32), allow_list, **options)


def manage(key):
    ctap = Ctap2(key.device)
    pin = ClientPin(ctap)
    token = pin.get_pin_token(key.pin, ClientPin.PERMISSION.CREDENTIAL_MGMT)
    return CredentialManagement(ctap, pin.protocol, token)


@contextmanager
def refused(*codes):
    """Expects the key to answer with one of these CTAP errors."""
    with pytest.raises((CtapError, ClientError)) as caught:
        yield
    error = caught.value.cause if isinstance(caught.value, ClientError) else caught.value
    assert getattr(error, "code", error) in codes


def refusal(call, *arguments):
    """The code with which a site refuses the call as its client's fault."""
    with pytest.raises(ApiError) as caught:
        call(*arguments)
    assert 400 <= caught.value.status < 500
    assert caught.value.body["message"]
    return caught.value.code


def copy_of(cookies):
    jar = CookieJar()
    for cookie in cookies:
        jar.set_cookie(deepcopy(cookie))
    return jar


def replay(site, signed):
    """What comes of sending one answer eight times at once."""

    def send(_):
        try:
            return site.post("/api/login/finish", signed)["username"]
        except ApiError as error:
            return error.code

    with ThreadPoolExecutor(8) as pool:
        return sorted(pool.map(send, range(8)))


def stories():
    """The project's known answers."""
    return json.loads((REPOSITORY / "libraries/pq_sig/tests/sdmss.json").read_text())


def signature_of(signed):
    return websafe_decode(signed["credential"]["response"]["signature"])


def with_response(signed, **fields):
    """A copy of `{ceremony, credential}` with other bytes in the authenticator's response."""
    encoded = {name: websafe_encode(value) for name, value in fields.items()}
    credential = signed["credential"]
    return {**signed, "credential": {**credential, "response": credential["response"] | encoded}}


def sql(database, statement, *values):
    """Runs one statement on an SQLite file, or on a site's own, and returns its rows."""
    path = getattr(database, "database", database)
    with closing(sqlite3.connect(path, timeout=120, isolation_level=None)) as connection:
        return connection.execute(statement, values).fetchall()


def accounts(server):
    """All that the server stores about accounts and their credentials."""
    found = sql(server, "SELECT * FROM pqsk_entries WHERE kind = 'account'")
    assert found
    return found
