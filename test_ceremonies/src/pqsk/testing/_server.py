"""A throwaway `pqsk serve`."""

import json
import sqlite3
from contextlib import closing
from typing import Any

from fido2 import cbor
from fido2.cose import CoseKey
from fido2.utils import websafe_decode
from fido2.webauthn import Aaguid, AttestedCredentialData

from .._binary import find_binary
from .._record import Record
from ..cose import SdMssKey
from ._process import PATIENCE
from ._site import App


class Server(App):
    """A running server on a free port, with an empty SQLite database and no rate limit.

    :param options: More arguments for `pqsk serve`, such as `"--suite", "sdmss-128-pure"`.
        `--database` and `--rate-limit` replace the defaults.
    """

    def __init__(self, *options: str) -> None:
        super().__init__(*options)

    def credentials(self) -> list[AttestedCredentialData]:
        """Every credential as the server holds it now, read from the default database."""
        if not self.database.exists():
            raise RuntimeError("only the default database can be read: leave out --database")
        with closing(sqlite3.connect(self.database, timeout=PATIENCE)) as database:
            rows = database.execute("SELECT value FROM pqsk_entries WHERE kind = 'account'")
            accounts = [json.loads(value) for (value,) in rows]
        return [_read_credential(c) for account in accounts for c in account["credentials"]]

    def _prepare(self, command: list[str]) -> list[str]:
        self._base = f"http://{self.address}"
        words = [find_binary(), "serve", "--listen", self.address, "--origin", self.origin]
        for flag, value in ("--database", f"sqlite:{self.database}"), ("--rate-limit", "0"):
            if not any(option.partition("=")[0] == flag for option in command):
                words += [flag, value]
        return [*words, *command]

    def _reach(self) -> None:
        self._send("/healthz", None, None)


def _read_credential(stored: dict[str, Any]) -> AttestedCredentialData:
    data = websafe_decode(stored["key"])
    if issubclass(CoseKey.for_alg(stored["algorithm"]), SdMssKey):
        key: CoseKey = SdMssKey.from_record(Record.from_bytes(data))
    else:
        key = CoseKey.parse(cbor.decode_from(data)[0])
    return AttestedCredentialData.create(Aaguid.NONE, websafe_decode(stored["base_id"]), key)
