"""The HTTP interface: sessions, keys, cookies, forged requests and the rate limit."""

import json
import re

import pytest

from pqsk.testing import ApiError, User
from serve_rig import call, call_as, eventually, keys_of, register_as
from support import ERR, refused, with_response

LOGIN = "/api/login/start"


def test_a_session_lasts_from_registration_to_sign_out(pqsk_user):
    assert call_as(pqsk_user, "GET", "/api/session").json == dict.fromkeys(
        ["username", "user_id", "key"]
    )
    assert call_as(pqsk_user, "GET", "/api/keys").refusal == (401, "not_signed_in")
    pqsk_user.register()
    [key] = keys_of(pqsk_user)
    session = call_as(pqsk_user, "GET", "/api/session").json
    assert (session["username"], session["key"], len(session["user_id"])) == (
        "alice",
        key["id"],
        43,
    )

    assert "Max-Age=0" in call_as(pqsk_user, "POST", "/api/logout").headers["set-cookie"]
    # The jar still holds the cookie, as a thief's would.
    assert call_as(pqsk_user, "GET", "/api/keys").refusal == (401, "not_signed_in")


def test_a_finish_ends_the_session_that_it_displaces(pqsk_user, pqsk_start_key):
    alice, server = pqsk_user, pqsk_user.server
    spare = User(pqsk_start_key(), server)
    spare.cookies = alice.cookies
    alice.register()
    with refused(ERR.CREDENTIAL_EXCLUDED):
        alice.register()
    for finish in alice.sign_in, spare.register:
        [old] = (f"{cookie.name}={cookie.value}" for cookie in alice.cookies)
        failed = {**alice.sign(), "ceremony": "unknown"}
        assert call_as(alice, "POST", "/api/login/finish", failed).status == 400
        assert call(server.address, "GET", "/api/keys", cookie=old).status == 200
        finish()
        assert call(server.address, "GET", "/api/keys", cookie=old).status == 401
        assert call_as(alice, "GET", "/api/keys").status == 200


def test_a_client_can_stay_in_the_session_that_adds_a_key(
    pqsk_key, pqsk_start_server, pqsk_start_key
):
    for rule, stays in ("optional", True), ("per-account", False):
        alice = User(pqsk_key, pqsk_start_server("--post-quantum", rule))
        register_as(alice, -7)
        spare = User(pqsk_start_key(), alice.server)
        spare.cookies = alice.cookies
        register_as(spare, finish={"keepSession": True})
        first, second = (key["id"] for key in keys_of(alice))
        assert call_as(alice, "GET", "/api/session").json["key"] == (first if stays else second)


def test_only_its_owner_adds_names_and_removes_a_key(pqsk_user, pqsk_start_key):
    alice, server = pqsk_user, pqsk_user.server
    alice.register()
    route = f"/api/keys/{keys_of(alice)[0]['id']}"
    assert call_as(alice, "DELETE", route).refusal == (422, "last_credential")

    spare = User(pqsk_start_key(), server)
    with pytest.raises(ApiError, match="username_taken"):
        spare.register()
    spare.cookies = alice.cookies
    spare.register()

    bob = User(alice.key, server, "bob")
    bob.register()
    assert call_as(bob, "PATCH", route, {"label": "mine"}).refusal == (404, "no_such_credential")
    assert call_as(bob, "DELETE", route).refusal == (404, "no_such_credential")

    label = "<b>Zoë's</b> '); --"
    assert call_as(alice, "PATCH", route, {"label": label}).status == 200
    assert [key["label"] for key in keys_of(alice)] == [label, ""]
    assert call_as(alice, "DELETE", route).status == 200
    assert [key["label"] for key in keys_of(alice)] == [""]


