// Stand-ins for a browser and its key, and a store, for the tests and the benchmark.

import { constants, createHash, generateKeyPairSync, randomBytes, sign } from "node:crypto";
import { readFileSync } from "node:fs";

import { isoCBOR } from "@simplewebauthn/server/helpers";

const b64 = (bytes) => Buffer.from(bytes).toString("base64url");
const bytes = (text) => new Uint8Array(Buffer.from(text, "base64url"));
const sha256 = (data) => createHash("sha256").update(data).digest();

/** A real sd-MSS key's recorded ceremonies. The signature does not cover the ID or its hint. */
export function recording(name) {
  const file = new URL(`../../../test_ceremonies/tests/data/${name}`, import.meta.url);
  const [registration, ...signIns] = JSON.parse(readFileSync(file)).ceremonies;
  return {
    origin: registration.origin,
    registration: { challenge: bytes(registration.options.challenge), response: registration.response },
    signIns: signIns.map(({ options, response, record }) => ({
      challenge: bytes(options.challenge),
      credential: { id: record.id, publicKey: bytes(record.key), counter: 0 },
      answer: ({ allowCredentials: [{ id }] }) => ({ ...response, id, rawId: id }),
    })),
  };
}

export const recorded = recording("recording-v1.json");
export const { origin } = recorded;

const ec = (namedCurve, hash, alg, crv) => [["ec", { namedCurve }], hash, ({ x, y }) => [[1, 2], [3, alg], [-1, crv], [-2, bytes(x)], [-3, bytes(y)]]];
const rsa = (alg, how) => [["rsa", { modulusLength: 2048 }], "sha256", ({ n, e }) => [[1, 3], [3, alg], [-1, bytes(n)], [-2, bytes(e)]], how];
const mlDsa = (level, alg) => [[`ml-dsa-${level}`], null, ({ pub }) => [[1, 7], [3, alg], [-1, bytes(pub)]]];

/** Node signs with ML-DSA from version 24. */
export const KINDS = {
  ES256: ec("P-256", "sha256", -7, 1),
  ES384: ec("P-384", "sha384", -35, 2),
  ES512: ec("P-521", "sha512", -36, 3),
  EdDSA: [["ed25519"], null, ({ x }) => [[1, 1], [3, -8], [-1, 6], [-2, bytes(x)]]],
  RS256: rsa(-257),
  PS256: rsa(-37, { padding: constants.RSA_PKCS1_PSS_PADDING, saltLength: 32 }),
  ...(parseInt(process.versions.node) >= 24 && { "ML-DSA-44": mlDsa(44, -48), "ML-DSA-65": mlDsa(65, -49), "ML-DSA-87": mlDsa(87, -50) }),
};

/** An ordinary passkey. */
export class Passkey {
  id = b64(randomBytes(16));
  counter = 0;
  flags = 0x05; // Present and verified.

  constructor(kind = "ES256") {
    const [generate, hash, toCose, how] = KINDS[kind];
    const { publicKey, privateKey } = generateKeyPairSync(...generate);
    this.publicKey = isoCBOR.encode(new Map(toCose(publicKey.export({ format: "jwk" }))));
    this.sign = (message) => sign(hash, message, { key: privateKey, ...how });
  }

  create(options) {
    this.userHandle = options.user.id;
    const authData = Buffer.concat([this.#data(0x40), Buffer.alloc(17), Buffer.of(16), bytes(this.id), this.publicKey]);
    const object = new Map(Object.entries({ fmt: "none", attStmt: new Map(), authData: new Uint8Array(authData) }));
    const response = { attestationObject: b64(isoCBOR.encode(object)), transports: ["internal"] };
    return this.#credential("create", options, () => response);
  }

  get(options) {
    const data = this.#data(0);
    return this.#credential("get", options, (clientData) => ({
      authenticatorData: b64(data),
      signature: b64(this.sign(Buffer.concat([data, sha256(clientData)]))),
      userHandle: this.userHandle,
    }));
  }

  #data(moreFlags) {
    return Buffer.concat([sha256("localhost"), Buffer.of(this.flags | moreFlags, 0, 0, 0, this.counter)]);
  }

  #credential(call, { challenge }, respond) {
    const clientData = JSON.stringify({ type: `webauthn.${call}`, challenge, origin });
    const response = { clientDataJSON: b64(clientData), ...respond(clientData) };
    return { id: this.id, rawId: this.id, type: "public-key", clientExtensionResults: {}, response };
  }
}

/** Answers late, as a database does, so that calls at the same time really race. */
export class MemoryStore extends Map {
  spendTicket = (id) => !this.has(id) && Boolean(this.set(id, true));

  async load(id) {
    const row = this.get(id);
    await new Promise(setImmediate);
    return row;
  }

  async replace(old, next) {
    await new Promise(setImmediate);
    const unchanged = this.get(old.id) === old;
    if (unchanged) this.set(old.id, next);
    return unchanged;
  }
}
