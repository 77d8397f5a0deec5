import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { DatabaseSync } from "@photostructure/sqlite";
import express from "express";
import { passkeys, sqliteStore } from "pqsk/express";

import { rateLimit } from "../lib/limit.js";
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
  const routes = passkeys({ origins: [origin], store: sqliteStore(new DatabaseSync(":memory:")), users, requestsPerMinute: 1 });
  const withSession = (req, _, next) => next(void (req.session = session));
  const server = express().use(express.urlencoded(), withSession, routes).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");

  async function post(route, body, headers) {
    const request = { method: "POST", headers: { "Content-Type": "application/json", ...headers }, body: JSON.stringify(body) };
    return (await fetch(`http://127.0.0.1:${server.address().port}/api/${route}`, request)).json();
  }
  async function run(kind, answer) {
    const { ceremony, publicKey } = await post(`${kind}/start`, {});
    return post(`${kind}/finish`, { ceremony, credential: answer(publicKey) });
  }
  const key = new Passkey();
  assert.equal((await run("register", (options) => key.create(options))).username, "alice");
  for (let count = 1; count < 20; count++) await run("register", (options) => new Passkey().create(options));
  assert.equal((await post("register/start", {})).error, "too_many_credentials");
  current = false;
  const outsider = { "X-Forwarded-For": "11.0.0.1" };
  for (const error of [undefined, "rate_limited"]) assert.equal((await post("login/start", {}, outsider)).error, error);
  assert.equal((await post("login/start", {}, { "Content-Type": "application/x-www-form-urlencoded" })).error, "bad_request");
  assert.equal((await run("login", (options) => key.get(options))).username, "alice");
  alice = undefined;
  assert.equal((await run("login", (options) => key.get(options))).error, "unknown_credential");
  assert.deepEqual(events, ["new session", 7]);
});

test("the limit of rate falls on the last public address, and wears off", (t) => {
  let now = 1e9;
  t.mock.method(Date, "now", () => now);
  const admits = rateLimit(2);
  for (const ways of [
    [["11.0.0.1", "11.0.0.2"], ["::ffff:11.0.0.1"], ["::ffff:127.0.0.1", "11.0.0.3, 11.0.0.1:443, 10.0.0.1"]],
    [["2a00::1"], ["2A00:0:0:0:1::"], ["::1", "2a00::2"]],
  ]) {
    assert.deepEqual(ways.map((way) => admits(...way)), [true, true, false]);
    now += 45_000;
    assert.deepEqual(ways.map((way) => admits(...way)), [true, false, false]);
  }
});
