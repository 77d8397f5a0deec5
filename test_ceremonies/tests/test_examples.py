"""The example sites, set up from the packages and outside the checkout."""

import json
import re
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from fido2.utils import websafe_decode

from model_key import REPOSITORY
from packages import copy_examples, package, run
from pqsk.testing import ApiError, Site, User
from support import kit, with_response

S, D = 4, 16  # The default suite's windows.
ROUTES = [f"/api/{what}/{step}" for what in ("register", "login") for step in ("start", "finish")]


pytestmark = pytest.mark.packaged


@pytest.fixture(scope="session", params=["express", "flask"])
def example(request, tmp_path_factory):
    """The command that starts an example, and its folder."""
    folder = copy_examples(tmp_path_factory.mktemp("checkout")) / request.param
    if request.param == "express":
        package("npm")
        run("npm", "install", cwd=folder)
        return ["node", "app.js"], folder
    package("wheel")
    run(sys.executable, "-m", "venv", ".venv", cwd=folder)
    run(".venv/bin/pip", "install", "-r", "requirements.txt", cwd=folder)
    return [folder / ".venv/bin/python", "-E", "app.py"], folder


@pytest.fixture
def pqsk_site(example, pqsk_start_app):
    command, folder = example
    site = pqsk_start_app(*command, cwd=folder)
    yield site
    assert not re.search(r"Traceback|\n +at ", site.output)


def refusal(call, *arguments, **options):
    with pytest.raises(ApiError) as caught:
        call(*arguments, **options)
    assert 400 <= caught.value.status < 500
    assert caught.value.body["message"]
    return caught.value.code


def register_with(user, algorithm):
    start = user.post("/api/register/start", {"username": user.name})
    only = {"pubKeyCredParams": [{"type": "public-key", "alg": algorithm}]}
    made = user.create(start["publicKey"] | only | {"user": {"id": "AA", "name": user.name}})
    return user.post("/api/register/finish", {"ceremony": start["ceremony"], "credential": made})


def stored_credentials(site):
    with closing(sqlite3.connect(site.database, timeout=120)) as database:
        return database.execute("SELECT * FROM credentials").fetchall()


@pytest.mark.parametrize("pqsk_browser", ["chromium"], indirect=True)
def test_chromium_signs_in_on_all_three_tiers(pqsk_site, pqsk_browser, pqsk_user):
    page = pqsk_browser.page

    def press(button):
        page.get_by_role("button", name=button).press("Enter")
        return page.locator("#message:not(:empty)").inner_text()

    page.goto(pqsk_site.origin)
    page.get_by_label("User name").fill("alice")
    assert press("Register") == "Signed in as alice."
    for losses, tier in (0, "shallow"), (S, "deep"), (S + D, "backup"), (0, "shallow"):
        assert press("Sign out") == "Signed out."
        pqsk_user.lose(losses)
        assert press("Sign in") == f"Signed in as alice, on the {tier} tier."
    assert page.evaluate("fetch('/api/session').then(r => r.json())")["username"] == "alice"

    # The browser's own answer never arrives, and is then sent eight times at once.
    held = []
    page.route("**/login/finish", lambda r: (held.append(r.request.post_data_json), r.abort()))
    assert press("Sign in").startswith("The server did not answer.")
    assert replay(pqsk_site, held[0]) == ["alice"] + ["unknown_ceremony"] * 7


@pytest.mark.parametrize("pqsk_browser", ["chromium"], indirect=True)
def test_simplewebauthns_browser_half_still_works(pqsk_site, pqsk_browser, pqsk_user):
    package("npm")  # Building it installs the peer.
    peer = REPOSITORY / "relying_party/node/node_modules/@simplewebauthn/browser"
    pqsk_browser.page.goto(pqsk_site.origin)
    pqsk_browser.page.add_script_tag(path=peer / "dist/bundle/index.umd.min.js")
    for route, call, expected in [
        ("register", "startRegistration", {"algorithm": -65601}),
        ("login", "startAuthentication", {"tier": "shallow"}),
    ]:
        start = pqsk_user.post(f"/api/{route}/start", {"username": "alice"})
        script = f"optionsJSON => SimpleWebAuthnBrowser.{call}({{ optionsJSON }})"
        answer = pqsk_browser.page.evaluate(script, start["publicKey"])
        done = pqsk_user.post(f"/api/{route}/finish", start | {"credential": answer})
        assert done == {"username": "alice", **expected}


