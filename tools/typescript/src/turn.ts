// `Eyrie.run`: one turn, from its prompt to its result, with every request of the agent answered.

import { type Caller, type Params, retrying, unlessAborted } from "./calls.js";
import { EyrieError } from "./errors.js";
import { Timeline } from "./fold.js";
import type * as wire from "./protocol.js";
import { TURN_PARAMS } from "./protocol.js";
import { type Request, Requests } from "./requests.js";
import { answerCall, declaration, type Tool, type ToolServer } from "./tools.js";

const NOBODY_TO_ASK = "Nobody could be asked: this program takes no approvals.";

export type ApprovalAnswer = wire.Decision | Omit<Params<"approval.respond">, "sessionId" | "approvalId">;
/** Option ids or free text, by question id. `{}` dismisses the questions. */
export type Answers = Params<"input.respond">["answers"];
type Callback<Asked, Answer> = (event: Asked, call: { signal: AbortSignal }) => Answer | Promise<Answer>;

interface Handlers {
  /** Without it, every approval is denied. Its `signal` aborts if the request ends before it has answered. */
  onApproval?: Callback<wire.ApprovalRequestedEvent, ApprovalAnswer>;
  /** Without it, the agent gets no answer and goes on. */
  onQuestion?: Callback<wire.InputRequestedEvent, Answers>;
  /** Gets each event of the turn in order, deltas included. A promise that it returns is awaited. */
  onEvent?: (event: wire.Event) => unknown;
  /** These become the session's tools, and their calls in this turn are carried out. */
  tools?: readonly Tool[];
  /** Interrupts the turn. `run` then throws the signal's reason. */
  signal?: AbortSignal;
}

type NewSession = Omit<Params<"session.create">, "tools"> & { sessionId?: undefined };
type ExistingSession = Omit<Params<"session.update">, "tools"> & { providerId?: undefined };
export type RunOptions = (NewSession | ExistingSession) & Omit<Params<"turn.start">, "sessionId"> & Handlers;

export interface RunResult {
  status: wire.RunCompletedEvent["status"];
  /** The agent's last message, or "" if it said nothing. */
  text: string;
  /** The object that `outputSchema` asked for. */
  output?: unknown;
  /** Why the turn failed. */
  error?: wire.ErrorInfo;
  /** `maxTurns` and `budget` mean that one of the session's `limits` cut the turn short. */
  stopReason?: wire.StopReason;
  usage: wire.Usage;
  /** What the turn changed, in a git checkout. */
  files: wire.FileChange[];
  sessionId: string;
  runId: string;
}

export class Turn {
  #requests = new Requests();
  #messages = new Timeline();
  #files: wire.FileChange[] = [];
  #failed = new AbortController();
  #stop: AbortSignal;

  /** `closing` aborts when the client closes. `toolServers` has the sessions whose tools it already serves. */
  constructor(
    private readonly client: Caller,
    private readonly options: RunOptions,
    private readonly closing: AbortSignal,
    private readonly toolServers: ReadonlyMap<string, ToolServer>,
  ) {
    this.#stop = AbortSignal.any([closing, this.#failed.signal, ...(options.signal ? [options.signal] : [])]);
  }

  async take(): Promise<RunResult> {
    const [sessionParams, turnParams] = splitParams(this.options);
    this.#stop.throwIfAborted();
    const session = await this.#openSession(sessionParams);
    let run: wire.Run | undefined;
    try {
      this.#stop.throwIfAborted();
      run = await this.client.call("turn.start", { ...turnParams, sessionId: session.id });
      return this.#result(await this.#follow(run));
    } catch (error) {
      this.#requests.abort();
      if (run) await this.#interrupt(run, error);
      throw error;
    } finally {
      this.#requests.abort();
      const { sessionId, idempotencyKey } = this.options;
      const isUnused = !run && !idempotencyKey; // A retry with the same key needs this session.
      // The turn's own outcome matters more than a session that is left behind.
      if (!sessionId && (session.ephemeral || isUnused)) await this.#discard(session).catch(() => {});
    }
  }

