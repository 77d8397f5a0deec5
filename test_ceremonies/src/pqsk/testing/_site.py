"""Any site that serves the four ceremony routes in the JSON of `pqsk serve`."""

import json
import os
import re
import shutil
import socket
import tempfile
from http.cookiejar import CookieJar
from pathlib import Path
from typing import Any, Self
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

from fido2.webauthn import AttestedCredentialData

from ._process import PATIENCE, Process


class ApiError(Exception):
    """The server's refusal.

    :ivar status: The HTTP status.
    :ivar code: The stable `error` code, or None if the answer had none.
    :ivar body: The whole answer. With the code `retry` it holds a new ceremony.
    """

    def __init__(self, status: int, answer: bytes) -> None:
        super().__init__(summarise(status, answer))
        try:
            body = json.loads(answer)
        except ValueError:
            body = None
        self.status = status
        self.body: dict[str, Any] = body if isinstance(body, dict) else {}
        self.code: str | None = self.body.get("error")


def summarise(status: int, answer: bytes) -> str:
    """An HTTP answer in one short line. Of a web page, that is its title."""
    text = " ".join(answer[:4096].decode(errors="replace").split())
    if text.startswith("<"):
        title = re.search(r"<title>([^<]*)", text, re.IGNORECASE)
        text = f'a web page, "{title[1].strip()}"' if title else "a web page"
    return f"{status} {text[:300]}{'...' if len(text) > 300 else ''}".strip()


class Site:
    """A site that is already running.

    :param url: What stands before `/api/login/start`, such as `http://localhost:3000`.
    :ivar origin: The origin that a browser would report there.
    """

    def __init__(self, url: str) -> None:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError(f"expected an address such as http://localhost:3000, not {url!r}")
        is_usual = parts.port in (None, {"http": 80, "https": 443}[parts.scheme])
        host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
        self.origin = f"{parts.scheme}://{host}{'' if is_usual else f':{parts.port}'}"
        self._base = self.origin + parts.path.rstrip("/")

    def post(self, route: str, body: object, cookies: CookieJar | None = None) -> dict[str, Any]:
        """Sends `body` as JSON, or bytes as they are. A refusal raises `ApiError`."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self._call(route, data, cookies)

    def get(self, route: str, cookies: CookieJar | None = None) -> dict[str, Any]:
        """Fetches JSON. A refusal raises `ApiError`."""
        return self._call(route, None, cookies)

    def credentials(self) -> list[AttestedCredentialData]:
        """Every credential as the site holds it now. `User.record` needs a subclass to say."""
        raise NotImplementedError("to record a site, give its Site a credentials() method")

    def _call(self, route: str, data: bytes | None, cookies: CookieJar | None) -> dict[str, Any]:
        try:
            answer: dict[str, Any] = json.loads(self._send(route, data, cookies))
        except HTTPError as error:
            with error:
                raise ApiError(error.code, error.read()) from None
        return answer

    def _send(self, route: str, data: bytes | None, cookies: CookieJar | None) -> bytes:
        headers = {"Content-Type": "application/json", "Origin": self.origin}
        request = Request(self._base + route, data, headers)
        opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(cookies))
        with opener.open(request, timeout=PATIENCE) as response:
            return bytes(response.read())


class App(Site):
    """A site that is started here, on a free port and with a database file that does not exist yet.

    :param command: Runs the site, which finds `PORT` and `DATABASE` in its environment.
    :param cwd: The folder to run it in.
    :ivar origin: `http://localhost:PORT`, which stays the same across restarts.
    :ivar address: `127.0.0.1:PORT`.
    :ivar database: The database's file.
    """

    def __init__(self, *command: str | os.PathLike[str], cwd: str | Path | None = None) -> None:
        self._port = _free_port()
        super().__init__(f"http://localhost:{self._port}")
        self._folder = Path(tempfile.mkdtemp(prefix="pqsk-server-"))
        self.address = f"127.0.0.1:{self._port}"
        self.database = self._folder / "pqsk.db"
        env = {"PORT": str(self._port), "DATABASE": str(self.database)}
        try:
            words = self._prepare([os.fspath(word) for word in command])
            self._process = Process(words, self._folder / "log", env, cwd)
            self.start()
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise

    @property
    def output(self) -> str:
        """All that the site has printed."""
        return self._process.output

    @property
    def pid(self) -> int:
        return self._process.pid

    def start(self) -> None:
        try:
            self._process.start(self._reach)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """Kills the site, as a crash would."""
        self._process.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        """Stops the site and deletes `database`."""
        self.stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _prepare(self, command: list[str]) -> list[str]:
        """The command to run, now that the port and the database are chosen."""
        return command

    def _reach(self) -> None:
        """Raises `OSError` until the site is ready."""
        socket.create_connection(("localhost", self._port), PATIENCE).close()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
