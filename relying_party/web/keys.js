/** One card for each key: whether it works, when it was used and what to do. The rest is one click below. */

import { cause, keyName, moment, verdict } from "./advice.js";
import { html } from "./dom.js";
import { picture } from "./picture.js";

/** @import { Key, SignIn } from "./pqsk.js" */
/** @import { Facts } from "./state.js" */

const TIERS = { shallow: "Shallow", deep: "Deep", backup: "Backup" };

/**
 * Each part that can be focused or opened has an `id`, so that it stays so when the card is drawn again.
 *
 * @param {Key} key
 * @param {Facts} facts
 */
export function keyCard(key, facts) {
  const { tone, title, detail } = verdict(key, facts);
  const name = keyName(key, facts.keys);
  /** @param {string} verb */
  const button = (verb) =>
    html("button", { id: `${verb}-${key.id}`, type: "button", name: verb, value: key.id, "aria-label": `${verb} ${name}` }, verb);
  return html(
    "article",
    { class: "card key", "aria-label": name },
    html(
      "header",
      {},
      html(
        "div",
        { class: "stack tight" },
        html(
          "div",
          { class: "title" },
          html("h2", {}, html("bdi", {}, name)),
          html("span", { class: "badge" }, key.postQuantum ? "Post-quantum" : "Classical"),
          key.backedUp && html("span", { class: "badge" }, "Synced"),
          key.id === facts.session.key && html("span", { class: "badge" }, "This session"),
        ),
        html("p", { class: "muted" }, `${lastUse(key, facts.site.lazyCommits)} · added ${moment(key.createdAt)}`),
      ),
      html("div", { class: "actions" }, button("Rename"), button("Remove")),
    ),
    html("p", { class: "verdict", "data-tone": tone }, html("strong", {}, title), " ", detail),
    html(
      "details",
      { id: `details-${key.id}` },
      html("summary", { id: `summary-${key.id}` }, "Details"),
      html(
        "div",
        { class: "health" },
        key.health && picture(key.health, key.recent, spending(key, facts.site.lazyCommits)),
        html("div", { class: "stack" }, signInTable(key), identity(key)),
      ),
    ),
  );
}

/**
 * @param {Key} key
 * @param {boolean} lazy
 */
function lastUse({ lastUsedAt, health }, lazy) {
  if (lazy && health) return lastUsedAt === null ? "No sign-in recorded" : `Last recorded sign-in ${moment(lastUsedAt)}`;
  return lastUsedAt === null ? "No sign-in yet" : `Last used ${moment(lastUsedAt)}`;
}

/**
 * The server sees only that a leaf is spent, and never why, so this names every cause.
 *
 * @param {Key} key
 * @param {boolean} lazy
 */
function spending({ signIns, recent }, lazy) {
  return [
    "The key spends a leaf whenever it signs. That includes a sign-in that never finishes, and one without a user name",
    "to another account on the same key.",
    lazy && "This site also leaves some good sign-ins unrecorded.",
    signIns > recent.length && `Only the last ${recent.length} sign-ins are listed.`,
  ]
    .filter(Boolean)
    .join(" ");
}

/** @param {Key} key */
function identity({ algorithm, id, aaguid }) {
  const model = aaguid && /[^0-]/.test(aaguid) ? ` · model ${aaguid}` : "";
  return html("small", { class: "muted" }, `${algorithm} · ID ${id}${model}`);
}

/** @param {Key} key */
function signInTable({ recent, health }) {
  if (recent.length === 0) return html("p", { class: "empty muted" }, "No sign-in is recorded.");
  const columns = health ? ["When", "Tier", "Leaf", "Skipped"] : ["When"];
  return html(
    "table",
    {},
    html("caption", {}, "Recent sign-ins"),
    html("thead", {}, html("tr", {}, ...columns.map((column) => html("th", { scope: "col" }, column)))),
    html("tbody", {}, ...recent.map(signInRow)),
  );
}

/** @param {SignIn} signIn */
function signInRow(signIn) {
  const { at, tier, leaf, skipped, cloneWarning } = signIn;
  const why = cause(signIn);
  const note = cloneWarning ? `Sign of a copy: ${why}` : why && `New epoch: ${why}`;
  return html(
    "tr",
    cloneWarning ? { "data-tone": "bad" } : {},
    html("td", {}, moment(at), note && html("small", {}, note)),
    tier && html("td", {}, html("span", { class: "tier", "data-tier": tier }, TIERS[tier])),
    tier && html("td", {}, String(leaf ?? "–")),
    tier && html("td", {}, String(skipped)),
  );
}
