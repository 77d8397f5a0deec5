import assert from "node:assert/strict";
import { test } from "node:test";

import { cause, keyName, removalWarnings, verdict } from "../advice.js";
import { caption, deepSlots, trail } from "../picture.js";

const health = (changes) => ({ shallowLeaves: 4, deepLeaves: 16, hasBackup: true, shallow: 0, deep: 0, ...changes });
const PURE = health({ shallowLeaves: 8, deepLeaves: 128, hasBackup: false });
const signIn = (tier, leaf, more) => ({ at: 0, tier, leaf, skipped: 0, newEpoch: null, cloneWarning: false, ...more });
const key = (more) => ({ id: "a", label: "", health: health(), recent: [], refused: null, createdAt: 1, lastUsedAt: null, ...more });
const account = (...keys) => ({ keys, session: { key: keys.at(-1).id } });
const alone = (key) => verdict(key, account(key));
const states = (...args) => trail(...args).map(({ leaf, state }) => `${leaf} ${state}`);

test("each tier's trail tells its own signed leaves from the other spent ones", () => {
  const signIns = [signIn("shallow", 2), signIn("deep", 1), signIn("shallow", 0)];
  const now = health({ shallow: 3, deep: 2 });
  assert.deepEqual(states("shallow", now, signIns), ["0 signed", "1 spent", "2 latest"]);
  assert.deepEqual(states("deep", now, signIns), ["0 spent", "1 signed"]);
});

test("sign-ins of an earlier epoch are not drawn", () => {
  const signIns = [signIn("shallow", 1), signIn("backup", null, { newEpoch: "state_lost" }), signIn("shallow", 0)];
  assert.deepEqual(states("shallow", health({ shallow: 2 }), signIns), ["0 spent", "1 latest"]);
});

test("the deep window is a ring", () => {
  assert.deepEqual(deepSlots(health({ deepLeaves: 4 })), [0, 1, 2, 3]);
  assert.deepEqual(deepSlots(health({ deepLeaves: 4, deep: 6 })), [8, 9, 6, 7]);
});

test("a caption names every cell", () => {
  const cells = (state, ...leaves) => leaves.map((leaf) => ({ leaf, state }));
  assert.equal(
    caption([...cells("spent", 0, 1, 2, 4, 5), ...cells("signed", 3), ...cells("ready", 8, 9, 6, 7)]),
    "Leaf 3 signed earlier. Leaves 0 to 2, 4 and 5 are spent, with no sign-in listed. Leaves 6 to 9 are ready.",
  );
});

test("a sign of a clone outlasts later sign-ins, and a lost position does not", () => {
  const after = (newEpoch, cloneWarning) => key({ recent: [signIn("shallow", 0), signIn("backup", null, { newEpoch, cloneWarning })] });
  assert.equal(alone(after("verifier_ahead", true)).tone, "bad");
  assert.equal(alone(after("foreign_epoch", true)).tone, "warning");
  assert.deepEqual(alone(after("state_lost", false)), alone(key()));
  assert.equal(alone(key({ refused: "suspended" })).title, "Suspended.");
});

test("a renewal is no trouble", () => {
  const renewal = signIn("backup", null, { newEpoch: "state_lost", renewed: true });
  assert.deepEqual(alone(key({ recent: [renewal] })), alone(key()));
  assert.match(cause(renewal), /routine/);
});

test("a position that stood still is not blamed on a counter", () => {
  const { title, detail } = alone(key({ recent: [signIn("backup", null, { chosen: true, cloneWarning: true })] }));
  assert.equal(title, "Check its sign-ins.");
  assert.match(detail, /position did not go up. A very old tab/);
});

test("a pure suite states how many losses it survives", () => {
  assert.match(alone(key({ health: PURE })).detail, /survives 135 unfinished/);
});

test("a pure key is in doubt from when a newer one is added until it signs in", () => {
  const newer = key({ id: "b", createdAt: 10 });
  for (const [lastUsedAt, tone, warnings] of [[null, "warning", 2], [9, "warning", 2], [11, "good", 1]]) {
    const old = key({ health: PURE, lastUsedAt });
    assert.equal(verdict(old, account(old, newer)).tone, tone);
    assert.equal(removalWarnings(newer, account(old, newer)).length, warnings);
  }
});

test("only namesakes get their IDs", () => {
  const keys = [key({ id: "1234ff", label: "Blue" }), key({ id: "abcdff", label: "Blue" }), key({ health: null })];
  assert.deepEqual(keys.map((each) => keyName(each, keys)), ["Blue (1234)", "Blue (abcd)", "Passkey"]);
});
