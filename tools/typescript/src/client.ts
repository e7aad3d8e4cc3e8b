// The client. It imports nothing of Node, so a page and a Node program share its cursor and retry rules.

import type { Arguments, FollowOptions, ListMethod, Params, Result } from "./calls.js";
import { backOff, retrying, unlessAborted } from "./calls.js";
import { Connection, type Transport } from "./connection.js";
import { EyrieError } from "./errors.js";
import type * as wire from "./protocol.js";
import { declaration, type Tool, ToolServer } from "./tools.js";
import { type RunOptions, type RunResult, Turn } from "./turn.js";

export interface FollowRunOptions extends FollowOptions {
  /** How long the daemon gathers deltas before it sends them. */
  windowMs?: number;
}

interface Entities {
  project: wire.Project;
  task: wire.Task;
  label: wire.Label;
  repo: wire.Repo;
  worktree: wire.Worktree;
  session: wire.Session;
}

/** An entity as it now is, narrowed by `entity`. No `value` means that it was deleted. */
export type Change = {
  [Name in wire.Change["entity"]]: { entity: Name; id: string; revision: number; value?: Entities[Name] };
}[wire.Change["entity"]];

/** A client of one daemon. It connects when first needed, and again if the connection is lost. */
export class Eyrie {
  #transport: Transport;
  #connection?: Connection;
  #closing = new AbortController();
  #toolServers = new Map<string, ToolServer>();

  constructor(options: { transport: Transport }) {
    if (typeof options?.transport !== "function") {
      throw new TypeError("Give a transport: a function that opens a connection as { readable, writable }.");
    }
    this.#transport = options.transport;
  }

