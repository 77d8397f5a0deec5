/**
 * Where the user came from, and what they need to go back. Whatever sends them here, such as the
 * gate, says so in the address: `?[post-quantum=1&][fresh=1&][shortened=1&]return=URL`.
 */

import { countsAsPostQuantum, keyName } from "./advice.js";

/** @import { Key } from "./pqsk.js" */
/** @import { Facts } from "./state.js" */

/** @typedef {Pick<Facts, "address" | "fragment" | "site" | "session" | "keys">} Visit */

/**
 * @typedef {object} WayBack
 * @property {URL | null} url Null unless its origin is configured.
 * @property {string} name What to call it.
 * @property {boolean} fresh Whether it takes only a sign-in that is yet to come.
 * @property {boolean} shortened Whether `url` stands in for an address that was too long to carry.
 * @property {boolean} postQuantum Whether only a post-quantum key will do there.
 * @property {Key[]} keys The account's keys that will do.
 * @property {boolean} ready Whether one of them opened the session.
 */

/**
 * @param {Visit} visit
 * @returns {WayBack | null} Null without `return`.
 */
export function wayBack({ address, fragment, site, session, keys }) {
  const [, before, value] = /^(.*?)[?&]return=(.+)$/.exec(address.search) ?? [];
  if (!value) return null;
  // nginx cannot percent-encode, so a bare address runs to the end of the query, `&` and all.
  const text = /^(https?:)?\//i.test(value) ? value : (address.searchParams.get("return") ?? "");
  const url = allowed(text, address, site.returnOrigins);
  // Browsers carry a link's fragment through redirects.
  if (url && !url.hash) url.hash = fragment;
  const terms = new URLSearchParams(before);
  const postQuantum = terms.has("post-quantum");
  const good = keys.filter((key) => !key.refused && (countsAsPostQuantum(key) || !postQuantum));
  const ready = url !== null && good.some(({ id }) => id === session.key);
  const name = url && url.origin !== address.origin ? url.host : "the application";
  return { url, name, fresh: terms.has("fresh"), shortened: terms.has("shortened"), postQuantum, keys: good, ready };
}

/**
 * Whether a sign-in should ask for a post-quantum key. At `#add-key`, the user signs in to add their first.
 *
 * @param {Visit} visit
 */
export function demandsPostQuantum(visit) {
  return Boolean(wayBack(visit)?.postQuantum) && visit.address.hash !== "#add-key";
}

/**
 * What the user must do next to get back.
 *
 * @param {Visit} visit
 */
export function directions(visit) {
  const back = wayBack(visit);
  if (!back) return "";
  if (!back.url) return "The link that brought you here leads on to an address that this site does not know, so you will stay here.";
  const needs = `You need a post-quantum key for ${back.name}.`;
  const demand = back.postQuantum ? " with a post-quantum key" : "";
  if (back.ready) return back.fresh ? `Sign in again${demand} to continue.` : `If it sends you back here, sign in again${demand}.`;
  if (visit.session.username !== null) {
    const names = new Intl.ListFormat("en-GB", { type: "disjunction" }).format(back.keys.map((key) => keyName(key, visit.keys)));
    if (names) return `${needs} Sign in with ${names}.`;
    const waiting = visit.keys.find(({ unconfirmed }) => unconfirmed);
    if (waiting) return `${needs} Ask the site's operator to confirm ${keyName(waiting, visit.keys)}, and then sign in with it.`;
    return `${needs} Add one and have the site's operator confirm it, or ask them for an enrolment link.`;
  }
  if (back.postQuantum && !demandsPostQuantum(visit)) return `${needs} Sign in with the key that you have, and then add one.`;
  const warning = back.shortened ? " Your link is too long to keep, so open it again afterwards." : "";
  return `Sign in${demand} to continue to ${back.name}.${warning}`;
}

/**
 * @param {string} text
 * @param {URL} base
 * @param {string[]} origins
 */
function allowed(text, base, origins) {
  try {
    const url = new URL(text, base);
    // Comparing the start, and not `origin`, also refuses `blob:` and a user name before the host.
    return origins.some((origin) => url.href.startsWith(`${origin}/`)) ? url : null;
  } catch {
    return null;
  }
}
