"""The OpenID Connect provider over plain HTTP: parameters, accounts that change, and keys."""

import hashlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from threading import Barrier

import pytest
from fido2.utils import websafe_encode
from joserfc import jwt
from joserfc.jwk import KeySet

from oidc_rig import CALLBACK, ES256, FORM, Client, Provider, encode, error, part, query
from pqsk.testing import ApiError, User
from serve_rig import call, call_as, half_register, keys_of, logged
from support import sql

DATA = Path(__file__).with_name("data")


def way_back(answer):
    """What the sign-in page is told, and the request that it returns to."""
    terms = query(answer)
    return terms, "/oidc" + terms.pop("return").partition("/oidc")[2]


def logout(user, **parameters):
    return call_as(user, "GET", "/oidc/logout?" + encode(parameters))


def is_signed_in(user):
    return call_as(user, "GET", "/api/session").json["username"] is not None


def test_without_a_client_nothing_changes(pqsk_server):
    nothing = call(pqsk_server.address, "GET", "/nothing").json
    for route in "/.well-known/openid-configuration", "/oidc/authorize", "/oidc/logout":
        assert call(pqsk_server.address, "GET", route).json == nothing
    assert list(pqsk_server.database.parent.glob("*.secret")) == []


def test_a_client_closes_registration_even_on_localhost(pqsk_server, pqsk_key):
    provider, late = Provider(pqsk_server, pqsk_key), User(pqsk_key, pqsk_server)
    body = half_register(late, username="admin")
    provider.client("--alg", "ES256")
    for step in provider.user, lambda: late.post("/api/register/finish", body):
        with pytest.raises(ApiError, match="registration_closed"):
            step()
    site = provider.get("/api/site").json
    assert (site["trial"], site["openRegistration"]) == (False, False)


@pytest.mark.parametrize("alg", ["RS256", "ES256"])
def test_the_claims(provider, alg):
    user, client = provider.user(), provider.client("--alg", alg.lower())
    facts = "--email", "zoe@example.com", "--name", 'Zoë "Z" <b>', "--groups", "dev,ops"
    provider.admin("account", user.name, *facts)
    tokens = client.tokens(user)
    keys = KeySet.import_key_set(provider.get(f"/oidc/jwks?alg={alg}").json)
    claims = jwt.decode(tokens["id_token"], keys, [alg]).claims
    info = {"sub": call_as(user, "GET", "/api/session").json["user_id"], "groups": ["dev", "ops"]}
    info |= {"preferred_username": user.name, "name": 'Zoë "Z" <b>'}
    info |= {"email": "zoe@example.com", "email_verified": True}
    assert client.userinfo(tokens).json == info
    assert claims.items() >= (info | {"aud": client.id, "acr": "post-quantum"}).items()
    assert claims["auth_time"] <= claims["iat"] < claims["exp"] <= claims["iat"] + 3600
    assert set(claims) == set(
        provider.get("/.well-known/openid-configuration").json["claims_supported"]
    )


def test_a_key_is_named_by_its_thumbprint_and_shows_nothing_private(provider):
    for alg, members in (
        ("RS256", "e kty n"),
        ("ES256", "crv kty x y"),
        ("ML-DSA-44", "alg kty pub"),
    ):
        provider.client("--alg", alg)
        for key in provider.get(f"/oidc/jwks?alg={alg}").json["keys"]:
            text = json.dumps({name: key[name] for name in members.split()}, separators=",:")
            assert key["kid"] == websafe_encode(hashlib.sha256(text.encode()).digest())
            assert set(key) == {*members.split(), "alg", "kid", "use"}
    assert {key["kty"] for key in provider.get("/oidc/jwks").json["keys"]} == {"RSA", "EC", "AKP"}


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"request": "a.b.c"}, "request_not_supported"),
        ({"request_uri": "urn:x"}, "request_uri_not_supported"),
        ({"response_type": ""}, "invalid_request"),
        ({"response_mode": "web_message"}, "invalid_request"),
        ({"prompt": "none login"}, "invalid_request"),
        ({"max_age": "-1"}, "invalid_request"),
        ({"nonce": "n" * 513}, "invalid_request"),
        ({"id_token_hint": "a.b.c"}, "invalid_request"),
        ({"code_challenge": "A" * 43 + "="}, "invalid_request"),
        ({"prompt": "none", "max_age": "0"}, "login_required"),
        ({"prompt": "none", "max_age": "9999", "scope": "openid offline_access", "x": "y"}, None),
        ({"prompt": "consent", "acr_values": "other"}, None),
    ],
)
def test_parameters(app, alice, changes, code):
    answer = query(app.authorize(alice, **changes))
    assert (answer.get("error"), "code" in answer, answer["state"]) == (code, not code, "s")


