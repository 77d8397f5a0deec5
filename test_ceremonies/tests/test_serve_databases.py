"""Databases as operators really have them: tuned, full, damaged, saved and restored."""

import json
import os
import resource
import shutil
import signal
import sqlite3
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

from pqsk.testing import ApiError, User
from serve_rig import (
    PATIENCE,
    admin,
    call,
    call_as,
    enrolment_link,
    eventually,
    keys_of,
    logged,
    ready,
    refused_start,
    register_as,
    running,
    serving,
)
from support import REPOSITORY, sql

START, FINISH = "/api/login/start", "/api/login/finish"


def names(database):
    lines = admin(database, "list", "--json").stdout.splitlines()
    return [json.loads(line)["username"] for line in lines]


def test_a_crash_of_a_hasty_postgres_undoes_no_sign_in(postgres, pqsk_key, pqsk_start_server):
    postgres.configure(synchronous_commit="off", wal_writer_delay="10s")
    alice = User(pqsk_key, pqsk_start_server("--database", postgres.url))
    alice.register()
    signed = alice.sign()
    postgres.sql("CHECKPOINT")
    alice.finish(signed)
    postgres.crash()
    postgres.start()
    alice.server.restart()
    assert call(alice.server.address, "POST", FINISH, signed).refusal == (400, "unknown_ceremony")
    # The tests' cluster runs without it, which no client can change.
    assert logged(alice.server, level="WARN", setting="fsync")


def test_a_serializable_default_turns_no_race_into_an_error(postgres, pqsk_key, pqsk_start_server):
    postgres.configure(default_transaction_isolation="serializable")
    alice = User(pqsk_key, pqsk_start_server("--database", postgres.url))
    alice.register()
    # One replica would queue the two.
    other = pqsk_start_server("--database", postgres.url, "--origin", alice.server.origin)
    replicas, signed = [alice.server, other], alice.sign()
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    with ThreadPoolExecutor() as pool:
        with postgres.holding("SELECT 1 FROM pqsk_entries WHERE kind = 'account' FOR UPDATE"):
            answers = [pool.submit(call, it.address, "POST", FINISH, signed) for it in replicas]
            eventually(lambda: postgres.sql(waiting) == "2")
        assert sorted(answer.result().status for answer in answers) == [200, 400]


def test_tls_in_the_url_is_honoured_or_stops_the_start(postgres, pqsk_start_server):
    def refusal(url):
        return admin(url, "list", check=False).stderr

    url = postgres.url.replace("127.0.0.1", "localhost")
    pqsk_start_server("--database", url).stop()
    for query in "ssl=true", "requiressl=1", "sslmode=require":
        assert "does not support TLS" in refusal(f"{url}?{query}")
    assert "sslmdoe" in refusal(f"{url}?sslmdoe=require")

    right, wrong = postgres.certify("server"), postgres.certify("other")
    postgres.configure(ssl="on")
    for mode in "require", "verify-ca", "verify-full":
        assert refusal(f"{url}?sslmode={mode}&sslrootcert={right}") == ""
        assert "certificate" in refusal(f"{url}?sslmode={mode}&sslrootcert={wrong}")
    pqsk_start_server("--database", f"{url}?ssl=true&application_name=ours")
    encrypted = "SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)"
    assert postgres.sql(f"{encrypted} WHERE application_name = 'ours'") == "t"


def test_a_read_only_postgres_is_not_healthy(postgres, pqsk_start_server):
    address = pqsk_start_server("--database", postgres.url).address
    for read_only, status in ("on", 503), ("off", 200):
        postgres.sql(f"ALTER SYSTEM SET default_transaction_read_only = {read_only}")
        postgres.sql("SELECT pg_reload_conf()")
        eventually(lambda status=status: call(address, "GET", "/healthz").status == status)
        assert call(address, "POST", "/api/register/start", {"username": "a"}).status == status


def test_a_full_sqlite_is_not_healthy(pqsk_bin, tmp_path):
    # A write past the limit on a file's size then fails, as on a full disk.
    script = 'trap "" XFSZ; exec "$0" serve --listen 127.0.0.1:0 --log-level off'
    with running(["bash", "-c", script, pqsk_bin], tmp_path) as process:
        address, _ = ready(process)
        room = (tmp_path / "pqsk.db-wal").stat().st_size + 200_000
        _, hard = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, hard))
        assert call(address, "GET", "/healthz").status == 200
        begin = ("POST", "/api/register/start", {"username": "a"})
        eventually(lambda: call(address, *begin).status == 503)
        assert call(address, "GET", "/healthz").refusal == (503, "store_unavailable")
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (hard, hard))
        assert (call(address, "GET", "/healthz").status, call(address, *begin).status) == (200, 200)


