/**
 * A WebAuthn relying party for sd-MSS security keys, ML-DSA and ordinary passkeys, with the four
 * calls of SimpleWebAuthn. The site keeps its own users, tables and sessions.
 *
 * @module
 */

import { randomBytes } from "node:crypto";
import { fileURLToPath } from "node:url";

import { Core, valueOf } from "./core.js";
import { PqskError, RetryError } from "./errors.js";

export { PqskError, RetryError };

/** The file of `pqsk/browser`, for a site without a bundler to serve beside its `api/` routes. */
export const browserModule = fileURLToPath(new URL("../build/browser.js", import.meta.url));

/** @typedef {"required" | "preferred" | "discouraged"} Requirement */
/** @typedef {"security-key" | "client-device" | "hybrid"} ClientHint */

/**
 * What a site stores for a key. One that SimpleWebAuthn registered will do as it is.
 *
 * @typedef {object} Credential
 * @property {string} id In base64url.
 * @property {Uint8Array} publicKey In COSE. For sd-MSS, every sign-in replaces it.
 * @property {number} counter
 * @property {string[]} [transports]
 * @property {string | null} [details] Text to store as it is, if the table has room. Without it, a
 *   suspension is forgotten, and the user handle in a response is not compared.
 */

/**
 * The site's credentials. `Row` may have more members, such as its owner, and they are kept.
 *
 * @template {Credential} [Row=Credential]
 * @typedef {object} Store
 * @property {(id: string) => Row | null | undefined | Promise<Row | null | undefined>} load
 *   The credential as it is stored now.
 * @property {(old: Row, next: Row) => boolean | Promise<boolean>} replace
 *   In one atomic, durable step, stores `next` if the `publicKey`, the `counter` and any `details`
 *   are still those of `old`. Says whether it did.
 */

/**
 * What the site demands of keys. The core reads it, and refuses a member that it does not know.
 *
 * @typedef {{
 *   suites?: string[],
 *   envelope?: boolean,
 *   requirePostQuantum?: boolean,
 *   userVerification?: Requirement,
 *   discoverable?: Requirement,
 *   onClone?: string,
 *   trustAnchors?: string[],
 *   ticketIssuers?: string[],
 *   [setting: string]: unknown,
 * }} Policy
 */

/**
 * @typedef {object} Ceremony
 * @property {{challenge: string, [member: string]: any}} options For the browser, in WebAuthn's JSON form.
 * @property {string} state For the verifying call. Keep it on the server, and use it once.
 */

/**
 * @typedef {object} Facts
 * @property {number} algorithm Its COSE number.
 * @property {boolean} postQuantum
 * @property {boolean} userVerified Whether the key checked a PIN or a fingerprint.
 * @property {string | null} aaguid The key's model, which is only a claim unless it is `attested`.
 * @property {boolean} attested Whether its attestation led to one of the policy's trust anchors.
 * @property {boolean | null} discoverable Whether the key stores the credential, if the browser said.
 * @property {"singleDevice" | "multiDevice"} credentialDeviceType
 * @property {boolean} credentialBackedUp
 */

/**
 * The attestation ticket that a key spent, where the policy has `ticketIssuers`. **Insert its `id`
 * under a unique index, in the transaction that stores the credential**, and never delete it.
 *
 * @typedef {{id: string, issuer: string, key: number}} Ticket
 */

/**
 * @typedef {object} Evidence
 * @property {string} credentialID
 * @property {number} newCounter It is stored already.
 * @property {"shallow" | "deep" | "backup" | null} tier Null unless the key is sd-MSS.
 * @property {number | null} leaf
 * @property {number} skipped Leaves that the key spent on answers that never arrived.
 * @property {string | null} newEpoch The key's reason for starting a new epoch, if it did.
 * @property {boolean} renewed Whether that epoch was a routine renewal, as in `sdmss-128-hash`.
 * @property {boolean} cloneWarning Whether it showed a sign of cloning, such as a counter that fell.
 */