def test_a_visitor_signs_in_first_unless_the_request_is_silent(provider, app, alice):
    terms, again = way_back(provider.get(app.request(state="a&b=c d")))
    assert terms == {}
    assert query(call_as(alice, "GET", again))["state"] == "a&b=c d"
    silent = provider.get(app.request(prompt="none"), accept="text/html")
    assert query(silent)["error"] == "login_required"


@pytest.mark.parametrize("demand", [{"prompt": "login"}, {"max_age": "0"}])
def test_a_fresh_sign_in_cannot_be_skipped_and_spares_other_tokens(provider, app, demand):
    user = provider.user()
    earlier = app.tokens(user)
    terms, again = way_back(app.authorize(user, **demand))
    assert terms == {"fresh": "1"}
    assert way_back(call_as(user, "GET", again))[0] == terms
    stale = [f"{cookie.name}={cookie.value}" for cookie in user.cookies]
    user.sign_in()
    assert "code" in query(call_as(user, "GET", again))
    assert provider.get("/api/auth", cookie="; ".join(stale)).status == 401
    earlier = app.refresh(earlier).json
    user.post("/api/logout", {})
    app.assert_ended(earlier)


def test_a_hint_names_the_user(provider, app, alice):
    hint, other = app.tokens(alice)["id_token"], provider.user()
    assert app.code(alice, id_token_hint=hint, prompt="none")
    assert (
        query(app.authorize(other, id_token_hint=hint, prompt="none"))["error"] == "login_required"
    )


def test_a_classical_user_is_stepped_up(provider, app, alice, pqsk_key):
    user, strict = provider.user(ES256), provider.client("--post-quantum")
    either = app.tokens(user, acr_values="post-quantum classical")
    assert part(either["id_token"])["acr"] == "classical"
    for answer in strict.authorize(user), app.authorize(user, acr_values="post-quantum"):
        assert way_back(answer)[0] == {"post-quantum": "1"}
    assert "code" not in query(strict.authorize(user, acr_values="classical"))
    # A key that a classical session has added counts only once an operator confirms it.
    user.key = pqsk_key
    user.register()
    user.sign_in()
    assert "code" not in query(strict.authorize(user))
    provider.admin("confirm", keys_of(user)[1]["id"])
    user.sign_in()
    assert part(strict.tokens(user)["id_token"])["acr"] == "post-quantum"


@pytest.mark.parametrize("change", ["disable", "delete", "regroup", "revoke", "sign out"])
def test_codes_and_tokens_end_at_once(provider, change):
    user, client = provider.user(), provider.client("--group", "dev,ops")
    provider.admin("account", user.name, "--groups", "Ops")
    tokens, code = client.tokens(user), client.code(user)
    match change:
        case "disable":
            provider.admin("account", user.name, "--disable")
            provider.admin("account", user.name, "--enable")
        case "delete":
            provider.admin("delete", user.name)
        case "revoke":
            provider.admin("revoke", keys_of(user)[0]["id"])
        case "sign out":
            user.post("/api/logout", {})
        case "regroup":
            provider.admin("account", user.name, "--groups", "sales")
            assert query(client.authorize(user))["error"] == "access_denied"
            page = call_as(user, "GET", client.request(), accept="text/html")
            assert page.status == 403
            assert f"may not use {client.name}" in page.text
    assert error(client.redeem(code)) == (400, "invalid_grant")
    client.assert_ended(tokens)


def test_a_new_name_the_audit_trail_and_the_rate_limit(pqsk_start_server, pqsk_key, tmp_path):
    (tmp_path / "token").write_text("t" * 64)
    flags = (
        "--backend-token-file",
        str(tmp_path / "token"),
        "--audit-sign-ins",
        "--rate-limit",
        "20",
    )
    provider = Provider(pqsk_start_server(*flags), pqsk_key)
    user, client = provider.user(), provider.client("--alg", "ES256")
    tokens = client.tokens(user)
    sub = part(tokens["id_token"])["sub"]
    route, bearer = f"/api/backend/accounts/{sub}", "Bearer " + "t" * 64
    call(client.server.address, "PATCH", route, {"username": "zed"}, authorization=bearer)
    for claims in client.userinfo(tokens).json, part(client.refresh(tokens).json["id_token"]):
        assert (claims["sub"], claims["preferred_username"]) == (sub, "zed")
    assert client.name in logged(provider.server, event="signed_in")["message"]

    public = provider.client("--public", "--alg", "ES256")
    assert any(public.redeem("x").status == 429 for _ in range(100))
    client.tokens(user)


