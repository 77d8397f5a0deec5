"""A Flask site with its own users, tables and sessions. Run it with `python app.py`."""

import json
import os
import re
import secrets
import sqlite3
import time
import unicodedata
from contextlib import closing, suppress
from typing import Any
from urllib.parse import quote

from fido2.server import reject_cross_origin
from fido2.webauthn import AttestedCredentialData
from flask import Flask, Response, g, request, send_file, session
from werkzeug.exceptions import HTTPException

from pqsk.server import BROWSER_MODULE, Refusal, RetryError, SdMssServer, SqlStore, user_id_in

PORT = int(os.environ.get("PORT", "5000"))
DATABASE = os.environ.get("DATABASE", "site.db")
ORIGIN = f"http://localhost:{PORT}"
Json = dict[str, Any]

with closing(sqlite3.connect(DATABASE)) as connection:
    connection.executescript("""
        CREATE TABLE IF NOT EXISTS users (id TEXT PRIMARY KEY, name TEXT UNIQUE COLLATE NOCASE);
        CREATE TABLE IF NOT EXISTS credentials (id BLOB PRIMARY KEY, user_id TEXT, data BLOB);
        CREATE TABLE IF NOT EXISTS ceremonies (id TEXT PRIMARY KEY, kind, pending, expires);
    """)

app = Flask(__name__)
# Without SECRET_KEY, sessions end with the process, and workers do not share them.
app.secret_key = os.environ.get("SECRET_KEY") or secrets.token_hex()
app.config.update(SESSION_COOKIE_SAMESITE="Lax", MAX_CONTENT_LENGTH=64 * 1024)


def db() -> sqlite3.Connection:
    if "db" not in g:
        g.db = sqlite3.connect(DATABASE, timeout=30)
    return g.db  # type: ignore[no-any-return]


@app.teardown_appcontext
def close_db(_: object) -> None:
    if "db" in g:
        g.db.close()


server = SdMssServer(
    {"id": "localhost", "name": "Flask example"},  # type: ignore[arg-type]
    store=SqlStore(db, table="credentials", id_column="id", data_column="data"),
    verify_origin=lambda origin: origin == ORIGIN,
    verify_top_origin=reject_cross_origin,
    timeout=300_000,
)


@app.post("/api/register/start")
def start_registration() -> Json:
    name = session.get("username") if body().get("addKey") else username()
    if not name:
        raise Refusal("not_signed_in", "You are not signed in.", 401)
    user_id = find_user(name)
    if user_id and user_id != session.get("user_id"):
        raise Refusal("username_taken", "That user name is taken. Sign in to add a key.", 403)
    is_new, user_id = user_id is None, user_id or secrets.token_hex(16)
    options, state = server.register_begin(
        {"id": user_id.encode(), "name": name, "displayName": name},  # type: ignore[arg-type]
        credentials=credentials_of(user_id),
        resident_key_requirement=resident_key(),
        user_verification=verification(),
    )
    return open_ceremony("register", options, state=state, user_id=user_id, name=name, new=is_new)


@app.post("/api/register/finish")
def finish_registration() -> Json:
    pending = take_ceremony("register")
    if not pending["new"] and pending["user_id"] != session.get("user_id"):
        raise Refusal("not_signed_in", "You are not signed in.", 401)
    key = server.register_complete(pending["state"], body().get("credential", {})).credential_data
    assert key is not None
    try:
        with db():
            if pending["new"]:
                db().execute("INSERT INTO users VALUES (:user_id, :name)", pending)
            row = key.credential_id, pending["user_id"], bytes(key)
            db().execute("INSERT INTO credentials VALUES (?, ?, ?)", row)
    except sqlite3.IntegrityError:
        raise Refusal("username_taken", "That user name or key is taken.", 403) from None
    return {"username": sign_in(pending["user_id"]), "algorithm": key.public_key[3]}


@app.post("/api/login/start")
def start_login() -> Json:
    user_id = None  # Without a name, the key offers the accounts that it holds.
    if body().get("username") is not None and not (user_id := find_user(username())):
        raise Refusal("unknown_account", "There is no account with that name.", 404)
    allowed = credentials_of(user_id)
    options, state = server.authenticate_begin(allowed, user_verification=verification())
    return open_ceremony("login", options, state=state, user_id=user_id)


