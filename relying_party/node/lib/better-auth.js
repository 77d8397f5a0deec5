/**
 * Better Auth's passkey plugin, with pqsk's four ceremony endpoints in place of its own. The table,
 * the paths and the endpoints that list, rename and delete keys stay Better Auth's.
 *
 * @module
 */

import { passkey as stockPasskey } from "@better-auth/passkey";
import { APIError, createAuthEndpoint, freshSessionMiddleware, getSessionFromCtx, sensitiveSessionMiddleware } from "better-auth/api";
import { setSessionCookie } from "better-auth/cookies";
import { PqskError, RelyingParty, RetryError } from "pqsk";

/** @typedef {import("@better-auth/passkey").Passkey} Passkey */
/** @typedef {import("@better-auth/passkey").PasskeyOptions & {policy?: import("pqsk").Policy}} Options */
/** @typedef {import("better-auth").GenericEndpointContext} Context */
/** @typedef {RelyingParty<import("pqsk").Credential & {row: Passkey}>} Party */

const model = "passkey";

/**
 * @param {Options} [options] Better Auth's own, and pqsk's `policy`.
 * @returns {ReturnType<typeof stockPasskey>}
 */
export function passkey({ policy = {}, ...options } = {}) {
  const { registration, authentication, authenticatorSelection: selection } = options;
  if (registration?.requireSession === false) throw new TypeError("pqsk: registration.requireSession must be true");
  if (policy.onClone && policy.onClone.startsWith("suspend")) {
    throw new TypeError("pqsk: policy.onClone cannot suspend, as Better Auth's table has no column for that");
  }
  const stock = stockPasskey(options);
  const cookieName = options.advanced?.webAuthnChallengeCookie ?? "better-auth-passkey";
  // Better Auth has admitted keys without a PIN, and they must go on working. New ones need one.
  const chosen = policy.userVerification ?? selection?.userVerification;

  /** @type {(ctx: Context, ceremony: import("pqsk").Ceremony, about?: object) => Promise<object>} */
  async function keep(ctx, { options, state }, about) {
    const [identifier, { name, attributes }] = [`pqsk-${crypto.randomUUID()}`, ctx.context.createAuthCookie(cookieName)];
    const expiresAt = new Date(Date.now() + options.timeout);
    await ctx.context.internalAdapter.createVerificationValue({ identifier, value: JSON.stringify({ ...about, state }), expiresAt });
    await ctx.setSignedCookie(name, identifier, ctx.context.secret, { ...attributes, maxAge: options.timeout / 1000 });
    return options;
  }

  /** @type {(ctx: Context) => Promise<{state?: string, userId?: string, context?: string}>} */
  async function take(ctx) {
    const identifier = await ctx.getSignedCookie(ctx.context.createAuthCookie(cookieName).name, ctx.context.secret);
    const kept = identifier && (await ctx.context.internalAdapter.consumeVerificationValue(identifier));
    if (!kept) throw new PqskError("unknown_ceremony", "This attempt has expired or was already used. Start again.");
    return JSON.parse(kept.value);
  }

  /** @type {(ctx: Context, name?: string) => import("pqsk").Decoy} */
  const decoy = (ctx, name) => ({ secret: `pqsk's decoys: ${ctx.context.secret}`, name, details: false });

  /** @type {(ctx: Context, given?: unknown) => Promise<any>} */
  const extensions = async (ctx, given) => (typeof given === "function" ? given({ ctx }) : given);

  const endpoints = {
    generatePasskeyRegistrationOptions: endpoint("generate-register-options", async (ctx, rp) => {
      const { id: userId, email } = userOf(ctx);
      const attachment = ["platform", "cross-platform"].find((word) => word === ctx.query?.authenticatorAttachment);
      const ceremony = await rp.generateRegistrationOptions({
        userName: text(ctx.query?.name) || email || userId,
        userDisplayName: email || userId,
        excludeCredentials: await keysOf(ctx, userId),
        authenticatorSelection: {
          ...selection,
          .../** @type {object} */ (attachment && { authenticatorAttachment: attachment }),
          userVerification: chosen ?? "required",
        },
        extensions: await extensions(ctx, registration?.extensions),
      });
      return keep(ctx, ceremony, { userId, context: text(ctx.query?.context) });
    }),

    verifyPasskeyRegistration: endpoint("verify-registration", async (ctx, rp) => {
      const [{ state, userId, context }, user] = [await take(ctx), userOf(ctx)];
      if (userId !== user.id) throw new PqskError("not_signed_in", "You are not signed in as the user who began this.", 401);
      const clientData = ctx.body?.response;
      const verification = await rp.verifyRegistrationResponse({ response: clientData, state });
      const { credential, aaguid, credentialDeviceType, credentialBackedUp } = verification.registrationInfo;
      const [{ adapter }, where] = [ctx.context, [{ field: "credentialID", value: credential.id }]];
      const exists = new PqskError("credential_exists", "This key is already registered.", 422);
      if (await adapter.count({ model, where })) throw exists;
      const named = { id: user.id, name: user.email, displayName: user.email };
      const more = await registration?.afterVerification?.(/** @type {any} */ ({ ctx, verification, user: named, clientData, context }));
      const data = {
        name: text(ctx.body.name) || more?.name,
        userId,
        credentialID: credential.id,
        publicKey: base64(credential.publicKey),
        counter: credential.counter,
        deviceType: credentialDeviceType,
        backedUp: credentialBackedUp,
        transports: credential.transports?.join(),
        createdAt: new Date(),
        aaguid: aaguid ?? "00000000-0000-0000-0000-000000000000",
      };
      const row = /** @type {Passkey} */ (await adapter.create({ model, data }));
      // The column has no unique index, so two who raced both withdraw.
      if ((await adapter.count({ model, where })) === 1) return row;
      await adapter.delete({ model, where: [{ field: "id", value: row.id }] });
      throw exists;
    }),

    generatePasskeyAuthenticationOptions: endpoint("generate-authenticate-options", async (ctx, rp) => {
      const email = text(ctx.query?.email)?.toLowerCase();
      const found = email ? await ctx.context.internalAdapter.findUserByEmail(email) : await getSessionFromCtx(ctx);
      const keys = found ? await keysOf(ctx, found.user.id) : [];
      const ceremony = await rp.generateAuthenticationOptions({
        allowCredentials: email || keys.length ? keys : undefined,
        decoy: decoy(ctx, email),
        extensions: await extensions(ctx, authentication?.extensions),
      });
      return keep(ctx, ceremony);
    }),

    verifyPasskeyAuthentication: endpoint("verify-authentication", async (ctx, rp) => {
      const [{ state }, clientData] = [await take(ctx), ctx.body?.response];
      const verification = await rp
        .verifyAuthenticationResponse({ response: clientData, state, decoy: decoy(ctx) })
        .catch(async (error) => {
          if (!(error instanceof RetryError)) throw error;
          throw new APIError(409, { code: "RETRY", message: error.message, options: await keep(ctx, error) });
        });
      const { credential, postQuantum, userVerified } = verification.authenticationInfo;
      if (!chosen && postQuantum && !userVerified) {
        throw new PqskError("user_not_verified", "This site needs the key to check your PIN or fingerprint.");
      }
      await authentication?.afterVerification?.(/** @type {any} */ ({ ctx, verification, clientData }));
      const user = await ctx.context.internalAdapter.findUserById(credential.row.userId);
      const session = user && (await ctx.context.internalAdapter.createSession(user.id));
      if (!user || !session) throw new PqskError("unknown_credential", "This key is not registered for that account.", 401);
      await setSessionCookie(ctx, { session, user });
      return { session, user };
    }),
  };

  /** @param {import("better-auth").AuthContext} auth */
  function init(auth) {
    const base = auth.baseURL ? new URL(auth.baseURL) : undefined;
    const rpID = options.rpID || base?.hostname;
    const isOurs = (/** @type {string} */ origin) =>
      /^(https:\/\/[^*?/]+|http:\/\/localhost(:\d+)?)$/.test(origin) && `.${new URL(origin).hostname}`.endsWith(`.${rpID}`);
    const origins = options.origin ? [options.origin].flat() : base && [base.origin, ...auth.trustedOrigins.filter(isOurs)];
    if (!origins) throw new TypeError("pqsk: give Better Auth a baseURL, or this plugin an origin");
    const settings = { origins, rpID, rpName: options.rpName || auth.appName, store: storeOf(auth.adapter) };
    return { context: { pqsk: new RelyingParty({ ...settings, policy: { ...policy, userVerification: chosen ?? "preferred" } }) } };
  }

  return /** @type {any} */ ({ ...stock, init, endpoints: { ...stock.endpoints, ...endpoints } });
}

