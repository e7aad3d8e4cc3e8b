import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { EyrieError } from "eyrie-trio";
import { Timeline } from "eyrie-trio/fold";
import { isRunning, playground } from "./support.js";

async function demoSession(t, options) {
  const { connect, folder } = playground(t);
  const eyrie = connect(options);
  const { id: sessionId, cwd } = await eyrie.call("session.create", {
    providerId: "demo",
    cwd: folder("work"),
  });
  const { pid } = await eyrie.call("initialize");
  return { eyrie, sessionId, cwd, pid, connect };
}

/** Reads on to the next event of that type, and leaves the loop open. */
async function readThrough(events, type) {
  const read = [];
  while (read.at(-1)?.type !== type) read.push((await events.next()).value);
  return read;
}

function assertGapFree(events) {
  assert.deepEqual(
    events.map(({ sessionSeq }) => sessionSeq),
    events.map((_, index) => index + 1),
  );
}

test("a turn with an approval folds alike live and from history", async (t) => {
  const { eyrie, sessionId, cwd } = await demoSession(t);
  await eyrie.call("turn.start", { sessionId, text: "write" });
  const live = new Timeline();
  for await (const event of eyrie.follow({ sessionId, view: "full" })) {
    live.add([event]);
    if (event.type === "run.completed") break;
    if (event.type !== "approval.requested") continue;
    await eyrie.call("approval.respond", { sessionId, approvalId: event.approvalId, decision: "allow" });
  }

  assert.ok(existsSync(join(cwd, "eyrie-demo.txt")));
  assert.equal(live.items.at(-1).status, "completed");
  assert.deepEqual(new Timeline((await eyrie.call("events.list", { sessionId })).events).items, live.items);
});

for (const shared of [false, true]) {
  test(`following survives the death of a ${shared ? "shared daemon" : "sidecar"}, with no gap`, async (t) => {
    const { eyrie, sessionId, pid } = await demoSession(t, { shared });
    const events = eyrie.follow({ sessionId, view: "full", windowMs: 16 });
    await eyrie.call("turn.start", { sessionId, text: "slow" });
    const seen = await readThrough(events, "message.delta");

    process.kill(pid, "SIGKILL");
    seen.push(...(await readThrough(events, "run.completed")));
    assert.equal(seen.at(-1).error.code, "daemon.crashed");

    await eyrie.call("turn.start", { sessionId, text: "hello" });
    seen.push(...(await readThrough(events, "run.completed")));
    assert.equal(seen.at(-1).status, "completed");
    assertGapFree(seen);
  });
}

test("a request in flight when the daemon dies is rejected, and never sent again", async (t) => {
  const { eyrie, sessionId, pid } = await demoSession(t);
  process.kill(pid, "SIGSTOP");
  const request = eyrie.call("turn.start", { sessionId, text: "hello" });
  process.kill(pid, "SIGKILL");

  await assert.rejects(request, { code: "daemon.crashed", message: /SIGKILL/ });
  assert.equal((await eyrie.call("session.get", { sessionId })).lastSeq, 0);
});

test("a reader that falls behind by more than the buffer catches up, with every delta", async (t) => {
  const { eyrie, sessionId } = await demoSession(t);
  const [slow, quick] = [1, 2].map(() => eyrie.follow({ sessionId }));
  const first = slow.next();
  const { limits } = await eyrie.call("initialize");
  const text = "x".repeat(limits.clientBufferBytes);
  for (let turn = 0; turn < 2; turn++) {
    await eyrie.call("turn.start", { sessionId, text });
    await readThrough(quick, "run.completed");
  }

  const seen = [(await first).value, ...(await readThrough(slow, "run.completed"))];
  assertGapFree([...seen, ...(await readThrough(slow, "run.completed"))]);
});

test("closing a sidecar ends the loops, interrupts the run and waits for the process", async (t) => {
  const { eyrie, sessionId, pid, connect } = await demoSession(t);
  const { id: runId } = await eyrie.call("turn.start", { sessionId, text: "slow" });
  for await (const event of eyrie.follow({ sessionId })) {
    if (event.type === "message.delta") await eyrie.close();
  }

  assert.equal(isRunning(pid), false);
  await assert.rejects(eyrie.call("initialize"), /was closed/);
  assert.equal((await connect().call("run.get", { runId })).status, "interrupted");
});

test("a shared daemon's turn outlives its client", async (t) => {
  const { eyrie, sessionId, connect } = await demoSession(t, { shared: true });
  const { id: runId } = await eyrie.call("turn.start", { sessionId, text: "slow" });
  await eyrie.close();
  assert.equal((await connect({ shared: true }).call("run.get", { runId })).status, "running");
});

test("an abort ends a waiting loop, and a deleted session ends it with an error", async (t) => {
  const { eyrie, sessionId } = await demoSession(t);
  const controller = new AbortController();
  const aborted = eyrie.followPages({ sessionId }, { signal: controller.signal });
  const deleted = eyrie.followPages({ sessionId });
  await Promise.all([aborted.next(), deleted.next()]);

  const waiting = aborted.next();
  controller.abort();
  assert.equal((await waiting).done, true);

  await eyrie.call("session.delete", { sessionId });
  await assert.rejects(deleted.next(), { code: "session.notFound" });
});

test("changes say to list at first, and again after the daemon's death", async (t) => {
  const { eyrie, sessionId, pid } = await demoSession(t);
  const changes = eyrie.followChanges();
  assert.equal((await changes.next()).value, null);

  await eyrie.call("session.update", { sessionId, title: "Renamed" });
  assert.equal((await changes.next()).value.find(({ id }) => id === sessionId).value.title, "Renamed");

  process.kill(pid, "SIGKILL");
  assert.equal((await changes.next()).value, null);
});

test("a refusal has a code and costs no connection", async (t) => {
  const { eyrie, sessionId, pid, connect } = await demoSession(t);
  const { limits } = await eyrie.call("initialize");
  const tooLarge = { sessionId, data: new Uint8Array(limits.frameBytes), mimeType: "image/png" };

  await assert.rejects(eyrie.call("session.get", { sessionId: "none" }), EyrieError);
  await assert.rejects(eyrie.call("session.get"), {
    code: "validation.failed",
    data: { field: "sessionId" },
  });
  await assert.rejects(eyrie.call("session.get", { sessionId: Symbol() }), { code: "validation.failed" });
  await assert.rejects(eyrie.call("upload.create", tooLarge), { code: "frame.tooLarge" });
  await assert.rejects(connect().call("initialize"), { code: "home.busy" });
  assert.equal((await eyrie.call("initialize")).pid, pid);
});

test("any command may carry the protocol, and one that cannot says why", async (t) => {
  const { connect } = playground(t);
  const through = (script) => connect({ command: ["/bin/sh", "-c", script, "sh"] }).call("initialize");

  await assert.rejects(connect({ command: ["/no/such/eyrie"] }).call("initialize"), {
    code: "daemon.crashed",
    message: /no\/such\/eyrie could not be started.*ENOENT/,
  });
  await assert.rejects(through("echo No route >&2; exit 255"), { message: /status 255\. No route/ });
  await assert.rejects(through("echo Welcome; read line"), { code: "frame.malformed", message: /Welcome/ });
  assert.equal((await through('exec eyrie "$@"')).protocolVersion, 1);
});
