// Runs the built main and preload scripts without Electron's binary. What they use of Electron is stood in
// for: the window is a page in Chromium, and IPC goes through Playwright. It isolates nothing.

import { EventEmitter } from "node:events";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

const DIST = join(import.meta.dirname, "../dist");

/** Starts the app in `page`, with `env` as its environment. The folder dialog answers `dialog.folder`. */
export async function startApp(page, env) {
  const handlers = new Map();
  const dialog = { showOpenDialog: async () => ({ filePaths: dialog.folder ? [dialog.folder] : [] }) };
  const externalUrls = [];
  const app = Object.assign(new EventEmitter(), { whenReady: async () => {} });
  const webContents = Object.assign(new EventEmitter(), {
    isDestroyed: () => page.isClosed(),
    setWindowOpenHandler: (handler) => (webContents.openWindow = handler),
    // As in Electron, a message to a page that is going away is lost.
    send: (...message) => page.evaluate((args) => window.ipcDeliver(...args), message).catch(() => {}),
  });

  class BrowserWindow {
    webContents = webContents;

    constructor({ webPreferences }) {
      this.preload = readFileSync(webPreferences.preload, "utf8");
    }

    async loadFile(path) {
      await page.exposeFunction("ipcInvoke", (name, ...args) => handlers.get(name)({}, ...args));
      await page.addInitScript(`((require) => {${this.preload}})(${rendererElectron})`);
      await page.goto(pathToFileURL(path).href);
    }
  }

  const electron = {
    app,
    BrowserWindow,
    dialog,
    ipcMain: { handle: (name, handler) => handlers.set(name, handler) },
    shell: { openExternal: (url) => externalUrls.push(url) },
  };
  const require = (name) => (name === "electron" ? electron : createRequire(import.meta.url)(name));
  process.env = { ...env };
  const main = join(DIST, "main.cjs");
  new Function("require", "__dirname", "__filename", readFileSync(main, "utf8"))(require, DIST, main);
  await page.waitForURL(/index\.html/);

  const quit = () => new Promise((exit) => Object.assign(app, { exit }).emit("will-quit", new Event("quit")));
  return { dialog, webContents, externalUrls, quit };
}

/** Runs in the page, as the preload script's `require`. */
function rendererElectron() {
  const listeners = new Map();
  window.ipcDeliver = (channel, message) => {
    for (const [listener, wanted] of listeners) if (wanted === channel) listener({}, message);
  };
  return {
    contextBridge: { exposeInMainWorld: (name, api) => (window[name] = api) },
    ipcRenderer: {
      invoke: (...args) => window.ipcInvoke(...args),
      on: (channel, listener) => listeners.set(listener, channel),
      off: (_channel, listener) => listeners.delete(listener),
    },
  };
}
