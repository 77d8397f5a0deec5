/**
 * pqsk's software key behind `navigator.credentials`, in Playwright's Chromium or Firefox.
 * The stand-in is the Python kit's, so this runs `$PQSK_KIT`, or else `pqsk-kit` from PATH.
 *
 * @module
 */

import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

/** @typedef {"accept" | "deny" | "timeout" | "hold"} Touch */

/**
 * @typedef {object} Target A Playwright page or context.
 * @property {(name: string, callback: Function) => Promise<unknown>} exposeFunction
 * @property {(script: string) => Promise<unknown>} addInitScript
 */

/**
 * @typedef {object} Settings
 * @property {number[] | null} [algorithms] The COSE numbers to which a site's offer is cut down.
 * @property {string | null} [account] The user name to pick when the key has several accounts.
 * @property {boolean} [autofill] Whether to answer conditional requests, which otherwise wait.
 * @property {string | null} [pin] What the user types, if not what `setPin` set.
 */

/**
 * Starts a new, empty key, which serves what `target` loads from now on. Close it afterwards.
 *
 * @param {Target} target
 */
export async function standIn(target) {
  const { call, close } = startKit();
  try {
    const { binding, script } = await call("script");
    await target.exposeFunction(binding, (/** @type {object} */ prompt) => call("answer", prompt));
    await target.addInitScript(script);
  } catch (error) {
    await close();
    throw error;
  }
  return {
    /** @type {(settings: Settings) => Promise<void>} */
    configure: (settings) => call("configure", settings),
    /** @type {(pin: string) => Promise<void>} Sets the key's PIN, which the user then types when asked. */
    setPin: (pin) => call("setPin", pin),
    /** @type {(answer: Touch) => Promise<void>} Answers so until told otherwise, also if the key is waiting now. */
    touch: (answer) => call("touch", answer),
    /** @type {(...answers: Touch[]) => Promise<void>} Answers the next requests so, one each. */
    touchNext: (...answers) => call("touchNext", ...answers),
    /** @type {() => Promise<string>} Waits until a request is being held, and gives what the user is asked. */
    waitForPrompt: () => call("waitForPrompt"),
    /** @type {(flags?: {up?: boolean, uv?: boolean, be?: boolean, bs?: boolean}) => Promise<void>} Signs these, whatever happened. */
    forceFlags: (flags = {}) => call("forceFlags", flags),
    /** @type {() => Promise<void>} */
    unplug: () => call("unplug"),
    /** @type {() => Promise<void>} */
    plugIn: () => call("plugIn"),
    close,
  };
}

/** @typedef {Awaited<ReturnType<typeof standIn>>} StandIn */

/** For `test.extend(fixtures)` of `@playwright/test`, which in TypeScript is `extend<{pqskKey: StandIn}>`. */
export const fixtures = {
  /** @type {(fixtures: {context: Target}, use: (key: StandIn) => Promise<void>) => Promise<void>} */
  pqskKey: async ({ context }, use) => {
    const key = await standIn(context);
    await use(key).finally(key.close);
  },
};

function startKit() {
  const program = process.env.PQSK_KIT || "pqsk-kit";
  const kit = spawn(program, ["stand-in"]);
  /** @type {Map<number, (reply: {value?: unknown, error?: string}) => void>} */
  const waiting = new Map();
  let [calls, complaint] = [0, ""];
  kit.on("error", (error) => (complaint = `${error.message}. Install pqsk's Python package, or set PQSK_KIT.`));
  kit.stdin.on("error", () => {}); // `ended` reports it.
  kit.stderr.on("data", (text) => (complaint += text));
  createInterface(kit.stdout).on("line", (line) => {
    const reply = JSON.parse(line);
    waiting.get(reply.number)?.(reply);
    waiting.delete(reply.number);
  });
  const ended = new Promise((resolve) => kit.on("close", () => resolve({ error: `${program} has ended. ${complaint}` })));
  return {
    /** @type {(method: string, ...values: unknown[]) => Promise<any>} */
    async call(method, ...values) {
      const replied = new Promise((resolve) => waiting.set(++calls, resolve));
      kit.stdin.write(`${JSON.stringify([calls, method, values])}\n`);
      const { value, error } = await Promise.race([replied, ended]);
      if (error) throw new Error(error.trim());
      return value;
    },
    /** Unplugs the key and deletes its store. */
    async close() {
      kit.stdin.end();
      await ended;
    },
  };
}
