import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import * as simple from "@simplewebauthn/server";
import { PqskError, RelyingParty, RetryError } from "pqsk";

import { KINDS, MemoryStore, origin, Passkey, recorded, recording } from "./keys.js";

const hashSuite = recording("recording-hash-v1.json");

/** The recorded keys had no PIN, so the default policy is the one that must be asked for. */
const DEFAULTS = { userVerification: undefined };

function site(changes, ...rows) {
  const policy = { userVerification: "preferred", ...changes };
  const store = new MemoryStore(rows.map((row) => [row.id, row]));
  const rp = new RelyingParty({ origins: [origin, hashSuite.origin], store, policy });
  return {
    rp,
    store,
    async register(key, request = {}) {
      const { options, state } = await rp.generateRegistrationOptions({ userName: "alice", ...request });
      const { registrationInfo } = await rp.verifyRegistrationResponse({ response: key.create(options), state });
      store.set(registrationInfo.credential.id, registrationInfo.credential);
      return registrationInfo;
    },
    async sign(key, request = { allowCredentials: [key] }) {
      const { options, state } = await rp.generateAuthenticationOptions(request);
      return { response: key.get(options), state };
    },
    async signIn(...args) {
      return (await rp.verifyAuthenticationResponse(await this.sign(...args))).authenticationInfo;
    },
    replay({ credential, challenge, answer }) {
      return this.sign({ get: answer }, { allowCredentials: [credential], challenge });
    },
  };
}

const refusal = (code) => (error) => error instanceof PqskError && (assert.equal(error.code, code) ?? true);
const [first, second] = recorded.signIns;

test("an sd-MSS key registers, and its public key is replaced at a sign-in", async () => {
  const s = site();
  const { challenge, response } = recorded.registration;
  const { credential, algorithm, postQuantum } = await s.register({ create: () => response }, { challenge, userID: "a" });
  assert.deepEqual([algorithm, postQuantum, credential.publicKey], [-65601, true, first.credential.publicKey]);

  s.store.set(credential.id, { ...first.credential, owner: 7n });
  const { verified, authenticationInfo: info } = await s.rp.verifyAuthenticationResponse(await s.replay(first));
  assert.deepEqual([verified, info.tier, info.leaf, info.credentialID], [true, "shallow", 0, credential.id]);
  assert.equal(info.credential, s.store.get(credential.id));
  assert.deepEqual([info.credential.owner, info.credential.publicKey], [7n, second.credential.publicKey]);
});

test("a key of the hash suite signs in on every tier, and its renewal is no sign of a clone", async () => {
  const s = site({ suites: ["sdmss-128-hash"], onClone: "suspend" });
  const { registration: { challenge, response }, signIns } = hashSuite;
  const { algorithm } = await s.register({ create: () => response }, { challenge, userID: "a" });
  assert.equal(algorithm, -65606);

  const outcomes = [];
  for (const signIn of signIns) {
    const { authenticationInfo: info } = await s.rp.verifyAuthenticationResponse(await s.replay(signIn));
    outcomes.push([info.tier, info.renewed, info.cloneWarning]);
  }
  assert.deepEqual(outcomes, [["deep", false, false], ["backup", true, false], ["shallow", false, false]]);
});

for (const kind of ["ES256", "EdDSA", "RS256"]) {
  test(`an ${kind} passkey moves from SimpleWebAuthn, and back`, async () => {
    const key = new Passkey(kind);
    const expected = { expectedOrigin: origin, expectedRPID: "localhost" };
    const options = await simple.generateRegistrationOptions({ rpName: "Site", rpID: "localhost", userName: "alice" });
    const theirs = { ...expected, expectedChallenge: options.challenge, response: key.create(options) };
    const { credential } = (await simple.verifyRegistrationResponse(theirs)).registrationInfo;

    const s = site({}, { ...credential, counter: 0n });
    for (const request of [{ allowCredentials: [credential] }, {}]) {
      key.counter++;
      const info = await s.signIn(key, request);
      assert.deepEqual([info.newCounter, info.tier, info.userVerified, info.cloneWarning], [key.counter, null, true, false]);
    }

    key.counter++;
    const back = { ...expected, expectedChallenge: options.challenge, response: key.get(options) };
    assert.ok((await simple.verifyAuthenticationResponse({ ...back, credential: s.store.get(key.id) })).verified);
  });
}

