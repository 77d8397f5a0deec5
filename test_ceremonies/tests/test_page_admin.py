"""The admin page in Chromium: by keyboard alone, and by touch on a phone with a large team."""

import json
import re

import pytest

from oidc_rig import ES256
from page_rig import PIN, REGISTERED, Passkeys, Visitor, age_sessions, chromium_only
from pqsk.testing import User
from serve_rig import PATIENCE, admin, enrolment_link, register_as
from support import sql

pytestmark = chromium_only

PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


def tab_to(visitor, name, role):
    """Reaches a control with the Tab key, as `press` would not have to."""
    target = visitor.page.get_by_role(role, name=name).first
    key = target.evaluate(
        "e => document.activeElement.compareDocumentPosition(e) & 2 ? 'Shift+Tab' : 'Tab'"
    )
    for _ in range(30):
        if target.evaluate("e => e === document.activeElement"):
            return
        visitor.page.keyboard.press(key)
    pytest.fail(f"Tab does not reach {name}")


def lines(visitor, selector):
    return visitor.page.locator(f"{selector} li").all_inner_texts()


def test_a_day_s_work_by_keyboard(newcomer, pqsk_key, pqsk_start_key, pqsk_server):
    visitor, page = newcomer, newcomer.page

    def press(name, role="button"):
        tab_to(visitor, name, role)
        page.keyboard.press("Enter")

    def enter(name, text):
        tab_to(visitor, name, "textbox")
        page.keyboard.insert_text(text)

    def go(name, heading=None):
        press(name, "link")
        page.get_by_role("heading", name=heading or name, exact=True).wait_for()
        assert visitor.focus() == (heading or name)

    pqsk_key.set_pin(PIN)
    ann = User(pqsk_key, pqsk_server)
    register_as(ann, enrolment=enrolment_link(pqsk_server, "--new", "ann", "--admin"))
    page.goto(f"{pqsk_server.origin}/admin")
    visitor.start_sign_in("ann")
    visitor.browser.enter_pin(PIN)
    visitor.sees("1 of 1 can sign in")

    go("Invite")
    enter("Who", 'To: "<b>Li</b>, Bo" <bo@example.com>; cy@example.com; ann@example.com')
    enter("Groups for all", "git")
    visitor.sees("2 to invite, and 1 left out.")
    age_sessions(pqsk_server, "ann", 15 * 60)
    press("Make links")
    press("Sign in")
    visitor.browser.enter_pin(PIN)
    assert visitor.notice().startswith("2 invited, and 1 left out.")
    visitor.photograph("admin-invite")
    bo = User(pqsk_start_key(), pqsk_server, "bo")
    register_as(bo, ES256, enrolment=re.search(r"http\S+", lines(visitor, "#links")[0])[0])
    bo.key = pqsk_key
    register_as(bo, username="bo", label="Blue")

    go("People")
    go("bo")
    assert page.get_by_label("Full name").input_value() == "<b>Li</b>, Bo"
    visitor.photograph("admin-person")
    press("Confirm: ")
    press("Confirm key")
    assert (visitor.notice(), visitor.focus()) == ("The key now counts as post-quantum.", "bo")
    press("Revoke: Passkey")
    page.keyboard.press("Escape")
    assert visitor.notice() == "Cancelled."
    page.keyboard.press("Enter")
    press("Revoke key")
    assert (visitor.notice(), len(lines(visitor, "#person-keys"))) == ("The key is revoked.", 1)
    enter("Groups", "ops; git")
    page.keyboard.press("Enter")
    assert visitor.notice() == "Saved."
    shown = admin(pqsk_server, "account", "bo", "--json").stdout
    assert json.loads(shown)["groups"] == ["ops", "git"]
    press("New link")
    visitor.sees("#enrol=")
    go("Their events", "Audit trail of bo")
    assert "by user ann" in lines(visitor, "#events")[0]
    visitor.photograph("admin-audit")

    go("People")
    visitor.sees("2 of 3 can sign in")
    go("ann")
    press("Disable")
    press("Disable account")
    assert "last administrator" in visitor.notice()

    go("Clients")
    enter("Name", "Wiki")
    enter("Redirect addresses", "https://wiki.example/back\n")
    press("Add client")
    assert "The secret is not shown again." in visitor.notice()
    first = lines(visitor, "#issued")
    visitor.photograph("admin-clients")
    press("New secret")
    press("Replace secret")
    visitor.sees("The secret is not shown again.")
    assert [a == b for a, b in zip(first, lines(visitor, "#issued"), strict=True)] == [1, 1, 0]
    go("Your keys")
    wiki = page.get_by_role("link", name="Continue to Wiki")
    assert wiki.get_attribute("href") == "https://wiki.example/"
    visitor.photograph("applications")
    go("Administration", "People")


