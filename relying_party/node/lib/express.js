/**
 * The four ceremony routes and the browser module, for an Express site with its own users.
 *
 * @module
 */

import { createHmac, randomUUID } from "node:crypto";

import express from "express";
import { PqskError, RelyingParty, RetryError } from "pqsk";

// @ts-ignore: build.js makes it.
import browserSource from "../build/browser.js.cjs";
import { rateLimit } from "./limit.js";

export { sqliteStore } from "./sqlite.js";

/** @typedef {import("express").Request} Request */
/** @typedef {import("express").Response} Response */
/** @typedef {import("pqsk").Credential & {userId: any}} Key */

/**
 * @template T
 * @typedef {T | Promise<T>} Soon
 */

/**
 * What the routes keep, beyond what every store does.
 *
 * @typedef {object} MoreTables
 * @property {string} secret 16 or more random characters that never change.
 * @property {(userId: any) => Soon<{id: string}[]>} list A user's keys.
 * @property {(key: Key) => Soon<boolean>} insert Stores a key unless anyone has its `id`, and says whether it did.
 * @property {(id: string, pending: string, expires: number) => Soon<unknown>} keep Stores a ceremony until that time, in milliseconds.
 * @property {(id: string) => Soon<string | null | undefined>} take Deletes a ceremony and returns it, in one atomic step.
 */

/** @typedef {import("pqsk").Store<Key> & MoreTables} Tables */

/**
 * The site's users. A user has a `name`, and an `id` that is never given to anyone else.
 *
 * @template User
 * @typedef {object} Users
 * @property {(req: Request) => Soon<User | null | undefined>} current Who is signed in.
 * @property {(id: any) => Soon<User | null | undefined>} byId Nobody, for a user who may not sign in.
 * @property {(name: string) => Soon<User | null | undefined>} byName
 * @property {(req: Request, user: User, res: Response) => Soon<unknown>} signIn Puts the user in the session.
 * @property {(name: string, req: Request) => Soon<User | null | undefined>} [create] Makes an account, unless
 *   the name is taken. Without it, only a signed-in user registers a key.
 */

const MAX_BODY = "64kb";
const MAX_KEYS = 20;
/** Scripts such as Persian need invisible joiners after their letters. */
const NEW_NAME = /^(\P{C}|(?<=[^\0-\x7f\p{Z}\p{C}])\p{Join_Control}){1,64}$/u;
const ANY_NAME = /^[^\p{Cc}\p{Surrogate}]{1,256}$/u;

/**
 * Mount the result after the site's sessions.
 *
 * @template {{id: unknown, name: string}} User
 * @param {import("pqsk").Settings & {store: Tables, users: Users<User>, requestsPerMinute?: number}} settings
 * @returns {import("express").Router}
 */
