"""The key's socket: 64-byte CTAPHID reports both ways, for several clients at once."""

import os
import selectors
import socket
import stat
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from .. import DeployError
from .drivers import REPORT_SIZE
from .kernel import Kernel
from .renode.chip import Chip

_BROADCAST = b"\xff" * 4
_INIT, _CBOR, _CANCEL, _KEEPALIVE = 0x86, 0x90, 0x91, 0xBB
_MAX_CLIENTS = 64
# Clients are not read while this many reports wait for the key. The longest message has 129.
_MAX_QUEUE = 256


@dataclass(eq=False)
class _Client:
    connection: socket.socket
    unread: bytes = b""
    # The channel that it last spoke on, and the nonce of an INIT that is still unanswered.
    channel: bytes = b""
    nonce: bytes = b""
    awaits_cbor: bool = False


class Port:
    def __init__(self, path: Path) -> None:
        _remove_stale(path)
        self._path = path
        self._clients: list[_Client] = []
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        mask = os.umask(0o177)
        try:
            self._listener.bind(str(path))
        except OSError as error:
            self._listener.close()
            raise DeployError(f"cannot listen on {path}: {error}") from None
        finally:
            os.umask(mask)
        self._listener.listen()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)

    def serve(self, board: Kernel | Chip) -> NoReturn:
        while True:
            is_awake = board.step()
            while board.usb.to_host:
                self._deliver(board, board.usb.to_host.popleft())
            if len(board.usb.to_key) >= _MAX_QUEUE:
                continue
            started = time.monotonic()
            ready = self._selector.select(0 if is_awake else board.until_alarm())
            if not is_awake:
                board.sleep(time.monotonic() - started)
            for key, _ in ready:
                if key.data is None:
                    self._accept()
                else:
                    self._read(board, key.data)

    def close(self) -> None:
        for client in self._clients:
            client.connection.close()
        self._selector.close()
        self._listener.close()
        self._path.unlink(missing_ok=True)

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        if len(self._clients) == _MAX_CLIENTS:
            connection.close()
            return
        connection.setblocking(False)
        self._clients.append(client := _Client(connection))
        self._selector.register(connection, selectors.EVENT_READ, client)

    def _read(self, board: Kernel | Chip, client: _Client) -> None:
        try:
            data = client.connection.recv(_MAX_QUEUE * REPORT_SIZE)
        except ConnectionError:
            data = b""
        if not data:
            self._drop(board, client)
        client.unread += data
        while len(client.unread) >= REPORT_SIZE:
            report, client.unread = client.unread[:REPORT_SIZE], client.unread[REPORT_SIZE:]
            client.channel = report[:4]
            client.awaits_cbor |= report[4] == _CBOR
            if report[4] == _INIT:
                client.nonce = report[7:15]
            board.usb.to_key.append(report)

    def _deliver(self, board: Kernel | Chip, report: bytes) -> None:
        for client in [c for c in self._clients if c.channel == report[:4]]:
            if report[:4] == _BROADCAST and report[4] == _INIT and report[7:15] != client.nonce:
                continue
            client.awaits_cbor &= report[4] == _KEEPALIVE
            try:
                client.connection.sendall(report)
            except OSError:
                # It has gone, or has left more than a whole message unread.
                self._drop(board, client)

    def _drop(self, board: Kernel | Chip, client: _Client) -> None:
        if client.awaits_cbor:
            board.usb.to_key.append((client.channel + bytes([_CANCEL])).ljust(REPORT_SIZE, b"\0"))
        self._selector.unregister(client.connection)
        self._clients.remove(client)
        client.connection.close()


def _remove_stale(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise DeployError(f"{path} exists and is not a socket")
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM) as probe:
        if probe.connect_ex(str(path)) == 0:
            raise DeployError(f"another key is listening on {path}")
    path.unlink()
