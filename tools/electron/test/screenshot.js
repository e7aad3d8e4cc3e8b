// Takes docs/desktop.png: `node test/screenshot.js`, with `eyrie` on PATH and CHROMIUM set.

import { execSync } from "node:child_process";
import { join } from "node:path";
import { test } from "node:test";
import { openApp } from "./user.js";

test("screenshot", async (t) => {
  const look = { viewport: { width: 1120, height: 910 }, deviceScaleFactor: 1.5, colorScheme: "dark" };
  const { page, folder, button, begin, send, turnsEnded } = await openApp(t, look);
  const [site, app] = [folder("website"), folder("field-guide")];
  const identity = "-c user.name=Me -c user.email=me@example.invalid";
  execSync(`git init -q -b main && git ${identity} commit -q --allow-empty -m Start`, { cwd: app });

  await begin(site, "What can you do?");
  await turnsEnded(1);
  await begin(site, "Take a slow count");
  await begin(site, "Pick a bird, but ask first");
  await button("New session").click();
  await page.getByLabel("Worktree").check();
  await begin(app, "Write a note in this project");
  await button("Allow").click();
  await turnsEnded(1);
  await page.locator(".tool summary").first().click();
  await page.getByLabel("Changed files").locator("summary").click();
  await send("Name a bird for it, but ask first");
  await page.getByLabel("Owl").check();
  await send("Then show me around");
  await page.getByText("Queued").waitFor();
  await page.mouse.move(0, 0);
  await page.screenshot({ path: join(import.meta.dirname, "../../../docs/desktop.png") });
});
