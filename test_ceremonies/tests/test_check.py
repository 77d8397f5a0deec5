"""`pqsk-kit check` finds each planted fault and no other, and says when it cannot tell."""

import io
import json
import select
import socket
from hashlib import sha256
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import webauthn
from fido2.webauthn import AttestationObject

from planted_site import OFFERED, PlantedSite
from pqsk import Record, verify
from pqsk.__main__ import main
from pqsk.testing.check._cases import cases
from pqsk.testing.check._judge import run_cases
from pqsk.testing.check._reach import Adapter, Limits, Session
from pqsk.testing.check._tester import Tester as Visitor
from support import REPOSITORY

CASES = {case.name: case for case in cases(list(OFFERED))}
PAGE = b"""<title>Site</title><input aria-label="Name"><button>register</button>
<button>signIn</button><output></output><script type="module">
import { Client } from "/pqsk.js";
const $ = (name) => document.querySelector(name);
onclick = ({ target }) => new Client()[target.textContent]({ username: $("input").value })
  .then(() => "Welcome", () => "No").then((text) => ($("output").value = text));
</script>"""
STEPS = """
def press(page, name, button):
    page.get_by_label("Name").fill(name)
    page.get_by_role("button", name=button).click()

def register(page, name):
    press(page, name, "register")
    page.get_by_text("Welcome").wait_for()

def sign_in(page, name):
    press(page, name, "signIn")
    return page.locator("output:not(:empty)").inner_text() == "Welcome"
"""
ADAPTER = """
def ceremony(site, kind, name, key):
    print("not into the JSON")
    start = site.post(f"/api/{kind}/start", {"username": name})
    assert site.cookie("visitor")
    body = {"ceremony": start["ceremony"], "credential": key(start)}
    return "username" in site.post(f"/api/{kind}/finish", body)

register = lambda site, name, key: ceremony(site, "register", name, key)
sign_in = lambda site, name, key: ceremony(site, "login", name, key)
"""


@pytest.mark.parametrize("fault", [None, *CASES])
def test_one_planted_fault_gives_exactly_that_finding(fault, monkeypatch):
    site = PlantedSite(fault)

    def send(session, request, cookies):  # Sockets would triple the time.
        status, answer = site.post(request.selector, json.loads(request.data))
        session.visit.hear(status, body := json.dumps(answer).encode(), None)
        return status, body

    monkeypatch.setattr(Session, "_send", send)
    tester = Visitor(Adapter(site.origin, Limits(1, bool)))
    tester.begin()
    results = list(run_cases(tester, CASES.values()))
    found = {
        r.case.name: r.outcome for r in results if r.outcome in ("fail", "warn") or r.undecided
    }
    assert found == ({fault: "warn" if CASES[fault].policy else "fail"} if fault else {})
    assert fault or {result.outcome for result in results} == {"pass"}


