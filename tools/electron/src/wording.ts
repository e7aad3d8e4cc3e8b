// The daemon's advice is for programs, and names its methods. A user needs this app's buttons instead.

const ADVICE_FOR_PROGRAMS =
  /(, or|\.) (set config\.|give .*\.update|To trust it,|[^.]*(in paths|files: false)).*/i;

const ADVICE: Record<string, string> = {
  "provider.unavailable": "You can go on once it is installed, or start a session with another agent.",
  "provider.unauthenticated": "Log in from a terminal, and then send your prompt again.",
  "provider.crashed": "The conversation is kept. Send a prompt to start the agent again.",
  "daemon.crashed": "Your sessions are kept. If it happens again, run `eyrie doctor` in a terminal.",
  "session.notFound": "Start a new session to go on.",
  "project.untrusted": "To change that, press “Not trusted” above.",
  headMoved: "Take these back with git.",
};

interface Failure {
  code?: string;
  message: string;
  data?: Record<string, unknown>;
}

export function explain({ code = "", message, data }: Failure): string {
  if (code === "daemon.crashed" && message.includes("could not be started")) {
    return "The `eyrie` program was not found. Install eyrie-trio so that it is on PATH, and try again.";
  }
  const cause = message.replace(ADVICE_FOR_PROGRAMS, ".");
  return [cause, ADVICE[code] ?? ADVICE[String(data?.reason)]].filter(Boolean).join("\n");
}
