"""What the page says of an account and its keys, in Chromium."""

from urllib.parse import quote

import pytest

from page_rig import PIN, REGISTERED, D, Passkeys, S, chromium_only
from pqsk.testing import ApiError, User
from serve_rig import admin, call, enrolment_link, eventually, keys_of

pytestmark = chromium_only

PURE_LOSSES = 8 + 128


def test_managing_keys(visitor, pqsk_start_key):
    markup = "<img src=x onerror=alert(1)>"
    visitor.page.set_viewport_size({"width": 320, "height": 640})
    visitor.register(markup)
    assert visitor.username() == markup

    visitor.press("Remove pqsk key")
    assert visitor.notice().startswith("This is the last key")

    visitor.start_adding()
    visitor.browser.press("Close")
    assert visitor.notice().startswith("This key is already registered to the account.")

    visitor.add(pqsk_start_key(), "Spare")
    label = markup + "W" * 80
    visitor.press("Rename pqsk key")
    visitor.page.keyboard.type(f"{label}\n")
    assert visitor.notice() == "The key is renamed."
    assert visitor.labels() == [label, "Spare"]
    visitor.open_details()
    visitor.photograph("narrow")
    assert visitor.page.evaluate("document.documentElement.scrollWidth") <= 320


def test_an_enrolment_link_works_once(visitor, pqsk_user, pqsk_start_key, pqsk_server):
    pqsk_user.register()
    visitor.browser.plug_in(pqsk_start_key().socket)
    link = enrolment_link(pqsk_server, "alice")

    visitor.open(link)
    visitor.sees("adds one key to the account alice")
    visitor.press("Enrol key")
    assert visitor.notice() == REGISTERED
    unnamed = [f"pqsk key ({key['id'][:4]})" for key in keys_of(pqsk_user)]
    assert (visitor.username(), visitor.labels(), len(unnamed)) == ("alice", unnamed, 2)
    assert "#" not in visitor.page.url
    visitor.sees("Did you lose a key? Remove it below.")
    visitor.press(f"Remove {visitor.labels()[0]}")
    visitor.press("Remove key")
    visitor.sees("Add a spare key.")

    visitor.sign_out()
    visitor.open(link)
    assert "link" in visitor.page.locator("#error:not(:empty)").inner_text()
    assert visitor.sign_in("alice") == "Signed in on the shallow tier."


def test_a_locked_out_key_warns(newcomer, pqsk_key, pqsk_start_key, pqsk_start_server):
    visitor, server = newcomer, pqsk_start_server("--suite", "sdmss-128-pure")
    visitor.open(server.origin)
    visitor.register("alice")
    visitor.sign_out()
    User(pqsk_key, server).lose(PURE_LOSSES)

    visitor.open(enrolment_link(server, "alice"))
    visitor.sees("adds one key")
    visitor.press("Enrol key")
    visitor.browser.press("Close")
    assert "must be removed before it can be registered again" in visitor.notice()

    spare = pqsk_start_key()
    visitor.browser.plug_in(spare.socket)
    visitor.type("Key name", "New")
    visitor.press("Enrol key")
    assert visitor.notice() == REGISTERED
    unannounced, _ = visitor.verdicts()
    assert unannounced.startswith("Not seen since a newer key")

    visitor.sign_out()
    for key, words in (pqsk_key, "remove"), (spare, "Signed in"):
        visitor.browser.plug_in(key.socket)
        assert words in visitor.sign_in("alice")
    dead, new = visitor.verdicts()
    assert dead.startswith("It may be locked out.")
    assert all("only then can the same key be added again" in it for it in (unannounced, dead))
    assert new.startswith("Working")
    visitor.press("Remove New")
    assert "you could lose the account" in visitor.dialog()
    visitor.photograph("locked-out")
    visitor.press("Keep it")

    visitor.press("Remove pqsk key")
    visitor.press("Remove key")
    assert visitor.notice() == "The key is removed."
    visitor.add(pqsk_key)


def test_a_false_claim_of_a_lockout_changes_only_words(newcomer, pqsk_key, pqsk_start_server):
    visitor, server = newcomer, pqsk_start_server("--suite", "sdmss-128-pure")
    visitor.open(server.origin)
    visitor.register("alice")
    user = User(pqsk_key, server)
    signed = user.sign()
    signed["credential"]["response"]["signature"] = "_g"
    with pytest.raises(ApiError, match="retry"):
        user.finish(signed)

    visitor.reload()
    assert "anyone could have sent" in visitor.verdicts()[0]
    visitor.sign_out()
    assert visitor.sign_in("alice") == "Signed in on the shallow tier."
    assert visitor.verdicts()[0].startswith("Working")


