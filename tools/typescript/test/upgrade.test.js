import assert from "node:assert/strict";
import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { playground } from "./support.js";

const OLDER = "0.1.9";

function installOlder(folder) {
  cpSync(join(import.meta.dirname, "../../../eyrie_trio"), join(folder, "eyrie_trio"), { recursive: true });
  writeFileSync(join(folder, "eyrie_trio/__init__.py"), `__version__ = "${OLDER}"\n`);
  return folder;
}

/** A request that meets the handover may fail. */
async function versionOf(eyrie) {
  return (await eyrie.call("initialize").catch(() => ({ version: OLDER }))).version;
}

test("a follower resumes by itself on the daemon that takes over from an older one", async (t) => {
  const { env, connect, folder } = playground(t);
  const older = connect({ shared: true, env: { ...env, PYTHONPATH: installOlder(folder("older")) } });
  const { id: sessionId } = await older.call("session.create", { providerId: "demo", cwd: folder("work") });
  await older.call("turn.start", { sessionId, text: "write" });

  const follower = connect({ shared: true });
  assert.equal((await follower.call("initialize")).version, OLDER);

  async function promptTheNextDaemon() {
    const other = connect({ shared: true });
    while ((await versionOf(other)) === OLDER) await sleep(50);
    await other.call("turn.start", { sessionId, text: "hello" });
  }

  const [numbers, endings] = [[], []];
  for await (const event of follower.follow({ sessionId, view: "full" })) {
    numbers.push(event.sessionSeq);
    if (event.type === "approval.requested") {
      await follower.call("approval.respond", { sessionId, approvalId: event.approvalId, decision: "allow" });
    }
    if (event.type !== "run.completed") continue;
    if (endings.push(event.status) === 2) break;
    await promptTheNextDaemon();
  }

  assert.deepEqual(endings, ["completed", "completed"]);
  assert.deepEqual(
    numbers,
    numbers.map((_, index) => index + 1),
  );
});
