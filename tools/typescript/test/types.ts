// Compiled, never run: what the published types must accept and refuse.

import type { Event, Eyrie, EyrieError, Mode, NoticeCode, Session, Snapshot, Usage } from "eyrie-trio";
import type { Item } from "eyrie-trio/fold";
import { Eyrie as WebEyrie } from "eyrie-trio/web";

export async function calls(eyrie: Eyrie) {
  (await eyrie.call("session.list")).items satisfies Session[];
  (await eyrie.call("upload.get", { sessionId: "s", uploadId: "u" })).data satisfies Uint8Array | undefined;
  for await (const request of eyrie.each("request.list")) {
    (request.type === "approval.requested" ? request.approvalId : request.inputId) satisfies string;
  }
  // @ts-expect-error: no such method
  await eyrie.call("session.make");
  // @ts-expect-error: it needs parameters
  await eyrie.call("session.get");
  // @ts-expect-error: no such decision
  await eyrie.call("approval.respond", { sessionId: "s", approvalId: "a", decision: "maybe" });
}

export function eventsNarrowByType(event: Event) {
  if (event.type === "message.delta") event.text satisfies string;
  if (event.type === "run.completed") event.usage satisfies Usage | undefined;
  // @ts-expect-error: only some types have it
  event.text;
}

export function itemsNarrowByType(item: Item) {
  if (item.type === "tool") item.output satisfies string;
  if (item.type === "approval" && item.status === "pending") item.options.length;
  if (item.type === "notice") item.level satisfies "info" | "warning" | "error";
  // @ts-expect-error: deltas are folded into messages
  item.type === "message.delta";
}

export async function changesNarrowByEntity(eyrie: Eyrie) {
  for await (const changes of eyrie.followChanges()) {
    for (const change of changes ?? []) {
      if (change.entity === "session") change.value satisfies Session | undefined;
    }
  }
}

export function codesAreChecked(error: EyrieError) {
  error.code === "session.notFound";
  // @ts-expect-error: no such code
  error.code === "daemon.crash";
}

export async function toolsNameTheirOwnInput(eyrie: Eyrie) {
  await eyrie.serveTools("s", [{ name: "open", inputSchema: {}, run: ({ path }: { path: string }) => path }]);
  // @ts-expect-error: it needs a function
  await eyrie.serveTools("s", [{ name: "open", inputSchema: {} }]);
}

export async function runsTakeAProviderOrASession(eyrie: Eyrie) {
  const result = await eyrie.run({ text: "Hi", providerId: "demo", cwd: ".", onApproval: () => "allow" });
  result.text satisfies string;
  await eyrie.run({ text: "Hi", sessionId: "s", model: "m", outputSchema: {}, onQuestion: async () => ({}) });
  // @ts-expect-error: it needs one of them
  await eyrie.run({ text: "Hi" });
  // @ts-expect-error: a session keeps its agent
  await eyrie.run({ text: "Hi", providerId: "demo", sessionId: "s" });
  // @ts-expect-error: no such option
  await eyrie.run({ txet: "Hi", providerId: "demo" });
  // @ts-expect-error: no such decision
  await eyrie.run({ text: "Hi", providerId: "demo", onApproval: () => "yes" });
  // @ts-expect-error: the callback must answer
  await eyrie.run({ text: "Hi", providerId: "demo", onApproval: () => {} });
}

export async function modesAreChecked(eyrie: Eyrie, session: Session) {
  session.sessionConfig.mode satisfies Mode | undefined;
  await eyrie.call("session.update", { sessionId: "s", sessionConfig: { mode: "plan", effort: "high" } });
  // @ts-expect-error: no such mode
  await eyrie.call("session.update", { sessionId: "s", sessionConfig: { mode: "acceptEdit" } });
  // @ts-expect-error: no such mode
  await eyrie.run({ text: "Hi", providerId: "demo", sessionConfig: { mode: "yolo" } });
}

export function eventsHaveTypedCodes(event: Event) {
  if (event.type === "notice") event.code satisfies NoticeCode;
  if (event.type !== "run.completed") return;
  event.error?.code === "provider.rateLimited";
  // @ts-expect-error: no such code
  event.error?.code === "provider.ratelimited";
}

export function aSnapshotsRequestsNeedNoNarrowing({ approvals, inputs, clientTools }: Snapshot) {
  approvals[0]?.approvalId;
  inputs[0]?.questions;
  clientTools[0]?.callId;
  // @ts-expect-error: only a question has it
  approvals[0]?.inputId;
}

export async function eachTakesOnlyLists(eyrie: Eyrie) {
  for await (const session of eyrie.each("session.list")) session satisfies Session;
  // @ts-expect-error: it needs a session
  eyrie.each("run.list");
  // @ts-expect-error: it is no list
  eyrie.each("session.get", { sessionId: "s" });
  // @ts-expect-error: it has items, but no cursor
  eyrie.each("debug.raw", { sessionId: "s", runId: "r" });
}

export function aPageSuppliesItsTransport() {
  new WebEyrie({ transport: async () => new TransformStream<Uint8Array, Uint8Array>() });
  // @ts-expect-error: a page cannot start a command
  new WebEyrie({ shared: true });
}