for (const kind of Object.keys(KINDS)) {
  test(`only the ${kind} key's own signature of this answer verifies`, async () => {
    const key = new Passkey(kind);
    const s = site({}, { id: key.id, publicKey: key.publicKey, counter: 0 });
    const { sign } = key;
    const padded = (message) => Buffer.concat([Buffer.of(0), sign(message)]);
    const trailed = (message) => Buffer.concat([sign(message), Buffer.of(0)]);
    for (key.sign of [(message) => sign(message.subarray(1)), new Passkey().sign, padded, trailed, () => Buffer.alloc(64)]) {
      await assert.rejects(s.signIn(key), refusal("invalid_signature"));
    }
    key.sign = sign;
    assert.equal((await s.signIn(key)).credentialID, key.id);
  });
}

test("an Ed25519 point of small order is no key", async () => {
  const key = new Passkey("EdDSA");
  key.publicKey.fill(0, key.publicKey.length - 32)[key.publicKey.length - 32] = 1;
  await assert.rejects(site().register(key), /anyone could sign/);
});

test("the columns of a row may be getters", async () => {
  const key = new Passkey();
  class Row {
    #columns = { id: key.id, publicKey: key.publicKey, counter: 0, owner: "alice" };
    static {
      for (const name of ["id", "publicKey", "counter", "owner"]) {
        Object.defineProperty(this.prototype, name, { get() { return this.#columns[name]; } });
      }
    }
  }
  key.counter = 4;
  const { credential } = await site({}, new (class extends Row {})()).signIn(key);
  const { id, owner, counter } = { ...credential };
  assert.deepEqual([id, owner, counter], [key.id, "alice", 4]);
});

test("forty sign-ins at once with one passkey all succeed", async () => {
  const [s, key] = [site(), new Passkey()];
  await s.register(key);
  const all = await Promise.all(Array.from({ length: 40 }, () => s.signIn(key)));
  assert.equal(new Set(all.map(({ credential }) => credential.details)).size, 40);
});

for (const details of [readFileSync(new URL("details-v1.json", import.meta.url), "utf8"), undefined]) {
  test(`a decoy is refused as a real key ${details ? "with" : "without"} details is, named or not`, async () => {
    const s = site({}, { ...first.credential, details });
    const decoy = { secret: "0123456789abcdef", details: Boolean(details) };
    const begin = (name, allowCredentials) => s.rp.generateAuthenticationOptions({ allowCredentials, decoy: { ...decoy, name } });
    const guess = ({ options, state }, id, userHandle) => {
      const response = Object.assign(new Passkey(), { id, userHandle }).get(options);
      return s.rp.verifyAuthenticationResponse({ response, state, decoy }).catch(({ code, message }) => [code, message]);
    };
    async function probe(name, keys = []) {
      const named = await begin(name, keys);
      const [{ id: hinted }] = named.options.allowCredentials;
      const id = Buffer.from(hinted, "base64url").subarray(0, -44).toString("base64url");
      return { id, answers: [await guess(named, hinted), await guess(named, hinted, "AQ"), await guess(await begin(), id, "AQ")] };
    }
    const [alice, bob] = [await probe("alice", [first.credential]), await probe("bob")];
    assert.deepEqual([alice.id, alice.answers[0][0]], [first.credential.id, "retry"]);
    assert.deepEqual(bob.answers, alice.answers);
    assert.equal(bob.id, (await probe("bob")).id);
    assert.notEqual(bob.id, (await probe("carol")).id);
    for (const removed of ["AQID", "A".repeat(43)]) assert.equal((await guess(await begin(), removed, "AQ"))[0], "unknown_credential");
  });
}

test("by default a new key must verify its user, and is asked to store the account", async () => {
  const [s, key] = [site(DEFAULTS), Object.assign(new Passkey(), { flags: 0x01 })];
  await assert.rejects(s.register(key, { authenticatorSelection: { userVerification: "preferred" } }), refusal("user_not_verified"));
  const { options } = await s.rp.generateRegistrationOptions({ userName: "alice" });
  assert.deepEqual(options.authenticatorSelection, { residentKey: "preferred", requireResidentKey: false, userVerification: "required" });
});

test("a conditional registration needs no PIN, but its sign-ins do", async () => {
  const [s, key] = [site(DEFAULTS), Object.assign(new Passkey(), { flags: 0 })];
  await s.register(key, { mediation: "conditional" });
  key.flags = 0x01;
  await assert.rejects(s.signIn(key), RetryError);
});

test("a passkey that comes from SimpleWebAuthn keeps its PIN and its counter", async () => {
  const key = Object.assign(new Passkey(), { counter: 9, flags: 0x01, userHandle: "AQ" });
  const s = site(DEFAULTS, { id: key.id, publicKey: key.publicKey, counter: 8 });
  for (const request of [{ allowCredentials: [key] }, {}]) {
    const { options, state } = await s.signIn(key, request).catch((error) => error);
    await assert.rejects(s.rp.verifyAuthenticationResponse({ response: key.get(options), state }), refusal("user_not_verified"));
  }
  key.flags = 0x05;
  await s.signIn(key);
  key.counter = 3;
  await assert.rejects(s.signIn(key), refusal("stale_counter"));
});

test("without details, an sd-MSS key is held to a PIN only if it was registered under that rule", async () => {
  const released = site(DEFAULTS, first.credential); // Its key has no PIN.
  assert.equal((await released.rp.verifyAuthenticationResponse(await released.replay(first))).authenticationInfo.newCounter, 0);

  const [s, { challenge, response }] = [site(DEFAULTS), recorded.registration];
  const { counter } = (await s.register({ create: () => response }, { challenge, userID: "a", mediation: "conditional" })).credential;
  s.store.set(first.credential.id, { ...first.credential, counter });
  await assert.rejects(s.rp.verifyAuthenticationResponse(await s.replay(first)), RetryError);
});

test("details of version 1 still open, and newer ones are refused", async () => {
  const details = readFileSync(new URL("details-v1.json", import.meta.url), "utf8");
  const s = site(DEFAULTS, { ...first.credential, details }); // Its key has no PIN.
  const { authenticationInfo } = await s.rp.verifyAuthenticationResponse(await s.replay(first));
  assert.equal(authenticationInfo.aaguid, JSON.parse(details).aaguid);
  const newer = site({}, { ...first.credential, details: details.replace('"version":1', '"version":99') });
  await assert.rejects(newer.replay(first), /details cannot be read.*99/);
});

test("of eight racing copies of one answer, one succeeds", async () => {
  const [s, key] = [site({}, first.credential), new Passkey()];
  await s.register(key);
  for (const answer of [await s.replay(first), await s.sign(key)]) {
    const outcomes = await Promise.allSettled(Array.from({ length: 8 }, () => s.rp.verifyAuthenticationResponse(answer)));
    assert.deepEqual(outcomes.map(({ reason }) => reason?.code), [undefined, ...Array(7).fill("unknown_ceremony")]);
  }
});

test("there is no success without the swap", async () => {
  const s = site({}, first.credential);
  const answer = await s.replay(first);
  for (const [replace, complaint] of [
    [() => false, /refused one 16 times/],
    [() => ({ changes: 0 }), /must return true or false/],
    [() => Promise.reject(new Error("disk full")), /disk full/],
  ]) {
    s.store.replace = replace;
    await assert.rejects(s.rp.verifyAuthenticationResponse(answer), complaint);
  }
});

test("an overtaken answer gets one retry, which tells nothing and changes nothing", async () => {
  const s = site({}, second.credential);
  const error = await s.rp.verifyAuthenticationResponse(await s.replay(first)).catch((error) => error);
  assert.ok(error instanceof RetryError);
  assert.deepEqual([error.status, error.message], [409, "Touch your key once more to finish signing in."]);

  const impostor = Object.assign(new Passkey(), { id: error.options.allowCredentials[0].id });
  const again = s.rp.verifyAuthenticationResponse({ response: impostor.get(error.options), state: error.state });
  await assert.rejects(again, refusal("invalid_signature"));
  assert.equal(s.store.get(second.credential.id), second.credential);
});

test("only a listed key answers, and a user without keys lists nobody's", async () => {
  const [s, alice, mallory] = [site(), new Passkey(), new Passkey()];
  await s.register(alice);
  await s.register(mallory);
  for (const allowCredentials of [[alice], [], [{ id: "gone" }]]) {
    await assert.rejects(s.signIn(mallory, { allowCredentials }), refusal("unknown_credential"));
  }
  mallory.userHandle = alice.userHandle;
  await assert.rejects(s.signIn(mallory, {}), refusal("wrong_user_handle"));
});

test("a key that cannot be read leaves its owner's others working", async () => {
  const [s, good, damaged] = [site(), new Passkey(), new Passkey()];
  await s.register(good);
  s.store.set(damaged.id, { id: damaged.id, publicKey: Buffer.of(0xa0), counter: 0 });
  const request = { allowCredentials: [damaged, good] };
  assert.equal((await s.signIn(good, request)).credentialID, good.id);
  await assert.rejects(s.signIn(damaged, request), PqskError);
});

test("the policy and a request's wishes reach the core", async () => {
  const s = site({ suites: ["sdmss-128-pure"], envelope: false, onClone: "suspend" });
  const { options } = await s.rp.generateRegistrationOptions({
    userName: "alice",
    userID: Buffer.of(1),
    userDisplayName: "Alice",
    excludeCredentials: [{ id: "AQID", transports: ["nfc"] }],
    authenticatorSelection: { requireResidentKey: true, userVerification: "required" },
    hints: ["security-key"],
  });
  assert.deepEqual(options.pubKeyCredParams.slice(0, 2).map(({ alg }) => alg), [-65602, -48]);
  assert.deepEqual(options.user, { id: "AQ", name: "alice", displayName: "Alice" });
  assert.deepEqual(options.excludeCredentials, [{ type: "public-key", id: "AQID", transports: ["nfc"] }]);
  const { residentKey, userVerification } = options.authenticatorSelection;
  assert.deepEqual([residentKey, userVerification, ...options.hints], ["required", "required", "security-key"]);

  const key = Object.assign(new Passkey(), { counter: 5, flags: 0x01 });
  await assert.rejects(s.register(key, { postQuantum: true }), refusal("algorithm_not_offered"));
  await s.register(key);
  await assert.rejects(s.signIn(key, { userVerification: "required" }), refusal("user_not_verified"));
  await assert.rejects(s.signIn(key), refusal("suspended"));
  key.counter++;
  await assert.rejects(s.signIn(key), refusal("suspended"));
});

test("a state that is missing, of the other kind or expired is refused", async (t) => {
  const s = site({}, first.credential);
  const answer = await s.replay(first);
  const { state: other } = await s.rp.generateRegistrationOptions({ userName: "alice" });
  for (const state of [undefined, other]) {
    await assert.rejects(s.rp.verifyAuthenticationResponse({ ...answer, state }), refusal("unknown_ceremony"));
  }
  const later = Date.now() + 300_000;
  t.mock.method(Date, "now", () => later);
  await assert.rejects(s.rp.verifyAuthenticationResponse(answer), refusal("unknown_ceremony"));
});

test("malformed responses are refused, and the next good one passes", async () => {
  const s = site({}, first.credential);
  const answer = await s.replay(first);
  const nested = JSON.parse("[".repeat(50_000) + "]".repeat(50_000));
  for (const response of [undefined, 7, {}, nested, "\ud800", "x".repeat(1 << 20), { ...answer.response, rawId: "!" }]) {
    await assert.rejects(s.rp.verifyAuthenticationResponse({ ...answer, response }), refusal("malformed"));
  }
  assert.ok((await s.rp.verifyAuthenticationResponse(answer)).verified);
});

test("a site's own mistakes name the fix", async () => {
  const mistake = (message) => ({ name: "TypeError", message });
  const store = new MemoryStore();
  assert.throws(() => new RelyingParty({ origins: [origin] }), mistake(/the store must be an object with load/));
  assert.throws(() => new RelyingParty({ origins: ["example.com"], store }), mistake(/example\.com/));
  assert.throws(() => site({ suite: [] }), mistake(/unknown field `suite`, expected one of `suites`.*`$/));
  for (const [name, value] of [["origins", origin], ["timeout", "60s"], ["timeout", NaN], ["timeout", 5n], ["rpID", 7], ["rpName", "\ud83d"], ["topOrigins", new Set()], ["policy", "strict"]]) {
    assert.throws(() => new RelyingParty({ origins: [origin], store, [name]: value }), mistake(new RegExp(`^pqsk: (The )?${name}`)));
  }
  assert.throws(() => site({ envelope: "no" }), mistake(/policy\.envelope: .*expected a boolean/));
  const { rp } = site();
  for (const [name, value] of [["userName", 7], ["userID", 7], ["hints", "hybrid"], ["excludeCredentials", {}], ["postQuantum", "yes"]]) {
    await assert.rejects(rp.generateRegistrationOptions({ userName: "a", [name]: value }), mistake(new RegExp(`^pqsk: ${name}`)));
  }
  for (const name of ["userName", "userDisplayName"]) {
    const cut = rp.generateRegistrationOptions({ userName: "a", [name]: "Zoë 😀".slice(0, 5) });
    await assert.rejects(cut, { code: "malformed", message: new RegExp(`${name} .*cut inside a character`) });
  }
  await assert.rejects(rp.verifyAuthenticationResponse({ requireUserVerification: true }), mistake(/"required"/));
  await assert.rejects(rp.generateAuthenticationOptions({ rpID: "localhost" }), mistake(/new RelyingParty/));
  await assert.rejects(rp.generateAuthenticationOptions({ userVerification: "yes" }), mistake(/yes/));
  await assert.rejects(rp.verifyAuthenticationResponse({ state: {} }), mistake(/the state must be/));
  for (const [member, value] of Object.entries({ publicKey: "pQEC", counter: undefined, transports: "usb,nfc", details: {} })) {
    const wrong = site({}, { ...first.credential, [member]: value });
    await assert.rejects(wrong.replay(first), mistake(new RegExp(`credential's ${member} must be`)));
  }
  const blank = site({}, { ...first.credential, details: "" });
  assert.ok((await blank.rp.verifyAuthenticationResponse(await blank.replay(first))).verified);
});