export function passkeys({ users, requestsPerMinute = 600, ...settings }) {
  const { store } = settings;
  needs(users, "users", ["current", "byId", "byName", "signIn"]);
  needs(store, "store", ["load", "replace", "list", "insert", "keep", "take"]);
  if (!(store.secret?.length >= 16)) throw new TypeError("pqsk: store.secret must be 16 or more random characters");
  if (!(requestsPerMinute >= 1)) throw new TypeError("pqsk: requestsPerMinute must be 1 or more, or Infinity");
  const [rp, admits] = [new RelyingParty(settings), rateLimit(requestsPerMinute)];

  /** @param {unknown} userId */
  async function keysWithRoom(userId) {
    const keys = await store.list(userId);
    if (keys.length < MAX_KEYS) return keys;
    throw new PqskError("too_many_credentials", `An account can have at most ${MAX_KEYS} keys.`, 422);
  }

  /** @type {(ceremony: import("pqsk").Ceremony, about: object) => Promise<object>} */
  async function keep({ options, state }, about) {
    const ceremony = randomUUID();
    await store.keep(ceremony, JSON.stringify({ ...about, state }), Date.now() + options.timeout);
    return { ceremony, publicKey: options };
  }

  /** @type {(req: Request, kind: string) => Promise<{state: string, name?: string, userId?: unknown}>} */
  async function take({ body: { ceremony } }, kind) {
    const kept = typeof ceremony === "string" && /^[\w-]{36}$/.test(ceremony) && (await store.take(ceremony));
    const about = kept && JSON.parse(kept);
    if (about?.kind !== kind) throw new PqskError("unknown_ceremony", "This attempt has expired or was already used. Start again.");
    return about;
  }

  /** @type {(req: Request, user: User, res: Response) => Promise<void>} */
  async function signIn(req, user, res) {
    // A session ID that someone planted before the sign-in must not gain the user.
    const { session } = /** @type {any} */ (req);
    const current = await users.current(req);
    if (session?.regenerate && !(current && idOf(current) === idOf(user))) {
      await new Promise((done, fail) => session.regenerate((/** @type {unknown} */ error) => (error ? fail(error) : done(null))));
    }
    await users.signIn(req, user, res);
  }

  /** @type {Record<string, (req: Request, res: Response) => Promise<object>>} */
  const routes = {
    async "register/start"(req) {
      const { addKey, username, discoverable, residentKey, authenticatorAttachment, mediation } = req.body;
      const user = await users.current(req);
      if (!user && (addKey || !users.create)) throw notSignedIn();
      const isOwn = user && (addKey || username == null || username === user.name);
      const name = isOwn ? user.name : nameOf(username, user ? ANY_NAME : NEW_NAME);
      const owner = isOwn ? user : await users.byName(name);
      if (owner && users.create && !(user && idOf(user) === idOf(owner))) throw nameTaken();
      if (user && !(owner && idOf(user) === idOf(owner))) {
        throw new PqskError("signed_in", `You are signed in as ${user.name}. Sign out to use another name.`, 403);
      }
      const userId = user ? idOf(user) : undefined;
      const ceremony = await rp.generateRegistrationOptions({
        userName: user?.name ?? name,
        // An ID may be an e-mail address, and a key's handle must say nothing about its user.
        userID: user ? createHmac("sha256", store.secret).update(`handle ${userId}`).digest() : undefined,
        excludeCredentials: user ? await keysWithRoom(userId) : [],
        authenticatorSelection: {
          residentKey: discoverable === true ? "required" : oneOf(residentKey, "required", "preferred", "discouraged"),
          authenticatorAttachment: oneOf(authenticatorAttachment, "platform", "cross-platform"),
          userVerification: oneOf(req.body.userVerification, "required"),
        },
        mediation: user ? oneOf(mediation, "conditional") : undefined,
      });
      return keep(ceremony, { kind: "register", name, userId });
    },

    async "register/finish"(req, res) {
      const { state, name = "", userId } = await take(req, "register");
      let user = userId === undefined ? null : await users.current(req);
      if (userId !== undefined && !(user && idOf(user) === userId)) throw notSignedIn();
      if (user) await keysWithRoom(userId);
      const { credential, algorithm } = (await rp.verifyRegistrationResponse({ response: req.body.credential, state })).registrationInfo;
      const exists = new PqskError("credential_exists", "This key is already registered.", 422);
      if (await store.load(credential.id)) throw exists;
      if (!user && !(await users.byName(name))) user = await users.create?.(name, req);
      if (!user) throw nameTaken();
      if ((await store.insert({ ...credential, userId: idOf(user) })) !== true) throw exists;
      if (userId === undefined) await signIn(req, user, res);
      return { username: user.name, algorithm };
    },

    async "login/start"({ body: { username, userVerification } }) {
      // Without a name, the key offers the accounts that it holds.
      const name = username == null || username === "" ? undefined : nameOf(username, ANY_NAME);
      const user = name && (await users.byName(name));
      const ceremony = await rp.generateAuthenticationOptions({
        allowCredentials: user ? await store.list(idOf(user)) : name ? [] : undefined,
        decoy: { secret: store.secret, name: name?.toLowerCase() },
        userVerification: oneOf(userVerification, "required"),
      });
      return keep(ceremony, { kind: "login" });
    },

    async "login/finish"(req, res) {
      const { state } = await take(req, "login");
      const { authenticationInfo } = await rp
        .verifyAuthenticationResponse({ response: req.body.credential, state, decoy: { secret: store.secret } })
        .catch(async (error) => {
          if (error instanceof RetryError) res.locals.secondTouch = await keep(error, { kind: "login" });
          throw error;
        });
      const user = await users.byId(authenticationInfo.credential.userId);
      if (!user) throw new PqskError("unknown_credential", "This key is not registered for that account.", 401);
      await signIn(req, user, res);
      return { username: user.name, tier: authenticationInfo.tier };
    },
  };

  const router = express.Router();
  const parse = express.json({ limit: MAX_BODY });
  router.get("/pqsk.js", (_, res) => res.type("text/javascript").send(browserSource));
  for (const [path, route] of Object.entries(routes)) {
    router.post(`/api/${path}`, (req, res, next) =>
      parse(req, res, async (unreadable) => {
        res.set("Cache-Control", "no-store");
        try {
          // Other sites' forms cannot send JSON's media type, so demanding it stops forged requests.
          if (unreadable || !req.is("json") || !req.body || typeof req.body !== "object" || Array.isArray(req.body)) {
            throw new PqskError("bad_request", `The body must be a JSON object of at most ${MAX_BODY}.`, unreadable?.status);
          }
          if (!admits(req.ip, req.get("X-Forwarded-For"))) {
            res.set("Retry-After", String(Math.ceil(60 / requestsPerMinute)));
            throw new PqskError("rate_limited", "Too many requests. Try again shortly.", 429);
          }
          res.json(await route(req, res));
        } catch (error) {
          if (!(error instanceof PqskError)) return next(error);
          res.status(error.status).json({ error: error.code, message: error.message, ...res.locals.secondTouch });
        }
      }),
    );
  }
  return router;
}

const notSignedIn = () => new PqskError("not_signed_in", "You are not signed in.", 401);
const nameTaken = () => new PqskError("username_taken", "That user name is taken. Sign in to add a key.", 403);

/**
 * A number stays one, and any other kind of ID, such as MongoDB's, becomes text.
 *
 * @param {{id: unknown, name: string}} user
 */
function idOf({ id, name }) {
  if (id == null || typeof name !== "string") throw new TypeError("pqsk: each of the site's users needs an id, and a name that is text");
  return typeof id === "number" ? id : String(id);
}

/**
 * @param {unknown} typed
 * @param {RegExp} rule
 */
function nameOf(typed, rule) {
  const name = typeof typed === "string" ? typed.trim().normalize() : "";
  if (rule.test(name)) return name;
  throw new PqskError("invalid_username", `A user name has 1 to ${rule === NEW_NAME ? 64 : 256} printable characters.`);
}

/**
 * @template {string} Word
 * @param {unknown} given
 * @param {Word[]} words
 */
function oneOf(given, ...words) {
  return words.find((word) => word === given);
}

/**
 * @param {any} object
 * @param {string} name
 * @param {string[]} methods
 */
function needs(object, name, methods) {
  for (const method of methods) {
    if (typeof object?.[method] !== "function") throw new TypeError(`pqsk: ${name}.${method} must be a function`);
  }
}
