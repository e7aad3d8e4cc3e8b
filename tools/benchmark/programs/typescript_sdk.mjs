// Opens sessions with the TypeScript SDK. For each prompt on stdin it prints how many messages they all gave.
// Given `--log`, it also stores each message there, as an app that keeps a log would.
import { createInterface } from "node:readline";
import { PassThrough } from "node:stream";
import { query } from "@anthropic-ai/claude-agent-sdk";

const [agent, sessionCount] = process.argv.slice(-2);

async function openLog() {
  const { default: Database } = await import("better-sqlite3");
  const database = new Database("log.db");
  database.pragma("journal_mode = WAL");
  database.pragma("synchronous = NORMAL");
  database.exec("CREATE TABLE log (session INTEGER, seq INTEGER, type TEXT, body TEXT, UNIQUE (session, seq))");
  return database.prepare("INSERT INTO log VALUES (?, ?, ?, ?)");
}

const insert = process.argv.includes("--log") ? await openLog() : undefined;

function open(_, key) {
  const prompts = new PassThrough({ objectMode: true });
  const options = { pathToClaudeCodeExecutable: agent, includePartialMessages: true };
  return { key, seq: 0, prompts, messages: query({ prompt: prompts, options }) };
}

async function turn(session, content) {
  session.prompts.write({ type: "user", parent_tool_use_id: null, message: { role: "user", content } });
  for (let count = 1; ; count += 1) {
    const { value: message } = await session.messages.next();
    insert?.run(session.key, ++session.seq, message.type, JSON.stringify(message));
    if (message.type === "result") return count;
  }
}

const sessions = Array.from({ length: Number(sessionCount) }, open);
for await (const prompt of createInterface({ input: process.stdin })) {
  const counts = await Promise.all(sessions.map((session) => turn(session, prompt)));
  console.log(counts.reduce((sum, count) => sum + count));
}
for (const { messages } of sessions) messages.close();
