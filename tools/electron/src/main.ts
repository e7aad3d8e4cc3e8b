import { join } from "node:path";
import { app, BrowserWindow, dialog, ipcMain, shell } from "electron";
import { Eyrie } from "eyrie-trio";
import { createActions } from "./actions";
import type { Reply } from "./bridge";
import { explain } from "./wording";

// Shared, so that a turn goes on when the app quits, and a terminal or an editor can join it.
const eyrie = new Eyrie({ shared: true });

async function openWindow() {
  const window = new BrowserWindow({
    width: 1180,
    height: 800,
    minWidth: 760,
    minHeight: 480,
    autoHideMenuBar: true,
    webPreferences: { preload: join(__dirname, "preload.cjs"), contextIsolation: true, sandbox: true },
  });
  const page = window.webContents;

  // The window shows our page and no other. Web links open in the user's browser.
  page.on("will-navigate", (event) => event.preventDefault());
  page.setWindowOpenHandler(({ url }) => {
    if (/^https?:\/\//.test(url)) shell.openExternal(url);
    return { action: "deny" };
  });

  const actions = createActions(eyrie, {
    push(update) {
      if (!page.isDestroyed()) page.send("update", update);
    },
    async askForFolder() {
      const { filePaths } = await dialog.showOpenDialog(window, { properties: ["openDirectory"] });
      return filePaths[0];
    },
  });
  for (const [name, action] of Object.entries(actions)) {
    ipcMain.handle(name, async (_event, ...args): Promise<Reply> => {
      try {
        return { result: await action(...args) };
      } catch (error) {
        return { error: explain(error as Error) };
      }
    });
  }

  await window.loadFile(join(__dirname, "index.html"));
}

app.whenReady().then(openWindow);
app.on("window-all-closed", () => app.quit());
app.once("will-quit", async (event) => {
  event.preventDefault();
  await eyrie.close();
  app.exit();
});
