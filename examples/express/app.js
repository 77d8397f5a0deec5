// An Express site with its own users, tables and sessions. Run it with `node app.js`.

import { randomUUID } from "node:crypto";

import { DatabaseSync } from "@photostructure/sqlite"; // From Node 22.13, "node:sqlite" will do.
import cookieSession from "cookie-session";
import express from "express";
import { browserModule, PqskError, RelyingParty, RetryError } from "pqsk";

// Without SECRET_KEY, sessions end with the process.
const { PORT = 3000, DATABASE = "site.db", SECRET_KEY = randomUUID() } = process.env;

const db = new DatabaseSync(DATABASE, { timeout: 30_000 });
db.exec(`
  CREATE TABLE IF NOT EXISTS users (id TEXT PRIMARY KEY, name TEXT UNIQUE COLLATE NOCASE);
  CREATE TABLE IF NOT EXISTS credentials (id TEXT PRIMARY KEY, userId, publicKey, counter, transports, details);
  CREATE TABLE IF NOT EXISTS ceremonies (id TEXT PRIMARY KEY, kind, pending, expires);
`);
const get = (sql, ...values) => db.prepare(sql).get(...values);
const run = (sql, ...values) => db.prepare(sql).run(...values);
const findUser = (name) => get("SELECT * FROM users WHERE name = ?", name);
const keysOf = (userId) => db.prepare("SELECT id FROM credentials WHERE userId = ?").all(userId);

const rp = new RelyingParty({
  origins: [`http://localhost:${PORT}`],
  rpName: "Express example",
  store: {
    load(id) {
      const row = get("SELECT * FROM credentials WHERE id = ?", id);
      return row && { ...row, transports: JSON.parse(row.transports) };
    },
    replace(old, next) {
      const sql = `UPDATE credentials SET publicKey = ?, counter = ?, details = ?
                   WHERE id = ? AND publicKey = ? AND counter = ? AND details IS ?`;
      const columns = ({ publicKey, counter, details }) => [publicKey, counter, details];
      return run(sql, ...columns(next), old.id, ...columns(old)).changes > 0;
    },
  },
});

const app = express();
app.use(express.json(), cookieSession({ secret: SECRET_KEY, sameSite: "lax" }));
// Other sites' forms cannot send JSON's media type, so demanding it stops forged requests.
app.post("/api/:ceremony/:step", (req, res, next) => {
  if (!req.body || Array.isArray(req.body)) throw new PqskError("bad_request", "The body must be a JSON object.");
  next();
});

app.post("/api/register/start", async (req, res) => {
  if (req.body.addKey && !req.session.userId) throw new PqskError("not_signed_in", "You are not signed in.", 401);
  const name = req.body.addKey ? req.session.username : username(req);
  const known = findUser(name);
  if (known && known.id !== req.session.userId) {
    throw new PqskError("username_taken", "That user name is taken. Sign in to add a key.", 403);
  }
  const user = known ?? { id: randomUUID(), name, isNew: true };
  const wish = req.body.discoverable ? "required" : req.body.residentKey;
  const residentKey = ["required", "preferred", "discouraged"].find((word) => word === wish);
  const ceremony = await rp.generateRegistrationOptions({
    userID: user.id,
    userName: user.name,
    excludeCredentials: keysOf(user.id),
    authenticatorSelection: { residentKey, userVerification: stepUp(req) },
  });
  res.json(openCeremony("register", ceremony, user));
});

