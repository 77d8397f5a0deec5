/**
 * The browser's side of a pqsk relying party: ceremonies, the second touch, and the account's keys.
 * One ES module with no dependencies.
 *
 * @module
 */

/** @typedef {"shallow" | "deep" | "backup"} Tier */
/** @typedef {"state_lost" | "foreign_epoch" | "verifier_ahead"} EpochReason */
/** @typedef {"discouraged" | "preferred" | "required"} Requirement */
/** @typedef {{username: string, algorithm: number, extensions?: AuthenticationExtensionsClientOutputs}} Registered */
/** @typedef {{username: string, tier: Tier | null, chosen?: boolean, extensions?: AuthenticationExtensionsClientOutputs}} SignedIn */
/** @typedef {{username: string | null, key: string | null, user_id?: string | null}} Session */

/**
 * @typedef {object} Site The settings that a sign-in page depends on.
 * @property {string} name The operator's.
 * @property {boolean} logo Whether `logo`, beside the page, is the operator's logo.
 * @property {boolean} trial Whether it has only `localhost` origins, and guards no application.
 * @property {boolean} openRegistration Whether anyone may take a free name.
 * @property {Requirement} discoverable
 * @property {"optional" | "per-account" | "required"} postQuantum Who must use a post-quantum key.
 * @property {boolean} lazyCommits Whether some sign-ins go unrecorded.
 * @property {string[]} applications The origins behind the gate.
 * @property {string[]} returnOrigins Where a user may be sent after signing in.
 */

/**
 * @typedef {object} Key
 * @property {string} id
 * @property {string} label Empty if the user gave none.
 * @property {string} algorithm Such as "sdmss-128", "ML-DSA-44" or "ES256".
 * @property {boolean} postQuantum
 * @property {boolean} unconfirmed It counts as classical until an operator confirms it, as a classical session added it.
 * @property {number} createdAt In Unix seconds, like every time here.
 * @property {number | null} lastUsedAt
 * @property {number} signIns How many sign-ins were recorded.
 * @property {boolean} suspended
 * @property {string | null} refused The code that a valid signature by it would get, if not a session.
 * @property {number | null} lockoutReportedAt When an answer claimed that it is locked out. Anyone can send that claim.
 * @property {boolean} backedUp Whether it is a passkey that its provider has synchronised.
 * @property {string | null} aaguid The model that it claims to be.
 * @property {boolean | null} discoverable Null if the browser did not say, as for the next two.
 * @property {boolean | null} prf
 * @property {boolean | null} largeBlob
 * @property {Health | null} health Null unless the key is sd-MSS.
 * @property {SignIn[]} recent Newest first.
 */

/**
 * @typedef {object} Health
 * @property {number} shallowLeaves The width of the shallow window.
 * @property {number} deepLeaves The width of the deep window.
 * @property {boolean} hasBackup Whether the suite has a backup tier.
 * @property {number} shallow The first leaf of the shallow window.
 * @property {number} deep The first leaf of the deep window.
 */

/**
 * @typedef {object} SignIn
 * @property {number} at
 * @property {Tier | null} tier
 * @property {number | null} leaf
 * @property {number | null} skipped Leaves that the key had spent since the sign-in recorded before. Null if unknown.
 * @property {boolean} chosen The key chose the backup tier, and no lost answer drove it there.
 * @property {EpochReason | null} newEpoch
 * @property {boolean} renewed The new epoch was a routine renewal.
 * @property {boolean} cloneWarning
 */

/**
 * @typedef {object} CeremonyOptions
 * @property {Requirement} [userVerification] Raises the site's policy for this ceremony. It cannot lower it.
 * @property {boolean} [postQuantum] Asks for a post-quantum key, and has the server refuse any other.
 * @property {("security-key" | "client-device" | "hybrid")[]} [hints] What the browser should offer first.
 * @property {AuthenticationExtensionsClientInputs} [extensions] Such as `prf` and `largeBlob`, with bytes as bytes.
 *   The result then has `extensions` too. PRF outputs and blobs never leave the browser.
 * @property {() => void} [onPrompt] Called as the browser is asked for a key, once the server has answered.
 * @property {() => void} [onSend] Called as the key's answer leaves. An abort may come too late from then on.
 * @property {AbortSignal} [signal]
 */

