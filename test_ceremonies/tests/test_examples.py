"""The Express example, and so `pqsk/express`, set up from the package and outside the checkout."""

import re

import pytest
from fido2.utils import websafe_decode

from packages import package
from page_rig import PIN, D, S, chromium_only
from pqsk.testing import ApiError, Site, User
from support import REPOSITORY, kit, refusal, sql, with_response

pytestmark = pytest.mark.packaged


@pytest.fixture
def pqsk_key(pqsk_key):
    pqsk_key.set_pin(PIN)
    return pqsk_key


@pytest.fixture
def pqsk_site(express_example, pqsk_start_app):
    site = pqsk_start_app("node", "app.js", cwd=express_example)
    yield site
    assert not re.search(r"Traceback|\n +at ", site.output)


@chromium_only
def test_chromium_signs_in_on_all_three_tiers(pqsk_site, newcomer, pqsk_user, pqsk_start_key):
    browser, page = newcomer.browser, newcomer.page

    def press(button):
        # Enter in the field signs in.
        named = page.get_by_role("button", name=button)
        (page.get_by_label("User name") if button == "Sign in" else named).press("Enter")
        if button != "Sign out":
            browser.enter_pin(PIN)
        return page.locator("#message:not(:empty)").inner_text()

    page.goto(pqsk_site.origin)
    page.get_by_label("User name").fill("alice")
    assert press("Create account") == "Your account is ready."
    for losses, tier in (0, "shallow"), (S, "deep"), (S + D, "backup"):
        assert press("Sign out") == "Signed out."
        pqsk_user.lose(losses)
        assert press("Sign in") == f"Signed in on the {tier} tier."

    page.reload()
    page.get_by_text("You are alice.").wait_for()
    spare = pqsk_start_key()
    spare.set_pin(PIN)
    browser.plug_in(spare.socket)
    assert press("Add a key") == "The key was added."
    assert User(spare, pqsk_site).sign_in()["username"] == "alice"


@chromium_only
def test_simplewebauthns_browser_half_still_works(pqsk_site, newcomer, pqsk_user):
    browser, page = newcomer.browser, newcomer.page
    package("npm")  # Building it installs the peer.
    peer = REPOSITORY / "relying_party/node/node_modules/@simplewebauthn/browser"
    page.goto(pqsk_site.origin)
    page.add_script_tag(path=peer / "dist/bundle/index.umd.min.js")
    for route, call, expected in [
        ("register", "startRegistration", {"algorithm": -65601}),
        ("login", "startAuthentication", {"tier": "shallow"}),
    ]:
        start = pqsk_user.post(f"/api/{route}/start", {"username": "alice"})
        script = f"o => {{ answer = SimpleWebAuthnBrowser.{call}({{ optionsJSON: o }}) }}"
        page.evaluate(script, start["publicKey"])
        browser.enter_pin(PIN)
        answer = page.evaluate("answer")
        done = pqsk_user.post(f"/api/{route}/finish", start | {"credential": answer})
        assert done == {"username": "alice", **expected}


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


def test_a_name_may_have_a_joiner_and_wishes_are_passed_on(pqsk_site, pqsk_user, pqsk_key):
    name = "\u0639\u0644\u06cc\u200c\u0631\u0636\u0627"
    assert User(pqsk_key, pqsk_site, name).register()["username"] == name
    for invisible in "\u200d", "alice\u200d", "\u200d \u200d":
        assert refusal(User(pqsk_key, pqsk_site, invisible).register) == "invalid_username"
    for word in "required", "preferred", "discouraged":
        start = pqsk_user.post("/api/register/start", {"username": "a", "residentKey": word})
        assert start["publicKey"]["authenticatorSelection"]["residentKey"] == word
    both = {"username": "a", "residentKey": "discouraged", "discoverable": True}
    start = pqsk_user.post("/api/register/start", both)
    assert start["publicKey"]["authenticatorSelection"]["residentKey"] == "required"


def test_bad_answers_are_refused_and_change_nothing(pqsk_site, pqsk_user, pqsk_key):
    pqsk_user.register(discoverable=True)
    bob = User(pqsk_key, pqsk_site, "bob")
    bobs_handle = bob.post("/api/register/start", {"username": "bob"})["publicKey"]["user"]["id"]
    before = sql(pqsk_site, "SELECT * FROM pqsk_credentials")

    def credential(signed, **changes):
        return signed | {"credential": signed["credential"] | changes}

    for codes, mangle in [
        ("malformed", lambda s: s | {"credential": None}),
        ("malformed", lambda s: credential(s, id=1 << 40, rawId=1 << 40)),
        ("malformed", lambda s: credential(s, response={})),
        ("malformed", lambda s: with_response(s, clientDataJSON=b"{")),
        ("malformed", lambda s: with_response(s, authenticatorData=b"short")),
        ("unknown_credential", lambda s: credential(s, id="AAAA", rawId="AAAA")),
        (
            "unknown_credential wrong_user_handle",
            lambda s: with_response(s, userHandle=websafe_decode(bobs_handle)),
        ),
    ]:
        assert refusal(pqsk_user.finish, mangle(pqsk_user.sign())) in codes.split()
    assert refusal(pqsk_user.post, "/api/register/finish", pqsk_user.sign()) == "unknown_ceremony"

    assert sql(pqsk_site, "SELECT * FROM pqsk_credentials") == before
    assert pqsk_user.sign_in()["username"] == "alice"


def test_a_name_without_keys_looks_like_any_other(pqsk_site, pqsk_user):
    def listed(name):
        (key,) = pqsk_site.post("/api/login/start", {"username": name})["publicKey"][
            "allowCredentials"
        ]
        return len(key["id"]), key["transports"], key["id"][:40]

    pqsk_user.register(discoverable=True)
    decoy = listed("bob")
    assert decoy[:2] == listed("alice")[:2]
    pqsk_site.restart()
    assert listed(" Bob") == decoy != listed("carol")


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
