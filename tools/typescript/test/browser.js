// The documented page in Chromium, behind a WebSocket gateway on loopback. CHROMIUM names the browser.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { test } from "node:test";
import { build } from "esbuild";
import { chromium } from "playwright-core";
import { WebSocketServer } from "ws";
import { playground } from "./support.js";

/** Gives each socket an `eyrie serve --shared` of its own. The socket's address is the page's too. */
async function startGateway(t, env) {
  const server = createServer((_request, response) => response.end("<!doctype html>"));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const origin = `http://127.0.0.1:${server.address().port}`;
  const sockets = new WebSocketServer({ server, verifyClient: (client) => client.origin === origin });
  const gateway = { origin, connections: 0, drop: () => sockets.clients.forEach((each) => each.terminate()) };
  sockets.on("connection", (socket) => {
    gateway.connections++;
    const relay = spawn("eyrie", ["serve", "--shared"], { env, stdio: ["pipe", "pipe", "ignore"] });
    relay.stdin.on("error", () => {});
    relay.stdout.on("data", (bytes) => socket.send(bytes)).on("close", () => socket.close());
    socket.on("message", (bytes) => relay.stdin.write(bytes)).on("close", () => relay.stdin.end());
  });
  t.after(() => server.close());
  return gateway;
}

async function bundleDocumentedPage(origin) {
  const docs = readFileSync(new URL("../../../docs/desktop.md", import.meta.url), "utf8");
  const [, example] = /```js\n(import .* "eyrie-trio\/web";\n[^]*?)```/.exec(docs);
  const contents = `${example.replace("wss://example.com/eyrie", origin.replace("http", "ws"))}
    globalThis.eyrie = eyrie;`;
  const stdin = { contents, resolveDir: import.meta.dirname };
  return (await build({ stdin, bundle: true, platform: "browser", write: false })).outputFiles[0].text;
}

test("a page takes turns through a dropped socket and a killed daemon, with no gap", async (t) => {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ["--disable-quic"] });
  t.after(() => browser.close());
  const { env, connect, folder } = playground(t);
  const { pid } = await connect({ shared: true }).call("initialize");
  const gateway = await startGateway(t, env);
  const page = await browser.newPage();
  await page.goto(gateway.origin);
  await page.exposeFunction("dropSocket", gateway.drop);
  await page.exposeFunction("killDaemon", () => process.kill(pid, "SIGKILL"));
  await page.addScriptTag({ content: await bundleDocumentedPage(gateway.origin) });

  const { written, killed, numbers } = await page.evaluate(async (cwd) => {
    const numbers = [];
    const written = await eyrie.run({
      text: "write",
      providerId: "demo",
      cwd,
      onEvent: (event) => numbers.push(event.sessionSeq),
      onApproval: () => dropSocket().then(() => "allow"),
    });
    let killing;
    const killed = await eyrie.run({
      text: "slow",
      sessionId: written.sessionId,
      onEvent(event) {
        numbers.push(event.sessionSeq);
        if (event.type === "message.delta") killing ??= killDaemon();
      },
    });
    await eyrie.close();
    return { written, killed, numbers };
  }, folder("work"));

  assert.match(written.text, /I created `eyrie-demo.txt`/);
  assert.deepEqual([killed.status, killed.error.code], ["failed", "daemon.crashed"]);
  assert.match(killed.text, /Still counting/);
  assert.ok(gateway.connections >= 3);
  assert.deepEqual(
    numbers,
    numbers.map((_, index) => index + 1),
  );
});
