// One process that speaks the protocol: replies matched to requests, and notifications to subscriptions.
// Its reader never waits for a consumer, and nothing is ever sent twice.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { EyrieError } from "./errors.js";
import { Feed } from "./feed.js";
import { decodeFrames, encodeFrame } from "./frames.js";
import { located, notStarted } from "./installed.js";
import type { ErrorCode, ErrorInfo, Subscribed, SubscriptionEnded } from "./protocol.js";

const STDERR_TAIL_CHARS = 2000;
const EXIT_DEADLINE_MS = 30_000;
const LAST_OUTPUT_MS = 1000;

interface Message {
  id?: number;
  result?: unknown;
  error?: ErrorInfo;
  method?: string;
  params?: Subscribed;
}

interface Waiter {
  resolve(result: unknown): void;
  reject(error: EyrieError): void;
}

export class Connection {
  /** Resolves when the process is gone and all that waited on it has been told. */
  readonly closed: Promise<void>;
  failure?: EyrieError;
  #process: ChildProcessWithoutNullStreams;
  #stderr = "";
  #lastWords?: EyrieError;
  #lastId = 0;
  #waiters = new Map<number | undefined, Waiter>();
  #feeds = new Map<string | undefined, Feed<unknown>>();

  constructor(program: string, args: string[], env?: NodeJS.ProcessEnv) {
    this.#process = spawn(located(program, env), args, { env, windowsHide: true });
    this.#process.stdin.on("error", () => {}); // A broken pipe is reported as the exit that follows it.
    this.#process.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.#stderr = (this.#stderr + text).slice(-STDERR_TAIL_CHARS);
    });
    this.closed = this.#run(program);
  }

  call(method: string, params: object): Promise<unknown> {
    return new Promise((resolve, reject) => this.#send(method, params, { resolve, reject }));
  }

  /** The feed is known to the reader before the notification that follows the reply. */
  subscribe<Notification>(method: string, params: object): Promise<Feed<Notification>> {
    return new Promise((resolve, reject) => {
      const open = ({ subscriptionId }: Subscribed) => {
        const feed = new Feed<Notification>(() => this.#unsubscribe(subscriptionId));
        this.#feeds.set(subscriptionId, feed);
        resolve(feed);
      };
      this.#send(method, params, { resolve: open, reject });
    });
  }

  /** The end of its input is what tells the daemon to stop. */
  async close(): Promise<void> {
    this.#process.stdin.end();
    const deadline = setTimeout(() => this.#process.kill("SIGKILL"), EXIT_DEADLINE_MS);
    await this.closed;
    clearTimeout(deadline);
  }

  #send(method: string, params: object, waiter: Waiter): void {
    if (this.failure) throw this.failure;
    const id = ++this.#lastId;
    this.#process.stdin.write(encodeFrame({ id, method, params }));
    this.#waiters.set(id, waiter);
  }

  #unsubscribe(subscriptionId: string): void {
    if (!this.#feeds.delete(subscriptionId)) return;
    // It fails only if the subscription is gone already.
    this.call("subscription.cancel", { subscriptionId }).catch(() => {});
  }

  async #run(program: string): Promise<void> {
    const read = this.#read();
    const pipesClosed = new Promise((resolve) => this.#process.on("close", resolve));
    const ending = await new Promise<string>((resolve) => {
      this.#process.on("exit", (code, signal) => resolve(`ended with ${signal ?? `status ${code}`}`));
      this.#process.on("error", (error) => resolve(notStarted(program, error)));
    });
    // A process that it left behind, such as ssh's control master, may hold the pipes open for ever.
    await Promise.race([Promise.all([read, pipesClosed]), sleep(LAST_OUTPUT_MS, null, { ref: false })]);

    const message = `${program} ${ending}. ${this.#stderr}`.trim();
    this.failure = this.#lastWords ?? new EyrieError("daemon.crashed", message);
    for (const waiter of this.#waiters.values()) waiter.reject(this.failure);
    for (const feed of this.#feeds.values()) feed.end(this.failure);
    this.#process.stdout.destroy();
    this.#process.stderr.destroy();
  }

  async #read(): Promise<void> {
    try {
      for await (const [message, bytes] of decodeFrames(this.#process.stdout)) {
        this.#deliver(message as Message, bytes);
      }
    } catch (error) {
      const cause = (error as Error).message;
      this.#lastWords = new EyrieError("frame.malformed", `The daemon's output is not frames: ${cause}`);
      this.#process.kill();
    }
  }

  #deliver({ id, result, error, method, params }: Message, bytes: number): void {
    const feed = this.#feeds.get(params?.subscriptionId);
    if (method === "events" || method === "changes") {
      feed?.put(params, bytes);
    } else if (method === "subscription.ended") {
      this.#feeds.delete(params?.subscriptionId);
      feed?.end((params as SubscriptionEnded).reason);
    } else {
      const waiter = this.#waiters.get(id);
      this.#waiters.delete(id);
      const refusal = error && new EyrieError(error.code as ErrorCode, error.message, error.data);
      if (!refusal) waiter?.resolve(result);
      else if (waiter) waiter.reject(refusal);
      else this.#lastWords = refusal;
    }
  }
}
