"""The sealed audit trail, as an operator runs it and an intruder meets it."""

import json
import os
import pty
import re
import subprocess
import tempfile
from pathlib import Path
from shutil import copy

import pytest

from pqsk._binary import find_binary
from pqsk.testing import User
from serve_rig import admin, call, eventually, logged, refused_start
from support import REPOSITORY, sql


class Log:
    def __init__(self, database, folder):
        self.program, self.database, self.key = find_binary(), database, str(folder / "key")

    def audit(self, *arguments, check=True):
        return admin(self.database, "audit", *arguments, check=check)

    def init(self, *options):
        printed = self.audit("init", "--key", self.key, *options).stdout
        assert re.fullmatch(r"SHA256:[A-Za-z0-9+/]{43}\n", printed)
        self.fingerprint = printed.strip()

    def verify(self, *options):
        run = self.audit("verify", self.fingerprint, *options, check=False)
        assert run.returncode == (0 if run.stdout.splitlines()[-1:] > ["ok"] else 1)
        return run.stdout + run.stderr

    def wait_for(self, sealed):
        eventually(lambda: f"seals: {sealed}. Not yet sealed: 0." in self.verify())

    def sealer(self):
        command = [self.program, "admin", "--database", self.database, "audit", "seal"]
        return subprocess.Popen([*command, "--key", self.key], stdout=subprocess.PIPE, text=True)

    def sql(self, statement):
        return sql(self.database.removeprefix("sqlite:"), statement)


@pytest.fixture
def log(tmp_path):
    """Over a database that the first release wrote, whose events have no salt."""
    database = copy(REPOSITORY / "relying_party/tests/fixtures/format-1.sqlite", tmp_path)
    return Log(f"sqlite:{database}", tmp_path)


def lag(server):
    metrics = call(logged(server, message="serving metrics")["address"], "GET", "/metrics").text
    found = re.search(r"^pqsk_audit_lag_seconds (\d+)$", metrics, re.MULTILINE)
    return found and int(found[1])


@pytest.mark.parametrize("scheme", ["identity", "ant"])
def test_old_events_are_sealed_and_tampering_is_named(log, scheme, tmp_path):
    events = log.sql("SELECT key, value FROM pqsk_entries WHERE kind = 'event'")
    assert events
    assert not any("salt" in json.loads(value) for _, value in events)
    log.init("--scheme", scheme)
    assert Path(log.key, "sealer").stat().st_mode & 0o777 == 0o600
    forever = ["--retention", "100y"]
    report = log.verify(*forever)
    assert f"seals: {len(events)}." in report
    assert report.count("late: ") == len(events)

    export = tmp_path / "export"
    export.write_text(log.audit("export").stdout, encoding="utf-16", newline="\r\n")
    seals = tmp_path / "seals"
    seals.write_text(log.audit("export", "--seals-only").stdout)
    assert "username" not in seals.read_text()
    assert "error: the export holds seals and no events" in log.verify("--file", seals)
    assert "No event was checked" in log.verify("--file", seals, "--seals-only")
    where = f"WHERE kind = 'event' AND key = '{events[0][0]}'"
    log.sql(f"UPDATE pqsk_entries SET value = replace(value, 'username', 'userName') {where}")
    assert f"error: changed_event: event {events[0][0]}" in log.verify(*forever)
    log.sql(f"DELETE FROM pqsk_entries {where}")
    assert "error: missing_event" in log.verify(*forever)

    log.database = f"sqlite:{tmp_path / 'absent'}"
    assert "ok: " in log.verify("--file", export, *forever)
    assert "cannot open the database" in log.verify()


def test_replicas_share_one_sealer_on_postgres(postgres, pqsk_key, pqsk_start_server, tmp_path):
    log = Log(postgres.url, tmp_path)
    first = pqsk_start_server("--database", postgres.url, "--audit-sign-ins")
    log.init()
    second = pqsk_start_server("--database", postgres.url, "--audit-key", log.key)
    alice = User(pqsk_key, first)
    alice.register()
    alice.sign_in()
    User(pqsk_key, second, "bob").register()
    log.wait_for(3)
    events = map(json.loads, log.audit("alice", "--json").stdout.splitlines())
    assert [event["kind"] for event in events] == ["signed_in", "registered"]

    postgres.crash()
    postgres.start()
    eventually(lambda: call(first.address, "GET", "/healthz").status == 200)
    User(pqsk_key, first, "carol").register()
    log.wait_for(4)
    checkpoint = ["--checkpoint", tmp_path / "checkpoint"]
    assert "ok: " in log.verify(*checkpoint)
    second.stop()
    newest = "SELECT max(key) FROM pqsk_entries WHERE kind = 'seal'"
    postgres.sql(f"DELETE FROM pqsk_entries WHERE kind = 'seal' AND key = ({newest})")
    assert "error: truncated" in log.verify(*checkpoint)


