// The bridge's actions in terms of the client. Nothing here knows of Electron.

import type { Eyrie, Session } from "eyrie-trio";
import type { Actions, Update } from "./bridge";

interface Shell {
  push(update: Update): void;
  askForFolder(): Promise<string | undefined>;
}

const SMOOTH_TEXT_MS = 32;

export function createActions(eyrie: Eyrie, shell: Shell): Actions {
  const watches = new Map<string, AbortController>();
  let cwd: string | undefined;

  /** Replaces the watch of that name, so a reload or a click on another session leaves none behind. */
  async function watch(name: string, loop: (signal: AbortSignal) => Promise<void>) {
    const controller = new AbortController();
    watches.get(name)?.abort();
    watches.set(name, controller);
    loop(controller.signal).catch((error) => shell.push({ type: "problem", message: error.message }));
  }

  async function followSessions(signal: AbortSignal) {
    const sessions = new Map<string, Session>();
    for await (const changes of eyrie.followChanges({}, { signal })) {
      if (changes === null) {
        // If the daemon dies now, another `null` follows.
        const listed = await eyrie.call("session.list").catch((error) => {
          if (error.code !== "daemon.crashed") throw error;
        });
        sessions.clear();
        for (const session of listed?.items ?? []) sessions.set(session.id, session);
      }
      for (const { entity, id, revision, value } of changes ?? []) {
        if (entity !== "session" || revision < (sessions.get(id)?.revision ?? 0)) continue;
        if (value && !value.archivedAt) sessions.set(id, value);
        else sessions.delete(id);
      }
      shell.push({ type: "sessions", sessions: [...sessions.values()] });
    }
  }

  async function followSession(sessionId: string, signal: AbortSignal) {
    for await (const page of eyrie.followPages({ sessionId, windowMs: SMOOTH_TEXT_MS }, { signal })) {
      shell.push({ type: "page", sessionId, page });
    }
  }

  return {
    watchSessions: () => watch("sidebar", followSessions),
    watchSession: (sessionId) => watch("timeline", (signal) => followSession(sessionId, signal)),
    listProviders: async () => (await eyrie.call("provider.list")).items,
    async chooseFolder() {
      const chosen = await shell.askForFolder();
      cwd = chosen ?? cwd;
      return chosen;
    },
    createSession: (providerId, mode, title) =>
      eyrie.call("session.create", { providerId, cwd, title, sessionConfig: { mode } }),
    setMode: (sessionId, mode) => eyrie.call("session.update", { sessionId, sessionConfig: { mode } }),
    send: (sessionId, text) => eyrie.call("turn.start", { sessionId, text, recover: true }),
    stop: (sessionId) => eyrie.call("turn.interrupt", { sessionId }),
    approve: (sessionId, approvalId, optionId) =>
      eyrie.call("approval.respond", { sessionId, approvalId, optionId }),
    answer: (sessionId, inputId, answers) => eyrie.call("input.respond", { sessionId, inputId, answers }),
  };
}
