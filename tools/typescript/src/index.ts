// `eyrie-trio`: the client for Node, which starts the daemon as a child process.

import { resolve, win32 } from "node:path";
import { installedCommand } from "./installed.js";
import { openProcess } from "./process.js";
import { type RunOptions, type RunResult, type Streams, type Transport, Eyrie as WebEyrie } from "./web.js";

export * from "./web.js";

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
  /** Opens each connection, in place of a command. */
  transport?: Transport;
}

/** A client of one daemon, which it starts when first needed, and again if it goes away. */
export class Eyrie extends WebEyrie {
  constructor(options: EyrieOptions = {}) {
    super({ transport: options.transport ?? (() => startDaemon(options)) });
  }

  /**
   * Takes one turn, and gives its result. A turn that fails is a result too, with a `status` and an `error`.
   * A relative `cwd` starts at this process's directory, which is also where a new session works by default.
   */
  override async run(options: RunOptions): Promise<RunResult> {
    const hasDirectory = options.sessionId !== undefined || options.taskId !== undefined;
    const { cwd = hasDirectory ? undefined : "." } = options;
    return super.run({ ...options, cwd: cwd && isRelative(cwd) ? resolve(cwd) : cwd });
  }
}

/** The daemon expands `~`, and may run on another system. `win32` also takes POSIX's paths for absolute. */
function isRelative(path: string): boolean {
  return !path.startsWith("~") && !win32.isAbsolute(path);
}

function startDaemon({ command = installedCommand(), shared, env }: EyrieOptions): Streams {
  const [program, ...args] = command;
  return openProcess(program, [...args, "serve", ...(shared ? ["--shared"] : [])], env);
}
