import type { EyrieError } from "./errors.js";
import { LIMITS, type SubscriptionEnded } from "./protocol.js";

type Ending = SubscriptionEnded["reason"] | "cancelled" | EyrieError;

/** One subscription's unread notifications. A reader that falls too far behind ends it with `overflow`. */
export class Feed<Notification> {
  ending?: Ending;
  #unread: [Notification, number][] = [];
  #unreadBytes = 0;
  #wake = () => {};

  constructor(private readonly onEnd: () => void) {}

  put(notification: Notification, bytes: number): void {
    this.#unread.push([notification, bytes]);
    this.#unreadBytes += bytes;
    this.#wake();
    if (this.#unreadBytes > LIMITS.clientBufferBytes) this.end("overflow");
  }

  end(ending: Ending): void {
    if (this.ending) return;
    this.ending = ending;
    this.onEnd();
    this.#wake();
  }

  /** Yields all that arrived before the end. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Notification> {
    for (;;) {
      const next = this.#unread.shift();
      if (next) {
        this.#unreadBytes -= next[1];
        yield next[0];
      } else if (this.ending) {
        return;
      } else {
        await new Promise<void>((resolve) => (this.#wake = resolve));
      }
    }
  }
}