/**
 * @typedef {object} Registrant
 * @property {string} [username] A new name, or the signed-in user's to add a key.
 * @property {string} [enrolment] The token of an enrolment link, in place of a name.
 * @property {boolean} [addKey] Only add to the signed-in account, and keep the session. Never makes an account.
 * @property {string} [replaces] The ID of a signed-in user's key that does not store the account. That key may then
 *   register again, and its old credential is removed once the new one is in place.
 * @property {string} [displayName] What the key or password manager shows beside the name.
 * @property {boolean} [discoverable] Store the account on the key, for usernameless sign-in.
 * @property {Requirement} [residentKey] The same in WebAuthn's words, which can also say "preferred".
 * @property {AuthenticatorAttachment} [authenticatorAttachment] "platform" for this device, or "cross-platform".
 * @property {string} [label] What to call the key.
 */

/**
 * @typedef {object} Claimant
 * @property {string} [username] Left out or empty, the key offers its accounts.
 * @property {(message: string) => void} [onRetry] Called before the second touch.
 * @property {boolean} [forgetUnknown] Without a name, have the browser drop a passkey that the site does not know.
 */

/** @typedef {Registrant & CeremonyOptions} RegisterOptions */
/** @typedef {Claimant & CeremonyOptions} SignInOptions */

/** Every failure of a {@link Client}. `code` is stable, and `message` is fit to show as text. */
export class PqskError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   * @param {{status?: number, retryAfter?: number, cause?: unknown}} [details]
   */
  constructor(code, message, details = {}) {
    super(message, details);
    this.name = "PqskError";
    this.code = code;
    /** The HTTP status, if the server answered. */
    this.status = details.status ?? null;
    /** How many seconds the server asked us to wait, if it did. */
    this.retryAfter = details.retryAfter ?? null;
  }
}

/** Talks to one relying party. Starting a ceremony aborts the one before, as browsers allow only one. */
export class Client {
  #api;
  #timeout;
  #controller = new AbortController();
  /** @type {Promise<unknown>} */
  #running = Promise.resolve();

  /**
   * @param {object} [options]
   * @param {string | URL} [options.api] Where the routes are; by default, `api/` beside this module.
   * @param {number} [options.timeout] How many milliseconds to wait for each of the server's answers.
   */
  constructor({ api = new URL("api/", import.meta.url), timeout = 60_000 } = {}) {
    this.#api = String(api).replace(/\/?$/, "/");
    this.#timeout = timeout;
  }