def clone(server, name, count):
    """Fills the list with copies of an account, which nothing leads to."""
    statement = """WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < ?)
        INSERT INTO pqsk_entries (kind, key, value, version)
        SELECT kind, key || i, json_set(value, '$.name', key || i, '$.handle',
            hex(randomblob(16))), version
        FROM pqsk_entries, n WHERE kind = 'account' AND key = ?"""
    sql(server, statement, count, name)


def test_three_thousand_people_on_a_phone(newcomer, pqsk_key, pqsk_server):
    for name, algorithm, count in ("moved", -65601, 1996), ("classical", ES256, 1001):
        register_as(User(pqsk_key, pqsk_server, name), algorithm)
        clone(pqsk_server, name, count)
    with newcomer.page.context.browser.new_context(**PHONE) as phone:
        visitor = Visitor(newcomer.browser, phone.new_page())
        page = visitor.page
        page.set_default_timeout(PATIENCE * 1000)

        def tap(name, role="button"):
            page.get_by_role(role, name=name).first.tap()

        def fits(name):
            visitor.photograph(f"admin-phone-{name}")
            return page.evaluate("document.documentElement.scrollWidth") <= 360

        Passkeys(page)
        visitor.open(enrolment_link(pqsk_server, "--new", "ann", "--admin"))
        tap("A passkey on this device", "radio")
        tap("Enrol key")
        assert visitor.notice() == REGISTERED
        tap("Administration", "link")
        visitor.sees("1,997 of 3,000 can sign in")
        visitor.sees("Your sign-in counts as classical")
        tap("Classical 1,003", "radio")
        tap("Show more people")
        visitor.sees("Showing 100 of 1,003.")
        tap("Everyone", "radio")
        page.get_by_role("searchbox").fill("MOVED199")
        visitor.sees("Showing 8 of 8.")
        assert fits("people")

        page.get_by_role("searchbox").fill("moved")
        tap("moved", "link")
        visitor.type("Groups", "ops")
        tap("Save")
        assert visitor.notice() == "Only a post-quantum sign-in can do that."
        tap("Disable")
        tap("Disable account")
        visitor.sees("The account is disabled.")
        assert fits("person")

        tap("Invite", "link")
        rows = [f"Person {n}\t{'long' * 9}{n}@example.com" for n in range(25)]
        visitor.type("Who", "\r\n".join(["Name\tE-mail", *rows, "Bad\tnobody@"]))
        tap("Make links")
        visitor.sees("25 invited, and 1 left out.")
        assert "one address" in lines(visitor, "#preview")[0]
        assert fits("invite")
        first = lines(visitor, "#links")
        visitor.type("Who", rows[0])
        tap("still pending", "checkbox")
        tap("Make links")
        visitor.sees("1 invited.")
        renewed = [a != b for a, b in zip(first, lines(visitor, "#links"), strict=True)]
        assert renewed == [True] + [False] * 24
        tap("Clients", "link")
        visitor.sees("Add a client")
        assert fits("clients")
        tap("Audit trail", "link")
        tap("Show older events")
        visitor.sees("the user is now an administrator")
        assert fits("audit")
        assert visitor.faults == []
