"""A Flask site with its own users, tables and sessions. Run it with `python app.py`."""

import os
import secrets
import sqlite3
import time
from contextlib import closing
from typing import Any

from fido2.webauthn import AttestedCredentialData
from flask import Flask, Response, g, request, send_file, session
from flask.typing import ResponseReturnValue

from pqsk.server import BROWSER_MODULE, Account, Routes, SdMssServer, SignIn, SqlStore

PORT = int(os.environ.get("PORT", "5000"))
DATABASE = os.environ.get("DATABASE", "site.db")
ORIGIN = f"http://localhost:{PORT}"
# Without SECRET_KEY, sessions end with the process, and workers do not share them.
SECRET = os.environ.get("SECRET_KEY") or secrets.token_hex()
SESSION_SECONDS = 12 * 60 * 60

with closing(sqlite3.connect(DATABASE)) as connection:
    connection.executescript("""
        CREATE TABLE IF NOT EXISTS users (id TEXT PRIMARY KEY, name TEXT UNIQUE COLLATE NOCASE);
        CREATE TABLE IF NOT EXISTS credentials (id BLOB PRIMARY KEY, user_id TEXT, data BLOB);
        CREATE TABLE IF NOT EXISTS ceremonies (id TEXT PRIMARY KEY, pending, expires);
        CREATE TABLE IF NOT EXISTS sessions (id TEXT PRIMARY KEY, user_id TEXT, expires);
    """)

app = Flask(__name__)
app.config.update(SECRET_KEY=SECRET, SESSION_COOKIE_SAMESITE="Lax")
app.config.update(SESSION_COOKIE_SECURE=ORIGIN.startswith("https:"))


def db() -> sqlite3.Connection:
    if "db" not in g:
        g.db = sqlite3.connect(DATABASE, timeout=30)
    return g.db  # type: ignore[no-any-return]


@app.teardown_appcontext
def close_db(_: object) -> None:
    if "db" in g:
        g.db.close()


def run(statement: str, *values: object) -> list[Any]:
    with db():
        return db().execute(statement, values).fetchall()


def account_where(condition: str, *values: object) -> Account | None:
    rows = run(f"SELECT id, name FROM users WHERE {condition}", *values)
    return Account(rows[0][0].encode(), rows[0][1]) if rows else None


class Site(Routes):
    makes_accounts = True

    def signed_in(self) -> Account | None:
        mine = "id = (SELECT user_id FROM sessions WHERE id = ? AND expires > ?)"
        return account_where(mine, session.get("id"), time.time())

    def find(self, name: str) -> Account | None:
        return account_where("name = ?", name)

    def owner(self, credential_id: bytes) -> Account | None:
        return account_where("id = (SELECT user_id FROM credentials WHERE id = ?)", credential_id)

    def credentials(self, account: Account) -> list[AttestedCredentialData]:
        rows = run("SELECT data FROM credentials WHERE user_id = ?", account.id.decode())
        return [AttestedCredentialData(data) for (data,) in rows]

    def add(self, account: Account, credential: AttestedCredentialData, is_new: bool) -> bool:
        row = credential.credential_id, account.id.decode(), bytes(credential)
        try:
            with db():
                if is_new:
                    db().execute("INSERT INTO users VALUES (?, ?)", (row[1], account.name))
                db().execute("INSERT INTO credentials VALUES (?, ?, ?)", row)
        except sqlite3.IntegrityError:
            return False
        return True

    def keep(self, ceremony: str, pending: str, expires: float) -> None:
        run("DELETE FROM ceremonies WHERE expires < ?", time.time())
        row = ceremony, pending, expires
        run("INSERT INTO ceremonies (id, pending, expires) VALUES (?, ?, ?)", *row)

    def take(self, ceremony: str) -> str | None:
        rows = run("DELETE FROM ceremonies WHERE id = ? RETURNING pending", ceremony)
        return rows[0][0] if rows else None

    def open_session(self, account: Account, done: SignIn | None) -> None:
        end_session()
        session["id"] = secrets.token_hex()
        row = session["id"], account.id.decode(), time.time() + SESSION_SECONDS
        run("INSERT INTO sessions VALUES (?, ?, ?)", *row)


def end_session() -> None:
    """The cookie only names a row, so a copy of it is worthless once the row is gone."""
    run("DELETE FROM sessions WHERE id = ? OR expires < ?", session.pop("id", None), time.time())


server = SdMssServer(
    {"id": "localhost", "name": "Flask example"},
    origins=[ORIGIN],
    store=SqlStore(db, table="credentials", id_column="id", data_column="data"),
)
site = Site(server, SECRET)


@app.post("/api/<path:route>")
def ceremony(route: str) -> ResponseReturnValue:
    return site.answer(route, request.stream.read(site.MAX_BODY_SIZE + 1), request.environ)


@app.get("/api/session")
def whoami() -> ResponseReturnValue:
    account = site.signed_in()
    return {"username": account and account.name}, {"Cache-Control": "no-store"}


@app.post("/api/logout")
def sign_out() -> ResponseReturnValue:
    end_session()
    return {}


@app.get("/")
def page() -> Response:
    return send_file("index.html")


@app.get("/pqsk.js")
def browser_module() -> Response:
    return send_file(BROWSER_MODULE)


if __name__ == "__main__":
    # Keys work at this name, and never at an IP address.
    app.run("localhost", PORT)
