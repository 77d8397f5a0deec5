/**
 * All that the page knows, and how it comes to know it.
 *
 * No action writes its own result here. After each one, whether it worked, failed or was never
 * answered, the page reads everything from the server again, and shows that.
 */

import { Client, PqskError } from "./pqsk.js";

/** @import { Key, Session, Site } from "./pqsk.js" */

/**
 * @typedef {object} Facts What the server said, and the address that it was asked about.
 * @property {Site} site
 * @property {Session} session
 * @property {Key[]} keys Empty when signed out.
 * @property {{clients: {name: string, url: string, admitted: boolean}[], admin: boolean}} applications What the user may open.
 * @property {string | null} invited The account of the enrolment link in the address.
 * @property {string | null} badLink Why that link is refused.
 * @property {URL} address
 * @property {string} fragment The one that the visitor arrived with, whatever links they have followed here since.
 */

/**
 * @typedef {object} Notice
 * @property {"status" | "error"} kind
 * @property {string} text
 * @property {() => void} [retry] What its "Try again" button does.
 */

/**
 * @typedef {object} State
 * @property {Facts | null} facts Null until the server has answered, and while it cannot be asked.
 * @property {Notice | null} notice How the last action ended.
 * @property {string | null} progress What the page is waiting for.
 */

/**
 * Words an action's outcome, given what the server says afterwards.
 *
 * @typedef {(facts: Facts) => Notice | null | Promise<Notice | null>} Report
 */

/** The server gives up on its database after 10 s, so a later answer is not coming. */
const TIMEOUT = 15_000;
export const pqsk = new Client({ timeout: TIMEOUT });
const NO_APPLICATIONS = { clients: [], admin: false };

export const WAITING = "Waiting for the site…";
/** Seconds until the page asks again by itself. The wait doubles up to the limit. */
const [FIRST_WAIT, LONGEST_WAIT] = [3, 60];

/** It is kept in the history, so that it outlasts a reload. @type {string} */
const fragment = history.state ?? (enrolmentToken(location) ? "" : location.hash);

/** @type {Readonly<State>} */
export let state = { facts: null, notice: null, progress: null };
/** @type {(state: State) => void} */
let draw = () => {};
/** Counts actions and readings, so that a slow one cannot draw over a later one. */
let turn = 0;

/** @param {typeof draw} listener Called with each new state. */
export function watch(listener) {
  draw = listener;
}

/** @param {Partial<State>} changes */
export function update(changes) {
  state = { ...state, ...changes };
  draw(state);
}

/**
 * Runs an action, reads the server's state, and reports the one in the light of the other.
 *
 * @template T
 * @param {() => Promise<T>} action
 * @param {(result: T, facts: Facts) => ReturnType<Report>} succeeded
 * @param {Report} [unanswered] For when the server may or may not have acted. Null if it did not.
 * @param {Notice["retry"]} [retry] Offered if it failed.
 */
export async function perform(action, succeeded, unanswered, retry) {
  const mine = ++turn;
  update({ notice: null, progress: WAITING });
  /** @type {Report} */
  let report;
  try {
    const result = await action();
    report = (facts) => succeeded(result, facts);
  } catch (error) {
    report = async (facts) => (isUnanswered(error) && (await unanswered?.(facts))) || { ...failure(error), retry };
  }
  // A later action has the last word, but may have read the server before this one reached it.
  await (mine === turn ? refresh(report) : recheck());
}

/**
 * Reads the server's state and shows it. Until that works, the page shows nothing that may be stale.
 *
 * @param {Report} [report]
 * @param {number} [wait]
 */
export async function refresh(report = () => null, wait = FIRST_WAIT) {
  const mine = ++turn;
  update({ progress: WAITING });
  try {
    const facts = await read();
    if (mine !== turn) return;
    const notice = (await report(facts)) ?? (facts.badLink ? alarm(facts.badLink) : null);
    if (mine === turn) update({ facts, notice, progress: null });
  } catch (error) {
    if (mine !== turn) return;
    const retry = () => refresh(report, Math.min(2 * wait, LONGEST_WAIT));
    const asked = error instanceof PqskError && error.retryAfter;
    setTimeout(() => mine === turn && retry(), 1000 * Math.max(wait, asked || 0));
    update({ facts: null, notice: { ...failure(error), retry }, progress: null });
  }
}