def test_a_damaged_database_is_not_replaced_under_a_running_server(pqsk_server, tmp_path):
    admin(pqsk_server, "backup", tmp_path / "archive")
    for file in pqsk_server.database, pqsk_server.database.with_name("pqsk.db-wal"):
        file.write_bytes(b"\xff" * file.stat().st_size)
    refused = admin(pqsk_server, "restore", tmp_path / "archive", check=False)
    assert refused.returncode == 1
    assert "stop that first" in refused.stderr
    assert not list(pqsk_server.database.parent.glob("pqsk.db.damaged-*"))


def test_a_server_serves_nothing_from_a_database_that_was_replaced(pqsk_user, tmp_path):
    alice, server = pqsk_user, pqsk_user.server
    alice.register()
    admin(server, "backup", tmp_path / "archive")
    assert call_as(alice, "GET", "/api/session").json["username"] == "alice"
    for file in server.database.parent.glob("pqsk.db*"):
        file.unlink()
    admin(server, "restore", tmp_path / "archive")
    for route in "/api/session", "/healthz":
        assert call_as(alice, "GET", route).status == 503
    eventually(lambda: "put it back" in server.output)
    server.restart()
    assert call_as(alice, "GET", "/api/session").json["username"] is None
    alice.sign_in()


@pytest.mark.parametrize("name", ["link.db", "real.db", "real.db-wal", "real.db-shm"])
def test_a_server_waits_for_a_file_that_was_moved(pqsk_start_server, tmp_path, name):
    (tmp_path / "link.db").symlink_to("between")
    (tmp_path / "between").symlink_to("real.db")
    server = pqsk_start_server("--database", f"sqlite:{tmp_path}/link.db")
    assert stat.S_IMODE((tmp_path / "real.db").stat().st_mode) == 0o600
    moved = (tmp_path / name).rename(tmp_path / "moved")
    eventually(lambda: call(server.address, "GET", "/healthz").status == 503)
    moved.rename(tmp_path / name)
    eventually(lambda: call(server.address, "GET", "/healthz").status == 200)


@pytest.mark.parametrize("pattern", ["pqsk.db-wal", "pqsk.db-shm", "pqsk.db-*"])
def test_no_command_writes_past_a_server_whose_log_was_deleted(tmp_path, pattern):
    url, archive = f"sqlite:{tmp_path}/pqsk.db", tmp_path / "archive"
    commands = [(url, "delete", "alice"), (url, "restore", archive)]
    commands += [(url + mode, "backup", tmp_path / "second") for mode in ("", "?mode=ro")]
    with serving(tmp_path) as process:
        address, _ = ready(process)
        admin(url, "backup", archive)
        admin(url, "enrol", "--new", "alice")
        for file in tmp_path.glob(pattern):
            file.unlink()
        with ThreadPoolExecutor() as pool:
            for refused in pool.map(lambda words: admin(*words, check=False), commands):
                assert (refused.returncode, "file is missing" in refused.stderr) == (1, True)
        assert call(address, "GET", "/healthz").status == 503
        process.terminate()
        assert "start it again" in process.communicate(timeout=PATIENCE)[1]
    assert names(url) == ["alice"]


def test_a_server_that_is_not_the_last_to_stop_saves_a_deleted_log(tmp_path):
    url = f"sqlite:{tmp_path}/pqsk.db"
    with serving(tmp_path) as first, serving(tmp_path) as second:
        ready(first), ready(second)
        sql(tmp_path / "pqsk.db", "CREATE TABLE written (since)")
        for file in tmp_path.glob("pqsk.db-*"):
            file.unlink()
        for process, stop in (first, signal.SIGTERM), (second, signal.SIGKILL):
            process.send_signal(stop)
            process.communicate(timeout=PATIENCE)
    assert sql(tmp_path / "pqsk.db", "SELECT * FROM written") == []
    assert names(url) == []


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_stop_saves_all_of_a_deleted_log_or_none(tmp_path, is_killed):
    url = f"sqlite:{tmp_path}/pqsk.db"
    with serving(tmp_path) as process:
        ready(process)
        for name in range(20):
            admin(url, "enrol", "--new", f"user{name}")
        before = (tmp_path / "pqsk.db").read_bytes()
        with closing(sqlite3.connect(f"file:{tmp_path}/pqsk.db?mode=ro", uri=True)) as reader:
            reader.executescript("BEGIN; SELECT * FROM pqsk_entries")
            # These rewrite some of the reader's pages, and leave others.
            for name in range(20, 24):
                admin(url, "enrol", "--new", f"user{name}")
            (tmp_path / "pqsk.db-wal").unlink()
            process.terminate()
            # The reader outlasts the five seconds that the server gives a close.
            with suppress(subprocess.TimeoutExpired):
                process.wait(6)
            if is_killed:
                process.kill()
                process.wait()
        process.communicate(timeout=PATIENCE)
    if is_killed:
        assert (tmp_path / "pqsk.db").read_bytes() == before
    else:
        assert len(names(url)) == 24


