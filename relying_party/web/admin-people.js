/** The list of people, how far they have moved to post-quantum keys, and one person's view. */

import { agree, button, fill, line, linkLine, makeLink, onSubmit, request, team } from "./admin-shared.js";
import { countsAsPostQuantum, keyName, moment } from "./advice.js";
import { find, html, reveal, write } from "./dom.js";
import { fold, groupList } from "./pasted.js";

/** @import { Account } from "./admin-shared.js" */
/** @import { Key } from "./pqsk.js" */

/** Each account has one of these. */
const STANDINGS = { moved: "Post-quantum", both: "Both kinds", unconfirmed: "To confirm", classical: "Classical", pending: "Pending", disabled: "Disabled" };
/** How many lines are drawn at a time. */
const STEP = 50;

const filter = find("#filter", HTMLFormElement);
const details = find("#details", HTMLFormElement);
let shown = STEP;
let readAt = 0;
/** The account as its form shows it. @type {Account} */
let person;

for (const [value, text] of Object.entries({ "": "Everyone", ...STANDINGS })) {
  const choice = html("input", { type: "radio", name: "standing", value, ...(value ? {} : { checked: "" }) });
  find("#standings", HTMLElement).append(html("label", { class: "tier", "data-standing": value }, choice, text, " ", html("span", { id: `count-${value}` })));
}
filter.addEventListener("submit", (event) => event.preventDefault());
filter.addEventListener("input", () => drawPeople(STEP));
find("#more-people", HTMLElement).addEventListener("click", () => {
  drawPeople(shown + STEP);
  find(`#roster li:nth-child(${shown - STEP + 1}) a`, HTMLElement).focus();
});
onSubmit("#details", save);

export async function readTeam() {
  /** @type {Account[]} */
  const accounts = [];
  for (let after = ""; ; ) {
    const page = await request("GET", `accounts?brief=true&limit=1000${after}`);
    accounts.push(...page.accounts);
    if (page.next === null) break;
    after = `&after=${encodeURIComponent(page.next)}`;
  }
  team.accounts = new Map(accounts.map((account) => [account.user_id, account]));
  readAt = Date.now();
}

export async function showPeople() {
  // People enrol while the page is open.
  if (Date.now() - readAt > 60_000) await readTeam();
  const select = find("#filter select", HTMLSelectElement);
  const groups = new Map([...team.accounts.values()].flatMap(({ groups }) => groups.map((group) => [fold(group), group])));
  const options = [...groups].sort().map(([key, group]) => new Option(group, key, false, key === select.value));
  select.replaceChildren(new Option("All", ""), ...options);
  drawPeople(shown);
}

/** @param {Account} account */
function standing({ disabled, keys }) {
  if (disabled) return "disabled";
  if (keys.length === 0) return "pending";
  if (keys.some((key) => key.unconfirmed)) return "unconfirmed";
  if (keys.every(countsAsPostQuantum)) return "moved";
  return keys.some(countsAsPostQuantum) ? "both" : "classical";
}

/** @param {number} limit */
function drawPeople(limit) {
  const { text = "", group, standing: wanted } = Object.fromEntries(new FormData(filter));
  const members = [...team.accounts.values()].filter(({ groups }) => !group || groups.some((own) => fold(own) === group));
  drawProgress(members);
  const words = fold(String(text)).split(" ");
  const found = members.filter((account) => {
    const about = fold([account.username, account.display_name, account.email, ...account.groups, account.admin ? "administrator" : ""].join(" "));
    return (!wanted || standing(account) === wanted) && words.every((word) => about.includes(word));
  });
  shown = limit;
  write("#found", `Showing ${Math.min(shown, found.length).toLocaleString()} of ${found.length.toLocaleString()}.`);
  reveal("#more-people", found.length > shown);
  fill("#roster", found.slice(0, shown).map((account) => {
    const { user_id, username, display_name, email, groups, admin } = account;
    const link = html("a", { href: `#person/${user_id}` }, username);
    return line(link, [display_name, email, groups.join(", ")], admin && html("span", { class: "badge" }, "Administrator"), badge(standing(account)));
  }));
}

/** @param {Account[]} members */
function drawProgress(members) {
  const active = members.filter(({ disabled }) => !disabled);
  const moved = active.filter(({ keys }) => keys.some(countsAsPostQuantum)).length;
  write("#moved", `${moved.toLocaleString()} of ${active.length.toLocaleString()} can sign in with a post\u2011quantum key`);
  write("#count-", members.length.toLocaleString());
  fill("#meter", Object.keys(STANDINGS).flatMap((name) => {
    const count = members.filter((account) => standing(account) === name).length;
    write(`#count-${name}`, count.toLocaleString());
    const part = html("span", { "data-standing": name });
    part.style.flexGrow = String(count);
    return count && name !== "disabled" ? [part] : [];
  }));
}

