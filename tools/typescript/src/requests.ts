import type * as wire from "./protocol.js";

export type Request = wire.ApprovalRequestedEvent | wire.InputRequestedEvent | wire.ClientToolRequestedEvent;
type Resolution = wire.ApprovalResolvedEvent | wire.InputResolvedEvent | wire.ClientToolResolvedEvent;

/** Tracks what an agent is waiting for, so that the app is asked once, and is told when it is too late. */
export class Requests {
  #waiting = new Map<string, Request>();
  #asked = new Map<string, AbortController>();
  #onRelease = new Map<string, () => void>();

  /** The open requests that the app has not been asked about. */
  get waiting(): Request[] {
    return [...this.#waiting.values()];
  }

  hear(event: wire.Event): void {
    switch (event.type) {
      case "approval.requested":
      case "input.requested":
      case "clientTool.requested":
        this.#waiting.set(keyOf(event), event);
        break;
      case "clientTool.released":
        this.#onRelease.get(keyOf(event))?.();
        break;
      case "approval.resolved":
      case "input.resolved":
      case "clientTool.resolved":
        this.#waiting.delete(keyOf(event));
        this.#asked.get(keyOf(event))?.abort();
    }
  }

  /** Gives the callback's answer. If the request ends first, `signal` aborts and the answer is `undefined`. */
  async ask<Answer>(
    request: Request,
    callback: (signal: AbortSignal) => Promise<Answer>,
  ): Promise<Answer | undefined> {
    const key = keyOf(request);
    const controller = new AbortController();
    this.#waiting.delete(key);
    this.#asked.set(key, controller);
    try {
      const answer = await callback(controller.signal);
      return controller.signal.aborted ? undefined : answer;
    } catch (error) {
      if (!controller.signal.aborted) throw error;
    } finally {
      this.#asked.delete(key);
      this.#onRelease.delete(key);
    }
  }

  /** Resolves when a claim on the call next lapses. It is for the callback of `ask`. */
  nextRelease(call: Request): Promise<void> {
    return new Promise((resolve) => this.#onRelease.set(keyOf(call), resolve));
  }

  /** Tells every callback that is still at work that its answer is no longer wanted. */
  abort(): void {
    for (const controller of this.#asked.values()) controller.abort();
  }
}

function keyOf(event: Request | Resolution | wire.ClientToolReleasedEvent): string {
  if ("approvalId" in event) return `approval ${event.approvalId}`;
  return "inputId" in event ? `input ${event.inputId}` : `call ${event.callId}`;
}