def test_a_stop_leaves_a_whole_file_though_a_reader_has_it_open(tmp_path):
    file = tmp_path / "pqsk.db"
    with serving(tmp_path) as process:
        ready(process)
        with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as reader:
            reader.execute("SELECT * FROM pqsk_entries").fetchall()
            admin(f"sqlite:{file}", "enrol", "--new", "alice")
            process.terminate()
            process.communicate(timeout=PATIENCE)
    assert names(f"sqlite:{file.rename(tmp_path / 'moved')}") == ["alice"]


@pytest.mark.parametrize("name", ["copy", "link"])
def test_a_copy_is_restored_with_its_log(pqsk_user, tmp_path, name):
    server, url = pqsk_user.server, f"sqlite:{tmp_path}/restored.db"
    admin(server, "list")  # It folds the log in, so that the file alone is a sound, older store.
    pqsk_user.register()
    server.stop()
    for suffix in "", "-wal":
        shutil.copy(f"{server.database}{suffix}", tmp_path / f"copy{suffix}")
    (tmp_path / "link").symlink_to("copy")
    admin(url, "restore", tmp_path / name)
    assert names(url) == ["alice"]


def test_a_log_outlasts_a_start_without_its_file(pqsk_user, tmp_path):
    alice, server = pqsk_user, pqsk_user.server
    alice.register()
    server.stop()
    moved = server.database.rename(tmp_path / "moved")
    assert "holds its last commits" in refused_start(server.database.parent)
    moved.rename(server.database)
    server.start()
    alice.sign_in()


@pytest.mark.parametrize("accident", ["crash", "copied back", "overwritten", "deleted"])
def test_restoring_sqlite_after_an_accident(pqsk_user, tmp_path, accident):
    alice, server, archive = pqsk_user, pqsk_user.server, tmp_path / "what? 100%.db"
    alice.register()
    link = admin(server, "enrol", "alice").stdout
    begun = alice.post("/api/register/start", {"username": "carol"})
    admin(server, "backup", archive)
    assert [(file, stat.S_IMODE(file.stat().st_mode)) for file in tmp_path.iterdir()] == [
        (archive, 0o600)
    ]
    saved = archive.read_bytes()
    for index in range(5):
        User(alice.key, server, f"later{index}").register()
    server.stop()

    assert server.database.with_name("pqsk.db-wal").stat().st_size > 0
    if accident == "copied back":
        shutil.copy(archive, server.database)
        assert "pqsk admin restore" in admin(server, "list", check=False).stderr
    elif accident == "overwritten":
        server.database.write_bytes(b"\xff" * 100_000)
        server.database.with_name("pqsk.db-wal").write_bytes(b"\xff" * 100_000)
    elif accident == "deleted":
        server.database.unlink()
        owner = os.geteuid() or 4321
        os.chown(server.database.with_name("pqsk.db-wal"), owner, -1)
    admin(server, "restore", archive)
    assert sql(server, "PRAGMA integrity_check") == [("ok",)]
    assert (names(server), archive.read_bytes()) == (["alice"], saved)
    if accident == "overwritten":
        assert list(server.database.parent.glob("pqsk.db.damaged-*"))
    elif accident == "deleted":
        assert list(server.database.parent.glob("pqsk.db.damaged-*-wal"))
        assert server.database.stat().st_uid == owner

    server.start()
    assert call_as(alice, "GET", "/api/keys").status == 401
    with pytest.raises(ApiError, match="invalid_enrolment"):
        alice.post("/api/register/start", {"enrolment": link})
    body = {"ceremony": begun["ceremony"], "credential": alice.create(begun["publicKey"])}
    with pytest.raises(ApiError, match="unknown_ceremony"):
        alice.post("/api/register/finish", body)
    assert alice.sign_in()["tier"] == "shallow"


