// The types of a call, and the one rule for trying again when the daemon cannot be reached.

import type { EyrieError } from "./errors.js";
import type * as wire from "./protocol.js";

/** The wait before each new attempt to reach the daemon. After the last, its error is thrown. */
const RETRY_MS = [0, 100, 200, 500, 1000, 2000, 4000, 8000, 15_000];
const OUTAGE_RETRY_MS = 5000;
/** The errors that pass once the daemon, the way to it, or its disk is back. */
const OUTAGES = ["daemon.crashed", "frame.malformed", "home.busy", "storage.failed"];

export type Params<Method extends keyof wire.Methods> = wire.Methods[Method]["params"];
export type Result<Method extends keyof wire.Methods> = wire.Methods[Method]["result"];
export type Arguments<Given> = {} extends Given ? [params?: Given] : [params: Given];

/** The methods that give their `items` a page at a time. */
export type ListMethod = {
  [Method in keyof wire.Methods]: Result<Method> extends { items: unknown[]; nextCursor?: string }
    ? "cursor" extends keyof Params<Method>
      ? Method
      : never
    : never;
}[keyof wire.Methods];

export interface FollowOptions {
  /** Ends the loop, without an error. */
  signal?: AbortSignal;
}

/** What a tool server and a turn need of their client. */
export interface Caller {
  call<Method extends keyof wire.Methods>(
    method: Method,
    ...params: Arguments<Params<Method>>
  ): Promise<Result<Method>>;
  followPages(params: Params<"events.subscribe">, options?: FollowOptions): AsyncGenerator<wire.Page>;
}

/** Waits before the next attempt, or throws `error` if there is to be none. `stop` cuts the wait short. */
export async function backOff(error: unknown, earlierFailures: number, stop: AbortSignal): Promise<void> {
  const delay = RETRY_MS[earlierFailures];
  if ((error as EyrieError).code !== "daemon.crashed" || delay === undefined) throw error;
  await pause(delay, stop);
}

/** Repeats a request until a daemon answers it or `stop` aborts. The request must be harmless to repeat. */
export async function retrying<Reply>(request: () => Promise<Reply>, stop: AbortSignal): Promise<Reply> {
  for (let failures = 0; ; failures++) {
    try {
      return await request();
    } catch (error) {
      await backOff(error, failures, stop);
      stop.throwIfAborted();
    }
  }
}

/** Like `retrying`, but it goes on through any outage, for the sake of an agent that waits. */
export async function persisting<Reply>(request: () => Promise<Reply>, stop: AbortSignal): Promise<Reply> {
  for (;;) {
    try {
      return await retrying(request, stop);
    } catch (error) {
      if (!OUTAGES.includes((error as EyrieError).code)) throw error;
      await pause(OUTAGE_RETRY_MS, stop);
      stop.throwIfAborted();
    }
  }
}

export function pause(ms: number, stop: AbortSignal): Promise<void> {
  return waitAtMost(ms, unlessAborted(new Promise(() => {}), stop));
}

/** Gives what `work` gives, but throws the signal's reason as soon as it aborts. */
export function unlessAborted<Value>(work: Value | Promise<Value>, signal: AbortSignal): Promise<Value> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    Promise.resolve(work)
      .then(resolve, reject)
      .finally(() => signal.removeEventListener("abort", abort));
  });
}

/** Waits until `work` has succeeded or failed, or the time is up. It leaves no timer running. */
export async function waitAtMost(ms: number, work: Promise<unknown>): Promise<void> {
  let timer: ReturnType<typeof setTimeout> | undefined;
  await Promise.race([work.catch(() => {}), new Promise((resolve) => (timer = setTimeout(resolve, ms)))]);
  clearTimeout(timer);
}
