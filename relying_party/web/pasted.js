/** Reads a list of people as it is pasted: a mail's To line, rows of a spreadsheet or a CSV file, or user names. */

/**
 * @typedef {object} Person
 * @property {string} username
 * @property {string} name
 * @property {string} email
 * @property {string[]} groups
 * @property {string | null} problem Why they are left out.
 */

const ADDRESS = /(?:mailto:)?(?<![^\s<>()[\],;:"@])([^\s<>()[\],;:"@]+@[^\s<>()[\],;:"@']+)/i;
/** The columns that are read, by their headings' letters. */
const HEADINGS = Object.entries({
  username: /^(user(name|id)?|login(name)?)$/,
  email: /^(work|primary)?e?mail(address)?$/,
  name: /^(full|display)?name$/,
  first: /^(first|given|fore)name$/,
  last: /^(last|family|sur)name$/,
  groups: /^groups?$/,
});

/** Text in the form in which it is compared. @type {(text: string) => string} */
export const fold = (text) => text.normalize("NFKC").toLowerCase().trim();
/** @type {(text: string) => string[]} */
export const groupList = (text) => text.split(/[,;|]/).map((group) => group.trim()).filter(Boolean);

/**
 * Someone without a user name gets the first part of their address, or all of it if that is another's.
 *
 * @param {string} pasted
 * @param {{username: string, email: string | null}[]} accounts Those that exist.
 * @returns {Person[]}
 */
export function readPeople(pasted, accounts) {
  const text = pasted.normalize("NFC").replace(/[\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]/g, "").replace(/\r\n?/g, "\n").replace(/[^\S\t\n]/g, " ");
  const people = fromMail(text) ?? fromTable(text);
  const addressOf = new Map(accounts.map(({ username, email }) => [fold(username), email]));
  const owners = new Map(accounts.map(({ email }) => [fold(email ?? ""), "Already has an account."]));
  for (const person of people) {
    const email = fold(person.email);
    const [local = ""] = email.split("@");
    // An account with that name and no address may well be theirs.
    person.username ||= addressOf.get(local) && !owners.has(email) ? email : local;
    person.problem ??= (email && owners.get(email)) || (addressOf.has(fold(person.username)) ? "That user name is taken." : null);
    if (person.problem) continue;
    addressOf.set(fold(person.username), person.email);
    owners.set(email, "Is in the list twice.");
  }
  return people;
}

/** @type {(known: Partial<Person>) => Person} */
const someone = (known) => ({ username: "", name: "", email: "", groups: [], problem: null, ...known });
/** @type {(text: string) => string} */
const unquote = (text) => text.replace(/^[\s,;]+|[\s,;]+$/g, "").replace(/^(["'“])(.*)["'”]$/s, "$2").replace(/\\(.)/g, "$1").replace(/\s+/g, " ");

/** @type {(text: string) => Person[] | null} */
function fromMail(text) {
  const list = text.replace(/^\s*(to|cc|bcc):/gim, ",").replace(/\n[ \t]+(?=\S)/g, " ");
  if (/\S *\t/.test(list)) return null;
  const bare = list.split(/[\s,;]+/).filter(Boolean);
  if (bare.every((word) => /^[^<>"]+@[^<>"]+$/.test(word))) return bare.map((word) => fromCells([unquote(word)]));
  if (!/<[^<>]+@[^<>]+>/.test(list)) return null;
  // Outlook leaves "Smith, Alice" unquoted, so a comma ends an entry only after an address.
  const entries = list.match(/(?:"(?:[^"\\\n]|\\.)*"|[^;\n@])*(?:@[^,;\n]*)?/g) ?? [];
  return entries.filter(unquote).map((entry) => {
    const [, name = "", email] = /^(.*?)<(?:mailto:)? *([^<>]*@[^<>]*?) *>\s*$/.exec(entry) ?? [];
    if (email && !ADDRESS.test(name.replace(/".*"/, "").replace(email, ""))) return someone({ email, name: unquote(name) === email ? "" : unquote(name) });
    return /^[^\s,]+@\S+$/.test(unquote(entry)) ? fromCells([unquote(entry)]) : someone({ username: unquote(entry), problem: "Needs one address." });
  });
}

/** @type {(cell: string) => string | undefined} */
const heading = (cell) => HEADINGS.find(([, pattern]) => pattern.test(fold(cell).replace(/[^a-z@]/g, "")))?.[0];

/** @param {string} whole */
function fromTable(whole) {
  // Whatever stands above the headings is a title.
  const lines = whole.split("\n");
  const start = lines.findIndex((line) => line.includes("@") || line.split(/[\t,;]/).filter(heading).length > 1);
  const text = lines.slice(lines[start]?.includes("@") === false ? start : 0).join("\n");
  const sample = text.replace(/"[^"]*"/g, "").split("\n").find((line) => /[\t,;]/.test(line) && line.trim());
  const delimiter = ["\t", ";", ","].find((sign) => sample?.includes(sign)) ?? "\t";
  /** @type {string[][]} */
  const all = [[]];
  for (const [, quoted, plain = "", end] of text.matchAll(new RegExp(` *(?:"((?:[^"]|"")*)" *|([^${delimiter}\n]*))(${delimiter}|\n|$)`, "g"))) {
    all.at(-1)?.push((quoted?.replaceAll('""', '"') ?? plain).trim());
    if (end === "\n") all.push([]);
  }
  const [top = [], ...rows] = all.filter((row) => row.some(Boolean));
  const columns = top.map(heading);
  if (columns.filter(Boolean).length > (rows.length ? 0 : 1) && !top.join().includes("@")) return rows.map((row) => fromColumns(row, columns));
  const isNames = rows.length === 0 && delimiter !== "\t" && !/[@ ]/.test(top.join());
  return (isNames ? top.filter(Boolean).map((name) => [name]) : [top, ...rows]).map((row) => fromCells(row.filter(Boolean)));
}

/** @type {(row: string[], columns: (string | undefined)[]) => Person} */
function fromColumns(row, columns) {
  const { username = "", email = "", name, first = "", last = "", groups = "" } = Object.fromEntries(columns.map((column, index) => [column, row[index]]));
  const person = someone({ username, email: email.replace(/^mailto:/i, ""), name: name || `${first} ${last}`.trim(), groups: groupList(groups) });
  if (row.slice(columns.length).some(Boolean)) return { ...person, problem: "Has more columns than the headings." };
  const isNamed = email || (username && !/[\s`]/.test(username));
  return isNamed ? person : { ...person, username: row.join(" "), problem: "Needs one address, or a user name without spaces." };
}

/** A row without headings, whose cells have to speak for themselves. @param {string[]} cells */
function fromCells(cells) {
  const [email = "", ...others] = cells.flatMap((cell) => Array.from(cell.matchAll(new RegExp(ADDRESS, "gi")), (found) => found[1] ?? ""));
  const rest = cells.map((cell) => cell.replace(ADDRESS, "").replace(/<>|\(\)|\[\]/, "").trim()).filter(Boolean);
  const [one = "", two = ""] = rest;
  const [isLogin, isWord] = [/^[\p{Ll}\d._-]+$/u, /^\p{Lu}\S*$/u];
  if (!email && rest.length === 1) return someone({ username: one, problem: /[\s@`]/.test(one) ? "Needs one address, or a user name without spaces." : null });
  if (email && others.length === 0 && rest.length < 2) return someone(isLogin.test(one) ? { email, username: one } : { email, name: one });
  if (email && others.length === 0 && rest.length === 2) {
    if (isLogin.test(one) && two.includes(" ")) return someone({ email, username: one, name: two });
    if (isWord.test(one) && isWord.test(two)) return someone({ email, name: `${one} ${two}` });
  }
  return someone({ username: cells.join(" "), problem: "Add a first row of headings, such as User name, Name, E-mail and Groups." });
}
