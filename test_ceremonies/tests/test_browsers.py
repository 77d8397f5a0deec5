"""Unmodified browsers, through their own CTAP stacks, between the page and the software key."""

import re
import shutil
import subprocess

import pytest

from pqsk.testing import User

S, D = 4, 16  # The default suite's windows.
PIN = "271828"
SUITES = ["sdmss-128-pure", "sdmss-128-compact", "sdmss-192-pure", "sdmss-256-pure"]

chromium_only = pytest.mark.parametrize("pqsk_browser", ["chromium"], indirect=True)


class Visitor:
    """Works the page by keyboard, and finds its parts by role and name, as a screen reader does."""

    def __init__(self, page):
        self.page = page
        self.faults = []
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("console", self._check_policy)

    def _check_policy(self, message):
        if re.search("Content.Security.Policy|Trusted", message.text):
            self.faults.append(message.text)

    def open(self, url):
        self.page.goto(url)
        self.page.get_by_role("heading", level=1).wait_for()

    def press(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).press("Enter")

    def type(self, label, text):
        self.page.get_by_role("textbox", name=label).fill(text)

    def notice(self):
        """Waits for the outcome of the last action. Each action clears the one before."""
        return self.page.locator(".notice:not(:empty)").inner_text()

    def start_registration(self, username, *, discoverable=False):
        self.press("Create an account", "link")
        self.page.get_by_role("heading", name="Create an account").wait_for()
        self.type("User name", username)
        self.page.get_by_role("checkbox").set_checked(discoverable)
        self.press("Create account")

    def register(self, username):
        self.start_registration(username)
        assert self.notice() == "Your key is registered."

    def start_sign_in(self, username):
        self.type("User name", username)
        self.press("Sign in")

    def sign_in(self, username):
        self.start_sign_in(username)
        return self.notice()

    def sign_out(self):
        self.press("Sign out")
        assert self.notice() == "Signed out."

    def username(self):
        return self.page.locator("#account-name").inner_text()

    def labels(self):
        return self.page.get_by_role("article").get_by_role("heading").all_inner_texts()

    def sign_ins(self):
        """The table of recent sign-ins, as tier, leaf and leaves skipped."""
        rows = self.page.locator("tbody tr").all()
        return [" ".join(row.locator("td").all_inner_texts()[1:]) for row in rows]

    def keys(self):
        return self.page.evaluate("import('/pqsk.js').then(({Client}) => new Client().keys())")


@pytest.fixture
def visitor(pqsk_server, pqsk_browser):
    visitor = Visitor(pqsk_browser.page)
    visitor.open(pqsk_server.origin)
    yield visitor
    assert visitor.faults == []


def swap_for_a_new(key):
    key.unplug()
    shutil.rmtree(key.store)
    shutil.rmtree(key.store.with_name("state"))  # Its anchor, which would miss it.
    key.plug_in()


def test_all_three_tiers(visitor, pqsk_browser, pqsk_user):
    visitor.register("alice")
    (key,) = visitor.keys()
    assert (key["algorithm"], key["envelope"]) == ("sdmss-128", pqsk_browser.name == "firefox")

    for losses, tier in (0, "shallow"), (S, "deep"), (S + D, "backup"), (0, "shallow"):
        visitor.sign_out()
        pqsk_user.lose(losses)
        assert visitor.sign_in("alice") == f"Signed in on the {tier} tier."
        assert visitor.username() == "alice"

    last = 1 + 2 * S
    assert visitor.sign_ins() == [
        f"Shallow {last} 0",
        f"Backup \N{EN DASH} {S + D}",
        f"Deep 0 {S}",
        "Shallow 0 0",
    ]
    assert visitor.page.locator(".leaf.latest").all_text_contents() == [str(last)]


def test_the_other_suites(pqsk_start_server, pqsk_browser, pqsk_key):
    visitor = Visitor(pqsk_browser.page)
    for suite in SUITES:
        server = pqsk_start_server("--suite", suite)
        visitor.open(server.origin)
        visitor.register("alice")
        (key,) = visitor.keys()
        assert key["algorithm"] == suite
        for losses, tier in (0, "shallow"), (key["health"]["shallowLeaves"], "deep"):
            visitor.sign_out()
            User(pqsk_key, server).lose(losses)
            assert visitor.sign_in("alice") == f"Signed in on the {tier} tier."


