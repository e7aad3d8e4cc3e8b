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

      const live = new Timeline();
      for (const [index, event] of events.entries()) {
        live.add([event]);
        assert.deepEqual(live.items, new Timeline(events.slice(0, index + 1)).items);
      }
      assert.deepEqual([live.last(0), live.last(2)], [[], items.slice(-2)]);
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

test("a delta reads no earlier event", () => {
  const [first] = vectors.find(({ name }) => name === "completed message").log;
  const delta = (seq) => ({ ...first, sessionSeq: seq, openedSeq: Math.min(seq, 50), text: "a" });
  const earlier = Array.from({ length: 98 }, (_, index) => Proxy.revocable(delta(index + 1), {}));
  const timeline = new Timeline([...earlier.map(({ proxy }) => proxy), delta(99)]);
  timeline.items;
  for (const { revoke } of earlier) revoke();
  timeline.add([delta(100)]);
  assert.equal(timeline.items.at(-1).text, "a".repeat(51));
});