/**
 * A refusal takes Better Auth's form, with pqsk's code in capitals.
 *
 * @param {string} path
 * @param {(ctx: Context, rp: Party) => Promise<object>} handler
 */
function endpoint(path, handler) {
  const use = path.includes("regist") ? [sensitiveSessionMiddleware, freshSessionMiddleware] : [];
  return createAuthEndpoint(`/passkey/${path}`, { method: path.startsWith("verify") ? "POST" : "GET", use }, async (ctx) => {
    try {
      return ctx.json(await handler(ctx, /** @type {any} */ (ctx.context).pqsk));
    } catch (error) {
      if (!(error instanceof PqskError)) throw error;
      throw new APIError(/** @type {400} */ (error.status), { code: error.code.toUpperCase(), message: error.message });
    }
  });
}

/**
 * @param {import("better-auth").AuthContext["adapter"]} adapter
 * @returns {import("pqsk").Store<import("pqsk").Credential & {row: Passkey}>}
 */
function storeOf(adapter) {
  return {
    async load(id) {
      const row = /** @type {Passkey | null} */ (await adapter.findOne({ model, where: [{ field: "credentialID", value: id }] }));
      // Some databases compare text without regard to case.
      if (row?.credentialID !== id) return null;
      const publicKey = Uint8Array.from(atob(row.publicKey), (c) => c.charCodeAt(0));
      return { id, publicKey, counter: row.counter, transports: row.transports?.split(","), row };
    },
    async replace({ row }, next) {
      const update = { publicKey: base64(next.publicKey), counter: next.counter };
      // MySQL may count only the rows that change.
      if (update.publicKey === row.publicKey && update.counter === Number(row.counter)) return true;
      const where = /** @type {const} */ (["id", "publicKey", "counter"]).map((field) => ({ field, value: row[field] }));
      return (await adapter.updateMany({ model, where, update })) > 0;
    },
  };
}

/** @type {(ctx: Context, userId: string) => Promise<{id: string, transports?: string[]}[]>} */
async function keysOf(ctx, userId) {
  const rows = /** @type {Passkey[]} */ (await ctx.context.adapter.findMany({ model, where: [{ field: "userId", value: userId }] }));
  return rows.map((row) => ({ id: row.credentialID, transports: row.transports?.split(",") }));
}

/** @type {(ctx: Context) => import("better-auth").User} The session's middleware has run. */
const userOf = (ctx) => /** @type {any} */ (ctx.context.session).user;

/** @type {(bytes: Uint8Array) => string} */
const base64 = (bytes) => btoa(String.fromCharCode(...bytes));

/** @param {unknown} given */
function text(given) {
  if (given == null) return undefined;
  if (typeof given === "string" && given.length <= 1024) return given.trim();
  throw new PqskError("bad_request", "A name or an address must be text of at most 1,024 characters.");
}
