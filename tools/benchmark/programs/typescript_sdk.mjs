// Opens sessions with the TypeScript SDK. For each prompt on stdin it prints how many messages they all gave.
import { createInterface } from "node:readline";
import { PassThrough } from "node:stream";
import { query } from "@anthropic-ai/claude-agent-sdk";

const [agent, sessionCount] = process.argv.slice(2);

function open() {
  const prompts = new PassThrough({ objectMode: true });
  const options = { pathToClaudeCodeExecutable: agent, includePartialMessages: true };
  return { prompts, messages: query({ prompt: prompts, options }) };
}

async function turn({ prompts, messages }, content) {
  prompts.write({ type: "user", parent_tool_use_id: null, message: { role: "user", content } });
  let count = 1;
  while ((await messages.next()).value.type !== "result") count += 1;
  return count;
}

const sessions = Array.from({ length: Number(sessionCount) }, open);
for await (const prompt of createInterface({ input: process.stdin })) {
  const counts = await Promise.all(sessions.map((session) => turn(session, prompt)));
  console.log(counts.reduce((sum, count) => sum + count));
}
for (const { messages } of sessions) messages.close();
