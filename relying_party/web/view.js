/** Draws the state. Only the dialogs, which belong to the action that opens them, are drawn elsewhere. */

import { accountAdvice } from "./advice.js";
import { find, html, renderBrand, renderNotices, reveal, write } from "./dom.js";
import { keyCard } from "./keys.js";
import { demandsPostQuantum, directions, wayBack } from "./way-back.js";

/** @import { Site } from "./pqsk.js" */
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
  const back = wayBack(facts);
  // Someone who was sent here with a session may need a better one, and first a key that can open it.
  if (facts.session.username !== null && (!back?.url || back.keys.length === 0 || hash === "#keys")) return "keys";
  return hash === "#register" && facts.site.openRegistration ? "register" : "sign-in";
}

/** @param {State} state */
export function render(state) {
  const { facts } = state;
  const view = viewOf(state);
  const focused = document.activeElement;
  renderNotices(state);
  for (const id of VIEWS) reveal(`#${id}`, id === view);
  reveal("#welcome", facts && view !== "keys");
  reveal("#account", facts && facts.session.username !== null);
  if (facts && facts !== drawn.facts) renderFacts(facts);

  if (view) {
    const heading = find(`#${view} h1`, HTMLElement);
    const start = document.querySelector(`#${view} .field input`) ?? heading;
    const gone = focused && (!focused.isConnected || focused.closest("[hidden]"));
    const lost = gone && ((!focused.isConnected && document.getElementById(focused.id)) || heading);
    const next = view === drawn.view ? lost : start;
    if (next instanceof HTMLElement) next.focus();
    document.title = [heading.textContent, find("#site-name", HTMLElement).textContent].filter(Boolean).join(" · ");
  }
  Object.assign(drawn, { view, facts });
}

/**
 * Sets a form for a new key to what the site's policy and the chosen kind of key allow.
 *
 * @param {HTMLFormElement} form
 * @param {Facts} facts
 */
export function renderNewKey(form, facts) {
  const { site, keys } = facts;
  const passkey = new FormData(form).get("kind") === "passkey";
  const strict = site.postQuantum === "required" || (site.postQuantum === "per-account" && keys.some((key) => key.postQuantum));
  reveal(`#${form.id} [data-part=remember]`, !passkey && site.discoverable !== "required");
  reveal(`#${form.id} [data-part=post-quantum]`, strict || wayBack(facts)?.postQuantum);
}

/** @param {Facts} facts */
function renderFacts(facts) {
  const { site, session, keys } = facts;
  if (JSON.stringify(site) !== JSON.stringify(drawn.facts?.site)) renderSite(site);
  write("#account-name", session.username ?? "");
  write("#enrol-name", facts.invited ?? "");
  reveal("#open-registration", site.openRegistration && session.username === null);
  reveal("#closed-registration", !site.openRegistration && session.username === null);
  reveal("#own-keys", session.username !== null);
  reveal("#outdates", site.postQuantum === "per-account" && keys.some((key) => !key.postQuantum && !key.refused));
  for (const form of document.forms) if (form.elements.namedItem("kind")) renderNewKey(form, facts);
  renderWayBack(facts);
  renderApplications(facts);
  const back = wayBack(facts);
  const advice = back?.url && !back.ready ? null : accountAdvice(facts);
  reveal("#advice", advice);
  write("#advice strong", advice?.title ?? "");
  write("#advice span", advice?.detail ?? "");

  const list = find("#key-list", HTMLElement);
  const open = Array.from(list.querySelectorAll("details[open]"), ({ id }) => id);
  list.replaceChildren(...keys.map((key) => keyCard(key, facts)));
  for (const id of open) document.getElementById(id)?.setAttribute("open", "");
}

/** @param {Site} site */
function renderSite(site) {
  renderBrand(site);
  reveal("#intro", site.trial);
  reveal("#classical-too", site.postQuantum !== "required");
}

/** @param {Facts} facts */
function renderWayBack(facts) {
  const back = wayBack(facts);
  const link = find("#continue", HTMLAnchorElement);
  reveal("#way-back", back);
  reveal("#continue", back?.ready && !back.fresh);
  reveal("#first-key", demandsPostQuantum(facts) && facts.session.username === null);
  write("#way-back-text", directions(facts));
  reveal("#needs-key", back?.url && !back.ready);
  write("#needs-key", directions(facts));
  if (!back?.url) return;
  link.href = back.url.href;
  link.textContent = `Continue to ${back.name}.`;
  find("#username", HTMLInputElement).defaultValue = facts.session.username ?? "";
}

/** Where a signed-in user can go: back, or else to any application. @param {Facts} facts */
function renderApplications(facts) {
  const back = wayBack(facts);
  const { clients, admin } = facts.applications;
  const guarded = facts.site.applications.filter((origin) => !clients.some(({ url }) => url === `${origin}/`));
  const all = [...clients, ...guarded.map((url) => ({ url, name: new URL(url).host, admitted: true }))];
  const places = back?.url ? [{ ...back, admitted: true }].filter(({ ready }) => ready) : all;
  const links = places.map(({ url, name, admitted }, index) => {
    const note = !admitted && html("small", { class: "muted" }, "Needs a post-quantum key");
    return html("a", { id: `go-${index}`, href: String(url), class: "card" }, "Continue to ", html("bdi", {}, name), note);
  });
  if (admin && !back?.url) links.push(html("a", { id: "go-admin", href: "admin", class: "card" }, "Administration"));
  reveal("#applications", links.length);
  find("#applications", HTMLElement).replaceChildren(...links);
}
