// `eyrie-trio/web`: the client without Node. The app supplies the connection.

export type { FollowOptions, ListMethod, Params, Result } from "./calls.js";
export { type Change, Eyrie, type FollowRunOptions } from "./client.js";
export type { Streams, Transport } from "./connection.js";
export { EyrieError } from "./errors.js";
export type * from "./protocol.js";
export type { Tool } from "./tools.js";
export type { Answers, ApprovalAnswer, RunOptions, RunResult } from "./turn.js";
