// An Express site with its own users and sessions. Run it with `node app.js`.

import { randomUUID } from "node:crypto";

import { DatabaseSync } from "@photostructure/sqlite"; // From Node 22.13, "node:sqlite" will do.
import express from "express";
import session from "express-session";
import { passkeys, sqliteStore } from "pqsk/express";

const { PORT = 3000, DATABASE = "site.db", ORIGIN = `http://localhost:${PORT}` } = process.env;

const db = new DatabaseSync(DATABASE);
const store = sqliteStore(db);
db.exec("CREATE TABLE IF NOT EXISTS users (id TEXT PRIMARY KEY, name TEXT UNIQUE COLLATE NOCASE)");
const get = (sql, ...values) => db.prepare(sql).get(...values);

const users = {
  current: (req) => req.session.userId && users.byId(req.session.userId),
  byId: (id) => get("SELECT * FROM users WHERE id = ?", id),
  byName: (name) => get("SELECT * FROM users WHERE name = ?", name),
  signIn: (req, user) => (req.session.userId = user.id),
  // Anyone may sign up here. Leave this out, and only users who are signed in add keys.
  create: (name) => get("INSERT OR IGNORE INTO users VALUES (?, ?) RETURNING *", randomUUID(), name),
};

const app = express();
app.set("trust proxy", "loopback"); // An https origin is served through a proxy on this machine.
// These sessions end with the process. Give express-session a store and a secret to keep them.
const cookie = { sameSite: "lax", secure: ORIGIN.startsWith("https:"), maxAge: 12 * 60 * 60 * 1000 };
app.use(session({ secret: randomUUID(), resave: false, saveUninitialized: false, cookie }));
app.use(passkeys({ origins: [ORIGIN], rpName: "Express example", store, users }));

app.get("/", (req, res) => res.sendFile("index.html", { root: import.meta.dirname }));
app.get("/api/session", (req, res) => res.set("Cache-Control", "no-store").json({ username: users.current(req)?.name ?? null }));
app.post("/api/logout", (req, res, next) => req.session.destroy((error) => (error ? next(error) : res.json({}))));

app.listen(PORT, "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`Open ${ORIGIN}`);
});
