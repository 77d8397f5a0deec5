// Routes to copy into an Express site that has express-session. docs/node.md explains them.
// Set `origins` to the site's address. Two maps stand for its database.

import { randomUUID } from "node:crypto";
import express from "express";
import { browserModule, PqskError, RelyingParty, RetryError } from "pqsk";

const keys = new Map();
const keysOf = (username) => [...keys.values()].filter((key) => key.username === username);
const store = {
  load: (id) => keys.get(id),
  replace: (old, next) => keys.get(old.id) === old && Boolean(keys.set(old.id, next)),
};
const rp = new RelyingParty({ origins: ["http://localhost:8348"], store });

const ceremonies = new Map();
function keep({ options, state }, username) {
  const ceremony = randomUUID();
  ceremonies.set(ceremony, { state, username });
  setTimeout(() => ceremonies.delete(ceremony), options.timeout).unref();
  return { ceremony, publicKey: options };
}
function take(req) {
  const kept = ceremonies.get(req.body.ceremony);
  ceremonies.delete(req.body.ceremony); // Each state is used once.
  return { ...kept, response: req.body.credential };
}

function nameOf({ body, session }) {
  if (body.addKey && session.username) return session.username;
  if (body.addKey) throw new PqskError("not_signed_in", "You are not signed in.", 401);
  const name = typeof body.username === "string" ? body.username.trim().normalize() : "";
  // Scripts such as Persian need invisible joiners after their letters.
  if (/^(\P{C}|(?<=[^\0-\x7f\p{Z}\p{C}])\p{Join_Control}){1,64}$/u.test(name)) return name;
  throw new PqskError("invalid_username", "A user name has 1 to 64 printable characters.");
}
const stepUp = ({ body }) => (body.userVerification === "required" ? "required" : undefined);

export const passkeys = express.Router();
passkeys.post(/^\/api\/(register|login)\/(start|finish)\/?$/i, express.json(), (req, res, next) => {
  next(req.body ? undefined : new PqskError("bad_request", "The body must be JSON."));
});
passkeys.get("/pqsk.js", (req, res) => res.sendFile(browserModule, { dotfiles: "allow" }));

passkeys.post("/api/register/start", async (req, res) => {
  const userName = nameOf(req);
  const wish = req.body.discoverable ? "required" : req.body.residentKey;
  const residentKey = ["required", "preferred", "discouraged"].find((word) => word === wish);
  const authenticatorSelection = { residentKey, userVerification: stepUp(req) };
  const request = { userName, excludeCredentials: keysOf(userName), authenticatorSelection };
  res.json(keep(await rp.generateRegistrationOptions(request), userName));
});
passkeys.post("/api/register/finish", async (req, res) => {
  const { state, response, username } = take(req);
  const { credential, algorithm } = (await rp.verifyRegistrationResponse({ response, state })).registrationInfo;
  const exists = keysOf(username).length > 0;
  if (keys.has(credential.id) || (exists && req.session.username !== username)) {
    throw new PqskError("username_taken", "That name or key is taken. Sign in to add a key.", 403);
  }
  keys.set(credential.id, { ...credential, username });
  if (req.session.username !== username) await signIn(req, username);
  res.json({ username, algorithm });
});

passkeys.post("/api/login/start", async (req, res) => {
  const allowCredentials = req.body.username ? keysOf(nameOf(req)) : undefined;
  res.json(keep(await rp.generateAuthenticationOptions({ allowCredentials, userVerification: stepUp(req) })));
});
passkeys.post("/api/login/finish", async (req, res) => {
  const { state, response } = take(req);
  const { credential, tier } = (await rp.verifyAuthenticationResponse({ response, state })).authenticationInfo;
  res.json({ username: await signIn(req, credential.username), tier });
});

passkeys.use((error, req, res, next) => {
  if (!(error instanceof PqskError)) return next(error);
  const secondTouch = error instanceof RetryError && keep(error);
  res.status(error.status).json({ error: error.code, message: error.message, ...secondTouch });
});

async function signIn(req, username) {
  await new Promise((done) => req.session.regenerate(done));
  return (req.session.username = username);
}
