"""Unmodified clients sign in through Chromium: openid-client, Authlib, and the guide's Gitea."""

import json
import os
import re
import shutil
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import flask
import pytest
from authlib.integrations.flask_client import OAuth
from werkzeug.serving import make_server

from page_rig import chromium_only
from pqsk.testing import User
from pqsk.testing._site import _free_port
from serve_rig import admin, call, eventually, running
from support import REPOSITORY
from test_guides import following

pytestmark = chromium_only


def arrival(visitor):
    """What the client's site says once the browser is back there."""
    visitor.page.wait_for_url(re.compile(r"^http://app\.localhost:\d+/callback"))
    return json.loads(visitor.page.inner_text("body"))


def test_openid_client_with_ml_dsa(provider, newcomer, pqsk_key, tmp_path):
    node = shutil.which("node") and subprocess.check_output(["node", "-v"], text=True)
    if not node or int(node[1:].partition(".")[0]) < 24:
        pytest.skip("openid-client needs Node.js 24 for ML-DSA")
    site = shutil.copytree(Path(__file__).with_name("openid-client"), tmp_path / "site")
    fetch = subprocess.run(["npm", "ci", "--ignore-scripts"], cwd=site, capture_output=True)
    if fetch.returncode:
        pytest.skip(f"npm cannot fetch openid-client: {fetch.stderr.decode()[-300:]}")
    port, page = str(_free_port()), newcomer.page
    home = f"http://app.localhost:{port}/"
    client = provider.client("--alg", "ML-DSA-44", "--post-quantum", uri=home + "callback")
    User(pqsk_key, provider.server, "alice").register()
    settings = {"PORT": port, "HOME_PAGE": home, "ISSUER": provider.server.origin}
    settings |= {"CLIENT_ID": client.id, "CLIENT_SECRET": client.secret}
    with running(["node", "site.js"], site, **settings) as process:
        assert process.stdout.readline() == "ready\n", process.stderr.read()
        newcomer.open(home + "login")
        newcomer.start_sign_in("alice")
        first = arrival(newcomer)
        assert first["claims"]["acr"] == "post-quantum"
        assert first["info"]["preferred_username"] == "alice"

        page.goto(home + "login")
        assert arrival(newcomer)["claims"]["sid"] == first["claims"]["sid"]
        newcomer.open(home + "login?prompt=login")
        newcomer.start_sign_in("alice")
        assert arrival(newcomer)["claims"]["sid"] != first["claims"]["sid"]

        page.goto(home + "logout")
        assert page.url == home
        page.goto(home + "login?prompt=none")
        assert "error=login_required" in page.url


def test_authlib_with_rs256(provider, newcomer, pqsk_key, request):
    site = flask.Flask(__name__)
    site.secret_key = "for this test"
    server = make_server("127.0.0.1", 0, site, threaded=True)
    home = f"http://app.localhost:{server.port}/"
    # The JWKS then has a kind of key that Authlib does not know.
    provider.client("--alg", "ML-DSA-44")
    client = provider.client("--group", "staff", uri=home + "callback")
    pqsk = OAuth(site).register(
        "pqsk",
        client_id=client.id,
        client_secret=client.secret,
        server_metadata_url=provider.server.origin + "/.well-known/openid-configuration",
        client_kwargs={"scope": "openid email groups", "code_challenge_method": "S256"},
    )
    site.add_url_rule("/login", "login", lambda: pqsk.authorize_redirect(client.uri))

    @site.get("/callback")
    def callback():
        both = [pqsk.authorize_access_token()["userinfo"], pqsk.userinfo()]
        return json.dumps(both), {"content-type": "text/plain"}

    threading.Thread(target=server.serve_forever).start()
    request.addfinalizer(server.shutdown)
    User(pqsk_key, provider.server, "bob").register()
    newcomer.open(home + "login")
    newcomer.start_sign_in("bob")
    newcomer.sees(f"You are signed in as bob, and that account may not use {client.name}.")
    newcomer.photograph("oidc-not-allowed")
    provider.admin("account", "bob", "--groups", "staff", "--email", "bob@example.com")
    newcomer.page.reload()
    for claims in arrival(newcomer):
        assert (claims["email"], claims["groups"]) == ("bob@example.com", ["staff"])