/** Catches up with changes made elsewhere, such as in another tab, without disturbing the user. */
export async function recheck() {
  if (state.progress || !state.facts) return;
  const mine = turn;
  const facts = await read().catch(() => null);
  if (!facts || mine !== turn || JSON.stringify(facts) === JSON.stringify(state.facts)) return;
  const sameUser = facts.session.username === state.facts?.session.username;
  update({ facts, notice: sameUser ? state.notice : null });
}

/** @param {URL | Location} address */
export function enrolmentToken(address) {
  return new URLSearchParams(address.hash.slice(1)).get("enrol") || undefined;
}

/**
 * Whether a request may have taken effect although it failed: no answer came, or only a gateway's,
 * or the server gave up on its database.
 *
 * @param {unknown} error
 */
export function isUnanswered(error) {
  return error instanceof PqskError && (["network", "bad_response"].includes(error.code) || (error.status ?? 0) >= 500);
}

/** @type {(text: string) => Notice} */
export const news = (text) => ({ kind: "status", text });
/** @type {(text: string) => Notice} */
export const alarm = (text) => ({ kind: "error", text });

/** @param {unknown} error */
export function failure(error) {
  if (!(error instanceof PqskError)) {
    reportError(error);
    return alarm("Something went wrong on this page. Reload it, and try again.");
  }
  if (error.code === "not_signed_in") return alarm("Your session has ended. Sign in again.");
  if (error.code === "user_not_verified") {
    // Firefox does not offer to set a PIN. It uses the key without one, and the server refuses.
    return alarm(`${error.message} Set a PIN on the key, and try again. In Firefox, open about:webauthn to do that.`);
  }
  if (error.code === "post_quantum_required" && state.facts?.site.postQuantum === "optional" && !state.facts.session.key) {
    return alarm(`${error.message} If you have no such key yet, choose “Sign in to add one”.`);
  }
  if (error.code === "already_registered") {
    return alarm(`${error.message} If it no longer signs in, it must be removed before it can be registered again.`);
  }
  return error.code === "aborted" ? news(error.message) : alarm(error.message);
}

/**
 * Calls a route that only these pages use, and fails as the module's calls do.
 *
 * @type {(method: string, route: string, body?: object) => Promise<any>}
 */
export async function call(method, route, body) {
  const json = body && { headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${route}`, { method, signal: AbortSignal.timeout(TIMEOUT), ...json }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (response?.ok && answer) return answer;
  throw new PqskError(answer?.error ?? "network", answer?.message ?? "The server did not answer.", { status: response?.status });
}

/** @returns {Promise<Facts>} */
async function read() {
  const address = new URL(location.href);
  if (history.state === null) history.replaceState(fragment, "");
  const [site, account, link] = await Promise.all([pqsk.site(), readAccount(), readLink(enrolmentToken(address))]);
  return { site, ...account, ...link, address, fragment };
}

async function readAccount() {
  const session = await pqsk.session();
  try {
    if (session.username === null) return { session, keys: [], applications: NO_APPLICATIONS };
    // A server without the provider has no such route, and the keys can be managed without it.
    const [keys, applications] = await Promise.all([pqsk.keys(), call("GET", "applications").catch(() => NO_APPLICATIONS)]);
    return { session, keys, applications };
  } catch (error) {
    if (!(error instanceof PqskError && error.code === "not_signed_in")) throw error;
    return { session: { username: null, key: null }, keys: [], applications: NO_APPLICATIONS };
  }
}

/** @param {string | undefined} token */
async function readLink(token) {
  try {
    return { invited: token ? (await pqsk.enrolment(token)).username : null, badLink: null };
  } catch (error) {
    if (!(error instanceof PqskError) || isUnanswered(error) || error.status === 429) throw error;
    return { invited: null, badLink: error.message };
  }
}
