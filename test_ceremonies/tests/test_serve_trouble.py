"""The server when it is killed, its database fails, or its clients are slow or many."""

import base64
import json
import random
import re
import resource
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from pqsk.testing import ApiError, User
from serve_rig import PATIENCE, admin, call, call_as, connect, eventually, keys_of, logged
from support import sql

START, FINISH = "/api/login/start", "/api/login/finish"
HEAD = f"POST {START} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n".encode()
MB = 1_000_000


@pytest.fixture
def alice(postgres, pqsk_key, pqsk_start_server):
    """Registered at a server on PostgreSQL."""
    user = User(pqsk_key, pqsk_start_server("--database", postgres.url))
    user.register()
    return user


def memory(server, field):
    status = Path(f"/proc/{server.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) * 1024


def cap_memory(server, growth):
    """Returns a check that the server has never grown by this much.

    The kernel's limit stops only huge allocations, as the allocator reserves a gigabyte at once.
    """
    cap, before = memory(server, "VmData") + growth, memory(server, "VmRSS")
    resource.prlimit(server.pid, resource.RLIMIT_DATA, (cap, cap))

    def check():
        assert memory(server, "VmHWM") - before < growth

    return check


def allow_many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2048)), hard))


def count_rows(server, kind):
    return len(sql(server, "SELECT 1 FROM pqsk_entries WHERE kind = ?", kind))


def submit(server, signed):
    """The status, or None if the server died first."""
    with suppress(OSError):
        return call(server.address, "POST", FINISH, signed).status


def test_killed_at_any_moment_a_sign_in_is_whole_or_absent(pqsk_user):
    server, moments = pqsk_user.server, random.Random(5)
    pqsk_user.register()
    for done in range(25):
        signed = pqsk_user.sign()
        with ThreadPoolExecutor() as pool:
            status = pool.submit(submit, server, signed)
            time.sleep(0.0005 * 100 ** moments.random())
            server.stop()
        server.start()
        committed = keys_of(pqsk_user)[0]["health"]["shallow"] - done
        assert (status.result(), committed) in {(200, 1), (None, 1), (None, 0)}
        assert count_rows(server, "session") == 1 + done + committed
        assert submit(server, signed) == (400 if committed else 200)


def test_killed_inside_its_transaction_it_leaves_nothing_half_done(alice, postgres):
    signed = alice.sign()
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    lock = "SELECT 1 FROM pqsk_entries WHERE kind = 'account' FOR UPDATE"
    with postgres.holding(lock), ThreadPoolExecutor() as pool:
        status = pool.submit(submit, alice.server, signed)
        eventually(lambda: postgres.sql(waiting) == "1")
        alice.server.stop()
    assert status.result() is None
    alice.server.start()
    committed = keys_of(alice)[0]["health"]["shallow"]
    assert (
        postgres.sql("SELECT count(*) FROM pqsk_entries WHERE kind = 'session'")
        == f"{1 + committed}"
    )
    assert submit(alice.server, signed) == (400 if committed else 200)
    assert alice.sign_in()["tier"] == "shallow"


def test_it_answers_503_while_postgres_is_down_and_then_recovers(alice, postgres):
    address, signed = alice.server.address, alice.sign()
    postgres.crash()
    requests = [
        ("GET", "/healthz"),
        ("GET", "/api/session"),
        ("GET", "/api/keys"),
        ("POST", "/api/register/start", {"username": "bob"}),
        ("POST", START, {"username": "alice"}),
        ("POST", FINISH, signed),
    ]
    with ThreadPoolExecutor(len(requests)) as pool:
        for answer in pool.map(lambda request: call_as(alice, *request), requests):
            assert answer.refusal == (503, "store_unavailable")
            assert answer.headers["retry-after"]
            assert "set-cookie" not in answer.headers
    assert call(address, "GET", "/").status == 200
    assert logged(alice.server, level="ERROR", error="store_unavailable")["cause"]
    assert postgres.PASSWORD not in alice.server.output

    postgres.start()
    eventually(lambda: call(address, "GET", "/healthz").status == 200)
    assert alice.finish(signed)["tier"] == "shallow"


def test_it_answers_503_while_postgres_hangs(alice, postgres):
    with postgres.holding("LOCK TABLE pqsk_entries"):
        assert call_as(alice, "POST", START, {}).refusal == (503, "store_unavailable")
    assert alice.sign_in()["tier"] == "shallow"


def test_a_key_catches_a_restored_database_up(alice, postgres):
    dump = postgres.dump()
    # More than the 19 losses that both windows hold, but sign-ins spend no deep leaves.
    for sign_ins_undone, tier in (2, "shallow"), (21, "deep"):
        for _ in range(sign_ins_undone):
            alice.sign_in()
        alice.server.stop()
        postgres.restore(dump)
        alice.server.start()
        assert [alice.sign_in()["tier"] for _ in range(2)] == [tier, "shallow"]
    assert "clone" not in admin(postgres.url, "audit").stdout


