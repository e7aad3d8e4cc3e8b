import { mkdirSync, mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Eyrie } from "eyrie-trio";

/** A throwaway home and folders. `eyrie` must be on PATH. No daemon outlives the test. */
export function playground(t) {
  const root = realpathSync(mkdtempSync(join(tmpdir(), "eyrie-")));
  const env = { PATH: process.env.PATH, HOME: root, EYRIE_HOME: join(root, "home") };
  const clients = [];

  function connect(options) {
    clients.push({ eyrie: new Eyrie({ env, ...options }), shared: options?.shared });
    return clients.at(-1).eyrie;
  }

  t.after(async () => {
    await Promise.all(clients.map(({ eyrie }) => eyrie.close()));
    if (clients.some(({ shared }) => shared)) await stopDaemon(connect({ shared: true }));
    rmSync(root, { recursive: true, maxRetries: 5 });
  });
  return { env, connect, folder: (name) => mkdirSync(join(root, name)) ?? join(root, name) };
}

/** A session of the agent in `agent.js`, which becomes the provider `scenes`. */
export async function sceneSession(eyrie, cwd, title) {
  const config = { executablePath: process.execPath, args: [join(import.meta.dirname, "agent.js")] };
  await eyrie.call("provider.add", { providerId: "scenes", kind: "claude-code", name: "Scenes", config });
  return (await eyrie.call("session.create", { providerId: "scenes", cwd, title })).id;
}

/** Takes a turn to its end, and gives its events. */
export async function turn(eyrie, sessionId, text) {
  const { afterSeq } = await eyrie.call("turn.start", { sessionId, text });
  return eventsThrough(eyrie, { sessionId, afterSeq }, "run.completed");
}

export async function eventsThrough(eyrie, params, type) {
  const events = [];
  for await (const event of eyrie.follow(params)) {
    events.push(event);
    if (event.type === type) return events;
  }
}

async function stopDaemon(eyrie) {
  const { pid } = await eyrie.call("initialize");
  await eyrie.call("daemon.shutdown");
  await eyrie.close();
  // Bounded, because in a container with no init an orphan that has exited is never reaped.
  for (let tries = 0; tries < 150 && isRunning(pid); tries++) await sleep(20);
}

export function isRunning(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}
