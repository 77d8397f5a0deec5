"""Each misuse that RFC 9700 lists for the code flow, under the number of its section.

Two do not apply. 4.9 is about resource servers other than userinfo, and 4.17 about answering
through `postMessage`, which `response_mode` cannot ask for. `oidc_rig.query` checks 4.12.
"""

import json

import pytest

from oidc_rig import CALLBACK, FORM, Client, error, part, query
from serve_rig import call, call_as, logged
from support import sql

NO_PKCE = {"code_challenge": None, "code_challenge_method": None}
HTML = {"accept": "text/html"}


@pytest.mark.parametrize(
    "uri",
    [
        None,
        CALLBACK + "/",
        CALLBACK + "?next=x",
        CALLBACK + "#x",
        CALLBACK + "/../callback",
        "https://app.example/Callback",
        "https://APP.example/callback",
        "https://app.example:443/callback",
        "https://app.example.other.example/callback",
        "https://app.example@other.example/callback",
        "http://app.example/callback",
    ],
)
def test_4_1_an_address_matches_exactly_or_nobody_is_sent_there(app, alice, uri):
    for answer in app.authorize(alice, redirect_uri=uri), app.authorize(alice, client_id="\0"):
        assert (answer.status, answer.headers["location"]) == (400, None)
        assert "example" not in answer.text


@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("https://*.example/cb", "match exactly"),
        ("http://app.example/cb", "in the clear"),
        ("https://app.example/cb#x", "fragment"),
        ("https://a@app.example/cb", "user name"),
        ("javascript:alert(1)", "must begin"),
        ("app.example:3000/cb", "must begin"),
    ],
)
def test_4_1_an_unsafe_address_cannot_be_registered(provider, uri, cause):
    assert cause in provider.admin("client", "add", "x", "--redirect-uri", uri, check=False).stderr


def test_4_1_only_a_native_app_chooses_its_port(provider, alice):
    for flags, status in (["--public"], 303), ([], 400):
        client = provider.client(*flags, uri="http://127.0.0.1/cb")
        assert client.authorize(alice, redirect_uri="http://127.0.0.1:5123/cb").status == status
        assert client.authorize(alice, redirect_uri="http://127.0.0.1:5123/x").status == 400
        assert client.authorize(alice, redirect_uri="http://127.0.0.2:5123/cb").status == 400


@pytest.mark.parametrize("kind", ["token", "id_token", "code token", "code id_token", "none"])
def test_2_1_2_there_is_no_implicit_flow(app, alice, kind):
    assert query(app.authorize(alice, response_type=kind))["error"] == "unsupported_response_type"


@pytest.mark.parametrize("grant", ["password", "client_credentials"])
def test_2_4_and_4_15_no_token_comes_without_a_users_key(app, grant):
    assert error(app.token(grant_type=grant)) == (400, "unsupported_grant_type")


def test_2_5_a_client_proves_itself(app, alice):
    code = app.code(alice)
    for secret, basic in ("0" * 64, True), ("0" * 64, False), (None, False):
        answer = Client(app.server, "", CALLBACK, app.id, secret).redeem(code, basic=basic)
        assert error(answer) == (401, "invalid_client")
        assert answer.headers["www-authenticate"].startswith("Basic")
    assert error(app.redeem(code, client_secret=app.secret)) == (400, "invalid_request")
    assert app.redeem(code, basic=False).status == 200
    escaped = ("%" + text.encode().hex("%") for text in (app.id, app.secret))
    twin = Client(app.server, "", CALLBACK, *escaped)
    assert twin.redeem(app.code(alice), code_verifier=app.verifier).status == 200


def test_2_6_other_pages_may_call_all_but_the_authorization_endpoint(provider, app, alice):
    header = "access-control-allow-origin"
    assert app.authorize(alice).headers[header] is None
    for route in "/.well-known/openid-configuration", "/oidc/jwks", "/oidc/userinfo":
        assert provider.get(route).headers[header] == "*"
    preflight = call(app.server.address, "OPTIONS", "/oidc/token")
    assert (preflight.status, preflight.headers[header]) == (204, "*")