def test_an_archive_moves_between_the_databases(postgres, pqsk_user, pqsk_start_server, tmp_path):
    server = pqsk_user.server
    pqsk_user.register()
    admin(server, "backup", tmp_path / "there")
    admin(postgres.url, "restore", tmp_path / "there")
    moved = User(pqsk_user.key, pqsk_start_server("--database", postgres.url))
    assert moved.sign_in()["tier"] == "shallow"
    User(pqsk_user.key, moved.server, "bob").register()

    admin(postgres.url, "backup", tmp_path / "back")
    admin(server, "restore", tmp_path / "back")
    assert User(pqsk_user.key, server, "bob").sign_in()["tier"] == "shallow"
    assert admin(server, "audit").stdout == admin(postgres.url, "audit").stdout


def test_a_restore_of_postgres_keeps_a_revocation(postgres, pqsk_key, pqsk_start_server, tmp_path):
    alice = User(pqsk_key, pqsk_start_server("--database", postgres.url))
    alice.register()
    admin(postgres.url, "backup", tmp_path / "archive")
    admin(postgres.url, "revoke", keys_of(alice)[0]["id"])
    restored = admin(postgres.url, "restore", tmp_path / "archive")
    assert (restored.stdout.endswith("still hold: 1.\n"), restored.stderr) == (True, "")
    assert json.loads(admin(postgres.url, "list", "--json").stdout)["credentials"] == []


def test_a_restore_keeps_swapped_names_and_a_pin_set_since(pqsk_user, tmp_path):
    server, key = pqsk_user.server, pqsk_user.key
    pqsk_user.register()
    enrolment_link(server, "--new", "bob")
    admin(server, "backup", tmp_path / "archive")
    key.set_pin("1234")
    pqsk_user.sign_in()
    for old, new in ("alice", "x"), ("bob", "alice"), ("x", "bob"):
        admin(server, "account", old, "--rename", new, "--reuse-name")
    admin(server, "restore", tmp_path / "archive")

    assert names(server) == ["alice", "bob"]
    bob = User(key, server, "bob")
    start = bob.post(START, {"username": "bob"})
    unverified = bob.get(start["publicKey"] | {"userVerification": "discouraged"})
    with pytest.raises(ApiError, match="retry"):
        bob.finish({"ceremony": start["ceremony"], "credential": unverified})
    assert bob.sign_in()["username"] == "bob"


def test_the_removals_and_drafts_of_format_3_are_read(pqsk_start_server, tmp_path):
    """The later fixture is the earlier after two removals and a try at a name. Never remake it."""
    fixtures, path = REPOSITORY / "relying_party/tests/fixtures", tmp_path / "db"
    database = f"sqlite:{path}"
    shutil.copy(fixtures / "format-3-later.sqlite", path)
    sql(path, "UPDATE pqsk_entries SET expires = 1 << 62 WHERE kind = 'draft'")
    start = pqsk_start_server("--database", database).post(
        "/api/register/start", {"username": "new"}
    )
    assert start["publicKey"]["user"]["id"].endswith("S-OKPsV9uqsYLMK30jCOWdtwH7HCvnBbt0Nog")

    # Only the removals are left to show what went.
    sql(path, "DELETE FROM pqsk_entries WHERE kind IN ('event', 'retired')")
    admin(database, "restore", fixtures / "format-3.sqlite")
    accounts = map(json.loads, admin(database, "list", "--json").stdout.splitlines())
    assert {it["username"]: len(it["credentials"]) for it in accounts} == {"bob": 1, "Zoë": 1}


@pytest.fixture
def large(tmp_path):
    """A database of 100,000 events, with nothing beside it."""
    path = tmp_path / "db"
    shutil.copy(REPOSITORY / "relying_party/tests/fixtures/format-1.sqlite", path)
    admin(f"sqlite:{path}", "list")
    sql(
        path,
        """WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
        INSERT INTO pqsk_entries SELECT 'event', printf('%024x', i), 1, NULL, json_object(
        'id', '', 'at', i, 'kind', 'signed_in', 'username', 'a', 'detail', hex(zeroblob(200)))
        FROM n""",
    )
    return path


