"""WebAuthn Level 3 through `pqsk.js`, in real browsers with the software key."""

import base64

from page_rig import PIN, chromium_only

HELPERS = """
const bytes = (text) => new TextEncoder().encode(text);
const hex = (buffer) => new Uint8Array(buffer).toHex();
"""


def with_pin(visitor, script):
    visitor.run(f"{HELPERS} window.outcome = (async () => {{ {script} }})()")
    visitor.browser.enter_pin(PIN)
    return visitor.page.evaluate("window.outcome")


def open_without_autofill(visitor, server):
    """The page's own offer of passkeys would keep the browser busy."""
    visitor.open(f"{server.origin}/#register")
    sent = []
    visitor.page.expose_function("report", lambda body: sent.append(body or ""))
    visitor.run("""
        const real = fetch;
        window.fetch = (url, init) => report(init.body).then(() => real(url, init))""")
    return sent


def test_prf_outputs_are_stable_and_stay_in_the_browser(newcomer, pqsk_server, pqsk_key):
    pqsk_key.set_pin(PIN)
    sent = open_without_autofill(newcomer, pqsk_server)
    register = """
        const options = { username: "alice", discoverable: true, userVerification: "required" };
        return (await pqsk.register({ ...options, extensions: { prf: {} } })).extensions"""
    outputs = with_pin(newcomer, register)
    assert (outputs["prf"]["enabled"], outputs["credProps"]["rk"]) == (True, True)

    def derive(prf):
        script = f"""
            const options = {{ username: "alice", userVerification: "required" }};
            const done = await pqsk.signIn({{ ...options, extensions: {{ prf: {prf} }} }});
            return hex(done.extensions.prf.results.first)"""
        return bytes.fromhex(with_pin(newcomer, script))

    secret = derive('{ eval: { first: bytes("notes") } }')
    assert len(secret) == 32
    [key] = newcomer.keys()
    by_key = f'{{ evalByCredential: {{ "{key["id"]}": {{ first: bytes("notes") }} }} }}'
    assert derive(by_key) == secret
    assert derive('{ eval: { first: bytes("mail") } }') != secret

    assert sum("clientExtensionResults" in body for body in sent) == 4
    assert not any("results" in body for body in sent)
    assert base64.urlsafe_b64encode(secret).decode().rstrip("=") not in "".join(sent)


@chromium_only
def test_a_large_blob_is_kept_on_the_key(newcomer, pqsk_server, pqsk_key):
    pqsk_key.set_pin(PIN)
    sent = open_without_autofill(newcomer, pqsk_server)

    def blob(ceremony, inputs, then):
        options = f'username: "alice", discoverable: true, extensions: {{ largeBlob: {inputs} }}'
        script = f"const {{ largeBlob }} = (await pqsk.{ceremony}({{ {options} }})).extensions;"
        return with_pin(newcomer, f"{script} return {then}")

    assert blob("register", '{ support: "required" }', "largeBlob.supported")
    assert blob("signIn", '{ write: bytes("diary!") }', "largeBlob.written")
    assert blob("signIn", "{ read: true }", "hex(largeBlob.blob)") == b"diary!".hex()
    assert not any('"blob"' in body or '"write"' in body for body in sent)


@chromium_only
def test_a_sign_in_can_demand_a_pin_where_the_policy_does_not(
    newcomer, pqsk_start_server, pqsk_key
):
    server = pqsk_start_server("--user-verification", "discouraged")
    open_without_autofill(newcomer, server)
    newcomer.run("await pqsk.register({ username: 'alice' })")
    pqsk_key.set_pin(PIN)
    assert newcomer.run("return pqsk.signIn({ username: 'alice' })")["tier"] == "shallow"

    script = "return pqsk.signIn({ username: 'alice', userVerification: 'required' })"
    with newcomer.page.expect_response("**/login/start") as started:
        assert with_pin(newcomer, script)["tier"] == "shallow"
    assert started.value.json()["publicKey"]["userVerification"] == "required"
