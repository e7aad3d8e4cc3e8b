import { chromium } from "playwright-core";
import { playground } from "../../typescript/test/support.js";
import { startApp } from "./stand-in.js";

const { env } = process; // Starting the app replaces it.

/** The app on a throwaway home, and what a user does with it. Only the demo agent is ever chosen. */
export async function openApp(t, pageOptions) {
  const browser = await chromium.launch({ executablePath: env.CHROMIUM, env, args: ["--disable-quic"] });
  const page = await browser.newPage(pageOptions);
  let app;
  t.after(async () => {
    await browser.close();
    await app?.quit();
  });
  const { env: appEnv, connect, folder } = playground(t);
  const otherClient = connect({ shared: true });
  app = await startApp(page, appEnv);

  const button = (name) => page.getByRole("button", { name, exact: true });

  async function send(text) {
    await page.getByLabel("Prompt").fill(text);
    await button("Send").click();
  }

  async function begin(cwd, text) {
    app.dialog.folder = cwd;
    await button("New session").click();
    await page.getByLabel("Agent").selectOption("demo");
    await button("Choose a folder").click();
    await send(text);
    await page.locator(".prompt").waitFor();
  }

  const turnsEnded = (count) =>
    page
      .locator(".ending, .notice.error")
      .nth(count - 1)
      .waitFor();
  return { page, app, otherClient, folder, button, send, begin, turnsEnded };
}
