import assert from "node:assert/strict";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { openApp } from "./user.js";

const nested = (depth) => `deep\n\n${">".repeat(depth)} depth ${depth}`;

test("a turn shows its reasoning and diff, waits for approval, and is all there after a reload", async (t) => {
  const { page, folder, button, begin, turnsEnded } = await openApp(t);
  const cwd = folder("work");
  await begin(cwd, "Please write a note");
  await page.locator("nav").getByText("needs approval").waitFor();
  await page.reload();

  assert.match(await page.getByLabel("Approval").locator(".added").innerText(), /^\+The eyrie demo agent/);
  assert.match(await page.locator(".reasoning").innerText(), /create a small file/);
  assert.equal(existsSync(join(cwd, "eyrie-demo.txt")), false);
  await page.getByLabel("Approval").locator(".primary").click();
  await turnsEnded(1);
  assert.equal(existsSync(join(cwd, "eyrie-demo.txt")), true);

  const live = await page.getByRole("log").innerHTML();
  await page.reload();
  await turnsEnded(1);
  assert.equal(await page.getByRole("log").innerHTML(), live);

  await button("New session").click();
  await page.locator("nav").getByText("Please write a note").click();
  await page.getByText("It is safe to delete.").last().waitFor();
});

test("a question is answered, a mode is changed and a turn is stopped", async (t) => {
  const { page, folder, button, send, begin, turnsEnded } = await openApp(t);
  await begin(folder("work"), "ask");
  await page.getByLabel("Owl").check();
  await button("Answer").click();
  await page.getByText("You chose Owl.").waitFor();
  await turnsEnded(1);

  await page.getByLabel("Mode").selectOption("plan");
  await send("write");
  await page.getByText("In plan mode I change nothing.").waitFor();
  await turnsEnded(2);

  await send("slow");
  await page.getByText("Still counting").nth(1).waitFor();
  await button("Stop").click();
  await page.locator(".ending").getByText("Stopped").waitFor();
});

test("the page shows another client's session, and goes on after the daemon is killed", async (t) => {
  const { page, otherClient, folder, send, turnsEnded } = await openApp(t);
  const created = {
    providerId: "demo",
    cwd: folder("work"),
    title: "From a terminal",
    autoContinue: ["restart"],
  };
  const { id: sessionId } = await otherClient.call("session.create", created);
  await otherClient.call("turn.start", { sessionId, text: "slow" });
  await page.getByText("From a terminal").click();
  await page.getByText("Still counting").first().waitFor();

  process.kill((await otherClient.call("initialize")).pid, "SIGKILL");
  await page.locator(".notice.error").waitFor();
  await page.getByText("Sent automatically").waitFor();
  await turnsEnded(2);
  await send("hello");
  await turnsEnded(3);
  assert.match(await page.getByRole("log").innerText(), /I am the demo agent/);
});

test("the inbox has a waiting session that is older than the latest 100", async (t) => {
  const { page, otherClient, folder, button, begin } = await openApp(t);
  const cwd = folder("work");
  await begin(cwd, "ask");
  const inbox = page.getByLabel("Inbox");
  await inbox.getByText("has a question · work").waitFor();
  await button("New session").click();
  const create = () => otherClient.call("session.create", { providerId: "demo", cwd });
  for (let count = 0; count < 101; count++) await create();
  await page.reload();
  await inbox.getByRole("button").click();
  assert.equal(await page.getByLabel("Sessions").getByRole("button").count(), 100);
  await button("Skip").click();
  await inbox.waitFor({ state: "detached" });
});

test("a refused prompt is explained, and stays in the box", async (t) => {
  const { page, app, folder, send } = await openApp(t);
  app.dialog.folder = join(folder("work"), "gone");
  await page.getByLabel("Agent").selectOption("demo");
  await send("hello");
  assert.match(await page.getByRole("alert").innerText(), /gone/);
  assert.equal(await page.getByLabel("Prompt").inputValue(), "hello");
});

test("the last folder is remembered, also when the dialog is left", async (t) => {
  const { page, app, folder, button, send, begin } = await openApp(t);
  await begin(folder("last"), "hello");
  // A reload may come before anything has been drawn.
  assert.equal(await button("New session").evaluate((button) => (button.click(), location.hash)), "");
  await page.reload();
  app.dialog.folder = undefined;
  await button("last").click();
  await page.getByLabel("Agent").selectOption("demo");
  await send("hello again");

  assert.equal(await page.locator(".prompt").innerText(), "hello again");
  assert.equal(await page.locator("header span.chip").innerText(), "last");
});

test("the second half of a double click approves nothing", async (t) => {
  const { page, folder, button, begin } = await openApp(t);
  await begin(folder("work"), "write");
  await button("Allow").dispatchEvent("click", { detail: 2 });
  await button("Deny").click();
  await page.getByText("I wrote nothing.").waitFor();
});

test("Markdown that nests without end is shown, and the session goes on", async (t) => {
  const { page, folder, button, send, begin, turnsEnded } = await openApp(t);
  await begin(folder("work"), "hello");
  for (const [turn, depth] of [1000, 20_000].entries()) {
    await turnsEnded(turn + 1);
    await send("ask");
    // Not typed, because the box takes no line break.
    const box = page.getByLabel("Your own answer");
    await box.evaluate((input, text) => Object.assign(input, { type: "hidden", value: text }), nested(depth));
    await box.dispatchEvent("input");
    await button("Answer").click();
    await page.locator(".markdown").getByText(`depth ${depth}`).waitFor();
  }
  await turnsEnded(3);
});

test("an agent's markup stays text, and only web addresses become links", async (t) => {
  const { page, app, folder, button, begin, turnsEnded, send } = await openApp(t);
  const markup = '<img src=x onerror="window.ran=1"><script>window.ran=1<';
  const cwd = folder("<u>work");
  writeFileSync(join(cwd, markup), "");
  await begin(cwd, markup);
  await turnsEnded(1);
  assert.equal(await page.locator(".tool pre").textContent(), markup);

  // The demo agent repeats an answer in its own message.
  await send("ask");
  const links =
    "[script](javascript:window.ran=1) [file](file:///x) ![image](x.png) [web](https://example.invalid)";
  await page.getByLabel("Your own answer").fill(`${links} ${markup}/script>`);
  await button("Answer").click();
  await turnsEnded(2);

  const reply = await page.locator(".markdown").last().innerText();
  assert.ok(reply.includes(`script file ![image](x.png) web ${markup}/script>`), reply);
  assert.equal(await page.locator("body").locator("img, script, u").count(), 0);
  assert.deepEqual(await page.locator("a").evaluateAll((all) => all.map((a) => a.href)), [
    "https://example.invalid/",
  ]);
  assert.equal(await page.evaluate(() => window.ran), undefined);
  await assert.rejects(
    page.evaluate(() => (document.body.innerHTML = "<b>")),
    /TrustedHTML/,
  );

  for (const url of ["file:///x", "https://example.invalid/"]) {
    assert.deepEqual(app.webContents.openWindow({ url }), { action: "deny" });
  }
  assert.deepEqual(app.externalUrls, ["https://example.invalid/"]);
});
