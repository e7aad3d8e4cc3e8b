import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { basename, join, relative } from "node:path";
import { test } from "node:test";
import { openProcess } from "../dist/process.js";
import { playground, sceneSession } from "./support.js";

const never = () => new Promise(() => {});

function demo(t, options) {
  const { connect, folder, env } = playground(t);
  const eyrie = connect(options);
  const cwd = folder("work");
  const run = (text, more) => eyrie.run({ text, providerId: "demo", cwd, ...more });
  const lastStatus = async () => (await eyrie.call("session.list")).items[0].lastRunStatus;
  return { eyrie, connect, env, cwd, run, lastStatus };
}

async function all(iterator) {
  const items = [];
  for await (const item of iterator) items.push(item);
  return items;
}

test("run leaves a cwd under ~ for the daemon to expand", async (t) => {
  const { eyrie, cwd, run } = demo(t);
  const { sessionId } = await run("hello", { cwd: `~/${basename(cwd)}` });
  assert.equal((await eyrie.call("session.get", { sessionId })).cwd, cwd);
});

test("run denies and dismisses by default, and otherwise asks its callbacks", async (t) => {
  const { eyrie, cwd, run } = demo(t);
  execFileSync("git", ["init", "-q", cwd]);
  const denied = await run("write", { cwd: relative(".", cwd) });
  assert.deepEqual(
    [denied.status, denied.text, denied.files],
    ["completed", "Understood. I wrote nothing.", []],
  );
  assert.equal(existsSync(join(cwd, "eyrie-demo.txt")), false);
  const { sessionId } = denied;
  assert.match((await eyrie.run({ text: "ask", sessionId })).text, /no answer/);
  assert.match(
    (await eyrie.run({ text: "write", sessionId, sessionConfig: { mode: "plan" } })).text,
    /plan mode/,
  );

  const events = [];
  const allowed = await run("write and ask", {
    onApproval: () => "allow",
    onQuestion: async ({ questions: [{ id, options }] }) => ({ [id]: [options[1].id] }),
    onEvent: (event) => events.push(event),
  });
  assert.equal(allowed.text, "You chose **Owl**.");
  assert.deepEqual(
    allowed.files.map(({ path }) => path),
    [join(cwd, "eyrie-demo.txt")],
  );

  await eyrie.run({ text: "hello", sessionId: allowed.sessionId });
  const numbers = (events) => events.map(({ type, sessionSeq }) => [type, sessionSeq]);
  for (const named of [allowed.runId, await eyrie.call("run.get", { runId: allowed.runId })]) {
    assert.deepEqual(numbers(await all(eyrie.followRun(named))), numbers(events));
  }
  await assert.rejects(all(eyrie.followRun("none")), { code: "run.notFound" });
});

test("a callback that throws or answers wrongly, or an abort, interrupts the turn", async (t) => {
  const { run, lastStatus } = demo(t);
  const fault = new Error("The app's own fault");
  const controller = new AbortController();
  const cases = [
    ["write", { onApproval: () => JSON.parse("{") }, SyntaxError],
    ["write", { onApproval: () => "yes" }, { code: "validation.failed" }],
    ["write", { onApproval: () => {} }, { code: "validation.failed" }],
    ["ask", { onQuestion: () => Promise.reject(fault) }, fault],
    ["slow", { onEvent: () => Promise.reject(fault) }, fault],
    ["slow", { signal: controller.signal, onEvent: () => never(controller.abort(fault)) }, fault],
  ];
  for (const [text, options, expected] of cases) {
    await assert.rejects(run(text, options), expected);
    assert.equal(await lastStatus(), "interrupted");
  }
});