/** @type {(name: keyof typeof STANDINGS) => HTMLElement} */
const badge = (name) => html("span", { class: "tier", "data-standing": name }, STANDINGS[name]);

/** @param {string} id */
export async function showPerson(id) {
  await reread(id);
  fill("#person-link", []);
  drawDetails();
}

/** @param {string} id */
async function reread(id) {
  /** @type {Account} */
  const account = await request("GET", `accounts/${encodeURIComponent(id)}`);
  team.accounts.set(id, account);
  if (person?.user_id !== id) person = account;
  const { username, disabled, keys } = account;
  /** @type {(method: string, route: string, done: string, body?: object) => Promise<string>} */
  const change = async (method, route, done, body) => {
    await request(method, route, body);
    fill("#person-link", []);
    await reread(id);
    return done;
  };
  /** @param {Key} key */
  const keyLine = (key) => {
    const name = keyName(key, keys);
    const use = key.lastUsedAt === null ? "no sign-in recorded" : `last recorded sign-in ${moment(key.lastUsedAt)}`;
    const confirm = async () => {
      await agree(`Confirm ${name}?`, `Someone with a classical sign-in added it on ${moment(key.createdAt)}. Ask ${username} in person whether it is theirs.`, "Confirm key");
      return change("POST", `keys/${key.id}/confirm`, "The key now counts as post-quantum.");
    };
    const revoke = async () => {
      await agree(`Revoke ${name}?`, `Its sessions end, and so does any link that ${username} has. This cannot be undone.`, "Revoke key");
      return change("DELETE", `keys/${key.id}`, "The key is revoked.");
    };
    const notes = [key.algorithm, key.suspended && "suspended as a possible copy", `added ${moment(key.createdAt)}`, use, `ID ${key.id}`];
    const kind = badge(key.unconfirmed ? "unconfirmed" : key.postQuantum ? "moved" : "classical");
    return line(name, notes, kind, key.unconfirmed && button("Confirm", name, confirm), button("Revoke", name, revoke));
  };
  const link = async () => {
    fill("#person-link", [linkLine(account, await makeLink(account, 1))]);
    return "This link adds one key, and lasts a day. Any earlier link is cancelled.";
  };
  const toggle = async () => {
    if (!disabled) await agree(`Disable ${username}?`, "Their sessions and links end at once. Their keys are kept.", "Disable account");
    return change("PATCH", `accounts/${id}`, `The account is ${disabled ? "enabled" : "disabled"}.`, { disabled: !disabled });
  };
  write("#person h1", username);
  fill("#person-keys", keys.length ? keys.map(keyLine) : [line("No key yet", ["They need a link to add one."])]);
  fill("#person-actions", [
    badge(standing(account)),
    ...(disabled ? [] : [button("New link", "", link)]),
    button(disabled ? "Enable" : "Disable", "", toggle),
    html("a", { href: `#audit/${encodeURIComponent(username)}` }, "Their events"),
  ]);
}

function drawDetails() {
  person = team.accounts.get(person.user_id) ?? person;
  for (const [name, value] of Object.entries(fields(person))) {
    find(`#details [name=${name}]`, HTMLInputElement).defaultValue = value;
  }
  find("#details [name=admin]", HTMLInputElement).defaultChecked = person.admin;
  details.reset();
}

/** @param {Account} account */
function fields({ username, display_name, email, groups }) {
  return { username, display_name: display_name ?? "", email: email ?? "", groups: groups.join(", ") };
}

/** Sends only what was edited, so that it undoes nothing that another administrator has done meanwhile. @param {FormData} entered */
async function save(entered) {
  /** @type {Record<string, unknown>} */
  const change = entered.has("admin") === person.admin ? {} : { admin: !person.admin };
  for (const [name, before] of Object.entries(fields(person))) {
    const typed = String(entered.get(name));
    if (typed !== before) change[name] = name === "groups" ? groupList(typed) : typed;
  }
  const isMe = person.user_id === team.me.user_id;
  if (isMe && change.admin === false) await agree("Stop being an administrator?", "You will lose this page.", "Step down");
  const { username } = await request("PATCH", `accounts/${person.user_id}`, change);
  if (isMe && change.admin === false) return location.assign("./");
  if (isMe) team.me.username = username;
  await reread(person.user_id);
  drawDetails();
  return "Saved.";
}