def test_another_site_changes_nothing(pqsk_user):
    pqsk_user.register()
    origin = pqsk_user.server.origin
    for headers in (
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "null", "sec_fetch_site": "cross-site"},
        {"origin": "null", "sec_fetch_site": "same-site"},
        {"origin": "null", "sec_fetch_site": "none"},
        {"origin": origin + "0"},
        {"origin": origin.replace("http", "https")},
        {"origin": "https://other.example", "sec_fetch_site": "same-origin"},
        {"sec_fetch_site": "cross-site"},
        {"sec_fetch_site": "same-site"},
    ):
        assert call_as(pqsk_user, "POST", "/api/logout", **headers).refusal == (403, "cross_site")
    form = call_as(pqsk_user, "POST", LOGIN, {}, content_type="text/plain")
    assert form.refusal == (415, "not_json")
    assert len(keys_of(pqsk_user)) == 1
    own_form = {"origin": "null", "sec_fetch_site": "same-origin"}
    for headers in ({}, {"origin": origin}, {"sec_fetch_site": "same-origin"}, own_form):
        assert call_as(pqsk_user, "POST", LOGIN, {}, **headers).status == 200


def test_a_configured_extension_passes_the_same_site_check(pqsk_start_server):
    ours, other = (f"chrome-extension://{letter * 32}" for letter in "ab")
    address = pqsk_start_server("--origin", ours).address
    for origin, status in (ours, 200), (other, 403):
        answer = call(address, "POST", LOGIN, {}, origin=origin, sec_fetch_site="cross-site")
        assert answer.status == status


def test_an_https_site_sets_a_secure_cookie_and_takes_no_planted_one(pqsk_key, pqsk_start_server):
    server = pqsk_start_server("--origin", "https://localhost")
    user = User(pqsk_key, server)
    user.register()

    def sign_in(**headers):
        answer = call(server.address, "POST", "/api/login/finish", user.sign(), **headers)
        return answer.headers["set-cookie"].split("; ")

    common = ["Max-Age=43200", "Path=/", "HttpOnly", "SameSite=Lax"]
    plain, *attributes = sign_in()
    assert (plain.partition("=")[0], attributes) == ("pqsk_session", common)
    for headers in ({"origin": "https://localhost"}, {"host": "site.example"}):
        secure, *attributes = sign_in(**headers)
        assert (secure.partition("=")[0], attributes) == (
            "__Host-pqsk_session",
            [*common, "Secure"],
        )
        for cookie, status in (f"other=\xff; {secure}", 200), (plain, 401):
            answer = call(server.address, "GET", "/api/keys", cookie=cookie, **headers)
            assert answer.status == status


def test_every_answer_is_confined_and_the_page_is_whole(pqsk_server):
    pending, seen = ["/"], set()
    while pending:
        seen.add(route := pending.pop())
        answer = call(pqsk_server.address, "GET", route)
        assert answer.status == 200, route
        names = re.findall(r'(?:src=|href=|from )"(?:\./)?([\w-]+\.\w+)"', answer.text)
        pending += {f"/{name}" for name in names} - seen
    assert {"/page.css", "/page.js", "/pqsk.js"} <= seen

    for route in "/", "/api/session", "/nothing":
        headers = call(pqsk_server.address, "GET", route).headers
        assert "default-src 'none'" in headers["content-security-policy"]
        assert headers["x-content-type-options"] == "nosniff"
    assert call(pqsk_server.address, "GET", "/api/keys").headers["cache-control"] == "no-store"
    opened = call(pqsk_server.address, "GET", "/", sec_fetch_mode="navigate")
    assert (opened.status, opened.headers["location"]) == (307, pqsk_server.origin + "/")


