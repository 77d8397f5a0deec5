"""What the tests of the page share: one browser for many tests, and a visitor who works it."""

import os
import re
from pathlib import Path

import pytest

from pqsk.testing.browser import Browser, MissingTool
from support import sql

S, D = 4, 16  # The default suite's windows.
PIN = "271828"
REGISTERED = "Your key is registered."

chromium_only = pytest.mark.parametrize("shared_browser", ["chromium"], indirect=True)


class Visitor:
    """Works the page by keyboard, and finds its parts by role and name, as a screen reader does."""

    def __init__(self, browser, page=None):
        self.browser = browser
        self.page = page or browser.page
        self.faults = []
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", self._check_policy)

    def _check_policy(self, message):
        if re.search("Content.Security.Policy|Trusted", message.text):
            self.faults.append(message.text)

    def open(self, url):
        self.page.goto(url)
        self.view()

    def reload(self):
        self.page.reload()
        self.view()

    def new_tab(self, url):
        with self.page.expect_popup() as opened:
            self.page.evaluate("url => { open(url) }", url)
        opened.value.wait_for_load_state()
        return opened.value

    def view(self):
        """The heading of the view that is up."""
        return self.page.get_by_role("heading", level=1).inner_text()

    def press(self, name, role="button"):
        self.page.get_by_role(role, name=name, exact=True).press("Enter")

    def type(self, label, text):
        self.page.get_by_role("textbox", name=label).fill(text)

    def sees(self, text):
        self.page.get_by_text(text).filter(visible=True).first.wait_for()

    def notice(self):
        """Waits for the outcome of the last action. Each action clears the one before."""
        return self.page.locator(".notice:not(:empty)").inner_text()

    def focus(self):
        return self.page.evaluate("document.activeElement.innerText")

    def dialog(self):
        return self.page.get_by_role("dialog").inner_text()

    def start_registration(self, username, *, discoverable=False, passkey=False):
        self.press("Create an account", "link")
        self.page.get_by_role("heading", name="Create an account").wait_for()
        self.type("User name", username)
        self.page.get_by_role("checkbox").set_checked(discoverable)
        if passkey:
            self.page.get_by_role("radio", name="A passkey on this device").check()
        self.press("Create account")

    def register(self, username, **how):
        self.start_registration(username, **how)
        assert self.notice() == REGISTERED

    def start_adding(self, label=""):
        self.press("Add a key")
        self.type("Key name", label)
        self.press("Continue")

    def add(self, key, label=""):
        self.browser.plug_in(key.socket)
        self.start_adding(label)
        assert self.notice() == REGISTERED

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

    def verdicts(self):
        return self.page.get_by_role("article").locator(".verdict").all_inner_texts()

    def open_details(self):
        while (closed := self.page.locator("article details:not([open]) summary")).count():
            closed.first.press("Enter")

    def sign_ins(self):
        """The table of recent sign-ins, as tier, leaf and leaves skipped."""
        self.open_details()
        rows = self.page.locator("tbody tr").all()
        return [" ".join(row.locator("td").all_inner_texts()[1:]) for row in rows]

    def leaves(self, tier, state):
        cells = self.page.locator(f"figure[data-tier={tier}] .leaf.{state}")
        return sorted(map(int, cells.all_text_contents()))

    def run(self, script):
        """Runs the body of an async function, in which `pqsk` is a client of the module."""
        start = "const pqsk = new (await import('/pqsk.js')).Client();"
        return self.page.evaluate(f"async () => {{ {start} {script} }}")

    def keys(self):
        return self.run("return pqsk.keys()")

    def photograph(self, name):
        """Saves a screenshot if $PQSK_SCREENSHOTS names a folder."""
        if folder := os.environ.get("PQSK_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


class Passkeys:
    """Chromium's virtual authenticator, as a password manager. It hides USB keys while open.

    It has ML-DSA, which few real ones do, so that is taken off the list.
    """

    def __init__(self, page):
        page.add_init_script("""
            const create = navigator.credentials.create.bind(navigator.credentials);
            navigator.credentials.create = (options) => {
                const { publicKey: key } = options, mlDsa = [-48, -49, -50];
                key.pubKeyCredParams = key.pubKeyCredParams.filter((p) => !mlDsa.includes(p.alg));
                return create(options);
            }""")
        self._session = page.context.new_cdp_session(page)
        self._session.send("WebAuthn.enable")
        options = {"protocol": "ctap2", "transport": "internal", "hasResidentKey": True}
        options |= {"hasUserVerification": True, "isUserVerified": True}
        self._id = self._session.send("WebAuthn.addVirtualAuthenticator", {"options": options})

    def send(self, command, **arguments):
        return self._session.send(f"WebAuthn.{command}", self._id | arguments)

    def all(self):
        return self.send("getCredentials")["credentials"]

    def close(self):
        self._session.send("WebAuthn.disable")


def age_sessions(server, username, seconds):
    statement = """UPDATE pqsk_entries SET version = version + 1,
            value = json_set(value, '$.created_at', json_extract(value, '$.created_at') - ?)
        WHERE kind = 'session' AND json_extract(value, '$.account') = ?"""
    sql(server, statement, seconds, username)


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def shared_browser(request):
    try:
        browser = Browser(request.param, os.devnull)
    except MissingTool as error:
        pytest.skip(str(error))
    with browser:
        yield browser


@pytest.fixture
def newcomer(shared_browser, pqsk_key):
    """A visitor with `pqsk_key`, who has yet to open a page."""
    shared_browser.plug_in(pqsk_key.socket)
    visitor = Visitor(shared_browser)
    yield visitor
    shared_browser.start_over()
    assert visitor.faults == []


@pytest.fixture
def visitor(newcomer, pqsk_server):
    newcomer.open(pqsk_server.origin)
    return newcomer
