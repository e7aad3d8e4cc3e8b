// What the page knows. All but the user's drafts is from the daemon, which is why a reload loses nothing.

import type { Event, Session } from "eyrie-trio";
import { type Item, Timeline } from "eyrie-trio/fold";
import { useEffect, useState } from "preact/hooks";
import type { Board, Desktop } from "../bridge";

const { onUpdate, ...actions } = (window as unknown as { desktop: Desktop }).desktop;
let onSuccess = (_action: string) => {};

/** The bridge. Its failures name their action, so that a problem can go once that action has succeeded. */
export const desktop = { onUpdate } as Desktop;
for (const [action, act] of Object.entries<(...args: never[]) => Promise<unknown>>(actions)) {
  async function attempt(...args: never[]) {
    const result = await act(...args).catch((error) => Promise.reject(Object.assign(error, { action })));
    onSuccess(action);
    return result;
  }
  Object.assign(desktop, { [action]: attempt });
}

export function useBoard(): Board {
  const [board, setBoard] = useState<Board>({ sessions: [], projects: [] });
  useEffect(() => {
    desktop.watchBoard();
    return desktop.onUpdate((update) => update.type === "board" && setBoard(update.board));
  }, []);
  return board;
}

export interface Log {
  items: Item[];
  /** The session as it was when opened. */
  session?: Session;
  deleted?: boolean;
  /** Absent once the beginning is loaded. */
  loadOlder?(): Promise<void>;
}

/** Opens at the session's end, so that a long one costs what a short one does. */
export function useLog(sessionId: string): Log {
  const [log, setLog] = useState<Log>({ items: [] });
  useEffect(() => {
    const timeline = new Timeline();
    function add(events: Event[], changes?: Partial<Log>) {
      timeline.add(events);
      setLog((log) => ({ ...log, ...changes, items: timeline.items }));
    }
    function pageThrough(seq: number) {
      if (seq === 0) return undefined;
      return async () => {
        const page = await desktop.loadOlder(sessionId, seq + 1);
        add(page.events, { loadOlder: pageThrough(page.afterSeq) });
      };
    }

    desktop.watchSession(sessionId);
    return desktop.onUpdate((update) => {
      if (!("sessionId" in update) || update.sessionId !== sessionId) return;
      if (update.type === "page") add(update.page.events);
      if (update.type === "deleted") add([], { deleted: true });
      if (update.type === "opened") {
        const { session, open, approvals, inputs, page } = update.snapshot;
        add([...open, ...approvals, ...inputs, ...page.events], {
          session,
          loadOlder: pageThrough(page.afterSeq),
        });
      }
    });
  }, [sessionId]);
  return log;
}

type Store = Pick<Storage, "getItem" | "setItem" | "removeItem">;

const secrets = new Map<string, string>();
/** For what must never reach the disk. It outlasts a switch of sessions, but not a reload. */
export const memory: Store = {
  getItem: (key) => secrets.get(key) ?? null,
  setItem: (key, value) => secrets.set(key, value),
  removeItem: (key) => secrets.delete(key),
};

/** State that outlives its component. Setting nothing forgets it. */
export function useDraft<Value>(store: Store, key: string): [Value | undefined, (value?: Value) => void] {
  const [draft, setDraft] = useState<Value | undefined>(
    () => JSON.parse(store.getItem(key) ?? "null") ?? undefined,
  );
  function keep(value?: Value) {
    setDraft(value);
    if (value) store.setItem(key, JSON.stringify(value));
    else store.removeItem(key);
  }
  return [draft, keep];
}

/** The open session's id is kept in the address, which outlives a reload. */
export function useOpenId(): [string, (id: string) => void] {
  const [id, setId] = useState(location.hash.slice(1));
  function open(id: string) {
    history.replaceState(null, "", `#${id}`); // At once: an effect would run only after the next paint.
    setId(id);
  }
  return [id, open];
}

interface Problem {
  message: string;
  action?: string;
  /** A watch has ended, so the page no longer hears of changes. */
  isDisconnected?: boolean;
}

/** The latest failure, of a watch or of any action, and the way to dismiss it. */
export function useProblem(): [Problem | undefined, () => void] {
  const [problem, setProblem] = useState<Problem>();
  useEffect(() => {
    window.onunhandledrejection = ({ reason: { message, action } }) => setProblem({ message, action });
    onSuccess = (action) => setProblem((problem) => (problem?.action === action ? undefined : problem));
    return desktop.onUpdate((update) => {
      if (update.type === "problem") setProblem({ message: update.message, isDisconnected: true });
    });
  }, []);
  return [problem, () => setProblem(undefined)];
}