def test_bad_requests_are_told_why(pqsk_server):
    finish = "/api/login/finish"
    for method, route, body, status, code, cause in (
        ("POST", LOGIN, b"", 400, "bad_request", "JSON object"),
        ("POST", LOGIN, b'["alice"]', 400, "bad_request", "JSON object"),
        ("POST", LOGIN, "{}".encode("utf-16"), 400, "bad_request", "UTF-8"),
        ("POST", LOGIN, b'{"username": "\xff"}', 400, "bad_request", "username"),
        ("POST", LOGIN, b'{"username": "\\ud800"}', 400, "bad_request", "username"),
        ("POST", LOGIN, b'{"username": 1}', 400, "bad_request", "username"),
        ("POST", LOGIN, b'{"username": "a", "username": "b"}', 400, "bad_request", "duplicate"),
        ("POST", LOGIN, b"{} {}", 400, "bad_request", "trailing"),
        ("POST", "/api/register/start", {}, 400, "bad_request", "username"),
        ("POST", finish, {"ceremony": "x"}, 400, "bad_request", "credential"),
        ("GET", finish, None, 405, "method_not_allowed", "method"),
        ("POST", "/healthz", None, 405, "method_not_allowed", "method"),
        ("GET", "/api/nothing", None, 404, "not_found", "nothing"),
    ):
        answer = call(pqsk_server.address, method, route, body)
        assert answer.refusal == (status, code), body
        assert cause in answer.json["message"]


def test_a_wrong_signature_is_unauthorised(pqsk_user):
    register_as(pqsk_user, -7)
    forged = with_response(pqsk_user.sign(), signature=b"\0")
    answer = call_as(pqsk_user, "POST", "/api/login/finish", forged)
    assert answer.refusal == (401, "invalid_signature")


def test_json_is_read_as_tools_really_send_it(pqsk_server):
    text = json.dumps({"username": "Zoë", "later": [1]}, indent=1, ensure_ascii=False)
    windows = text.replace("\n", "\r\n").encode("utf-8-sig")
    for body in windows, iter([windows[:5], windows[5:]]):
        media_type = "Application/JSON; charset=utf-8"
        route = "/api/register/start"
        answer = call(pqsk_server.address, "POST", route, body, content_type=media_type)
        assert answer.json["publicKey"]["user"]["name"] == "Zoë"


def test_the_rate_limit_believes_only_a_trusted_proxy(pqsk_start_server):
    def start(server, forwarded_for):
        return call(server.address, "POST", LOGIN, {}, x_forwarded_for=forwarded_for)

    direct = pqsk_start_server("--rate-limit", "1")
    assert start(direct, "192.0.2.1").status == 200
    refused = start(direct, "192.0.2.2")
    assert refused.refusal == (429, "rate_limited")
    assert 1 <= int(refused.headers["retry-after"]) <= 60
    assert call(direct.address, "GET", "/healthz").status == 200

    proxied = pqsk_start_server("--rate-limit", "1", "--trusted-proxy", "127.0.0.1")
    assert start(proxied, "192.0.2.1").status == 200
    assert start(proxied, "192.0.2.2, 192.0.2.1").status == 429
    # Two addresses share an allowance once in 65,536 times.
    assert 200 in [start(proxied, f"192.0.2.{host}").status for host in (2, 3)]


def test_another_site_spends_none_of_the_rate_limit(pqsk_start_server):
    address = pqsk_start_server("--rate-limit", "1").address
    for site in "cross-site", "same-site":
        image = call(address, "GET", "/api/session", sec_fetch_site=site)
        assert image.refusal == (403, "cross_site")
    assert call(address, "GET", "/", sec_fetch_site="cross-site").status == 200
    assert call(address, "GET", "/api/session", sec_fetch_site="same-origin").status == 200


def test_a_retry_counts_against_the_rate_limit(pqsk_user, pqsk_start_server):
    pqsk_user.register()
    signed = pqsk_user.sign()
    signed["credential"]["response"]["signature"] = "_w"
    replica = pqsk_start_server(
        *("--database", f"sqlite:{pqsk_user.server.database}"),
        *("--origin", pqsk_user.server.origin, "--rate-limit", "2"),
    )
    assert call(replica.address, "POST", "/api/login/finish", signed).refusal == (409, "retry")
    assert call(replica.address, "POST", LOGIN, {}).refusal == (429, "rate_limited")


def test_sessions_expire(pqsk_key, pqsk_start_server):
    user = User(pqsk_key, pqsk_start_server("--session-lifetime", "2s"))
    user.register()
    assert len(user.cookies) == 1
    eventually(lambda: call_as(user, "GET", "/api/keys").status == 401)
