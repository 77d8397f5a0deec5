/** Checks what a site passes in, and names whatever is wrong with it. */

import { decode, encode } from "#host";

import { PqskError } from "./errors.js";

/** @typedef {import("./index.js").Credential} Credential */

const MAX_RESPONSE_LENGTH = 256 * 1024;

/** What has become of those options of SimpleWebAuthn's that a call does not take. */
const MOVED = new Map(
  Object.entries({
    "give it to new RelyingParty()": ["rpID", "rpName", "timeout"],
    "give new RelyingParty() origins, rpID and topOrigins": ["expectedOrigin", "expectedRPID", "expectedTopOrigin"],
    "pass the ceremony's state": ["expectedChallenge"],
    "the store loads it": ["credential"],
    'set userVerification to "required" in the policy or when the ceremony begins': ["requireUserVerification"],
    'begin the registration with mediation: "conditional"': ["requireUserPresence"],
    "attestation is asked for if the policy has trustAnchors or ticketIssuers": ["attestationType"],
    "the policy's suites and requirePostQuantum choose the algorithms": ["supportedAlgorithmIDs"],
    "pass hints": ["preferredAuthenticatorType"],
  }).flatMap(([advice, names]) => names.map((name) => [name, advice])),
);

/**
 * An option that is passed over in silence may be a check that the site counts on.
 *
 * @param {object} options
 */
export function refuseUnknown(options) {
  for (const name of Object.keys(options)) {
    throw new TypeError(`pqsk: there is no option ${name}${MOVED.has(name) ? `: ${MOVED.get(name)}` : ""}`);
  }
}

/** @param {{response: unknown, state: string | null | undefined}} answer */
export function asText({ response, state, ...unknown }) {
  refuseUnknown(unknown);
  demand(typeof (state ?? "") === "string", "the state", "the text that began the ceremony, unparsed");
  let text;
  try {
    text = JSON.stringify(response ?? null);
  } catch {
    throw new PqskError("malformed", "The response is malformed: it is nested too deeply, or is not JSON.");
  }
  if (text.length > MAX_RESPONSE_LENGTH) {
    throw new PqskError("malformed", `The response is malformed: it is over ${MAX_RESPONSE_LENGTH} characters.`);
  }
  return { state: state ?? "", response: text };
}

/**
 * Refuses what JSON would drop, change or make unreadable on the way to the core.
 *
 * @param {unknown} value
 * @param {string} [name]
 */
export function refuseUnsendable(value, name = "") {
  if (typeof value === "string" && /\p{Surrogate}/u.test(value)) {
    throw new PqskError("malformed", `The ${name} is malformed: it is cut inside a character, such as an emoji.`);
  }
  const type = typeof value;
  demand(type !== "number" || Number.isFinite(value), name, `a finite number, not ${type === "number" && value}`);
  demand(!["function", "symbol", "bigint"].includes(type), name, `plain data, not a ${type}`);
  if (!value || type !== "object" || ArrayBuffer.isView(value)) return;
  demand(Array.isArray(value) || !(Symbol.iterator in Object(value)), name, "an array or a plain object");
  for (const [key, member] of Object.entries(value)) refuseUnsendable(member, name ? `${name}.${key}` : key);
}

/**
 * @param {Uint8Array | string | undefined} bytes Text stands for its UTF-8.
 * @param {string} name
 */
export function asBase64url(bytes, name) {
  if (bytes == null) return undefined;
  demand(typeof bytes === "string" || ArrayBuffer.isView(bytes), name, "a Uint8Array or text");
  return encode(typeof bytes === "string" ? new TextEncoder().encode(bytes) : bytes);
}

/**
 * A plain object with the members of `row`, and `changes` over them. Spreading would lose the
 * columns that are getters of a class, as in most ORMs. They are read only when they are wanted.
 *
 * @template {object} Row
 * @param {Row} row
 * @param {Partial<Credential>} changes
 * @returns {Row}
 */
export function changed(row, changes) {
  const copy = { ...row, ...changes };
  // The last prototype is Object's, of whichever realm.
  for (let level = row; Object.getPrototypeOf(level); level = Object.getPrototypeOf(level)) {
    for (const name of Object.getOwnPropertyNames(level)) {
      const { get, value } = Object.getOwnPropertyDescriptor(level, name) ?? {};
      if (Object.hasOwn(copy, name) || typeof value === "function") continue;
      // What else a class shares, such as its connection, must not end up in a log.
      Object.defineProperty(copy, name, { get: () => Reflect.get(row, name), enumerable: Boolean(get), configurable: true });
    }
  }
  return copy;
}

/** @param {Credential} credential */
export function toCore({ id, publicKey, counter, transports, details }) {
  demand(typeof id === "string", "a credential's id", "base64url text");
  demand(ArrayBuffer.isView(publicKey), "a credential's publicKey", "a Uint8Array");
  // Drivers give a BIGINT column as a bigint or as text.
  demand(Number.isInteger(Number(counter)), "a credential's counter", "a whole number");
  demand(Array.isArray(transports ?? []), "a credential's transports", "an array");
  demand(typeof (details ?? "") === "string", "a credential's details", "the text that it was given, unparsed");
  return { id, publicKey: encode(publicKey), counter: Number(counter), transports: transports ?? [], details: details || null };
}

/**
 * @param {boolean} holds
 * @param {string} what
 * @param {string} expected
 */
export function demand(holds, what, expected) {
  if (!holds) throw new TypeError(`pqsk: ${what} must be ${expected}`);
}

/**
 * @param {Omit<Credential, "publicKey"> & {publicKey: string}} credential
 * @returns {Credential}
 */
export function fromCore(credential) {
  return { ...credential, publicKey: decode(credential.publicKey) };
}
