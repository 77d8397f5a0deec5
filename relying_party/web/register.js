/** Each way to register a key: a new account, an enrolment link, another key, and the same key anew. */

import { keyName } from "./advice.js";
import { ask, withTouch } from "./dialogs.js";
import { find } from "./dom.js";
import { arrive, hasNewSession, setFragment } from "./session.js";
import { alarm, enrolmentToken, news, perform, pqsk } from "./state.js";
import { renderNewKey } from "./view.js";
import { wayBack } from "./way-back.js";

/** @import { Key, RegisterOptions } from "./pqsk.js" */
/** @import { Facts, Report } from "./state.js" */

const REGISTERED = "Your key is registered.";
const LOST = "The site's reply was lost";

/**
 * @param {string} username
 * @param {FormData} entered
 * @param {Facts} before
 */
export function createAccount(username, entered, before) {
  register({ username, ...newKey(entered, before) }, registered, async (facts) => {
    if (hasNewSession(before, facts)) return registered(facts);
    if (await pqsk.isFree(username)) return null;
    const text = `${LOST}, and the name is now taken, perhaps by you. Try to sign in. If your key is refused, choose another name.`;
    return toSignIn(username, text, facts);
  });
}

/**
 * @param {FormData} entered
 * @param {Facts} before
 */
export function enrol(entered, before) {
  register({ enrolment: enrolmentToken(before.address), ...newKey(entered, before) }, registered, (facts) => {
    if (hasNewSession(before, facts) && facts.session.username === before.invited) return registered(facts);
    if (facts.invited !== null) return null;
    const text = `${LOST}, and the link no longer works, perhaps because it added your key. Try to sign in. If your key is refused, ask for a new link.`;
    return toSignIn(before.invited, text, facts);
  });
}

/** @param {Facts} before */
export async function addKey(before) {
  const entered = await ask("#add-dialog", (form) => renderNewKey(form, before));
  if (entered) extend({ addKey: true, ...newKey(entered, before) }, before);
}

/**
 * A credential cannot be changed, so the key makes one that it stores, which takes the old one's place.
 *
 * @param {Key} key
 * @param {Facts} before
 */
export async function rememberOn(key, before) {
  const confirmed = await ask("#remember-dialog", () => {
    find("#remember-name", HTMLElement).textContent = keyName(key, before.keys);
  });
  const { id, label, postQuantum } = key;
  if (confirmed) extend({ replaces: id, label, postQuantum, discoverable: true, userVerification: "required" }, before);
}

/**
 * Registers a key for the account that is signed in.
 *
 * @param {RegisterOptions} options
 * @param {Facts} before
 */
function extend(options, before) {
  /** @type {Report} */
  const added = ({ keys }) =>
    keys.some(({ id }) => id === options.replaces) ? alarm(`${REGISTERED} Its old entry is still listed, and you can remove it.`) : news(REGISTERED);
  register({ ...options, username: before.session.username ?? "" }, added, (facts) => {
    if (facts.session.username === null) {
      return toSignIn(before.session.username, `${LOST}, and your session has ended. Sign in to see if the key was added.`, facts);
    }
    return facts.keys.some(({ id }) => !before.keys.some((old) => old.id === id)) ? added(facts) : null;
  });
}

/**
 * @param {RegisterOptions} options
 * @param {Report} succeeded
 * @param {Report} unanswered Asked only if the key's answer had left.
 */
function register(options, succeeded, unanswered) {
  let sent = false;
  perform(
    () =>
      withTouch((steps) => {
        const sending = () => {
          sent = true;
          steps.onSend?.();
        };
        return pqsk.register({ ...options, ...steps, onSend: sending });
      }),
    (_, facts) => succeeded(facts),
    (facts) => (sent ? unanswered(facts) : null),
  );
}

/**
 * @param {FormData} entered
 * @param {Facts} facts
 * @returns {RegisterOptions}
 */
function newKey(entered, facts) {
  const label = String(entered.get("label")).trim() || undefined;
  // Android offers its password managers only for a discoverable credential.
  const passkey = entered.get("kind") === "passkey";
  const remembered = passkey || entered.has("discoverable") || facts.site.discoverable === "required";
  return {
    label,
    postQuantum: wayBack(facts)?.postQuantum,
    ...(remembered && { discoverable: true, userVerification: "required" }),
    ...(passkey ? { hints: ["client-device"], authenticatorAttachment: "platform" } : { hints: ["security-key"] }),
  };
}

/** @param {Facts} facts */
function registered(facts) {
  setFragment(facts);
  // Someone who needed a link although they had a key has probably lost it, and should remove it.
  return arrive(REGISTERED, facts, facts.keys.length > 1);
}

/**
 * @param {string | null} username
 * @param {string} text
 * @param {Facts} facts
 */
function toSignIn(username, text, facts) {
  setFragment(facts);
  find("#username", HTMLInputElement).value = username ?? "";
  return alarm(text);
}
