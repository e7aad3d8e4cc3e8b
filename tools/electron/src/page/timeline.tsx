import type { PlanStep, RunCompletedEvent, Session } from "eyrie-trio";
import type { Item, MessageItem, ToolItem } from "eyrie-trio/fold";
import { Component } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { explain } from "../wording";
import { Changes } from "./changes";
import { Diffs } from "./diff";
import { Icon } from "./icons";
import { Markdown } from "./markdown";
import { Approval, describe, Questions } from "./requests";
import { desktop, type Log } from "./state";

const BLOCK_EVENTS = 100;
const AWAY_PIXELS = 60;
const RETRY_MS = 2000;

/** `isHeld` marks a tool call that the agent has announced and cannot have begun. */
type Shown = Item & { isHeld?: boolean };

export function scrollToEnd() {
  document.querySelector(".scroller")?.scrollTo({ top: 0 }); // The column is reversed.
}

export function Timeline({ session, log: { items, loadOlder } }: { session: Session; log: Log }) {
  const [isAway, setAway] = useState(false);
  const latestPlan = items.findLast(({ type }) => type === "plan.updated");
  const waiting = items.filter(isWaiting);
  const awaitedCalls = new Set(waiting.map((item) => "toolCallId" in item && item.toolCallId));

  // A plan replaces the one before it. What waits for the user comes last, and stands in for its tool call.
  const shown = markHeldCalls(items).filter((item) => {
    if (item.type === "plan.updated") return item === latestPlan;
    return item.type === "tool" ? !awaitedCalls.has(item.toolCallId) : !isWaiting(item);
  });
  const blocks = Map.groupBy(shown, ({ openedSeq }) => Math.floor(openedSeq / BLOCK_EVENTS));
  return (
    <div class="scroller" onScroll={(event) => setAway(event.currentTarget.scrollTop < -AWAY_PIXELS)}>
      {isAway && waiting[0] && (
        <div class="jump">
          <button type="button" class="primary" onClick={scrollToEnd}>
            {waiting[0].type === "approval" ? "An approval" : "A question"} is waiting <Icon name="chevron" />
          </button>
        </div>
      )}
      <div class="timeline" role="log">
        {loadOlder && <Older onNear={loadOlder} />}
        {[...blocks].map(([number, rows]) => (
          <Block key={number} items={rows} session={session} />
        ))}
        <Block key="waiting" items={waiting} session={session} />
      </div>
    </div>
  );
}

function isWaiting(item: Item): boolean {
  return (item.type === "approval" || item.type === "input") && item.status === "pending";
}

/**
 * An agent may announce several calls at once, and then ask for each in turn. So a call is taken to be held
 * while it has shown no sign of life, and an earlier call of the same agent that needed approval is open.
 */
function markHeldCalls(items: Item[]): Shown[] {
  const asked = new Set(items.filter((item) => item.type === "approval").map((item) => item.toolCallId));
  const busyAgents = new Set<string>();
  return items.map((item) => {
    if (item.type !== "tool" || item.status !== "running" || item.output) return item;
    const agent = `${item.runId} ${item.parentToolCallId}`;
    if (!asked.has(item.toolCallId)) return busyAgents.has(agent) ? { ...item, isHeld: true } : item;
    busyAgents.add(agent);
    return item;
  });
}

function Older({ onNear }: { onNear(): Promise<void> }) {
  const [failures, setFailures] = useState(0);
  const marker = useRef<HTMLParagraphElement>(null);
  useEffect(() => {
    const observer = new IntersectionObserver(
      (entries) => {
        if (!entries.some(({ isIntersecting }) => isIntersecting)) return;
        observer.disconnect();
        onNear().catch((error) => {
          setTimeout(() => setFailures(failures + 1), RETRY_MS); // That makes a new observer.
          throw error;
        });
      },
      { root: marker.current?.closest(".scroller"), rootMargin: "100% 0px" },
    );
    if (marker.current) observer.observe(marker.current);
    return () => observer.disconnect();
  }, [onNear, failures]);
  return (
    <p class="older" ref={marker}>
      Loading earlier turns…
    </p>
  );
}

