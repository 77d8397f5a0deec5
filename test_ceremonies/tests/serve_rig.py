"""What the tests of `pqsk serve` need beyond the kit: raw HTTP, the log, and a PostgreSQL."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import pytest

from pqsk._binary import find_binary
from pqsk.testing._site import _free_port

PATIENCE = 120


class Answer(NamedTuple):
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def refusal(self):
        assert self.json["message"]
        return self.status, self.json["error"]


def call(address, method, route, body=None, **headers):
    """A plain client: it sends only the headers that it is given, and JSON's media type."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if body is not None:
        headers.setdefault("content-type", "application/json")
    with closing(HTTPConnection(address, timeout=PATIENCE)) as connection:
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, route, data, headers)
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())


def call_as(user, method, route, body=None, **headers):
    cookie = "; ".join(f"{cookie.name}={cookie.value}" for cookie in user.cookies)
    return call(user.server.address, method, route, body, cookie=cookie, **headers)


def keys_of(user):
    return call_as(user, "GET", "/api/keys").json["keys"]


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=PATIENCE)


def eventually(probe):
    deadline = time.monotonic() + PATIENCE
    while not (result := probe()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


def logged(server, **fields):
    """Waits for a line of the log with these fields."""

    def find():
        whole_lines = server.output.split("\n")[:-1]
        lines = (json.loads(line) for line in whole_lines if line.startswith("{"))
        return next((line for line in lines if fields.items() <= line.items()), None)

    return eventually(find)


@contextmanager
def running(command, folder, **environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    env = {**os.environ, **environment}
    with subprocess.Popen(command, cwd=folder, env=env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def serving(folder, **environment):
    """`pqsk serve` on a free port, for a test that signals it or reads its pipes."""
    return running([find_binary(), "serve", "--listen", "127.0.0.1:0"], folder, **environment)


def ready(process):
    return re.fullmatch(r"Listening on (\S+)\. Open (\S+)\n", process.stdout.readline()).groups()


def refused_start(folder, *arguments, **environment):
    """What `pqsk serve` says when it will not start."""
    command = [find_binary(), "serve", *arguments]
    with running(command, folder, PQSK_LISTEN="127.0.0.1:0", **environment) as process:
        output, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode in (1, 2), output) == (True, "")
    return errors


def half_register(user, **start):
    """What would finish a registration, which `start` or else the user's name begins."""
    begun = user.post("/api/register/start", start or {"username": user.name})
    return {"ceremony": begun["ceremony"], "credential": user.create(begun["publicKey"])}


def register_as(user, algorithm=-65601, finish=None, **start):
    """Registers a key of one algorithm. `start` and `finish` go into the two requests."""
    begun = user.post("/api/register/start", start or {"username": user.name})
    only = {"pubKeyCredParams": [{"type": "public-key", "alg": algorithm}]}
    # With the server's own user handle, the key would put sd-MSS inside ES256.
    only |= {"user": {"id": "AA", "name": user.name}} if algorithm == -7 else {}
    body = {"ceremony": begun["ceremony"], "credential": user.create(begun["publicKey"] | only)}
    return user.post("/api/register/finish", body | (finish or {}))


def admin(database, *arguments, check=True):
    """Runs `pqsk admin` on the database at a URL, or on a server's own."""
    url = database if isinstance(database, str) else f"sqlite:{database.database}"
    command = [find_binary(), "admin", "--database", url, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=check, timeout=PATIENCE)


def enrolment_link(server, *arguments):
    return admin(server, "enrol", *arguments, "--origin", server.origin).stdout.strip()


class Postgres:
    """A cluster of its own in a temporary folder, which a test may crash."""

    PASSWORD = "correct-horse-battery"

    def __init__(self):
        initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        initdb = initdb or shutil.which("initdb")
        if initdb is None:
            pytest.skip("needs PostgreSQL")
        self._programs = Path(initdb).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="pqsk-postgres-"))
        # PostgreSQL refuses to run as root.
        self._how = {"user": "nobody" if os.geteuid() == 0 else None, "cwd": self._folder}
        if self._how["user"]:
            shutil.chown(self._folder, "nobody")
        self._port = str(_free_port())
        self.url = f"postgres://pqsk:{self.PASSWORD}@127.0.0.1:{self._port}/postgres"
        initdb = [self._programs / "initdb", "-Upqsk", "-Atrust", "-EUTF8", "-N", "data"]
        subprocess.run(initdb, check=True, capture_output=True, **self._how)
        self._child = None

    def start(self):
        if self._child is None:
            options = ["-D", "data", "-h", "127.0.0.1", "-p", self._port, "-k", "", "-F"]
            self._child = subprocess.Popen([self._programs / "postgres", *options], **self._how)
            ready = [self._programs / "pg_isready", "-q", "-d", self.url]
            eventually(lambda: subprocess.run(ready, check=False).returncode == 0)

    def crash(self):
        """An immediate shutdown, so that the next start has to replay the log."""
        if self._child is not None:
            self._child.send_signal(signal.SIGQUIT)
            self._child.wait()
            self._child = None

    def close(self):
        self.crash()
        shutil.rmtree(self._folder)

    def configure(self, **settings):
        """Has the cluster run with these settings, and with no others that a test has made."""
        file = self._folder / "data/postgresql.auto.conf"
        text = "".join(f"{name} = '{value}'\n" for name, value in settings.items())
        if file.read_text() != text:
            self.crash()
            file.write_text(text)
        self.start()

    def certify(self, name):
        """Makes `name`.crt and `name`.key in the data folder, and returns the first."""
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        )
        command += f" -keyout data/{name}.key -out data/{name}.crt"
        command += " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
        subprocess.run(command.split(), check=True, capture_output=True, **self._how)
        return self._folder / f"data/{name}.crt"

    def sql(self, statement):
        return subprocess.check_output([*self._psql(), "-c", statement], text=True).strip()

    def dump(self):
        return subprocess.check_output([self._programs / "pg_dump", "--clean", self.url])

    def restore(self, dump):
        subprocess.run(self._psql(), input=dump, check=True, stdout=subprocess.DEVNULL)

    @contextmanager
    def holding(self, lock):
        """Keeps a transaction open that has run the statement `lock`."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(self._psql(), text=True, **pipes) as psql:
            print(f"BEGIN; {lock}; SELECT 'held';", file=psql.stdin, flush=True)
            assert "held\n" in psql.stdout
            yield
            psql.communicate("ROLLBACK;")

    def _psql(self):
        return [self._programs / "psql", "-XqAt", "-v", "ON_ERROR_STOP=1", self.url]


@pytest.fixture(scope="session")
def cluster():
    with closing(Postgres()) as cluster:
        yield cluster


@pytest.fixture
def postgres(cluster):
    """The cluster, running and empty."""
    cluster.configure()
    cluster.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return cluster
