"""The set-up of the gate's guide behind each proxy, with the configuration that we publish."""

import base64
import hashlib
import json
import re
import shutil
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from pqsk.testing import ApiError
from pqsk.testing._site import _free_port
from serve_rig import (
    call,
    eventually,
    ready,
    running,
)
from support import REPOSITORY

GUIDE = (REPOSITORY / "docs/gate.md").read_text()
PROXIES = {
    "nginx": ("nginx.conf", "-p . -c nginx.conf -e stderr"),
    "caddy": ("Caddyfile", "run"),
    "traefik": (
        "traefik-routes.yml",
        "--entrypoints.web.address=127.0.0.1:8470 --providers.file.filename=traefik-routes.yml "
        "--global.checknewversion=false --global.sendanonymoususage=false",
    ),
}


def need(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


class Echo(BaseHTTPRequestHandler):
    """An application that shows the headers that reach it, by any method, and asks to be cached."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if key := self.headers["sec-websocket-key"]:
            return self.greet(key)
        size = len(self.rfile.read(int(self.headers.get("content-length", 0))))
        headers = {name.lower(): value for name, value in self.headers.items()}
        return self.reply(
            "text/plain", json.dumps(headers | {"method": self.command, "size": size})
        )

    do_POST = do_PUT = do_OPTIONS = do_GET

    def reply(self, media_type, text):
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        # Without it Caddy sends the headers at once, which can cut off the answer to an upload.
        self.send_header("Content-Length", str(len(text.encode())))
        self.send_header("Cache-Control", "max-age=3600")
        self.send_header("Access-Control-Allow-Origin", self.headers.get("origin", "null"))
        self.send_header("Access-Control-Allow-Credentials", "true")
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(text.encode())

    def greet(self, key):
        """Opens a WebSocket, and sends the user's name."""
        assert self.headers["upgrade"] == "websocket"
        digest = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.end_headers()
        name = self.headers["remote-user"].encode()
        self.wfile.write(bytes([0x81, len(name)]) + name)
        self.rfile.read(1)
        self.close_connection = True

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def start_application():
    with ExitStack() as stack:

        def start(handler):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            stack.callback(server.shutdown)
            return server.server_port

        yield start


class Stack:
    """The guide's set-up on free ports. It is a site for a `User`, whose cookies it keeps."""

    def __init__(self, ports, database):
        port, self.gate_port, application = ports.values()
        self.database = database
        self.address, self.cookies = f"127.0.0.1:{port}", {}
        self.origin, self.app = (f"http://{h}.example.localhost:{port}" for h in ("login", "app"))
        # Two more hosts that get the domain's cookie. Only the first is a --gate-origin.
        self.sibling, self.stranger = (f"http://{h}.example.localhost:{application}" for h in "ab")

    def send(self, method, url, body=None, **headers):
        host = urlsplit(url).netloc
        return call(self.address, method, url.partition(host)[2], body, host=host, **headers)

    def post(self, route, body, _cookies=None):
        answer = self.send(
            "POST", self.origin + route, body, cookie=self.line(), origin=self.origin
        )
        if answer.status != 200:
            raise ApiError(answer.status, answer.text.encode())
        for line in answer.headers.get_all("set-cookie", []):
            self.cookies.update([line.partition(";")[0].split("=")])
        return answer.json

    def line(self, *names):
        return "; ".join(f"{name}={self.cookies[name]}" for name in names or self.cookies)


each_proxy = pytest.mark.parametrize("stack", PROXIES, indirect=True)


@pytest.fixture(scope="module")
def stacks(pqsk_bin, tmp_path_factory, start_application):
    """Starts each proxy's set-up when it is first asked for. A module's tests share it."""
    with ExitStack() as started:
        application = start_application(Echo)
        yield cache(
            lambda proxy: started.enter_context(
                set_up(proxy, pqsk_bin, tmp_path_factory.mktemp(proxy), application)
            )
        )


@pytest.fixture
def stack(request, stacks):
    site = stacks(getattr(request, "param", "nginx"))
    site.cookies.clear()
    return site


@contextmanager
def set_up(proxy, pqsk_bin, tmp_path, application):
    program, (file, arguments) = need(proxy), PROXIES[proxy]
    ports = {"8470": _free_port(), "8471": _free_port(), "8472": application}

    def on_our_ports(text):
        return re.sub("847[012]", lambda port: str(ports[port[0]]), text)

    if proxy == "nginx":
        text = re.search(r"```nginx\n(.*?)```", GUIDE, re.DOTALL)[1]
    else:
        text = (REPOSITORY / "examples/gate" / file).read_text()
    (tmp_path / file).write_text(on_our_ports(text))
    (tmp_path / "site/vault").mkdir(parents=True)
    (tmp_path / "site/index.html").write_text("<h1>Members only</h1>")
    (tmp_path / "site/vault/index.html").write_text("<h1>Vault</h1>")
    (tmp_path / "backend-token").write_text("a" * 64)

    site = Stack(ports, tmp_path / "pqsk.db")
    flags = re.search(r"^pqsk (serve .*?) &$", GUIDE, re.DOTALL | re.MULTILINE)[1].replace("\\", "")
    serve = [pqsk_bin, *on_our_ports(flags).split(), "--log-level", "warn"]
    serve += ["--gate-origin", site.sibling, "--user-verification", "preferred"]
    # Caddy saves its state under the home folder.
    home = dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"], str(tmp_path))
    command = ["bash", "-c", 'exec "$@" >proxy.log 2>&1', "-", program]
    with (
        running(serve, tmp_path, PQSK_ORIGIN=site.origin) as server,
        running(command + on_our_ports(arguments).split(), tmp_path, **home) as process,
    ):

        def answers():
            assert process.poll() is None, (tmp_path / "proxy.log").read_text()
            with suppress(OSError):
                return site.send("GET", f"{site.origin}/healthz").status == 200

        ready(server)
        eventually(answers)
        yield site
