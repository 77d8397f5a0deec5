"""The server's cookies in real Chromium: through a proxy to a guarded page, and inside a frame."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import gate_rig
from gate_rig import Echo, invite
from page_rig import REGISTERED, D, S, chromium_only
from pqsk.testing import User
from serve_rig import admin, call

stack, start_application = gate_rig.stack, gate_rig.start_application
pytestmark = chromium_only


def enrol(visitor, link):
    visitor.open(link)
    visitor.press("Enrol key")
    assert visitor.notice() == REGISTERED


def test_through_nginx_to_a_static_page_on_all_three_tiers(newcomer, stack, pqsk_key, pqsk_bin):
    visitor, page, wanted = newcomer, newcomer.page, f"{stack.app}/index.html?a=1&b=%2F"
    enrol(visitor, invite(pqsk_bin, stack, "alice"))

    for losses, tier in (0, "shallow"), (S, "deep"), (S + D, "backup"), (0, "shallow"):
        visitor.sign_out()
        User(pqsk_key, stack).lose(losses)
        visitor.open(wanted)
        assert page.url.startswith(f"{stack.origin}/?return=")
        visitor.start_sign_in("alice")
        page.wait_for_url(wanted)
        assert visitor.view() == "Members only"
        assert [cookie["name"] for cookie in page.context.cookies(stack.app)] == ["pqsk_gate"]
        visitor.open(stack.origin)
        assert visitor.keys()[0]["recent"][0]["tier"] == tier
    visitor.open(f"{stack.app}/vault/")
    assert visitor.view() == "Vault"

    # The browser's own answer never arrives, and is then sent eight times at once.
    visitor.open(stack.origin)
    visitor.sign_out()
    held = []
    page.route("**/login/finish", lambda r: (held.append(r.request.post_data_json), r.abort()))
    visitor.sign_in("alice")
    finish = f"{stack.origin}/api/login/finish"
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda _: stack.send("POST", finish, held[0]).status, range(8))
        assert sorted(answers) == [200] + [400] * 7
    assert admin(pqsk_bin, stack.database, "audit").stdout.count("tier_fall") == 2


@pytest.mark.parametrize("stack", ["caddy"], indirect=True)
def test_a_proxy_that_passes_the_refusal_on_leads_to_the_page_too(newcomer, stack, pqsk_bin):
    enrol(newcomer, invite(pqsk_bin, stack, "alice"))
    newcomer.sign_out()
    wanted = f"{stack.app}/vault/a"
    newcomer.page.goto(wanted, wait_until="commit")
    newcomer.page.wait_for_url(lambda url: url.startswith(f"{stack.origin}/?post-quantum=1&"))
    newcomer.start_sign_in("alice")
    newcomer.page.wait_for_url(wanted)
    newcomer.sees('"remote-user": "alice"')


def test_a_page_in_another_sites_frame_keeps_its_session(
    newcomer, pqsk_key, pqsk_start_server, start_application
):
    class Parent(Echo):
        def do_GET(self):
            frame = f'<iframe src="{server.origin}" allow="publickey-credentials-get"></iframe>'
            self.reply("text/html", frame)

    parent = f"http://parent.localhost:{start_application(Parent)}"
    server = pqsk_start_server("--top-origin", parent)
    alice = User(pqsk_key, server)
    alice.register()

    page = newcomer.page
    page.goto(parent)
    frame = page.frame_locator("iframe")
    frame.get_by_role("textbox", name="User name").fill("alice")
    frame.get_by_role("button", name="Sign in", exact=True).press("Enter")
    frame.get_by_role("button", name="Sign out").wait_for()
    page.reload()
    assert frame.locator("#account-name:not(:empty)").inner_text() == "alice"
    [cookie] = page.context.cookies()
    assert cookie["name"] == "__Host-pqsk_framed"

    # The parent's own requests would carry that cookie.
    line = f"{cookie['name']}={cookie['value']}"
    assert call(server.address, "POST", "/api/logout", cookie=line, origin=parent).status == 403
    frame.get_by_role("button", name="Sign out").press("Enter")
    frame.get_by_role("button", name="Sign in", exact=True).wait_for()
    assert page.context.cookies() == []
    assert call(server.address, "GET", "/api/keys", cookie=line).status == 401
