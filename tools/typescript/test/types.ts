// Compiled, never run: what the published types must accept and refuse.

import type { Event, Eyrie, EyrieError, Session, Usage } from "eyrie-trio";
import type { Item } from "eyrie-trio/fold";

export async function calls(eyrie: Eyrie) {
  (await eyrie.call("session.list")).items satisfies Session[];
  (await eyrie.call("upload.get", { sessionId: "s", uploadId: "u" })).data satisfies Uint8Array | undefined;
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
