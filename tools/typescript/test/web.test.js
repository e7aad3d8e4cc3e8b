import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { Eyrie, EyrieError } from "eyrie-trio/web";

const initialize = (transport) => new Eyrie({ transport }).call("initialize");

function giving(...chunks) {
  function start(controller) {
    for (const chunk of chunks) controller.enqueue(chunk);
    controller.close();
  }
  return () => ({ readable: new ReadableStream({ start }), writable: new WritableStream() });
}

test("a transport that fails says why", async () => {
  assert.throws(() => new Eyrie(), /Give a transport/);
  const offline = () => Promise.reject(new Error("Offline"));
  await assert.rejects(initialize(offline), { code: "daemon.crashed", message: /Offline/ });
  await assert.rejects(initialize(giving(new Uint8Array())), {
    code: "daemon.crashed",
    message: /closed it/,
  });
  await assert.rejects(initialize(giving("text")), { code: "frame.malformed", message: /Uint8Array/ });

  const refusal = new EyrieError("resource.conflict", "Log in first.");
  const eyrie = new Eyrie({ transport: () => Promise.reject(refusal) });
  await assert.rejects(eyrie.follow({ sessionId: "s" }).next(), refusal);
});

test("closing does not wait for a transport to open, and closes it when it does", async (t) => {
  let open;
  const eyrie = new Eyrie({ transport: () => new Promise((resolve) => (open = resolve)) });
  const refused = assert.rejects(eyrie.call("initialize"), /was closed/);
  await eyrie.close();
  await refused;

  const write = t.mock.fn();
  await new Promise((cancel) =>
    open({ readable: new ReadableStream({ cancel }), writable: new WritableStream({ write }) }),
  );
  assert.equal(write.mock.callCount(), 0);
});

test("no module imports itself through others, even for a type", () => {
  const source = new URL("../src/", import.meta.url);
  function visit(file, importers) {
    assert.ok(!importers.includes(file), [...importers, file].join(" imports "));
    const imports = readFileSync(new URL(file, source), "utf8").matchAll(/from "\.\/(.+)\.js"/g);
    for (const [, name] of imports) visit(`${name}.ts`, [...importers, file]);
  }
  for (const file of readdirSync(source)) visit(file, []);
});
