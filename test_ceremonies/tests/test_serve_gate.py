"""The gate: by itself, and behind each proxy with the configuration that we publish."""

from pathlib import Path
from urllib.parse import parse_qs, unquote

import pytest

import test_guides
from gate_rig import GUIDE, each_proxy, need
from pqsk.testing import ApiError, User
from serve_rig import (
    admin,
    call,
    call_as,
    enrolment_link,
    eventually,
    logged,
    refused_start,
    register_as,
)
from support import sql

GATE, STRICT = "/api/auth", "/api/auth/post-quantum"


def test_the_guide_runs():
    need("nginx")
    assert test_guides.run(GUIDE) == 0


def test_the_gate_names_the_user_and_writes_nothing(pqsk_key, pqsk_start_server, pqsk_user):
    server = pqsk_start_server(
        "--database", f"sqlite:{pqsk_user.server.database}", "--rate-limit", "1"
    )
    assert call(server.address, "GET", GATE).refusal == (401, "not_signed_in")
    names = {"a.b+c@example.com": "a.b+c@example.com", "Zoë 100%": "Zo%C3%AB%20100%25"}
    for name, encoded in names.items():
        user = User(pqsk_key, pqsk_user.server, name)
        user.register()
        user_id = call_as(user, "GET", "/api/session").json["user_id"]
        user.server = server
        query = "SELECT * FROM pqsk_entries WHERE kind != 'horizon'"
        before = sql(pqsk_user.server, query)
        for route in GATE, STRICT, f"{GATE}?the=application's":
            link = {"sec_fetch_site": "cross-site", "origin": "https://other.example"}
            answer = call_as(user, "GET", route, remote_user="admin", **link)
            identity = [answer.headers[f"remote-{h}"] for h in ("user", "user-id", "algorithm")]
            assert (answer.status, identity) == (200, [encoded, user_id, "sdmss-128"])
            assert answer.headers["cache-control"] == "no-store"
        assert sql(pqsk_user.server, query) == before
    for method in "HEAD", "POST", "PUT", "OPTIONS", "PROPFIND":
        assert call_as(user, method, GATE, "a body").status == 200
        assert call(server.address, method, GATE).status == 401
    assert call_as(user, "GET", f"{GATE}/post_quantum").status == 404
    assert call_as(user, "POST", "/api/logout").status == 200
    assert call_as(user, "GET", GATE).status == 401


def test_it_warns_while_registration_is_open(pqsk_start_server):
    for options, warnings in ((), 1), (("--closed-registration",), 0):
        server = pqsk_start_server(*options)
        for route in GATE, GATE, "/nothing":
            call(server.address, "GET", route)
        logged(server, status=404)
        assert server.output.count("registration is open") == warnings


def test_guarding_an_application_closes_registration_and_asks_for_a_pin(pqsk_start_server):
    def start(*flags):
        server = pqsk_start_server("--gate-origin", "http://localhost:3000", *flags)
        return server, call(server.address, "POST", "/api/register/start", {"username": "admin"})

    server, answer = start()
    assert answer.refusal == (403, "registration_closed")
    eventually(lambda: f"enrol --new NAME --admin --origin {server.origin}" in server.output)
    for flags, rule in ((), "required"), (("--user-verification", "preferred"), "preferred"):
        options = start("--open-registration", *flags)[1].json["publicKey"]
        assert options["authenticatorSelection"]["userVerification"] == rule


