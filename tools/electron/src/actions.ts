// The bridge's actions in terms of the client. Nothing here knows of Electron.

import type { Eyrie, EyrieError, Mode, FilesChangedEvent, Rewound, Run, Session } from "eyrie-trio";
import type { Actions, Update } from "./bridge";
import { explain } from "./wording";

interface Shell {
  push(update: Update): void;
  askForFolder(): Promise<string | undefined>;
}

const SMOOTH_TEXT_MS = 32;
const PAGE_EVENTS = 200;

export function createActions(eyrie: Eyrie, shell: Shell): Actions {
  const watches = new Map<string, AbortController>();
  let cwd: string | undefined;

  /** Replaces the watch of that name, so a reload or a click on another session leaves none behind. */
  async function watch(name: string, loop: (signal: AbortSignal) => Promise<void>) {
    const controller = new AbortController();
    watches.get(name)?.abort();
    watches.set(name, controller);
    loop(controller.signal).catch((error) => shell.push({ type: "problem", message: explain(error) }));
  }

  async function followSessions(signal: AbortSignal) {
    const sessions = new Map<string, Session>();
    for await (const changes of eyrie.followChanges({}, { signal })) {
      if (changes === null) {
        // If the daemon dies now, another `null` follows.
        const listed = await eyrie.call("session.list").catch(ignoring("daemon.crashed"));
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
    try {
      const snapshot = await eyrie.call("session.snapshot", { sessionId, limit: PAGE_EVENTS });
      if (!signal.aborted) shell.push({ type: "opened", sessionId, snapshot });
      const params = { sessionId, afterSeq: snapshot.page.throughSeq, windowMs: SMOOTH_TEXT_MS };
      for await (const page of eyrie.followPages(params, { signal })) {
        shell.push({ type: "page", sessionId, page });
      }
    } catch (error) {
      if ((error as EyrieError).code !== "session.notFound") throw error;
      shell.push({ type: "deleted", sessionId });
    }
  }

  function rewind({ id, sessionId, kind }: Run, options: { paths?: string[]; dryRun?: boolean }) {
    const conversation = kind !== "control"; // Undoing an undo brings its files back, and costs no turn.
    return eyrie.call("session.rewind", { sessionId, beforeRunId: id, conversation, ...options });
  }

  /** What that run and the later ones changed, and how many of them are turns that the agent remembers. */
  async function historyFrom({ sessionId, afterSeq }: Run) {
    const changes: FilesChangedEvent[] = [];
    let turnSeqs: number[] = [];
    for (let lastSeq = Infinity; afterSeq < lastSeq; ) {
      const page = await eyrie.call("events.list", { sessionId, afterSeq });
      for (const event of page.events) {
        if (event.type === "files.changed") changes.push(event);
        if (event.type === "run.started" && event.kind === "turn") turnSeqs.push(event.seq);
        if (event.type === "session.rewound") turnSeqs = turnSeqs.filter((seq) => seq <= event.afterSeq);
      }
      ({ throughSeq: afterSeq, lastSeq } = page);
    }
    return { changes, turns: turnSeqs.length };
  }

  /** The plan if the user chose every file. Those of `paths` that cannot go back are in `kept`. */
  async function planFor(run: Run, paths: string[]): Promise<Rewound> {
    try {
      return await rewind(run, { paths: ["."], dryRun: true });
    } catch (error) {
      const { data } = error as EyrieError;
      if (data?.reason !== "laterWork") throw error;
      const blocked = data.paths as string[];
      const free = paths.filter((path) => !blocked.includes(path));
      const plan = await rewind(run, { paths: free, dryRun: true });
      const kept = blocked.map((path) => ({ path, reason: "Later work is in the way." }));
      return { ...plan, kept: [...kept, ...(plan.kept ?? [])] };
    }
  }

  // The first answer wins, be it this page's or another client's, and the log shows which it was.
  const answeredAlready = ignoring("resource.conflict");

  return {
    watchSessions: () => watch("sidebar", followSessions),
    watchSession: (sessionId) => watch("timeline", (signal) => followSession(sessionId, signal)),
    loadOlder: (sessionId, beforeSeq) =>
      eyrie.call("events.list", { sessionId, beforeSeq, limit: PAGE_EVENTS }),
    async loadImage(sessionId, uploadId) {
      const { mimeType, data = [] } = await eyrie.call("upload.get", { sessionId, uploadId });
      return `data:${mimeType};base64,${Buffer.from(data).toString("base64")}`;
    },
    loadDiffs: (runId, path) => eyrie.call("run.diff", { runId, path }),
    listProviders: async () => (await eyrie.call("provider.list")).items,
    async lastFolder() {
      const latest = cwd ?? (await eyrie.call("session.list", { limit: 1 })).items[0]?.cwd;
      return (cwd ??= latest);
    },
    async chooseFolder() {
      const chosen = await shell.askForFolder();
      cwd = chosen ?? cwd;
      return chosen;
    },
    isTrusted: async (projectId) => (await eyrie.call("project.get", { projectId })).trusted,
    setTrusted: (projectId, trusted) => eyrie.call("project.update", { projectId, trusted }),
    createSession: (providerId, mode, title) =>
      eyrie.call("session.create", { providerId, cwd, title, sessionConfig: { mode: mode as Mode } }),
    setMode: (sessionId, mode) =>
      eyrie.call("session.update", { sessionId, sessionConfig: { mode: mode as Mode } }),
    // The turn will say what is wrong with the agent, and an older daemon lacks the method.
    warm: (sessionId) => eyrie.call("session.warm", { sessionId }).catch(() => {}),
    async send(sessionId, text) {
      const starting = eyrie.call("turn.start", { sessionId, text, recover: true });
      return (
        (await starting.catch(ignoring("resource.conflict"))) ?? eyrie.call("queue.add", { sessionId, text })
      );
    },
    unqueue: (sessionId, queuedId) => eyrie.call("queue.remove", { sessionId, queuedId }),
    resumeQueue: (sessionId) => eyrie.call("queue.resume", { sessionId }),
    stop: (sessionId) => eyrie.call("turn.interrupt", { sessionId }),
    approve: (sessionId, approvalId, optionId) =>
      eyrie.call("approval.respond", { sessionId, approvalId, optionId }).catch(answeredAlready),
    answer: (sessionId, inputId, answers) =>
      eyrie.call("input.respond", { sessionId, inputId, answers }).catch(answeredAlready),
    async planUndo(runId) {
      const run = await eyrie.call("run.get", { runId });
      const { changes, turns } = await historyFrom(run);
      const whole = await rewind(run, { dryRun: true }).catch((error: EyrieError): undefined => {
        if (error.data?.reason !== "shared") throw error;
      });
      const paths = changes.flatMap(({ files }) => files.map(({ path }) => path));
      return {
        ...(whole ?? (await planFor(run, [...new Set(paths)]))),
        turns: run.kind === "control" ? 0 : turns,
        uncovered: [...new Set(changes.flatMap(({ uncovered = [] }) => uncovered))],
        isShared: !whole,
      };
    },
    undo: async (runId, paths) => rewind(await eyrie.call("run.get", { runId }), { paths }),
  };
}

function ignoring(code: EyrieError["code"]) {
  return (error: EyrieError): undefined => {
    if (error.code !== code) throw error;
  };
}