def test_usernameless_with_a_pin_and_two_accounts(visitor, pqsk_browser, pqsk_key):
    pqsk_key.set_pin(PIN)
    for username in "alice", "bob":
        visitor.start_registration(username, discoverable=True)
        pqsk_browser.enter_pin(PIN)
        assert visitor.notice() == "Your key is registered."
        visitor.sign_out()

    def choose(username):
        visitor.press("Sign in without a user name")
        pqsk_browser.enter_pin(PIN)
        pqsk_browser.choose_account(username)

    # The browser has the key sign for both accounts each time, which uses up Bob's window.
    for _ in range(S):
        choose("alice")
        assert visitor.notice() == "Signed in on the shallow tier."
        assert visitor.username() == "alice"
        visitor.sign_out()

    choose("bob")
    visitor.page.get_by_role("dialog", name="Touch your key once more").wait_for()
    pqsk_browser.enter_pin(PIN)
    assert visitor.notice() == "Signed in on the deep tier."
    assert visitor.username() == "bob"
    assert visitor.sign_ins() == [f"Deep 0 {S + 1}"]


def test_recovering_from_failures(visitor, pqsk_browser, pqsk_key, pqsk_server):
    visitor.register("alice")
    visitor.sign_out()

    pqsk_key.touch("hold")
    visitor.start_sign_in("alice")
    assert "localhost" in pqsk_key.wait_for_prompt()
    if pqsk_browser.name == "chromium":  # Its own dialog covers the page's.
        pqsk_browser.press("Cancel")
        assert visitor.notice().startswith("The request was cancelled")
    else:
        visitor.press("Cancel")
        assert visitor.notice() == "Cancelled."

    pqsk_key.replug()
    pqsk_key.touch("hold")
    visitor.start_sign_in("alice")
    pqsk_key.wait_for_prompt()
    pqsk_server.stop()
    pqsk_key.touch("accept")
    assert visitor.notice().startswith("The server did not answer.")

    pqsk_server.start()
    assert visitor.sign_in("alice") == "Signed in on the shallow tier."
    assert visitor.sign_ins() == ["Shallow 1 1"]


@chromium_only
def test_managing_keys(visitor, pqsk_browser, pqsk_key):
    markup = "<img src=x onerror=alert(1)>"
    visitor.page.set_viewport_size({"width": 320, "height": 640})
    visitor.register(markup)
    assert visitor.username() == markup

    visitor.press("Remove pqsk key")
    visitor.press("Remove key")
    assert visitor.notice() == visitor.page.get_by_role("alert").inner_text()
    assert visitor.labels() == ["pqsk key"]

    visitor.press("Add a key")
    visitor.press("Continue")
    pqsk_browser.press("Close")
    assert visitor.notice() == "This key is already registered to the account."

    swap_for_a_new(pqsk_key)
    visitor.press("Add a key")
    visitor.type("Key name", "Spare")
    visitor.press("Continue")
    assert visitor.notice() == "Your key is registered."

    label = markup + "W" * 80
    visitor.press("Rename pqsk key")
    visitor.page.keyboard.type(f"{label}\n")
    assert visitor.notice() == "The key is renamed."
    assert visitor.labels() == [label, "Spare"]
    assert visitor.page.evaluate("document.documentElement.scrollWidth") <= 320

    visitor.press(f"Remove {label}")
    visitor.press("Remove key")
    assert visitor.notice() == "The key is removed."
    assert visitor.labels() == ["Spare"]


@chromium_only
def test_an_enrolment_link_works_once(visitor, pqsk_user, pqsk_key, pqsk_server, pqsk_bin):
    pqsk_user.register()
    swap_for_a_new(pqsk_key)
    admin = [pqsk_bin, "admin", "--database", f"sqlite:{pqsk_server.database}"]
    command = [*admin, "enrol", "alice", "--origin", pqsk_server.origin]
    link = re.search(r"http\S+#enrol=\S+", subprocess.check_output(command, text=True))[0]

    visitor.open(link)
    visitor.page.get_by_text("adds one key to the account alice").wait_for()
    visitor.press("Enrol key")
    assert visitor.notice() == "Your key is registered."
    assert (visitor.username(), len(visitor.labels())) == ("alice", 2)
    assert "#" not in visitor.page.url

    visitor.sign_out()
    visitor.open(link)
    assert "link" in visitor.page.locator("#error:not(:empty)").inner_text()
    assert visitor.sign_in("alice") == "Signed in on the shallow tier."
