"""What an operator sees and does: configuration, logs, metrics, shutdown and `pqsk admin`."""

import json
import os
import shlex
import signal
from http.client import HTTPResponse
from types import SimpleNamespace

import pytest

from pqsk.testing import ApiError, User
from serve_rig import (
    PATIENCE,
    admin,
    call,
    call_as,
    connect,
    keys_of,
    logged,
    ready,
    refused_start,
    register_as,
    running,
    serving,
)
from support import REPOSITORY


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--origin example.com", "example.com"),
        ("--origin http://example.com", "http"),
        ("--origin https://example.com --rp-id other.example", "other.example"),
        ("--origin https://example.com --rp-id com", "top-level"),
        ("--origin https://a.co.uk --rp-id co.uk", "use a.co.uk"),
        ("--origin https://a.b.duckdns.org --gate-domain .DuckDNS.org", "use b.duckdns.org"),
        ("--origin https://a.s3.amazonaws.com --gate-domain amazonaws.com", "public suffix"),
        ("--database 'sqlite:a.db  # comment'", "comment"),
        ("--database 'sqlite: a.db'", "space"),
        ("--origin https://*.example.com", "wildcard"),
        ("--suite sdmss-1", "sdmss-128-pure"),
        ("--post-quantum maybe", "per-account"),
        ("--listen 8080", "127.0.0.1:8080"),
        ("--trusted-proxy 10.0.0.0/33", "10.0.0.0/8"),
        ("--ceremony-timeout 5", "unit"),
        ("--ceremony-timeout 0s", "ceremony"),
        ("--session-lifetime 30M", "type 30min or 30months"),
        ("--ceremony-timeout 5M", "type 5min or 5months"),
        ("--audit-retention 6m", "type 6min or 6months"),
        ("--backend-token-file absent.txt", "absent.txt"),
        ("--attestation-roots absent.pem", "absent.pem"),
        ("--database mysql://user:hunter2@127.0.0.1/db", "postgres"),
    ],
)
def test_bad_configuration_is_named_at_start(tmp_path, arguments, cause):
    errors = refused_start(tmp_path, *shlex.split(arguments))
    assert cause in errors
    assert "hunter2" not in errors
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("line", ["DATABASE=sqlite:a.db\t#b", "RP_NAME=A # b", "AUDIT_KEY=a #b"])
def test_a_comment_does_not_become_part_of_a_setting(tmp_path, line):
    name, value = line.split("=")
    assert "comment" in refused_start(tmp_path, **{f"PQSK_{name}": value})
    assert list(tmp_path.iterdir()) == []


def test_the_environment_configures_it(pqsk_bin, tmp_path):
    environment = {
        "PQSK_LISTEN": "localhost:0",
        "PQSK_ORIGIN": "https://site.example/, https://www.site.example",
        "PQSK_SUITE": "sdmss-256-pure, sdmss-128-pure",
        "PQSK_POST_QUANTUM": "required",
        "PQSK_USER_VERIFICATION": "required",
        "PQSK_NO_ENVELOPE": "1",
        "PQSK_OPEN_REGISTRATION": "yes",
    }
    with running([pqsk_bin, "serve"], tmp_path, **environment) as process:
        address, origin = ready(process)
        body = {"username": "alice", "discoverable": True}
        answer = call(
            address, "POST", "/api/register/start", body, origin="https://www.site.example"
        )
        related = call(address, "GET", "/.well-known/webauthn").json
    assert related == {"origins": ["https://site.example", "https://www.site.example"]}
    options = answer.json["publicKey"]
    assert (origin, options["rp"]["id"]) == ("https://site.example", "site.example")
    assert [offer["alg"] for offer in options["pubKeyCredParams"]] == [
        -65605,
        -65602,
        -48,
        -49,
        -50,
    ]
    assert options["authenticatorSelection"]["userVerification"] == "required"
    assert options["authenticatorSelection"]["residentKey"] == "required"
    assert answer.headers["strict-transport-security"]
    assert (tmp_path / "pqsk.db").exists()