test("a callback that never answers holds up neither another answer, a crash nor a close", async (t) => {
  const { eyrie, run } = demo(t);
  const signals = [];
  const meanwhile = (act) => ({
    async onApproval(event, { signal }) {
      signals.push(signal);
      await act(event);
      return never();
    },
  });
  const deny = ({ sessionId, approvalId }) =>
    eyrie.call("approval.respond", { sessionId, approvalId, decision: "deny" });
  assert.equal((await run("write", meanwhile(deny))).status, "completed");

  const { pid } = await eyrie.call("initialize");
  const kill = () => process.kill(pid, "SIGKILL");
  const crashed = await run("write", meanwhile(kill));
  assert.deepEqual([crashed.status, crashed.error.code], ["failed", "daemon.crashed"]);

  const close = () => eyrie.close();
  await assert.rejects(run("write", meanwhile(close)), /was closed/);
  assert.deepEqual(
    signals.map(({ aborted }) => aborted),
    [true, true, true],
  );
});

test("an answer that is lost with its connection is sent again, and the app is asked once", async (t) => {
  let losesNext = false;
  function transport() {
    const { readable, writable } = openProcess("eyrie", ["serve", "--shared"], env);
    const writer = writable.getWriter();
    function write(bytes) {
      if (!losesNext) return writer.write(bytes);
      losesNext = false;
      throw new Error("The line dropped");
    }
    return { readable, writable: new WritableStream({ write, close: () => writer.close() }) };
  }
  const { env, run } = demo(t, { transport, shared: true });
  const onApproval = t.mock.fn(() => {
    losesNext = true;
    return "allow";
  });
  assert.match((await run("write", { onApproval })).text, /I created/);
  assert.deepEqual([onApproval.mock.callCount(), losesNext], [1, false]);
});

test("run leaves no session that got no turn, and a repeated key gives the first turn's result", async (t) => {
  const { eyrie, run } = demo(t);
  await assert.rejects(run(7), { code: "validation.failed" });
  await assert.rejects(run("hello", { modle: "m" }), { code: "validation.failed", message: /modle/ });
  await assert.rejects(run("hello", { sessionId: "s" }), { message: /either providerId/ });
  const { sessionId } = await run("hello", { ephemeral: true });
  await assert.rejects(eyrie.call("session.get", { sessionId }), { code: "session.notFound" });
  assert.deepEqual([await all(eyrie.each("session.list")), await all(eyrie.each("task.list"))], [[], []]);

  const options = { idempotencyKey: "k", onApproval: t.mock.fn(() => "allow") };
  const first = await run("write", options);
  assert.deepEqual(await run("write", options), first);
  await assert.rejects(run("another prompt", options), { code: "resource.conflict" });
  assert.equal(options.onApproval.mock.callCount(), 1);
  assert.equal((await eyrie.call("session.get", { sessionId: first.sessionId })).lastRunId, first.runId);
});

test("run answers each call of a tool once, and an agent's failure is a result", async (t) => {
  const { eyrie, cwd } = demo(t);
  const sessionId = await sceneSession(eyrie, cwd);
  const tool = { name: "bird", inputSchema: { type: "object" }, run: t.mock.fn(() => "owl") };
  const call = async (more) => (await eyrie.run({ text: 'call "bird", {}', sessionId, ...more })).text;
  assert.equal(await call({ tools: [tool] }), "Got: owl");
  assert.match(await call(), /^Failed: .*No program carries out/);
  await eyrie.serveTools(sessionId, [tool]);
  assert.equal(await call(), "Got: owl");
  assert.equal(await call({ tools: [{ ...tool, run: () => "wren" }] }), "Got: wren");
  assert.equal(tool.run.mock.callCount(), 2);

  const shapeless = await eyrie.run({ text: 'say "words"', sessionId, outputSchema: { type: "object" } });
  assert.deepEqual([shapeless.status, shapeless.error.code], ["failed", "provider.failed"]);
  const crashed = await eyrie.run({ text: "crash", sessionId });
  assert.deepEqual([crashed.status, crashed.error.code, crashed.text], ["failed", "provider.crashed", ""]);
});

test("each gives every item of a list, whatever the size of its pages", async (t) => {
  const { eyrie } = demo(t);
  for (const name of "abcde") await eyrie.call("project.create", { name });
  const { items } = await eyrie.call("project.list");
  assert.equal(items.length, 5);
  for (const limit of [1, 2, 5]) assert.deepEqual(await all(eyrie.each("project.list", { limit })), items);
});
