"""The set-up of the gate's guide behind each proxy, with the configuration that we publish."""

import json
import re
import shutil
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from model_key import REPOSITORY
from pqsk.testing import ApiError
from serve_rig import (
    admin,
    call,
    eventually,
    free_port,
    ready,
    running,
)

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
    """An application that shows the headers that reach it."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.reply("application/json", json.dumps(headers))

    do_POST = do_GET

    def reply(self, media_type, text):
        self.send_response(200)
        self.send_header("Content-Type", media_type)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def start_application():
    with ExitStack() as stack:

        def start(handler):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
            threading.Thread(target=server.serve_forever).start()
            stack.callback(server.shutdown)
            return server.server_port

        yield start


class Stack:
    """The guide's set-up on free ports. It is a site for a `User`, whose cookies it keeps."""

    def __init__(self, port, database):
        self.address, self.database, self.cookies = f"127.0.0.1:{port}", database, {}
        self.origin, self.app = (f"http://{h}.example.localhost:{port}" for h in ("login", "app"))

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


@pytest.fixture
def stack(request, pqsk_bin, tmp_path, start_application):
    proxy = getattr(request, "param", "nginx")
    program, (file, arguments) = need(proxy), PROXIES[proxy]
    ports = {"8470": free_port(), "8471": free_port(), "8472": start_application(Echo)}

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

    site = Stack(ports["8470"], f"sqlite:{tmp_path}/pqsk.db")
    flags = re.search(r"^pqsk (serve .*?) &$", GUIDE, re.DOTALL | re.MULTILINE)[1].replace("\\", "")
    serve = [pqsk_bin, *on_our_ports(flags).split(), "--log-level", "warn"]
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


def invite(program, site, name):
    return admin(
        program, site.database, "enrol", "--new", name, "--origin", site.origin
    ).stdout.strip()
