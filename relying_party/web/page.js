/** The page that `pqsk serve` shows: what each control does. */

import { keyName, removalWarnings } from "./advice.js";
import { ask } from "./dialogs.js";
import { find } from "./dom.js";
import { addKey, createAccount, enrol, rememberOn } from "./register.js";
import { afterSignOutLink, signIn, signOut, steerAutofill, syncPasskeys } from "./session.js";
import { alarm, news, perform, pqsk, recheck, refresh, state, update, watch } from "./state.js";
import { render, renderNewKey } from "./view.js";

/** @import { Key } from "./pqsk.js" */
/** @import { Facts, Report } from "./state.js" */

const NOT_A_NAME = alarm("A user name needs more than spaces.");
/** What the buttons of a key's card do, by their names. @type {Record<string, (key: Key, facts: Facts) => void>} */
const KEY_ACTIONS = { rename: renameKey, remove: removeKey, remember: rememberOn };

const signInForm = find("#sign-in", HTMLFormElement);
const registerForm = find("#register", HTMLFormElement);
const enrolForm = find("#enrol", HTMLFormElement);

for (const slot of document.querySelectorAll("[data-slot=new-key]")) {
  const form = /** @type {HTMLFormElement} */ (slot.closest("form"));
  slot.replaceWith(find("#new-key", HTMLTemplateElement).content.cloneNode(true));
  on(form, "change", (facts) => renderNewKey(form, facts));
}
on(signInForm, "submit", (facts) => withName(signInForm, (username) => signIn({ username }, facts)));
// A key shows its accounts' names only after a PIN. Without one, each is listed as unknown.
on(find("#usernameless", HTMLElement), "click", (facts) => signIn({ userVerification: "required" }, facts));
on(registerForm, "submit", (facts) => withName(registerForm, (username) => createAccount(username, new FormData(registerForm), facts)));
on(enrolForm, "submit", (facts) => enrol(new FormData(enrolForm), facts));
on(find("#add", HTMLElement), "click", addKey);
on(find("#sign-out", HTMLElement), "click", signOut);
find("#key-list", HTMLElement).addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement && state.facts)) return;
  const key = state.facts.keys.find(({ id }) => id === target.value);
  if (key) KEY_ACTIONS[target.name]?.(key, state.facts);
});
find("#retry", HTMLElement).addEventListener("click", () => state.notice?.retry?.());
addEventListener("hashchange", () => refresh());
document.addEventListener("visibilitychange", () => document.hidden || recheck());
watch((state) => {
  render(state);
  steerAutofill(state);
});
refresh(afterSignOutLink);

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
