"""A home folder in which `pqsk key ...` runs as it does for a user."""

import os
import pty
import select
import signal
import socket
import subprocess
import tempfile
import termios
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from fido2.ctap2 import Ctap2

from pqsk.transport import open_socket

PATIENCE = 60
HASH = bytes(32)
ES256, DEFAULT, PURE = -7, -65601, -65602


class Desk:
    """A home folder, and the processes that its user has started."""

    prefix = ()

    def __init__(self, binary, stack):
        self.binary, self.stack = binary, stack
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pqsk-")))
        self.socket = self.home / "key.sock"
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"], "PQSK_SNAPSHOTS": "none"}

    def spawn(self, *args, **streams):
        return self.start(*self.prefix, self.binary, "key", *args, **streams)

    def start(self, *command, **streams):
        process = subprocess.Popen([*map(str, command)], cwd=self.home, env=self.env, **streams)
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        return process

    def plug_in(
        self, *args, store="store", socket=None, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
    ):
        command = ("run", "--store", store, "--socket", socket or self.socket, *args)
        key = self.spawn(*command, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr)
        assert key.stdout.readline().startswith(b"ready"), key.stderr and key.stderr.read()
        return key

    def run(self, *args, typed="", fails=False):
        """Returns what the command printed: on standard error, if it is meant to fail."""
        pipe = subprocess.PIPE
        process = self.spawn(*args, stdin=pipe, stdout=pipe, stderr=pipe)
        out, err = process.communicate(typed.encode(), PATIENCE)
        assert process.returncode == fails, err
        return (err if fails else out).decode()

    def manage(self, *args, **options):
        return self.run(*args, "--socket", self.socket, **options)

    def ctap(self, socket=None):
        device = open_socket(self.home / (socket or self.socket), PATIENCE)
        return Ctap2(self.stack.enter_context(closing(device)))

    def plug_in_disguised(self, change):
        """A new key, whose answers to one client pass through `change` a report at a time."""
        inner = self.home / "inner.sock"
        command = ("run", "--store", "inner", "--socket", inner, "--touch", "auto")
        assert self.spawn(*command, stdout=subprocess.PIPE).stdout.readline()
        listener, key = (self.stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in "12")
        key.connect(str(inner))
        listener.bind(str(self.socket))
        listener.listen()

        def relay():
            with suppress(OSError, ValueError), listener.accept()[0] as host:
                while ready := select.select([host, key], [], [], PATIENCE)[0]:
                    if not (report := ready[0].recv(64, socket.MSG_WAITALL)):
                        return
                    if ready[0] is host:
                        key.sendall(report)
                    else:
                        host.sendall(change(report))

        threading.Thread(target=relay, daemon=True).start()

    def terminal(self):
        ours, theirs = pty.openpty()
        self.stack.callback(os.close, ours)
        self.stack.callback(os.close, theirs)
        return Terminal(ours, theirs)

    def dialogs(self, script):
        """Makes this a desktop, whose zenity notes its arguments in `asked` and runs `script`."""
        zenity = self.home / "zenity"
        zenity.write_text(f'#!/bin/sh\necho "$@" >>asked\n{script}\n')
        zenity.chmod(0o755)
        self.env.update(DISPLAY="unused", PATH=str(self.home))

    def in_terminal(self, *args):
        command = (*self.prefix, self.binary, "key", *args, "--socket", self.socket)
        return self.start_in_terminal(*command)

    def start_in_terminal(self, *command, **streams):
        terminal = self.terminal()
        streams |= dict.fromkeys(("stdin", "stdout", "stderr"), terminal.fd)
        # Opening it by name makes it the new session's controlling terminal.
        name = os.ttyname(terminal.fd)
        adopt = lambda: os.close(os.open(name, os.O_RDWR))  # noqa: E731
        return terminal, self.start(*command, start_new_session=True, preexec_fn=adopt, **streams)


class Terminal:
    def __init__(self, ours, theirs):
        self.ours, self.fd = ours, theirs
        self.screen = ""
        self.seen = 0

    def expect(self, text):
        while (at := self.screen.find(text, self.seen)) < 0:
            assert select.select([self.ours], [], [], PATIENCE)[0], self.screen
            self.screen += os.read(self.ours, 4096).decode()
        self.seen = at + len(text)

    def answer(self, prompt, line):
        self.expect(prompt)
        os.write(self.ours, f"{line}\n".encode())

    def answer_hidden(self, prompt, line):
        self.expect(prompt)
        deadline = time.monotonic() + PATIENCE
        while termios.tcgetattr(self.fd)[3] & termios.ECHO:
            assert time.monotonic() < deadline, "the secret would be shown"
            time.sleep(0.01)
        os.write(self.ours, f"{line}\n".encode())


@pytest.fixture
def desk(pqsk_bin):
    with ExitStack() as stack:
        yield Desk(Path(pqsk_bin).resolve(), stack)


def register(ctap, algorithm, name="alice", discoverable=False):
    made = ctap.make_credential(
        HASH,
        {"id": "example.com"},
        {"id": name.encode(), "name": name},
        [{"type": "public-key", "alg": algorithm}],
        options={"rk": discoverable},
    )
    return [{"type": "public-key", "id": made.auth_data.credential_data.credential_id}]


def sign(ctap, allowed):
    return ctap.get_assertion("example.com", HASH, allowed).signature


def unplug(key):
    key.send_signal(signal.SIGTERM)
    assert key.wait(PATIENCE) == 0
    return key.stderr.read().decode()
