import { after } from "node:test";
import { chromium } from "playwright-core";
import { playground, sceneSession } from "../../typescript/test/support.js";
import { startApp } from "./stand-in.js";

const { env } = process; // Starting the app replaces it.
const browser = await chromium.launch({ executablePath: env.CHROMIUM, env, args: ["--disable-quic"] });
after(() => browser.close());

/** The app on a throwaway home, and what a user does with it. No real agent is ever chosen. */
export async function openApp(t, pageOptions, changeEnv) {
  const page = await browser.newPage(pageOptions);
  let app;
  t.after(async () => {
    await page.close();
    await app?.quit();
  });
  const { env: appEnv, connect, folder } = playground(t);
  const otherClient = connect({ shared: true });
  app = await startApp(page, { ...appEnv, ...changeEnv });

  const button = (name) => page.getByRole("button", { name, exact: true });

  async function send(text) {
    await page.getByLabel("Prompt").fill(text);
    await button("Send").click();
  }

  async function prepare(cwd) {
    app.dialog.folder = cwd;
    await button("New session").click();
    await page.getByLabel("Agent").selectOption("demo");
    await page.locator(".composer button.chip").click();
    await page.getByTitle(cwd, { exact: true }).and(page.locator("button")).waitFor();
  }

  async function begin(cwd, text) {
    await prepare(cwd);
    await send(text);
    await page.locator(".prompt").waitFor();
  }

  /** Opens a session of the tests' own agent, after `setUp` has been given its id. */
  async function openScenes(setUp) {
    const sessionId = await sceneSession(otherClient, folder("work"), "Scenes");
    await setUp?.(sessionId);
    await page.locator("nav button").click();
    await page.getByRole("log").waitFor();
    return sessionId;
  }

  const turnsEnded = (count) =>
    page
      .locator(".ending, .notice.error")
      .nth(count - 1)
      .waitFor();

  async function scrollToStart() {
    const scroll = (scroller) => scroller.scrollTo({ top: -scroller.scrollHeight });
    do await page.locator(".scroller").evaluate(scroll);
    while (await page.locator(".older").count());
  }

  return { page, app, otherClient, folder, button, send, prepare, begin, openScenes, turnsEnded, scrollToStart };
}
