import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { RelyingParty } from "pqsk";

import { MemoryStore } from "./keys.js";

// The software key's first registration as key number 2 of this issuer.
const { issuer, challenge, response } = JSON.parse(readFileSync(new URL("ticket-v1.json", import.meta.url)));
const file = Buffer.from(issuer, "base64url");

async function register(...ticketIssuers) {
  const rp = new RelyingParty({ origins: ["https://example.com"], store: new MemoryStore(), policy: { ticketIssuers } });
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
