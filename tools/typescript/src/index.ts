export {
  type Change,
  Eyrie,
  type EyrieOptions,
  type FollowOptions,
  type Params,
  type Result,
} from "./client.js";
export { EyrieError } from "./errors.js";
export type * from "./protocol.js";
export type { Tool } from "./tools.js";
