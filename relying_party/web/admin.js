/** The admin page: which view is up, and the views of clients and of the audit trail. */

import { showPreview } from "./admin-invite.js";
import { readTeam, showPeople, showPerson } from "./admin-people.js";
import { act, agree, button, copyButton, explain, fill, line, onSubmit, request, signInAgain, team } from "./admin-shared.js";
import { countsAsPostQuantum, moment } from "./advice.js";
import { find, html, renderBrand, renderNotices, reveal, write } from "./dom.js";
import { groupList } from "./pasted.js";
import { pqsk, update, WAITING, watch } from "./state.js";

/** @typedef {{client_id: string, name: string, redirect_uris: string[], groups: string[], post_quantum: boolean, public: boolean, alg: string}} Client */
/** @typedef {{at: number, username: string, detail: string, actor?: string, credentialId: string | null}} AuditEvent */

/** Each draws the section with that ID. The fragment `#VIEW/SUBJECT` chooses. @type {Record<string, (subject: string) => unknown>} */
const VIEWS = { people: showPeople, person: showPerson, invite: () => showPreview(), clients: showClients, audit: showTrail };

/** The query for the audit trail's next page. */
let older = new URLSearchParams();

watch((state) => {
  renderNotices(state);
  reveal("#classical", !team.me.post_quantum);
  reveal("#step-up", team.accounts.get(team.me.user_id)?.keys.some(countsAsPostQuantum));
});
addEventListener("hashchange", show);
find("#retry", HTMLElement).addEventListener("click", () => location.reload());
find("#step-up", HTMLElement).addEventListener("click", () => act(() => signInAgain(true).then(() => "Signed in.")));
find("#more-events", HTMLElement).addEventListener("click", () => act(async () => (await readEvents())[0]?.focus()));
onSubmit("#new-client", addClient);
show();

async function show() {
  const { hash } = location;
  const [, name = "people", subject = ""] = /^#(people|person|invite|clients|audit)\/?(.*)$/.exec(hash) ?? [];
  update({ notice: null, progress: WAITING });
  for (const view in VIEWS) reveal(`#${view}`, false);
  try {
    if (team.accounts.size === 0 && !(await start())) return;
    await VIEWS[name]?.(decodeURIComponent(subject));
    if (hash !== location.hash) return;
    for (const tab of document.querySelectorAll("#tabs a")) tab.ariaCurrent = tab.getAttribute("href") === `#${name}` ? "page" : null;
    reveal(`#${name}`, true);
    const heading = find(`#${name} h1`, HTMLElement);
    heading.focus();
    document.title = `${heading.textContent} · ${find("#site-name", HTMLElement).textContent}`;
    update({ progress: null });
  } catch (error) {
    update({ notice: { ...explain(error), retry: show }, progress: null });
  }
}

/** Whether somebody is signed in. If not, they are sent to do so. */
async function start() {
  const [site, { username }] = await Promise.all([pqsk.site(), pqsk.session()]);
  if (username === null) return location.replace(`./?return=${encodeURIComponent(location.href)}`);
  renderBrand(site);
  team.me.username = username;
  Object.assign(team.me, await request("GET", "session"));
  await readTeam();
  reveal("#tabs", true);
  return true;
}

async function showClients() {
  /** @type {{clients: Client[]}} */
  const { clients } = await request("GET", "clients");
  fill("#issued", []);
  fill("#client-list", clients.map((client) => {
    const { client_id, name, groups } = client;
    const renew = async () => {
      await agree(`Give ${name} a new secret?`, "Nobody can sign in to it until it has the new one.", "Replace secret");
      return showIssued(await request("POST", `clients/${client_id}/secret`));
    };
    const remove = async () => {
      await agree(`Remove ${name}?`, "Nobody can sign in to it any more, and its tokens end.", "Remove client");
      await request("DELETE", `clients/${client_id}`);
      await showClients();
      return "The client is removed.";
    };
    const notes = [groups.length ? `for ${groups.join(", ")}` : "for everyone", ...client.redirect_uris, client.alg, `ID ${client_id}`];
    const badge = client.post_quantum && html("span", { class: "tier" }, "Post-quantum only");
    return line(name, notes, badge, !client.public && button("New secret", name, renew), button("Remove", name, remove));
  }));
}

/** @type {(entered: FormData, form: HTMLFormElement) => Promise<string>} */
async function addClient(entered, form) {
  /** @type {(name: string) => string[]} */
  const addresses = (name) => String(entered.get(name)).split(/,?\s+/).filter(Boolean);
  const issued = await request("POST", "clients", {
    name: entered.get("name"),
    redirect_uris: addresses("redirect_uris"),
    post_logout_redirect_uris: addresses("post_logout"),
    groups: groupList(String(entered.get("groups"))),
    post_quantum: entered.has("post_quantum"),
    public: entered.has("public"),
    alg: entered.get("alg"),
  });
  form.reset();
  await showClients();
  return showIssued(issued);
}

/** @param {{client_id: string, client_secret: string | null}} issued */
function showIssued({ client_id, client_secret }) {
  const discovery = new URL(".well-known/openid-configuration", location.href).href;
  const settings = Object.entries({ "Discovery address": discovery, "Client ID": client_id, "Client secret": client_secret });
  fill("#issued", settings.flatMap(([name, value]) => (value ? [line(name, [value], copyButton(name, value))] : [])));
  find("#issued", HTMLElement).focus();
  return `Give these to the application.${client_secret ? " The secret is not shown again." : ""}`;
}

/** @param {string} username Empty for everyone's. */
async function showTrail(username) {
  older = new URLSearchParams(username ? { username } : {});
  write("#audit h1", username ? `Audit trail of ${username}` : "Audit trail");
  fill("#events", []);
  await readEvents();
}

async function readEvents() {
  const query = older;
  /** @type {{events: AuditEvent[], next: string | null}} */
  const { events, next } = await request("GET", `events?${query}`);
  if (query !== older) return [];
  older.set("after", next ?? "");
  const lines = events.map(({ at, username, detail, actor, credentialId }) =>
    line(username || "The server", [detail, !!actor && `by ${actor}`, credentialId && `key ${credentialId}`], html("small", { class: "muted" }, moment(at))));
  for (const each of lines) each.tabIndex = -1;
  find("#events", HTMLElement).append(...lines);
  reveal("#more-events", next);
  return lines;
}
