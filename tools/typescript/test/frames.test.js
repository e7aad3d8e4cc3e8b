import assert from "node:assert/strict";
import { test } from "node:test";
import { Eyrie } from "eyrie-trio";
import { Feed } from "../dist/feed.js";
import { decodeFrames, encodeFrame } from "../dist/frames.js";
import { LIMITS } from "../dist/protocol.js";

async function decoded(chunks) {
  const messages = [];
  for await (const [message] of decodeFrames(chunks)) messages.push(message);
  return messages;
}

test("frames are read however the stream is cut, and a torn last one is dropped", async () => {
  const messages = [{ id: 1 }, { text: "世界 🦅".repeat(30) }, {}];
  const bytes = Buffer.concat([...messages, { torn: true }].map(encodeFrame)).subarray(0, -1);
  for (let size = 1; size <= bytes.length; size++) {
    const chunks = [];
    for (let start = 0; start < bytes.length; start += size) chunks.push(bytes.subarray(start, start + size));
    assert.deepEqual(await decoded(chunks), messages);
  }
});

test("a first reply may be as large as an upload", async () => {
  const frame = encodeFrame({ data: new Uint8Array(LIMITS.uploadBytes) });
  assert.equal((await decoded([frame]))[0].data.length, LIMITS.uploadBytes);
});

test("an agent's __proto__ key is renamed, and neither stops the stream nor sets a prototype", async () => {
  const input = JSON.parse('{"__proto__": {"admin": true}, "sessionId": "s"}');
  assert.deepEqual(await decoded([encodeFrame({ input })]), [
    { input: { "[__proto__]": { admin: true }, sessionId: "s" } },
  ]);
});

test("a feed that nobody reads unsubscribes at its limit, and keeps what it has", async (t) => {
  const unsubscribe = t.mock.fn();
  const feed = new Feed(unsubscribe);
  feed.put("first", LIMITS.clientBufferBytes);
  assert.equal(feed.ending, undefined);
  feed.put("second", 1);

  const read = [];
  for await (const notification of feed) read.push(notification);
  assert.deepEqual([read, feed.ending, unsubscribe.mock.callCount()], [["first", "second"], "overflow", 1]);
});

test("a subscription that the daemon cannot serve throws, and is not tried for ever", async (t) => {
  const replies = Buffer.concat([
    encodeFrame({ id: 1, result: { subscriptionId: "s" } }),
    encodeFrame({ method: "subscription.ended", params: { subscriptionId: "s", reason: "failed" } }),
  ]);
  const daemon = `process.stdin.resume(); process.stdout.write(Buffer.from([${replies.join()}]))`;
  const eyrie = new Eyrie({ command: [process.execPath, "-e", daemon] });
  t.after(() => eyrie.close());
  const waitedTooLong = setTimeout(() => eyrie.close(), 20_000);
  t.after(() => clearTimeout(waitedTooLong));

  await assert.rejects(eyrie.follow({ sessionId: "s" }).next(), { code: "internal" });
});
