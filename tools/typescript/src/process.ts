// Node's transport: the standard input and output of a child process.

import { spawn } from "node:child_process";
import { waitAtMost } from "./calls.js";
import { CLOSE_DEADLINE_MS, type Streams } from "./connection.js";
import { EyrieError } from "./errors.js";
import { located, notStarted } from "./installed.js";

const STDERR_TAIL_CHARS = 2000;
const LAST_OUTPUT_MS = 1000;

/** Starts the program. When it ends, `readable` fails with an error that says how and quotes its stderr. */
export function openProcess(program: string, args: string[], env?: NodeJS.ProcessEnv): Streams {
  const child = spawn(located(program, env), args, { env, windowsHide: true });
  const output = child.stdout[Symbol.asyncIterator]();
  let stderr = "";
  child.stdin.on("error", () => {}); // A broken pipe is reported as the exit that follows it.
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    stderr = (stderr + text).slice(-STDERR_TAIL_CHARS);
  });

  const pipesClosed = new Promise((resolve) => child.on("close", resolve));
  const ended = new Promise<string>((resolve) => {
    child.on("exit", (code, signal) => resolve(`ended with ${signal ?? `status ${code}`}`));
    child.on("error", (error) => resolve(notStarted(program, error)));
  }).then(async (ending) => {
    // A process that it left behind, such as ssh's control master, may hold the pipes open for ever.
    await waitAtMost(LAST_OUTPUT_MS, pipesClosed);
    child.stdout.destroy();
    child.stderr.destroy();
    return new EyrieError("daemon.crashed", `${program} ${ending}. ${stderr}`.trim());
  });

  /** The end of its input is what tells the daemon to stop. */
  async function stop(): Promise<void> {
    child.stdin.end();
    await waitAtMost(CLOSE_DEADLINE_MS, ended);
    child.kill("SIGKILL"); // This does nothing to a process that has ended.
    await ended;
  }

  const readable = new ReadableStream<Uint8Array>(
    {
      async pull(controller) {
        const next = await output.next().catch(() => undefined);
        if (!next || next.done) throw await ended;
        controller.enqueue(next.value);
      },
      cancel() {
        child.kill();
        return stop();
      },
    },
    { highWaterMark: 0 }, // A stream that fails drops what it has read ahead.
  );
  const writable = new WritableStream<Uint8Array>({
    write: (bytes) => void child.stdin.write(bytes),
    close: stop,
  });
  return { readable, writable };
}
