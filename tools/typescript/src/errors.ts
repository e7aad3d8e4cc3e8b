import type { ErrorCode } from "./protocol.js";

/** A refusal or failure. `code` is for programs; `message` says what is wrong and what to do. */
export class EyrieError extends Error {
  override readonly name = "EyrieError";

  constructor(
    readonly code: ErrorCode,
    message: string,
    readonly data?: Record<string, unknown>,
  ) {
    super(message);
  }
}
