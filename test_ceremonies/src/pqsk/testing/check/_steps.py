"""How a ceremony gets to a site through its own pages, in Chromium with the stand-in."""

import re
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from .._stand_in import BINDING, SCRIPT, declined
from ..browser._browser import QUIET_CHROMIUM
from ._answer import Json
from ._reach import TIMEOUT, Limits, Session, Unusable, Visit, blame, load_functions

if TYPE_CHECKING:
    from playwright.sync_api import Page, Request, Response, Route

_CALLS = "document", "fetch", "xhr"


class Steps:
    """Reaches a site by the Playwright steps in the file at `path`.

    The site's verdict is the status of the request that carries the key's answer. If that is below
    400, the steps have the last word: they return False or raise for a refusal.

    :param confined: Whether the browser may reach only loopback.
    """

    has_json = False

    def __init__(self, url: str, limits: Limits, path: Path, confined: bool) -> None:
        try:
            from playwright.sync_api import Error, sync_playwright
        except ModuleNotFoundError:
            raise Unusable("--steps needs Playwright: `pip install playwright`") from None
        self.functions = load_functions(path)
        self._url, self._limits, self._path, self._error = url, limits, path, Error
        self._page: Page | None = None
        self._visit: Visit | None = None
        self._carrier: Request | None = None
        self._trouble: Exception | None = None
        self._blocked = ""
        self._unpaced = 0
        self._sends_base64 = False
        arguments = list(QUIET_CHROMIUM)
        if confined:
            hosts = "localhost", "*.localhost", "127.0.0.1", urlsplit(url).hostname
            exceptions = "".join(f", EXCLUDE {host}" for host in hosts)
            arguments.append(f"--host-resolver-rules=MAP * ~NOTFOUND{exceptions}")
        with ExitStack() as stack:
            chromium = stack.enter_context(sync_playwright()).chromium
            try:
                browser = chromium.launch(
                    executable_path=_find_chromium(chromium.executable_path), args=arguments
                )
            except Error as error:
                advice = "put chromium on PATH, or run `playwright install chromium`"
                raise Unusable(f"{error.message.splitlines()[0]}: {advice}") from None
            stack.callback(browser.close)
            self._context = browser.new_context(
                base_url=url, reduced_motion="reduce", service_workers="block"
            )
            self._context.set_default_timeout(TIMEOUT * 1000)
            self._context.expose_function(BINDING, self._on_prompt)
            self._context.add_init_script(SCRIPT)
            self._context.on("request", self._on_request)
            self._context.on("response", self._on_response)
            self._context.on("requestfailed", self._on_failure)
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def run(self, visit: Visit) -> None:
        page = self._new_visitor()
        self._visit, self._carrier, self._trouble = visit, None, None
        try:
            if visit.twice:
                page.route("**", self._send_twice)
            verdict = self._follow_steps(page, visit)
            deadline = time.monotonic() + TIMEOUT
            with suppress(self._error):
                while not (visit.status or self._trouble) and time.monotonic() < deadline:
                    page.wait_for_timeout(5)
        finally:
            self._visit = None
            if visit.twice:
                page.close()
        if self._trouble:
            raise self._trouble
        if visit.status is None:
            what = "got no reply to the key's answer" if visit.sent else "never asked for a key"
            raise Unusable(f"after {visit.function}, the page {what}{self._context_of(visit)}")
        visit.accepted = verdict is not False and visit.status < 400

    def _follow_steps(self, page: "Page", visit: Visit) -> object:
        try:
            page.goto(self._url)
        except self._error as error:
            raise Unusable(f"cannot reach the site: {error.message.splitlines()[0]}") from None
        try:
            return self.functions[visit.function](page, *visit.arguments)
        except Exception as error:
            if not (self._carrier and isinstance(error, self._error | AssertionError)):
                cause = blame(self._path, error) + self._context_of(visit)
                self._trouble = self._trouble or Unusable(cause)
            return False

    def _context_of(self, visit: Visit) -> str:
        said = "" if visit.received == "nothing" else f". The site said: {visit.received}"
        return said + self._blocked

    def _new_visitor(self) -> "Page":
        """A page with no cookies or storage. A new context would take several times as long."""
        while self._unpaced:
            self._unpaced -= 1
            self._limits.admit(self._url)
        if self._page is None or self._page.is_closed():
            self._page = self._context.new_page()
            self._devtools = self._context.new_cdp_session(self._page)
        with suppress(self._error):
            self._page.evaluate("window.stop(), sessionStorage.clear()")
        own = urlsplit(self._url)
        stored = {
            "origin": f"{own.scheme}://{own.netloc}",
            "storageTypes": "local_storage,indexeddb",
        }
        self._devtools.send("Storage.clearDataForOrigin", stored)
        self._context.clear_cookies()
        return self._page

    def _on_prompt(self, prompt: Json) -> Json | None:
        visit = self._visit
        if prompt["call"] == "abort" or prompt["mediation"] == "conditional":
            return None
        if (
            not visit
            or visit.sent
            or (prompt["call"] == "create") != (visit.function == "register")
        ):
            return declined("NotAllowedError", "Each check answers once.")
        try:
            return {"credential": visit.answer(prompt["options"], prompt["origin"])}
        except (Unusable, ValueError) as error:
            self._trouble = error
            return declined("NotAllowedError", str(error))

    def _on_request(self, request: "Request") -> None:
        self._unpaced += request.resource_type in _CALLS
        if self._visit and self._visit.sent and not self._carrier and _may_carry(request):
            # A page may first post something else, such as its analytics.
            parts = re.split("[-_]", self._visit.sent["response"]["clientDataJSON"][:-2])
            has_answer = max(parts, key=len).encode() in (request.post_data_buffer or b"")
            self._sends_base64 |= has_answer
            self._carrier = request if has_answer or not self._sends_base64 else None

    def _on_response(self, response: "Response") -> None:
        visit, request, page = self._visit, response.request, self._page
        is_refusal = response.status >= 400 and _may_carry(request) and visit and not visit.sent
        if not (visit and page and (request is self._carrier or is_refusal)):
            return
        body = b""
        with suppress(self._error):  # A redirect has no body, and a page that has left loses it.
            body = response.body()
        try:
            visit.hear(response.status, body, response.headers.get("retry-after"))
        except Unusable as error:
            self._trouble = error
        if response.status >= 400 and (self._trouble or request is self._carrier):
            # Steps that wait for a welcome would wait until their time is up.
            with suppress(self._error):
                page.wait_for_timeout(150)
                if self._visit is visit:
                    page.close()

    def _on_failure(self, request: "Request") -> None:
        if "NAME_NOT_RESOLVED" in (request.failure or ""):
            host = urlsplit(request.url).hostname
            self._blocked = f". The page could not reach {host}; --yes lets it leave this machine"

    def _send_twice(self, route: "Route", request: "Request") -> None:
        if self._visit and request is self._carrier:
            cookies = [f"{c['name']}={c['value']}" for c in self._context.cookies(request.url)]
            headers = request.headers | {"cookie": "; ".join(cookies)}
            try:
                overhearer = Session(self._url, self._limits, self._visit)
                overhearer.send_copy(request.url, request.post_data_buffer or b"", headers)
            except Unusable as error:
                self._trouble = error
        route.continue_()


def _find_chromium(downloaded: str) -> str | None:
    """A headless shell if there is one, which is much faster. None is Playwright's own."""
    names = ["chromium-headless-shell"]
    names += [] if Path(downloaded).exists() else ["chromium", "chromium-browser"]
    return next(filter(None, map(shutil.which, names)), None)


def _may_carry(request: "Request") -> bool:
    return request.method != "GET" and request.resource_type in _CALLS
