"""An operator who issues attestation tickets, for the tests of the commands and of the server."""

import json
import os
import shutil
import subprocess

import pytest
from fido2.ctap2 import Ctap2

from pqsk import tickets


class Operator:
    """Runs `pqsk` in a folder that is also its home."""

    def __init__(self, program, folder):
        self.program, self.folder = program, folder

    def run(self, *arguments, stdin=""):
        home = dict.fromkeys(["HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"], str(self.folder))
        return subprocess.run(
            [self.program, *map(str, arguments)],
            input=stdin,
            cwd=self.folder,
            env=os.environ | home,
            capture_output=True,
            text=True,
            timeout=600,
        )

    def ok(self, *arguments, **how):
        done = self.run(*arguments, **how)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def fails(self, *arguments, **how):
        done = self.run(*arguments, **how)
        assert done.returncode in (1, 2), done
        return done.stderr

    def init(self, name="issued", rp_id="localhost", *options):
        """Returns the folder, which has four keys' files."""
        self.ok("attest", "init", name, "--rp-id", rp_id, "--keys", 4, *options)
        return self.folder / name

    def provision(self, key, folder, number, *options, **how):
        """Installs a copy of the file, so that a test can make the mistake of using it again."""
        copy = shutil.copy(key_file(folder, number), self.folder / "copy")
        return self.ok("key", "provision", copy, "--socket", key.socket, *options, **how)

    def left(self, key):
        info = json.loads(self.ok("key", "info", "--json", "--socket", key.socket))
        return [entry["left"] for entry in info["tickets"]]


@pytest.fixture
def operator(pqsk_bin, tmp_path):
    return Operator(pqsk_bin, tmp_path)


def key_file(folder, number):
    return folder / f"key-{number:03}.tickets"


def read_issuer(folder):
    return tickets.Issuer.from_bytes((folder / "issuer").read_bytes())


def spend(key, folder):
    """Registers straight over CTAP, and returns the ticket's number as the kit finds it, if any."""
    challenge, algorithms = os.urandom(32), [{"type": "public-key", "alg": -8}]
    made = Ctap2(key.device).make_credential(
        challenge, {"id": "localhost"}, {"id": b"1"}, algorithms
    )
    if not tickets.is_statement(made.att_stmt["sig"]):
        return None
    return read_issuer(folder).verify(made.auth_data + challenge, made.att_stmt["sig"])
