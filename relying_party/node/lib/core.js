/** Calls into the WebAssembly. `src/lib.rs` is the other end. */

import { randomFillSync } from "node:crypto";
import { readFileSync } from "node:fs";

import { PqskError } from "./errors.js";

/** @typedef {{value?: any, refusal?: {code: string, status: number, message: string}, misuse?: string}} Reply */

const compiled = new WebAssembly.Module(readFileSync(new URL("../build/core.wasm", import.meta.url)));

/** The core, set up for one site. */
export class Core {
  #settings;
  /** @type {((call: string) => Reply) | null} */
  #run;

  /** @param {object} settings */
  constructor(settings) {
    this.#settings = JSON.stringify(settings);
    this.#run = start(this.#settings);
  }

  /**
   * @param {object} call
   * @returns {any}
   */
  call(call) {
    const text = JSON.stringify(call);
    const run = this.#run ?? start(this.#settings);
    // A trap leaves an instance's memory in an unknown state, so only one that returns is kept.
    this.#run = null;
    const reply = run(text);
    this.#run = run;
    return valueOf(reply);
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
  let [call, reply] = [Buffer.alloc(0), ""];
  // Addresses arrive signed, and the buffer is replaced whenever the memory grows.
  /** @type {(at: number, length: number) => Buffer} */
  const bytes = (at, length) => Buffer.from(exports.memory.buffer, at >>> 0, length);
  /** @type {Record<string, (at: number, length: number) => unknown>} */
  const host = {
    read_call: (at, length) => call.copy(bytes(at, length)),
    write_reply: (at, length) => (reply = bytes(at, length).toString()),
    fill_random: (at, length) => randomFillSync(bytes(at, length)),
  };
  const exports = /** @type {{memory: WebAssembly.Memory, run(length: number, now: number): void}} */ (
    new WebAssembly.Instance(compiled, { host }).exports
  );

  /** @type {(text: string) => Reply} */
  const run = (text) => {
    call = Buffer.from(text);
    exports.run(call.length, Date.now());
    return JSON.parse(reply);
  };
  valueOf(run(settings));
  return run;
}