def test_the_way_back_leads_only_to_configured_origins(pqsk_start_server):
    server = pqsk_start_server("--gate-origin", "http://localhost:3000/")

    def query(host, uri="/a?b=1&c=%2F", proto="http", route=GATE):
        forwarded = {"x_forwarded_proto": proto, "x_forwarded_host": host, "x_forwarded_uri": uri}
        headers = call(server.address, "GET", route, **forwarded).headers
        assert headers["refresh"] == f"0; url={headers['location']}"
        page, _, query = headers["location"].partition("?")
        assert page == f"{server.origin}/"
        return parse_qs(query)

    back = {"return": ["http://localhost:3000/a?b=1&c=%2F"]}
    assert query("localhost:3000") == back
    assert query("localhost:3000", route=STRICT) == back | {"post-quantum": ["1"]}
    for host in "localhost:30000", "localhost:3000.example", "localhost:3000@other.example":
        assert query(host) == {}
    assert query("localhost:3000", "@other.example") == {}
    assert query("localhost:3000", proto="javascript") == {}
    assert logged(server, level="WARN", forwarded="http://localhost:30000")

    # What proxies really send for that origin.
    for proto, host in (
        ("https", "localhost:3000"),
        ("http", "LocalHost"),
        ("ws, http", "localhost:3000, b"),
    ):
        assert query(host, proto=proto) == back
    for path in "/" + "a/" * 3500, "/?" + "%E5%B1%B1" * 450:
        assert query("localhost:3000", path) == {"return": [f"http://localhost:3000{path}"]}
    shortened = {"shortened": ["1"], "return": ["http://localhost:3000/"]}
    assert query("localhost:3000", "/" + "a" * 8000) == shortened


def test_a_post_quantum_path_covers_each_way_to_spell_it(pqsk_user):
    register_as(pqsk_user, -7)

    def status(**headers):
        return call_as(pqsk_user, "GET", f"{STRICT}-under/vault,Admin/keys/", **headers).status

    under = r"/vault?a /vault;a /vault.json /;a/./vault /\vault //a/vault /%2576ault /a/..;/vault"
    for path in *under.split(), "/admin//keys/1", "/admin;a/KEYS", "http://a/vault":
        assert status(x_forwarded_uri=path) == 401, path
    elsewhere = "/ /vaults /vault-door /a/vault /?/../vault /admin /admin/keyser /a..b"
    for path in elsewhere.split():
        assert status(x_forwarded_uri=path) == 200, path
    assert status() == 401
    assert call_as(pqsk_user, "GET", STRICT).refusal == (401, "post_quantum_required")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--gate-origin https://app.example.com", "no cookie would reach it"),
        ("--gate-origin https://app.badexample.com --gate-domain example.com", "no cookie"),
        ("--gate-origin https://app.example.com/path --gate-domain example.com", "nothing else"),
        ("--gate-domain com", "under a public suffix"),
        ("--gate-domain other.example", "the gate's domain"),
        (f"--logo {__file__}", "the logo must be a PNG"),
        ("--logo /dev/zero", "256 KiB or smaller"),
    ],
)
def test_a_setting_that_cannot_work_stops_the_start(tmp_path, flags, cause):
    assert cause in refused_start(tmp_path, "--origin=https://login.example.com", *flags.split())


def test_the_domains_cookie_opens_the_gate_and_nothing_else(stack, pqsk_key):
    register_as(User(pqsk_key, stack), enrolment=enrolment_link(stack, "--new", "alice"))
    token = stack.cookies["pqsk_gate"]
    key, secret = token.split(".")

    def visit(value):
        return stack.send("GET", f"{stack.app}/", cookie=f"pqsk_gate={value}").status

    for value in token, key, secret:
        cookie = f"pqsk_gate={value}; pqsk_session={value}"
        assert stack.send("GET", f"{stack.origin}/api/keys", cookie=cookie).status == 401
        start = f"{stack.origin}/api/register/start"
        assert stack.send("POST", start, {"username": "alice"}, cookie=cookie).status == 403
    # The first half is in the database.
    assert [visit(value) for value in (token, key, f"{key}.", f"{key}.{key}")] == [
        200,
        302,
        302,
        302,
    ]
    # After a change of --gate-domain, a browser sends the old domain's cookie too.
    assert visit(f"stale.value; pqsk_gate={token}") == 200
    stack.post("/api/logout", {})
    assert (stack.cookies["pqsk_gate"], visit(token)) == ("", 302)