/** @template {Credential} [Row=Credential] */
export class RelyingParty {
  #core;
  #store;

  /**
   * @param {object} settings
   * @param {string[]} settings.origins The site's addresses, such as `https://example.com`.
   * @param {Store<Row>} settings.store
   * @param {string} [settings.rpID] By default, the host of the first origin.
   * @param {string} [settings.rpName]
   * @param {string[]} [settings.topOrigins] The sites that may show this one in a frame.
   * @param {number} [settings.timeout] How long a ceremony may take, in milliseconds.
   * @param {Policy} [settings.policy]
   */
  constructor({ store, rpID, ...settings }) {
    if (typeof store?.load !== "function" || typeof store.replace !== "function") {
      throw new TypeError("pqsk: the store needs the methods load(id) and replace(old, next)");
    }
    this.#store = store;
    this.#core = new Core({ rpId: rpID, ...settings });
  }

  /**
   * Begins a registration. Keep beside its state whose registration it is.
   *
   * @param {object} request
   * @param {string} request.userName
   * @param {Uint8Array | string} [request.userID] Up to 56 bytes that say nothing about the user. Random by default.
   * @param {string} [request.userDisplayName]
   * @param {{id: string, transports?: string[]}[]} [request.excludeCredentials] The user's keys.
   * @param {{
   *   residentKey?: Requirement,
   *   requireResidentKey?: boolean,
   *   userVerification?: Requirement,
   *   authenticatorAttachment?: "platform" | "cross-platform",
   * }} [request.authenticatorSelection]
   * @param {ClientHint[]} [request.hints]
   * @param {object} [request.extensions] In WebAuthn's JSON form.
   * @param {"conditional"} [request.mediation] Needs no touch, so allow it only to a signed-in user.
   * @param {boolean} [request.postQuantum] Refuse any other key, for this user.
   * @param {Uint8Array | string} [request.challenge] At least 16 bytes that nobody can guess.
   * @returns {Promise<Ceremony>}
   */
  async generateRegistrationOptions({
    userName,
    userID = randomBytes(32),
    userDisplayName: displayName,
    excludeCredentials = [],
    authenticatorSelection = {},
    hints,
    extensions,
    mediation,
    postQuantum,
    challenge,
    ...unknown
  }) {
    const { residentKey, requireResidentKey, userVerification, authenticatorAttachment, ...more } = authenticatorSelection;
    refuseUnknown({ ...unknown, ...more });
    const selection = {
      residentKey: residentKey ?? (requireResidentKey ? "required" : undefined),
      userVerification,
      authenticatorAttachment,
    };
    return this.#core.call({
      beginRegistration: {
        user: { id: encode(userID), name: userName },
        existing: excludeCredentials.map(({ id, transports }) => toCore({ id, transports, ...NO_KEY })),
        request: { ...selection, displayName, hints, extensions, mediation, postQuantum },
        challenge: challenge && encode(challenge),
      },
    });
  }

  /**
   * Checks the browser's answer, or throws a {@link PqskError}. Then insert the credential, and
   * refuse it if any user already has its ID, as a unique index does.
   *
   * @param {{response: unknown, state: string | null | undefined}} answer
   * @returns {Promise<{verified: true, registrationInfo: Facts & {credential: Credential, ticket?: Ticket}}>}
   */
  async verifyRegistrationResponse(answer) {
    const info = this.#core.call({ finishRegistration: asText(answer) });
    return { verified: true, registrationInfo: { ...info, credential: fromCore(info.credential) } };
  }

  /**
   * Begins a sign-in. Send the options as they are: the ID of an sd-MSS key gains a hint.
   *
   * @param {object} [request]
   * @param {{id: string}[]} [request.allowCredentials] The user's keys, which are loaded from the
   *   store. Left out, any user's key may answer. An empty list is refused, so that a user without
   *   keys is never taken for that.
   * @param {Requirement} [request.userVerification] Counts only if it asks for more than the policy.
   * @param {ClientHint[]} [request.hints]
   * @param {object} [request.extensions] In WebAuthn's JSON form.
   * @param {boolean} [request.postQuantum] Refuse any other key, for this sign-in.
   * @param {Uint8Array | string} [request.challenge] At least 16 bytes that nobody can guess.
   * @returns {Promise<Ceremony>}
   */
  async generateAuthenticationOptions({
    allowCredentials,
    userVerification,
    hints,
    extensions,
    postQuantum,
    challenge,
    ...unknown
  } = {}) {
    refuseUnknown(unknown);
    const rows = allowCredentials && (await Promise.all(allowCredentials.map(({ id }) => this.#store.load(id))));
    return this.#core.call({
      beginLogin: {
        allowed: rows?.flatMap((row) => (row ? [toCore(row)] : [])),
        request: { userVerification, hints, extensions, postQuantum },
        challenge: challenge && encode(challenge),
      },
    });
  }

  /**
   * Checks the browser's answer and saves the next credential, or throws a {@link PqskError}, which
   * may be a {@link RetryError}. The user to sign in is the owner of the credential that it returns.
   *
   * @param {{response: unknown, state: string | null | undefined}} answer
   * @returns {Promise<{verified: true, authenticationInfo: Facts & Evidence & {credential: Row}}>}
   */
  async verifyAuthenticationResponse(answer) {
    const texts = asText(answer);
    const id = this.#core.call({ finishLogin: texts });
    // Whoever loses a race for the credential verifies again, against the winner's.
    for (let attempt = 0; attempt < MAX_SWAPS; attempt++) {
      const old = await this.#store.load(id);
      if (!old) throw new PqskError("unknown_credential", "This key is not registered for that account.", 401);
      const { retry, next, onceSwapped } = this.#core.call({ finishLogin: { ...texts, credential: toCore(old) } });
      if (retry) throw new RetryError(retry);

      const { publicKey, counter, details } = fromCore(next);
      const credential = { ...old, publicKey, counter, details };
      const swapped = await this.#store.replace(old, credential);
      // A driver's result object is truthy even when no row has changed.
      if (typeof swapped !== "boolean") throw new TypeError("pqsk: the store's replace must return true or false");
      if (swapped) {
        const { evidence, ...facts } = valueOf(onceSwapped);
        const authenticationInfo = { ...facts, ...evidence, credential, credentialID: id, newCounter: counter };
        return { verified: true, authenticationInfo };
      }
    }
    throw new Error(`pqsk: the store refused to replace a credential ${MAX_SWAPS} times`);
  }
}

const MAX_SWAPS = 16;
const MAX_RESPONSE_LENGTH = 256 * 1024;
const NO_KEY = { publicKey: new Uint8Array(), counter: 0 };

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
function refuseUnknown(options) {
  for (const name of Object.keys(options)) {
    throw new TypeError(`pqsk: there is no option ${name}${MOVED.has(name) ? `: ${MOVED.get(name)}` : ""}`);
  }
}

/** @param {{response: unknown, state: string | null | undefined}} answer */
function asText({ response, state, ...unknown }) {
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

/** @param {Uint8Array | string} bytes Text stands for its UTF-8. */
function encode(bytes) {
  return Buffer.from(bytes).toString("base64url");
}

/** @param {Credential} credential */
function toCore({ id, publicKey, counter, transports, details }) {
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
function demand(holds, what, expected) {
  if (!holds) throw new TypeError(`pqsk: ${what} must be ${expected}`);
}

/**
 * @param {Omit<Credential, "publicKey"> & {publicKey: string}} credential
 * @returns {Credential}
 */
function fromCore(credential) {
  return { ...credential, publicKey: new Uint8Array(Buffer.from(credential.publicKey, "base64url")) };
}
