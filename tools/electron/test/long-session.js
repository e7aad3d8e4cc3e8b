// Measures the page on a long session that streams: `node test/long-session.js [ROWS]`, as for screenshot.js.

import { test } from "node:test";
import { sceneSession, turn } from "../../typescript/test/support.js";
import { openApp } from "./user.js";

const ROWS = Number(process.argv[2] ?? 5000);
const DELTAS_PER_SECOND = 50;
const SAMPLE_MS = 4000;

async function timed(work) {
  const start = performance.now();
  await work();
  return Math.round(performance.now() - start);
}

/** Runs in the page. */
async function watchFrames(duration) {
  const times = [performance.now()];
  while (times.at(-1) - times[0] < duration) times.push(await new Promise(requestAnimationFrame));
  const gaps = times.slice(1).map((time, index) => time - times[index]);
  return {
    framesPerSecond: Math.round((1000 * gaps.length) / duration),
    longestFrameMs: Math.round(Math.max(...gaps)),
  };
}

test(`${ROWS} rows`, async (t) => {
  const { page, otherClient, folder, scrollToStart } = await openApp(t);
  const sessionId = await sceneSession(otherClient, folder("work"), "Long");
  await turn(otherClient, sessionId, `rows ${ROWS}`);

  async function whileStreaming() {
    await otherClient.call("turn.start", { sessionId, text: `stream ${DELTAS_PER_SECOND}` });
    const frames = await page.evaluate(watchFrames, SAMPLE_MS);
    await page.locator("textarea").focus();
    const typing20Ms = await timed(() => page.keyboard.type("twenty typed letters"));
    await otherClient.call("turn.interrupt", { sessionId });
    return { ...frames, typing20Ms };
  }

  const openMs = await timed(async () => {
    await page.locator("nav button").click();
    await page.locator(".ending").waitFor();
  });
  console.log("As opened", { openMs, ...(await whileStreaming()) });
  await scrollToStart();
  await page.locator(".scroller").evaluate((scroller) => scroller.scrollTo({ top: 0 }));
  console.log("With every page loaded", await whileStreaming());
});
