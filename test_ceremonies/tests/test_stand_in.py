"""The stand-in for `navigator.credentials`, from Python and from JavaScript."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pqsk.testing.browser import MissingTool
from pqsk.testing.browser._browser import _launch_options
from support import REPOSITORY, SOURCE

playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")

# Runs a call of the browser module, and gives its result or the code of its error.
CALL = """async ([method, options]) => {
    const client = new (await import("/pqsk.js")).Client();
    if (options.extensions) options.extensions.prf.eval.first = new Uint8Array(32);
    const result = await client[method](options).catch(({ code, cause }) => ({ code, cause }));
    const secret = result.extensions?.prf.results?.first;
    return { ...result, secret: secret && [...new Uint8Array(secret)] };
}"""
CREATE_UNNAMED = """() => {
    const [id, pubKeyCredParams] = [new Uint8Array(16), [{ type: "public-key", alg: -48 }]];
    const user = { id, name: "carol", displayName: "" };
    const publicKey = { rp: { name: "Site" }, user, challenge: id, pubKeyCredParams };
    globalThis.stopper = new AbortController();
    globalThis.made = navigator.credentials.create({ publicKey, signal: stopper.signal });
    return new Promise((done) => setTimeout(done)); // The request has left by then.
}"""
PRF = {"extensions": {"prf": {"eval": {}}}}


def headless(name):
    try:
        options = _launch_options(name)
    except MissingTool as error:
        pytest.skip(str(error))
    return options | {"args": [word for word in options.get("args", []) if "x11" not in word]}


@pytest.mark.parametrize("name", ["chromium", "firefox"])
def test_from_python(name, pqsk_stand_in, pqsk_key, pqsk_server):
    with playwright.sync_playwright() as driver, driver[name].launch(**headless(name)) as browser:
        page = browser.new_page()
        pqsk_stand_in.install(page)
        page.goto(pqsk_server.origin)

        def call(method, **options):
            return page.evaluate(CALL, [method, options])

        pqsk_key.set_pin("1234")
        assert call("register", username="alice", discoverable=True, **PRF)["algorithm"] == -65601
        assert call("register", addKey=True)["code"] == "already_registered"
        first, second = (call("signIn", username="alice", **PRF) for _ in range(2))
        assert (first["username"], len(first["secret"])) == ("alice", 32)
        assert first["secret"] == second["secret"]

        page.evaluate("fetch('/api/logout', {method: 'POST'}).then(() => {})")
        pqsk_stand_in.algorithms = [-48]
        assert call("register", username="bob", discoverable=True)["algorithm"] == -48
        pqsk_stand_in.autofill = True
        for account, method in ("alice", "signIn"), ("bob", "autofill"):
            pqsk_stand_in.account = account
            assert call(method)["username"] == account

        pqsk_key.touch("hold")
        page.evaluate(CREATE_UNNAMED)
        pqsk_key.wait_for_prompt()
        assert page.evaluate("stopper.abort(), made.catch((error) => error.name)") == "AbortError"
        pqsk_key.touch("accept")

        pqsk_key.touch_next("deny")
        assert call("signIn", username="bob")["code"] == "not_allowed"
        pqsk_key.force_flags(up=False)
        assert call("signIn", username="bob")["code"] == "user_not_present"
        pqsk_key.pin = "4321"
        assert call("signIn", username="bob")["code"] == "not_allowed"


def test_from_javascript(pqsk_server, tmp_path):
    kit = tmp_path / "kit"
    kit.write_text(f'#!/bin/sh\nPYTHONPATH="{SOURCE}" exec "{sys.executable}" -m pqsk "$@"')
    kit.chmod(0o755)
    driver = Path(playwright.__file__).parents[1] / "driver"  # Node, and playwright-core.
    options = headless("chromium")
    script = f"""
        import assert from "node:assert/strict";
        import {{ chromium }} from "{driver}/package/index.mjs";
        import {{ fixtures, standIn }} from "{REPOSITORY}/relying_party/node/lib/playwright.js";
        const {{ executable_path: executablePath, args }} = {json.dumps(options)};
        const browser = await chromium.launch({{ executablePath, args }});
        const context = await browser.newContext();
        await fixtures.pqskKey({{ context }}, async (key) => {{
            const page = await context.newPage();
            await page.goto("{pqsk_server.origin}");
            const call = (what, more) =>
                page.evaluate({CALL}, [what, {{ username: "a", ...more }}]);
            await key.setPin("1234");
            await key.configure({{ algorithms: [-48] }});
            assert.equal((await call("register", {json.dumps(PRF)})).algorithm, -48);
            await key.touch("hold");
            const held = call("signIn", {json.dumps(PRF)});
            await key.waitForPrompt();
            await key.touch("accept");
            assert.equal((await held).secret.length, 32);
            await key.touchNext("deny");
            assert.equal((await call("signIn")).code, "not_allowed");
            await key.forceFlags({{ up: false }});
            assert.equal((await call("signIn")).code, "user_not_present");
            await assert.rejects(key.configure({{ typo: 1 }}), /typo/);
        }}).finally(() => browser.close());
        process.env.PQSK_KIT = "/nowhere";
        await assert.rejects(standIn(context), /set PQSK_KIT/);
    """
    command = [driver / "node", "--input-type=module", "--eval", script]
    subprocess.run(command, env=os.environ | {"PQSK_KIT": str(kit)}, check=True, timeout=300)
