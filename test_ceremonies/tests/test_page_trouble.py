"""The page when requests fail, hang or lose their replies, in Chromium."""

from itertools import product

import pytest

from page_rig import REGISTERED, Passkeys, chromium_only
from pqsk.testing import ApiError
from serve_rig import admin, call, enrolment_link, eventually, half_register

pytestmark = chromium_only

NO_ANSWER = "The server did not answer."
UNKNOWN = "The site is not available"


def cut(route):
    route.abort()


def busy(route):
    route.fulfill(status=503, json={"error": "store_unavailable", "message": "Busy."})


def lose_reply(server):
    """The server gets the request, and the browser gets nothing: no cookie either."""

    def deliver(route):
        request = route.request
        path = request.url.removeprefix(server.origin)
        cookie = request.header_value("cookie") or ""
        assert (
            call(server.address, request.method, path, request.post_data, cookie=cookie).status
            == 200
        )
        route.abort()

    return deliver


def hold(page, pattern, naming=""):
    """Keeps the next such request waiting. Returns a function that waits for it."""
    held = []

    def catch(route):
        if held or naming not in (route.request.post_data or ""):
            route.fallback()
        else:
            held.append(route)

    page.route(pattern, catch)
    return lambda: eventually(lambda: page.evaluate("1") and held)[0]


@pytest.fixture
def still(newcomer, pqsk_server):
    """A visitor whose page has no timer but those that the test moves."""
    newcomer.page.clock.install(time=0)
    newcomer.page.clock.pause_at(3600)
    newcomer.open(pqsk_server.origin)
    return newcomer


def test_cancelling_after_the_key_has_answered(still, pqsk_start_key):
    still.register("alice")
    still.browser.plug_in(pqsk_start_key().socket)
    finish = hold(still.page, "**/register/finish")
    still.start_adding("B")
    request = finish()
    still.press("Cancel")
    still.sees("Too late to cancel")
    request.continue_()
    assert still.notice() == REGISTERED
    assert still.labels() == ["pqsk key", "B"]


def test_adding_a_key_with_no_reply(visitor, pqsk_server, pqsk_start_key):
    visitor.register("alice")
    visitor.browser.plug_in(pqsk_start_key().socket)
    visitor.page.route("**/register/finish", cut, times=1)
    visitor.start_adding("B")
    assert visitor.notice().startswith(NO_ANSWER)
    assert visitor.labels() == ["pqsk key"]

    visitor.page.route("**/register/finish", lose_reply(pqsk_server))
    visitor.start_adding("B")
    assert visitor.notice() == REGISTERED
    assert visitor.labels() == ["pqsk key", "B"]


def test_creating_an_account_with_no_reply(visitor, pqsk_server):
    visitor.page.route("**/register/finish", cut, times=1)
    visitor.start_registration("alice")
    assert visitor.notice().startswith(NO_ANSWER)

    visitor.page.route("**/register/finish", lose_reply(pqsk_server))
    visitor.press("Create account")
    assert "the name is now taken, perhaps by you" in visitor.notice()
    visitor.press("Sign in")
    assert visitor.notice() == "Signed in on the shallow tier."


def test_a_second_try_leaves_no_twin_on_the_key(newcomer, pqsk_server):
    visitor, passkeys = newcomer, Passkeys(newcomer.page)
    visitor.page.add_init_script("PublicKeyCredential.isConditionalMediationAvailable = null")
    visitor.open(pqsk_server.origin)
    visitor.page.route("**/register/finish", cut, times=1)
    visitor.start_registration("alice", passkey=True)
    assert visitor.notice().startswith(NO_ANSWER)
    visitor.open(pqsk_server.origin)
    visitor.register("Alice", passkey=True)
    assert len(passkeys.all()) == 1


def test_tries_at_one_name_never_make_two_accounts_with_one_id(visitor, pqsk_user):
    late = half_register(pqsk_user)
    visitor.register("alice")
    admin(pqsk_user.server, "delete", "alice")
    with pytest.raises(ApiError):
        pqsk_user.post("/api/register/finish", late)


def test_a_refused_registration_has_its_own_words(visitor, pqsk_key):
    pqsk_key.touch("hold")
    visitor.start_registration("alice")
    pqsk_key.wait_for_prompt()
    visitor.browser.press("Cancel")
    assert visitor.notice().endswith("this key cannot be used here. No key was added.")
    assert visitor.focus() == "Create account"