def test_a_key_that_the_policy_has_outdated_says_so(newcomer, pqsk_key, pqsk_start_server):
    visitor = newcomer
    passkeys = Passkeys(visitor.page)
    visitor.open(pqsk_start_server("--post-quantum", "per-account").origin)
    visitor.register("alice", passkey=True)
    assert visitor.verdicts()[0].startswith("Working.")
    passkeys.close()

    visitor.press("Add a key")
    assert "your classical ones can no longer sign in" in visitor.dialog()
    visitor.photograph("add")
    visitor.press("Continue")
    assert visitor.notice() == REGISTERED
    classical, new = visitor.verdicts()
    assert classical.startswith("It can no longer sign in.")
    assert new.startswith("Working, but not yet confirmed.")
    visitor.photograph("outdated")
    visitor.press("Remove pqsk key")
    assert visitor.notice().startswith("This is the last key")


@pytest.mark.parametrize("ending", ["expiry", "deletion"])
def test_adding_a_key_after_the_session_has_ended(visitor, pqsk_start_key, pqsk_server, ending):
    visitor.register("alice")
    visitor.browser.plug_in(pqsk_start_key().socket)
    if ending == "expiry":
        visitor.page.context.clear_cookies()
    else:
        admin(pqsk_server, "delete", "alice")
    before = len(pqsk_server.credentials())

    visitor.start_adding()
    assert visitor.notice() == "Your session has ended. Sign in again."
    assert visitor.view() == "Sign in"
    assert len(pqsk_server.credentials()) == before


def test_removing_a_key_signs_out_only_after_a_warning(visitor, pqsk_start_key):
    visitor.register("alice")
    visitor.add(pqsk_start_key(), "B")
    visitor.press("Remove B")
    assert "signed out" not in visitor.dialog()
    visitor.press("Remove key")
    assert visitor.notice() == "The key is removed."
    assert visitor.labels() == ["pqsk key"]

    visitor.add(pqsk_start_key(), "C")
    visitor.press("Remove pqsk key")
    assert "you will be signed out" in visitor.dialog()
    visitor.press("Remove key")
    assert visitor.notice() == "The key is removed, and you are signed out."
    assert visitor.view() == "Sign in"


def test_unrecorded_sign_ins_are_not_called_lost(newcomer, pqsk_start_server):
    visitor = newcomer
    visitor.open(pqsk_start_server("--lazy-commits").origin)
    visitor.register("alice")
    for count in range(S):
        assert "No sign-in recorded" in visitor.page.get_by_role("article").inner_text(), count
        visitor.sign_out()
        assert visitor.sign_in("alice") == "Signed in on the shallow tier."

    visitor.open_details()
    card = visitor.page.get_by_role("article").inner_text()
    assert "Leaves 0 to 2 are spent, with no sign-in listed." in card
    assert "leaves some good sign-ins unrecorded" in card
    assert "lost" not in card


def test_the_picture_agrees_with_its_caption(visitor, pqsk_user):
    visitor.register("alice")
    visitor.sign_out()
    pqsk_user.lose(7)
    assert visitor.sign_in("alice") == "Signed in on the deep tier."
    assert not visitor.page.locator("figure").first.is_visible()

    visitor.open_details()
    drawn = {state: visitor.leaves("deep", state) for state in ("spent", "latest", "ready")}
    assert drawn == {"spent": [0, 1, 2], "latest": [3], "ready": list(range(4, 4 + D))}
    assert visitor.page.locator("figure[data-tier=deep] figcaption span").inner_text() == (
        "Leaf 3 signed last. Leaves 0 to 2 are spent, with no sign-in listed. "
        "Leaves 4 to 19 are ready."
    )
    assert visitor.leaves("shallow", "spent") == list(range(S))


def test_a_key_that_chooses_its_backup_tier_shows_no_trouble(visitor, pqsk_start_key, pqsk_server):
    key = pqsk_start_key("--snapshots", "memory")
    visitor.browser.plug_in(key.socket)
    visitor.register("alice")
    for losses in 0, 2:
        visitor.sign_out()
        User(key, pqsk_server).lose(losses)
        assert visitor.sign_in("alice") == "Signed in."
    assert visitor.verdicts() == ["Working. Unfinished sign-ins cannot lock it out."]
    assert (visitor.sign_ins(), visitor.leaves("shallow", "spent")) == (["", ""], [])
    visitor.sees("It spends no one-time keys")
    visitor.photograph("chosen")


