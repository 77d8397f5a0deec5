// Times one sign-in's verification beside SimpleWebAuthn's and webauthn-rs's, and prints Markdown.
//
//   ./package.sh npm && node relying_party/node/bench/verify.js [--node-only | ARGUMENTS FOR cargo bench]
//
// Each is timed from the request's JSON text to the result, with a store that does no work. In Node the
// time is the process's CPU time, the rounds take turns, and each call has another credential than the
// one before. The sd-MSS answers are a real key's, of the default suite.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { cpus } from "node:os";
import { gzipSync } from "node:zlib";

import * as simple from "@simplewebauthn/server";
import { RelyingParty } from "pqsk";

import { KINDS, origin, Passkey, recorded } from "../test/keys.js";

const [rounds, roundMs, credentials] = [9, 100, 8];
const root = new URL("../../../", import.meta.url);
const challenge = randomBytes(32);
const options = { challenge: challenge.toString("base64url"), user: { id: "AQ" } };

function passkey(kind) {
  const key = new Passkey(kind);
  const registration = key.create(options);
  return { credential: { id: key.id, publicKey: key.publicKey, counter: 0 }, challenge, response: key.get(options), registration };
}

/** Each name has its sign-ins, and the algorithm with which SimpleWebAuthn is its peer. */
const cases = new Map(Object.keys(KINDS).map((kind) => [kind, { peer: kind, signIns: Array.from({ length: credentials }, () => passkey(kind)) }]));
for (const signIn of recorded.signIns) {
  signIn.response = signIn.answer({ allowCredentials: [signIn.credential] });
  signIn.response.response.userHandle = options.user.id;
  const name = `sd-MSS, ${(await (await ours(signIn))()).authenticationInfo.tier}`;
  cases.set(name, { peer: "ES256", signIns: [...(cases.get(name)?.signIns ?? []), signIn] });
}

console.log(`${cpus()[0].model}, Node ${process.versions.node}. The median of ${rounds} rounds of ${roundMs} ms.\n`);
console.log("| In Node | pqsk, µs | SimpleWebAuthn, µs | Ratio |\n|---|--:|--:|--:|");
for (const [name, { peer, signIns }] of cases) {
  const [mine, peers] = await time(await Promise.all(signIns.map(ours)), cases.get(peer).signIns.map(theirs));
  console.log(`| ${name} | ${mine.toFixed(0)} | ${peers.toFixed(0)} | ${(mine / peers).toFixed(2)} |`);
}
const wasm = readFileSync(new URL("relying_party/node/build/core.wasm", root));
const kiB = (bytes) => `${Math.round(bytes.length / 1024)} KiB`;
console.log(`\nThe WebAssembly is ${kiB(wasm)}, or ${kiB(gzipSync(wasm, { level: 9 }))} with gzip.\n`);

if (process.argv[2] !== "--node-only") {
  const forRust = ({ credential, challenge, response }) => ({
    id: [...Buffer.from(credential.id, "base64url")],
    publicKey: [...credential.publicKey],
    challenge: [...challenge],
    response: JSON.stringify(response),
  });
  const [es256, sdMss] = [passkey("ES256"), recorded.signIns[0]];
  const input = { origin, rounds, roundMs, registration: es256.registration, challenge: options.challenge, es256: forRust(es256), sdMss: forRust(sdMss) };
  const cargo = ["bench", "--quiet", "--locked", "-p", "pqsk-rp", "--bench", "verify", ...process.argv.slice(2)];
  const times = JSON.parse(execFileSync("cargo", cargo, { cwd: root, input: JSON.stringify(input), stdio: ["pipe", "pipe", "inherit"] }));
  console.log("| In Rust | µs | Time ÷ webauthn-rs's |\n|---|--:|--:|");
  for (const [name, micros] of Object.entries(times)) {
    console.log(`| ${name} | ${micros.toFixed(0)} | ${(micros / times["webauthn-rs, ES256"]).toFixed(2)} |`);
  }
}

async function ours({ credential, challenge, response }) {
  // All share one instance, as on a site. The recorded key had no PIN.
  const store = { load: () => ours.credential, replace: () => true };
  const rp = (ours.rp ??= new RelyingParty({ origins: [origin], store, policy: { userVerification: "preferred" } }));
  const [text, { state }] = [JSON.stringify(response), await rp.generateAuthenticationOptions({ challenge })];
  return () => {
    ours.credential = credential;
    return rp.verifyAuthenticationResponse({ response: JSON.parse(text), state });
  };
}

function theirs({ credential, response }) {
  const [text, expected] = [JSON.stringify(response), { expectedChallenge: options.challenge, expectedOrigin: origin, expectedRPID: "localhost" }];
  return () => simple.verifyAuthenticationResponse({ ...expected, response: JSON.parse(text), credential });
}

/** The median microseconds for a call of each list. The first three rounds let the compilers settle. */
async function time(...lists) {
  const cpu = () => Object.values(process.cpuUsage()).reduce((user, system) => user + system);
  const means = lists.map(() => []);
  for (let round = -3; round < rounds; round++) {
    for (const [place, calls] of lists.entries()) {
      let [count, start] = [0, cpu()];
      for (; count % credentials || cpu() - start < roundMs * 1000; count++) assert.ok((await calls[count % calls.length]()).verified);
      if (round >= 0) means[place].push((cpu() - start) / count);
    }
  }
  return means.map((list) => list.sort((a, b) => a - b)[rounds >> 1]);
}
