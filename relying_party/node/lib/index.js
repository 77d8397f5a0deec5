/**
 * A WebAuthn relying party for sd-MSS security keys, ML-DSA and ordinary passkeys, with the four
 * calls of SimpleWebAuthn. The site keeps its own users, tables and sessions.
 *
 * @module
 */

import { asBase64url, asText, changed, demand, fromCore, refuseUnknown, refuseUnsendable, toCore } from "./arguments.js";
import { Core, valueOf } from "./core.js";
import { PqskError, RetryError } from "./errors.js";

import * as host from "#host";

export { PqskError, RetryError };

/**
 * The file of `pqsk/browser`, for a site that is not bundled to serve beside its `api/` routes.
 *
 * @type {string}
 */
export const browserModule = host.browserModule;

/** How often one sign-in may lose the race for its credential, and how often to nobody. */
const [MAX_RACES, MAX_IDLE_SWAPS] = [100, 16];
/** A decoy's ID begins with this many characters that come from its name. */
const DECOY_HEAD = 20;
const NO_KEY = { publicKey: new Uint8Array(), counter: 0 };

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
 * @property {(id: string) => boolean | Promise<boolean>} [spendTicket]
 *   Needed with `ticketIssuers`. In one atomic, durable step, records a ticket's ID for good, and
 *   says whether it was new.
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
 * Hides that a name has no keys.
 *
 * @typedef {object} Decoy
 * @property {string} secret One that the site keeps for good.
 * @property {string} [name] Needed only to begin a sign-in by name.
 * @property {boolean} [details] False if the site's table has no `details`, so that the decoy has none either.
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
 * The attestation ticket that a key spent, where the policy has `ticketIssuers`. The store has recorded it.
 *
 * @typedef {{id: string, issuer: string, key: number}} Ticket
 */

/**
 * @typedef {object} Evidence
 * @property {string} credentialID
 * @property {number} newCounter It is stored already.
 * @property {"shallow" | "deep" | "backup" | null} tier Null unless the key is sd-MSS.
 * @property {number | null} leaf
 * @property {number | null} skipped Leaves that the key spent on answers that never arrived. Null after a renewal.
 * @property {boolean} chosen Whether the key chose the backup tier, and no losses forced it.
 * @property {string | null} newEpoch The key's reason for starting a new epoch, if it did.
 * @property {boolean} renewed Whether that epoch was a routine renewal, as in `sdmss-128-hash`.
 * @property {boolean} cloneWarning Whether it showed a sign of cloning that the policy lets pass.
 */

/**
 * @typedef {object} Settings
 * @property {string[]} origins The site's addresses, such as `https://example.com`.
 * @property {string} [rpID] By default, the host of the first origin.
 * @property {string} [rpName]
 * @property {string[]} [topOrigins] The sites that may show this one in a frame.
 * @property {number} [timeout] How long a ceremony may take, in milliseconds.
 * @property {Policy} [policy]
 */

/** @template {Credential} [Row=Credential] */
export class RelyingParty {
  #core;
  #store;
  /** Whether the policy is silent on user verification, which SimpleWebAuthn then requires. */
  #verifiesByDefault;

