// The module against a scripted server and a scripted browser. Real browsers are in test_ceremonies/.
import assert from "node:assert/strict";
import { beforeEach, test } from "node:test";

import { Client } from "../pqsk.js";

const bytes = (...values) => Uint8Array.from(values).buffer;
const START = [200, { ceremony: "first", publicKey: { challenge: "-_8" } }];
const HINTED = { challenge: "AQ", allowCredentials: [{ type: "public-key", id: "Ag", transports: ["smoke"] }] };
const RETRY = [409, { error: "retry", message: "Once more.", ceremony: "second", publicKey: HINTED }];
const SIGNED_IN = [200, { username: "ada", tier: "deep" }];

const credential = (response) => ({
  id: "-_8",
  rawId: bytes(0xfb, 0xff),
  type: "public-key",
  authenticatorAttachment: null,
  getClientExtensionResults: () => ({}),
  response: { clientDataJSON: bytes(1), ...response },
});
const sign = async () => credential({ authenticatorData: bytes(2), signature: bytes(3), userHandle: bytes() });
const wait = ({ signal }) => new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));

let client, sent, asked;

function server(...replies) {
  globalThis.fetch = async (url, { method, body, signal }) => {
    signal?.throwIfAborted();
    sent.push({ route: `${method} ${url}`, body: body && JSON.parse(body) });
    const [status, reply] = replies.shift();
    return new Response(typeof reply === "string" ? reply : JSON.stringify(reply), { status });
  };
}

/** Scripts the browser's answers. The promise resolves when it is first asked. */
function browser(...answers) {
  return new Promise((resolve) => {
    const next = (options) => {
      asked.push(options);
      resolve();
      return answers.shift()(options);
    };
    const value = { credentials: { create: next, get: next } };
    Object.defineProperty(globalThis, "navigator", { value, configurable: true });
  });
}

beforeEach(() => {
  [client, sent, asked] = [new Client({ api: "/auth" }), [], []];
  globalThis.isSecureContext = true;
  globalThis.PublicKeyCredential = { isConditionalMediationAvailable: async () => true };
});

test("registration converts bytes both ways", async () => {
  const publicKey = { challenge: "-_8", user: { id: "AQI", name: "ada" }, excludeCredentials: [{ id: "Aw==" }] };
  server([200, { ceremony: "c", publicKey }], [200, { username: "ada", algorithm: -65601 }]);
  browser(async () => credential({ attestationObject: bytes(0xff, 0xfe), getTransports: () => ["usb"] }));

  assert.deepEqual(await client.register({ username: "ada", label: "Blue" }), { username: "ada", algorithm: -65601 });
  const { challenge, user, excludeCredentials } = asked[0].publicKey;
  assert.deepEqual([[...challenge], [...user.id], [...excludeCredentials[0].id]], [[0xfb, 0xff], [1, 2], [3]]);
  const response = { clientDataJSON: "AQ", attestationObject: "__4", transports: ["usb"] };
  const made = { id: "-_8", rawId: "-_8", type: "public-key", clientExtensionResults: {}, response };
  assert.deepEqual(sent, [
    { route: "POST /auth/register/start", body: { username: "ada", label: "Blue" } },
    { route: "POST /auth/register/finish", body: { ceremony: "c", credential: made } },
  ]);
});

test("a retry is announced, and answers the new ceremony", async () => {
  server(START, RETRY, SIGNED_IN);
  browser(sign, sign);
  const announced = [];

  assert.deepEqual(await client.signIn({ onRetry: (message) => announced.push(message) }), SIGNED_IN[1]);
  assert.deepEqual(announced, ["Once more."]);
  assert.deepEqual(asked[1].publicKey.allowCredentials, [{ type: "public-key", id: Uint8Array.of(2), transports: ["smoke"] }]);
  assert.deepEqual(sent.map(({ body }) => body.ceremony), [undefined, "first", "second"]);
  assert.deepEqual(sent[2].body.credential.response, { clientDataJSON: "AQ", authenticatorData: "Ag", signature: "Aw" });
});