@app.post("/api/login/finish")
def finish_login() -> Json | tuple[Json, int]:
    pending, answer = take_ceremony("login"), body().get("credential", {})
    user_id = (user_id_in(answer) or b"").decode(errors="replace") or pending["user_id"]
    try:
        # This saves the credential's next public key before it returns.
        done = server.sign_in(pending["state"], credentials_of(user_id), answer)
    except RetryError as error:
        options, state = server.retry_begin(pending["state"], error)
        again = open_ceremony("login", options, state=state, user_id=user_id)
        return {"error": "retry", "message": str(error), **again}, 409
    return {"username": sign_in(user_id), "tier": done.verified and done.verified.tier}


@app.get("/api/session")
def whoami() -> Json:
    return {"username": session.get("username")}


@app.post("/api/logout")
def sign_out() -> Json:
    session.clear()
    return {}


@app.get("/")
def page() -> Response:
    return send_file("index.html")


@app.get("/pqsk.js")
def browser_module() -> Response:
    return send_file(BROWSER_MODULE)


@app.errorhandler(Refusal)
def refuse(error: Refusal) -> tuple[Json, int]:
    return {"error": error.code, "message": str(error)}, error.status


@app.errorhandler(HTTPException)
def refuse_request(error: HTTPException) -> tuple[Json, int]:
    code = error.name.lower().replace(" ", "_")
    return {"error": code, "message": error.description}, error.code or 500


def body() -> Json:
    """Other sites' forms cannot send JSON's media type, so demanding it stops forged requests."""
    with suppress(RecursionError):
        if isinstance(request.json, dict):
            return request.json
    raise Refusal("bad_request", "The body must be a JSON object.")


def username() -> str:
    name = body().get("username")
    name = unicodedata.normalize("NFC", name.strip()) if isinstance(name, str) else ""
    # Scripts such as Persian need invisible joiners after their letters.
    letters = re.sub(r"(?<=[^\0-\x7f\s\u200c\u200d])[\u200c\u200d]", "", name)
    if not (letters and len(name) <= 64 and letters.isprintable()):
        raise Refusal("invalid_username", "A user name has 1 to 64 printable characters.")
    return name


def resident_key() -> Any:
    wish = "required" if body().get("discoverable") else body().get("residentKey")
    return wish if wish in ("required", "preferred") else "discouraged"


def verification() -> Any:
    return "required" if body().get("userVerification") == "required" else "preferred"


def find_user(name: str) -> str | None:
    row = db().execute("SELECT id FROM users WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def credentials_of(user_id: str | None) -> list[AttestedCredentialData]:
    rows = db().execute("SELECT data FROM credentials WHERE user_id = ?", (user_id,))
    return [AttestedCredentialData(data) for (data,) in rows]


def sign_in(user_id: str) -> str:
    (name,) = db().execute("SELECT name FROM users WHERE id = ?", (user_id,)).fetchone()
    session.update(user_id=user_id, username=name)
    return str(name)


def open_ceremony(kind: str, options: Any, **pending: object) -> Json:
    """The state stays in the database: one in a cookie could be sent back a second time."""
    ceremony, now = secrets.token_urlsafe(), time.time()
    with db():
        db().execute("DELETE FROM ceremonies WHERE expires < ?", (now,))
        row = ceremony, kind, json.dumps(pending), now + 300
        db().execute("INSERT INTO ceremonies VALUES (?, ?, ?, ?)", row)
    return {"ceremony": ceremony, **options}


def take_ceremony(kind: str) -> Any:
    """Of several requests with one ceremony, only the first finds it."""
    query = "DELETE FROM ceremonies WHERE id = ? AND kind = ? AND expires >= ? RETURNING pending"
    ceremony = quote(str(body().get("ceremony")), errors="replace")
    with db():
        rows = db().execute(query, (ceremony, kind, time.time())).fetchall()
    if not rows:
        raise Refusal("unknown_ceremony", "This attempt has expired or was already used.")
    return json.loads(rows[0][0])


if __name__ == "__main__":
    app.run(port=PORT)
