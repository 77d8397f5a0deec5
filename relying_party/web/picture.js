/**
 * Draws what the server trusts of an sd-MSS key. Each tier has a row of the leaves spent last, and
 * its window of ready ones. A figure's caption is made from the very cells that it draws.
 */

import { html, svg } from "./dom.js";

/** @import { Health, SignIn } from "./pqsk.js" */

/** @typedef {"shallow" | "deep"} LeafTier */
/** @typedef {{leaf: number, state: keyof typeof LEGEND}} Cell */

const LEGEND = { ready: "Ready", latest: "Signed last", signed: "Signed earlier", spent: "Spent, no sign-in listed" };
const WIDTH = 352;
/** How many spent leaves are drawn. */
const TRAIL = { shallow: 8, deep: 16 };
/** The narrowest cell that can hold three digits. */
const LABELLED_CELL = 20;

/**
 * @param {Health} health
 * @param {SignIn[]} signIns Newest first.
 * @param {string} note Says why a leaf can be spent with no sign-in listed.
 */
export function picture(health, signIns, note) {
  const legend = Object.entries(LEGEND).map(([state, text]) => html("li", { class: state }, text));
  return html(
    "div",
    { class: "picture" },
    shallowFigure(health, signIns),
    deepFigure(health, signIns),
    html("ul", { class: "legend muted", "aria-hidden": "true" }, ...legend),
    html("small", { class: "muted" }, note),
  );
}

/**
 * The leaves that a tier spent last, oldest first.
 *
 * @param {LeafTier} tier
 * @param {Health} health
 * @param {SignIn[]} signIns
 * @returns {Cell[]}
 */
export function trail(tier, health, signIns) {
  // Leaves are numbered afresh in each epoch, so older sign-ins have no place in the picture.
  const change = signIns.findIndex((signIn) => signIn.newEpoch);
  const history = change < 0 ? signIns : signIns.slice(0, change + 1);
  const count = Math.min(health[tier], TRAIL[tier]);
  return range(count).map((offset) => {
    const leaf = health[tier] - count + offset;
    const age = history.findIndex((signIn) => signIn.tier === tier && signIn.leaf === leaf);
    return { leaf, state: age < 0 ? "spent" : age === 0 ? "latest" : "signed" };
  });
}

/**
 * The leaf in each slot of the deep window, which is a ring: leaf `i` sits in slot `i mod D`.
 *
 * @param {Health} health
 */
export function deepSlots({ deep, deepLeaves }) {
  return range(deepLeaves).map((slot) => deep + ((slot - (deep % deepLeaves) + deepLeaves) % deepLeaves));
}

/** @param {Cell[]} cells */
export function caption(cells) {
  /** @type {(wanted: Cell["state"], one: string, many: string) => string} */
  const sentence = (wanted, one, many) => {
    const leaves = cells.filter(({ state }) => state === wanted).map(({ leaf }) => leaf);
    if (leaves.length === 0) return "";
    return leaves.length === 1 ? `Leaf ${leaves[0]} ${one}.` : `Leaves ${spans(leaves)} ${many}.`;
  };
  const sentences = [
    sentence("latest", "signed last", ""),
    sentence("signed", "signed earlier", "signed earlier"),
    sentence("spent", "is spent, with no sign-in listed", "are spent, with no sign-in listed"),
    sentence("ready", "is ready", "are ready"),
  ];
  return sentences.filter(Boolean).join(" ");
}

/**
 * @param {Health} health
 * @param {SignIn[]} signIns
 */
function shallowFigure(health, signIns) {
  const spent = trail("shallow", health, signIns);
  const cells = [...spent, ...ready(range(health.shallowLeaves).map((offset) => health.shallow + offset))];
  const pitch = WIDTH / (TRAIL.shallow + health.shallowLeaves);
  const [start, end] = [spent.length * pitch, cells.length * pitch];
  return figure(
    "shallow",
    "Shallow window",
    caption(cells),
    48,
    ...row(cells, 1, pitch),
    svg("path", { class: "edge", d: `M${start + 2} 27v4H${end - 2}v-4` }),
    svg("text", { class: "note", x: (start + end) / 2, y: 41 }, "window"),
  );
}

/**
 * @param {Health} health
 * @param {SignIn[]} signIns
 */
function deepFigure(health, signIns) {
  const { deepLeaves } = health;
  const depth = Math.log2(deepLeaves);
  const pitch = WIDTH / deepLeaves;
  const floor = 76;
  /** @type {(height: number, index: number) => string} */
  const node = (height, index) => `${(index + 0.5) * pitch * 2 ** height} ${floor - ((floor - 6) * height) / depth}`;
  /** @type {(height: number, index: number) => string} */
  const edgeAbove = (height, index) => `M${node(height, index)}L${node(height + 1, index >> 1)}`;
  const edges = range(depth).flatMap((height) => range(deepLeaves >> height).map((index) => edgeAbove(height, index)));
  const slots = ready(deepSlots(health));
  const spent = trail("deep", health, signIns);
  return figure(
    "deep",
    "Deep tree",
    caption([...spent, ...slots]),
    floor + (spent.length ? 68 : 24),
    svg("path", { class: "edge", d: edges.join("") }),
    svg("circle", { class: "root", cx: WIDTH / 2, cy: 6, r: 5 }),
    ...row(slots, floor, pitch),
    spent.length > 0 && svg("text", { class: "note start", x: 2, y: floor + 35 }, "replaced in the tree"),
    ...row(spent, floor + 44, WIDTH / TRAIL.deep),
  );
}

/**
 * @param {LeafTier} tier
 * @param {string} title
 * @param {string} words What the shapes show.
 * @param {number} height
 * @param {...(Element | false)} shapes
 */
function figure(tier, title, words, height, ...shapes) {
  return html(
    "figure",
    { "data-tier": tier },
    html("figcaption", {}, html("strong", {}, title), html("span", { class: "muted" }, words)),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${height}`, "aria-hidden": "true" }, ...shapes),
  );
}

/**
 * @param {Cell[]} cells
 * @param {number} y
 * @param {number} pitch
 */
function row(cells, y, pitch) {
  const [gap, height] = [Math.min(2, pitch / 12), 22];
  const labelled = pitch >= LABELLED_CELL;
  return cells.map(({ leaf, state }, at) =>
    svg(
      "g",
      { class: `leaf ${state}${labelled ? "" : " narrow"}` },
      svg("rect", { x: at * pitch + gap, y, width: pitch - 2 * gap, height, rx: 2 * gap }),
      labelled && svg("text", { x: (at + 0.5) * pitch, y: y + height / 2 }, leaf < 1000 ? `${leaf}` : `’${`${leaf}`.slice(-2)}`),
    ),
  );
}

/**
 * Such as "0 to 2, 4 and 5".
 *
 * @param {number[]} leaves
 */
function spans(leaves) {
  const all = new Set(leaves);
  const firsts = leaves.filter((leaf) => !all.has(leaf - 1)).sort((a, b) => a - b);
  const parts = firsts.flatMap((first) => {
    let last = first;
    while (all.has(last + 1)) last++;
    return last - first > 1 ? [`${first} to ${last}`] : [...new Set([first, last])].map(String);
  });
  return new Intl.ListFormat("en-GB").format(parts);
}

/** @type {(leaves: number[]) => Cell[]} */
const ready = (leaves) => leaves.map((leaf) => ({ leaf, state: "ready" }));

/** @param {number} length */
const range = (length) => Array.from({ length }, (_, index) => index);
