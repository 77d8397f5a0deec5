"""Someone with a key, whose browser is python-fido2's `Fido2Client`."""

import secrets
from collections.abc import Mapping
from copy import deepcopy
from http.cookiejar import CookieJar
from typing import Any

from fido2.client import DefaultClientDataCollector, Fido2Client, UserInteraction
from fido2.ctap2 import ClientPin
from fido2.utils import websafe_decode
from fido2.webauthn import PublicKeyCredentialCreationOptions, PublicKeyCredentialRequestOptions

from ..recording import Recording
from ._key import Key
from ._site import ApiError, Site

Json = dict[str, Any]


class User:
    """Registers and signs in with `key` at any `Site`, and keeps the session's cookie."""

    def __init__(self, key: Key, server: Site, name: str = "alice") -> None:
        self.key = key
        self.server = server
        self.name = name
        self.cookies = CookieJar()
        self._recorder: _Recorder | None = None

    def record(self) -> Recording:
        """A recording that gains each ceremony begun from now on, whether or not it succeeds.

        Sign-ins with a credential that the server does not hold have no record, and are left out.
        """
        self._recorder = _Recorder(self.server)
        return self._recorder.recording

    def register(self, *, discoverable: bool = False, envelope: bool = False) -> Json:
        """Runs a whole registration, and returns `{username, algorithm}`.

        :param discoverable: Whether the key keeps the credential, whatever the server prefers.
        :param envelope: Drop the sd-MSS algorithms from the request, as Firefox does.
        """
        start = self.post("/api/register/start", {"username": self.name})
        options = start["publicKey"]
        options.setdefault("authenticatorSelection", {})["residentKey"] = (
            "required" if discoverable else "discouraged"
        )
        if envelope:
            options["pubKeyCredParams"] = [{"type": "public-key", "alg": -7}]
        body = {"ceremony": start["ceremony"], "credential": self.create(options)}
        return self.post("/api/register/finish", body)

    def sign_in(self, *, usernameless: bool = False) -> Json:
        """Runs a whole sign-in, with the one retry if offered, and returns `{username, tier}`."""
        try:
            return self.finish(self.sign(usernameless=usernameless))
        except ApiError as error:
            if error.code != "retry":
                raise
            return self.finish(self._answer(error.body))

    def sign(self, *, usernameless: bool = False) -> Json:
        """Starts a sign-in, and returns `{ceremony, credential}` without sending it."""
        body = {} if usernameless else {"username": self.name}
        return self._answer(self.post("/api/login/start", body))

    def finish(self, signed: Json) -> Json:
        """Sends what `sign` returned. A refusal, `retry` included, raises `ApiError`."""
        return self.post("/api/login/finish", signed)

    def lose(self, count: int = 1) -> None:
        """Signs `count` times, and the server hears of none."""
        options = self.post("/api/login/start", {"username": self.name})["publicKey"]
        request = PublicKeyCredentialRequestOptions.from_dict(_as_browser(self.key, options))
        client = self._client()
        for _ in range(count):
            client.get_assertion(request)

    def post(self, route: str, body: object) -> Json:
        """`Site.post`, with this user's cookie."""
        if self._recorder is None:
            return self.server.post(route, body, self.cookies)
        self._recorder.on_request(body)
        try:
            answer = self.server.post(route, body, self.cookies)
        except ApiError as error:
            self._recorder.on_answer(error.body)
            raise
        self._recorder.on_answer(answer)
        return answer

    def create(self, options: Mapping[str, Any]) -> Json:
        """`navigator.credentials.create`, from JSON to JSON."""
        request = PublicKeyCredentialCreationOptions.from_dict(_as_browser(self.key, options))
        return dict(self._client().make_credential(request))

    def get(self, options: Mapping[str, Any]) -> Json:
        """`navigator.credentials.get`, from JSON to JSON. It picks the first account."""
        request = PublicKeyCredentialRequestOptions.from_dict(_as_browser(self.key, options))
        return dict(self._client().get_assertion(request).get_response(0))

    def _client(self) -> Fido2Client:
        collector = DefaultClientDataCollector(self.server.origin)
        return Fido2Client(self.key.device, collector, _TypesPin(self.key))

    def _answer(self, start: Json) -> Json:
        return {"ceremony": start["ceremony"], "credential": self.get(start["publicKey"])}


class _Recorder:
    def __init__(self, server: Site) -> None:
        self.recording = Recording()
        self._server = server
        self._options: dict[str, Json] = {}

    def on_answer(self, answer: Json) -> None:
        if "publicKey" in answer:
            self._options[answer["ceremony"]] = deepcopy(answer["publicKey"])

    def on_request(self, body: object) -> None:
        match body:
            case {"ceremony": str(ceremony), "credential": dict(sent)} if ceremony in self._options:
                options, origin = self._options[ceremony], self._server.origin
                if "user" in options:
                    self.recording.add(origin, options, sent)
                    return
                for stored in self._server.credentials():
                    if websafe_decode(sent["rawId"]).startswith(stored.credential_id):
                        self.recording.add(origin, options, sent, stored)


class _TypesPin(UserInteraction):
    def __init__(self, key: Key) -> None:
        self._key = key

    def request_pin(self, permissions: ClientPin.PERMISSION, rp_id: str | None) -> str | None:
        return self._key.pin


def _as_browser(key: Key, options: Mapping[str, Any]) -> Json:
    """Mends what python-fido2 does otherwise than browsers."""
    if "user" in options:  # It would send an empty display name to the key as an array.
        options = {**options, "user": {k: v for k, v in options["user"].items() if v != ""}}
        demand = (options.get("authenticatorSelection") or {}).get("userVerification")
        if key.pin is None and demand == "required":  # Browsers have the user choose a PIN.
            key.set_pin(secrets.token_hex(4))
    if key.pin is not None:
        return dict(options)

    # Browsers skip a *preferred* verification on a key without a PIN, where it gives up.
    def relax(fields: Mapping[str, Any]) -> Json:
        wanted = fields.get("userVerification")
        return {**fields, "userVerification": wanted if wanted == "required" else "discouraged"}

    selection = relax(options.get("authenticatorSelection") or {})
    return {**relax(options), "authenticatorSelection": selection}
