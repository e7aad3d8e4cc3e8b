import assert from "node:assert/strict";
import { execFileSync, execSync } from "node:child_process";
import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { eventsThrough, turn } from "../../typescript/test/support.js";
import { openApp } from "./user.js";

const PIXEL =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

const SMALLEST = { viewport: { width: 760, height: 480 } };

const promptHasFocus = (page) => page.locator("textarea:focus").waitFor();

test("a long session opens at its end, loads the rest on scrolling, and holds still", async (t) => {
  const { page, otherClient, button, send, openScenes, scrollToStart } = await openApp(t);
  const sessionId = await openScenes((sessionId) => turn(otherClient, sessionId, "rows 600"));
  await page.getByText("echo row 600").waitFor();
  assert.ok((await page.locator(".tool").count()) < 100);

  // The daemon dies while it is being asked for a page.
  const { pid } = await otherClient.call("initialize");
  process.kill(pid, "SIGSTOP");
  await page.locator(".older").evaluate((marker) => {
    const invoke = window.ipcInvoke;
    marker.scrollIntoView();
    return new Promise((asked) => (window.ipcInvoke = (...args) => (asked(), invoke(...args))));
  });
  process.kill(pid, "SIGKILL");
  await page.getByRole("alert").waitFor();
  await scrollToStart();
  await page.getByRole("alert").waitFor({ state: "detached" });
  const commands = Array.from({ length: 300 }, (_, index) => `echo row ${2 * index + 2}`);
  assert.deepEqual(await page.locator(".tool summary span").allTextContents(), commands);

  const row = page.getByText("echo row 300", { exact: true });
  await row.click();
  const { y } = await row.boundingBox();
  await turn(otherClient, sessionId, 'say "one\\n\\ntwo\\n\\nthree"');
  await page.locator(".ending").nth(1).waitFor();
  assert.ok(Math.abs((await row.boundingBox()).y - y) < 2);

  await otherClient.call("turn.start", { sessionId, text: 'ask "Bash", {"command": "echo one\\nrm two"}' });
  await button("An approval is waiting").click();
  await button("An approval is waiting").waitFor({ state: "detached" });
  const box = await button("Allow").boundingBox();
  assert.ok(box.y > 0 && box.y < page.viewportSize().height);
  for (const part of ["h2", "pre"]) {
    assert.match(await page.getByLabel("Approval").locator(part).innerText(), /echo one\nrm two/);
  }
});

test("drafts outlast a switch and a reload, and the answer that shows is sent, once", async (t) => {
  const { page, folder, button, begin, turnsEnded } = await openApp(t);
  await begin(folder("work"), "ask");
  const [prompt, own] = [page.getByLabel("Prompt"), page.getByLabel("Your own answer")];
  await own.fill("  ");
  assert.ok(await button("Answer").isDisabled());
  await own.fill("hmm");
  await prompt.fill("half a thought");
  await button("New session").click();
  assert.equal(await prompt.inputValue(), "");
  await page.locator("nav button").click();
  await page.reload();
  assert.deepEqual([await own.inputValue(), await prompt.inputValue()], ["hmm", "half a thought"]);

  await page.getByLabel("Owl").check();
  assert.equal(await own.inputValue(), "");
  await button("Answer").dblclick();
  await page.getByText("You chose Owl.").waitFor();
  await turnsEnded(1);
  await promptHasFocus(page);
  assert.equal(await page.getByRole("alert").count(), 0);
});

test("Enter during a turn queues, and Stop pauses the queue", async (t) => {
  const { page, folder, button, begin, turnsEnded } = await openApp(t);
  await begin(folder("work"), "slow");
  const queue = page.getByLabel("Queue");
  for (const text of ["first", "second"]) {
    await page.locator("textarea:focus:not([readonly])").waitFor();
    await page.keyboard.type(`${text}\n`);
    await queue.getByText(text).waitFor();
  }
  await page.locator("textarea:focus:not([readonly])").fill("half a thought");
  await button("Remove").first().click();
  await queue.getByText("first").waitFor({ state: "detached" });
  await button("Stop").click();
  await button("Resume").click();
  await turnsEnded(2);
  assert.deepEqual(await page.locator(".prompt").allInnerTexts(), ["slow", "second"]);
  assert.equal(await queue.innerText(), "");
  assert.equal(await page.getByLabel("Prompt").inputValue(), "half a thought\n\nfirst");
});