  /**
   * Registers a key, and signs its owner in.
   *
   * @param {RegisterOptions} options
   * @returns {Promise<Registered>}
   */
  register(options) {
    return this.#ceremony(options.signal, async (signal) => {
      const registered = await this.#register(options, { signal });
      if (options.replaces) await this.removeKey(options.replaces);
      return registered;
    });
  }

  /**
   * Right after a sign-in by password, lets the password manager add a passkey to the account with no
   * dialog (conditional create). Resolves to null if the browser cannot or will not.
   *
   * @param {RegisterOptions} [options]
   * @returns {Promise<Registered | null>}
   */
  async upgrade(options = {}) {
    if (!globalThis.PublicKeyCredential?.getClientCapabilities) return null;
    return this.#ceremony(options.signal, async (signal) => {
      if (!(await PublicKeyCredential.getClientCapabilities()).conditionalCreate) return null;
      return this.#register({ ...options, addKey: true }, { mediation: "conditional", signal }).catch((error) => {
        if (signal.aborted || !["not_allowed", "already_registered"].includes(explain(error).code)) throw error;
        return null;
      });
    });
  }

  /**
   * Signs in, with a second touch if the server asks for one.
   *
   * @param {SignInOptions} [options]
   * @returns {Promise<SignedIn>}
   */
  signIn(options = {}) {
    return this.#ceremony(options.signal, async (signal) => {
      const wanted = { username: options.username || undefined, ...demands(options) };
      const started = await this.#call("POST", "login/start", wanted, signal);
      return this.#finishSignIn(started, await sign(started, options, { signal }), options, signal);
    });
  }

  /**
   * Offers keys in the suggestions of a field with `autocomplete="username webauthn"`, and waits
   * until the user picks one. Resolves to null if the browser cannot do that.
   *
   * @param {Omit<SignInOptions, "username">} [options]
   * @returns {Promise<SignedIn | null>}
   */
  async autofill(options = {}) {
    if (!globalThis.PublicKeyCredential?.isConditionalMediationAvailable) return null;
    return this.#ceremony(options.signal, async (signal) => {
      if (!(await PublicKeyCredential.isConditionalMediationAvailable())) return null;
      // The browser waits for ever but the server does not, so replace a ceremony that expires.
      for (;;) {
        const started = await this.#call("POST", "login/start", demands(options), signal);
        const expiry = AbortSignal.timeout(started.publicKey.timeout ?? DEFAULT_TIMEOUT_MS);
        const request = { mediation: /** @type {const} */ ("conditional"), signal: either(signal, expiry) };
        const picked = await sign(started, options, request).catch((error) => {
          if (signal.aborted || !expiry.aborted) throw error;
        });
        if (picked) return this.#finishSignIn(started, picked, options, signal);
      }
    });
  }

  /** Ends the running ceremony, which rejects with the code `aborted`. */
  abort() {
    this.#controller.abort();
  }

  /** @returns {Promise<Session>} Who is signed in, and with which key. */
  session() {
    return this.#call("GET", "session");
  }

  /** @returns {Promise<void>} */
  async signOut() {
    await this.#call("POST", "logout");
  }

  /**
   * Says whose an enrolment link is, without spending it.
   *
   * @param {string} token
   * @returns {Promise<{username: string}>}
   */
  async enrolment(token) {
    const { publicKey } = await this.#call("POST", "register/start", { enrolment: token });
    return { username: publicKey.user.name };
  }

  /**
   * Whether a new account could take this name. Reserves nothing.
   *
   * @param {string} username
   * @returns {Promise<boolean>}
   */
  async isFree(username) {
    const reply = await this.#send("POST", "register/start", { username });
    if (reply.body?.error === "username_taken") return false;
    // The signed-in user's own name is accepted too, to add a key.
    return !accepted(reply).publicKey.excludeCredentials?.length;
  }

  /** @returns {Promise<Site>} Only `pqsk serve` has this route. */
  site() {
    return this.#call("GET", "site");
  }

  /** @returns {Promise<Key[]>} The signed-in user's keys. */
  async keys() {
    return (await this.#call("GET", "keys")).keys;
  }

  /**
   * @param {string} id
   * @param {string} label
   * @returns {Promise<void>}
   */
  async renameKey(id, label) {
    await this.#call("PATCH", `keys/${encodeURIComponent(id)}`, { label });
  }

  /**
   * @param {string} id
   * @returns {Promise<void>}
   */
  async removeKey(id) {
    await this.#call("DELETE", `keys/${encodeURIComponent(id)}`);
  }

  /**
   * Tells password managers the signed-in user's names, and which passkeys the account still has, so
   * that they drop the others (the Signal API). Resolves to false if the browser cannot.
   *
   * @returns {Promise<boolean>}
   */
  async syncPasskeys() {
    if (!globalThis.PublicKeyCredential?.signalAllAcceptedCredentials) return false;
    const { allAcceptedCredentials, currentUserDetails } = await this.#call("GET", "signals");
    try {
      for (const list of allAcceptedCredentials) await PublicKeyCredential.signalAllAcceptedCredentials(list);
      for (const details of currentUserDetails) await PublicKeyCredential.signalCurrentUserDetails(details);
    } catch (cause) {
      throw explain(cause);
    }
    return true;
  }

  /**
   * Runs `steps` once the ceremony before has let go of the browser.
   *
   * @template T
   * @param {AbortSignal | undefined} callers
   * @param {(signal: AbortSignal) => Promise<T>} steps
   * @returns {Promise<T>}
   */
  #ceremony(callers, steps) {
    this.abort();
    this.#controller = new AbortController();
    const signal = either(this.#controller.signal, callers);
    const result = this.#running
      .then(() => {
        requireWebAuthn();
        signal.throwIfAborted();
        return steps(signal);
      })
      .catch((cause) => {
        throw signal.aborted ? new PqskError("aborted", "Cancelled.", { cause }) : explain(cause);
      });
    this.#running = result.catch(() => {});
    return result;
  }

  /**
   * @param {RegisterOptions} options
   * @param {{signal: AbortSignal, mediation?: "conditional"}} request
   * @returns {Promise<Registered>}
   */
  async #register(options, request) {
    const { username, enrolment, replaces, displayName, label } = options;
    const addKey = replaces ? true : options.addKey;
    const { discoverable, residentKey, authenticatorAttachment } = options;
    const { mediation, signal } = request;
    const who = { username, enrolment, addKey, displayName, label };
    const how = { discoverable, residentKey, authenticatorAttachment, mediation, ...demands(options) };
    const { ceremony, publicKey } = await this.#call("POST", "register/start", { ...who, ...how }, signal);
    const creation = decodeCreation(publicKey, options);
    if (replaces) creation.excludeCredentials = await allBut(replaces, creation.excludeCredentials);
    options.onPrompt?.();
    const made = await answer(navigator.credentials.create({ ...request, publicKey: creation }), NOT_REGISTERED);
    options.onSend?.();
    // A session ends with its credential, so one that may be the old credential's gives way.
    const body = { ceremony, credential: encode(made), keepSession: replaces ? false : addKey };
    return withOutputs(await this.#call("POST", "register/finish", body, signal), made, options);
  }

  /**
   * @param {Started} started
   * @param {PublicKeyCredential} signed
   * @param {SignInOptions} options
   * @param {AbortSignal} signal
   * @returns {Promise<SignedIn>}
   */
  async #finishSignIn(started, signed, options, signal) {
    /** @type {(started: Started, signed: PublicKeyCredential) => Promise<Reply>} */
    const finish = ({ ceremony }, signed) => {
      options.onSend?.();
      return this.#send("POST", "login/finish", { ceremony, credential: encode(signed) }, signal);
    };
    let reply = await finish(started, signed);
    if (reply.status === 409 && reply.body?.error === "retry") {
      options.onRetry?.(reply.body.message);
      signed = await sign(reply.body, options, { signal });
      reply = await finish(reply.body, signed);
    } else if (reply.body?.error === "unknown_credential" && options.forgetUnknown && !options.username) {
      // With a name, the same code may mean only that the passkey is another account's.
      const unknown = { rpId: started.publicKey.rpId ?? location.hostname, credentialId: signed.id };
      PublicKeyCredential.signalUnknownCredential?.(unknown).catch(() => {});
    }
    return withOutputs(accepted(reply), signed, options);
  }

  /**
   * @param {string} method
   * @param {string} route
   * @param {object} [body]
   * @param {AbortSignal} [signal]
   */
  async #call(method, route, body, signal) {
    return accepted(await this.#send(method, route, body, signal));
  }

  /**
   * @param {string} method
   * @param {string} route
   * @param {object} [body]
   * @param {AbortSignal} [signal]
   * @returns {Promise<Reply>}
   */
  async #send(method, route, body, signal) {
    const json = body && { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body, bytesAsText) };
    const patience = new AbortController();
    const timer = setTimeout(() => patience.abort(), Math.min(this.#timeout, LONGEST_TIMER_MS));
    try {
      const response = await fetch(this.#api + route, { method, signal: either(patience.signal, signal), ...json });
      const retryAfter = Number(response.headers?.get("Retry-After")) || undefined;
      return { status: response.status, retryAfter, body: await response.json().catch(() => null) };
    } catch (cause) {
      throw new PqskError("network", "The server did not answer. Check your connection and try again.", { cause });
    } finally {
      clearTimeout(timer);
    }
  }
}

/** @typedef {{status: number, retryAfter?: number, body: any}} Reply */
/** @typedef {{ceremony: string, publicKey: PublicKeyCredentialRequestOptionsJSON}} Started */

/** A longer delay overflows, and fires at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** WebAuthn's recommended time limit for a ceremony. */
const DEFAULT_TIMEOUT_MS = 300_000;

// Browsers give one exception for all these causes on purpose, so that a site cannot probe for credentials.
const NOT_REGISTERED = "The request was cancelled or timed out, or this key cannot be used here. No key was added.";
const NOT_LISTED = "The request was cancelled or timed out, or this key is not registered for that account.";
const NOT_REMEMBERED = "The request was cancelled or timed out, or this key does not remember your account. Try with your user name.";

/**
 * The browser's other exceptions, by name, as a code and plain words.
 *
 * @type {Map<string, [code: string, message: string]>}
 */
const BROWSER_ERRORS = new Map([
  ["InvalidStateError", ["already_registered", "This key is already registered to the account."]],
  ["ConstraintError", ["key_unsuitable", "This key lacks something that the site needs: a PIN, or room for an account."]],
  ["NotSupportedError", ["key_unsuitable", "This key or browser supports none of the site's signature algorithms."]],
  ["SecurityError", ["wrong_origin", "The server is not set up for the address of this page."]],
  ["AbortError", ["aborted", "Cancelled."]],
]);

/** @param {unknown} cause */
function explain(cause) {
  if (cause instanceof PqskError) return cause;
  const known = cause instanceof Error && BROWSER_ERRORS.get(cause.name);
  const [code, message] = known || ["browser", `The browser could not use the key (${cause}).`];
  return new PqskError(code, message, { cause });
}

function requireWebAuthn() {
  if (globalThis.isSecureContext === false) {
    throw new PqskError("insecure_context", "Security keys work only on https pages and on localhost.");
  }
  if (!globalThis.PublicKeyCredential) {
    throw new PqskError("unsupported", "This browser does not support security keys.");
  }
}

/**
 * The body of a successful reply. Anything else is thrown.
 *
 * @param {Reply} reply
 */
function accepted({ status, retryAfter, body }) {
  if (status < 300 && body) return body;
  if (typeof body?.error === "string" && typeof body.message === "string") {
    throw new PqskError(body.error, body.message, { status, retryAfter });
  }
  throw new PqskError("bad_response", `The server gave an unexpected answer (HTTP ${status}).`, { status, retryAfter });
}

/**
 * `AbortSignal.any`, which is years younger than the rest of what this module needs.
 *
 * @param {AbortSignal} first
 * @param {AbortSignal | undefined} second
 */
function either(first, second) {
  const controller = new AbortController();
  for (const signal of [first, second]) {
    if (signal?.aborted) controller.abort();
    signal?.addEventListener("abort", () => controller.abort(), { signal: controller.signal });
  }
  return controller.signal;
}

/**
 * What both ceremonies tell the server of the caller's wishes.
 *
 * @param {CeremonyOptions} options
 */
function demands({ userVerification, postQuantum, hints, extensions }) {
  const largeBlob = extensions?.largeBlob && { ...extensions.largeBlob, write: undefined };
  return { userVerification, postQuantum, hints, extensions: extensions && { ...extensions, largeBlob } };
}

/**
 * Asks the key to sign.
 *
 * @param {Started} started
 * @param {CeremonyOptions} options
 * @param {CredentialRequestOptions} request
 */
async function sign({ publicKey }, options, request) {
  options.onPrompt?.();
  const refusal = publicKey.allowCredentials?.length ? NOT_LISTED : NOT_REMEMBERED;
  return answer(navigator.credentials.get({ ...request, publicKey: decodeRequest(publicKey, options) }), refusal);
}

/**
 * @param {Promise<Credential | null>} asked
 * @param {string} refusal What to say if the browser gives no credential.
 */
async function answer(asked, refusal) {
  const credential = await asked.catch((cause) => {
    throw cause?.name === "NotAllowedError" ? new PqskError("not_allowed", refusal, { cause }) : cause;
  });
  if (!credential) throw new PqskError("not_allowed", refusal);
  return /** @type {PublicKeyCredential} */ (credential);
}

/**
 * @param {string} id A key's ID, which is the start of its credential ID's SHA-256 in hex.
 * @param {PublicKeyCredentialDescriptor[]} [descriptors]
 */
async function allBut(id, descriptors = []) {
  const digests = await Promise.all(descriptors.map((each) => crypto.subtle.digest("SHA-256", each.id)));
  const ids = digests.map((digest) => Array.from(new Uint8Array(digest, 0, 16), (byte) => byte.toString(16).padStart(2, "0")).join(""));
  if (!ids.includes(id)) throw new PqskError("no_such_credential", "There is no key with that ID.");
  return descriptors.filter((_, index) => ids[index] !== id);
}

/**
 * @template T
 * @param {T} result
 * @param {PublicKeyCredential} credential
 * @param {CeremonyOptions} options
 * @returns {T}
 */
function withOutputs(result, credential, { extensions }) {
  return extensions ? { ...result, extensions: credential.getClientExtensionResults() } : result;
}

// WebAuthn Level 3 has these conversions built in, but older browsers lack them, and so do the
// stand-in credentials that password managers return. Its `toJSON` would also send PRF outputs.

/**
 * @param {PublicKeyCredentialCreationOptionsJSON} json
 * @param {CeremonyOptions} options
 */
function decodeCreation(json, options) {
  return /** @type {PublicKeyCredentialCreationOptions} */ ({
    ...json,
    challenge: fromBase64url(json.challenge),
    user: { ...json.user, id: fromBase64url(json.user.id) },
    excludeCredentials: json.excludeCredentials?.map(decodeDescriptor),
    authenticatorSelection: stepUp(json.authenticatorSelection, options),
    extensions: decodeExtensions(json.extensions, options.extensions),
  });
}

/**
 * @param {PublicKeyCredentialRequestOptionsJSON} json
 * @param {CeremonyOptions} options
 */
function decodeRequest(json, options) {
  return /** @type {PublicKeyCredentialRequestOptions} */ ({
    ...stepUp(json, options),
    challenge: fromBase64url(json.challenge),
    allowCredentials: json.allowCredentials?.map(decodeDescriptor),
    extensions: decodeExtensions(json.extensions, options.extensions),
  });
}

/**
 * Asks for the verification that the caller demands, also of a site that did not pass the demand on.
 *
 * @param {{userVerification?: string} | undefined} members
 * @param {CeremonyOptions} options
 */
function stepUp(members, { userVerification }) {
  return userVerification === "required" ? { ...members, userVerification } : members;
}

/**
 * The site's extension inputs, and over them the caller's.
 *
 * @param {AuthenticationExtensionsClientInputsJSON} [sites]
 * @param {AuthenticationExtensionsClientInputs} [callers]
 */
function decodeExtensions(sites = {}, callers = {}) {
  /** @type {Record<string, any>} */
  const inputs = { ...sites, ...callers };
  /** @type {(value: unknown) => unknown} */
  const bytes = (value) => (typeof value === "string" ? fromBase64url(value) : value);
  /** @type {(values: any) => unknown} */
  const salts = (values) => values && mapValues(values, bytes);
  if (inputs.prf) {
    // The site's come first here, as only it can key them by the hinted IDs of `allowCredentials`.
    const byCredential = sites.prf?.evalByCredential ?? inputs.prf.evalByCredential;
    inputs.prf = { eval: salts(inputs.prf.eval), evalByCredential: byCredential && mapValues(byCredential, salts) };
  }
  if (inputs.largeBlob?.write) inputs.largeBlob = { ...inputs.largeBlob, write: bytes(inputs.largeBlob.write) };
  return inputs;
}

/** @param {PublicKeyCredentialDescriptorJSON} json */
function decodeDescriptor(json) {
  return { ...json, id: fromBase64url(json.id) };
}

/** @param {PublicKeyCredential} credential */
function encode(credential) {
  /** @type {Partial<AuthenticatorAttestationResponse & AuthenticatorAssertionResponse>} */
  const response = credential.response;
  /** @param {ArrayBuffer | null | undefined} bytes */
  const present = (bytes) => (bytes?.byteLength ? toBase64url(bytes) : undefined);
  return {
    id: credential.id,
    rawId: toBase64url(credential.rawId),
    type: credential.type,
    authenticatorAttachment: credential.authenticatorAttachment ?? undefined,
    clientExtensionResults: flags(credential.getClientExtensionResults()),
    response: {
      clientDataJSON: present(response.clientDataJSON),
      attestationObject: present(response.attestationObject),
      transports: response.getTransports?.(),
      authenticatorData: present(response.authenticatorData),
      signature: present(response.signature),
      userHandle: present(response.userHandle),
    },
  };
}

/**
 * The outputs that say yes or no, such as `prf.enabled`, which are all that a server needs. Secrets
 * are left out whatever their form: some password managers give bytes as arrays or as text.
 *
 * @param {object} outputs
 */
function flags(outputs) {
  /** @type {(value: unknown) => boolean | undefined} */
  const flag = (value) => (typeof value === "boolean" ? value : undefined);
  return mapValues(outputs, (output) => (output && typeof output === "object" ? mapValues(output, flag) : flag(output)));
}

/**
 * @param {object} object
 * @param {(value: unknown) => unknown} change
 */
function mapValues(object, change) {
  return Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));
}

/**
 * @param {string} _name
 * @param {unknown} value
 */
function bytesAsText(_name, value) {
  if (ArrayBuffer.isView(value)) return toBase64url(value.buffer.slice(value.byteOffset, value.byteOffset + value.byteLength));
  return value instanceof ArrayBuffer ? toBase64url(value) : value;
}

/** @param {string} text */
function fromBase64url(text) {
  return Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));
}

/** @param {ArrayBufferLike} bytes */
function toBase64url(bytes) {
  const binary = Array.from(new Uint8Array(bytes), (byte) => String.fromCharCode(byte)).join("");
  return btoa(binary).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
}
