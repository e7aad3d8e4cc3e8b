import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { eventsThrough, playground, sceneSession, turn } from "./support.js";

const tool = (name, run) => ({ name, inputSchema: { type: "object" }, run });
const said = (events) => events.findLast(({ type }) => type === "message.completed").text;

async function open(t, options) {
  const { connect, folder } = playground(t);
  const eyrie = connect(options);
  return { eyrie, connect, sessionId: await sceneSession(eyrie, folder("work")) };
}

/** A tool that never returns. `begun` gives its signal. */
function endless(name) {
  let begin;
  const begun = new Promise((resolve) => (begin = resolve));
  return { begun, ...tool(name, (_input, { signal }) => new Promise(() => begin(signal))) };
}

test("the model gets what a function returns or throws", async (t) => {
  const { eyrie, sessionId } = await open(t);
  const cases = {
    text: [({ bird }) => bird, /^Got: owl$/],
    json: [async (input) => [input], /^Got: \[{"bird":"owl"}\]$/],
    nothing: [() => {}, /^Got: null$/],
    throws: [() => JSON.parse("{"), /^Failed: SyntaxError/],
    rejects: [() => Promise.reject({ status: 404 }), /^Failed: {"status":404}$/],
    unwritable: [() => 1n, /^Failed: TypeError/],
    huge: [() => "x".repeat(5_000_000), /^Failed: EyrieError/],
  };
  const tools = Object.entries(cases).map(([name, [run]]) => tool(name, run));
  await eyrie.serveTools(sessionId, tools);
  assert.equal((await eyrie.call("session.get", { sessionId })).tools[0].description, "text");
  for (const [name, [, expected]] of Object.entries(cases)) {
    assert.match(said(await turn(eyrie, sessionId, `call "${name}", {"bird": "owl"}`)), expected);
  }
});

test("closing aborts a function, and the app's next start answers the call", async (t) => {
  const { eyrie, connect, sessionId } = await open(t, { shared: true });
  const slow = endless("slow");
  await eyrie.serveTools(sessionId, [slow]);
  await eyrie.call("turn.start", { sessionId, text: 'call "slow"' });
  const signal = await slow.begun;
  await eyrie.close();
  assert.ok(signal.aborted);

  const restarted = connect({ shared: true });
  await restarted.serveTools(sessionId, [tool("slow", () => "at last")]);
  assert.equal(said(await eventsThrough(restarted, { sessionId }, "run.completed")), "Got: at last");
});

test("serving again runs no call twice, and an interrupt aborts the function", async (t) => {
  const { eyrie, sessionId } = await open(t);
  const [slow, next] = [endless("slow"), t.mock.fn(() => "new")];
  await eyrie.serveTools(sessionId, [slow]);
  await eyrie.call("turn.start", { sessionId, text: 'call "slow"' });
  const aborted = once(await slow.begun, "abort");
  await eyrie.serveTools(sessionId, [tool("slow", next)]);
  await eyrie.call("turn.interrupt", { sessionId });
  await aborted;

  assert.equal(said(await turn(eyrie, sessionId, 'call "slow"')), "Got: new");
  assert.equal(next.mock.callCount(), 1);
});

test("of two windows one runs a call, and the other takes over when that one closes", async (t) => {
  const { eyrie, connect, sessionId } = await open(t, { shared: true });
  const [slow, takeOver] = [endless("slow"), t.mock.fn((_input, call) => `${call.attempt} ${call.sessionId}`)];
  await eyrie.serveTools(sessionId, [slow]);
  await eyrie.call("turn.start", { sessionId, text: 'call "slow"' });
  await slow.begun;
  const other = connect({ shared: true });
  await other.serveTools(sessionId, [tool("slow", takeOver)]);
  for (const _ of [1, 2]) await other.call("session.get", { sessionId }); // Its claim has been refused by now.
  assert.equal(takeOver.mock.callCount(), 0);

  await eyrie.close();
  assert.equal(said(await eventsThrough(other, { sessionId }, "run.completed")), `Got: 2 ${sessionId}`);
});

test("run leaves a call to the client that serves it, and a withdrawn tool's call fails", async (t) => {
  const { eyrie, connect, sessionId } = await open(t, { shared: true });
  await eyrie.serveTools(sessionId, [tool("find", () => "owl")]);
  const window = connect({ shared: true });
  for (let turns = 0; turns < 5; turns++) {
    assert.equal((await window.run({ text: 'call "find"', sessionId })).text, "Got: owl");
  }

  await eyrie.serveTools(sessionId, []);
  const tools = [{ name: "find", description: "Finds.", inputSchema: { type: "object" } }];
  await window.call("session.update", { sessionId, tools }); // The agent still has it, as in an open turn.
  assert.match(said(await turn(eyrie, sessionId, 'call "find"')), /No program carries out/);
});