  /** @param {Settings & {store: Store<Row>}} settings */
  constructor({ store, ...settings }) {
    demand(typeof store?.load === "function" && typeof store.replace === "function", "the store", "an object with load(id) and replace(old, next)");
    try {
      refuseUnsendable(settings);
    } catch (error) {
      throw error instanceof PqskError ? new TypeError(`pqsk: ${error.message}`) : error;
    }
    const { rpID, ...rest } = settings;
    const policy = settings.policy ?? {};
    demand(typeof (rpID ?? "") === "string", "rpID", "text");
    demand(typeof policy === "object" && !Array.isArray(policy), "policy", "an object");
    this.#core = new Core({ rpId: rpID, ...rest, policy: { ...policy, discoverable: policy.discoverable ?? "preferred" } });
    if (policy.ticketIssuers?.length && typeof store.spendTicket !== "function") {
      throw new TypeError("pqsk: with ticketIssuers, the store needs spendTicket(id), so that each ticket admits one key");
    }
    this.#store = store;
    this.#verifiesByDefault = policy.userVerification === undefined;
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
    userID = crypto.getRandomValues(new Uint8Array(32)),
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
    refuseUnsendable({ userName, userID, userDisplayName: displayName, authenticatorSelection, hints, extensions });
    demand(typeof userName === "string", "userName", "text");
    demand(typeof (displayName ?? "") === "string", "userDisplayName", "text");
    demand(Array.isArray(excludeCredentials), "excludeCredentials", "an array");
    const { residentKey, requireResidentKey, userVerification, authenticatorAttachment, ...more } = authenticatorSelection;
    refuseUnknown({ ...unknown, ...more });
    const selection = {
      residentKey: residentKey ?? (requireResidentKey ? "required" : undefined),
      // A conditional registration shows no dialog, so its key is held to verification from its first sign-in.
      userVerification: this.#verifiesByDefault && mediation !== "conditional" ? "required" : userVerification,
      authenticatorAttachment,
    };
    return this.#core.call({
      beginRegistration: {
        user: { id: asBase64url(userID, "userID"), name: userName },
        existing: excludeCredentials.map(({ id, transports }) => toCore({ id, transports, ...NO_KEY })),
        request: { ...selection, displayName, hints, extensions, mediation, postQuantum },
        challenge: asBase64url(challenge, "challenge"),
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
    const finishRegistration = { ...asText(answer), mustVerify: this.#verifiesByDefault };
    const [credential, facts, ticket, ifSpent] = await this.#core.call({ finishRegistration });
    if (ticket && !yesOrNo(await this.#store.spendTicket?.(ticket.id), "spendTicket")) valueOf(ifSpent);
    return { verified: true, registrationInfo: { ...facts, credential: fromCore(credential), ...(ticket && { ticket }) } };
  }

  /**
   * Begins a sign-in. Send the options as they are: the ID of an sd-MSS key gains a hint.
   *
   * @param {object} [request]
   * @param {{id: string}[]} [request.allowCredentials] The user's keys, which are loaded from the
   *   store. Left out, any user's key may answer. An empty list is refused, so that a user without
   *   keys is never taken for that.
   * @param {Decoy} [request.decoy] Lists a stand-in if there are no keys. Verify every sign-in with its secret.
   * @param {Requirement} [request.userVerification] Counts only if it asks for more than the policy.
   * @param {ClientHint[]} [request.hints]
   * @param {object} [request.extensions] In WebAuthn's JSON form.
   * @param {boolean} [request.postQuantum] Refuse any other key, for this sign-in.
   * @param {Uint8Array | string} [request.challenge] At least 16 bytes that nobody can guess.
   * @returns {Promise<Ceremony>}
   */
  async generateAuthenticationOptions({
    allowCredentials,
    decoy,
    userVerification,
    hints,
    extensions,
    postQuantum,
    challenge,
    ...unknown
  } = {}) {
    refuseUnknown(unknown);
    refuseUnsendable({ hints, extensions, decoy });
    demand(Array.isArray(allowCredentials ?? []), "allowCredentials", "an array");
    const rows = allowCredentials && (await Promise.all(allowCredentials.map(({ id }) => this.#store.load(id))));
    const allowed = rows?.flatMap((row) => (row ? [this.#toCore(row)] : []));
    if (decoy && allowed?.length === 0) {
      demand(typeof decoy.name === "string", "the decoy's name", "text");
      allowed.push(await this.#decoy(decoy, (await this.#decoy(decoy, "", decoy.name)).id));
    }
    return this.#core.call({
      beginLogin: {
        allowed,
        request: { userVerification, hints, extensions, postQuantum },
        challenge: asBase64url(challenge, "challenge"),
      },
    });
  }

  /**
   * Checks the browser's answer and saves the next credential, or throws a {@link PqskError}, which
   * may be a {@link RetryError}. The user to sign in is the owner of the credential that it returns.
   *
   * @param {{response: unknown, state: string | null | undefined, decoy?: Decoy}} answer
   * @returns {Promise<{verified: true, authenticationInfo: Facts & Evidence & {credential: Row}}>}
   */
  async verifyAuthenticationResponse({ decoy, ...answer }) {
    const [texts, verdicts] = [asText(answer), new Map()];
    const id = await this.#core.call({ finishLogin: texts });
    // Whoever loses a race for the credential verifies again, against the winner's.
    for (let race = 0, idle = 0, lost = ""; race < MAX_RACES; race++) {
      const old = await this.#store.load(id);
      const stored = old ? this.#toCore(old) : decoy && (await this.#decoy(decoy, id));
      const verdict = stored && (await this.#core.call({ finishLogin: { ...texts, credential: stored } }, verdicts));
      if (verdict?.retry) throw new RetryError(verdict.retry);
      if (!old) throw new PqskError("unknown_credential", "This key is not registered for that account.", 401);

      const { publicKey, counter, details } = fromCore(verdict.next);
      const credential = changed(old, { publicKey, counter, details });
      if (yesOrNo(await this.#store.replace(old, credential), "replace")) {
        const [facts, evidence] = valueOf(verdict.onceSwapped);
        const authenticationInfo = { ...facts, ...evidence, credential, credentialID: id, newCounter: counter };
        return { verified: true, authenticationInfo };
      }
      idle = lost === (lost = JSON.stringify(stored)) ? idle + 1 : 1;
      demand(idle < MAX_IDLE_SWAPS, "the store's replace", `true for an unchanged credential, but it refused one ${idle} times`);
    }
    throw new PqskError("conflict", "Another sign-in with this key came first. Try again.", 503);
  }

  /**
   * An ordinary row without `details` may come from SimpleWebAuthn, where it always had to verify its user.
   *
   * @param {Credential} row
   */
  #toCore(row) {
    const credential = toCore(row);
    return { ...credential, mustVerify: this.#verifiesByDefault && !credential.details };
  }

  /**
   * The decoy whose ID begins as `id` does. That beginning decides all the rest of it, so a decoy is
   * known again in a sign-in without a name, and no other ID is taken for one.
   *
   * @param {Decoy} decoy
   * @param {string} id
   */
  async #decoy({ secret, details = true }, id, name = `\0${id.slice(0, DECOY_HEAD)}`) {
    demand(typeof secret === "string" && secret.length >= 16, "the decoys' secret", "16 characters or more");
    const made = await this.#core.call({ decoy: { secret, name } });
    const head = id.length < DECOY_HEAD ? "" : id.slice(0, DECOY_HEAD);
    return { ...made, id: head + made.id.slice(head.length), details: details ? made.details : null };
  }
}

/**
 * A driver's result object is truthy even when no row has changed.
 *
 * @param {unknown} result
 * @param {string} method
 */
function yesOrNo(result, method) {
  if (typeof result !== "boolean") throw new TypeError(`pqsk: the store's ${method} must return true or false`);
  return result;
}
