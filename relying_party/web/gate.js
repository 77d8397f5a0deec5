/** The page's part of the gate: where the user came from, and whether they may be sent back. */

/** @import { Facts } from "./state.js" */

/**
 * Reads `?[post-quantum=1&]return=URL`.
 *
 * @param {Pick<Facts, "address" | "site" | "session" | "keys">} facts
 * @returns {{url: URL | null, postQuantum: boolean, ready: boolean} | null} Null without `return`.
 *   `url` is null unless its origin is configured, and `ready` says that the session should do there.
 */
export function wayBack({ address, site, session, keys }) {
  const [, before, value] = /^(.*?)[?&]return=(.+)$/.exec(address.search) ?? [];
  if (!value) return null;
  // nginx cannot percent-encode, so a bare address runs to the end of the query, `&` and all.
  const text = /^(https?:)?\//i.test(value) ? value : (address.searchParams.get("return") ?? "");
  const url = allowed(text, address, site.returnOrigins);
  // Browsers carry a link's fragment through redirects, so one that is not ours is the app's.
  if (url && !url.hash && !/^#(register$|keys$|enrol=)/.test(address.hash)) url.hash = address.hash;
  const postQuantum = new URLSearchParams(before).has("post-quantum");
  const key = keys.find(({ id }) => id === session.key);
  return { url, postQuantum, ready: Boolean(url && key && (key.postQuantum || !postQuantum)) };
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
