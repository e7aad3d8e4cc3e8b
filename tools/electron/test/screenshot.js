// Takes docs/desktop.png: `node test/screenshot.js`, with `eyrie` on PATH and CHROMIUM set.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { openApp } from "./user.js";

test("screenshot", async (t) => {
  const look = { viewport: { width: 1120, height: 860 }, deviceScaleFactor: 1.5, colorScheme: "dark" };
  const { page, folder, begin, send, turnsEnded } = await openApp(t, look);
  const [site, app] = [folder("website"), folder("field-guide")];
  for (const name of ["README.md", "birds.json", "index.ts"]) writeFileSync(join(app, name), "");

  await begin(site, "What can you do?");
  await turnsEnded(1);
  await begin(site, "Take a slow count");
  await begin(app, "Pick a bird, but ask first");
  await begin(app, "Show me around this project");
  await turnsEnded(1);
  await send("Now write a note in it");
  await page.getByLabel("Approval").waitFor();
  await page.locator(".tool summary").click();
  await page.mouse.move(0, 0);
  await page.screenshot({ path: join(import.meta.dirname, "../../../docs/desktop.png") });
});
