// Times one sign-in's verification beside SimpleWebAuthn's and webauthn-rs's, and prints Markdown.
//
//   ./package.sh npm && node relying_party/node/bench/verify.js [ARGUMENTS FOR cargo bench]
//
// Each is timed from the request's JSON text to the result, with a store that does no work. They all
// verify the same ES256 answer. The sd-MSS answer is a real key's, of the default suite's shallow tier.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { cpus } from "node:os";
import { gzipSync } from "node:zlib";

import * as simple from "@simplewebauthn/server";
import { RelyingParty } from "pqsk";

import { origin, Passkey, recorded } from "../test/keys.js";

const [rounds, roundMs] = [9, 300];
const root = new URL("../../../", import.meta.url);
const read = (path) => readFileSync(new URL(path, root));

const key = new Passkey();
const challenge = randomBytes(32);
const options = { challenge: challenge.toString("base64url"), user: { id: "AQ" } };
const registration = key.create(options);
const es256 = { credential: { id: key.id, publicKey: key.publicKey, counter: 0 }, challenge, response: key.get(options) };

const [sdMss] = recorded.signIns;
sdMss.response = sdMss.answer({ allowCredentials: [sdMss.credential] });
sdMss.response.response.userHandle = options.user.id;

const forRust = ({ credential, challenge, response }) => ({
  id: [...Buffer.from(credential.id, "base64url")],
  publicKey: [...credential.publicKey],
  challenge: [...challenge],
  response: JSON.stringify(response),
});
const input = { origin, rounds, roundMs, registration, challenge: options.challenge, es256: forRust(es256), sdMss: forRust(sdMss) };
const cargo = ["bench", "--quiet", "--locked", "-p", "pqsk-rp", "--bench", "verify", ...process.argv.slice(2)];
const native = execFileSync("cargo", cargo, { cwd: root, input: JSON.stringify(input), stdio: ["pipe", "pipe", "inherit"] });

const times = {
  "SimpleWebAuthn, ES256": await time(es256, (response) => {
    const expected = { expectedChallenge: options.challenge, expectedOrigin: origin, expectedRPID: "localhost" };
    return simple.verifyAuthenticationResponse({ ...expected, response, credential: es256.credential });
  }),
  "pqsk in Node, ES256": await timeOurs(es256),
  "pqsk in Node, sd-MSS": await timeOurs(sdMss),
  ...JSON.parse(native),
};

console.log(`${cpus()[0].model}, Node ${process.versions.node}. The median of ${rounds} rounds of ${roundMs} ms.\n`);
console.log("| Verifier | µs | Time ÷ SimpleWebAuthn's | Time ÷ webauthn-rs's |\n|---|--:|--:|--:|");
for (const [name, micros] of Object.entries(times)) {
  const ratios = ["SimpleWebAuthn, ES256", "webauthn-rs, ES256"].map((peer) => (micros / times[peer]).toFixed(2));
  console.log(`| ${name} | ${micros.toFixed(0)} | ${ratios.join(" | ")} |`);
}

const wasm = read("relying_party/node/build/core.wasm");
const kiB = (bytes) => `${Math.round(bytes.length / 1024)} KiB`;
console.log(`\nThe WebAssembly is ${kiB(wasm)}, or ${kiB(gzipSync(wasm, { level: 9 }))} with gzip.\n`);
console.log("| Whole site | Lines, without blank ones and comments |\n|---|--:|");
for (const path of ["examples/express/app.js", "examples/flask/app.py"]) {
  const lines = String(read(path)).split("\n");
  console.log(`| ${path} | ${lines.filter((line) => !/^\s*($|#|\/\/|\/\*\*|""")/.test(line)).length} |`);
}

async function timeOurs(signIn) {
  const rp = new RelyingParty({ origins: [origin], store: { load: () => signIn.credential, replace: () => true } });
  const { state } = await rp.generateAuthenticationOptions({ challenge: signIn.challenge });
  return time(signIn, (response) => rp.verifyAuthenticationResponse({ response, state }));
}

async function time({ response }, verify) {
  const [text, means] = [JSON.stringify(response), []];
  for (let round = 0; round < rounds; round++) {
    let count = 0;
    const start = performance.now();
    for (; performance.now() - start < roundMs; count++) assert.ok((await verify(JSON.parse(text))).verified);
    means.push(((performance.now() - start) * 1000) / count);
  }
  return means.sort((a, b) => a - b)[rounds >> 1];
}