def test_sign_ins_go_on_without_a_sealer(pqsk_key, pqsk_start_server, tmp_path):
    log = Log(f"sqlite:{tmp_path / 'db'}", tmp_path)
    options = ["--database", log.database, "--metrics-listen", "127.0.0.1:0"]
    server = pqsk_start_server(*options)
    assert lag(server) is None
    log.init()
    assert lag(server) == 0
    alice = User(pqsk_key, server)
    alice.register()
    eventually(lambda: lag(server))

    with log.sealer() as sealer:
        try:
            assert sealer.stdout.readline() == f"Sealing {log.fingerprint}\n"
            log.wait_for(1)
            eventually(lambda: lag(server) == 0)
            assert "in use" in log.audit("seal", "--key", log.key, check=False).stderr
        finally:
            sealer.kill()

    Path(log.key, "sealer").write_bytes(b"damaged")
    other = pqsk_start_server(*options, "--audit-key", log.key)
    assert "damaged" in logged(other, message="this server is not sealing the audit trail")["error"]
    User(pqsk_key, other, "bob").register()
    assert alice.sign_in()["tier"] == "shallow"


def test_a_user_may_have_a_commands_name(pqsk_key, pqsk_server, tmp_path):
    log = Log(f"sqlite:{pqsk_server.database}", tmp_path)
    for name in "init", "help":
        User(pqsk_key, pqsk_server, name).register()
    for words in ["--user", "init"], ["--", "init"], ["help"]:
        assert json.loads(log.audit("--json", *words).stdout)["username"] == words[-1]


def test_slips_are_refused_with_their_cause(log, tmp_path):
    def refusal(*words):
        run = log.audit(*words, check=False)
        assert run.returncode != 0
        return run.stderr

    assert "no sealed log" in refusal("export")
    assert "holds no sealing key" in refusal("seal", "--key", log.key)
    flags = "--database", log.database, "--audit-key", log.key
    assert "holds no sealing key" in refused_start(tmp_path, *flags)

    log.init()
    old = log.fingerprint
    assert "--replace" in refusal("init", "--key", log.key)
    assert "SHA256:" in refusal("verify", old[:-2])
    assert "type 6min or 6months" in refusal("verify", old, "--retention", "6m")
    checkpoint = tmp_path / "checkpoint"
    assert "ok: " in log.verify("--checkpoint", checkpoint)
    saved = checkpoint.read_bytes()
    log.init("--replace")
    assert "does not have that fingerprint" in refusal("verify", old)
    assert "another fingerprint" in log.verify("--checkpoint", checkpoint)
    assert "does not begin as" in log.verify("--file", checkpoint)
    assert checkpoint.read_bytes() == saved


def test_a_restore_ends_the_log_even_if_the_key_goes_back_too(log, tmp_path):
    log.init()
    key, archive = Path(log.key, "sealer"), tmp_path / "archive"
    old_key = key.read_bytes()
    admin(log.database, "backup", archive)
    assert "log has ended" not in admin(log.database, "restore", archive).stderr
    admin(log.database, "enrol", "bob")
    with log.sealer() as sealer:
        try:
            eventually(lambda: len(log.sql("SELECT 1 FROM pqsk_entries WHERE kind = 'seal'")) > 1)
        finally:
            sealer.kill()
    key.write_bytes(old_key)
    assert "log has ended" in admin(log.database, "restore", archive).stderr
    assert "init --replace" in log.audit("seal", "--key", log.key, check=False).stderr
    log.init("--replace")
    assert "ok: " in log.verify()


def test_verifying_needs_no_right_to_write(log):
    log.init()
    with tempfile.TemporaryDirectory() as folder, Path(log.program).open("rb") as program:
        database = Path(copy(log.database.removeprefix("sqlite:"), folder))
        database.chmod(0o444)
        for mode in 0o555, 0o777:
            Path(folder).chmod(mode)
            words = ["admin", "--database", f"sqlite:{database}", "audit", "verify"]
            # Root may write anything, and another user may be unable to reach the program by name.
            subprocess.run(
                [f"/proc/self/fd/{program.fileno()}", *words, log.fingerprint],
                user="nobody" if os.geteuid() == 0 else None,
                pass_fds=[program.fileno()],
                env={},
                check=True,
            )
            assert list(Path(folder).iterdir()) == [database]


def test_a_terminal_is_shown_progress(log):
    log.init()
    ours, theirs = pty.openpty()
    command = [log.program, "admin", "--database", log.database, "audit", "verify"]
    subprocess.run([*command, log.fingerprint], stderr=theirs, check=True)
    assert b"Verifying" in os.read(ours, 4096)
    assert "Verifying" not in log.verify()
    os.close(ours)
    os.close(theirs)
