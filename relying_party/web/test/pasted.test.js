import assert from "node:assert/strict";
import { test } from "node:test";

import { readPeople } from "../pasted.js";

const read = (text, accounts = []) => readPeople(text, accounts).map((p) => p.problem ?? [p.username, p.name, p.email, ...p.groups].join("|"));

test("every way to paste the same two people gives the same two", () => {
  for (const text of [
    "Zoë O'Neil <zoe@a.org>, Bo Li <bo@a.org>",
    'To: "Zoe\u0308 O\'Neil" <zoe@a.org>,\r\n\tBo\r\n Li <bo@a.org>;\r\n',
    "To: Zoë O'Neil <mailto:zoe@a.org>\nCc: 'Bo Li' <bo@a.org>",
    "Zoë\u00a0O'Neil\tzoe@a.org\r\n\t\r\nBo Li\t\u200bbo@a.org \t\r\n",
    "zoe@a.org,Zoë,O'Neil\nbo@a.org,Bo,Li",
    "zoe;Zoë O'Neil;zoe@a.org\rbo;Bo Li;bo@a.org",
    "Zoë O'Neil zoe@a.org\nBo Li (bo@a.org)",
    '\ufeff"Last name","First Name","Notes","E-mail Address"\n"O\'Neil","Zoë","a, ""b""\nc","zoe@a.org"\nLi,Bo,,bo@a.org\n',
    "Staff; all of them\n2027\n\nName,Mail\nZoë O'Neil,zoe@a.org\nBo Li,bo@a.org",
    "\tName\tEmail\n1\tZoë O'Neil\tzoe@a.org\n2\tBo Li\tbo@a.org",
  ]) {
    assert.deepEqual(read(text), ["zoe|Zoë O'Neil|zoe@a.org", "bo|Bo Li|bo@a.org"], text);
  }
});

test("names, addresses and groups may come alone", () => {
  for (const text of ["al, bo", "al\nbo\n", "al;bo;", "Username\nal\nbo"]) assert.deepEqual(read(text), ["al||", "bo||"], text);
  for (const text of ["al@a.org bo@a.org", "'al@a.org'; 'bo@a.org'", "Email\nal@a.org\nbo@a.org", '"al@a.org" <al@a.org>, bo@a.org']) {
    assert.deepEqual(read(text), ["al||al@a.org", "bo||bo@a.org"], text);
  }
  assert.deepEqual(read('Li, Bo <bo@a.org>; "Wu, Al" <al@a.org>'), ["bo|Li, Bo|bo@a.org", "al|Wu, Al|al@a.org"]);
  assert.deepEqual(read("Login\tGroups\nal\tgit, ops"), ["al|||git|ops"]);
  assert.deepEqual(read(" \n"), []);
});

test("nobody is guessed at, dropped or invited twice", () => {
  const accounts = [{ username: "Al", email: "al@a.org" }, { username: "cy", email: null }];
  const expected = ["Already has an account.", "al@b.org||al@b.org", "Is in the list twice.", "That user name is taken."];
  assert.deepEqual(read("AL@a.org, al@b.org, al@B.org, cy@a.org", accounts), expected);
  assert.deepEqual(read("Al Wu; Bo Li <bo@a.org>"), ["Needs one address.", "bo|Bo Li|bo@a.org"]);
  for (const text of ["Bo Li\tSales\tbo@a.org", "Bo Li\tbo@a.org\tboss@a.org"]) assert.match(read(text)[0], /headings/);
  for (const text of ["Bo Li", "bo@", "Al <al@a.org> Bo <bo@a.org>"]) assert.match(read(text).join(), /^Needs one address/, text);
});
