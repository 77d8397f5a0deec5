"""Firefox ESR 140, which Playwright cannot drive, so a page does the work by itself."""

import json
import os
import subprocess
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler
from queue import Queue

import pytest

from desk import PATIENCE
from pqsk.testing.browser._browser import _FIREFOX_PREFERENCES, _isolated
from pqsk.testing.browser._screen import Screen

PAGE = b"""<script>
const id = new TextEncoder().encode("sd-MSS\\x01\\x01alice");
const publicKey = {
  rp: {name: "site"}, user: {id, name: "alice", displayName: "alice"}, challenge: id,
  pubKeyCredParams: [{type: "public-key", alg: -7}],
  authenticatorSelection: {userVerification: "discouraged"},
};
const register = () => navigator.credentials.create({publicKey}).then(
  (made) => fetch("/", {method: "POST", body: made.rawId}),
  () => setTimeout(register, 200),  // Until the window is active.
);
register();
</script>"""
QUIET = {
    "datareporting.policy.dataSubmissionEnabled": False,
    "browser.preonboarding.enabled": False,
}


@pytest.mark.skipif("PQSK_FIREFOX_140" not in os.environ, reason="PQSK_FIREFOX_140 is not set")
def test_it_registers_sd_mss(pqsk_hidraw, start_application, tmp_path):
    """It falls back to U2F, and so to ES256, if getInfo lists an algorithm unknown to it."""
    posted = Queue()

    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + PAGE)

        def do_POST(self):
            posted.put(self.rfile.read(int(self.headers["Content-Length"])))
            self.do_GET()

    preferences = (_FIREFOX_PREFERENCES | QUIET).items()
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(on)});" for name, on in preferences)
    (tmp_path / "user.js").write_text("\n".join(lines))
    url = f"http://localhost:{start_application(Site)}/"
    with ExitStack() as stack:
        screen = stack.enter_context(closing(Screen(tmp_path)))
        command = [os.environ["PQSK_FIREFOX_140"], "--no-remote", "--profile", tmp_path, url]
        env = _isolated(pqsk_hidraw.environment(), tmp_path) | screen.environment
        stack.callback(stack.enter_context(subprocess.Popen(command, env=env)).kill)
        assert posted.get(timeout=PATIENCE).endswith(b"sd-MSS")
