"""How a ceremony gets to a site over HTTP: by our four routes, or by a tester's adapter."""

import ipaddress
import json
import re
import runpy
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from http.cookiejar import CookieJar, DefaultCookiePolicy
from pathlib import Path
from typing import Any, Protocol
from urllib.error import HTTPError
from urllib.parse import urlencode, urljoin, urlsplit
from urllib.request import BaseHandler, HTTPCookieProcessor, ProxyHandler, Request, build_opener

from .._site import ApiError, Site, summarise
from ._answer import Json

TIMEOUT = 20
"""Seconds to wait for the site."""
MAX_REQUESTS = 5000
MAX_BODY = 4 << 20

NO_ROUTES = (
    "the site does not serve pqsk's four routes. `pqsk-kit check` reaches other JSON routes with "
    "--adapter FILE, and any page with --steps FILE: see `pqsk-kit check --help`"
)


class Unusable(Exception):
    """The run cannot go on."""


class Busy(Unusable):
    """The site turned a request away without judging it."""

    def __init__(self, answer: str, retry_after: str | None) -> None:
        cause = "limits the rate of requests" if answer.startswith("429") else "is unavailable"
        super().__init__(f"the site {cause} ({answer}). Lift its limit, or lower --rate")
        self.seconds = int(retry_after) if retry_after and retry_after.isdecimal() else None


@dataclass
class Visit:
    """One ceremony: what is wanted of it, and then what came of it.

    :ivar function: `register`, `sign_in` or `sign_in_nameless`.
    :ivar respond: Gives the credential's JSON, for the site's options and the page's origin.
    :ivar demands: Whether to ask for a ceremony that requires user verification.
    :ivar twice: Whether a copy of the request that carries the answer gets to the site first.
    :ivar sent: The key's answer, if the site asked for one.
    :ivar received: The site's verdict on that, or else the last thing that it said.
    """

    function: str
    name: str
    respond: Callable[[Json, str], Json]
    demands: bool = False
    twice: bool = False
    options: Json | None = None
    sent: Json | None = None
    copied: bool = False
    status: int | None = None
    received: str = "nothing"
    accepted: bool = False

    @property
    def arguments(self) -> list[str]:
        return [] if self.function == "sign_in_nameless" else [self.name]

    def answer(self, options: Json, origin: str) -> Json:
        if self.sent is not None:
            raise AssertionError("a site that asks for a second touch has refused the first")
        self.options = options.get("publicKey", options)
        self.sent = self.respond(self.options, origin)
        return self.sent

    def hear(self, status: int, body: bytes, retry_after: str | None) -> None:
        """Notes one of the site's answers."""
        if status in (408, 429, 502, 503, 504):
            raise Busy(summarise(status, body), retry_after)
        if self.status is None or status >= 400:
            # A welcome may hold a session's token, and reports end up in CI's logs.
            shown = body if status >= 400 else re.sub(rb"[\w+/=-]{20,}", b"...", body[:4096])
            self.received = summarise(status, shown)
            self.status = status if self.sent else None


class Reach(Protocol):
    """:ivar has_json: Whether the credential's JSON gets to the site as it was written."""

    has_json: bool
    functions: Mapping[str, Callable[..., object]]

    def run(self, visit: Visit) -> None: ...