def test_4_2_a_code_that_leaks_works_once_and_then_ends_its_tokens(provider, app, alice):
    answer = app.authorize(alice)
    assert answer.headers["referrer-policy"] == "same-origin"
    code = query(answer)["code"]
    tokens = app.redeem(code).json
    later = app.refresh(tokens).json
    for _ in range(2):
        assert error(app.redeem(code)) == (400, "invalid_grant")
    app.assert_ended(later)
    assert app.userinfo(tokens).status == 401
    logged(provider.server, event="token_reused", username=alice.name)


def test_4_3_no_token_is_in_an_address_a_cache_or_the_log(provider, app, alice):
    code = app.code(alice)
    answer = app.redeem(code)
    assert answer.headers["cache-control"] == "no-store"
    token = answer.json["access_token"]
    assert provider.get(f"/oidc/userinfo?access_token={token}").status == 401
    form = f"access_token={token}"
    assert call(app.server.address, "POST", "/oidc/userinfo", form, content_type=FORM).status == 200
    both = {"content_type": FORM, "authorization": f"Bearer {token}"}
    twice = call(app.server.address, "POST", "/oidc/userinfo", form, **both)
    assert error(twice) == (400, "invalid_request")
    assert twice.headers["www-authenticate"] == 'Bearer error="invalid_request"'
    logged(provider.server, route="/oidc/userinfo", method="POST")
    assert not any(text in provider.server.output for text in (code, token, app.secret))


def test_4_4_every_answer_names_the_issuer(provider, app, alice):
    issuer = provider.get("/.well-known/openid-configuration").json["issuer"]
    assert query(app.authorize(alice))["iss"] == issuer == provider.server.origin
    assert query(app.authorize(alice, scope="email"))["iss"] == issuer


def test_4_5_a_code_is_bound_to_its_verifier_client_and_address(provider, app, alice):
    code, other = app.code(alice), provider.client()
    for answer in [
        app.redeem(code, code_verifier=other.verifier),
        app.redeem(code, code_verifier=None),
        app.redeem(code, redirect_uri=CALLBACK + "2"),
        app.redeem(code[:-8] + "A" * 8),
        other.redeem(code, code_verifier=app.verifier),
    ]:
        assert error(answer) == (400, "invalid_grant")
    assert part(app.redeem(code).json["id_token"])["nonce"] == "n"


def test_4_5_a_verifier_that_could_be_guessed_is_refused(provider, alice):
    client = provider.client()
    client.verifier = "short"
    assert error(client.redeem(client.code(alice))) == (400, "invalid_grant")


def test_4_6_and_4_10_a_token_is_good_for_one_thing(provider, app, alice):
    tokens = app.tokens(alice, scope="openid")
    assert list(app.userinfo(tokens).json) == ["sub"]
    for name in "id_token", "refresh_token":
        assert app.userinfo({"access_token": tokens[name]}).status == 401
    assert error(app.refresh({"refresh_token": tokens["access_token"]})) == (400, "invalid_grant")
    for cookie in "pqsk_session", "pqsk_gate":
        assert provider.get("/api/auth", cookie=f"{cookie}={tokens['access_token']}").status == 401
    assert app.refresh(tokens).status == 200


def test_4_7_the_state_comes_back_and_something_must_guard_the_answer(provider, app, alice):
    state = 'a b&code=x+é"<>%25#'
    assert query(app.authorize(alice, state=state))["state"] == state
    bare = provider.client().authorize(alice, state=None, nonce=None, **NO_PKCE)
    assert query(bare)["error"] == "invalid_request"
    twice = call_as(alice, "GET", app.request() + "&redirect_uri=https://other.example/")
    assert (twice.status, twice.headers["location"]) == (400, None)


def test_4_8_pkce_cannot_be_taken_away(provider, alice):
    public, client = provider.client("--public"), provider.client()
    assert query(public.authorize(alice, **NO_PKCE))["error"] == "invalid_request"
    for method in "plain", None:
        weak = client.authorize(alice, code_challenge_method=method)
        assert query(weak)["error"] == "invalid_request"
    code = client.code(alice, **NO_PKCE)
    assert error(client.redeem(code)) == (400, "invalid_grant")
    # Gitea is such a client. One that can use PKCE is held to it.
    assert client.redeem(code, code_verifier=None).status == 200
    client.tokens(alice)
    assert query(client.authorize(alice, **NO_PKCE))["error"] == "invalid_request"


