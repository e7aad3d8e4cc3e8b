// The bridge's actions in terms of the client. Nothing here knows of Electron.

import { sep } from "node:path";
import type { Eyrie, EyrieError, FilesChangedEvent, Project, Rewound, Run, Session } from "eyrie-trio";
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

  /** Lists every project, the latest sessions, and each older session that waits for the user. */
  async function listBoard() {
    const projects = await collect(eyrie.each("project.list", { includeArchived: true }));
    const sessions = byId((await eyrie.call("session.list")).items);
    for await (const { sessionId } of eyrie.each("request.list")) {
      if (sessions.has(sessionId)) continue;
      const session = await eyrie.call("session.get", { sessionId }).catch(ignoring("session.notFound"));
      if (session) sessions.set(sessionId, session);
    }
    return { sessions, projects: byId(projects) };
  }

  async function followBoard(signal: AbortSignal) {
    let board = { sessions: byId<Session>([]), projects: byId<Project>([]) };
    for await (const changes of eyrie.followChanges({}, { signal })) {
      // If the daemon dies during the listing, another `null` follows.
      if (changes === null) board = (await listBoard().catch(ignoring("daemon.crashed"))) ?? board;
      for (const change of changes ?? []) {
        if (change.entity === "session") keepLatest(board.sessions, change);
        if (change.entity === "project") keepLatest(board.projects, change);
      }
      const sessions = [...board.sessions.values()].filter(({ archivedAt }) => !archivedAt);
      sessions.sort((a, b) => b.updatedAt - a.updatedAt);
      shell.push({ type: "board", board: { sessions, projects: [...board.projects.values()] } });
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

  /** A session made in the folder has that folder's project and trust, and it keeps both when it moves. */
  async function moveToWorktree({ id: sessionId, taskId, projectId, cwd }: Session) {
    try {
      const { id: repoId } = await eyrie.call("repo.create", { path: cwd });
      await eyrie.call("project.addRepo", { projectId, repoId });
      const { path } = await eyrie.call("worktree.create", { taskId, repoId });
      await eyrie.call("task.unbind", { taskId, workingDir: cwd });
      return await eyrie.call("session.update", { sessionId, cwd: path });
    } catch (error) {
      await eyrie.call("task.delete", { taskId }); // The task holds only this session, which has no turn.
      throw error;
    }
  }

  async function worktreeOf({ taskId, cwd }: Session) {
    for await (const worktree of eyrie.each("worktree.list", { taskId })) {
      if (`${cwd}${sep}`.startsWith(`${worktree.path}${sep}`)) return worktree;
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
    watchBoard: () => watch("board", followBoard),
    watchSession: (sessionId) => watch("timeline", (signal) => followSession(sessionId, signal)),
    loadOlder: (sessionId, beforeSeq) =>
      eyrie.call("events.list", { sessionId, beforeSeq, limit: PAGE_EVENTS }),
    async loadImage(sessionId, uploadId) {
      const { mimeType, data = [] } = await eyrie.call("upload.get", { sessionId, uploadId });
      return `data:${mimeType};base64,${Buffer.from(data).toString("base64")}`;
    },
    loadDiffs: (runId, path) => eyrie.call("run.diff", { runId, path }),
    listProviders: () => collect(eyrie.each("provider.list")),
    async lastFolder() {
      if (cwd) return cwd;
      const [latest] = (await eyrie.call("session.list", { limit: 1 })).items;
      const worktree = latest && (await worktreeOf(latest));
      const repo = worktree && (await eyrie.call("repo.get", { repoId: worktree.repoId }));
      return (cwd ??= repo?.path ?? latest?.cwd);
    },
    async chooseFolder() {
      const chosen = await shell.askForFolder();
      cwd = chosen ?? cwd;
      return chosen;
    },
    setTrusted: (projectId, trusted) => eyrie.call("project.update", { projectId, trusted }),
    async createSession(providerId, mode, title, inWorktree) {
      const session = await eyrie.call("session.create", { providerId, cwd, title, sessionConfig: { mode } });
      return inWorktree ? moveToWorktree(session) : session;
    },
    setMode: (sessionId, mode) => eyrie.call("session.update", { sessionId, sessionConfig: { mode } }),
    // If the agent cannot start, the turn will say why.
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
    async loadWorktree(sessionId) {
      const worktree = await worktreeOf(await eyrie.call("session.get", { sessionId }));
      if (!worktree) return undefined;
      return { ...worktree, ...(await eyrie.call("worktree.status", { worktreeId: worktree.id })) };
    },
    loadWorktreeDiffs: (worktreeId, path) => eyrie.call("worktree.diff", { worktreeId, path }),
    async merge(worktreeId, message) {
      const { uncommitted } = await eyrie.call("worktree.status", { worktreeId });
      if (uncommitted > 0) await eyrie.call("worktree.commit", { worktreeId, message });
      return eyrie.call("worktree.merge", { worktreeId });
    },
  };
}

async function collect<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

function byId<Entity extends { id: string }>(entities: Entity[]) {
  return new Map(entities.map((entity) => [entity.id, entity]));
}

/** Applies a change, unless the list already gave a later revision. */
function keepLatest<Entity extends { revision: number }>(
  known: Map<string, Entity>,
  { id, revision, value }: { id: string; revision: number; value?: Entity },
) {
  if (revision < (known.get(id)?.revision ?? 0)) return;
  if (value) known.set(id, value);
  else known.delete(id);
}

function ignoring(code: EyrieError["code"]) {
  return (error: EyrieError): undefined => {
    if (error.code !== code) throw error;
  };
}