def test_slow_clients_do_not_keep_a_user_out(pqsk_user):
    server = pqsk_user.server
    pqsk_user.register()
    allow_many_files()
    check_memory = cap_memory(server, 75 * MB)
    stalls = (
        b"",
        HEAD + b"X-Long: " + b"a" * 30_000,
        HEAD + b"Content-Length: 65536\r\n\r\n" + b" " * 65_000,
    )
    with ExitStack() as stack:
        # More than the server's 900 slots, so the user gets in only if some are dropped.
        slow = [stack.enter_context(connect(server.address)) for _ in range(960)]
        for index, connection in enumerate(slow):
            with suppress(ConnectionError):
                connection.sendall(stalls[index % len(stalls)])
        assert pqsk_user.sign_in()["tier"] == "shallow"
    check_memory()


def test_one_busy_address_does_not_shut_the_others_out(pqsk_key, pqsk_start_server):
    server = pqsk_start_server("--log-level", "warn")
    user, (host, port) = User(pqsk_key, server), server.address.split(":")
    user.register()
    allow_many_files()
    check_memory = cap_memory(server, 100 * MB)
    hoard = []

    def keep_busy():
        """A quiet connection would lose its slot anyway."""
        for connection in hoard:
            with suppress(ConnectionError):
                connection.sendall(b"HEAD /nothing HTTP/1.1\r\nHost: localhost\r\n\r\n")
        time.sleep(1)

    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        for _ in range(950):
            connection = socket.create_connection((host, port), PATIENCE, ("127.0.0.2", 0))
            hoard.append(stack.enter_context(connection))
        keep_busy()
        signed_in = pool.submit(user.sign_in)
        eventually(lambda: signed_in.done() or keep_busy())
    assert signed_in.result()["tier"] == "shallow"
    assert logged(server, level="WARN", client="127.0.0.2")["held"] > 800
    check_memory()


def test_unfinished_bodies_time_out_and_take_no_more_memory_than_their_bytes(pqsk_user):
    server = pqsk_user.server
    pqsk_user.register()
    # Kept as they came, these chunks would take 36 MB.
    check_memory = cap_memory(server, 20 * MB)
    with ExitStack() as stack:
        slow = [stack.enter_context(connect(server.address)) for _ in range(150)]
        slow[0].sendall(HEAD + b"Content-Length: 2\r\n\r\n{")
        for connection in slow[1:]:
            connection.sendall(HEAD + b"Transfer-Encoding: chunked\r\n\r\n" + b"1\r\n \r\n" * 6000)
        assert {each.recv(12, socket.MSG_WAITALL) for each in slow} == {b"HTTP/1.1 408"}
    assert pqsk_user.sign_in()["tier"] == "shallow"
    check_memory()


def test_a_flood_of_health_checks_shares_a_few_writes(alice, postgres):
    def commits():
        return int(postgres.sql("SELECT pg_snapshot_xmax(pg_current_snapshot())"))

    before = commits()
    with ExitStack() as stack:
        askers = [stack.enter_context(connect(alice.server.address)) for _ in range(200)]
        for connection in askers:
            connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert {each.recv(12, socket.MSG_WAITALL) for each in askers} == {b"HTTP/1.1 200"}
    assert 0 < commits() - before < 100


def test_a_flood_of_unfinished_ceremonies_stays_bounded(pqsk_key, pqsk_start_server):
    server = pqsk_start_server("--max-ceremonies", "100", "--log-level", "warn")
    user = User(pqsk_key, server)
    user.register()

    def begin(index):
        route = ("/api/register/start", START)[index % 2]
        return call(server.address, "POST", route, {"username": f"nobody{index}"}).status

    check_memory = cap_memory(server, 50 * MB)
    with ThreadPoolExecutor(8) as pool:
        for wave in range(4):
            assert set(pool.map(begin, range(wave * 250, wave * 250 + 250))) == {200}
            assert 0 < count_rows(server, "ceremony") <= 200
    assert count_rows(server, "account") == 1
    assert user.sign_in()["tier"] == "shallow"
    check_memory()


def test_expired_ceremonies_are_refused_and_swept(pqsk_user, pqsk_start_server):
    server = pqsk_user.server
    pqsk_user.register()
    hasty = pqsk_start_server("--database", f"sqlite:{server.database}", "--ceremony-timeout", "1s")
    start = hasty.post(START, {"username": "alice"})
    hasty.post("/api/register/start", {"username": "bob"})
    # The key of the sign-ins' tokens stays.
    eventually(lambda: count_rows(server, "ceremony") == 1)
    credential = pqsk_user.get({**start["publicKey"], "timeout": None})
    with pytest.raises(ApiError, match="unknown_ceremony"):
        pqsk_user.finish({"ceremony": start["ceremony"], "credential": credential})


