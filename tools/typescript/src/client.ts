import { setTimeout as sleep } from "node:timers/promises";
import { Connection } from "./connection.js";
import { EyrieError } from "./errors.js";
import { installedCommand } from "./installed.js";
import type * as wire from "./protocol.js";
import { declaration, type Tool, ToolServer } from "./tools.js";

/** The wait before each new attempt to reach the daemon. After the last, its error is thrown. */
const RETRY_MS = [0, 100, 200, 500, 1000, 2000, 4000, 8000, 15_000];

export interface EyrieOptions {
  /**
   * What runs `eyrie`, such as `["ssh", "host", "eyrie"]`. `serve` is added.
   * By default this platform's package if it is installed, and otherwise `["eyrie"]`.
   */
  command?: readonly [string, ...string[]];
  /** Share one daemon with other clients, so that turns outlive this one. By default it is a sidecar. */
  shared?: boolean;
  /** The command's whole environment. By default this process's. */
  env?: Record<string, string | undefined>;
}

export interface FollowOptions {
  /** Ends the loop, without an error. */
  signal?: AbortSignal;
}

export type Params<Method extends keyof wire.Methods> = wire.Methods[Method]["params"];
export type Result<Method extends keyof wire.Methods> = wire.Methods[Method]["result"];
type Arguments<Given> = {} extends Given ? [params?: Given] : [params: Given];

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

/** A client of one daemon, which it starts when first needed, and again if it goes away. */
export class Eyrie {
  #options: EyrieOptions;
  #connection?: Connection;
  #closing = new AbortController();
  #toolServers = new Map<string, ToolServer>();

  constructor(options: EyrieOptions = {}) {
    this.#options = options;
  }

  /** If the daemon goes before it answers, this fails with `daemon.crashed`. It may have taken effect. */
  async call<Method extends keyof wire.Methods>(
    method: Method,
    ...[params]: Arguments<Params<Method>>
  ): Promise<Result<Method>> {
    return (await this.#connect().call(method, params ?? {})) as Result<Method>;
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
      server = new ToolServer(this, snapshot);
      this.#toolServers.set(sessionId, server);
      server.ended.then(() => this.#toolServers.delete(sessionId));
    }
    server.serve(tools);
  }

  /** Ends every loop and waits for the process. A sidecar first interrupts its runs and stores their text. */
  async close(): Promise<void> {
    this.#closing.abort();
    await this.#connection?.close();
  }

  #connect(): Connection {
    if (this.#closing.signal.aborted) throw new Error("This client was closed.");
    if (!this.#connection || this.#connection.failure) {
      const { command = installedCommand(), shared, env } = this.#options;
      const [program, ...args] = command;
      this.#connection = new Connection(program, [...args, "serve", ...(shared ? ["--shared"] : [])], env);
    }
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
        const delay = RETRY_MS[failures++];
        if ((error as EyrieError).code !== "daemon.crashed" || delay === undefined) throw error;
        await sleep(delay, null, { signal: stop }).catch(() => {}); // The loop's test sees an abort.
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
  if (feed.ending === "shutdown") await connection.closed;
}
