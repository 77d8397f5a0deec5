/** Inviting people: what was pasted, as it is understood, and then their links. */

import { act, copy, explain, fill, line, linkLine, makeLink, onSubmit, request, team } from "./admin-shared.js";
import { find, html, reveal, write } from "./dom.js";
import { fold, groupList, readPeople } from "./pasted.js";
import { PqskError } from "./pqsk.js";
import { update } from "./state.js";

/** @import { Account } from "./admin-shared.js" */
/** @typedef {import("./pasted.js").Person & {account?: Account}} Invitee One who has an account gets only a new link. */

const MAX_PEOPLE = 5000;
/** How many lines the preview has. Those with a problem come first. */
const PREVIEW = 200;

const form = find("#invitation", HTMLFormElement);
/** The latest link of each account that has had one here. @type {Map<string, {account: Account, link: string}>} */
const links = new Map();

form.addEventListener("input", () => showPreview());
find("#copy-links", HTMLElement).addEventListener("click", () => act(() => copy(spreadsheet())));
onSubmit("#invitation", invite);

/** @returns {Invitee[]} */
function understood() {
  const entered = new FormData(form);
  const accounts = [...team.accounts.values()];
  const pending = new Map(accounts.filter(({ keys, disabled }) => entered.has("again") && !keys.length && !disabled).map((one) => [fold(one.email ?? one.username), one]));
  return readPeople(String(entered.get("people")), accounts).map((person) => {
    const key = fold(person.email || person.username);
    const account = pending.get(key);
    pending.delete(key);
    if (account) return { ...person, username: account.username, groups: account.groups, problem: null, account };
    return { ...person, groups: [...person.groups, ...groupList(String(entered.get("groups")))] };
  });
}

export function showPreview(people = understood()) {
  const [bad, good] = [people.filter(({ problem }) => problem), people.filter(({ problem }) => !problem)];
  write("#understood", people.length ? `${good.length.toLocaleString()} to invite${bad.length ? `, and ${bad.length.toLocaleString()} left out` : ""}.` : "");
  fill("#preview", [...bad, ...good].slice(0, PREVIEW).map(({ username, name, email, groups, problem }) =>
    line(username, [name, email, groups.join(", ")], problem && html("small", { class: "verdict", "data-tone": "warning" }, problem))));
}

/** @param {FormData} entered */
async function invite(entered) {
  const people = understood();
  const wanted = people.filter(({ problem }) => !problem);
  if (wanted.length === 0 || wanted.length > MAX_PEOPLE) throw new PqskError("bad_request", `List from 1 to ${MAX_PEOPLE.toLocaleString()} new people.`);
  try {
    for (const [index, person] of wanted.entries()) {
      if (index % 25 === 0) update({ progress: `Inviting ${index + 1} of ${wanted.length}…` });
      await inviteOne(person, Number(entered.get("days")));
    }
  } finally {
    // If it stopped early, the list is still in the form, and pressing again invites the rest.
    fill("#links", Array.from(links.values(), ({ account, link }) => linkLine(account, link)));
    reveal("#invited", links.size);
  }
  const left = people.filter(({ problem }) => problem);
  if (left.length === 0) form.reset();
  showPreview(left);
  find("#invited h2", HTMLElement).focus();
  return `${people.length - left.length} invited${left.length ? `, and ${left.length} left out` : ""}. pqsk sends no mail, so send each their link.`;
}

/** @type {(person: Invitee, days: number) => Promise<void>} */
async function inviteOne(person, days) {
  const { username, name, email, groups } = person;
  try {
    const account = person.account ?? (await request("POST", "accounts", { username, email, groups, ...(name && { display_name: name }) }));
    team.accounts.set(account.user_id, account);
    links.set(account.user_id, { account, link: await makeLink(account, days) });
  } catch (error) {
    const isTheirs = error instanceof PqskError && (error.status === 400 || ["username_taken", "name_retired"].includes(error.code));
    if (!isTheirs) throw error;
    person.problem = error.code === "username_taken" ? "That user name is taken." : explain(error).text;
  }
}

/** Rows to paste for a mail merge. An apostrophe keeps a name from running as a formula. */
function spreadsheet() {
  const rows = Array.from(links.values(), ({ account, link }) => [account.username, account.display_name ?? "", account.email ?? "", link]);
  return [["User name", "Name", "E-mail", "Link"], ...rows].map((row) => row.map((cell) => cell.replace(/^[=+\-@"]/, "'$&")).join("\t")).join("\n");
}
