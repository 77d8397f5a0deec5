"""`SqlStore`, on real drivers."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from fido2.cose import EdDSA
from fido2.webauthn import Aaguid, AttestedCredentialData

from pqsk.server import SqlStore

COLUMNS = {"table": "passkeys", "id_column": "key_id", "data_column": "blob"}


def version(number, credential_id=b"id"):
    key = EdDSA({1: 1, 3: -8, -1: 6, -2: bytes([number]) * 32})
    return AttestedCredentialData.create(Aaguid.NONE, credential_id, key)


@pytest.fixture(params=["sqlite3", "psycopg"])
def connect(request, tmp_path):
    """Connects to a database that holds version 0 of two credentials."""

    def fill(connect, kind, mark):
        with closing(connect()) as connection:
            connection.execute(f"CREATE TABLE passkeys (owner TEXT, key_id {kind}, blob {kind})")
            for credential in version(0), version(0, b"other"):
                row = credential.credential_id, bytes(credential)
                connection.execute(f"INSERT INTO passkeys VALUES ('a', {mark}, {mark})", row)
            connection.commit()
        return connect

    if request.param == "sqlite3":
        return fill(lambda: sqlite3.connect(tmp_path / "site.db", timeout=120), "BLOB", "?")
    psycopg = pytest.importorskip("psycopg")
    url, rows = request.getfixturevalue("postgres").url, psycopg.rows.dict_row
    return fill(lambda: psycopg.connect(url, row_factory=rows), "BYTEA", "%s")


def test_of_eight_racing_replacements_one_wins_and_is_committed(connect):
    def replace(number):
        with closing(connect()) as connection:
            return SqlStore(connection, **COLUMNS).replace(version(0), version(number))

    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(replace, range(1, 9)))
    assert sum(won) == 1
    with closing(connect()) as connection:
        store = SqlStore(lambda: connection, **COLUMNS)
        assert store.load(b"id") == version(1 + won.index(True))
        assert store.load(b"other") == version(0, b"other")
        assert store.load(b"none") is None


@pytest.mark.parametrize("style", [None, "qmark", "named"])
def test_a_sites_own_class_of_connection_and_of_row(style):
    class Connection(sqlite3.Connection):
        pass

    with closing(sqlite3.connect(":memory:", factory=Connection)) as connection:
        connection.row_factory = sqlite3.Row
        connection.execute("CREATE TABLE credentials (id, data)")
        connection.execute("INSERT INTO credentials VALUES (?, ?)", (b"id", bytes(version(0))))
        store = SqlStore(connection, paramstyle=style)
        assert store.replace(version(0), version(1))
        assert store.load(b"id") == version(1)


def test_bad_settings_name_the_fix():
    class Pool:
        def cursor(self):
            return self

        close = execute = cursor

    with pytest.raises(ValueError, match="plain name of a table"):
        SqlStore(Pool(), table="keys; DROP TABLE users")
    with pytest.raises(ValueError, match="paramstyle is one of qmark"):
        SqlStore(Pool(), paramstyle="?")
    with pytest.raises(TypeError, match="give SqlStore its paramstyle"):
        SqlStore(Pool()).load(b"id")