def test_a_backup_is_whole_or_leaves_no_file(pqsk_bin, large):
    folder, size = large.parent, large.stat().st_size
    command = [pqsk_bin, "admin", "--database", f"sqlite:{large}", "backup", folder / "archive"]
    for number in signal.SIGTERM, signal.SIGINT:
        with running(command, folder) as process:
            eventually(lambda: list(folder.glob("*.partial")))
            process.send_signal(number)
            assert process.wait(PATIENCE) == 1
    cramped = subprocess.run(["prlimit", "--fsize=100000", *command], capture_output=True)
    assert (cramped.returncode, cramped.stdout) == (1, b"")
    assert [file.name for file in folder.iterdir() if not file.name.startswith("db")] == []

    subprocess.run(["prlimit", f"--fsize={size * 11 // 10}", *command], check=True)
    assert sql(folder / "archive", "SELECT count(*) > 100000 FROM pqsk_entries") == [(1,)]


def test_a_long_audit_trail_is_listed_in_little_memory(pqsk_bin, large):
    command = [pqsk_bin, "admin", "--database", f"sqlite:{large}", "audit", "--json"]
    with running([*command, "--limit", "99500"], large.parent) as process:
        times = [json.loads(process.stdout.readline())["at"] for _ in range(99_000)]
        with Path(f"/proc/{process.pid}/status").open() as status:
            [kilobytes] = (int(line.split()[1]) for line in status if line.startswith("RssAnon"))
        times += [json.loads(line)["at"] for line in process.stdout]
    assert times == list(range(1, 99_501))
    assert kilobytes * 1024 < large.stat().st_size / 2


def test_a_copy_from_the_first_release_is_restored_and_migrated(pqsk_server):
    copy = REPOSITORY / "relying_party/tests/fixtures/format-1.sqlite"
    admin(pqsk_server, "restore", copy)
    assert sql(pqsk_server, "SELECT count(*) FROM pqsk_entries WHERE kind = 'user_id'") == [(2,)]
    assert len(admin(pqsk_server, "audit", "zoë").stdout.splitlines()) == 3


def test_a_bad_archive_changes_nothing(pqsk_user, tmp_path):
    path = pqsk_user.server.database
    pqsk_user.register()
    admin(f"sqlite:{path}", "backup", tmp_path / "good")
    good = (tmp_path / "good").read_bytes()
    files = {"empty": b"", "text": b"hello\n" * 999, "cut": good[:-4096], "newer": good}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    sql(
        tmp_path / "newer",
        """UPDATE pqsk_entries SET value = '{"version":99}' WHERE kind = 'format'""",
    )
    sql(tmp_path / "foreign", "CREATE TABLE other (a)")

    for command, file, cause in (
        *(("restore", name, "not an archive") for name in ("empty", "text", "cut", "foreign")),
        ("restore", "newer", "upgrade pqsk"),
        ("restore", "absent", "No such file"),
        ("restore", path, "the database itself"),
        ("backup", "text", "it exists"),
        ("backup", "absent/archive", "No such file"),
    ):
        result = admin(f"sqlite:{path}", command, tmp_path / file, check=False)
        assert (result.returncode, cause in result.stderr) == (1, True), result.stderr
    assert (tmp_path / "text").read_bytes() == files["text"]
    assert call_as(pqsk_user, "GET", "/api/keys").status == 200


@pytest.mark.parametrize(
    "damage", ["substr(value, 1, 99)", "x'fffe'", """replace(value, '"key":"', '"key":"AAAA')"""]
)
def test_one_damaged_account_is_named_and_can_be_deleted(pqsk_user, damage):
    server = pqsk_user.server
    alice, bob, carol = (User(pqsk_user.key, server, name) for name in ("alice", "Bob", "carol"))
    for user in alice, bob, carol:
        user.register()
    sql(server, f"UPDATE pqsk_entries SET value = {damage} WHERE key = 'bob'")

    listed = admin(server, "list")
    assert [row.split()[2] for row in listed.stdout.splitlines()[1:]] == [
        "active",
        "damaged",
        "active",
    ]
    assert '"bob" is damaged' in listed.stderr
    assert "damaged account" in admin(server, "list", "bob", check=False).stderr
    answer = call(server.address, "POST", START, {"username": "bob"})
    assert answer.refusal == (500, "store_damaged")
    assert "damaged" in answer.json["message"]

    admin(server, "delete", "BOB")
    assert sql(server, "SELECT kind FROM pqsk_entries WHERE value = ?", '{"account":"bob"}') == []
    assert call_as(bob, "GET", "/api/keys").status == 401
    with pytest.raises(ApiError, match="name_retired"):
        bob.register()
    link = admin(server, "enrol", "--new", "Bob", "--reuse-name").stdout
    assert register_as(bob, enrolment=link.strip())["username"] == "Bob"
