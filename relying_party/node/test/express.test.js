import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { DatabaseSync } from "@photostructure/sqlite";
import express from "express";
import { passkeys, sqliteStore } from "pqsk/express";

import { origin, Passkey, recorded } from "./keys.js";

test("tables of version 1 still open, and newer ones are refused", () => {
  const db = new DatabaseSync(":memory:");
  db.exec(readFileSync(new URL("tables-v1.sql", import.meta.url), "utf8"));
  const [store, { credential }] = [sqliteStore(db), recorded.signIns[0]];
  assert.deepEqual(store.load(store.list(7)[0].id), { ...credential, userId: 7, transports: ["usb"], details: null });
  assert.deepEqual([store.spendTicket("spent:1"), store.spendTicket("spent:2")], [false, true]);
  db.exec("UPDATE pqsk_settings SET version = 2");
  assert.throws(() => sqliteStore(db), /version 2.*upgrade pqsk/);
});

test("a sign-in gets a new session, but not from a form or for a user who is gone", async (t) => {
  let [alice, current, events] = [{ id: 7, name: "alice" }, true, []];
  const session = { regenerate: (done) => done(void events.push("new session")) };
  const users = { current: () => current && alice, byId: () => alice, byName: () => alice, signIn: (_, user) => events.push(user.id) };
  const routes = passkeys({ origins: [origin], store: sqliteStore(new DatabaseSync(":memory:")), users });
  const withSession = (req, _, next) => next(void (req.session = session));
  const server = express().use(express.urlencoded(), withSession, routes).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");

  async function post(route, body, type = "application/json") {
    const request = { method: "POST", headers: { "Content-Type": type }, body: JSON.stringify(body) };
    return (await fetch(`http://127.0.0.1:${server.address().port}/api/${route}`, request)).json();
  }
  async function run(kind, answer) {
    const { ceremony, publicKey } = await post(`${kind}/start`, {});
    return post(`${kind}/finish`, { ceremony, credential: answer(publicKey) });
  }
  const key = new Passkey();
  assert.equal((await run("register", (options) => key.create(options))).username, "alice");
  current = false;
  assert.equal((await post("login/start", {}, "application/x-www-form-urlencoded")).error, "bad_request");
  assert.equal((await run("login", (options) => key.get(options))).username, "alice");
  alice = undefined;
  assert.equal((await run("login", (options) => key.get(options))).error, "unknown_credential");
  assert.deepEqual(events, ["new session", 7]);
});
