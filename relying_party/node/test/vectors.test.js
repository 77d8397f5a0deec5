// WebAuthn Level 3's test vectors, whose attestations have Node check each certificate's signature.

import assert from "node:assert/strict";
import { X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { RelyingParty } from "pqsk";

import { MemoryStore } from "./keys.js";

const { PQSK_VECTORS, PQSK_NO_SKIP } = process.env;

test("each format of attestation leads to its root", { skip: !PQSK_VECTORS && !PQSK_NO_SKIP && "needs PQSK_VECTORS" }, async () => {
  const file = JSON.parse(readFileSync(`${PQSK_VECTORS}/w3c-webauthn.json`));
  const b64 = (hex) => Buffer.from(hex, "hex").toString("base64url");
  const trustAnchors = [String(new X509Certificate(Buffer.from(file.root.attestation_ca_cert, "hex")))];
  const rp = new RelyingParty({ origins: ["https://example.org"], store: new MemoryStore(), policy: { trustAnchors, userVerification: "preferred" } });

  for (const name of ["packed-es256", "packed-es384", "packed-rs256", "packed-eddsa", "tpm-es256", "apple-es256", "fido-u2f-es256"]) {
    const { challenge, credential_id, clientDataJSON, attestationObject } = file.vectors[name].registration;
    const { state } = await rp.generateRegistrationOptions({ userName: "alice", challenge: Buffer.from(challenge, "hex") });
    const register = (clientData) => {
      const [id, response] = [b64(credential_id), { clientDataJSON: b64(clientData), attestationObject: b64(attestationObject) }];
      return rp.verifyRegistrationResponse({ response: { id, rawId: id, type: "public-key", response }, state });
    };
    assert.ok((await register(clientDataJSON)).registrationInfo.attested, name);
    await assert.rejects(register(`${clientDataJSON}20`), { code: "invalid_attestation" }, name);
  }
});
