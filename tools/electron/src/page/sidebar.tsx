import type { Provider, Session } from "eyrie-trio";
import type { Board } from "../bridge";
import { Icon } from "./icons";

interface Props {
  board: Board;
  providers: Provider[];
  openId: string;
  onOpen(id: string): void;
}

export function Sidebar({ board: { sessions, projects }, providers, openId, onOpen }: Props) {
  const names = new Map([...providers, ...projects].map(({ id, name }) => [id, name]));
  const inbox = sessions.filter(needsUser).reverse(); // The oldest comes first.
  const others = sessions.filter((session) => !needsUser(session));

  const row = (session: Session, detailId: string) => (
    <button
      type="button"
      key={session.id}
      data-state={state(session)}
      aria-current={session.id === openId}
      onClick={() => onOpen(session.id)}
    >
      <strong>{session.title ?? "Untitled"}</strong>
      <small>
        {state(session)} · {names.get(detailId) ?? detailId}
      </small>
    </button>
  );
  return (
    <aside>
      <div class="brand">
        <Icon name="logo" /> Eyrie
      </div>
      <button type="button" class="new" onClick={() => onOpen("")}>
        <Icon name="plus" /> New session
      </button>
      {inbox.length > 0 && (
        <nav class="inbox" aria-label="Inbox">
          <h2>Inbox · {inbox.length}</h2>
          {inbox.map((session) => row(session, session.projectId))}
        </nav>
      )}
      <nav aria-label="Sessions">
        {[...Map.groupBy(others, ({ projectId }) => projectId)].map(([projectId, group]) => (
          <section key={projectId}>
            <h2>{names.get(projectId)}</h2>
            {group.map((session) => row(session, session.providerId))}
          </section>
        ))}
      </nav>
    </aside>
  );
}

/** A call of a client tool waits for a program, so it does not count. */
function needsUser({ waitingFor = [] }: Session): boolean {
  return waitingFor.includes("approval") || waitingFor.includes("input");
}

function state(session: Session): string {
  if (session.waitingFor?.includes("approval")) return "needs approval";
  if (session.waitingFor?.includes("input")) return "has a question";
  if (session.status === "active") return "working";
  return session.lastRunStatus ?? "new";
}

export function baseName(path: string): string {
  return path.split(/[\\/]/).at(-1) || path;
}
