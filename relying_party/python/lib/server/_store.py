"""Where a site keeps its credentials, which each sign-in replaces."""

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from threading import Lock
from typing import Any, Protocol

from fido2.webauthn import AttestedCredentialData

from ._lazy import Stored

_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)?", re.ASCII)
_PLACEHOLDERS = {
    "qmark": "?",
    "format": "%s",
    "numeric": ":{number}",
    "named": ":{name}",
    "pyformat": "%({name})s",
}


class CredentialStore(Protocol):
    """The site's credentials. Each sign-in changes one: its sd-MSS key, or its counter."""

    def load(self, credential_id: bytes, /) -> AttestedCredentialData | None:
        """The credential as it is stored now."""

    def replace(self, old: AttestedCredentialData, new: AttestedCredentialData, /) -> bool:
        """Durably stores `new` if `old` is still there, in one atomic step. Says if it did."""


class MemoryStore:
    """A `CredentialStore` for tests, which forgets everything when the process ends."""

    def __init__(self) -> None:
        self._credentials: dict[bytes, AttestedCredentialData] = {}
        self._lock = Lock()

    def add(self, credential: AttestedCredentialData, /) -> None:
        with self._lock:
            if credential.credential_id in self._credentials:
                raise ValueError("this credential is already registered")
            self._credentials[credential.credential_id] = credential

    def load(self, credential_id: bytes, /) -> AttestedCredentialData | None:
        return self._credentials.get(credential_id)

    def replace(self, old: AttestedCredentialData, new: AttestedCredentialData, /) -> bool:
        with self._lock:
            unchanged = self._credentials.get(old.credential_id) == old
            if unchanged:
                self._credentials[old.credential_id] = new
            return unchanged


class SqlStore:
    """A `CredentialStore` on two binary columns of the site's own table, through any DB-API driver.

    The site creates the table, and inserts each new credential's `credential_id` and `bytes`.
    `replace` commits the connection's transaction, so each thread needs its own connection.

    :param connection: A connection, or a function that returns the current request's.
    :param table: The table's name, which may follow a schema's and a dot.
    :param id_column: Holds the credential's ID, and is unique.
    :param data_column: Holds `bytes(credential)`.
    :param paramstyle: The driver's `paramstyle`, for a pool that hides its driver's connection.
    """

    def __init__(
        self,
        connection: Any,
        *,
        table: str = "credentials",
        id_column: str = "id",
        data_column: str = "data",
        paramstyle: str | None = None,
    ) -> None:
        for name in table, id_column, data_column:
            if not _NAME.fullmatch(name):
                raise ValueError(f"expected the plain name of a table or a column, not {name!r}")
        if paramstyle is not None and paramstyle not in _PLACEHOLDERS:
            raise ValueError(f"paramstyle is one of {', '.join(_PLACEHOLDERS)}, not {paramstyle!r}")
        # A connection of sqlite3 is callable too.
        is_connection = hasattr(connection, "cursor")
        self._connect: Callable[[], Any] = (lambda: connection) if is_connection else connection
        self._paramstyle = paramstyle
        self._select = f"SELECT {data_column} FROM {table} WHERE {id_column} = {{id}}"
        self._update = (
            f"UPDATE {table} SET {data_column} = {{new}} "
            f"WHERE {id_column} = {{id}} AND {data_column} = {{old}}"
        )

    def load(self, credential_id: bytes, /) -> AttestedCredentialData | None:
        connection = self._connect()
        with closing(connection.cursor()) as cursor:
            cursor.execute(*self._bind(connection, self._select, id=credential_id))
            row = cursor.fetchone()
        if row is None:
            return None
        [data] = row.values() if isinstance(row, Mapping) else row
        return Stored(data)

    def replace(self, old: AttestedCredentialData, new: AttestedCredentialData, /) -> bool:
        connection = self._connect()
        with closing(connection.cursor()) as cursor:
            cursor.execute(
                *self._bind(connection, self._update, new=new, id=old.credential_id, old=old)
            )
            replaced: bool = cursor.rowcount > 0
        # Also after a lost race: the next `load` must not read this transaction's snapshot.
        connection.commit()
        return replaced

    def _bind(self, connection: Any, statement: str, **values: bytes) -> tuple[str, Any]:
        """The arguments of `execute`, given `values` in the order that `statement` names them."""
        style = self._paramstyle or _paramstyle_of(connection)
        marks = {
            name: _PLACEHOLDERS[style].format(name=name, number=number)
            for number, name in enumerate(values, 1)
        }
        plain = {name: bytes(value) for name, value in values.items()}
        by_name = style in ("named", "pyformat")
        return statement.format(**marks), plain if by_name else tuple(plain.values())


def _paramstyle_of(connection: object) -> str:
    """DB-API states this on the driver's module, which is a parent of the connection's own."""
    for kind in type(connection).__mro__:
        module = kind.__module__
        while module:
            if style := getattr(sys.modules.get(module), "paramstyle", None):
                return str(style)
            module = module.rpartition(".")[0]
    raise TypeError(
        f"cannot tell the driver of a {type(connection).__name__}: give SqlStore its paramstyle"
    )