test("a turn's changes are shown and undone, and a project is trusted", async (t) => {
  const { page, otherClient, folder, button, begin, turnsEnded } = await openApp(t);
  const cwd = folder("work");
  const note = join(cwd, "eyrie-demo.txt");
  execFileSync("git", ["init", "--quiet", cwd]);
  await begin(cwd, "write");
  await button("Allow").click();
  await turnsEnded(1);
  await page.getByLabel("Changed files").locator("summary").click();
  const written = await page.getByLabel("Changed files").locator(".added").innerText();

  writeFileSync(note, "Mine now.\n");
  await button("Undo").click();
  assert.match(
    await page.getByRole("alert").innerText(),
    /eyrie-demo\.txt\. Nothing was touched\.\s+Dismiss$/,
  );
  writeFileSync(note, `${written.slice(1)}\n`);
  await button("Undo").click();
  await page.getByRole("alert").waitFor({ state: "detached" });
  await button("Undo from here").click();
  await page.getByText("Turns were undone here").waitFor();
  await turnsEnded(1);
  assert.deepEqual([existsSync(note), await page.locator(".prompt").count()], [false, 0]);

  await button("Undo").click();
  await button("Undo from here").click();
  await turnsEnded(2);
  assert.ok(existsSync(note));

  await button("Not trusted").click();
  await button("Trust this project").click();
  await button("Trusted").waitFor();
  const [project] = (await otherClient.call("project.list")).items;
  assert.equal(project.trusted, true);
  await promptHasFocus(page);
  await otherClient.call("project.update", { projectId: project.id, trusted: false });
  await button("Not trusted").waitFor();
});

/** A session of the tests' own agent in a checkout that has `old.txt` and an ignored `.env`. */
async function openCheckout(t) {
  const app = await openApp(t);
  const sessionId = await app.openScenes();
  const { cwd } = await app.otherClient.call("session.get", { sessionId });
  execSync("git init -q; echo .env >.gitignore; echo key >.env; echo old >old.txt", { cwd });
  const listed = (name) => app.page.getByRole("group", { name }).locator("p, label").allInnerTexts();
  return { ...app, sessionId, cwd, listed };
}

test("an undo says what it deletes, restores and leaves, and that later turns go too", async (t) => {
  const { page, button, send, turnsEnded, cwd, listed } = await openCheckout(t);
  await send('shell "echo new >new.txt; echo edited >old.txt"');
  await turnsEnded(1);
  await send('shell "mv .env settings.txt; git init -q library; touch library/code.txt"');
  await turnsEnded(2);
  await page.getByText("No diff and no undo for").waitFor();
  await button("Undo").first().click();
  await page.getByText("This turn and the turn after it are undone").waitFor();
  assert.deepEqual(await listed("Will be deleted"), ["new.txt"]);
  assert.deepEqual(await listed("Will be restored"), ["old.txt"]);
  const left = (await listed("Will stay as they are")).join("\n");
  assert.match(left, /^settings\.txt\nIt was moved in/m);
  assert.match(left, /^library\nThere is no earlier/m);
  await button("Undo from here").click();
  await page.getByText("Turns were undone here").waitFor();
  assert.deepEqual(["new.txt", "settings.txt"].map((name) => existsSync(join(cwd, name))), [false, true]);
});

test("a turn that shared its checkout is undone for the files that the user chooses", async (t) => {
  const { page, otherClient, button, send, turnsEnded, cwd, listed } = await openCheckout(t);
  const { id: sessionId } = await otherClient.call("session.create", { providerId: "scenes", cwd });
  const command = "until [ -e mine.txt ]; do sleep 0.02; done; touch theirs.txt";
  await otherClient.call("turn.start", { sessionId, text: `shell "${command}"` });
  await eventsThrough(otherClient, { sessionId, afterSeq: 0 }, "tool.started");
  await send('shell "echo edited >old.txt; touch b mine.txt; until [ -e theirs.txt ]; do sleep 0.02; done"');
  await turnsEnded(1);
  writeFileSync(join(cwd, "b"), "Later work.\n");
  await button("Undo").click();
  await page.getByLabel("mine.txt").check();
  await page.getByLabel("old.txt").check();
  assert.deepEqual(await listed("Will be deleted"), ["mine.txt", "theirs.txt"]);
  assert.deepEqual(await listed("Will stay as they are"), ["b\nLater work is in the way."]);
  await button("Undo from here").click();
  await page.getByText("Turns were undone here").waitFor();
  assert.deepEqual(["mine.txt", "theirs.txt"].map((name) => existsSync(join(cwd, name))), [false, true]);
  assert.equal(readFileSync(join(cwd, "old.txt"), "utf8"), "old\n");
});

test("Enter steps through questions, calls wait for approval, and a login is explained", async (t) => {
  const { page, button, send, openScenes, turnsEnded } = await openApp(t);
  await openScenes();
  const questions = ["Bird?", "Tree?"].map((question) => ({ question, options: [{ label: "Any" }] }));
  await send(`ask "AskUserQuestion", ${JSON.stringify({ questions })}`);
  await page.getByLabel("Your own answer").first().click();
  await page.keyboard.type("Owl\n \n");
  await turnsEnded(1);
  assert.deepEqual(await page.locator(".answered b").allInnerTexts(), ["Owl", "Any"]);

  await send('batch "make", "make install"');
  const calls = (status) => page.locator(`.tool[data-status=${status}] summary span`).allInnerTexts();
  await button("Allow").waitFor();
  assert.deepEqual([await calls("running"), await calls("waiting")], [[], ["make install"]]);
  await button("Allow").click();
  await page.getByLabel("Approval").waitFor({ state: "detached" });
  assert.deepEqual([await calls("running"), await calls("waiting")], [["make"], ["make install"]]);
  await button("Stop").click();
  await turnsEnded(2);

  await send("loggedOut");
  assert.match(await page.locator(".notice.error").innerText(), /^Not logged in\nRun `claude auth login`/);
});

