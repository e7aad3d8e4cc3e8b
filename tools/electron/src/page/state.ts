// What the page knows, all of it from the daemon. That is why a reload loses nothing.

import type { Session } from "eyrie-trio";
import { type Item, Timeline } from "eyrie-trio/fold";
import { useEffect, useState } from "preact/hooks";
import type { Desktop } from "../bridge";

export const { desktop } = window as unknown as { desktop: Desktop };

export function useSessions(): Session[] {
  const [sessions, setSessions] = useState<Session[]>([]);
  useEffect(() => {
    desktop.watchSessions();
    return desktop.onUpdate((update) => {
      if (update.type === "sessions") setSessions(update.sessions.sort((a, b) => b.updatedAt - a.updatedAt));
    });
  }, []);
  return sessions;
}

export function useTimeline(sessionId: string): Item[] {
  const [items, setItems] = useState<Item[]>([]);
  useEffect(() => {
    const timeline = new Timeline();
    desktop.watchSession(sessionId);
    return desktop.onUpdate((update) => {
      if (update.type !== "page" || update.sessionId !== sessionId) return;
      timeline.add(update.page.events);
      setItems(timeline.items);
    });
  }, [sessionId]);
  return items;
}

/** The open session's id is kept in the address, which outlives a reload. */
export function useOpenId(): [string, (id: string) => void] {
  const [id, setId] = useState(location.hash.slice(1));
  useEffect(() => history.replaceState(null, "", `#${id}`), [id]);
  return [id, setId];
}

/** The latest failure, of a watch or of any action, and the way to dismiss it. */
export function useProblem(): [string, () => void] {
  const [problem, setProblem] = useState("");
  useEffect(() => {
    window.onunhandledrejection = (event) => setProblem(event.reason.message);
    return desktop.onUpdate((update) => {
      if (update.type === "problem") setProblem(update.message);
    });
  }, []);
  return [problem, () => setProblem("")];
}