  /** Takes one turn, and gives its result. A turn that fails is a result too, with a `status` and an `error`. */
  async run(options: RunOptions): Promise<RunResult> {
    return new Turn(this, options, this.#closing.signal, this.#toolServers).take();
  }

  /** If the daemon goes before it answers, this fails with `daemon.crashed`. It may have taken effect. */
  async call<Method extends keyof wire.Methods>(
    method: Method,
    ...[params]: Arguments<Params<Method>>
  ): Promise<Result<Method>> {
    return (await this.#connect().call(method, params ?? {})) as Result<Method>;
  }

  /** Every item of a list. It asks for a page of `limit` items only when the loop gets that far. */
  async *each<Method extends ListMethod>(
    method: Method,
    ...[params]: Arguments<Params<Method>>
  ): AsyncGenerator<Result<Method>["items"][number]> {
    let next: object = params ?? {};
    for (;;) {
      const { items, nextCursor } = (await this.#connect().call(method, next)) as Result<Method>;
      yield* items;
      if (nextCursor === undefined) return;
      next = { ...next, cursor: nextCursor };
    }
  }

  /** A session's events after `afterSeq`, stored and then live, with none missed or repeated. */
  async *follow(params: Params<"events.subscribe">, options: FollowOptions = {}): AsyncGenerator<wire.Event> {
    const stop = this.#stopSignal(options);
    for await (const page of this.followPages(params, options)) {
      for (const event of page.events) {
        if (stop.aborted) return;
        yield event;
      }
    }
  }

  /** The same in pages, for drawing once per batch. It has caught up when `throughSeq === lastSeq`. */
  async *followPages(
    params: Params<"events.subscribe">,
    options: FollowOptions = {},
  ): AsyncGenerator<wire.Page> {
    const cursor = { ...params };
    for await (const page of this.#subscribe<wire.Page>("events.subscribe", cursor, options)) {
      if (page === null) continue;
      cursor.afterSeq = page.throughSeq;
      // What is live is all sent, so a later replay must hide nothing.
      if (page.throughSeq === page.lastSeq) cursor.view = "full";
      yield page;
    }
  }

  /** Every event of one run, deltas included, through its `run.completed`. It takes the run or its id. */
  async *followRun(run: wire.Run | string, options: FollowRunOptions = {}): AsyncGenerator<wire.Event> {
    const stop = this.#stopSignal(options);
    const find = async () => (typeof run === "string" ? this.call("run.get", { runId: run }) : run);
    const found = await retrying(find, stop).catch((error) => {
      if (!stop.aborted) throw error;
    });
    if (!found) return;
    const { id, sessionId, afterSeq } = found;
    const { windowMs } = options;
    for await (const event of this.follow({ sessionId, afterSeq, view: "full", windowMs }, options)) {
      if (event.runId !== id) continue;
      yield event;
      if (event.type === "run.completed") return;
    }
  }

  /** `null` means "list now": it comes first, and again whenever changes may have been missed. */
  async *followChanges(
    params: Params<"changes.subscribe"> = {},
    options: FollowOptions = {},
  ): AsyncGenerator<Change[] | null> {
    for await (const batch of this.#subscribe<{ changes: Change[] }>("changes.subscribe", params, options)) {
      yield batch && batch.changes;
    }
  }

  /**
   * Makes these the session's `tools`, and carries out their calls, also those already waiting, for as long as
   * this client is open. It resolves once they are declared. Serving the session again replaces them.
   */
  async serveTools(sessionId: string, tools: readonly Tool[]): Promise<void> {
    await this.call("session.update", { sessionId, tools: tools.map(declaration) });
    const snapshot = await this.call("session.snapshot", { sessionId, limit: 1 });
    let server = this.#toolServers.get(sessionId);
    if (!server) {
      server = new ToolServer(this, snapshot, this.#closing.signal);
      this.#toolServers.set(sessionId, server);
      server.ended.then(() => this.#toolServers.delete(sessionId));
    }
    server.serve(tools);
  }

  /** Ends every loop and closes the connection. A sidecar first interrupts its runs and stores their text. */
  async close(): Promise<void> {
    this.#closing.abort(new Error("This client was closed."));
    await this.#connection?.close();
  }

  #connect(): Connection {
    this.#closing.signal.throwIfAborted();
    if (!this.#connection || this.#connection.failure) this.#connection = new Connection(this.#transport);
    return this.#connection;
  }

  #stopSignal({ signal }: FollowOptions): AbortSignal {
    return AbortSignal.any([this.#closing.signal, ...(signal ? [signal] : [])]);
  }

  /** Subscribes again whenever it must, with `params` as they then are. `null` marks each beginning. */
  async *#subscribe<Notification>(
    method: string,
    params: object,
    options: FollowOptions,
  ): AsyncGenerator<Notification | null> {
    const stop = this.#stopSignal(options);
    let failures = 0;
    while (!stop.aborted) {
      try {
        for await (const notification of subscribeOnce<Notification>(this.#connect(), method, params, stop)) {
          failures = 0;
          yield notification;
        }
      } catch (error) {
        if (stop.aborted) return;
        await backOff(error, failures++, stop);
      }
    }
  }
}

/** Returns when subscribing again is the way on. If its entity was deleted, that gets the not-found error. */
async function* subscribeOnce<Notification>(
  connection: Connection,
  method: string,
  params: object,
  stop: AbortSignal,
): AsyncGenerator<Notification | null> {
  const feed = await connection.subscribe<Notification>(method, params);
  const cancel = () => feed.end("cancelled");
  stop.addEventListener("abort", cancel);
  try {
    if (stop.aborted) return;
    yield null;
    for await (const notification of feed) {
      if (stop.aborted) return;
      yield notification;
    }
  } finally {
    stop.removeEventListener("abort", cancel);
    cancel();
  }
  if (feed.ending instanceof EyrieError) throw feed.ending;
  if (feed.ending === "failed") {
    throw new EyrieError("internal", "The daemon could not go on with the subscription. Its log says why.");
  }
  if (feed.ending === "shutdown") await unlessAborted(connection.closed, stop);
}