def test_an_access_token_expires(provider, app, alice):
    tokens = app.tokens(alice)
    key, value = tokens["access_token"].split(".")[0], "json_set(value, '$.access[0].expires', 1)"
    sql(provider.server, f"UPDATE pqsk_entries SET value = {value} WHERE key = '{key}'")
    assert app.userinfo(tokens).status == 401
    assert app.userinfo(app.refresh(tokens).json).status == 200


def test_managing_clients(provider, alice):
    client = provider.client(name=" Équipe  wiki\r")
    again = provider.admin(
        "client", "add", "e\u0301quipe WIKI", "--redirect-uri", CALLBACK, check=False
    )
    assert "already a client" in again.stderr
    listed = (
        provider.admin("client", "list").stdout + provider.admin("client", "list", "--json").stdout
    )
    assert f'{client.id}  "Équipe wiki"  RS256' in listed
    assert "secret" not in listed

    tokens = client.tokens(alice)
    new = json.loads(provider.admin("client", "new-secret", client.id, "--json").stdout)
    assert error(client.refresh(tokens)) == (401, "invalid_client")
    client.secret = new["client_secret"]
    tokens = client.refresh(tokens).json

    provider.admin("client", "remove", "équipe wiki")
    assert client.userinfo(tokens).status == 401
    provider.client("--group", "a,b", "--post-quantum", name="Équipe wiki")
    provider.admin("client", "remove", "équipe wiki")
    provider.client(name="Équipe wiki").assert_ended(tokens)
    trail = provider.admin("audit").stdout.replace("\\", "")
    for event in (
        "removed",
        "added, for everyone with any key",
        'added, for members of "a,b" with a post',
    ):
        assert f'"Équipe wiki" was {event}' in trail


@pytest.mark.parametrize("alg", ["RS256", "ES256", "ML-DSA-44"])
def test_only_this_sessions_id_token_signs_out_unasked(provider, alice, alg):
    user, client = provider.user(), provider.client("--alg", alg)
    tokens, home = client.tokens(user), "https://app.example/"
    hint, theirs = tokens["id_token"], client.tokens(alice)["id_token"]
    forged = hint.rpartition(".")[0] + "." + theirs.rpartition(".")[2]
    for doubtful in {}, {"id_token_hint": theirs}, {"id_token_hint": forged}:
        assert "Sign out?" in logout(user, **doubtful).text
    assert "Sign out?" in logout(user, id_token_hint=hint, client_id="0" * 32).text
    cross = {"origin": "https://app.example", "content_type": FORM}
    assert call_as(user, "POST", "/oidc/logout/confirm", "", **cross).status == 403
    assert is_signed_in(user)
    answer = logout(user, id_token_hint=hint, post_logout_redirect_uri=home, state="s t")
    assert answer.headers["location"] == home + "?state=s+t"
    assert not is_signed_in(user)
    client.assert_ended(tokens)


def test_where_a_browser_may_go_after_signing_out(provider, app):
    def is_followed(client, uri):
        terms = encode({"client_id": client.id, "post_logout_redirect_uri": uri})
        return provider.get(f"/oidc/logout?{terms}").status == 303

    goodbye = "https://app.example/goodbye"
    own = provider.client("--post-logout-redirect-uri", goodbye)
    for uri in CALLBACK, "https://app.example/", "https://app.example", goodbye:
        assert (is_followed(app, uri), is_followed(own, uri)) == (uri != goodbye, uri == goodbye)
    native = provider.client("--public", uri="http://127.0.0.1/cb")
    assert is_followed(native, "http://127.0.0.1/cb")
    assert not is_followed(native, "http://127.0.0.1:5123/cb")


def test_a_cached_jwks_outlives_a_rotation(provider, alice):
    client = provider.client("--alg", "ES256")
    old = client.tokens(alice)["id_token"]
    cached = provider.kids("ES256")
    provider.admin("client", "rotate-keys")
    assert part(client.tokens(alice)["id_token"], 0)["kid"] == cached[1] != part(old, 0)["kid"]
    assert client.code(alice, id_token_hint=old)
    cached = provider.kids("ES256")
    assert len(cached) == 3

    # With time, the next key takes over by itself, and the retired one goes.
    aged = "json_set(value, '$.since', 1, '$.retired[0][1]', 1)"
    sql(provider.server, f"UPDATE pqsk_entries SET value = {aged} WHERE key LIKE '% ES256'")
    assert part(client.tokens(alice)["id_token"], 0)["kid"] == cached[1]
    assert part(old, 0)["kid"] not in provider.kids("ES256")


