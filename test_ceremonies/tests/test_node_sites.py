"""The npm package where Node sites run it: in bundlers, Jest, TypeScript, workerd, Better Auth."""

import json
import shutil
from http.cookiejar import CookieJar
from pathlib import Path

import pytest

from packages import package, run
from page_rig import PIN, D, S
from pqsk.testing import ApiError, User
from support import REPOSITORY

pytestmark = pytest.mark.packaged

KINDS = ["ES256", "ES384", "ES512", "EdDSA", "RS256", "PS256"]
EXPECTED = ",".join(["true"] * len(KINDS) + ["invalid_signature"])
ANSWERS = """
    import { Passkey } from "./test/keys.js";
    const challenge = Buffer.from("a challenge of our own").toString("base64url");
    const keys = [...%s, "ES256"].map((kind) => new Passkey(kind));
    keys.at(-1).sign = keys[0].sign;
    console.log(JSON.stringify(keys.map((key) => ({
      credential: { id: key.id, publicKey: [...key.publicKey], counter: 0 },
      response: Object.assign(key, { userHandle: "AQ" }).get({ challenge }),
    }))));
"""


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """A site's folder, with the package installed and some answers to verify."""
    site = tmp_path_factory.mktemp("node") / "site"
    shutil.copytree(Path(__file__).with_name("node_site"), site)
    run("npm", "install", "--ignore-scripts", package("npm"), cwd=site)
    script = ["--input-type=module", "-e", ANSWERS % KINDS]
    answers = run("node", *script, cwd=REPOSITORY / "relying_party/node")
    (site / "answers.json").write_text(answers)
    return site


def tool(folder, name, *arguments, **options):
    return run(folder / "node_modules/.bin" / name, *arguments, cwd=folder, **options)


@pytest.mark.parametrize(("form", "ending"), [("esm", "mjs"), ("cjs", "cjs")])
def test_a_bundle_runs_far_from_the_package(folder, tmp_path, form, ending):
    entry = """import { signIn } from "./sign-in.mjs"; import answers from "./answers.json";
        signIn(answers).then(console.log)"""
    options = ["--bundle", "--platform=node", f"--format={form}", "--log-level=error"]
    (tmp_path / f"site.{ending}").write_text(tool(folder, "esbuild", *options, input=entry))
    assert run("node", f"site.{ending}", cwd=tmp_path).strip() == EXPECTED


def test_jest_requires_it(folder):
    tool(folder, "esbuild", "sign-in.mjs", "--format=cjs", "--outfile=sign-in.js")
    (folder / "site.test.js").write_text(f"""test("signs in", async () => {{
        expect(await require("./sign-in.js").signIn(require("./answers.json"))).toBe("{EXPECTED}");
        expect(require("pqsk/express").passkeys).toBeInstanceOf(Function);
        expect(require("pqsk/playwright").standIn).toBeInstanceOf(Function);
        require("node:fs").accessSync(require("pqsk").browserModule);
    }});""")
    tool(folder, "jest", "--no-watchman", "--transform={}", "site.test.js")


def test_workerd_needs_no_flag(folder):
    entry = f"""import {{ signIn }} from "./sign-in.mjs"; import answers from "./answers.json";
        export default {{ async test() {{
          const outcomes = await signIn(answers);
          if (outcomes !== "{EXPECTED}") throw new Error(outcomes);
        }} }};"""
    options = ["--bundle", "--format=esm", "--conditions=workerd", "--loader:.wasm=copy"]
    tool(folder, "esbuild", *options, "--asset-names=core", "--outfile=worker.js", input=entry)
    (folder / "worker.capnp").write_text("""using Workerd = import "/workerd/workerd.capnp";
        const config :Workerd.Config = (services = [(name = "site", worker = (
          compatibilityDate = "2024-09-01",
          modules = [(name = "worker.js", esModule = embed "worker.js"),
                     (name = "core.wasm", wasm = embed "core.wasm")]))]);""")
    tool(folder, "workerd", "test", "worker.capnp")