@pytest.fixture
def web(start_application):
    """A planted site on loopback. Its `mood` may change each status and answer."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/pqsk.js":
                return self.reply(
                    200, (REPOSITORY / "relying_party/web/pqsk.js").read_bytes(), "javascript"
                )
            return self.reply(200, PAGE, "html")

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            web.paths.append(self.path)
            status, answer = web.mood(*web.site.post(self.path, body))
            self.reply(
                status,
                answer if isinstance(answer, bytes) else json.dumps(answer).encode(),
                "plain",
            )

        def reply(self, status, body, kind):
            self.send_response(status)
            for header in {"Content-Type": f"text/{kind}", **web.headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    url = f"http://localhost:{start_application(Handler)}"
    web = SimpleNamespace(url=url, site=PlantedSite(None, url), paths=[], mood=lambda *r: r)
    web.headers = {"Set-Cookie": "visitor=1; Secure; Path=/"}
    return web


@pytest.fixture
def kit(monkeypatch, capsys):
    """Runs the command with no `pqsk` program, and with every host but loopback cut off."""
    look_up = socket.getaddrinfo

    def confined(host, *arguments, **options):
        if host not in ("localhost", "127.0.0.1"):
            run.asked.append(host)
            raise OSError("cut off")
        return look_up(host, *arguments, **options)

    def run(*words):
        monkeypatch.setattr("sys.argv", ["pqsk-kit", *map(str, words)])
        status, (output, errors) = main(), capsys.readouterr()
        if "needs Playwright" in errors or "playwright install" in errors:
            pytest.skip("needs Playwright and Chromium")
        return status, output, errors

    run.asked = []
    monkeypatch.setattr(socket, "getaddrinfo", confined)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("PQSK_BIN", "/nowhere")
    return run


def outcomes(output):
    return {entry["check"]: entry["outcome"] for entry in json.loads(output)["checks"]}


def test_a_finding_is_explained_and_runs_alone(web, kit, tmp_path):
    web.site.fault = "sign-in/origin"
    web.mood = lambda status, answer: (status, answer | {"token": "s3cret" * 6})
    status, table, _ = kit("check", web.url, "--junit", tmp_path / "out.xml", "--rate", 5000)
    assert status == 1
    assert "FAIL sign-in/origin (WebAuthn Level 3, 7.2 step 12)" in table
    assert '"origin":"https://elsewhere.example"' in table
    assert table.endswith("keys: yes (offered: yes, preferred: yes, working: yes).\n")
    suite = ElementTree.parse(tmp_path / "out.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == (str(len(CASES)), "1")
    assert "s3cret" * 2 not in table

    alone = table.partition("Run it alone: pqsk-kit ")[2].splitlines()[0].split()
    status, output, _ = kit(*alone, "--json")
    [entry] = json.loads(output)["checks"]
    assert (status, entry["check"], entry["received"][:3]) == (1, "sign-in/origin", "200")
    assert entry["sent"]["response"]["signature"]
    assert kit("check", web.url, "--only", "sign-in/typo")[0] == 2
    web.site.fault = "sign-in/signature"
    assert kit("check", web.url, "--only", web.site.fault)[1].endswith("working: no).\n")


@pytest.mark.parametrize(
    ("way", "text"), [("--adapter", ADAPTER), ("--steps", STEPS)], ids=["adapter", "steps"]
)
@pytest.mark.parametrize("fault", ["sign-in/replay", "registration/rp-id"])
def test_other_ways_to_a_site(web, kit, tmp_path, way, text, fault):
    web.site.fault = fault
    if fault == "registration/rp-id":  # Many sites refuse with the status 200.
        web.mood = lambda status, answer: (200, answer if status == 200 else b"")
        text = text.replace('page.get_by_text("Welcome").wait_for()', text.splitlines()[-1].strip())
    (tmp_path / "way.py").write_text(text)
    names = ["algorithm/sdmss-128", "registration/rp-id", "sign-in/type", "sign-in/replay"]
    only = [f"--only={name}" for name in names]
    status, output, _ = kit("check", web.url, way, tmp_path / "way.py", "--json", *only)
    assert (status, outcomes(output)) == (1, dict.fromkeys(names, "pass") | {fault: "fail"})


@pytest.mark.parametrize(
    ("after", "status", "words"),
    [(0, 403, "honest"), (9, 400, "broke"), (9, 429, "limits the rate"), (9, 503, "unavailable")],
)
def test_a_broken_or_limited_site_never_passes(web, kit, after, status, words):
    web.mood = lambda *reply: (status, {"error": "no"}) if len(web.paths) > after else reply
    code, output, errors = kit("check", web.url, "--json", "--only", "sign-in/*")
    assert (code, set(outcomes(output).values()) - {"skip"}) == (2, set())
    assert words in errors


def test_a_limit_on_wrong_answers_is_no_refusal_and_a_crash_is_a_warning(web, kit):
    web.headers["Retry-After"] = "0"
    for refusal, expected in (429, (2, "skip")), (500, (0, "warn")):
        web.mood = lambda status, answer, new=refusal: (new if status == 400 else status, answer)
        status, output, _ = kit("check", web.url, "--json", "--only", "sign-in/type")
        assert (status, outcomes(output)["sign-in/type"]) == expected
    web.mood = lambda *reply: (429, {}) if len(web.paths) % 5 == 0 else reply
    assert kit("check", web.url, "--only", "sign-in/type")[0] == 0


def test_it_asks_before_it_leaves_loopback(web, kit, monkeypatch, tmp_path):
    for host in "site.invalid", "localhost.invalid", "127.0.0.1.invalid":
        status, _, errors = kit("check", f"http://{host}")
        assert (status, f"{host} is not this machine" in errors) == (2, True)
    web.mood, web.headers["Location"] = lambda *_: (302, {}), "http://moved.invalid/"
    assert "moved.invalid is not this machine" in kit("check", web.url)[2]
    assert kit.asked == []

    for typed, flags, asked in ("\n", [], 0), ("y\n", [], 1), ("", ["--yes"], 2):
        terminal = io.StringIO(typed)
        terminal.isatty = lambda: True
        monkeypatch.setattr("sys.stdin", terminal)
        assert ("[y/N]" in kit("check", "http://site.invalid", *flags)[2]) == (not flags)
        assert kit.asked == ["site.invalid"] * asked


def test_the_browser_stays_on_the_hosts_that_it_was_given(web, kit, tmp_path):
    """Another loopback address stands for the rest of the world."""
    with socket.create_server(("127.0.0.2", 0)) as elsewhere:
        away = f"page.goto('http://127.0.0.2:{elsewhere.getsockname()[1]}')"
        (tmp_path / "away.py").write_text(f"register = sign_in = lambda page, name: {away}")
        status, _, errors = kit("check", web.url, "--steps", tmp_path / "away.py")
        assert (status, "could not reach 127.0.0.2" in errors) == (2, True)
        assert select.select([elsewhere], [], [], 0)[0] == []


def test_mistakes_are_named_in_one_line(web, kit, tmp_path):
    adapter = tmp_path / "adapter.py"
    for text, words in [
        ("def register(", "SyntaxError"),
        ("register = print", "has no function sign_in"),
        (ADAPTER.replace('["ceremony"]', '["id"]'), "line 6: KeyError: 'id'"),
    ]:
        adapter.write_text(text)
        status, _, errors = kit("check", web.url, "--adapter", adapter)
        assert (status, words in errors.splitlines()[-1]) == (2, True)
    assert "RP ID is localhost" in kit("check", web.url.replace("localhost", "127.0.0.1"))[2]
    for status in 200, 403, 404:
        web.mood = lambda *_, status=status: (status, PAGE * 9)
        for command in "try", "check":
            line = kit(command, web.url)[2].splitlines()[-1]
            assert ("--adapter FILE" in line, "<" in line, len(line) < 300) == (True, False, True)


def test_the_vectors_verify(kit):
    document, text = json.loads(kit("vectors", "--json")[1]), kit("vectors")[1]
    site = {"expected_rp_id": document["rp_id"], "expected_origin": document["origin"]}
    encode, seen = webauthn.helpers.bytes_to_base64url, set()
    for name, example in document["vectors"].items():
        made, signed = (
            {member: bytes.fromhex(value) for member, value in example[ceremony].items()}
            for ceremony in ("registration", "authentication")
        )
        assert f"challenge = h'{signed['challenge'].hex()}'" in text
        public = AttestationObject(made["attestationObject"]).auth_data.credential_data.public_key
        if "sdmss" in name:
            message = signed["authenticatorData"] + sha256(signed["clientDataJSON"]).digest()
            verified = verify(Record.from_bytes(public[-1]), message, signed["signature"])
            assert name.endswith(verified.tier)
            assert bytes(verified.record) == signed["next_public_key"]
            seen.add(verified.tier)
            continue
        outer = dict.fromkeys(["id", "rawId"], encode(made["credential_id"])) | {
            "type": "public-key"
        }
        first, second = (
            {"credential": outer | {"response": {k: encode(v) for k, v in parts.items()}}}
            | {"expected_challenge": parts["challenge"], **site}
            for parts in (made, signed)
        )
        key = webauthn.verify_registration_response(**first, supported_pub_key_algs=[public[3]])
        webauthn.verify_authentication_response(
            **second,
            credential_public_key=key.credential_public_key,
            credential_current_sign_count=0,
        )
        seen.add(public[3])
    assert seen == {-48, -49, -50, "shallow", "deep", "backup"}
