import assert from "node:assert/strict";
import { test } from "node:test";

import { wayBack } from "../way-back.js";

const site = { returnOrigins: ["https://login.example.com", "https://app.example.com"] };
const read = (rest, keys = [], fragment = "") =>
  wayBack({ address: new URL(`https://login.example.com/${rest}`), fragment, site, keys, session: { key: "a" } });

test("the address may be encoded, bare or a path", () => {
  const there = "https://app.example.com/a%20b?c=1+2&d=%26";
  for (const written of [there, encodeURIComponent(there), there.replace("app.example.com", "APP.example.com:443")]) {
    assert.equal(read(`?return=${written}`).url.href, there);
  }
  assert.equal(read("?return=/notes").url.href, "https://login.example.com/notes");
  assert.equal(read("?return=https://app.example.com").url.href, "https://app.example.com/");
  assert.equal(read(""), null);
  assert.equal(read("?return="), null);
});

test("the fragment that the visitor arrived with comes along, unless the address has its own", () => {
  assert.equal(read("?return=/notes#register", [], "#top").url.hash, "#top");
  assert.equal(read("?return=%2Fnotes%23own", [], "#top").url.hash, "#own");
});

test("only a configured origin will do", () => {
  const others = [
    "https://other.example",
    "//other.example",
    "/\\other.example",
    "/\t/other.example",
    "https://app.example.com.other.example",
    "https://app.example.com@other.example",
    "https://user@app.example.com",
    "https://app.example.com:8443",
    "http://app.example.com",
    "blob:https://app.example.com/1",
    "javascript:alert(1)",
    "https://",
  ];
  for (const other of others) {
    for (const written of [other, encodeURIComponent(other)]) assert.equal(read(`?return=${written}`).url, null, written);
  }
});

test("a session is ready if its key meets the demand", () => {
  const ready = (query, postQuantum) => read(query, [{ id: "a", postQuantum }]).ready;
  assert.equal(read("?return=/").ready, false);
  assert.equal(ready("?return=/", false), true);
  assert.equal(ready("?post-quantum=1&return=/", false), false);
  assert.equal(ready("?post-quantum=1&return=/", true), true);
  assert.equal(ready("?return=/notes?a&post-quantum=1", false), true);
});
