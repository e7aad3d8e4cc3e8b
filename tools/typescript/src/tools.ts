// Carrying out a session's client tools.

import { type Caller, pause, persisting, unlessAborted } from "./calls.js";
import type { EyrieError } from "./errors.js";
import type * as wire from "./protocol.js";
import { Requests } from "./requests.js";

/** In this time, a client that has the tool can claim the call. */
const REFUSAL_DELAY_MS = 2000;

export interface Tool {
  name: string;
  /** Tells the model when to call it. By default its name. */
  description?: string;
  /** The JSON Schema of an object. It guides the model: `run` must still check what it is given. */
  inputSchema: Record<string, unknown>;
  /**
   * What it returns goes to the model, as JSON unless it is a string, and so does what it throws, as an error.
   * `signal` aborts when the call is cancelled or answered elsewhere, or the client closes.
   * If `attempt` is over 1, a client that went away had claimed the call, and may have done part of it.
   */
  run(input: any, call: { signal: AbortSignal; sessionId: string; callId: string; attempt: number }): unknown;
}

export function declaration({ name, description, inputSchema }: Tool): wire.ClientTool {
  return { name, description: description || name, inputSchema };
}

/** Follows one session, and runs each call that it can claim, as soon as it has a tool of that name. */
export class ToolServer {
  readonly ended: Promise<void>;
  #tools: readonly Tool[] = [];
  /** An open turn may still call a tool that has been withdrawn. */
  #declared = new Set<string>();
  #requests = new Requests();

  constructor(
    private readonly client: Caller,
    snapshot: wire.Snapshot,
    private readonly closing: AbortSignal,
  ) {
    for (const call of snapshot.clientTools) this.#requests.hear(call);
    this.ended = this.#follow(snapshot.session.id, snapshot.page.throughSeq);
  }

  serve(tools: readonly Tool[]): void {
    this.#tools = tools;
    for (const { name } of tools) this.#declared.add(name);
    this.#startWaiting();
  }

  find(name: string): Tool | undefined {
    return this.#tools.find((tool) => tool.name === name);
  }

  async #follow(sessionId: string, afterSeq: number): Promise<void> {
    const follow = async () => {
      for await (const page of this.client.followPages({ sessionId, afterSeq })) {
        afterSeq = page.throughSeq;
        for (const event of page.events) this.#requests.hear(event);
        if (page.throughSeq === page.lastSeq) this.#startWaiting(); // Until then, a call may be long over.
      }
    };
    await persisting(follow, this.closing).catch(({ code, message }: EyrieError) => {
      if (code !== "session.notFound" && !this.closing.aborted) {
        console.warn(`The tools of session ${sessionId} are no longer served: ${message}`);
      }
    });
    this.#requests.abort();
  }

  #startWaiting(): void {
    for (const call of this.#requests.waiting) {
      if (call.type !== "clientTool.requested" || !this.#declared.has(call.name)) continue;
      answerCall(this.client, this.#requests, call, this.find(call.name), this.closing);
    }
  }
}

/** Claims the call, runs the tool, and sends the model what it returned or threw. With no tool, it fails. */
export async function answerCall(
  client: Caller,
  requests: Requests,
  call: wire.ClientToolRequestedEvent,
  tool: Tool | undefined,
  stop: AbortSignal,
): Promise<void> {
  const { sessionId, callId, input } = call;
  const claimAndRun = async (signal: AbortSignal): Promise<Answer> => {
    const done = new AbortController();
    const stopClaiming = AbortSignal.any([signal, done.signal]);
    try {
      const attempt = await new Promise<number>((claimed, failed) =>
        keepClaiming(client, requests, call, claimed, tool ? 0 : REFUSAL_DELAY_MS, stopClaiming).catch(failed),
      );
      if (!tool) throw new Error("No program carries out this tool now.");
      const result = await tool.run(input, { signal, sessionId, callId, attempt });
      return { output: typeof result === "string" ? result : JSON.stringify(result ?? null) };
    } finally {
      done.abort();
    }
  };
  const answer = await requests.ask(call, claimAndRun).catch(failure);
  if (!answer) return;

  const respond = (given: Answer) =>
    persisting(() => client.call("clientTool.respond", { sessionId, callId, ...given }), stop);
  await respond(answer)
    .catch((error) => respond(failure(error))) // The model is told of an output that the daemon refuses.
    .catch(() => {}); // Another client has answered, or the run has ended.
}

interface Answer {
  output: string;
  isError?: boolean;
}

/** Claims the call whenever it is free. A claim lapses with its connection, even while the tool is running. */
async function keepClaiming(
  client: Caller,
  requests: Requests,
  call: wire.ClientToolRequestedEvent,
  claimed: (attempt: number) => void,
  delayMs: number,
  stop: AbortSignal,
): Promise<never> {
  const { sessionId, callId } = call;
  for (;;) {
    if (delayMs) await pause(delayMs, stop);
    stop.throwIfAborted();
    const released = requests.nextRelease(call);
    try {
      claimed((await persisting(() => client.call("clientTool.claim", { sessionId, callId }), stop)).attempt);
    } catch (error) {
      if ((error as EyrieError).code !== "resource.conflict") throw error;
    }
    await unlessAborted(released, stop);
  }
}

function failure(error: unknown): Answer {
  return { output: describe(error), isError: true };
}

function describe(error: unknown): string {
  try {
    return error instanceof Error || typeof error !== "object" ? String(error) : JSON.stringify(error);
  } catch {
    return "The tool threw a value that cannot be written as JSON.";
  }
}
