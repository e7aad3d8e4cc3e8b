// Carrying out a session's client tools.

import { format } from "node:util";
import type { Eyrie } from "./client.js";
import type { EyrieError } from "./errors.js";
import type * as wire from "./protocol.js";

export interface Tool {
  name: string;
  /** Tells the model when to call it. By default its name. */
  description?: string;
  /** The JSON Schema of an object. It guides the model: `run` must still check what it is given. */
  inputSchema: Record<string, unknown>;
  /**
   * What it returns goes to the model, as JSON unless it is a string, and so does what it throws, as an error.
   * `signal` aborts when the call is cancelled or answered elsewhere, or the client closes.
   */
  run(input: any, call: { signal: AbortSignal }): unknown;
}

export function declaration({ name, description, inputSchema }: Tool): wire.ClientTool {
  return { name, description: description || name, inputSchema };
}

/** Follows one session, and runs each call once, as soon as it has a tool of that name. */
export class ToolServer {
  readonly ended: Promise<void>;
  #tools: readonly Tool[] = [];
  #waiting = new Map<string, wire.ClientToolRequestedEvent>();
  #running = new Map<string, AbortController>();

  constructor(
    private readonly eyrie: Eyrie,
    snapshot: wire.Snapshot,
  ) {
    this.#hear(snapshot.clientTools);
    this.ended = this.#follow(snapshot.session.id, snapshot.page.throughSeq);
  }

  serve(tools: readonly Tool[]): void {
    this.#tools = tools;
    this.#startWaiting();
  }

  async #follow(sessionId: string, afterSeq: number): Promise<void> {
    try {
      for await (const page of this.eyrie.followPages({ sessionId, afterSeq })) {
        this.#hear(page.events);
        if (page.throughSeq === page.lastSeq) this.#startWaiting(); // Until then, a call may be long over.
      }
    } catch (error) {
      const { code, message } = error as EyrieError;
      if (code !== "session.notFound") {
        process.emitWarning(`The tools of session ${sessionId} are no longer served: ${message}`);
      }
    }
    for (const controller of this.#running.values()) controller.abort();
  }

  #hear(events: wire.Event[]): void {
    for (const event of events) {
      if (event.type === "clientTool.requested") this.#waiting.set(event.callId, event);
      if (event.type !== "clientTool.resolved") continue;
      this.#waiting.delete(event.callId);
      this.#running.get(event.callId)?.abort();
    }
  }

  #startWaiting(): void {
    for (const call of this.#waiting.values()) {
      const tool = this.#tools.find(({ name }) => name === call.name);
      if (!tool) continue;
      this.#waiting.delete(call.callId);
      this.#answer(tool, call);
    }
  }

  async #answer(tool: Tool, { sessionId, callId, input }: wire.ClientToolRequestedEvent): Promise<void> {
    const controller = new AbortController();
    this.#running.set(callId, controller);
    const answer = await outcome(tool, input, controller.signal).catch(failure);
    this.#running.delete(callId);
    if (controller.signal.aborted) return;

    const respond = (given: Answer) => this.eyrie.call("clientTool.respond", { sessionId, callId, ...given });
    await respond(answer)
      // A shared daemon outlives a connection. And the model is told of an output that the daemon refuses.
      .catch((error) => respond(error.code === "daemon.crashed" ? answer : failure(error)))
      .catch(() => {}); // Another client has answered, or the run has ended.
  }
}

interface Answer {
  output: string;
  isError?: boolean;
}

async function outcome(tool: Tool, input: unknown, signal: AbortSignal): Promise<Answer> {
  const result = await tool.run(input, { signal });
  return { output: typeof result === "string" ? result : JSON.stringify(result ?? null) };
}

function failure(error: unknown): Answer {
  return { output: error instanceof Error ? String(error) : format("%s", error), isError: true };
}
