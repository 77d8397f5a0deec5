"""`pqsk serve --ticket-issuer` and `pqsk admin revoke-key`, with python-fido2 and browsers."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import pytest

from pqsk.testing import ApiError, User
from serve_rig import admin, half_register, logged
from support import sql
from ticket_rig import key_file, read_issuer

UNTRUSTED, SPENT = (403, "untrusted_attestation"), (403, "ticket_spent")


@pytest.fixture
def issued(operator):
    return operator.init()


@pytest.fixture
def pqsk_server(pqsk_start_server, issued):
    return pqsk_start_server("--ticket-issuer", str(issued / "issuer"))


def outcome(action, *arguments):
    try:
        action(*arguments)
    except ApiError as error:
        return error.status, error.code
    return 200, None


def test_in_a_browser_only_an_issued_key_registers(
    visitor, operator, issued, pqsk_key, pqsk_start_key, pqsk_server
):
    def attempt(key, username, has_ticket=True):
        visitor.browser.plug_in(key.socket)
        visitor.open(pqsk_server.origin)
        visitor.start_registration(username)
        # Firefox asks for consent only when there is an attestation to show.
        if visitor.browser.name == "firefox" and has_ticket:
            visitor.browser.press("Allow")
        return visitor.notice()

    other = pqsk_start_key()
    assert "accepts only certain" in attempt(other, "bare", has_ticket=False)
    operator.provision(other, operator.init("elsewhere", "example.org"), 0)
    assert "accepts only certain" in attempt(other, "foreign", has_ticket=False)
    assert operator.left(other) == [8]

    operator.provision(pqsk_key, issued, 1)
    assert attempt(pqsk_key, "alice") == "Your key is registered."
    (key,) = visitor.keys()
    assert (key["algorithm"], key["attested"], operator.left(pqsk_key)) == ("sdmss-128", True, [7])
    visitor.sign_out()
    assert visitor.sign_in("alice") == "Signed in on the shallow tier."
    visitor.sign_out()

    operator.provision(other, issued, 1)  # The same file, so its first ticket is Alice's again.
    assert "already used" in attempt(other, "replay")
    admin(pqsk_server, "revoke-key", issued / "issuer", 1)
    assert "revoked" in attempt(pqsk_key, "revoked")
    assert pqsk_server.credentials() == []


def test_revoking_a_key_ends_what_it_admitted_and_nothing_else(
    operator, issued, pqsk_start_key, pqsk_server
):
    lost, kept = pqsk_start_key(), pqsk_start_key()
    operator.provision(lost, issued, 2)
    operator.provision(kept, issued, 3)
    alice, bob, carol = (
        User(key, pqsk_server, name)
        for key, name in [(lost, "alice"), (lost, "bob"), (kept, "carol")]
    )
    for user in alice, bob, carol:
        user.register()
    trail = admin(pqsk_server, "audit", "carol").stdout
    assert f"key number 3 of issuer {read_issuer(issued).id.hex()}" in trail

    revoke = partial(admin, pqsk_server, "revoke-key", issued / "issuer")
    printed = revoke("002").stdout
    assert [name in printed for name in ("alice", "bob", "carol")] == [True, True, False]
    assert "no credential" in revoke(2).stdout
    assert "key numbers 0 to 3" in revoke(4, check=False).stderr
    assert outcome(pqsk_server.get, "/api/keys", alice.cookies)[0] == 401
    assert outcome(User(lost, pqsk_server, "dave").register) == SPENT
    assert logged(pqsk_server, event="ticket_refused", username="dave")["level"] == "WARN"
    assert carol.sign_in()["username"] == "carol"
    assert len(pqsk_server.credentials()) == 1


def test_a_ticket_stays_spent_when_its_account_is_gone(
    operator, issued, pqsk_start_key, pqsk_server
):
    users = [User(pqsk_start_key(), pqsk_server, name) for name in ("alice", "bob")]
    for user in users:
        operator.provision(user.key, issued, 0)
    users[0].register()
    admin(pqsk_server, "delete", "alice")
    pqsk_server.restart()
    assert outcome(users[1].register) == SPENT
    assert sql(pqsk_server, "SELECT expires FROM pqsk_entries WHERE kind = 'ticket'") == [(None,)]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_two_replicas_that_race_on_a_ticket_admit_one(
    kind, request, operator, issued, pqsk_start_key, pqsk_start_server
):
    url = f"sqlite:{operator.folder}/shared.db"
    if kind == "postgres":
        url = request.getfixturevalue("postgres").url
    replicas = [
        pqsk_start_server("--database", url, "--ticket-issuer", str(issued / "issuer"))
        for _ in range(2)
    ]
    twins, together = [pqsk_start_key() for _ in replicas], Barrier(2)
    for key in twins:
        operator.provision(key, issued, 0)

    def register(user):
        body = half_register(user)
        together.wait(120)
        return outcome(user.post, "/api/register/finish", body)

    with ThreadPoolExecutor(2) as pool:
        for ticket in range(8):
            users = [User(twins[i], replicas[i], f"user-{ticket}-{i}") for i in range(2)]
            assert sorted(pool.map(register, users)) == [(200, None), SPENT]


def test_several_issuers_and_the_bilinear_scheme(
    operator, issued, pqsk_start_key, pqsk_start_server
):
    bilinear = operator.init("bilinear", "localhost", "--scheme", "bilinear")
    flags = "--ticket-issuer", str(issued / "issuer"), "--ticket-issuer", str(bilinear / "issuer")
    server, key = pqsk_start_server(*flags), pqsk_start_key()
    assert "not post-quantum" in logged(server, message="policy in force")["ticket_issuers"]
    assert "not post-quantum" in operator.provision(key, bilinear, 0)
    assert "not post-quantum" in operator.ok("key", "info", "--socket", key.socket)
    User(key, server, "alice").register()
    operator.provision(key, issued, 0, "--replace")
    User(key, server, "bob").register(envelope=True)
    operator.provision(key, operator.init("unknown"), 0, "--replace")
    assert outcome(User(key, server, "carol").register) == UNTRUSTED


def test_the_server_does_not_start_with_an_unusable_issuer(operator, issued):
    serve = "serve", "--listen", "127.0.0.1:0", "--ticket-issuer"
    bilinear = operator.init("bilinear", "localhost", "--scheme", "bilinear") / "issuer"
    assert "not post-quantum" in operator.fails(*serve, bilinear, "--post-quantum", "required")
    assert "another site" in operator.fails(
        *serve, operator.init("foreign", "example.org") / "issuer"
    )
    assert "secret tickets" in operator.fails(*serve, key_file(issued, 0))
    (issued / "short").write_bytes((issued / "issuer").read_bytes()[:-1])
    assert "short is damaged" in operator.fails(*serve, issued / "short")
    assert "cannot read missing" in operator.fails(*serve, "missing")
