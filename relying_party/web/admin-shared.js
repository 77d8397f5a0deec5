/** What the admin page's views share: its requests, its way of acting, and its small parts. */

import { ask, withTouch } from "./dialogs.js";
import { find, html, write } from "./dom.js";
import { PqskError } from "./pqsk.js";
import { alarm, call, failure, isUnanswered, news, pqsk, update, WAITING } from "./state.js";

/** @import { Child } from "./dom.js" */
/** @import { Key } from "./pqsk.js" */

/**
 * @typedef {object} Account
 * @property {string} user_id
 * @property {string} username
 * @property {string | null} display_name
 * @property {string | null} email
 * @property {string[]} groups
 * @property {boolean} admin
 * @property {boolean} disabled
 * @property {Key[]} keys
 */

/** Who is at the page, and every account by its ID. */
export const team = { me: { user_id: "", username: "", post_quantum: true }, accounts: /** @type {Map<string, Account>} */ (new Map()) };

let isBusy = false;

/**
 * Calls a route under `api/admin`. If the sign-in has grown too old, the user renews it here, so nothing typed is lost.
 *
 * @type {typeof call}
 */
export async function request(method, route, body) {
  try {
    return await call(method, `admin/${route}`, body);
  } catch (error) {
    if (!(error instanceof PqskError && ["sign_in_again", "not_signed_in"].includes(error.code))) throw error;
    await agree("Confirm that it is you", "This page needs a recent sign-in, with a PIN or a fingerprint.", "Sign in");
    // Halfway through a list, a classical key would leave the remaining links weaker.
    await signInAgain(team.accounts.size > 0 && team.me.post_quantum);
    return call(method, `admin/${route}`, body);
  }
}

/** @param {boolean} postQuantum */
export async function signInAgain(postQuantum) {
  await withTouch((steps) => pqsk.signIn({ username: team.me.username, userVerification: "required", postQuantum, ...steps }));
  Object.assign(team.me, await call("GET", "admin/session"));
}

/** Asks before an action, and ends it if the user declines. @type {(title: string, text: string, verb: string) => Promise<void>} */
export async function agree(title, text, verb) {
  const fill = () => Object.entries({ "#question-title": title, "#question-text": text, "#agree": verb }).forEach((part) => write(...part));
  if (!(await ask("#question", fill))) throw new PqskError("aborted", "Cancelled.");
}

/**
 * Runs an action and reports the text that it gives, or its failure. A second press meanwhile does nothing.
 *
 * @param {() => Promise<string | void>} action
 */
export async function act(action) {
  if (isBusy) return;
  isBusy = true;
  update({ notice: null, progress: WAITING });
  const notice = await action().then((text) => (text ? news(text) : null), explain);
  isBusy = false;
  update({ notice, progress: null });
}

/** @param {unknown} error */
export function explain(error) {
  if (isUnanswered(error)) return alarm(`${failure(error).text} Reload the page to see whether anything changed.`);
  const isTooWeak = error instanceof PqskError && error.code === "post_quantum_required";
  return isTooWeak ? alarm("Only a post-quantum sign-in can do that.") : failure(error);
}

/** @type {(selector: string, action: (entered: FormData, form: HTMLFormElement) => Promise<string | void>) => void} */
export function onSubmit(selector, action) {
  const form = find(selector, HTMLFormElement);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act(() => action(new FormData(form), form));
  });
}

/** `subject` tells a screen reader which of several like buttons it is. @type {(text: string, subject: string, action: () => Promise<string | void>) => HTMLElement} */
export function button(text, subject, action) {
  const element = html("button", { type: "button", "aria-label": subject ? `${text}: ${subject}` : text }, text);
  element.addEventListener("click", () => act(action));
  return element;
}

/** A line of a list: a title, particulars below it, and badges or buttons beside. @type {(title: Child, notes: Child[], ...beside: Child[]) => HTMLElement} */
export function line(title, notes, ...beside) {
  const below = notes.filter(Boolean).flatMap((note) => [" · ", html("bdi", {}, note)]).slice(1);
  const text = html("div", {}, html("strong", {}, html("bdi", {}, title)), html("small", { class: "muted" }, ...below));
  return html("li", {}, text, html("div", { class: "row" }, ...beside));
}

/** Fills a list, and keeps the focus in its view if the focused part goes. @type {(selector: string, lines: HTMLElement[]) => void} */
export function fill(selector, lines) {
  const list = find(selector, HTMLElement);
  const hadFocus = list.contains(document.activeElement);
  list.replaceChildren(...lines);
  if (hadFocus) list.closest("section")?.querySelector("h1")?.focus();
}

/** @type {(subject: string, text: string) => HTMLElement} */
export const copyButton = (subject, text) => button("Copy", subject, () => copy(text));

/** @param {string} text */
export async function copy(text) {
  await navigator.clipboard.writeText(text).catch(() => {
    throw new PqskError("clipboard", "The browser refused to copy. Select the text, and copy it yourself.");
  });
  return "Copied.";
}

/** Issues an enrolment link. @type {(account: Account, days: number) => Promise<string>} */
export async function makeLink({ user_id }, days) {
  const { enrolment } = await request("POST", `accounts/${user_id}/enrolment`, { valid_for: days * 86_400 });
  return new URL(`./#enrol=${enrolment}`, location.href).href;
}

/** pqsk sends no mail, so this hands a link to the administrator's own program. @type {(account: Account, link: string) => HTMLElement} */
export function linkLine({ username, email }, link) {
  const site = find("#site-name", HTMLElement).textContent;
  const [to, subject, body] = [email ?? "", `Your key for ${site}`, `Open this link to add a key to your account, ${username}:\r\n${link}`].map(encodeURIComponent);
  const mail = html("a", { href: `mailto:${to?.replace("%40", "@")}?subject=${subject}&body=${body}`, "aria-label": `Write a mail: ${username}` }, "Write a mail");
  return line(username, [email, link], email && mail, copyButton(`link for ${username}`, link));
}