app.post("/api/register/finish", async (req, res) => {
  const { state, user } = takeCeremony("register", req);
  if (!user.isNew && user.id !== req.session.userId) throw new PqskError("not_signed_in", "You are not signed in.", 401);
  const { registrationInfo } = await rp.verifyRegistrationResponse({ response: req.body.credential, state });
  const { id, publicKey, counter, transports, details } = registrationInfo.credential;
  db.exec("BEGIN IMMEDIATE");
  try {
    if (user.isNew && findUser(user.name)) throw new PqskError("username_taken", "That user name is taken.", 403);
    if (user.isNew) run("INSERT INTO users VALUES (?, ?)", user.id, user.name);
    const row = [id, user.id, publicKey, counter, JSON.stringify(transports), details];
    if (!run("INSERT OR IGNORE INTO credentials VALUES (?, ?, ?, ?, ?, ?)", ...row).changes) {
      throw new PqskError("credential_exists", "This key is already registered.", 422);
    }
    db.exec("COMMIT");
  } catch (error) {
    db.exec("ROLLBACK");
    throw error;
  }
  res.json({ username: signIn(req, user.id), algorithm: registrationInfo.algorithm });
});

app.post("/api/login/start", async (req, res) => {
  let allowCredentials; // Without a name, the key offers the accounts that it holds.
  if (req.body.username != null) {
    const user = findUser(username(req));
    if (!user) throw new PqskError("unknown_account", "There is no account with that name.", 404);
    allowCredentials = keysOf(user.id);
  }
  const ceremony = await rp.generateAuthenticationOptions({ allowCredentials, userVerification: stepUp(req) });
  res.json(openCeremony("login", ceremony));
});

app.post("/api/login/finish", async (req, res) => {
  const { state } = takeCeremony("login", req);
  // This saves the credential's next public key before it returns.
  const { authenticationInfo } = await rp.verifyAuthenticationResponse({ response: req.body.credential, state });
  res.json({ username: signIn(req, authenticationInfo.credential.userId), tier: authenticationInfo.tier });
});

app.get("/api/session", (req, res) => res.json({ username: req.session.username ?? null }));
app.post("/api/logout", (req, res) => {
  req.session = null;
  res.json({});
});
app.get("/", (req, res) => res.sendFile("index.html", { root: import.meta.dirname }));
app.get("/pqsk.js", (req, res) => res.sendFile(browserModule, { dotfiles: "allow" }));

app.use((error, req, res, next) => {
  if (!(error instanceof PqskError || error.expose)) return next(error);
  const secondTouch = error instanceof RetryError && openCeremony("login", error);
  res.status(error.status).json({ error: error.code ?? "bad_request", message: error.message, ...secondTouch });
});

app.listen(PORT, "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`Open http://localhost:${PORT}`);
});

function username(req) {
  const name = typeof req.body.username === "string" ? req.body.username.trim().normalize() : "";
  // Scripts such as Persian need invisible joiners after their letters.
  if (/^(\P{C}|(?<=[^\0-\x7f\p{Z}\p{C}])\p{Join_Control}){1,64}$/u.test(name)) return name;
  throw new PqskError("invalid_username", "A user name has 1 to 64 printable characters.");
}

function stepUp(req) {
  return req.body.userVerification === "required" ? "required" : undefined;
}

function signIn(req, userId) {
  const { name } = get("SELECT name FROM users WHERE id = ?", userId);
  if (req.session.userId !== userId) req.session = { userId, username: name };
  return req.session.username;
}

/** The state stays in the database: one in a cookie could be sent back a second time. */
function openCeremony(kind, { options, state }, user) {
  const ceremony = randomUUID();
  run("DELETE FROM ceremonies WHERE expires < ?", Date.now());
  const row = [ceremony, kind, JSON.stringify({ state, user }), Date.now() + options.timeout];
  run("INSERT INTO ceremonies VALUES (?, ?, ?, ?)", ...row);
  return { ceremony, publicKey: options };
}

/** Of several requests with one ceremony, only the first finds it. */
function takeCeremony(kind, { body: { ceremony } }) {
  const sql = "DELETE FROM ceremonies WHERE id = ? AND kind = ? RETURNING pending";
  const row = typeof ceremony === "string" && get(sql, ceremony, kind);
  if (!row) throw new PqskError("unknown_ceremony", "This attempt has expired or was already used.");
  return JSON.parse(row.pending);
}
