import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { RelyingParty } from "pqsk";

import { MemoryStore } from "./keys.js";

// The software key's first registration as key number 2 of this issuer.
const { issuer, challenge, response } = JSON.parse(readFileSync(new URL("ticket-v1.json", import.meta.url)));
const file = Buffer.from(issuer, "base64url");

const register = (...ticketIssuers) => registerIn(new MemoryStore(), ticketIssuers);

async function registerIn(store, ticketIssuers) {
  const rp = new RelyingParty({ origins: ["https://example.com"], store, policy: { ticketIssuers, userVerification: "preferred" } });
  const request = { userName: "alice", challenge: new Uint8Array(Buffer.from(challenge, "base64url")) };
  const { state } = await rp.generateRegistrationOptions(request);
  return (await rp.verifyRegistrationResponse({ response, state })).registrationInfo;
}

test("a ticket of a trusted issuer is named, and one of another is no attestation", async () => {
  const digest = createHash("sha256").update(file).digest("hex");
  assert.deepEqual((await register(issuer)).ticket, { id: `${digest}:16`, issuer: digest.slice(0, 16), key: 2 });
  assert.equal((await register()).ticket, undefined);
  const other = Buffer.from(file).fill(0, 50).toString("base64url");
  await assert.rejects(register(other), { code: "untrusted_attestation" });
});

test("a ticket admits one key, and no store can forget to record it", async () => {
  const store = new MemoryStore();
  await registerIn(store, [issuer]);
  await assert.rejects(registerIn(store, [issuer]), { code: "ticket_spent", status: 403 });
  store.spendTicket = () => ({ changes: 0 });
  await assert.rejects(registerIn(store, [issuer]), /spendTicket must return true or false/);
  store.spendTicket = undefined;
  await assert.rejects(registerIn(store, [issuer]), /the store needs spendTicket/);
});