def test_the_picture_in_the_guide(visitor, pqsk_user, pqsk_start_key):
    visitor.page.set_viewport_size({"width": 1000, "height": 700})
    visitor.photograph("sign-in")
    visitor.register("alice")
    for losses in 0, 6, 1:
        pqsk_user.lose(losses)
        pqsk_user.sign_in()
    visitor.press("Rename pqsk key")
    visitor.page.keyboard.type("Blue key\n")
    visitor.notice()
    visitor.add(pqsk_start_key(), "Spare")
    visitor.reload()
    visitor.page.get_by_text("Details").first.click()
    visitor.photograph("page")
    states = "spent", "signed", "latest"
    assert [visitor.leaves("shallow", state) for state in states] == [[1, 2, 3, 4, 5], [0], [6]]


def test_a_sign_of_a_copy_marks_its_row(newcomer, pqsk_start_server):
    visitor, passkeys = newcomer, Passkeys(newcomer.page)
    visitor.open(pqsk_start_server("--on-clone", "report").origin)
    visitor.register("alice", passkey=True)
    [copy] = passkeys.all()
    visitor.run("await pqsk.signIn()")
    passkeys.send("clearCredentials")
    passkeys.send("addCredential", credential=copy)
    visitor.run("await pqsk.signIn(); await pqsk.signIn()")

    visitor.reload()
    assert visitor.verdicts()[0].startswith("Check its sign-ins.")
    visitor.open_details()
    rows = visitor.page.locator("tbody tr").all_inner_texts()
    assert ["Sign of a copy" in row for row in rows] == [False, True, False]
    visitor.photograph("copy")


def test_forms_keep_nothing_of_the_last_user(visitor):
    visitor.register("alice")
    visitor.press("Add a key")
    visitor.type("Key name", "Alice's secret")
    visitor.page.get_by_role("checkbox").check()
    visitor.press("Cancel")
    visitor.sign_out()

    visitor.register("bob")
    visitor.press("Add a key")
    assert visitor.page.get_by_role("textbox").input_value() == ""
    assert not visitor.page.get_by_role("checkbox").is_checked()


def test_spaces_are_not_a_name(visitor, pqsk_key):
    assert visitor.sign_in(" \N{NO-BREAK SPACE} ") == "A user name needs more than spaces."
    assert pqsk_key.prompts == 0

    visitor.register("alice")
    visitor.press("Rename pqsk key")
    visitor.page.keyboard.type("  \n")
    assert visitor.page.get_by_role("textbox").evaluate("box => box.validity.patternMismatch")


def test_closed_registration_offers_no_account(newcomer, pqsk_start_server):
    newcomer.open(pqsk_start_server("--closed-registration").origin + "/#register")
    assert newcomer.view() == "Sign in"
    newcomer.sees("Ask the site's operator for an enrolment link.")
    assert newcomer.page.get_by_role("link").count() == 0


def test_each_action_keeps_the_focus_and_what_is_open(visitor, pqsk_start_key):
    visitor.register("alice")
    visitor.open_details()
    visitor.press("Rename pqsk key")
    visitor.page.keyboard.type("Blue\n")
    assert visitor.notice() == "The key is renamed."
    assert visitor.page.locator(":focus").get_attribute("aria-label") == "Rename Blue"
    assert visitor.page.locator("figure").first.is_visible()

    visitor.add(pqsk_start_key(), "Spare")
    assert visitor.focus() == "Add a key"
    assert not visitor.page.locator("#advice").is_visible()
    visitor.press("Remove Spare")
    visitor.press("Remove key")
    assert (visitor.notice(), visitor.focus()) == ("The key is removed.", "Your keys")


def test_the_only_key_can_be_made_to_remember(visitor, pqsk_key, pqsk_server):
    visitor.register("alice")
    visitor.sees("Needs your user name.")
    pqsk_key.set_pin(PIN)
    visitor.sign_out()
    visitor.press("Sign in without a user name")
    visitor.browser.enter_pin(PIN)
    visitor.browser.press("Close")
    assert "does not remember your account. Try with your user name" in visitor.notice()
    visitor.start_sign_in("alice")
    visitor.browser.enter_pin(PIN)

    visitor.press("Make it remember: pqsk key")
    visitor.press("Continue")
    visitor.browser.enter_pin(PIN)
    assert (visitor.notice(), visitor.labels()) == (REGISTERED, ["pqsk key"])
    visitor.sees("Remembers your account")
    assert User(pqsk_key, pqsk_server).sign_in(usernameless=True)["username"] == "alice"