def test_enrolling_with_no_reply(newcomer, pqsk_server):
    newcomer.open(enrolment_link(pqsk_server, "--new", "alice"))
    newcomer.page.route("**/register/finish", lose_reply(pqsk_server))
    newcomer.press("Enrol key")
    assert "perhaps because it added your key" in newcomer.notice()
    newcomer.press("Sign in")
    assert newcomer.notice() == "Signed in on the shallow tier."


def test_a_sign_in_whose_reply_is_cut_after_its_cookie(visitor, pqsk_user):
    pqsk_user.register()
    visitor.page.route(
        "**/login/finish", lambda route: route.fulfill(response=route.fetch(), body="{")
    )
    assert visitor.sign_in("alice") == "Signed in."
    assert visitor.view() == "Your keys"


def test_other_changes_with_no_reply(visitor, pqsk_server, pqsk_start_key):
    visitor.register("alice")
    visitor.add(pqsk_start_key(), "B")
    for pattern in "**/keys/*", "**/logout":
        visitor.page.route(pattern, lose_reply(pqsk_server))
    visitor.press("Rename B")
    visitor.page.keyboard.type("C\n")
    assert visitor.notice() == "The key is renamed."
    visitor.press("Remove C")
    visitor.press("Remove key")
    assert visitor.notice() == "The key is removed."
    visitor.sign_out()


def test_a_failed_refresh_shows_nothing_stale(still, pqsk_user):
    pqsk_user.register()
    still.page.route("**/api/keys", busy, times=1)
    assert still.sign_in("alice") == "Busy."
    assert still.view() == UNKNOWN
    still.photograph("unknown")
    still.press("Try again")
    still.sees("Signed in on the shallow tier.")
    assert still.view() == "Your keys"

    still.page.route("**/api/session", cut, times=1)
    still.press("Sign out")
    assert still.notice().startswith(NO_ANSWER)
    assert (still.view(), still.labels()) == (UNKNOWN, [])
    still.page.clock.run_for(3000)
    still.sees("Signed out.")
    assert still.view() == "Sign in"


def test_a_request_that_hangs(still, pqsk_user):
    pqsk_user.register()
    for step in "start", "finish":
        request = hold(still.page, f"**/login/{step}", naming="alice" if step == "start" else "")
        still.start_sign_in("alice")
        request()
        assert "Waiting for the site" in still.dialog()
        still.page.clock.run_for(15_000)
        assert still.notice().startswith(NO_ANSWER)
    assert still.sign_in("alice") == "Signed in on the shallow tier."

    session = hold(still.page, "**/api/session")
    still.page.reload()
    session()
    still.sees("Waiting for the site…")
    still.page.clock.run_for(15_000)
    still.press("Try again")
    still.sees("Your keys")


def test_a_first_load_past_the_rate_limit(still):
    answer = {"error": "rate_limited", "message": "Too many requests. Try again in 20 s."}
    limited = {"status": 429, "headers": {"Retry-After": "20"}, "json": answer}
    still.page.route("**/api/session", lambda route: route.fulfill(**limited), times=1)
    still.reload()
    assert still.notice() == answer["message"]
    still.page.clock.run_for(19_000)
    assert (still.view(), still.page.locator("#progress").inner_text()) == (UNKNOWN, "")
    still.page.clock.run_for(1000)
    still.sees("Create an account")


def test_autofill_in_trouble(newcomer, pqsk_server):
    visitor = newcomer
    Passkeys(visitor.page)  # It picks its passkey as soon as one is offered.
    visitor.open(pqsk_server.origin)
    visitor.register("alice", passkey=True)
    for step, (fault, words) in product(["start", "finish"], [(cut, NO_ANSWER), (busy, "Busy.")]):
        visitor.page.context.clear_cookies()
        visitor.page.route(f"**/login/{step}", fault, times=1)
        visitor.reload()
        assert words in visitor.notice()
        visitor.press("Try again")
        visitor.sees("Signed in.")


def test_coming_back_to_the_tab_catches_up(visitor):
    visitor.register("alice")
    visitor.run("await pqsk.signOut(); document.dispatchEvent(new Event('visibilitychange'))")
    visitor.sees("Create an account")
