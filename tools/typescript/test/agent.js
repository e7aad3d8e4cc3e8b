// An agent for tests, in Claude Code's dialect. A prompt is a scene's name and, as JSON, its arguments.

import { execSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const sessionId = randomUUID();
const answers = new Map();
let interruption;

const send = (type, fields) => console.log(JSON.stringify({ type, session_id: sessionId, ...fields }));
const reply = (block, id = randomUUID()) => send("assistant", { message: { id, content: [block] } });
const say = (text) => reply({ type: "text", text });

function request(request) {
  const id = randomUUID();
  send("control_request", { request_id: id, request });
  return new Promise((resolve, reject) => {
    answers.set(id, resolve);
    interruption.signal.onabort = reject;
  });
}

async function useTool(name, input, work) {
  const id = randomUUID();
  reply({ type: "tool_use", id, name, input });
  const content = [{ type: "tool_result", tool_use_id: id, content: await work(id) }];
  send("user", { message: { role: "user", content } });
}

const SCENES = {
  say,
  crash: () => process.exit(3),
  async call(name, input) {
    const message = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, arguments: input } };
    const { result } = (await request({ subtype: "mcp_message", server_name: "eyrie", message }))
      .mcp_response;
    say(`${result.isError ? "Failed" : "Got"}: ${result.content[0].text}`);
  },
  ask: (name, input) =>
    useTool(name, input, async (id) => {
      const answer = await request({ subtype: "can_use_tool", tool_name: name, tool_use_id: id, input });
      return answer.behavior;
    }),
  /** Announces all the commands at once, and then asks for each in turn. One that is allowed never ends. */
  async batch(...commands) {
    const calls = commands.map((command) => ({ id: randomUUID(), name: "Bash", input: { command } }));
    for (const call of calls) reply({ type: "tool_use", ...call });
    for (const { id, name, input } of calls) {
      const answer = await request({ subtype: "can_use_tool", tool_name: name, tool_use_id: id, input });
      if (answer.behavior === "allow") await sleep(3_600_000, null, interruption);
    }
  },
  loggedOut() {
    const result = "Not logged in · Please run /login";
    send("result", { subtype: "success", is_error: true, api_error_status: 401, result });
    return sleep(3_600_000, null, interruption);
  },
  shell: (command) => useTool("Bash", { command }, () => execSync(command, { encoding: "utf8" })),
  picture: (data) =>
    useTool("Read", { file_path: "bird.png" }, () => [
      { type: "image", source: { type: "base64", media_type: "image/png", data } },
    ]),
  async rows(count) {
    for (let row = 1; row < count; row += 2) {
      say(`Row ${row} has **bold** words, \`code\` and enough else to be a line of an agent's reply.`);
      await useTool("Bash", { command: `echo row ${row + 1}` }, () => "Some\noutput");
    }
  },
  async stream(perSecond) {
    const event = (type, fields) => send("stream_event", { event: { type, index: 0, ...fields } });
    event("message_start", { message: { id: randomUUID() } });
    event("content_block_start", { content_block: { type: "text", text: "" } });
    for (let word = 1; ; word++) {
      event("content_block_delta", { delta: { type: "text_delta", text: word % 50 ? "word " : "end.\n\n" } });
      await sleep(1000 / perSecond, null, interruption);
    }
  },
};

async function takeTurn({ uuid, message }) {
  interruption = new AbortController();
  send("command_lifecycle", { command_uuid: uuid, state: "started" });
  send("system", { subtype: "init", model: "scripted" });
  const [, scene, given] = /^(\w+)(.*)/s.exec(message.content.at(-1).text);
  let reason = "completed";
  try {
    await SCENES[scene](...JSON.parse(`[${given}]`));
  } catch (error) {
    if (!interruption.signal.aborted) throw error;
    reason = "aborted_streaming";
  }
  send("result", { subtype: "success", is_error: false, terminal_reason: reason });
}

for await (const text of createInterface({ input: process.stdin })) {
  const line = JSON.parse(text);
  if (line.type === "user") takeTurn(line);
  if (line.type === "control_response") answers.get(line.response.request_id)?.(line.response.response);
  if (line.type !== "control_request") continue;
  send("control_response", { response: { subtype: "success", request_id: line.request_id } });
  if (line.request.subtype === "interrupt") interruption?.abort();
}
process.exit();
