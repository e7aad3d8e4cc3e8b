// The fold from events to the timeline that a UI draws. It needs nothing of Node, so a page can use it.

import type * as wire from "./protocol.js";
import { GROUPING } from "./protocol.js";

const ENVELOPE = ["type", "sessionId", "providerId", "sessionSeq", "seq", "occurredAt"] as const;

type Fields<Source> = Omit<Source, (typeof ENVELOPE)[number]> & { openedSeq: number };
type Answered<Request, Answer extends { status: string }> = Fields<Request> &
  Omit<Fields<Answer>, "status"> & { status: Answer["status"] | "pending" };

export type MessageItem = Fields<wire.MessageDeltaEvent> & { type: "message"; done: boolean };
export type ToolItem = Fields<wire.ToolStartedEvent> &
  Omit<Fields<wire.ToolCompletedEvent>, "status"> & {
    type: "tool";
    status: wire.ToolStatus | "running";
    output: string;
  };
export type ApprovalItem = Answered<wire.ApprovalRequestedEvent, wire.ApprovalResolvedEvent> & {
  type: "approval";
};
export type InputItem = Answered<wire.InputRequestedEvent, wire.InputResolvedEvent> & { type: "input" };
export type ClientToolItem = Answered<wire.ClientToolRequestedEvent, wire.ClientToolResolvedEvent> & {
  type: "clientTool";
};

type Single<Source> = Source extends wire.Event
  ? (typeof GROUPING)[Source["type"]][0] extends "single"
    ? Fields<Source> & { type: Source["type"] }
    : never
  : never;

/** `openedSeq` is both an item's identity and its place. Any other event is an item by itself. */
export type Item = MessageItem | ToolItem | ApprovalItem | InputItem | ClientToolItem | Single<wire.Event>;

/**
 * Events in, items out. The result depends only on which events were added: not on their order, on repeats,
 * or on whether they came live or from the full or the settled view.
 */
export class Timeline {
  #groups = new Map<string, Group>();
  #stale = new Set<Group>();
  #shown: Item[] = [];
  #rewound: [afterSeq: number, throughSeq: number][] = [];

  constructor(events: Iterable<wire.Event> = []) {
    this.add(events);
  }

  add(events: Iterable<wire.Event>): void {
    for (const event of events) {
      if (!Object.hasOwn(GROUPING, event.type)) continue;
      const [kind, idField] = GROUPING[event.type];
      const key = `${kind} ${Reflect.get(event, idField)}`;
      const group = this.#groups.get(key) ?? { rows: new Map(), latest: event };
      if (group.rows.has(event.sessionSeq)) continue;
      this.#groups.set(key, group);
      this.#addTo(group, event);
      if (event.type === "session.rewound") {
        this.#rewound.push([event.afterSeq, event.sessionSeq - event.seq]);
        this.#replace(event.afterSeq, event.sessionSeq - event.seq);
      }
    }
  }

  /** A new array each time. An item that has not changed is the same object, so a UI can skip drawing it. */
  get items(): Item[] {
    return this.last(Infinity);
  }

  /** The end of `items`, at a cost that does not depend on how many come before. */
  last(count: number): Item[] {
    for (const group of this.#stale) {
      const ordered = [...group.rows.values()].sort((a, b) => a.sessionSeq - b.sessionSeq);
      this.#show(group, build(ordered as Rows) as Item | undefined);
    }
    this.#stale.clear();
    return this.#shown.slice(Math.max(this.#shown.length - count, 0));
  }

  #addTo(group: Group, event: wire.Event): void {
    const { item, latest } = group;
    const isNext = event.sessionSeq > latest.sessionSeq;
    const appends =
      isNext && isDelta(event) && !latest.type.endsWith(".completed") && !this.#stale.has(group);
    if (appends && item?.type === "message") this.#show(group, { ...item, text: item.text + event.text });
    else if (appends && item?.type === "tool")
      this.#show(group, { ...item, output: item.output + event.text });
    else this.#stale.add(group);
    group.rows.set(event.sessionSeq, event);
    if (isNext) group.latest = event;
  }

  #show(group: Group, item: Item | undefined): void {
    const before = group.item?.openedSeq;
    group.item = item;
    if (before !== undefined && before !== item?.openedSeq) this.#replace(before - 1, before);
    if (!item) return;
    const seq = item.openedSeq;
    if (!this.#rewound.some(([after, through]) => after < seq && seq <= through))
      this.#replace(seq - 1, seq, item);
  }

  #replace(afterSeq: number, throughSeq: number, ...items: Item[]): void {
    const start = countThrough(this.#shown, afterSeq);
    this.#shown.splice(start, countThrough(this.#shown, throughSeq) - start, ...items);
  }
}

/** The events of one item, by number, and what was last built from them. */
interface Group {
  rows: Map<number, wire.Event>;
  latest: wire.Event;
  item?: Item;
}

/** How many of these items, which are in order, opened at or before `seq`. */
function countThrough(items: Item[], seq: number): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((items[middle] as Item).openedSeq <= seq) low = middle + 1;
    else high = middle;
  }
  return low;
}

type Rows = [wire.Event, ...wire.Event[]];

/** Nothing for a retracted message, or while too little of an item has been seen to draw it. */
function build(rows: Rows): object | undefined {
  const [first] = rows;
  const last = rows.at(-1) ?? first;
  const [kind] = GROUPING[first.type];
  switch (kind) {
    case "message":
      if (last.type === "message.retracted") return undefined;
      return { ...merged(kind, rows), text: text(rows, last), done: last.type === "message.completed" };
    case "tool":
      if (first.type !== "tool.started" && last.type !== "tool.completed") return undefined;
      return { status: "running", ...merged(kind, rows), output: text(rows, last) };
    case "single":
      return merged(first.type, rows);
    default:
      return first.type === `${kind}.requested` ? { status: "pending", ...merged(kind, rows) } : undefined;
  }
}

/** The fields of the rows that are not deltas, later over earlier, as an item. */
function merged(type: string, rows: Rows): object {
  // Deltas come and go with the view, so nothing but their text may show once there is another row.
  const [first = rows[0], ...later] = rows.filter((row) => !isDelta(row));
  const fields: Record<string, unknown> = Object.assign({}, first, ...later);
  for (const name of ENVELOPE) delete fields[name];
  return { type, openedSeq: first.sessionSeq, ...fields, runId: first.runId, createdAt: first.createdAt };
}

function text(rows: Rows, last: wire.Event): string {
  const deltas = rows.filter(isDelta).map((row) => row.text);
  if (last.type === "message.completed") return last.text || deltas.join("");
  if (last.type !== "tool.completed") return deltas.join("");
  const output = last.output ?? "";
  return last.truncated ? deltas.join("") || output : output || deltas.join("");
}

function isDelta(event: wire.Event): event is wire.MessageDeltaEvent | wire.ToolDeltaEvent {
  return event.type === "message.delta" || event.type === "tool.delta";
}