def replay(site, signed):
    def send(_):
        try:
            return site.post("/api/login/finish", signed)["username"]
        except ApiError as error:
            return error.code

    with ThreadPoolExecutor(8) as pool:
        return sorted(pool.map(send, range(8)))


def test_ordinary_passkeys_work_and_cannot_be_replayed(pqsk_site, pqsk_key):
    for name, algorithm in ("es256", -7), ("eddsa", -8), ("ml-dsa", -48):
        user = User(pqsk_key, pqsk_site, name)
        start = user.post("/api/register/start", {"username": name})
        offered = [entry["alg"] for entry in start["publicKey"]["pubKeyCredParams"]]
        assert offered.index(-65601) < offered.index(-48) < offered.index(-7)
        assert register_with(user, algorithm) == {"username": name, "algorithm": algorithm}
        assert replay(pqsk_site, user.sign()) == [name] + ["unknown_ceremony"] * 7
        assert user.sign_in() == {"username": name, "tier": None}


def test_a_second_touch_a_crash_and_firefoxs_envelope(pqsk_site, pqsk_user):
    assert pqsk_user.register(discoverable=True, envelope=True)["algorithm"] == -65601
    assert pqsk_user.sign_in(usernameless=True) == {"username": "alice", "tier": "shallow"}
    pqsk_site.restart()
    pqsk_user.lose(S)

    with pytest.raises(ApiError) as caught:
        pqsk_user.finish(pqsk_user.sign(usernameless=True))
    again = caught.value.body
    assert (caught.value.status, again["error"]) == (409, "retry")
    assert again["message"] == "Touch your key once more to finish signing in."
    signed = {"ceremony": again["ceremony"], "credential": pqsk_user.get(again["publicKey"])}
    assert refusal(pqsk_user.finish, with_response(signed, signature=b"\0")) == "invalid_signature"

    assert pqsk_user.sign_in(usernameless=True) == {"username": "alice", "tier": "deep"}
    assert pqsk_site.get("/api/session", pqsk_user.cookies)["username"] == "alice"


def test_a_name_may_have_a_joiner(pqsk_site, pqsk_key):
    name = "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627"
    assert User(pqsk_key, pqsk_site, name).register()["username"] == name
    for invisible in "\u200d", "alice\u200d", "\u200d \u200d":
        assert refusal(User(pqsk_key, pqsk_site, invisible).register) == "invalid_username"


def test_the_wish_for_a_resident_key_is_passed_on(pqsk_user):
    for word in "required", "preferred", "discouraged":
        start = pqsk_user.post("/api/register/start", {"username": "a", "residentKey": word})
        assert start["publicKey"]["authenticatorSelection"]["residentKey"] == word
    both = {"username": "a", "residentKey": "discouraged", "discoverable": True}
    start = pqsk_user.post("/api/register/start", both)
    assert start["publicKey"]["authenticatorSelection"]["residentKey"] == "required"


def test_only_the_owner_adds_a_key(pqsk_site, pqsk_user, pqsk_start_key):
    spare = User(pqsk_start_key(), pqsk_site)

    def begin():
        start = spare.post("/api/register/start", {"username": "alice"})
        return {"ceremony": start["ceremony"], "credential": spare.create(start["publicKey"])}

    too_late = begin()
    pqsk_user.register()
    assert refusal(spare.post, "/api/register/finish", too_late) == "username_taken"
    for name in "alice", " Alice ":
        assert refusal(spare.post, "/api/register/start", {"username": name}) == "username_taken"

    spare.cookies = pqsk_user.cookies
    signed_out_since = begin()
    spare.post("/api/logout", {})
    assert refusal(spare.post, "/api/register/finish", signed_out_since) == "not_signed_in"
    assert refusal(spare.post, "/api/register/start", {"addKey": True}) == "not_signed_in"
    pqsk_user.sign_in()
    start = spare.post("/api/register/start", {"addKey": True})
    assert start["publicKey"]["user"]["name"] == "alice"
    spare.register()
    assert spare.sign_in()["username"] == pqsk_user.sign_in()["username"] == "alice"