def test_losing_the_secret_and_restoring_an_archive(pqsk_server, pqsk_key, tmp_path):
    provider = Provider(pqsk_server, pqsk_key)
    user, client = provider.user(), provider.client("--alg", "ES256")
    code, spent = client.code(user), client.tokens(user)
    old = provider.kids("ES256")
    provider.admin("backup", tmp_path / "archive")
    assert client.redeem(code).status == 200
    tokens = client.refresh(spent).json
    leaked, renewed = client.secret, provider.admin("client", "new-secret", client.id, "--json")
    client.secret = json.loads(renewed.stdout)["client_secret"]

    secret = pqsk_server.database.with_suffix(".db.secret")
    assert secret.stat().st_mode & 0o777 == 0o600
    kept = secret.rename(tmp_path / "secret")
    pqsk_server.restart()
    assert part(client.refresh(tokens).json["id_token"], 0)["kid"] not in old
    provider.admin("restore", tmp_path / "archive")
    assert not set(old) & set(provider.kids("ES256"))

    kept.rename(secret)
    pqsk_server.restart()
    assert provider.kids("ES256") == old
    assert "signed out" in client.redeem(code).json["error_description"]
    client.assert_ended(spent)
    user.sign_in()
    tokens = client.tokens(user)
    client.secret = leaked
    assert error(client.refresh(tokens)) == (401, "invalid_client")


@pytest.mark.parametrize("name", ["before-oidc", "oidc-v1"])
def test_a_stored_database_opens(pqsk_server, name):
    """The first is as bb78df4 wrote it. Each has a session that lasts a century."""
    stored = json.loads((DATA / f"{name}.json").read_text())
    pqsk_server.stop()
    for file in pqsk_server.database.parent.glob("pqsk.db*"):
        file.unlink()
    with closing(sqlite3.connect(pqsk_server.database)) as database:
        database.executescript("\n".join(stored["sql"]))
    if "secret" in stored:
        pqsk_server.database.with_suffix(".db.secret").write_text(stored["secret"])
    pqsk_server.start()
    provider = Provider(pqsk_server, None)
    if "secret" in stored:
        client = Client(pqsk_server, "", CALLBACK, **stored["client"])
        assert part(client.refresh(stored).json["id_token"], 0)["kid"] in stored["kids"]
    else:
        client = provider.client("--alg", "ES256")
    code = query(provider.get(client.request(), cookie=stored["cookie"]))["code"]
    assert client.userinfo(client.redeem(code).json).json["preferred_username"] == "alice"


def test_two_replicas_race_on_one_code_and_one_refresh_token(
    postgres, pqsk_start_server, pqsk_key, tmp_path
):
    # One secret, as two editors save it.
    (tmp_path / "a").write_text("5f" * 32 + "\n")
    (tmp_path / "b").write_text("5f" * 32 + "\r\n", "utf-16")
    replicas = [
        pqsk_start_server("--database", postgres.url, "--secret-file", str(tmp_path / name))
        for name in "ab"
    ]
    provider = Provider(replicas[0], pqsk_key, postgres.url)
    user, client = provider.user(), provider.client("--alg", "ES256")

    def race(send, *arguments):
        line = Barrier(4)

        def run(replica):
            line.wait()
            return send(*arguments, at=replica)

        with ThreadPoolExecutor(4) as pool:
            won, *lost = sorted(pool.map(run, replicas * 2), key=lambda answer: answer.status)
        assert (won.status, [error(answer) for answer in lost]) == (
            200,
            [(400, "invalid_grant")] * 3,
        )
        client.assert_ended(won.json)
        return part(won.json["id_token"], 0)["kid"]

    # The first race also makes the keys.
    kids = {race(client.redeem, client.code(user)) for _ in range(10)}
    kids |= {race(client.refresh, client.tokens(user)) for _ in range(10)}
    assert kids == {provider.kids("ES256")[0]}

    without = pqsk_start_server("--database", postgres.url)
    assert error(call(without.address, "GET", "/oidc/jwks")) == (503, "temporarily_unavailable")
    assert "--secret-file" in logged(without, level="ERROR")["cause"]