def test_input_past_each_limit_is_refused_under_a_cap_on_memory(pqsk_user):
    server, address = pqsk_user.server, pqsk_user.server.address
    pqsk_user.register()
    check_memory = cap_memory(server, 20 * MB)

    assert call(address, "POST", START, b"{}".ljust(65_536)).status == 200
    assert call(address, "POST", START, b"{}".ljust(65_537)).refusal == (413, "too_large")
    assert call(address, "POST", START, b" " * 4 * MB).refusal == (413, "too_large")
    # None of these requests ever ends, so each answer shows that the server did not wait.
    for unfinished, status in (
        (HEAD + b"Content-Length: 1000000000000\r\n\r\n", b"413"),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\nffffffff\r\n" + b" " * 70_000, b"413"),
        (HEAD + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", b"400"),
        (HEAD + b"X-Long: " + b"a" * 33_000, b"431"),
        (HEAD + b"X-Many: a\r\n" * 101, b"431"),
    ):
        with connect(address) as connection:
            connection.sendall(unfinished)
            assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 " + status

    for most, one_more in ([0] * 1023, 0), ([{}] * 63, {}):
        assert call(address, "POST", START, {"later": most}).status == 200
        refused = call(address, "POST", START, {"later": [*most, one_more]})
        assert (refused.status, "at most 64 objects" in refused.text) == (400, True)
    assert call(address, "POST", START, {"later": '\\"{[,' * 2000}).status == 200

    long = "a" * 60_000
    assert call(address, "POST", START, {"username": long}).refusal == (400, "invalid_username")
    key = f"/api/keys/{keys_of(pqsk_user)[0]['id']}"
    assert call_as(pqsk_user, "PATCH", key, {"label": long}).refusal == (400, "invalid_label")
    nested = '{"ceremony": "", "credential": {"clientExtensionResults": ' + '{"a":' * 12_000
    assert call(address, "POST", FINISH, nested).refusal == (400, "bad_request")
    for bomb in b"\x81" * 40_000, b"\x9b" + b"\x7f" * 8, b"\xa1\x68authData\x5b" + b"\x7f" * 8:
        start = server.post("/api/register/start", {"username": "bob"})
        credential = pqsk_user.create(start["publicKey"])
        credential["response"]["attestationObject"] = base64.urlsafe_b64encode(bomb).decode()
        body = {"ceremony": start["ceremony"], "credential": credential}
        assert call(address, "POST", "/api/register/finish", body).refusal == (400, "malformed")
    assert pqsk_user.sign_in()["tier"] == "shallow"
    check_memory()


def test_secrets_stay_out_of_the_log_and_of_refusals(pqsk_key, pqsk_start_server):
    server = pqsk_start_server("--log-level", "debug")
    user = User(pqsk_key, server)
    start = user.post("/api/register/start", {"username": "alice"})
    # The envelope's ID holds the hint key.
    made = user.create(
        {**start["publicKey"], "pubKeyCredParams": [{"type": "public-key", "alg": -7}]}
    )
    registration = {"ceremony": start["ceremony"], "credential": made}
    user.post("/api/register/finish", registration)
    signed = user.sign()
    user.finish(signed)
    [cookie] = user.cookies
    link = admin(server, "enrol", "alice").stdout
    token = link.strip().partition("=")[2]
    user.post("/api/register/start", {"enrolment": token})

    refusals = [
        call_as(user, "POST", "/api/register/finish", registration),
        call_as(user, "POST", FINISH, signed),
        call_as(user, "POST", FINISH, {**user.sign(), "credential": signed["credential"]}),
        call_as(user, "POST", "/api/register/start", {"enrolment": token + "x"}),
        call_as(user, "DELETE", f"/api/keys/{token}?{cookie.value}"),
        call_as(user, "GET", f"/{token}"),
    ]
    assert all(answer.status >= 400 for answer in refusals)
    logged(server, route="other", status=404)
    said = server.output + "".join(answer.text for answer in refusals)
    assert "alice" in said
    response = signed["credential"]["response"]
    ceremony = signed["ceremony"].removeprefix("v1.")
    for secret in cookie.value, token, made["id"], ceremony, response["signature"]:
        # Any stretch of it, in any of the ways that bytes get printed.
        raw = base64.urlsafe_b64decode(secret + "==") if len(secret) % 4 != 1 else secret.encode()
        for at in range(0, len(raw) - 11, 12):
            part = raw[at : at + 12]
            for form in (
                base64.urlsafe_b64encode(part).decode(),
                part.hex(),
                json.dumps(list(part))[1:-1],
            ):
                assert form not in said
    stored = b"".join(path.read_bytes() for path in server.database.parent.glob("pqsk.db*"))
    assert b"alice" in stored
    assert cookie.value.encode() not in stored
    assert token.encode() not in stored
