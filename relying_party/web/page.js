/** The page that `pqsk serve` shows: what each control does, and how its outcome is worded. */

import { keyName, removalWarnings } from "./advice.js";
import { ask, withTouch } from "./dialogs.js";
import { find } from "./dom.js";
import { wayBack } from "./gate.js";
import { PqskError } from "./pqsk.js";
import { alarm, enrolmentToken, failure, isUnanswered, news, perform, pqsk, recheck, refresh, state, update, watch } from "./state.js";
import { render, renderNewKey, viewOf } from "./view.js";

/** @import { Key, RegisterOptions, SignedIn, SignInOptions } from "./pqsk.js" */
/** @import { Facts, Report, State } from "./state.js" */

const REGISTERED = "Your key is registered.";
const NOT_A_NAME = alarm("A user name needs more than spaces.");

const signInForm = find("#sign-in", HTMLFormElement);
const registerForm = find("#register", HTMLFormElement);
const enrolForm = find("#enrol", HTMLFormElement);

/** Ends the offer of passkeys in the name field. Null while none has been made. @type {AbortController | null} */
let autofill = null;

for (const slot of document.querySelectorAll("[data-slot=new-key]")) {
  const form = /** @type {HTMLFormElement} */ (slot.closest("form"));
  slot.replaceWith(find("#new-key", HTMLTemplateElement).content.cloneNode(true));
  on(form, "change", (facts) => renderNewKey(form, facts));
}
on(signInForm, "submit", (facts) => withName(signInForm, (username) => signIn({ username }, facts)));
// A key shows its accounts' names only after a PIN. Without one, each is listed as unknown.
on(find("#usernameless", HTMLElement), "click", (facts) => signIn({ userVerification: "required" }, facts));
on(registerForm, "submit", (facts) => withName(registerForm, (username) => createAccount(username, facts)));
on(enrolForm, "submit", enrol);
on(find("#add", HTMLElement), "click", addKey);
on(find("#sign-out", HTMLElement), "click", signOut);
find("#key-list", HTMLElement).addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement && state.facts)) return;
  const key = state.facts.keys.find(({ id }) => id === target.value);
  if (key) (target.name === "Rename" ? renameKey : removeKey)(key, state.facts);
});
find("#retry", HTMLElement).addEventListener("click", () => state.notice?.retry?.());
addEventListener("hashchange", () => refresh());
document.addEventListener("visibilitychange", () => document.hidden || recheck());
watch((state) => {
  render(state);
  steerAutofill(state);
});
refresh();

/**
 * @param {SignInOptions} options
 * @param {Facts} before
 */
function signIn(options, before) {
  settleSignIn(() => withTouch((steps) => pqsk.signIn({ ...options, ...steps })), before);
}

/**
 * @param {() => Promise<SignedIn>} ceremony
 * @param {Facts} before
 * @param {() => void} [retry]
 */
function settleSignIn(ceremony, before, retry) {
  perform(
    ceremony,
    ({ tier }, facts) => arrive(tier ? `Signed in on the ${tier} tier.` : "Signed in.", facts),
    (facts) => (hasNewSession(before, facts) ? arrive("Signed in.", facts) : null),
    retry,
  );
}

/**
 * @param {string} username
 * @param {Facts} before
 */
function createAccount(username, before) {
  register({ username, ...newKey(new FormData(registerForm), before) }, async (facts) => {
    if (hasNewSession(before, facts)) return registered(facts);
    if (await pqsk.isFree(username)) return null;
    return toSignIn(username, "The site's reply was lost, but the account now exists. Sign in with your key.", facts);
  });
}

/** @param {Facts} before */
function enrol(before) {
  const options = { enrolment: enrolmentToken(before.address), ...newKey(new FormData(enrolForm), before) };
  register(options, (facts) => {
    if (hasNewSession(before, facts)) return registered(facts);
    if (facts.invited !== null) return null;
    return toSignIn(before.invited, "The site's reply was lost, but the link is now used. Sign in with your key.", facts);
  });
}

/** @param {Facts} before */
async function addKey(before) {
  const entered = await ask("#add-dialog", (form) => renderNewKey(form, before));
  if (!entered) return;
  register({ addKey: true, username: before.session.username ?? "", ...newKey(entered, before) }, (facts) => {
    if (facts.keys.some(({ id }) => !before.keys.some((old) => old.id === id))) return news(REGISTERED);
    if (facts.session.username !== null) return null;
    const text = "The site's reply was lost, and your session has ended. Sign in, with the new key first, to see if it was added.";
    return toSignIn(before.session.username, text, facts);
  });
}

/**
 * @param {RegisterOptions} options
 * @param {Report} unanswered Asked only if the key's answer had left.
 */
function register(options, unanswered) {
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
    (_, facts) => (options.addKey ? news(REGISTERED) : registered(facts)),
    (facts) => (sent ? unanswered(facts) : null),
  );
}

/**
 * @param {FormData} entered
 * @param {Facts} facts
 * @returns {RegisterOptions}
 */
function newKey(entered, { site }) {
  const label = String(entered.get("label")).trim() || undefined;
  // Android offers its password managers only for a discoverable credential.
  const passkey = entered.get("kind") === "passkey";
  const remembered = passkey || entered.has("discoverable") || site.discoverable === "required";
  return {
    label,
    ...(remembered && { discoverable: true, userVerification: "required" }),
    ...(passkey ? { hints: ["client-device"], authenticatorAttachment: "platform" } : { hints: ["security-key"] }),
  };
}