def test_bad_input_is_refused_and_changes_nothing(pqsk_site, pqsk_user, pqsk_key):
    pqsk_user.register(discoverable=True)
    bob = User(pqsk_key, pqsk_site, "bob")
    bobs_handle = bob.post("/api/register/start", {"username": "bob"})["publicKey"]["user"]["id"]
    before = stored_credentials(pqsk_site)

    bodies = [b"{", b"null", b"7", b"\xff\xfe", b"[" * 10_000, {"username": "x" * 200_000}]
    bodies += [{"username": name, "ceremony": name} for name in (7, ["a"], " ", "a\0", "\ud800")]
    for route in ROUTES:
        for body in bodies:
            assert refusal(pqsk_user.post, route, body), (route, body)

    def client_data(signed, **changes):
        fields = json.loads(websafe_decode(signed["credential"]["response"]["clientDataJSON"]))
        return with_response(signed, clientDataJSON=json.dumps(fields | changes).encode())

    def credential(signed, **changes):
        return signed | {"credential": signed["credential"] | changes}

    for codes, mangle in [
        ("malformed", lambda s: s | {"credential": None}),
        ("malformed", lambda s: credential(s, id=1 << 40, rawId=1 << 40)),
        ("malformed", lambda s: credential(s, response={})),
        ("malformed", lambda s: with_response(s, clientDataJSON=b"{")),
        ("malformed", lambda s: with_response(s, authenticatorData=b"short")),
        ("malformed", lambda s: client_data(s, origin=7)),
        ("wrong_type", lambda s: client_data(s, type="webauthn.create")),
        ("wrong_challenge", lambda s: client_data(s, challenge="AAAA")),
        ("wrong_origin", lambda s: client_data(s, origin="http://localhost:1")),
        ("cross_origin", lambda s: client_data(s, crossOrigin=True)),
        ("wrong_rp_id", lambda s: with_response(s, authenticatorData=bytes(32) + b"\1\0\0\0\0")),
        ("unknown_credential", lambda s: credential(s, id="AAAA", rawId="AAAA")),
        (
            "unknown_credential wrong_user_handle",
            lambda s: with_response(s, userHandle=websafe_decode(bobs_handle)),
        ),
    ]:
        assert refusal(pqsk_user.finish, mangle(pqsk_user.sign())) in codes.split()
    assert refusal(pqsk_user.post, "/api/register/finish", pqsk_user.sign()) == "unknown_ceremony"

    assert stored_credentials(pqsk_site) == before
    assert pqsk_user.sign_in()["username"] == "alice"


@pytest.mark.parametrize("algorithm", [-65601, -7])
def test_wrong_flags_are_refused(pqsk_site, pqsk_user, pqsk_key, algorithm):
    def step_up():
        body = {"username": "alice", "userVerification": "required"}
        start = pqsk_user.post("/api/login/start", body)
        answer = pqsk_user.get(start["publicKey"] | {"userVerification": "discouraged"})
        return pqsk_user.finish({"ceremony": start["ceremony"], "credential": answer})

    wrong = [({"up": False}, "user_not_present"), ({"bs": True}, "backup_flags")]
    for flags, code in wrong:
        pqsk_key.force_flags(**flags)
        assert refusal(register_with, pqsk_user, algorithm) == code
    pqsk_key.force_flags()
    register_with(pqsk_user, algorithm)
    assert refusal(step_up) == "user_not_verified"
    for flags, code in wrong:
        pqsk_key.force_flags(**flags)
        assert refusal(pqsk_user.sign_in) == code

    # The signature covers the forced flags, so nothing but the flags caused those refusals.
    pqsk_key.force_flags(uv=True, be=True, bs=True)
    assert step_up()["username"] == "alice"


def test_the_kit_tries_a_running_site(pqsk_site):
    tried = kit("try", f"{pqsk_site.origin}/")
    assert tried.stdout.splitlines()[1:] == [
        "signed in on the shallow tier, after 0 lost answers",
        f"signed in on the deep tier, after {S} lost answers",
        f"signed in on the backup tier, after {S + D} lost answers",
    ]
    assert kit("try", f"{pqsk_site.origin}/elsewhere").returncode == 1
    assert "localhost" in kit("try", pqsk_site.origin.replace("localhost", "127.0.0.1")).stderr
    pqsk_site.stop()
    assert "cannot reach" in kit("try", pqsk_site.origin).stderr


def test_a_sites_origin_is_written_as_browsers_do():
    assert Site(" HTTPS://Example.com:443/auth/ ").origin == "https://example.com"
    with pytest.raises(ValueError, match="such as http://localhost:3000"):
        Site("localhost:3000")
