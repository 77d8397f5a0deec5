/** What to call a key, and what to tell its owner. Nothing here touches the page. */

/** @import { Key, SignIn } from "./pqsk.js" */
/** @import { Facts } from "./state.js" */

/** @typedef {Pick<Facts, "keys" | "session">} Account */
/** @typedef {{tone: "good" | "plain" | "warning" | "bad", title: string, detail: string}} Verdict */

const REASONS = new Map([
  ["state_lost", "the key had lost its position"],
  ["foreign_epoch", "the key did not recognise this site's record"],
  ["verifier_ahead", "this site had seen later signatures than the key had made"],
]);

/**
 * The key's label or kind. Namesakes get the start of their ID, which the operator's tools show too.
 *
 * @param {Key} key
 * @param {Key[]} keys
 */
export function keyName(key, keys) {
  /** @type {(key: Key) => string} */
  const plain = ({ label, health }) => label || (health ? "pqsk key" : "Passkey");
  const shared = keys.some((other) => other.id !== key.id && plain(other) === plain(key));
  return shared ? `${plain(key)} (${key.id.slice(0, 4)})` : plain(key);
}

/**
 * Whether the key works, and what to do if that is in doubt.
 *
 * @param {Key} key
 * @param {Account} account
 * @returns {Verdict}
 */
export function verdict(key, account) {
  const { refused, recent, health } = key;
  if (refused === "suspended") {
    return { tone: "bad", title: "Suspended.", detail: "It may have been copied, and cannot sign in until the site's operator clears it." };
  }
  if (refused) {
    const why = refused === "post_quantum_required" ? "This account now needs a post-quantum key." : "The site refuses it.";
    return { tone: "bad", title: "It can no longer sign in.", detail: `${why} You can remove this one.` };
  }
  const warnings = recent.filter(({ cloneWarning }) => cloneWarning);
  const ahead = warnings.find(({ newEpoch }) => newEpoch === "verifier_ahead");
  if (ahead) {
    const advice = "Unless you restored it from a copy, add another key and remove this one.";
    return { tone: "bad", title: "It may have been copied.", detail: `On ${day(ahead.at)}, ${cause(ahead)}. ${advice}` };
  }
  if (warnings[0]) {
    const causes = warnings[0].tier ? "A very old tab, a restored database or a copy of the key" : "A copy of the key";
    const advice = "If you do not recognise the sign-in marked under Details, add another key and remove this one.";
    const detail = `On ${day(warnings[0].at)}, ${cause(warnings[0])}. ${causes} can cause that. ${advice}`;
    return { tone: "warning", title: "Check its sign-ins.", detail };
  }
  const doubt = lockoutDoubt(key, account);
  if (doubt) return doubt;
  if (key.unconfirmed) {
    const detail = `A classical key added it, so it counts as classical until the site's operator confirms it. Give them its ID: ${key.id}.`;
    return { tone: "warning", title: "Working, but not yet confirmed.", detail };
  }
  if (!health) {
    const detail = key.postQuantum ? "" : "A large quantum computer could forge its signatures.";
    return { tone: key.postQuantum ? "good" : "plain", title: "Working.", detail };
  }
  if (!health.hasBackup) {
    const losses = health.shallowLeaves + health.deepLeaves - 1;
    const detail = `It survives ${losses} unfinished sign-ins in a row, and more would lock it out. Keep a second key.`;
    return { tone: "good", title: "Working, as far as this site has seen.", detail };
  }
  const recovered = recent[0]?.newEpoch === "state_lost" && !recent[0].renewed ? "It recovered after losing its position. " : "";
  return { tone: "good", title: "Working.", detail: `${recovered}Unfinished sign-ins cannot lock it out.` };
}

/**
 * What the account as a whole needs.
 *
 * @param {Account} account
 * @returns {{title: string, detail: string} | null}
 */
export function accountAdvice({ keys, session }) {
  const working = keys.filter(({ refused }) => !refused);
  const newest = working.at(-1);
  // Adding a key keeps the session, so one that a new key opened came by an enrolment link.
  if (working.length > 1 && newest?.id === session.key && newest.signIns === 0) {
    return { title: "Did you lose a key?", detail: "Remove it below. Until you do, whoever finds it may be able to sign in." };
  }
  if (working.length !== 1 || working[0]?.backedUp) return null;
  return { title: "Add a spare key.", detail: "If you lose your only one, you will need the site's operator to get back in." };
}

/**
 * Whether to offer to register `key` anew, as one that remembers the account. A key that may do so
 * already would overwrite its credential, and a lost answer would then leave it with none that works.
 *
 * @param {Key} key
 * @param {Account} account
 */
export function canRemember(key, { keys, session }) {
  // The new credential is trusted no further than the session that adds it.
  const strongEnough = !key.postQuantum || keys.some((each) => each.id === session.key && countsAsPostQuantum(each));
  return key.discoverable === false && !key.refused && strongEnough;
}

/** @type {(key: Key) => boolean} */
export const countsAsPostQuantum = (key) => key.postQuantum && !key.unconfirmed;

/**
 * What removing `key` will cost, beyond the key.
 *
 * @param {Key} key
 * @param {Account} account
 * @returns {string[] | null} Null if the server will refuse, as no other key is admitted.
 */
export function removalWarnings(key, account) {
  const others = account.keys.filter(({ id, refused }) => id !== key.id && !refused);
  if (others.length === 0) return null;
  const warnings = [];
  if (others.every((other) => lockoutDoubt(other, account))) {
    warnings.push("Every other key may be locked out, so you could lose the account. Sign in with one of them first.");
  }
  if (key.id === account.session.key) warnings.push("This session belongs to it, so you will be signed out.");
  return warnings;
}

/**
 * What was unusual about a sign-in, if anything.
 *
 * @param {SignIn} signIn
 */
export function cause({ tier, newEpoch, renewed, cloneWarning }) {
  if (renewed) return "the key renewed its leaves, which is routine";
  if (newEpoch) return REASONS.get(newEpoch) ?? "the key started afresh";
  return cloneWarning ? `the key's ${tier ? "position" : "signature counter"} did not go up` : null;
}

/** @param {number} seconds */
export function moment(seconds) {
  const date = new Date(seconds * 1000);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString(undefined, { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
}

/**
 * A locked-out key cannot sign, so it can never prove that it is locked out. These are the two signs.
 *
 * @param {Key} key
 * @param {Account} account
 * @returns {Verdict | null}
 */
function lockoutDoubt(key, { keys, session }) {
  if (!key.health || key.health.hasBackup) return null;
  const advice = "Sign in with it to check. If that fails, remove it here: only then can the same key be added again.";
  if (key.lockoutReportedAt) {
    const claim = `On ${day(key.lockoutReportedAt)}, a failed sign-in said so, in an answer that anyone could have sent.`;
    return { tone: "warning", title: "It may be locked out.", detail: `${claim} ${advice}` };
  }
  const newer = keys.slice(keys.indexOf(key) + 1);
  if (key.id !== session.key && newer.some(({ createdAt }) => createdAt >= (key.lastUsedAt ?? 0))) {
    const blind = "A key of this kind can be locked out without the site knowing.";
    return { tone: "warning", title: "Not seen since a newer key was added.", detail: `${blind} ${advice}` };
  }
  return null;
}

/** @param {number} seconds */
function day(seconds) {
  return new Date(seconds * 1000).toLocaleDateString(undefined, { dateStyle: "medium" });
}