/**
 * @param {Key} key
 * @param {Facts} before
 */
async function renameKey(key, before) {
  const entered = await ask("#rename-dialog", () => {
    const input = find("#rename-dialog input", HTMLInputElement);
    input.value = key.label || keyName(key, before.keys);
    input.select();
  });
  if (!entered) return;
  const done = news("The key is renamed.");
  perform(
    () => pqsk.renameKey(key.id, String(entered.get("label"))),
    () => done,
    ({ keys }) => (keys.some(({ id, label }) => id === key.id && label !== key.label) ? done : null),
  );
}

/**
 * @param {Key} key
 * @param {Facts} before
 */
async function removeKey(key, before) {
  const warnings = removalWarnings(key, before);
  if (!warnings) return update({ notice: alarm("This is the last key that can sign in to the account. Add another first.") });
  const confirmed = await ask("#remove-dialog", () => {
    find("#remove-name", HTMLElement).textContent = keyName(key, before.keys);
    find("#remove-warning", HTMLElement).textContent = warnings.join(" ");
  });
  if (!confirmed) return;
  /** @type {Report} */
  const removed = (facts) => {
    syncPasskeys(facts);
    return news(facts.session.username === null ? "The key is removed, and you are signed out." : "The key is removed.");
  };
  perform(
    () => pqsk.removeKey(key.id),
    (_, facts) => removed(facts),
    (facts) => {
      if (facts.session.username === null) return alarm("The site's reply was lost, and you are signed out. Sign in to see your keys.");
      return facts.keys.some(({ id }) => id === key.id) ? null : removed(facts);
    },
  );
}

function signOut() {
  /** @type {Report} */
  const signedOut = ({ session }) => (session.username === null ? news("Signed out.") : null);
  perform(() => pqsk.signOut(), (_, facts) => signedOut(facts), signedOut);
}

/**
 * Offers passkeys in the name field while the sign-in form is idle and nobody is signed in. After an
 * offer has failed, the next waits for the user, so that a provider that answers by itself cannot spin.
 *
 * @param {State} state
 */
function steerAutofill(state) {
  if (viewOf(state) !== "sign-in" || state.progress || state.facts?.session.key) {
    autofill?.abort();
    autofill = null;
  } else if (!autofill && state.facts && !state.notice?.retry) {
    autofill = new AbortController();
    offerAutofill(autofill.signal, state.facts);
  }
}

/**
 * @param {AbortSignal} signal
 * @param {Facts} before
 */
async function offerAutofill(signal, before) {
  let picked = false;
  const offer = pqsk.autofill({
    signal,
    onRetry: () => update({ notice: news("Touch your key once more.") }),
    onSend: () => {
      if (picked) return;
      // From here on it is a sign-in like any other, which the form going busy must not abort.
      picked = true;
      autofill = null;
      settleSignIn(() => /** @type {Promise<SignedIn>} */ (offer), before, () => refresh());
    },
  });
  await offer.catch((error) => {
    // Nobody asked for the offer, so the browser's refusal is no news. The server's is.
    if (picked || signal.aborted || !(isUnanswered(error) || (error instanceof PqskError && error.status))) return;
    const text = `Saved passkeys cannot be offered. ${failure(error).text}`;
    update({ notice: { ...(state.notice ?? alarm(text)), retry: () => refresh() } });
  });
}

/** @param {Facts} facts */
function registered(facts) {
  forgetFragment(facts);
  return arrive(REGISTERED, facts);
}

/**
 * Reports a new session, and sends its user back to where the gate found them.
 *
 * @param {string} text
 * @param {Facts} facts
 */
function arrive(text, facts) {
  if (facts.session.username === null) return alarm("The site accepted your key, but you are not signed in. Allow its cookies, and sign in again.");
  for (const form of [signInForm, registerForm, enrolForm]) form.reset();
  if (facts.badLink) forgetFragment(facts);
  syncPasskeys(facts);
  const back = wayBack(facts);
  if (!back?.url) return news(text);
  if (!back.ready) return alarm(`You are signed in, but ${back.url.host} needs a post-quantum key, and this one is classical.`);
  location.replace(back.url);
  return news(text);
}

/**
 * @param {string | null} username
 * @param {string} text
 * @param {Facts} facts
 */
function toSignIn(username, text, facts) {
  forgetFragment(facts);
  find("#username", HTMLInputElement).value = username ?? "";
  return alarm(text);
}

/** Takes `#register`, or a link that is now spent, out of the address. @param {Facts} facts */
function forgetFragment({ address }) {
  address.hash = "";
  history.replaceState(null, "", address);
}

/** A courtesy to password managers, whose failure is no concern of the user's. @param {Facts} facts */
function syncPasskeys({ session }) {
  if (session.username !== null) pqsk.syncPasskeys().catch(() => {});
}

/** @type {(before: Facts, after: Facts) => boolean} */
function hasNewSession(before, after) {
  return after.session.key !== null && after.session.key !== before.session.key;
}

/**
 * @param {HTMLFormElement} form
 * @param {(username: string) => void} action
 */
function withName(form, action) {
  const username = String(new FormData(form).get("username")).trim();
  if (username) action(username);
  else update({ notice: NOT_A_NAME });
}

/**
 * @param {EventTarget} target
 * @param {string} type
 * @param {(facts: Facts) => void} action
 */
function on(target, type, action) {
  target.addEventListener(type, (event) => {
    event.preventDefault();
    if (state.facts) action(state.facts);
  });
}