@each_proxy
def test_each_proxy_tells_the_application_only_the_truth(stack, pqsk_key):
    names = "User", "User-Id", "Algorithm", "Groups", "Email", "Name"
    forged = {f"Remote-{name}": "admin" for name in names}

    def onwards(url, **headers):
        answer = stack.send("GET", url, **headers)
        assert answer.status == 302
        return unquote(answer.headers["location"])

    url = f"{stack.app}/app/?a=1&b=2"
    assert onwards(url, **forged) == f"{stack.origin}/?return={url}"
    user = User(pqsk_key, stack, "Zoë")
    with pytest.raises(ApiError, match="registration_closed"):
        user.register()
    register_as(user, -7, enrolment=enrolment_link(stack, "--new", "Zoë"))

    ours = stack.line()
    for cookie, left in (
        (ours, ""),
        (f"a=1; {ours}; b=2", "a=1; b=2"),
        (f"{ours}; {ours}; a=1", "a=1"),
    ):
        for method, body in ("GET", None), ("POST", {"a": 1}):
            seen = stack.send(method, url, body, cookie=cookie, **forged).json
            assert (seen["remote-user"], seen["remote-algorithm"]) == ("Zo%C3%AB", "ES256")
            assert "admin" not in seen.values()
            assert seen.get("cookie", "") == left
            assert f"{seen['x-forwarded-proto']}://{seen['host']}" == stack.app
    other = stack.send("GET", url, cookie=ours, remote_role="admin")
    assert other.status == 403 or "admin" not in other.json.values()
    vault = f"{stack.app}/vault/"
    assert onwards(vault, cookie=ours) == f"{stack.origin}/?post-quantum=1&return={vault}"
    # An application may take any of these for its vault.
    paths = "/vault /Vault/a /vault%2F /%76ault/ //vault/ /a/../vault/ /%7B/../vault/a/%7D/.."
    for path in paths.split():
        answer = stack.send("GET", stack.app + path, cookie=ours, x_forwarded_uri="/")
        assert answer.status in (302, 400, 403), path
    # nginx looks for a file outside /app/.
    for path in "/pole-vaulting", "/vaulting", "/app/vault":
        assert stack.send("GET", stack.app + path, cookie=ours).status in (200, 404), path
    for route in GATE, "/api/backend/accounts/a":
        assert stack.send("GET", stack.origin + route, cookie=ours).status == 404


@each_proxy
def test_a_location_demands_a_group_and_tells_those_outside_it(stack, pqsk_key):
    def visit(path, **headers):
        return stack.send("GET", stack.app + path, cookie=stack.line(), **headers)

    assert visit("/staff/").status == 302
    link = enrolment_link(stack, "--new", "dora", "--name", "Dora Ü", "--groups", "dev,on call")
    register_as(User(pqsk_key, stack), enrolment=link)
    forged = {f"Remote{sign}{name}": "staff" for name in ("Groups", "Email") for sign in "-_"}
    seen = visit("/app/", **forged).json
    assert (seen["remote-name"], seen["remote-groups"]) == ("Dora %C3%9C", "dev,on call")
    assert "staff" not in seen.values()
    for path in "/staff", "/Staff;a/", "/%73taff/a.html?group=dev":
        answer = visit(path, **forged)
        assert (answer.status, answer.headers["location"], answer.headers["refresh"]) == (
            403,
            None,
            None,
        )
        assert "your account is not allowed here" in answer.text

    admin(stack, "account", "dora", "--groups", "Staff", "--email", "dora@example.com")
    # nginx looks for a file outside /app/.
    assert visit("/staff/").status in (200, 404)
    assert visit("/app/").json["remote-email"] == "dora@example.com"
    admin(stack, "account", "dora", "--disable")
    assert visit("/app/").status == 302


@each_proxy
def test_a_preflight_never_reaches_the_application(stack):
    for origin, allowed in (stack.sibling, stack.sibling), (stack.stranger, None):
        asked = {"origin": origin, "access_control_request_method": "GET"}
        answer = stack.send("OPTIONS", f"{stack.app}/app/", **asked)
        assert (answer.status, answer.headers["access-control-allow-origin"]) == (204, allowed)
        assert stack.send("GET", f"{stack.app}/app/", **asked).status == 405


def test_nginx_keeps_its_connections_to_the_gate(stack, pqsk_key):
    def connections():
        """The far ends of the gate's sockets, those that were closed lately included."""
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        return {end for row in rows if f"0100007F:{stack.gate_port:04X}" in row for end in row[1:3]}

    register_as(User(pqsk_key, stack), enrolment=enrolment_link(stack, "--new", "bob"))
    before = connections()
    for cookie, status in [(stack.line(), 200), ("", 302)] * 5:
        assert stack.send("GET", f"{stack.app}/", cookie=cookie).status == status
    assert before
    assert connections() <= before