  async #openSession(params: object): Promise<wire.Session> {
    const { sessionId, providerId, idempotencyKey, tools } = this.options;
    if ((sessionId === undefined) === (providerId === undefined)) {
      const advice = "Give either providerId, for a new session, or sessionId, to go on with one.";
      throw new EyrieError("validation.failed", advice, { field: "providerId" });
    }
    if (providerId !== undefined) {
      // The daemon takes a key for only one request, and the turn has the caller's own.
      const sessionKey = idempotencyKey && `${idempotencyKey}/session`;
      return this.client.call("session.create", { ...params, providerId, idempotencyKey: sessionKey });
    }
    const hasChanges = Object.values(params).some((value) => value !== undefined);
    const session = await this.client.call(hasChanges ? "session.update" : "session.get", {
      ...params,
      sessionId,
    });
    if (tools) this.toolServers.get(sessionId)?.serve(tools);
    return session;
  }

  async #follow({ id, sessionId, afterSeq }: wire.Run): Promise<wire.RunCompletedEvent> {
    const { onEvent } = this.options;
    const signal = this.#stop;
    for await (const page of this.client.followPages({ sessionId, afterSeq, view: "full" }, { signal })) {
      for (const event of page.events.filter(({ runId }) => runId === id)) {
        signal.throwIfAborted();
        this.#hear(event);
        if (onEvent) await unlessAborted(onEvent(event), signal);
        if (event.type === "run.completed") return event;
      }
      if (page.throughSeq !== page.lastSeq) continue; // A later page may show that a request has ended.
      for (const request of this.#requests.waiting) {
        this.#answer(request).catch((error) => this.#failed.abort(error));
      }
    }
    throw signal.reason;
  }

  #hear(event: wire.Event): void {
    this.#requests.hear(event);
    if (event.type === "files.changed") this.#files = event.files;
    if (event.type.startsWith("message.") && !event.parentToolCallId) this.#messages.add([event]);
  }

  async #answer(request: Request): Promise<void> {
    const { onApproval = deny, onQuestion = () => ({}), tools = [] } = this.options;
    const { sessionId } = request;
    if (request.type === "approval.requested") {
      const { approvalId } = request;
      const answer = await this.#requests.ask(request, async (signal) => {
        const given = await onApproval(request, { signal });
        return typeof given === "string" ? { decision: given } : { ...given };
      });
      if (answer)
        await this.#send(() => this.client.call("approval.respond", { ...answer, sessionId, approvalId }));
    } else if (request.type === "input.requested") {
      const { inputId } = request;
      const answer = await this.#requests.ask(request, async (signal) => ({
        answers: await onQuestion(request, { signal }),
      }));
      if (answer)
        await this.#send(() => this.client.call("input.respond", { ...answer, sessionId, inputId }));
    } else if (!this.toolServers.get(sessionId)?.find(request.name)) {
      const tool = tools.find(({ name }) => name === request.name);
      await answerCall(this.client, this.#requests, request, tool, this.#stop);
    }
  }

  /** A shared daemon outlives a connection, so an answer that was lost would leave the agent waiting. */
  async #send(respond: () => Promise<unknown>): Promise<void> {
    await retrying(respond, this.#stop).catch((error) => {
      if (error.code !== "resource.conflict") throw error; // A conflict means that the request has ended.
    });
  }

  /** Stops a turn that nobody attends any more. If that fails too, the caller hears of the first error. */
  async #interrupt({ id: runId, sessionId }: wire.Run, cause: unknown): Promise<void> {
    const interrupt = () => this.client.call("turn.interrupt", { sessionId, runId });
    const hasTriedEnough = cause instanceof EyrieError && cause.code === "daemon.crashed";
    await (hasTriedEnough ? interrupt() : retrying(interrupt, this.closing)).catch(() => {});
  }

  /** Deletes a throwaway session, or a new one that got no turn, with the task that was made for it. */
  async #discard({ id: sessionId, taskId, ephemeral }: wire.Session): Promise<void> {
    if (!ephemeral && (await this.client.call("session.get", { sessionId })).lastRunId) return;
    await this.client.call("session.delete", { sessionId });
    const { taskId: givenTask } = this.options as NewSession;
    if (!ephemeral && !givenTask) await this.client.call("task.delete", { taskId });
  }

  #result({
    status,
    output,
    error,
    stopReason,
    usage = {},
    sessionId,
    runId,
  }: wire.RunCompletedEvent): RunResult {
    const said = this.#messages.items.filter((item) => item.type === "message");
    const text = said.findLast(({ role, text }) => role !== "reasoning" && text)?.text ?? "";
    const isCutShort = stopReason === "maxTurns" || stopReason === "budget";
    if (this.options.outputSchema && output === undefined && status === "completed" && !isCutShort) {
      status = "failed";
      error = { code: "provider.failed", message: "The turn ended with no answer that fits the schema." };
    }
    return { status, text, output, error, stopReason, usage, files: this.#files, sessionId, runId };
  }
}

/** Gives the session's parameters and the turn's. An unknown name goes with the session's, and is refused. */
function splitParams(options: RunOptions): [session: object, turn: object] {
  const { onApproval, onQuestion, onEvent, signal, sessionId, providerId, tools, ...params } = options;
  const entries = Object.entries({ ...params, tools: tools?.map(declaration) });
  return [
    Object.fromEntries(entries.filter(([name]) => !TURN_PARAMS.includes(name))),
    Object.fromEntries(entries.filter(([name]) => TURN_PARAMS.includes(name))),
  ];
}

function deny(): ApprovalAnswer {
  return { decision: "deny", message: NOBODY_TO_ASK };
}
