import type { PlanStep, RunCompletedEvent, Session } from "eyrie-trio";
import type { Item, MessageItem, ToolItem } from "eyrie-trio/fold";
import { useMemo } from "preact/hooks";
import { Diffs } from "./diff";
import { Icon } from "./icons";
import { Markdown } from "./markdown";
import { Approval, Questions } from "./requests";

export function Timeline({ session, items }: { session: Session; items: Item[] }) {
  const latestPlan = items.findLast(({ type }) => type === "plan.updated");
  const pending = items.filter((item) => item.type === "approval" && item.status === "pending");
  const awaitedCalls = new Set(pending.map((item) => "toolCallId" in item && item.toolCallId));

  // A plan replaces the one before it, and a pending approval stands in for its tool call.
  const shown = items.filter((item) => {
    if (item.type === "plan.updated") return item === latestPlan;
    return item.type !== "tool" || !awaitedCalls.has(item.toolCallId);
  });
  return (
    <div class="scroller">
      <div class="timeline" role="log">
        {shown.map((item) => (
          <Row key={item.openedSeq} item={item} session={session} />
        ))}
      </div>
    </div>
  );
}

/** The fold gives the same object for an unchanged item, so only what streams is drawn again. */
function Row({ item, session }: { item: Item; session: Session }) {
  return useMemo(() => {
    const content = drawItem(item, session);
    return item.parentToolCallId && content ? <div class="sub-agent">{content}</div> : content;
  }, [item]);
}

function drawItem(item: Item, session: Session) {
  switch (item.type) {
    case "message.user":
      return <p class="prompt">{item.text}</p>;
    case "message":
      return item.role === "reasoning" ? <Reasoning item={item} /> : <Markdown text={item.text} />;
    case "tool":
      return <Tool item={item} cwd={session.cwd} />;
    case "approval":
      return <Approval item={item} session={session} />;
    case "input":
      return <Questions item={item} session={session} />;
    case "plan.updated":
      return <Plan steps={item.steps} />;
    case "notice":
      return <p class={`notice ${item.level}`}>{item.text}</p>;
    case "files.changed":
      return <p class="notice info">Changed {item.files.map((file) => file.path.split(/[\\/]/).pop()).join(", ")}</p>;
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

function Tool({ item, cwd }: { item: ToolItem; cwd: string }) {
  const edits = Boolean(item.diffs?.length);
  return (
    <details class="tool" data-status={item.status} open={edits}>
      <summary>
        <Icon name={item.kind} />
        <span>{item.title}</span>
        <small>{item.status === "completed" ? <Icon name="check" /> : item.status}</small>
      </summary>
      <Diffs diffs={item.diffs} cwd={cwd} />
      {(!edits || item.status === "failed") && (
        <pre>{item.output || JSON.stringify(item.input, null, 2)}</pre>
      )}
    </details>
  );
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
  if (error) return <p class="notice error">{error.message}</p>;
  const facts = [
    status === "interrupted" ? "Stopped" : "Done",
    usage?.outputTokens && `${usage.outputTokens.toLocaleString()} tokens`,
    usage?.costUsd && `$${usage.costUsd.toFixed(2)}`,
  ];
  return <p class="ending">{facts.filter(Boolean).join(" · ")}</p>;
}
