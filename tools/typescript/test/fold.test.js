import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Timeline } from "eyrie-trio/fold";

const lines = readFileSync(new URL("fold-vectors.jsonl", import.meta.url), "utf8");
const vectors = lines.trim().split("\n").map(JSON.parse);

for (const { name, log, cases } of vectors) {
  test(`folds as Python does, in any order and with repeats: ${name}`, () => {
    for (const { add, items } of cases) {
      const events = add.map((seq) => log[seq - 1]);
      assert.deepEqual(new Timeline(events).items, items);

      const backwards = new Timeline();
      for (const event of events.toReversed()) {
        backwards.add([event, events.at(-1)]);
        backwards.items; // What is built on the way must not linger.
      }
      assert.deepEqual(backwards.items, items);
    }
  });
}

test("an item that did not change is the same object", () => {
  const { log } = vectors.find(({ name }) => name === "interleaved messages");
  const timeline = new Timeline(log.slice(0, 2));
  const before = timeline.items;
  timeline.add([log[2]]);
  assert.equal(timeline.items[0], before[0]);
  assert.notEqual(timeline.items[1], before[1]);
});
