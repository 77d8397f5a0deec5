"""A key behind `navigator.credentials` in any Playwright page, with no USB and no dialogs."""

import asyncio
import json
import sys
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.resources import files
from threading import Event, Lock, Timer
from typing import Any
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from fido2.client import ClientError, DefaultClientDataCollector, Fido2Client
from fido2.ctap import CtapError
from fido2.rpid import verify_rp_id
from fido2.utils import websafe_encode
from fido2.webauthn import (
    CollectedClientData,
    PublicKeyCredentialCreationOptions,
    PublicKeyCredentialRequestOptions,
)

from ._key import Key
from ._user import Json, _as_browser, _TypesPin

BINDING = "__pqskStandIn"
SCRIPT = files(__package__).joinpath("stand_in.js").read_text(encoding="utf-8")


class StandIn:
    """Answers a page's WebAuthn calls with `key`, whose PIN it types.

    :ivar algorithms: If set, the COSE numbers to which a site's offer is cut down.
    :ivar account: The user name to pick when the key has several accounts, or else the first.
    :ivar autofill: Whether to answer conditional requests, which otherwise wait.
    """

    def __init__(self, key: Key) -> None:
        self.key = key
        self.algorithms: list[int] | None = None
        self.account: str | None = None
        self.autofill = False
        self._aborts: dict[str, Event] = defaultdict(Event)
        self._in_use = Lock()

    def install(self, target: Any) -> Any:
        """Serves what a Playwright page or context loads from now on. Await it in the async API."""
        # In a thread, so that the test goes on while the key waits for a touch.
        exposed = target.expose_function(BINDING, lambda ask: asyncio.to_thread(self.answer, ask))
        added = target.add_init_script(SCRIPT)
        return asyncio.gather(exposed, added) if asyncio.iscoroutine(exposed) else None

    def answer(self, prompt: Json) -> Json | None:
        """The reply to one message of `stand_in.js`."""
        aborted = self._aborts[prompt["id"]]
        if prompt["call"] == "abort":
            aborted.set()
        if aborted.is_set() or (prompt["mediation"] == "conditional" and not self.autofill):
            return None
        options, host = prompt["options"], urlsplit(prompt["origin"]).hostname
        creates = prompt["call"] == "create"
        rp_id = (
            options["rp"].setdefault("id", host) if creates else options.setdefault("rpId", host)
        )
        if not verify_rp_id(rp_id, prompt["origin"]):
            return declined("SecurityError", f"{prompt['origin']} may not use the RP ID {rp_id}.")
        timer = Timer(options.pop("timeout", 120_000) / 1000, aborted.set)
        timer.daemon = True
        timer.start()
        try:
            with self._in_use:
                client = Fido2Client(self.key.device, _Collector(prompt), _TypesPin(self.key))
                ceremony = self._create if creates else self._get
                return {"credential": ceremony(client, _as_browser(self.key, options), aborted)}
        except (ClientError, ConnectionError, LookupError) as error:
            code = getattr(getattr(error, "cause", None), "code", None)
            is_known = code == CtapError.ERR.CREDENTIAL_EXCLUDED
            return declined("InvalidStateError" if is_known else "NotAllowedError", repr(error))
        finally:
            timer.cancel()

    def _create(self, client: Fido2Client, options: Json, aborted: Event) -> Json:
        offer = options["pubKeyCredParams"] or [{"type": "public-key", "alg": -7}]
        offer = [entry for entry in offer if entry["alg"] in (self.algorithms or [entry["alg"]])]
        request = PublicKeyCredentialCreationOptions.from_dict(
            options | {"pubKeyCredParams": offer}
        )
        made = client.make_credential(request, aborted)
        data, credential = made.response.attestation_object.auth_data, _plain(made)
        assert data.credential_data
        credential["response"] |= easy_accessors(data.credential_data.public_key)
        credential["response"]["authenticatorData"] = websafe_encode(data)
        return credential

    def _get(self, client: Fido2Client, options: Json, aborted: Event) -> Json:
        found = client.get_assertion(PublicKeyCredentialRequestOptions.from_dict(options), aborted)
        names = [(assertion.user or {}).get("name") for assertion in found.get_assertions()]
        if self.account is None or len(names) == 1:
            return _plain(found.get_response(0))
        if self.account not in names:
            raise LookupError(f"no account is named {self.account}, or the key has no PIN")
        return _plain(found.get_response(names.index(self.account)))


class _Collector(DefaultClientDataCollector):
    def __init__(self, prompt: Json) -> None:
        super().__init__(prompt["origin"])
        self._top = prompt["topOrigin"]

    def collect_client_data(self, options: Any) -> tuple[CollectedClientData, str]:
        data, rp_id = super().collect_client_data(options)  # type: ignore[no-untyped-call]
        if self._top:
            members = data.type, data.challenge, data.origin
            data = CollectedClientData.create(*members, cross_origin=True, topOrigin=self._top)
        return data, rp_id


def declined(name: str, message: str) -> Json:
    """The reply that makes the page's call throw this `DOMException`."""
    return {"error": name, "message": message}


def easy_accessors(public: Mapping[int, Any]) -> Json:
    """What a browser tells a page about a new COSE key (WebAuthn Level 3, section 5.2.1.1)."""
    members = {"transports": ["usb"], "publicKeyAlgorithm": public[3]}
    key: Any = None
    with suppress(ValueError):
        if public[3] == -7:
            x, y = int.from_bytes(public[-2]), int.from_bytes(public[-3])
            key = ec.EllipticCurvePublicNumbers(x, y, ec.SECP256R1()).public_key()
        elif public[3] == -8:
            key = ed25519.Ed25519PublicKey.from_public_bytes(public[-2])
        elif public[3] == -257:
            n, e = int.from_bytes(public[-1]), int.from_bytes(public[-2])
            key = rsa.RSAPublicNumbers(e, n).public_key()
    if key:
        der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        members["publicKey"] = websafe_encode(der)
    return members


def _plain(credential: Mapping[str, Any]) -> Json:
    def encode(value: Any) -> Any:
        return websafe_encode(value) if isinstance(value, bytes) else dict(value)

    def tidy(members: Json) -> Json:  # python-fido2 writes a PRF's absent second output as [].
        return {name: value for name, value in members.items() if value != []}

    return dict(json.loads(json.dumps(credential, default=encode), object_hook=tidy))


def serve() -> None:
    """Lends a new key and its stand-in to `pqsk/playwright`, in lines of JSON, until input ends."""
    printing = Lock()

    def reply(number: int, method: str, arguments: list[Any]) -> None:
        try:
            result = {"value": methods[method](*arguments)}
        except Exception as error:
            result = {"error": f"{method}: {error}"}
        with printing:
            print(json.dumps({"number": number, **result}), flush=True)

    def configure(settings: Json) -> None:
        for name, value in settings.items():
            if name not in ("algorithms", "account", "autofill", "pin"):
                raise ValueError(f"there is no setting {name}")
            setattr(key if name == "pin" else stand_in, name, value)

    with ThreadPoolExecutor(16) as pool, Key() as key:
        stand_in = StandIn(key)
        methods: dict[str, Any] = {
            "script": lambda: {"binding": BINDING, "script": SCRIPT},
            "answer": stand_in.answer,
            "configure": configure,
            "setPin": key.set_pin,
            "touch": key.touch,
            "touchNext": key.touch_next,
            "waitForPrompt": key.wait_for_prompt,
            "forceFlags": lambda flags: key.force_flags(**flags),
            "unplug": key.unplug,
            "plugIn": key.plug_in,
        }
        for line in sys.stdin.buffer:
            pool.submit(reply, *json.loads(line))