def is_loopback(host: str) -> bool:
    """By the name alone, as a look-up would itself leave the machine."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


class Limits(BaseHandler):
    """Where requests may go, how many and how fast. urllib consults it on redirects too.

    :param consent: Says whether a host beyond loopback may be visited.
    """

    def __init__(self, per_second: float, consent: Callable[[str], bool]) -> None:
        self.requests = 0
        self._interval, self._consent = 1 / per_second, consent
        self._next = 0.0

    def require_consent(self, url: str) -> None:
        if not is_loopback(host := urlsplit(url).hostname or "") and not self._consent(host):
            raise Unusable(f"{host} is not this machine. If it is yours to test, pass --yes")

    def admit(self, url: str) -> None:
        self.require_consent(url)
        self.requests += 1
        if self.requests > MAX_REQUESTS:
            raise Unusable(f"the run reached its limit of {MAX_REQUESTS} requests")
        time.sleep(max(0, self._next - time.monotonic()))
        self._next = time.monotonic() + self._interval

    def http_request(self, request: Request) -> Request:
        self.admit(request.full_url)
        parts = urlsplit(request.full_url)
        if parts.scheme == "http" and (parts.hostname or "").endswith(".localhost"):
            # Browsers never look such a name up.
            request.add_unredirected_header("Host", request.host)
            request.host = f"localhost:{parts.port or 80}"
        return request

    https_request = ftp_request = http_request


class Session:
    """What an adapter calls `site`: a new visitor, with cookies, for each ceremony.

    `get` and `post` follow redirects, and return JSON or else text. A status of 400 or more raises
    `ApiError`.

    :ivar headers: Sent with every request.
    :ivar url: Where the last request ended.
    """

    def __init__(self, url: str, limits: Limits, visit: Visit) -> None:
        self.origin = Site(url).origin
        self.url = self._base = self.origin + urlsplit(url.strip()).path.rstrip("/")
        self.headers = {"Origin": self.origin, "Referer": f"{self._base}/"}
        self.visit, self._limits = visit, limits
        self._cookies = self._new_jar()

    def get(self, path: str) -> Any:
        return self._call(path, None, {})

    def post(self, path: str, body: object = None, *, form: Mapping[str, str] | None = None) -> Any:
        """Sends `body` as JSON, or else the fields of a `form`."""
        data = json.dumps({} if body is None else body) if form is None else urlencode(form)
        kind = "json" if form is None else "x-www-form-urlencoded"
        return self._call(path, data.encode(), {"Content-Type": f"application/{kind}"})

    def cookie(self, name: str) -> str | None:
        return next((cookie.value for cookie in self._cookies if cookie.name == name), None)

    def send_copy(self, url: str, data: bytes, headers: dict[str, str]) -> None:
        """Sends a request as someone who overheard it would, who keeps the answer."""
        jar = self._new_jar()
        for cookie in self._cookies:
            jar.set_cookie(cookie)
        self.visit.copied = self._send(Request(url, data, headers), jar)[0] < 400
        self.visit.status = None

    def _call(self, path: str, data: bytes | None, headers: dict[str, str]) -> Any:
        url, visit = urljoin(f"{self._base}/", path), self.visit
        if visit.twice and visit.sent and visit.status is None and data:
            self.send_copy(url, data, self.headers | headers)
        status, body = self._send(Request(url, data, self.headers | headers), self._cookies)
        if status >= 400:
            raise ApiError(status, body)
        with suppress(ValueError, RecursionError):
            return json.loads(body)
        return body.decode(errors="replace")

    def _send(self, request: Request, cookies: CookieJar) -> tuple[int, bytes]:
        opener = build_opener(ProxyHandler({}), self._limits, HTTPCookieProcessor(cookies))
        try:
            try:
                response = opener.open(request, timeout=TIMEOUT)
            except HTTPError as refusal:
                response = refusal
            with response:
                body = response.read(MAX_BODY)
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise Unusable(f"cannot reach {request.full_url}: {cause}") from None
        if 300 <= response.status < 400:
            target = response.headers["Location"]
            raise Unusable(f"{request.full_url} redirects to {target}: use that address")
        self.url = response.url
        self.visit.hear(response.status, body, response.headers["Retry-After"])
        return response.status, body

    def _new_jar(self) -> CookieJar:
        # Browsers send secure cookies to http://localhost, the one such origin with WebAuthn.
        is_local = is_loopback(urlsplit(self.origin).hostname or "")
        secure = ("https", "http") if is_local else ("https",)
        return CookieJar(DefaultCookiePolicy(secure_protocols=secure))


class Adapter:
    """Reaches a site by the functions in the file at `path`, or else by our four routes."""

    has_json = True

    def __init__(self, url: str, limits: Limits, path: Path | None = None) -> None:
        self._url, self._limits, self._path = url, limits, path
        self.functions = load_functions(path) if path else _FOUR_ROUTES

    def run(self, visit: Visit) -> None:
        site = Session(self._url, self._limits, visit)
        try:
            verdict = self.functions[visit.function](
                site, *visit.arguments, lambda options: visit.answer(options, site.origin)
            )
        except (ApiError, AssertionError):
            return
        except Unusable:
            raise
        except Exception as error:
            raise Unusable(f"{blame(self._path, error)}. The site said: {visit.received}") from None
        visit.accepted = verdict is not False and visit.sent is not None


def load_functions(path: Path) -> Mapping[str, Callable[..., object]]:
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise Unusable(blame(path, error)) from None
    for needed in "register", "sign_in":
        if not callable(names.get(needed)):
            raise Unusable(f"{path} has no function {needed}: see `pqsk-kit check --help`")
    return names


def blame(path: Path | None, error: Exception) -> str:
    """An error in a tester's file, with its line."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
    place = f"{path}, line {lines[-1]}" if lines else str(path or "the four routes")
    return f"{place}: {type(error).__name__}: {str(error).partition(chr(10))[0]}"


def _by_routes(site: Session, kind: str, who: Json, key: Callable[[Json], Json]) -> bool:
    wish = {"userVerification": "required"} if site.visit.demands else {}
    try:
        start = site.post(f"api/{kind}/start", who | wish)
    except ApiError as error:
        if kind == "login" or (error.body and error.status not in (404, 405)):
            raise
        start = None
    if not (isinstance(start, dict) and "publicKey" in start):
        raise Unusable(f"{site.url} gave {site.visit.received[:80]}, so {NO_ROUTES}")
    body = {"ceremony": start.get("ceremony"), "credential": key(start)}
    done = site.post(f"api/{kind}/finish", body)
    return isinstance(done, dict) and not done.get("error")


_FOUR_ROUTES: Mapping[str, Callable[..., object]] = {
    "register": lambda site, name, key: _by_routes(site, "register", {"username": name}, key),
    "sign_in": lambda site, name, key: _by_routes(site, "login", {"username": name}, key),
    "sign_in_nameless": lambda site, key: _by_routes(site, "login", {}, key),
}