def test_variables_are_read_as_people_write_them_and_the_log_says_what_holds(pqsk_bin, tmp_path):
    environment = {
        "PQSK_LISTEN": "127.0.0.1:0\r",
        "PQSK_DATABASE": " sqlite:site.db \r",
        "PQSK_RP_ID": "localhost\r",
        "PQSK_RATE_LIMIT": "77 ",
        "PQSK_LAZY_COMMITS": "true\r",
        "PQSK_LOG_FORMAT": "json\r",
        "PQSK_AUDIT_RETENTION": "6M\r",
        "PQSK_CLOSED_REGISTRATON": "secret-value",
        **dict.fromkeys(["PQSK_SUITE", "PQSK_METRICS_LISTEN", "PQSK_NO_ENVELOPE"], ""),
        **dict.fromkeys(["PQSK_ATTESTATION_ROOTS", "PQSK_TRUSTED_PROXY", "PQSK_RP_NAME"], " \r"),
    }
    with running([pqsk_bin, "serve"], tmp_path, **environment) as process:
        address, _ = ready(process)
        options = call(address, "POST", "/api/register/start", {"username": "a"}).json["publicKey"]
        process.terminate()
        log = SimpleNamespace(output=process.communicate(timeout=PATIENCE)[1])
    assert options["rp"] == {"id": "localhost", "name": "localhost"}
    policy = logged(log, message="policy in force")
    expected = {"registration": "open", "rate_limit": 77, "lazy_commits": True, "envelope": True}
    assert (expected | {"audit_retention": "6months"}).items() <= policy.items()
    unknown = logged(log, level="WARN", variable="PQSK_CLOSED_REGISTRATON")
    assert unknown["did_you_mean"] == "PQSK_CLOSED_REGISTRATION"
    assert "secret-value" not in log.output
    assert '"variable":"PQSK_LISTEN"' not in log.output

    with running([pqsk_bin, "admin", "list"], tmp_path, **environment) as process:
        assert process.wait(PATIENCE) == 0


def test_a_trial_that_is_told_not_to_open_registration_closes_it(tmp_path):
    with serving(tmp_path, PQSK_OPEN_REGISTRATION="no") as process:
        answer = call(ready(process)[0], "POST", "/api/register/start", {"username": "a"})
    assert answer.refusal == (403, "registration_closed")


def test_a_header_from_an_untrusted_proxy_is_warned_of_once(pqsk_start_server):
    for options, warnings in ((), 1), (("--trusted-proxy", "127.0.0.1"), 0):
        server = pqsk_start_server(*options)
        for _ in range(3):
            call(server.address, "GET", "/api/session", x_forwarded_for="192.0.2.1")
        call(server.address, "GET", "/nothing")
        logged(server, status=404)
        assert server.output.count('"header":"x-forwarded-for"') == warnings


def test_names_in_any_script_can_be_pasted_back(pqsk_server):
    for name in "हिन्दी", "น้ำผึ้ง", "தமிழ்", "ශ්\u200dරී", 'a "b" \\c':
        admin(pqsk_server, "enrol", "--new", name)
        for command in "list", "audit":
            line = admin(pqsk_server, command).stdout.splitlines()[1]
            assert shlex.split(line[line.index('"') :])[0] == name
        admin(pqsk_server, "delete", name)
    slip = admin(pqsk_server, "enrol", "--new", "a", "--valid-for", "30M", check=False)
    assert "type 30min or 30months" in slip.stderr
    assert admin(pqsk_server, "list", "--json").stdout == ""


def test_shutdown_finishes_the_request_in_flight(tmp_path):
    with serving(tmp_path) as process:
        address, origin = ready(process)
        assert origin == "http://" + address.replace("127.0.0.1", "localhost")
        with connect(address) as idle, connect(address) as busy:
            busy.sendall(
                b"POST /api/login/start HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n"
                b"Content-Type: application/json\r\nExpect: 100-continue\r\n\r\n"
            )
            assert busy.recv(100).startswith(b"HTTP/1.1 100")
            process.send_signal(signal.SIGTERM)
            assert idle.recv(1) == b""
            busy.sendall(b"{}")
            with HTTPResponse(busy) as response:
                response.begin()
                assert "ceremony" in json.load(response)
        assert process.wait(PATIENCE) == 0


def test_a_fall_of_tier_reaches_the_metrics_the_log_and_the_audit_trail(
    pqsk_key, pqsk_start_server
):
    server = pqsk_start_server("--metrics-listen", "127.0.0.1:0")
    user = User(pqsk_key, server)
    user.register()
    user.lose(4)
    assert user.sign_in()["tier"] == "deep"
    assert call(server.address, "GET", "/metrics").status == 404

    metrics = call(logged(server, message="serving metrics")["address"], "GET", "/metrics")
    assert {
        'pqsk_registrations_total{algorithm="sdmss-128"} 1',
        'pqsk_sign_ins_total{algorithm="sdmss-128",tier="deep"} 1',
        "pqsk_skipped_leaves_total 4",
        'pqsk_refusals_total{error="not_found"} 1',
        'pqsk_request_duration_seconds_count{route="/api/login/start",status="200"} 2',
    } <= set(metrics.text.splitlines())
    assert logged(server, route="/api/login/finish", status=200)["client"] == "127.0.0.1"
    assert logged(server, target="pqsk::audit", event="tier_fall")
    trail = admin(server, "audit", "alice", "--json").stdout
    assert [json.loads(line)["kind"] for line in trail.splitlines()] == ["tier_fall", "registered"]