test("there is never a third touch", async () => {
  server(START, RETRY, RETRY);
  browser(sign, sign, sign);
  await assert.rejects(client.signIn(), { name: "PqskError", status: 409 });
  assert.equal(asked.length, 2);
});

test("autofill replaces an expired ceremony, and its retry is modal", async () => {
  server([200, { ceremony: "stale", publicKey: { challenge: "AQ", timeout: 1 } }], START, RETRY, SIGNED_IN);
  browser(wait, sign, sign);
  const alive = setInterval(() => {}, 1000); // Node does not wait for AbortSignal.timeout.

  assert.deepEqual(await client.autofill().finally(() => clearInterval(alive)), SIGNED_IN[1]);
  assert.deepEqual(asked.map(({ mediation }) => mediation), ["conditional", "conditional", undefined]);
  assert.equal(sent[2].body.ceremony, "first");
});

test("autofill is null where the browser has none", async () => {
  PublicKeyCredential.isConditionalMediationAvailable = async () => false;
  assert.equal(await client.autofill(), null);
  delete globalThis.PublicKeyCredential;
  assert.equal(await client.autofill(), null);
});

test("a new ceremony aborts the one before", async () => {
  server(START, START, SIGNED_IN);
  const waiting = browser(wait, sign);
  const autofill = assert.rejects(client.autofill(), { code: "aborted" });
  await waiting;
  assert.deepEqual(await client.signIn({ username: "ada" }), SIGNED_IN[1]);
  await autofill;
});

test("the caller's signal aborts, before or during a ceremony", async () => {
  server(START);
  const waiting = browser(wait);
  const controller = new AbortController();
  const during = assert.rejects(client.signIn({ signal: controller.signal }), { code: "aborted" });
  await waiting;
  controller.abort();
  await during;
  await assert.rejects(client.signIn({ signal: controller.signal }), { code: "aborted" });
  assert.equal(sent.length, 1);
});

test("the browser's failures get codes", async () => {
  const codes = { NotAllowedError: "not_allowed", InvalidStateError: "already_registered", UnknownError: "browser" };
  for (const [name, code] of Object.entries(codes)) {
    const cause = new DOMException("", name);
    server(START);
    browser(() => Promise.reject(cause));
    await assert.rejects(client.signIn(), { code, cause, status: null });
  }
  delete globalThis.PublicKeyCredential;
  await assert.rejects(client.signIn(), { code: "unsupported" });
  globalThis.isSecureContext = false;
  await assert.rejects(client.signIn(), { code: "insecure_context" });
});

test("a refusal is worded for what was asked", async () => {
  const named = [200, { ceremony: "c", publicKey: HINTED }];
  const creating = [200, { ceremony: "c", publicKey: { challenge: "AQ", user: { id: "AQ" } } }];
  server(START, named, creating);
  browser(...Array(3).fill(() => Promise.reject(new DOMException("", "NotAllowedError"))));
  await assert.rejects(client.signIn(), { code: "not_allowed", message: /does not remember/ });
  await assert.rejects(client.signIn({ username: "ada" }), { code: "not_allowed", message: /not registered/ });
  await assert.rejects(client.register({ username: "ada" }), { code: "not_allowed", message: /No key was added/ });
});

test("the server's failures get codes, as do a proxy's and the network's", async () => {
  server([429, { error: "rate_limited", message: "Wait." }], [502, "<h1>Bad gateway</h1>"], [200, "<h1>Wi-Fi</h1>"]);
  await assert.rejects(client.signIn(), { code: "rate_limited", message: "Wait.", status: 429 });
  await assert.rejects(client.keys(), { code: "bad_response", status: 502 });
  await assert.rejects(client.session(), { code: "bad_response", status: 200 });
  globalThis.fetch = () => Promise.reject(new TypeError("Failed to fetch"));
  await assert.rejects(client.signIn(), { code: "network" });
});

test("a request that hangs is given up", async () => {
  globalThis.fetch = (_, init) => wait(init);
  await assert.rejects(new Client({ api: "/", timeout: 1 }).session(), { code: "network" });
});