/** The fold gives the same object for an unchanged item, so only the block that streams is looked at again. */
class Block extends Component<{ items: Shown[]; session: Session }> {
  shouldComponentUpdate({ items }: { items: Shown[] }) {
    const drawn = this.props.items;
    return items.length !== drawn.length || items.some((item, index) => item !== drawn[index]);
  }

  render() {
    const { items, session } = this.props;
    return (
      <div class="block">
        {items.map((item) => (
          <Row key={item.openedSeq} item={item} session={session} />
        ))}
      </div>
    );
  }
}

function Row({ item, session }: { item: Shown; session: Session }) {
  return useMemo(() => {
    const content = drawItem(item, session);
    return item.parentToolCallId && content ? <div class="sub-agent">{content}</div> : content;
  }, [item]);
}

function drawItem(item: Shown, { id: sessionId, cwd }: Session) {
  switch (item.type) {
    case "message.user":
      if (item.automatic) return <p class="notice">Sent automatically: {item.text}</p>;
      return <p class="prompt">{item.text}</p>;
    case "message":
      return item.role === "reasoning" ? <Reasoning item={item} /> : <Markdown text={item.text} />;
    case "tool":
      return <Tool item={item} sessionId={sessionId} cwd={cwd} />;
    case "approval":
      return <Approval item={item} sessionId={sessionId} cwd={cwd} />;
    case "input":
      return <Questions item={item} sessionId={sessionId} />;
    case "plan.updated":
      return <Plan steps={item.steps} />;
    case "notice":
      return <p class={`notice ${item.level}`}>{explain({ code: item.code, message: item.text })}</p>;
    case "files.changed":
      return <Changes changed={item} cwd={cwd} />;
    case "session.rewound":
      return <p class="notice">Turns were undone here. The agent no longer remembers them.</p>;
    case "run.completed":
      return <Ending {...item} />;
    default:
      return null;
  }
}

function Reasoning({ item }: { item: MessageItem }) {
  return (
    <div class="reasoning">
      <Icon name="think" />
      <Markdown text={item.text} />
    </div>
  );
}

function Tool({ item, sessionId, cwd }: { item: ToolItem & Shown; sessionId: string; cwd: string }) {
  const status = item.isHeld ? "waiting" : item.status;
  const isVisual = Boolean(item.diffs?.length || item.images?.length);
  return (
    <details class="tool" data-status={status} open={isVisual}>
      <summary>
        <Icon name={item.kind} />
        <span>{item.title}</span>
        <small>{status === "completed" ? <Icon name="check" /> : status}</small>
      </summary>
      <Diffs diffs={item.diffs} cwd={cwd} />
      {item.images?.map(({ uploadId }) => (
        <Picture key={uploadId} sessionId={sessionId} uploadId={uploadId} />
      ))}
      {(!isVisual || item.status === "failed" || (item.images && item.output)) && (
        <pre>{item.output || describe(item.input)}</pre>
      )}
    </details>
  );
}

function Picture({ sessionId, uploadId }: { sessionId: string; uploadId: string }) {
  const [address, setAddress] = useState<string>();
  useEffect(() => void desktop.loadImage(sessionId, uploadId).then(setAddress), []);
  return <img src={address} alt="What the tool returned" />;
}

function Plan({ steps }: { steps: PlanStep[] }) {
  return (
    <ul class="plan" aria-label="Plan">
      {steps.map(({ text, status }) => (
        <li data-status={status}>{text}</li>
      ))}
    </ul>
  );
}

function Ending({ status, error, usage }: Pick<RunCompletedEvent, "status" | "error" | "usage">) {
  if (error) return <p class="notice error">{explain(error)}</p>;
  const facts = [
    status === "interrupted" ? "Stopped" : "Done",
    usage?.outputTokens && `${usage.outputTokens.toLocaleString()} tokens`,
    usage?.costUsd && `$${usage.costUsd.toFixed(2)}`,
  ];
  return <p class="ending">{facts.filter(Boolean).join(" · ")}</p>;
}
