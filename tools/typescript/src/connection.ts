// One connection to the daemon: replies matched to requests, and notifications to subscriptions.
// Its reader never waits for a consumer, and nothing is ever sent twice.

import { unlessAborted, waitAtMost } from "./calls.js";
import { EyrieError } from "./errors.js";
import { Feed } from "./feed.js";
import { decodeFrames, encodeFrame } from "./frames.js";
import type { ErrorInfo, Subscribed, SubscriptionEnded } from "./protocol.js";

/** How long the other end may take to close. */
export const CLOSE_DEADLINE_MS = 30_000;

/** The bytes that `eyrie serve` writes and reads. Chunks may be cut anywhere. */
export interface Streams {
  readable: ReadableStream<Uint8Array>;
  writable: WritableStream<Uint8Array>;
}

/** Opens a connection. The client calls it again for each reconnection. */
export type Transport = () => Streams | Promise<Streams>;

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
  /** Resolves when the connection is gone and all that waited on it has been told. */
  readonly closed: Promise<void>;
  failure?: EyrieError;
  #writer?: WritableStreamDefaultWriter<Uint8Array>;
  #unsent: Uint8Array[] = []; // The requests that were made while the transport was opening.
  #lost = new AbortController();
  #lastWords?: EyrieError;
  #lastId = 0;
  #waiters = new Map<number | undefined, Waiter>();
  #feeds = new Map<string | undefined, Feed<unknown>>();

  constructor(transport: Transport) {
    this.closed = this.#run(transport);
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

  async close(): Promise<void> {
    if (this.#writer) await waitAtMost(CLOSE_DEADLINE_MS, this.#writer.close());
    this.#lost.abort(new EyrieError("daemon.crashed", "This client was closed before the daemon answered."));
    await this.closed;
  }

  #send(method: string, params: object, waiter: Waiter): void {
    if (this.failure) throw this.failure;
    const id = ++this.#lastId;
    this.#write(encodeFrame({ id, method, params }));
    this.#waiters.set(id, waiter);
  }

  #write(frame: Uint8Array): void {
    if (this.#writer)
      this.#writer.write(frame).catch(() => {}); // `#open` watches for the stream's failure.
    else this.#unsent.push(frame);
  }

  #unsubscribe(subscriptionId: string): void {
    if (!this.#feeds.delete(subscriptionId)) return;
    // It fails only if the subscription is gone already.
    this.call("subscription.cancel", { subscriptionId }).catch(() => {});
  }

  async #run(transport: Transport): Promise<void> {
    const opening = this.#open(transport);
    let reader: ReadableStreamDefaultReader<Uint8Array> | undefined;
    try {
      reader = await unlessAborted(opening, this.#lost.signal);
      await unlessAborted(this.#read(reader), this.#lost.signal);
    } catch (error) {
      this.#lost.abort(error);
    }
    this.#lost.abort("the other end closed it");

    // Streams that open only after the client has given up are closed too, but nobody waits for that.
    const hangUp = opening.then((opened) => Promise.allSettled([opened.cancel(), this.#writer?.abort()]));
    await waitAtMost(reader ? CLOSE_DEADLINE_MS : 0, hangUp);

    this.failure = this.#lastWords ?? asFailure(this.#lost.signal.reason);
    for (const waiter of this.#waiters.values()) waiter.reject(this.failure);
    for (const feed of this.#feeds.values()) feed.end(this.failure);
  }

  async #open(transport: Transport): Promise<ReadableStreamDefaultReader<Uint8Array>> {
    const opening = transport();
    // Streams that are ready at once are used at once, so a request made just before `close` is still sent.
    const { readable, writable } = "then" in opening ? await opening : opening;
    this.#writer = writable.getWriter();
    this.#writer.closed.catch((error) => this.#lost.abort(error));
    if (!this.#lost.signal.aborted) for (const frame of this.#unsent.splice(0)) this.#write(frame);
    return readable.getReader();
  }

  async #read(reader: ReadableStreamDefaultReader<Uint8Array>): Promise<void> {
    try {
      for await (const [message, bytes] of decodeFrames(this.#chunks(reader))) {
        this.#deliver(message as Message, bytes);
      }
    } catch (error) {
      const cause = (error as Error).message;
      this.#lastWords = new EyrieError("frame.malformed", `The daemon's output is not frames: ${cause}`);
    }
  }

  /** A stream that fails ends here, so that `#read` sees only faults in the bytes themselves. */
  async *#chunks(reader: ReadableStreamDefaultReader<Uint8Array>): AsyncGenerator<Uint8Array> {
    for (;;) {
      const next = await reader.read().catch((error) => this.#lost.abort(error));
      if (!next || next.done) return;
      if (!ArrayBuffer.isView(next.value))
        throw new Error("the transport must give each chunk as a Uint8Array");
      yield next.value;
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
      const refusal = error && new EyrieError(error.code, error.message, error.data);
      if (!refusal) waiter?.resolve(result);
      else if (waiter) waiter.reject(refusal);
      else this.#lastWords = refusal;
    }
  }
}

/** A transport may throw an `EyrieError` of its own. Any other cause means that trying again may help. */
function asFailure(cause: unknown): EyrieError {
  if (cause instanceof EyrieError) return cause;
  const reason = cause instanceof Error ? cause.message : String(cause);
  return new EyrieError("daemon.crashed", `There is no connection to the daemon: ${reason}`);
}
