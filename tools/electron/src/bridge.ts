// All that the page can do and hear. It cannot name a method, so it cannot add a provider or an MCP server:
// either would start a program of its choice. It can still prompt and approve, as the user does.

import type { Page, Provider, Session } from "eyrie-trio";

export interface Actions {
  /** Asks for `sessions` updates, now and from now on. */
  watchSessions(): Promise<void>;
  /** Asks for `page` updates of this session alone, from its beginning. */
  watchSession(sessionId: string): Promise<void>;
  listProviders(): Promise<Provider[]>;
  /** Shows the system's dialog, and gives the folder in which new sessions now begin, if one was chosen. */
  chooseFolder(): Promise<string | undefined>;
  createSession(providerId: string, mode: string, title: string): Promise<Session>;
  setMode(sessionId: string, mode: string): Promise<unknown>;
  send(sessionId: string, text: string): Promise<unknown>;
  stop(sessionId: string): Promise<unknown>;
  approve(sessionId: string, approvalId: string, optionId: string): Promise<unknown>;
  answer(sessionId: string, inputId: string, answers: Record<string, string[]>): Promise<unknown>;
}

export type Update =
  | { type: "sessions"; sessions: Session[] }
  | { type: "page"; sessionId: string; page: Page }
  | { type: "problem"; message: string };

/** What the page finds as `window.desktop`. */
export interface Desktop extends Actions {
  /** Returns the function that stops listening. */
  onUpdate(listener: (update: Update) => void): () => void;
}

/** An error crosses as its message, because Electron would wrap a thrown one in words of its own. */
export type Reply = { result: unknown } | { error: string };