def test_the_page_is_the_operators(newcomer, pqsk_start_server, tmp_path):
    visitor, page, logo = newcomer, newcomer.page, tmp_path / "logo"
    visitor.open(pqsk_start_server().origin)
    visitor.sees("Merkle tree")
    visitor.page.get_by_text("Lost your key?").press("Enter")
    visitor.sees("ask the site's operator for an enrolment link")

    script = "<script>document.documentElement.id = 'ran'</script>"
    logo.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="90" height="30">{script}</svg>'
    )
    flags = "--rp-name", "<b>Acme", "--logo", str(logo), "--gate-origin", "http://localhost:3000"
    server = pqsk_start_server(*flags)
    visitor.open(server.origin)
    assert (page.title(), page.get_by_role("banner").inner_text()) == (
        "Sign in · <b>Acme",
        "<b>Acme",
    )
    assert page.locator("#logo").evaluate("img => img.decode().then(() => img.naturalWidth)") == 90
    assert "Merkle" not in page.locator("body").inner_text()
    assert "sandbox" in call(server.address, "GET", "/logo").headers["content-security-policy"]
    assert visitor.new_tab(f"{server.origin}/logo").evaluate("document.documentElement.id") == ""


def test_a_passkey_on_this_device_is_discoverable(newcomer, pqsk_server):
    visitor, passkeys = newcomer, Passkeys(newcomer.page)
    visitor.open(pqsk_server.origin)
    with visitor.page.expect_response("**/register/start") as started:
        visitor.register("alice", passkey=True)
    options = started.value.json()["publicKey"]
    assert options["hints"] == ["client-device"]
    assert options["authenticatorSelection"]["authenticatorAttachment"] == "platform"
    assert [passkey["isResidentCredential"] for passkey in passkeys.all()] == [True]


def test_a_removed_passkey_leaves_the_password_manager(newcomer, pqsk_user, pqsk_server):
    visitor, passkeys = newcomer, Passkeys(newcomer.page)
    pqsk_user.register()
    cookies = [
        {"name": c.name, "value": c.value, "url": pqsk_server.origin} for c in pqsk_user.cookies
    ]
    visitor.page.context.add_cookies(cookies)
    visitor.open(pqsk_server.origin)
    visitor.press("Add a key")
    visitor.page.get_by_role("radio", name="A passkey on this device").check()
    visitor.press("Continue")
    assert visitor.notice() == REGISTERED
    assert visitor.run("return pqsk.syncPasskeys()")
    assert len(passkeys.all()) == 1

    visitor.press("Remove Passkey")
    visitor.press("Remove key")
    eventually(lambda: passkeys.all() == [])


def test_the_way_back_from_the_gate(newcomer, pqsk_user, pqsk_server):
    visitor, there = newcomer, f"{pqsk_server.origin}/healthz?a=1&b=%26"
    pqsk_user.register()
    for written in quote(there, safe=""), there:
        visitor.page.context.clear_cookies()
        visitor.open(f"{pqsk_server.origin}/?return={written}")
        visitor.sees("to continue to the application")
        visitor.start_sign_in("alice")
        visitor.page.wait_for_url(there)

    # Going back unasked would loop, if it was the gate that refused this session.
    visitor.open(f"{pqsk_server.origin}/?return={there}")
    assert visitor.page.get_by_role("link", name="Continue to").get_attribute("href") == there
    visitor.photograph("way-back")
    visitor.press("Manage your keys", "link")
    visitor.sees("Your keys")

    visitor.open(f"{pqsk_server.origin}/?fresh=1&return={there}")
    assert visitor.page.locator("#way-back").inner_text() == "Sign in again to continue."
    visitor.press("Sign in")
    visitor.page.wait_for_url(there)


def test_no_way_back_to_another_origin(newcomer, pqsk_user, pqsk_server, pqsk_start_server):
    visitor, here = newcomer, f"{pqsk_server.origin}/?return={pqsk_start_server().origin}/"
    pqsk_user.register()
    visitor.open(here)
    visitor.sees("you will stay here")
    assert visitor.sign_in("alice") == "Signed in on the shallow tier."
    assert (visitor.page.url, visitor.view()) == (here, "Your keys")
