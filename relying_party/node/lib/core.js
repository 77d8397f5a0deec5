/** Calls into the WebAssembly. `src/lib.rs` is the other end. */

import { compile, verify } from "#host";

import { PqskError } from "./errors.js";

/** @typedef {{value?: any, refusal?: {code: string, status: number, message: string}, misuse?: string}} Reply */
/** @typedef {(call: string, check: (question: string) => boolean) => Reply} Run */

/**
 * A classical signature for the host to check, in WebCrypto's terms and base64url.
 *
 * @typedef {{key: JsonWebKey, algorithm: {name: string, hash?: string, saltLength?: number}, message: string, signature: string}} Question
 */

/** @type {WebAssembly.Module | undefined} */
let compiled;
const [encoder, decoder] = [new TextEncoder(), new TextDecoder()];

/** The core, set up for one site. */
export class Core {
  #settings;
  /** @type {Run | null} */
  #run;

  /** @param {object} settings */
  constructor(settings) {
    this.#settings = JSON.stringify(settings);
    this.#run = start(this.#settings);
  }

  /**
   * The core cannot wait, and changes nothing. So where the host verifies asynchronously, the reply
   * is thrown away, and the call is made again once the verdict is in.
   *
   * @param {object} call
   * @param {Map<string, boolean>} [verdicts] The host's answers so far, which this call adds to.
   * @returns {Promise<any>}
   */
  async call(call, verdicts = new Map()) {
    const text = JSON.stringify(call);
    for (;;) {
      /** @type {Promise<unknown> | undefined} */
      let pending;
      const run = this.#run ?? start(this.#settings);
      // A trap leaves an instance's memory in an unknown state, so only one that returns is kept.
      this.#run = null;
      const reply = run(text, (question) => {
        if (!pending && !verdicts.has(question)) {
          const verdict = verify(JSON.parse(question));
          if (typeof verdict === "boolean") verdicts.set(question, verdict);
          else pending = verdict.then((late) => verdicts.set(question, late));
        }
        return verdicts.get(question) === true;
      });
      this.#run = run;
      if (!pending) return valueOf(reply);
      await pending;
    }
  }
}

/**
 * The value in a reply. Anything else is thrown.
 *
 * @param {Reply} reply
 */
export function valueOf({ value, refusal, misuse }) {
  if (refusal) throw new PqskError(refusal.code, refusal.message, refusal.status);
  if (misuse) throw new TypeError(`pqsk: ${misuse}`);
  return value;
}

/** @param {string} settings */
function start(settings) {
  let [call, reply] = [new Uint8Array(), ""];
  /** @type {Parameters<Run>[1]} */
  let check;
  // Addresses arrive signed, and the buffer is replaced whenever the memory grows.
  /** @type {(at: number, length: number) => Uint8Array<ArrayBuffer>} */
  const bytes = (at, length) => new Uint8Array(exports.memory.buffer, at >>> 0, length);
  /** @type {Record<string, (at: number, length: number) => unknown>} */
  const host = {
    read_call: (at, length) => bytes(at, length).set(call),
    write_reply: (at, length) => (reply = decoder.decode(bytes(at, length))),
    fill_random: (at, length) => crypto.getRandomValues(bytes(at, length)),
    verify: (at, length) => check(decoder.decode(bytes(at, length))),
  };
  const exports = /** @type {{memory: WebAssembly.Memory, run(length: number, now: number): void}} */ (
    new WebAssembly.Instance((compiled ??= compile()), { host }).exports
  );

  /** @type {Run} */
  const run = (text, checker) => {
    [call, check] = [encoder.encode(text), checker];
    exports.run(call.length, Date.now());
    return JSON.parse(reply);
  };
  valueOf(run(settings, () => false));
  return run;
}