@pytest.mark.parametrize("module", ["commonjs", "node16"])
def test_a_commonjs_typescript_project_has_its_types(folder, module):
    (folder / f"{module}.ts").write_text("""
        import { type Credential, RelyingParty, type Store } from "pqsk";
        import { Client } from "pqsk/browser";
        import { passkeys } from "pqsk/express";
        async function check(store: Store<Credential & { owner: number }>) {
          const rp = new RelyingParty({ origins: ["https://example.com"], store });
          const done = await rp.verifyAuthenticationResponse({ response: 0, state: "" });
          const owner: number = done.authenticationInfo.credential.owner;
          // @ts-expect-error
          new Client().signIn({ username: owner });
          // @ts-expect-error
          passkeys({ origins: [], store });
        }
        console.log(typeof RelyingParty, typeof passkeys, typeof Client);
    """)
    options = {"strict": True, "module": module, "target": "es2022", "types": []}
    config = {"compilerOptions": options | {"skipLibCheck": True}, "files": [f"{module}.ts"]}
    (folder / f"{module}.json").write_text(json.dumps(config))
    tool(folder, "tsc", "--project", f"{module}.json")
    assert run("node", f"{module}.js", cwd=folder).split() == ["function"] * 3


@pytest.fixture
def pqsk_site(folder, pqsk_start_app):
    if int(run("node", "-p", "parseInt(process.versions.node)")) < 24:
        pytest.skip("needs Node 24, for its SQLite")
    return pqsk_start_app("node", "better-auth.mjs", cwd=folder)


ALICE = {"name": "Alice", "email": "alice@example.com", "password": "a long password"}
OPTIONS = "/passkey/generate-authenticate-options"


def test_better_auth_in_a_browser(pqsk_site, pqsk_browser, pqsk_user, pqsk_key):
    page = pqsk_browser.page
    pqsk_key.set_pin(PIN)
    page.goto(pqsk_site.origin)

    def call(script, pins=0):
        page.evaluate(f"() => {{ window.result = null; auth.{script}.then(r => result = r) }}")
        if pins:
            pqsk_browser.enter_pin(PIN)
        if "onRetry" in script and pqsk_browser.name == "chromium":
            pqsk_browser.choose_account(ALICE["email"])
        if pins == 2:
            page.wait_for_function("window.retried")
            pqsk_browser.enter_pin(PIN)
        result = page.wait_for_function("window.result").json_value()
        assert not result["error"]
        return result["data"]

    call(f"signUp.email({json.dumps(ALICE)})")
    assert call("passkey.addPasskey()", pins=1)["deviceType"] == "singleDevice"
    named, nameless = "{ email: ' Alice@example.com' }", "{ onRetry: () => window.retried = true }"
    for losses, wishes, pins in (0, nameless, 1), (S + D, named, 1), (S, nameless, 2):
        call("signOut()")
        options = pqsk_site.get(f"/api/auth{OPTIONS}?email={ALICE['email']}")
        for _ in range(losses):
            pqsk_user.get(options)
        call(f"signIn.passkey({wishes})", pins)
        assert call("getSession()")["user"]["email"] == ALICE["email"]
    assert len(call("passkey.listUserPasskeys()")) == 1


def test_better_auths_own_passkeys_go_on_working(pqsk_site, pqsk_user, pqsk_start_key):
    def register(user, base):
        options = pqsk_site.get(f"{base}/passkey/generate-register-options", user.cookies)
        options["authenticatorSelection"] = {"residentKey": "required"}
        return user.post(f"{base}/passkey/verify-registration", {"response": user.create(options)})

    def refusal(call, *arguments):
        with pytest.raises(ApiError) as caught:
            call(*arguments)
        return caught.value.status, caught.value.body["code"]

    def sign(user, query):
        user.cookies = CookieJar()
        return {"response": user.get(pqsk_site.get(f"/api/auth{OPTIONS}{query}", user.cookies))}

    verify = "/api/auth/passkey/verify-authentication"
    assert refusal(register, pqsk_user, "/api/auth") == (401, "UNAUTHORIZED")
    pqsk_user.post("/stock/sign-up/email", ALICE)
    register(pqsk_user, "/stock")  # An ordinary passkey, with no PIN.
    for query in "", f"?email={ALICE['email']}":
        signed = sign(pqsk_user, query)
        assert pqsk_user.post(verify, signed)["user"]["email"] == ALICE["email"]
        assert refusal(pqsk_user.post, verify, signed) == (400, "UNKNOWN_CEREMONY")

    new = User(pqsk_start_key(), pqsk_site)
    new.cookies = pqsk_user.cookies
    assert refusal(register, new, "/api/auth") == (400, "USER_NOT_VERIFIED")
    new.key.set_pin(PIN)
    register(new, "/api/auth")
    new.key.force_flags(uv=False)
    assert refusal(new.post, verify, sign(new, "")) == (400, "USER_NOT_VERIFIED")
    assert len(pqsk_site.get(f"/api/auth{OPTIONS}?email=bob@example.com")["allowCredentials"]) == 1