test("secret outputs reach the caller and never the server, in any form, also after a retry", async () => {
  for (const secret of [bytes(7, 7), Uint8Array.of(7, 7), [7, 7], "Bwc"]) {
    const outputs = { prf: { enabled: true, results: { first: secret } }, largeBlob: { blob: secret }, appid: false };
    const signWithOutputs = async () => ({ ...(await sign()), getClientExtensionResults: () => outputs });
    sent = [];
    server(START, RETRY, SIGNED_IN);
    browser(signWithOutputs, signWithOutputs);

    assert.deepEqual(await client.signIn({ extensions: {} }), { ...SIGNED_IN[1], extensions: outputs });
    for (const { body } of sent.slice(1)) {
      assert.deepEqual(body.credential.clientExtensionResults, { prf: { enabled: true }, largeBlob: {}, appid: false });
    }
  }
});

test("the caller's demands reach the server, and the browser even if the server ignores them", async () => {
  server(START, RETRY, SIGNED_IN);
  browser(sign, sign);
  const [first, write] = [Uint8Array.of(0, 1, 2).subarray(1), bytes(9)];

  await client.signIn({ userVerification: "required", hints: ["hybrid"], extensions: { prf: { eval: { first } }, largeBlob: { write } } });
  const extensions = { prf: { eval: { first: "AQI" } }, largeBlob: {} };
  assert.deepEqual(sent[0].body, { userVerification: "required", hints: ["hybrid"], extensions });
  for (const { publicKey } of asked) {
    assert.deepEqual([publicKey.userVerification, publicKey.extensions.prf.eval.first], ["required", first]);
    assert.equal(publicKey.extensions.largeBlob.write, write);
  }
});

test("the site's extension inputs become bytes, and its verification is never lowered", async () => {
  const extensions = { prf: { eval: { first: "AQ", second: "Ag" }, evalByCredential: { hinted: { first: "Aw" } } }, largeBlob: { write: "BA" } };
  server([200, { ceremony: "c", publicKey: { challenge: "AQ", userVerification: "required", extensions } }], SIGNED_IN);
  browser(sign);

  await client.signIn({ userVerification: "discouraged" });
  const one = (byte) => Uint8Array.of(byte);
  assert.equal(asked[0].publicKey.userVerification, "required");
  assert.deepEqual(asked[0].publicKey.extensions, {
    prf: { eval: { first: one(1), second: one(2) }, evalByCredential: { hinted: { first: one(3) } } },
    largeBlob: { write: one(4) },
  });
});

test("an upgrade is conditional, and null where the browser cannot or will not", async () => {
  assert.equal(await client.upgrade(), null);
  PublicKeyCredential.getClientCapabilities = async () => ({ conditionalCreate: true });
  const start = [200, { ceremony: "c", publicKey: { challenge: "AQ", user: { id: "AQ" } } }];
  server(start, start, [200, { username: "ada", algorithm: -7 }]);
  browser(() => Promise.reject(new DOMException("", "NotAllowedError")), async () => credential({ attestationObject: bytes(1) }));

  assert.equal(await client.upgrade(), null);
  assert.deepEqual(await client.upgrade(), { username: "ada", algorithm: -7 });
  assert.deepEqual(sent[1].body, { addKey: true, mediation: "conditional" });
  assert.equal(asked[1].mediation, "conditional");
});

test("an unknown passkey is forgotten only on request, and only without a name", async () => {
  const forgotten = [];
  PublicKeyCredential.signalUnknownCredential = async (unknown) => forgotten.push(unknown);
  for (const options of [{}, { forgetUnknown: true, username: "ada" }, { forgetUnknown: true }]) {
    assert.deepEqual(forgotten, []);
    server([200, { ceremony: "c", publicKey: { challenge: "AQ", rpId: "site" } }], [401, { error: "unknown_credential", message: "No." }]);
    browser(sign);
    await assert.rejects(client.signIn(options), { code: "unknown_credential" });
  }
  assert.deepEqual(forgotten, [{ rpId: "site", credentialId: "-_8" }]);
});
