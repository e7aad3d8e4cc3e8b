// All that the page can do and hear. It cannot name a method, so it cannot add a provider or an MCP server:
// either would start a program of its choice. It can still prompt, approve and trust, as the user does.

import type { Diff, Mode, Page, Project, Provider, Rewound, Session, Snapshot } from "eyrie-trio";
import type { Worktree, WorktreeStatus } from "eyrie-trio";

export interface Actions {
  /** Asks for `board` updates, now and from now on. */
  watchBoard(): Promise<void>;
  /** Asks for updates of this session alone: `opened`, then each `page`, and `deleted` if it is. */
  watchSession(sessionId: string): Promise<void>;
  loadOlder(sessionId: string, beforeSeq: number): Promise<Page>;
  /** Gives a `data:` address. */
  loadImage(sessionId: string, uploadId: string): Promise<string>;
  loadDiffs(runId: string, path: string): Promise<Diff[]>;
  listProviders(): Promise<Provider[]>;
  /** The folder in which new sessions begin: the one last chosen, or else the latest session's. */
  lastFolder(): Promise<string | undefined>;
  /** Shows the system's dialog, and gives the folder in which new sessions now begin, if one was chosen. */
  chooseFolder(): Promise<string | undefined>;
  setTrusted(projectId: string, trusted: boolean): Promise<unknown>;
  createSession(providerId: string, mode: Mode, title: string, inWorktree: boolean): Promise<Session>;
  setMode(sessionId: string, mode: Mode): Promise<unknown>;
  /** Starts the agent while the user types. It never fails. */
  warm(sessionId: string): Promise<unknown>;
  /** Starts a turn, or queues the prompt behind the one that is open. */
  send(sessionId: string, text: string): Promise<unknown>;
  unqueue(sessionId: string, queuedId: string): Promise<unknown>;
  resumeQueue(sessionId: string): Promise<unknown>;
  stop(sessionId: string): Promise<unknown>;
  approve(sessionId: string, approvalId: string, optionId: string): Promise<unknown>;
  answer(sessionId: string, inputId: string, answers: Record<string, string[]>): Promise<unknown>;
  /** Says what taking back that run and all after it would do. It changes nothing. */
  planUndo(runId: string): Promise<UndoPlan>;
  /** Takes them back: all their files, or only `paths`. */
  undo(runId: string, paths?: string[]): Promise<unknown>;
  /** Gives the worktree in which the session works, if any, with the work that is not merged yet. */
  loadWorktree(sessionId: string): Promise<(Worktree & WorktreeStatus) | undefined>;
  loadWorktreeDiffs(worktreeId: string, path: string): Promise<Diff[]>;
  /** Commits what is uncommitted with that message, and merges the worktree into its base branch. */
  merge(worktreeId: string, message: string): Promise<unknown>;
}

export interface Board {
  sessions: Session[];
  projects: Project[];
}

export interface UndoPlan extends Rewound {
  /** How many turns the agent forgets. */
  turns: number;
  /** The paths that these runs changed and that have no earlier copy. */
  uncovered: string[];
  /** Someone else may have written some of `files`, so the user must choose among them. */
  isShared: boolean;
}

export type Update =
  | { type: "board"; board: Board }
  | { type: "opened"; sessionId: string; snapshot: Snapshot }
  | { type: "page"; sessionId: string; page: Page }
  | { type: "deleted"; sessionId: string }
  | { type: "problem"; message: string };

/** What the page finds as `window.desktop`. */
export interface Desktop extends Actions {
  /** Returns the function that stops listening. */
  onUpdate(listener: (update: Update) => void): () => void;
}

/** An error crosses as its message, because Electron would wrap a thrown one in words of its own. */
export type Reply = { result: unknown } | { error: string };
