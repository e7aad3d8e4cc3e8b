import { contextBridge, ipcRenderer } from "electron";
import type { Actions, Desktop, Reply, Update } from "./bridge";

function action<Name extends keyof Actions>(name: Name): Actions[Name] {
  const invoke = async (...args: unknown[]) => {
    const reply: Reply = await ipcRenderer.invoke(name, ...args);
    if ("error" in reply) throw new Error(reply.error);
    return reply.result;
  };
  return invoke as Actions[Name];
}

contextBridge.exposeInMainWorld("desktop", {
  watchBoard: action("watchBoard"),
  watchSession: action("watchSession"),
  loadOlder: action("loadOlder"),
  loadImage: action("loadImage"),
  loadDiffs: action("loadDiffs"),
  listProviders: action("listProviders"),
  lastFolder: action("lastFolder"),
  chooseFolder: action("chooseFolder"),
  setTrusted: action("setTrusted"),
  createSession: action("createSession"),
  setMode: action("setMode"),
  warm: action("warm"),
  send: action("send"),
  unqueue: action("unqueue"),
  resumeQueue: action("resumeQueue"),
  stop: action("stop"),
  approve: action("approve"),
  answer: action("answer"),
  planUndo: action("planUndo"),
  undo: action("undo"),
  loadWorktree: action("loadWorktree"),
  loadWorktreeDiffs: action("loadWorktreeDiffs"),
  merge: action("merge"),
  onUpdate(listener) {
    // Electron's own event stays on this side: it would give the page `ipcRenderer`.
    const relay = (_event: unknown, update: Update) => listener(update);
    ipcRenderer.on("update", relay);
    return () => void ipcRenderer.off("update", relay);
  },
} satisfies Desktop);