def test_a_popup_keeps_its_opener(provider, newcomer):
    home, page = f"http://app.localhost:{_free_port()}/", newcomer.page
    client = provider.client(uri=home + "callback")
    page.context.route(home + "**", lambda route: route.fulfill(body="", content_type="text/html"))
    page.goto(home)
    with page.expect_popup() as opened:
        page.evaluate("url => void open(url)", provider.server.origin + client.request())
    popup = opened.value
    popup.wait_for_url(re.compile("return="))
    assert popup.evaluate("opener !== null")
    for route in "/", "/admin?return=x":
        assert provider.get(route).headers["cross-origin-opener-policy"] == "same-origin"


@pytest.fixture
def guide():
    """Runs docs/oidc.md on free ports, and gives the link, Gitea's address and the database."""
    tools = os.environ.get("PQSK_GITEA_BIN")
    if not tools:
        pytest.skip("needs PQSK_GITEA_BIN, the bin folder of conda-forge's gitea and caddy")
    ports = {port: str(_free_port()) for port in ("8443", "8441", "8442")}

    def on_our_ports(text):
        return re.sub("844[123]", lambda port: ports[port[0]], text)

    def answers():
        with suppress(OSError):
            return call(f"127.0.0.1:{ports['8442']}", "GET", "/api/healthz").status == 200

    # Gitea makes its only user an administrator, whatever their groups.
    other = "create --admin --username other --email other@example.com --random-password"
    page = (REPOSITORY / "docs/oidc.md").read_text()
    page += f"```sh\ngitea -c $PWD/app.ini admin user {other}\n```\n"
    env = {
        "PATH": f"{tools}:{os.environ['PATH']}",
        "GITEA_I_AM_BEING_UNSAFE_RUNNING_AS_ROOT": "true",
    }
    with following(page, on_our_ports, **env) as (status, home):
        log = home.with_name("log").read_text()
        assert (status, "group: X25519MLKEM768" in log) == (0, True)
        eventually(answers)
        link = re.search(r"https\S+#enrol=\S+", log)[0]
        yield link, f"https://git.localhost:{ports['8443']}/", f"sqlite:{home}/team/pqsk.db"


def test_the_guide_leads_to_gitea_with_groups_and_logout(guide, newcomer):
    (link, gitea, database), page = guide, newcomer.page
    # The reader accepts the warning about Caddy's own certificates.
    devtools, groups = page.context.new_cdp_session(page), set()
    devtools.send("Security.setIgnoreCertificateErrors", {"ignore": True})
    devtools.send("Network.enable")
    details = lambda event: event["response"].get("securityDetails", {})  # noqa: E731
    devtools.on(
        "Network.responseReceived", lambda e: groups.add(details(e).get("keyExchangeGroup"))
    )

    def enter():
        page.goto(gitea + "user/login")
        page.get_by_role("link", name="Sign in with pqsk").click()

    def is_administrator():
        page.wait_for_url(gitea)
        page.goto(gitea + "user/settings")
        assert page.input_value("#username") == "alice"
        assert "alice@example.com" in page.inner_text("body")
        return page.goto(gitea + "-/admin/users").status == 200

    newcomer.open(link)
    page.locator("#enrol").get_by_role("button").first.press("Enter")
    newcomer.sees("Your key is registered.")
    enter()
    assert is_administrator()

    page.locator("#navbar .dropdown").filter(has_text="Sign Out").click()
    page.get_by_text("Sign Out").click()
    newcomer.sees("You are signed in as alice.")
    newcomer.photograph("oidc-sign-out")
    newcomer.press("Sign out")
    page.wait_for_url(gitea)

    admin(database, "account", "alice", "--groups", "git")
    enter()
    newcomer.start_sign_in("alice")
    assert not is_administrator()
    assert groups - {None} == {"X25519MLKEM768"}
