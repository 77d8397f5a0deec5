/** One card for each key: whether it works, when it was used and what to do. The rest is one click below. */

import { canRemember, cause, keyName, moment, verdict } from "./advice.js";
import { html } from "./dom.js";
import { picture } from "./picture.js";

/** @import { Key, SignIn } from "./pqsk.js" */
/** @import { Facts } from "./state.js" */

const TIERS = { shallow: "Shallow", deep: "Deep", backup: "Backup" };
const NO_LEAVES = "This key chooses to sign with its backup key, which never runs out. It spends no one-time keys.";

/**
 * Each part that can be focused or opened has an `id`, so that it stays so when the card is drawn again.
 *
 * @param {Key} key
 * @param {Facts} facts
 */
export function keyCard(key, facts) {
  const { tone, title, detail } = verdict(key, facts);
  const name = keyName(key, facts.keys);
  /** @type {(action: string, text: string, label?: string) => HTMLElement} */
  const button = (action, text, label = `${text} ${name}`) =>
    html("button", { id: `${action}-${key.id}`, type: "button", name: action, value: key.id, "aria-label": label }, text);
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
        html(
          "p",
          { class: "muted" },
          memory(key),
          canRemember(key, facts) && button("remember", "Make it remember", `Make it remember: ${name}`),
        ),
      ),
      html("div", { class: "actions" }, button("rename", "Rename"), button("remove", "Remove")),
    ),
    html("p", { class: "verdict", "data-tone": tone }, html("strong", {}, title), " ", detail),
    html(
      "details",
      { id: `details-${key.id}` },
      html("summary", { id: `summary-${key.id}` }, "Details"),
      html(
        "div",
        { class: "health" },
        key.health && !spendsNoLeaves(key) && picture(key.health, key.recent, spending(key, facts.site.lazyCommits)),
        html("div", { class: "stack" }, spendsNoLeaves(key) && html("p", { class: "muted" }, NO_LEAVES), signInTable(key), identity(key)),
      ),
    ),
  );
}

/** Its position still rises, so a picture would show leaves as spent that never signed. @param {Key} key */
function spendsNoLeaves({ recent: [latest] }) {
  return Boolean(latest?.chosen && !latest.newEpoch);
}

/** @param {Key} key */
function memory({ discoverable }) {
  if (discoverable === null) return "It may need your user name: the browser did not say.";
  return discoverable ? "Remembers your account, so it needs no user name." : "Needs your user name. ";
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
function signInTable({ recent }) {
  if (recent.length === 0) return html("p", { class: "empty muted" }, "No sign-in is recorded.");
  const tiered = recent.some(({ tier, chosen }) => tier && !chosen);
  const columns = tiered ? ["When", "Tier", "Leaf", "Skipped"] : ["When"];
  return html(
    "table",
    {},
    html("caption", {}, "Recent sign-ins"),
    html("thead", {}, html("tr", {}, ...columns.map((column) => html("th", { scope: "col" }, column)))),
    html("tbody", {}, ...recent.map((signIn) => signInRow(signIn, tiered))),
  );
}

/**
 * @param {SignIn} signIn
 * @param {boolean} tiered Whether the table has columns for tiers and leaves.
 */
function signInRow(signIn, tiered) {
  const { at, leaf, skipped, chosen, cloneWarning } = signIn;
  const tier = tiered && signIn.tier;
  const why = cause(signIn);
  const note = cloneWarning ? `Sign of a copy: ${why}` : why && `New epoch: ${why}`;
  return html(
    "tr",
    cloneWarning ? { "data-tone": "bad" } : {},
    html("td", {}, moment(at), note && html("small", {}, note)),
    tier && html("td", {}, html("span", chosen ? { class: "badge" } : { class: "tier", "data-tier": tier }, chosen ? "Backup, by choice" : TIERS[tier])),
    tier && html("td", {}, String(leaf ?? "–")),
    tier && html("td", {}, String(skipped ?? "–")),
  );
}
