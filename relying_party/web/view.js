/** Draws the state. Only the dialogs, which belong to the action that opens them, are drawn elsewhere. */

import { find } from "./dom.js";
import { wayBack } from "./gate.js";
import { keyCard } from "./keys.js";

/** @import { Facts, State } from "./state.js" */

/** @typedef {"unknown" | "sign-in" | "register" | "enrol" | "keys"} View Each is an element's ID. */

/** @type {View[]} */
const VIEWS = ["unknown", "sign-in", "register", "enrol", "keys"];

/** What is on the page now. @type {{view: View | null, facts: Facts | null}} */
const drawn = { view: null, facts: null };

/**
 * @param {State} state
 * @returns {View | null} Null until the server first answers or fails to.
 */
export function viewOf({ facts, notice }) {
  if (!facts) return notice && "unknown";
  if (facts.invited !== null) return "enrol";
  const { hash } = facts.address;
  // Someone whom the gate sent here with a session may need a better one.
  if (facts.session.username !== null && (!wayBack(facts)?.url || hash === "#keys")) return "keys";
  return hash === "#register" && facts.site.openRegistration ? "register" : "sign-in";
}

/** @param {State} state */
export function render(state) {
  const { facts, notice, progress } = state;
  const view = viewOf(state);
  const focused = document.activeElement;
  for (const kind of ["status", "error"]) write(`#${kind}`, notice?.kind === kind ? notice.text : "");
  write("#progress", progress ?? "");
  reveal("#retry", notice?.retry);
  for (const id of VIEWS) reveal(`#${id}`, id === view);
  reveal("#welcome", facts && view !== "keys");
  reveal("#account", facts && facts.session.username !== null);
  if (facts && facts !== drawn.facts) renderFacts(facts);

  if (view) {
    const heading = find(`#${view} h1`, HTMLElement);
    const start = document.querySelector(`#${view} .field input`) ?? heading;
    const lost = focused && !focused.isConnected && (document.getElementById(focused.id) ?? heading);
    const next = view === drawn.view ? lost : start;
    if (next instanceof HTMLElement) next.focus();
    document.title = `${heading.textContent} · pqsk`;
  }
  Object.assign(drawn, { view, facts });
}

/**
 * Sets a form for a new key to what the site's policy and the chosen kind of key allow.
 *
 * @param {HTMLFormElement} form
 * @param {Facts} facts
 */
export function renderNewKey(form, { site, keys }) {
  const passkey = new FormData(form).get("kind") === "passkey";
  const strict = site.postQuantum === "required" || (site.postQuantum === "per-account" && keys.some((key) => key.postQuantum));
  reveal(`#${form.id} [data-part=remember]`, !passkey && site.discoverable !== "required");
  reveal(`#${form.id} [data-part=post-quantum]`, strict);
}

/** @param {Facts} facts */
function renderFacts(facts) {
  const { site, session, keys } = facts;
  write("#account-name", session.username ?? "");
  write("#enrol-name", facts.invited ?? "");
  reveal("#open-registration", site.openRegistration && session.username === null);
  reveal("#closed-registration", !site.openRegistration && session.username === null);
  reveal("#classical-too", site.postQuantum !== "required");
  reveal("#own-keys", session.username !== null);
  reveal("#outdates", site.postQuantum === "per-account" && keys.some((key) => !key.postQuantum && !key.refused));
  for (const form of document.forms) if (form.elements.namedItem("kind")) renderNewKey(form, facts);
  renderWayBack(facts);

  const list = find("#key-list", HTMLElement);
  const open = Array.from(list.querySelectorAll("details[open]"), ({ id }) => id);
  list.replaceChildren(...keys.map((key) => keyCard(key, facts)));
  for (const id of open) document.getElementById(id)?.setAttribute("open", "");
}

/** @param {Facts} facts */
function renderWayBack(facts) {
  const back = wayBack(facts);
  const demand = back?.postQuantum ? " with a post-quantum key" : "";
  const again = back?.ready ? ` If it sends you back here, sign in again${demand}.` : "";
  const link = find("#continue", HTMLAnchorElement);
  reveal("#way-back", back);
  reveal("#continue", back?.ready);
  if (!back?.url) return write("#way-back-text", "The link that brought you here leads on to an address that this site does not know, so you will stay here.");
  link.href = back.url.href;
  link.textContent = `Continue to ${back.url.host}.`;
  write("#way-back-text", again || `Sign in${demand} to continue to ${back.url.host}.`);
}

/** Leaves equal text alone, or a screen reader would say it again. @type {(selector: string, text: string) => void} */
function write(selector, text) {
  const element = find(selector, HTMLElement);
  if (element.textContent !== text) element.textContent = text;
}

/** @type {(selector: string, shown: unknown) => void} */
function reveal(selector, shown) {
  find(selector, HTMLElement).hidden = !shown;
}