test("a session starts in a worktree, whose work is shown and merged", async (t) => {
  const { page, otherClient, folder, button, send, prepare, turnsEnded } = await openApp(t, SMALLEST);
  const cwd = folder("a-folder-whose-name-is-much-too-long-for-a-small-window");
  const git = (command) => execSync(`git ${command}`, { cwd, encoding: "utf8" });
  await page.getByLabel("Worktree").check();
  await prepare(cwd);
  await send("write");
  assert.match(await page.getByRole("alert").innerText(), /git/);
  assert.deepEqual((await otherClient.call("task.list")).items, []);
  const { x, width } = await button("Send").boundingBox();
  assert.ok(x + width < SMALLEST.viewport.width);

  git("init -q -b main && git config user.name Me && git config user.email me@example.invalid");
  git("commit -q --allow-empty -m Start");
  await send("write");
  await button("Allow").click();
  await turnsEnded(1);
  const [worktree, note] = [page.getByRole("region", { name: "Worktree" }), join(cwd, "eyrie-demo.txt")];
  await button("Show 1 file").click();
  await worktree.locator("summary").click();
  const written = await worktree.locator(".added").innerText();
  assert.equal(existsSync(note), false);

  writeFileSync(note, "Mine.\n");
  await button("Merge").click();
  await button("Merge now").click();
  assert.match(await page.getByRole("alert").innerText(), /eyrie-demo\.txt/);
  rmSync(note);
  await button("Merge").click();
  await button("Merge now").click();
  await page.getByText("Nothing to merge into main").waitFor();
  assert.equal(`+${readFileSync(note, "utf8")}`, `${written}\n`);
  assert.equal(git("log --format=%s"), "write\nStart\n");
  assert.equal((await otherClient.call("project.list")).items.length, 1);
});

test("entities and a tool's images are drawn", async (t) => {
  const { page, send, openScenes, turnsEnded } = await openApp(t);
  await openScenes();
  await send('say "R&amp;D &copy; &#38;lt; &lt;b&gt; `&amp;` [x](https://example.invalid/?a&amp;b)"');
  await turnsEnded(1);
  assert.equal(await page.locator(".markdown").innerText(), "R&D © &lt; <b> &amp; x");
  assert.equal(await page.locator("a").getAttribute("href"), "https://example.invalid/?a&b");

  await send(`picture "${PIXEL}"`);
  await page.locator("img[src]").evaluate((image) => image.decode());
});

test("a crashed agent, a missing one and a deleted session each say what to do", async (t) => {
  const { page, otherClient, button, send, openScenes } = await openApp(t);
  const sessionId = await openScenes();
  await send("crash");
  await page.getByText("Send a prompt to start the agent again").waitFor();

  const config = { executablePath: "no-such-agent" };
  await otherClient.call("provider.update", { providerId: "scenes", config });
  await send('say "hello"');
  await page.getByText("once it is installed").waitFor();
  assert.doesNotMatch(await page.getByRole("log").innerText(), /provider\.update|executablePath/);

  await page.getByLabel("Prompt").fill("not to be lost");
  await otherClient.call("session.delete", { sessionId });
  await page.getByText("deleted elsewhere").waitFor();
  assert.equal(await page.getByLabel("Prompt").inputValue(), "not to be lost");

  await button("New session").click();
  await page.getByLabel("Agent").selectOption("scenes");
  await page.getByLabel("Mode").selectOption("plan");
  await button("Try again").click();
  await page.getByText("once it is installed").waitFor();
  const picked = (label) => page.getByLabel(label).inputValue();
  assert.deepEqual([await picked("Agent"), await picked("Mode")], ["scenes", "plan"]);
});

test("a missing daemon says what to do, and is found once it is there", async (t) => {
  const { PATH } = process.env;
  const { page, button } = await openApp(t, {}, { PATH: "/nowhere" });
  assert.match(await page.getByRole("alert").innerText(), /Install eyrie-trio/);
  process.env.PATH = PATH;
  await button("Try again").click();
  await page.getByLabel("Agent").selectOption("demo");
});

test("the agent starts while a prompt is being typed", { timeout: 60_000 }, async (t) => {
  const { page, otherClient, openScenes } = await openApp(t);
  const sessionId = await openScenes((sessionId) => otherClient.call("session.close", { sessionId }));
  await page.getByLabel("Prompt").fill("half a thought");
  const read = () => otherClient.call("session.get", { sessionId });
  while ((await read()).status !== "idle") await page.waitForTimeout(50);
  assert.equal((await read()).lastSeq, 0);
});
