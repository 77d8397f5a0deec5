"""The libraries' sites: what all three must do alike, then Django beside allauth, and Flask."""

import json
import re
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

import pytest

from page_rig import PIN, S, chromium_only
from pqsk.testing import App, Site, User
from pqsk.testing.check._cases import cases
from serve_rig import half_register
from support import REPOSITORY, SOURCE, copy_of, kit, refusal, replay, sql

pytest.importorskip("pqsk.server._core", reason="needs the extension that ./run_tests.sh builds")

# What `pqsk-kit check` does not mark as a pass. The core chooses to allow the first two.
TOLERATED = {
    "registration/attestation-format": "warn",
    "sign-in/backup-eligibility": "warn",
    "registration/attestation-trust": "skip",
}
# The libraries' sites demand verification, which a trial server does only when told to.
WITH_VERIFICATION = TOLERATED | {"accept/no-verification": "skip"}
# Some keys take no more than these twelve.
OFFERED = [-65601, -65603, -65606, -48, -49, -50, -7, -8, -35, -257, -36, -37]


def serve(*command, cwd):
    with App("env", f"PYTHONPATH={SOURCE}", *command, cwd=cwd) as app:
        yield app
        assert not re.search(r"Traceback|\n +at ", app.output)


@pytest.fixture(scope="module")
def flask():
    yield from serve(sys.executable, "app.py", cwd=REPOSITORY / "examples/flask")


@pytest.fixture(scope="module")
def django():
    yield from serve(sys.executable, "django_site.py", cwd=Path(__file__).parent)


@pytest.fixture(scope="module")
def express(express_example):
    yield from serve("node", "app.js", cwd=express_example)


@pytest.fixture(params=["flask", "django", pytest.param("express", marks=pytest.mark.packaged)])
def url(request):
    return request.getfixturevalue(request.param).origin + "/keys" * (request.param == "django")


def findings(url):
    """The cases that `pqsk-kit check` does not pass on a site, which must be given every one."""
    run = kit("check", url, "--json", "--rate", "5000")
    assert run.returncode == 0, run.stdout + run.stderr
    report = json.loads(run.stdout)
    assert report["post_quantum"]["ready"]
    outcomes = {check["check"]: check["outcome"] for check in report["checks"]}
    assert list(outcomes) == [case.name for case in cases(OFFERED)]
    return {name: outcome for name, outcome in outcomes.items() if outcome != "pass"}


def test_the_server_passes_every_case(pqsk_start_server):
    assert findings(pqsk_start_server("--rate-limit", "600").origin) == TOLERATED
    strict = pqsk_start_server("--user-verification", "required")
    assert findings(strict.origin) == WITH_VERIFICATION


def test_each_library_agrees_with_the_server(url):
    assert findings(url) == WITH_VERIFICATION


def with_password(django, key, name):
    """Someone who has given their password to allauth's page, and a way to ask for pages."""
    user = User(key, Site(f"{django.origin}/keys"), name)
    opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(user.cookies))

    def visit(path, **form):
        token = {"csrfmiddlewaretoken": {c.name: c.value for c in user.cookies}.get("csrftoken")}
        with opener.open(
            django.origin + path, urlencode(form | token).encode() if form else None
        ) as page:
            return page.read().decode()

    visit("/accounts/login/")
    visit("/accounts/login/", login=name, password="a password")
    return user, visit


def test_only_the_owner_adds_a_key_and_a_cookie_ends_with_its_session(url, pqsk_key):
    owner, stranger = (User(pqsk_key, Site(url), "erin") for _ in range(2))
    too_late, start = half_register(stranger), "/api/register/start"
    owner.register()
    assert refusal(stranger.post, "/api/register/finish", too_late) == "username_taken"
    assert refusal(stranger.post, start, {"username": " Erin "}) == "username_taken"
    assert refusal(stranger.post, start, {"addKey": True}) == "not_signed_in"
    assert refusal(owner.post, start, {"username": "erim"}) == "signed_in"
    late = owner.post(start, {"addKey": True})
    assert late["publicKey"]["user"]["name"] == "erin"
    late["credential"] = owner.create(late.pop("publicKey") | {"excludeCredentials": []})
    stranger.cookies = copy_of(owner.cookies)
    assert stranger.server.get("/api/session", stranger.cookies) == {"username": "erin"}
    owner.post("/api/logout", {})
    assert stranger.server.get("/api/session", stranger.cookies) == {"username": None}
    assert refusal(stranger.post, "/api/register/finish", late) == "not_signed_in"
    assert replay(owner.server, owner.sign()) == ["erin"] + ["unknown_ceremony"] * 7


def test_bad_input_is_refused_and_an_unknown_name_looks_like_any(url):
    site = Site(url)
    bodies = [b"{", b"null", b"7", b"\xff\xfe", b"[" * 10_000, {"username": "x" * 66_000}]
    bodies += [{"username": name, "ceremony": name} for name in (7, ["a"], " ", "a\0", "\ud800")]
    for route in "register/start", "register/finish", "login/start", "login/finish":
        for body in bodies:
            assert refusal(site.post, f"/api/{route}", body), (route, body)
    [decoy] = site.post("/api/login/start", {"username": "nobody"})["publicKey"]["allowCredentials"]
    assert len(decoy["id"]) == 102  # A discoverable ID of 32 bytes, and its hint.