def test_4_11_a_stranger_is_not_sent_on(provider, app):
    answer = provider.get(app.request(scope="x", state='"><script>'), **HTML)
    assert (answer.status, answer.headers["location"]) == (400, None)
    assert "must include openid" in answer.text
    assert "<script" not in answer.text
    for hint in "", "&id_token_hint=a.b.c":
        for uri in "https://other.example/", "https://app.example/x":
            leave = f"/oidc/logout?client_id={app.id}&post_logout_redirect_uri={uri}{hint}"
            assert provider.get(leave).headers["location"] is None


def test_4_12_a_form_is_not_posted_on(app):
    form = app.request().partition("?")[2]
    answer = call(app.server.address, "POST", "/oidc/authorize", form, content_type=FORM)
    assert answer.headers["location"].startswith("/oidc/authorize?")
    assert query(answer)["client_id"] == app.id


def test_4_13_no_header_changes_the_issuer(provider, app):
    lies = {"host": "other.example", "x_forwarded_host": "other.example"}
    assert "other.example" not in provider.get("/.well-known/openid-configuration", **lies).text
    assert provider.get(app.request(), **lies).headers["location"].startswith(app.server.origin)


@pytest.mark.parametrize("flags", [[], ["--public"]])
def test_4_14_a_refresh_token_works_once_for_its_client_and_scope(provider, app, alice, flags):
    client = provider.client(*flags)
    first = client.tokens(alice, scope="openid profile")
    assert error(app.refresh(first)) == (400, "invalid_grant")
    for scope in "openid groups", "unknown":
        assert error(client.refresh(first, scope=scope)) == (400, "invalid_scope")
    second = client.refresh(first, scope="openid").json
    assert list(client.userinfo(second).json) == ["sub"]
    third = client.refresh(second).json
    assert client.userinfo(third).json["preferred_username"] == alice.name
    before, after = part(first["id_token"]), part(third["id_token"])
    assert all(before[claim] == after[claim] for claim in ("iss", "sub", "aud", "auth_time"))
    assert error(client.refresh(first)) == (400, "invalid_grant")
    client.assert_ended(third)


def test_4_16_no_page_can_be_framed(provider, app, alice):
    for page in call_as(alice, "GET", "/oidc/logout"), provider.get("/oidc/authorize"):
        assert "frame-ancestors 'none'" in page.headers["content-security-policy"]


def test_a_reader_of_the_database_or_an_archive_has_nothing_that_signs_in(
    provider, alice, tmp_path
):
    client = provider.client("--public")
    private, code = provider.client(), client.code(alice)
    tokens = client.redeem(code).json
    provider.admin("backup", tmp_path / "archive")
    secret = provider.server.database.with_suffix(".db.secret").read_text().strip()
    rows = dict(sql(provider.server, "SELECT key, value FROM pqsk_entries"))
    held = (tmp_path / "archive").read_bytes() + json.dumps(rows).encode()
    halves = [*tokens["refresh_token"].split("."), tokens["access_token"].split(".")[1]]
    assert not any(text.encode() in held for text in (*halves, code, private.secret, secret))

    key = tokens["access_token"].split(".")[0]
    grant = json.loads(rows[key])
    for text in grant["refresh"], grant["access"][0]["digest"], grant["session"]:
        for guess in text, f"{key}.{text}":
            assert client.userinfo({"access_token": guess}).status == 401
            assert client.refresh({"refresh_token": guess}).status == 400
            assert "code" not in query(
                provider.get(client.request(), cookie=f"pqsk_session={guess}")
            )
    private.secret = json.loads(rows[private.id])["secret_digest"]
    assert private.redeem(private.code(alice)).status == 401
    # Nor could they end the user's tokens.
    assert client.refresh(tokens).status == 200
