"""Unmodified browsers, through their own CTAP stacks, between the page and the software key."""

from page_rig import PIN, D, S
from pqsk.testing import User

SUITES = ["sdmss-128-pure", "sdmss-128-compact", "sdmss-192-pure", "sdmss-256-pure"]


def test_all_three_tiers(visitor, pqsk_user):
    visitor.register("alice")
    (key,) = visitor.keys()
    assert (key["algorithm"], key["envelope"]) == ("sdmss-128", visitor.browser.name == "firefox")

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
    assert visitor.leaves("shallow", "latest") == [last]


def test_the_other_suites(newcomer, pqsk_start_server, pqsk_key):
    visitor = newcomer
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


def test_the_hash_suite_renews_after_a_restart(newcomer, pqsk_start_server, pqsk_start_key):
    visitor, pqsk_key = newcomer, pqsk_start_key("--snapshots", "disk")
    visitor.browser.plug_in(pqsk_key.socket)
    visitor.open(pqsk_start_server("--suite", "sdmss-128-hash").origin)
    visitor.register("alice")
    (key,) = visitor.keys()
    in_firefox = visitor.browser.name == "firefox"
    assert (key["algorithm"], key["envelope"]) == ("sdmss-128-hash", in_firefox)

    pqsk_key.replug()
    # A renewal is the key's own choice, so the page names no tier for it.
    for notice in "Signed in.", "Signed in on the shallow tier.":
        visitor.sign_out()
        assert visitor.sign_in("alice") == notice
        assert visitor.verdicts() == ["Working. Unfinished sign-ins cannot lock it out."]
    visitor.open_details()
    visitor.sees("the key renewed its leaves, which is routine")
    assert visitor.leaves("deep", "ready") == list(range(8))


def test_usernameless_with_a_pin_and_two_accounts(visitor, pqsk_key):
    pqsk_key.set_pin(PIN)
    for username in "alice", "bob":
        visitor.start_registration(username, discoverable=True)
        visitor.browser.enter_pin(PIN)
        assert visitor.notice() == "Your key is registered."
        visitor.sign_out()

    def choose(username):
        visitor.press("Sign in without a user name")
        visitor.browser.enter_pin(PIN)
        visitor.browser.choose_account(username)

    # The browser has the key sign for both accounts each time, which uses up Bob's window.
    for _ in range(S):
        choose("alice")
        assert visitor.notice() == "Signed in on the shallow tier."
        assert visitor.username() == "alice"
        visitor.sign_out()

    choose("bob")
    visitor.page.get_by_role("dialog", name="Touch your key once more").wait_for()
    visitor.browser.enter_pin(PIN)
    assert visitor.notice() == "Signed in on the deep tier."
    assert visitor.username() == "bob"
    assert visitor.sign_ins() == [f"Deep 0 {S + 1}"]
    card = visitor.page.get_by_role("article").inner_text()
    assert "to another account on the same key" in card
    assert "lost" not in card


def test_recovering_from_failures(visitor, pqsk_key, pqsk_server):
    visitor.register("alice")
    visitor.sign_out()

    pqsk_key.touch("hold")
    visitor.start_sign_in("alice")
    assert "localhost" in pqsk_key.wait_for_prompt()
    if visitor.browser.name == "chromium":  # Its own dialog covers the page's.
        visitor.browser.press("Cancel")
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

    pqsk_server.start()  # The page finds that out by itself.
    assert visitor.sign_in("alice") == "Signed in on the shallow tier."
    assert visitor.sign_ins() == ["Shallow 1 1"]


def test_remembering_an_account_demands_a_pin(visitor, pqsk_server):
    """Without one, a browser could list the key's accounts only as "Unknown account"."""
    visitor.start_registration("alice", discoverable=True)
    if visitor.browser.name == "chromium":
        visitor.browser.wait_for_text("Set up a new PIN")
    else:
        assert "Set a PIN on the key" in visitor.notice()
    assert pqsk_server.credentials() == []