def test_someone_who_lost_a_key_enrols_another(pqsk_user, pqsk_start_key):
    server = pqsk_user.server
    pqsk_user.register()
    _, row = admin(server, "list").stdout.splitlines()
    lost, algorithm, state, *_ = row.split()
    assert (lost, algorithm, state) == (keys_of(pqsk_user)[0]["id"], "sdmss-128", "active")

    admin(server, "revoke", lost)
    assert call_as(pqsk_user, "GET", "/api/keys").status == 401
    again = admin(server, "revoke", lost, check=False)
    assert (again.returncode, again.stdout) == (1, "")

    link = admin(server, "enrol", "alice", "--origin", server.origin).stdout
    page, token = link.strip().split("#enrol=")
    assert page == server.origin + "/"
    alice = User(pqsk_start_key(), server)
    assert register_as(alice, enrolment=token)["username"] == "alice"
    assert alice.sign_in()["tier"] == "shallow"
    with pytest.raises(ApiError, match="invalid_enrolment"):
        alice.post("/api/register/start", {"enrolment": token})


def test_the_operator_makes_and_deletes_the_accounts_of_a_closed_site(pqsk_key, pqsk_start_server):
    server = pqsk_start_server("--closed-registration")
    alice = User(pqsk_key, server)
    with pytest.raises(ApiError, match="registration_closed"):
        alice.register()
    assert "--new makes" in admin(server, "enrol", "alice", check=False).stderr

    unnamed = admin(server, "enrol", "--new", "alice")
    assert unnamed.stdout.startswith("http://localhost:8080/#enrol=")
    assert "--origin" in unnamed.stderr
    again = admin(server, "enrol", "--new", "ALICE", check=False)
    assert (again.returncode, again.stdout) == (1, "")
    link = admin(server, "enrol", "alice", "--origin", server.origin)
    assert link.stderr == "Whoever opens this link within 24h can add one key to the account.\n"

    register_as(alice, enrolment=link.stdout)
    assert alice.sign_in() == {"username": "alice", "tier": "shallow"}

    admin(server, "delete", "alice")
    assert call_as(alice, "GET", "/api/keys").status == 401
    assert admin(server, "list", "--json").stdout == ""
    assert admin(server, "delete", "alice", check=False).returncode == 1


def test_a_suspended_clone_signs_in_once_it_is_cleared(pqsk_key, pqsk_start_server):
    server = pqsk_start_server("--on-clone", "suspend")
    user = User(pqsk_key, server)
    user.register()
    files = [path for path in pqsk_key.store.parent.rglob("*") if path.is_file()]
    snapshot = {path: path.read_bytes() for path in files}
    user.sign_in()
    pqsk_key.unplug()
    for path, content in snapshot.items():
        path.write_bytes(content)
    pqsk_key.plug_in()

    for _ in range(2):
        with pytest.raises(ApiError, match="suspended"):
            user.sign_in()
    assert logged(server, event="clone_warning")["level"] == "WARN"
    [key] = json.loads(admin(server, "list", "ALICE", "--json").stdout)["credentials"]
    assert key["suspended"]
    admin(server, "unsuspend", key["id"])
    assert user.sign_in()["tier"] == "shallow"


def test_admin_makes_no_database_by_mistake(tmp_path):
    result = admin(f"sqlite:{tmp_path}/typo.db", "list", check=False)
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "typo.db" in result.stderr


def test_the_example_site_lets_members_in(pqsk_key, pqsk_start_app, tmp_path):
    source = REPOSITORY / "relying_party/examples/site.rs"
    assert len(source.read_text().splitlines()) < 80
    program = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/examples/site"
    if not program.exists():
        pytest.skip("needs the examples that `./run_tests.sh rust` builds")
    site = pqsk_start_app("sh", "-c", 'exec "$0" $PORT', program, cwd=tmp_path)
    user = User(pqsk_key, site)
    assert "export class Client" in call(site.address, "GET", "/pqsk.js").text
    assert call(site.address, "GET", "/members").status == 401
    user.register()
    assert user.sign_in() == {"username": "alice", "tier": "shallow"}
    assert call_as(user, "GET", "/members").text == "Welcome, alice."
    assert call_as(user, "GET", "/members", sec_fetch_site="cross-site").status == 200
