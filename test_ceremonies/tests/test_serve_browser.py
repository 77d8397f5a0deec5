"""The server's cookies in real Chromium: through a proxy to a guarded page, and inside a frame."""

from gate_rig import Echo, each_proxy
from page_rig import REGISTERED, D, Passkeys, S, chromium_only
from pqsk.testing import User
from serve_rig import admin, call, enrolment_link
from support import replay

pytestmark = chromium_only


def enrol(visitor, link):
    visitor.open(link)
    visitor.press("Enrol key")
    assert visitor.notice() == REGISTERED


def test_through_nginx_to_a_static_page_on_all_three_tiers(newcomer, stack, pqsk_key):
    visitor, page, wanted = newcomer, newcomer.page, f"{stack.app}/index.html?a=1&b=%2F"
    enrol(visitor, enrolment_link(stack, "--new", "alice"))

    for losses, tier in (0, "shallow"), (S, "deep"), (S + D, "backup"):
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
    assert replay(stack, held[0]) == ["alice"] + ["unknown_ceremony"] * 7
    assert admin(stack, "audit").stdout.count("tier_fall") == 2


def follow(visitor, url, source=None):
    """Goes to `url` as by a link, on the page at `source` if one is given."""
    if source:
        visitor.page.goto(source)
    with visitor.page.expect_navigation():
        visitor.page.evaluate("url => { location.href = url }", url)


@each_proxy
def test_into_the_application_and_out_again(newcomer, stack, start_application):
    visitor, page, inside = newcomer, newcomer.page, f"{stack.app}/app/inside"
    enrol(visitor, enrolment_link(stack, "--new", "bob"))
    visitor.photograph("enrolled")
    visitor.press(f"Continue to {stack.app.removeprefix('http://')}", "link")
    page.wait_for_url(f"{stack.app}/")
    sign_out = f"{stack.origin}/sign-out?return={inside}"

    follow(visitor, sign_out, f"http://other.localhost:{start_application(Echo)}")
    assert visitor.notice().startswith("You are still signed in.")
    follow(visitor, sign_out, inside)
    assert visitor.notice() == "Signed out."
    assert page.url == f"{stack.origin}/?return={inside}"
    visitor.photograph("operator")
    page.go_back()
    assert page.url.startswith(f"{stack.origin}/?return=")
    tab = visitor.new_tab(inside)
    assert tab.url.startswith(f"{stack.origin}/?return=")
    tab.close()

    # The fragment is also one of the page's own, and outlasts another and a reload.
    wanted = f"{inside}?q={'%E5%B1%B1/' * 300}&b=+#keys"
    visitor.open(wanted)
    page.evaluate("location.hash = 'register'")
    visitor.reload()
    visitor.start_sign_in("bob")
    page.wait_for_url(lambda url: url == wanted)
    visitor.sees('"remote-user": "bob"')


@each_proxy
def test_an_applications_scripts(newcomer, stack):
    page, url = newcomer.page, f"{stack.app}/app/"
    enrol(newcomer, enrolment_link(stack, "--new", "carol"))

    def fetch(options):
        return page.evaluate(f"""fetch("{url}", {{ credentials: "include", {options} }}).then(
            (answer) => answer.ok ? answer.json() : answer.status, () => "blocked")""")

    def listen():
        return page.evaluate(f"""new Promise((resolve) => {{
            const socket = new WebSocket("{url.replace("http", "ws")}");
            socket.onmessage = ({{ data }}) => {{ resolve(data); socket.close() }};
            socket.onerror = () => resolve("blocked");
        }})""")

    upload = 'method: "PUT", headers: { "X-Own": "1" }, body: new Uint8Array(3e6)'
    for source in url, stack.sibling:
        page.goto(source)
        seen = fetch(upload)
        assert (seen["method"], seen["size"], seen["remote-user"]) == ("PUT", 3e6, "carol")
        assert listen() == "carol"

    # The browser sends this host's requests with the cookie too. The application would answer them.
    page.goto(stack.stranger)
    assert [fetch(upload), fetch('method: "POST"'), listen()] == ["blocked"] * 3
    assert fetch("")["remote-user"] == "carol"

    page.goto(url)
    page.context.clear_cookies()
    assert [fetch(""), fetch('method: "POST"'), listen()] == [401, 401, "blocked"]


@each_proxy
def test_a_post_quantum_location_leads_its_owner_to_a_key(newcomer, stack):
    visitor, page, vault = newcomer, newcomer.page, f"{stack.app}/vault/"
    passkeys = Passkeys(page)
    enrol(visitor, enrolment_link(stack, "--new", "dave"))
    visitor.sign_out()

    visitor.open(vault)
    assert "choose “Sign in to add one”" in visitor.sign_in("dave")
    visitor.press("Sign in to add one", "link")
    visitor.sees("Sign in with the key that you have")
    assert visitor.sign_in("dave") == "Signed in."
    assert visitor.view() == "Your keys"
    visitor.sees("Add one and have the site's operator confirm it")
    visitor.photograph("needs-key")

    passkeys.close()
    visitor.start_adding("Blue")
    visitor.sees("Ask the site's operator to confirm Blue")
    admin(stack, "confirm", visitor.keys()[1]["id"])
    visitor.reload()
    visitor.sees("Sign in with Blue.")
    visitor.photograph("step-up")
    with page.expect_response("**/login/start") as started:
        visitor.press("Sign in")
    assert started.value.request.post_data_json == {"username": "dave", "postQuantum": True}
    page.wait_for_url(vault)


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