def test_pythons_routes_refuse_wishes_that_they_cannot_pass_on(flask):
    for wish in {"hints": 7}, {"extensions": {"a": 10**400}}:
        for kind in "register", "login":
            assert refusal(flask.post, f"/api/{kind}/start", {"username": "new"} | wish)


def test_a_key_without_a_pin_is_only_ever_a_second_factor(django, pqsk_key):
    first, _ = with_password(django, pqsk_key, "carol")
    copied = copy_of(first.cookies)
    first.register()
    assert first.server.get("/api/session", copied) == {"username": None}
    carol, visit = with_password(django, pqsk_key, "carol")
    assert "Use one of your keys" in visit("/private")
    assert "Use one of your keys" in visit("/accounts/password/change/")
    assert refusal(carol.post, "/api/register/start", {"addKey": True}) == "not_signed_in"

    thief = User(pqsk_key, carol.server, "carol")
    assert refusal(thief.finish, carol.sign()) == "not_signed_in"
    start = thief.post("/api/login/start", {"username": "carol"})
    start["credential"] = thief.get(start["publicKey"] | {"userVerification": "discouraged"})
    assert refusal(thief.finish, start) == "user_not_verified"
    carol.sign_in()
    assert "Welcome, carol" in visit("/private")


def test_a_client_from_outside_is_limited(django):
    headers = {"Content-Type": "application/json; charset=utf-8", "X-Forwarded-For": "11.0.0.1"}
    request = Request(f"{django.origin}/keys/api/login/start", b"{}", headers)
    send = build_opener(ProxyHandler({})).open
    send(request).close()
    with pytest.raises(HTTPError, match="429") as caught:
        send(request)
    assert caught.value.headers["Retry-After"] == "60"


def test_django_follows_the_state_of_the_account(django, pqsk_key):
    pqsk_key.set_pin(PIN)
    dave, visit = with_password(django, pqsk_key, "dave")
    [(pk,)] = sql(django, "SELECT id FROM auth_user WHERE username = 'dave'")
    columns = 'account_emailaddress (user_id, email, verified, "primary")'
    sql(django, f"INSERT INTO {columns} VALUES ({pk}, 'dave@example.com', 0, 1)")
    assert refusal(dave.register) == "unverified_email"
    sql(django, "UPDATE account_emailaddress SET verified = 1")
    dave.register()
    sql(django, f"UPDATE auth_user SET is_active = 0 WHERE id = {pk}")
    assert refusal(User(pqsk_key, dave.server, "dave").sign_in) == "account_disabled"
    sql(django, f"UPDATE auth_user SET is_active = 1 WHERE id = {pk}")
    [(key,)] = sql(django, f"SELECT id FROM pqsk_key WHERE user_id = {pk}")
    visit("/later")
    assert refusal(dave.register) == "sign_in_again"
    assert key in visit("/keys/", remove=key)
    dave.sign_in()
    assert key not in visit("/keys/", remove=key)
    assert 'data-next="/private"' in visit("/keys/?next=//example.com")


def test_browsers_on_django_with_allauth(django, newcomer, pqsk_key):
    browser, page, name = newcomer.browser, newcomer.page, newcomer.browser.name
    pqsk_key.set_pin(PIN)

    def press(button, pins=0, then=f"Welcome, {name}", nameless=False):
        page.get_by_role("button", name=button).press("Enter")
        for touch in range(pins):
            if touch:
                page.get_by_text("Touch your key once more").wait_for()
            browser.enter_pin(PIN)
            if nameless and name == "chromium" and not touch:
                browser.press("Continue")
        page.get_by_text(then).wait_for()

    def give_password(then):
        page.goto(f"{django.origin}/private")
        page.locator("[name=login]").fill(name)
        page.locator("[name=password]").fill("a password")
        press("Sign In", then=then)

    def sign_out():
        page.goto(f"{django.origin}/keys/")
        press("Sign out", then="Sign in with a key")

    def lose():
        User(pqsk_key, Site(f"{django.origin}/keys"), name).lose(S)

    give_password(then=f"Welcome, {name}")
    page.goto(f"{django.origin}/keys/")
    press("Add a key", 1, then="last used never")
    sign_out()
    give_password(then="Use one of your keys")
    press("Use your key", 1)

    sign_out()
    lose()
    page.get_by_label("User name").fill(name.title())
    press("Sign in", 1)
    for losses in 0, 1:  # Without a name there is no hint, so lost answers cost a second touch.
        sign_out()
        if losses:
            lose()
        press("Sign in", 1 + losses, nameless=True)


@chromium_only
def test_the_flask_page(flask, newcomer, pqsk_key, pqsk_start_key):
    browser, page = newcomer.browser, newcomer.page

    def outcome(target):
        target.press("Enter")
        browser.enter_pin(PIN)
        return page.locator("#message:not(:empty)").inner_text()

    spare = pqsk_start_key()
    for key in pqsk_key, spare:
        key.set_pin(PIN)
    assert f"Running on {flask.origin}" in flask.output
    page.goto(flask.origin)
    page.get_by_label("User name").fill("alice")
    assert outcome(page.get_by_role("button", name="Register")) == "Your account is made."
    page.reload()
    page.get_by_text("You are alice.").wait_for()
    browser.plug_in(spare.socket)
    assert outcome(page.get_by_role("button", name="Add a key")) == "The key is added."
    page.get_by_role("button", name="Sign out").press("Enter")
    page.get_by_label("User name").fill("alice")
    assert outcome(page.get_by_label("User name")) == "Signed in on the shallow tier."
