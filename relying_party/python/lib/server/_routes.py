"""The four routes that the browser module calls (docs/web.md), for any framework."""

import json
import math
import re
import secrets
import time
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from fido2.webauthn import AttestedCredentialData

from ._limit import RateLimit
from ._refusal import Refusal, RetryError
from ._server import SdMssServer, SignIn, unknown_credential

Json = dict[str, Any]

_DEFAULT_TIMEOUT_MS = 300_000
_MAX_KEYS = 20
_LIMIT = RateLimit()
# Scripts such as Persian need invisible joiners after their letters.
_JOINER = re.compile(r"(?<=[^\0-\x7f\s\u200c\u200d])[\u200c\u200d]")


class Account(NamedTuple):
    """One of the site's users. `id` is lasting, says nothing about them, and has 1 to 56 bytes."""

    id: bytes
    name: str


class Routes(ABC):
    """Decides who may add a key and who is signed in. A subclass says where things are kept.

    :param secret: Known only to the site. It hides which names have keys.
    :cvar makes_accounts: Whether a name that `find` does not know may register, as a new account.
    :cvar requests_per_minute: What each process allows one client.
    :cvar user_verification: What is asked of a key that signs in alone.
    """

    MAX_BODY_SIZE = 64 * 1024
    makes_accounts = False
    requests_per_minute: float = 600
    user_verification = "required"

    def __init__(self, server: SdMssServer, secret: str) -> None:
        self.server = server
        self._secret = sha256(b"pqsk decoys " + secret.encode()).digest()

    @abstractmethod
    def signed_in(self) -> Account | None:
        """Who sent this request, and so may add a key."""

    @abstractmethod
    def find(self, name: str) -> Account | None:
        """The account of that name, with or without keys. Names that look alike may differ."""

    @abstractmethod
    def owner(self, credential_id: bytes) -> Account | None:
        """The account that has this credential."""

    @abstractmethod
    def credentials(self, account: Account) -> Sequence[AttestedCredentialData]:
        """The account's credentials."""

    @abstractmethod
    def add(self, account: Account, credential: AttestedCredentialData, is_new: bool) -> bool:
        """Stores the credential, and the account if it is new. False if either exists."""

    @abstractmethod
    def keep(self, ceremony: str, pending: str, expires: float) -> None:
        """Keeps a ceremony on the server, and drops those that have expired."""

    @abstractmethod
    def take(self, ceremony: str) -> str | None:
        """Removes a ceremony, atomically: of several requests, only the first may get it."""

    @abstractmethod
    def open_session(self, account: Account, done: SignIn | None) -> Json | None:
        """Signs the account in, by `done` or as it is new. Any result is added to the answer."""

    def first_factor(self) -> Account | None:
        """Who has given a password in this session, and has yet to show a key."""
        return None

    def answer(
        self, route: str, body: bytes, environ: Mapping[str, Any]
    ) -> tuple[Json, int, dict[str, str]]:
        """The JSON, status and headers that answer a POST to `api/` and `route`.

        :param environ: `CONTENT_TYPE`, `REMOTE_ADDR` and any `HTTP_X_FORWARDED_FOR`, as in WSGI.
        """
        headers = {"Cache-Control": "no-store"}
        client = environ.get("REMOTE_ADDR") or "", environ.get("HTTP_X_FORWARDED_FOR", "")
        handler = {
            "register/start": self._start_registration,
            "register/finish": self._finish_registration,
            "login/start": self._start_login,
            "login/finish": self._finish_login,
        }.get(route)
        try:
            if handler is None:
                raise Refusal("not_found", "There is no such route.", 404)
            # Other sites' forms cannot send this type, so demanding it stops forged requests.
            if not re.match(r"(?i)application/json *(;|$)", environ.get("CONTENT_TYPE", "")):
                raise Refusal("not_json", "The body must be application/json.", 415)
            if not _LIMIT.admits(self.requests_per_minute, *client):
                headers["Retry-After"] = str(math.ceil(60 / self.requests_per_minute))
                raise Refusal("rate_limited", "Too many requests. Try again shortly.", 429)
            reply = handler(self._read(body))
        except Refusal as refusal:
            return {"error": refusal.code, "message": str(refusal)}, refusal.status, headers
        return reply, 409 if "error" in reply else 200, headers

    def _start_registration(self, body: Json) -> Json:
        account = self.signed_in()
        name = None if body.get("addKey") or body.get("username") is None else _name(body)
        if account and name and self.find(name) != account:
            raise Refusal("signed_in", f"You are signed in as {account.name}. Sign out first.", 403)
        is_new = account is None
        if account is None:
            if body.get("addKey") or not self.makes_accounts:
                raise _not_signed_in()
            account = Account(secrets.token_hex(16).encode(), _name(body))
            if self.find(account.name):
                raise _name_taken()
        options, state = _begin(
            self.server.register_begin,
            body,
            self.user_verification,
            user={"id": account.id, "name": account.name, "displayName": account.name},
            credentials=self._keys_with_room(account, is_new),
            resident_key_requirement=(
                "required" if body.get("discoverable") else body.get("residentKey") or "preferred"
            ),
            authenticator_attachment=body.get("authenticatorAttachment"),
        )
        whose = {"id": account.id.hex(), "name": account.name, "is_new": is_new}
        return self._open(options, state, kind="register", **whose)

    def _finish_registration(self, body: Json) -> Json:
        pending = self._close(body, "register")
        account, is_new = Account(bytes.fromhex(pending["id"]), pending["name"]), pending["is_new"]
        if not is_new and self.signed_in() != account:
            raise _not_signed_in()
        self._keys_with_room(account, is_new)
        data = self.server.register_complete(pending["state"], body.get("credential", {}))
        key = data.credential_data
        assert key is not None
        if is_new and self.find(account.name):
            raise _name_taken()
        if not self.add(account, key, is_new):
            raise Refusal("credential_exists", "That key or user name is already registered.", 422)
        more = self.open_session(account, None) if is_new else None
        return {"username": account.name, "algorithm": key.public_key[3], **(more or {})}

    def _start_login(self, body: Json) -> Json:
        known = self.first_factor()
        name = None if known or body.get("username") is None else _name(body)
        account = self.find(name) if name else known
        # With none listed, the key offers the accounts that it holds.
        listed = self.credentials(account) if account else []
        decoy = name.casefold() if name and not listed else None
        options, state = _begin(
            self.server.authenticate_begin,
            body,
            "preferred" if known else self.user_verification,
            credentials=[self.server.decoy(self._secret, decoy)] if decoy else listed,
        )
        return self._open(options, state, kind="login", decoy=decoy, second=bool(known))

    def _finish_login(self, body: Json) -> Json:
        pending = self._close(body, "login")
        state, response, decoy = pending.pop("state"), body.get("credential", {}), pending["decoy"]
        try:
            if decoy:
                done = self.server.sign_in(
                    state, [self.server.decoy(self._secret, decoy)], response
                )
            else:
                done = self.server._sign_in(state, self.server._store.load, response)
        except RetryError as error:
            again = self._open(*self.server.retry_begin(state, error), **pending)
            return {"error": error.code, "message": str(error), **again}
        if (account := self.owner(done.credential.credential_id)) is None:
            raise unknown_credential()
        # A second factor was asked for less, so it counts only where the first was given.
        if pending["second"] and self.first_factor() != account:
            raise _not_signed_in()
        more = self.open_session(account, done)
        return {"username": account.name, "tier": done.tier, **(more or {})}

    def _keys_with_room(self, account: Account, is_new: bool) -> Sequence[AttestedCredentialData]:
        if len(keys := [] if is_new else self.credentials(account)) < _MAX_KEYS:
            return keys
        raise Refusal("too_many_credentials", f"An account can have at most {_MAX_KEYS} keys.", 422)

    def _read(self, body: bytes) -> Json:
        if len(body) > self.MAX_BODY_SIZE:
            raise Refusal("too_large", f"The body may have {self.MAX_BODY_SIZE} bytes.", 413)
        with suppress(ValueError, RecursionError):
            if isinstance(members := json.loads(body), dict):
                return members
        raise Refusal("bad_request", "The body must be a JSON object.")

    def _open(self, options: Any, state: Any, **pending: object) -> Json:
        ceremony, timeout = secrets.token_hex(16), self.server.timeout or _DEFAULT_TIMEOUT_MS
        self.keep(ceremony, json.dumps(pending | {"state": state}), time.time() + timeout / 1000)
        return {"ceremony": ceremony, **options}

    def _close(self, body: Json, kind: str) -> Json:
        ceremony = str(body.get("ceremony"))
        kept = self.take(ceremony) if re.fullmatch("[0-9a-f]{32}", ceremony) else None
        pending: Json = json.loads(kept or "{}")
        if pending.get("kind") != kind:
            message = "This attempt has expired or was already used. Start again."
            raise Refusal("unknown_ceremony", message)
        return pending


def _begin(call: Callable[..., Any], body: Json, verification: str, **arguments: object) -> Any:
    """Begins a ceremony with the page's wishes, which may ask for more and never for less."""
    if body.get("userVerification") == "required":
        verification = "required"
    wishes = {"hints": body.get("hints"), "extensions": body.get("extensions")}
    try:
        return call(user_verification=verification, **wishes, **arguments)
    except Refusal:
        raise
    except (ValueError, OverflowError) as error:
        raise Refusal("bad_request", f"The request is malformed: {error!s:.160}.") from None


def _name(body: Json) -> str:
    name = body.get("username")
    name = unicodedata.normalize("NFC", name.strip()) if isinstance(name, str) else ""
    letters = _JOINER.sub("", name)
    if not (letters and len(name) <= 254 and letters.isprintable()):
        raise Refusal("invalid_username", "A user name has 1 to 254 printable characters.")
    return name


def _not_signed_in() -> Refusal:
    return Refusal("not_signed_in", "You are not signed in.", 401)


def _name_taken() -> Refusal:
    return Refusal("username_taken", "That user name is taken. Sign in to add a key.", 403)
