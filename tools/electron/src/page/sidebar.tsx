import type { Provider, Session } from "eyrie-trio";
import { Icon } from "./icons";

interface Props {
  sessions: Session[];
  providers: Provider[];
  openId: string;
  onOpen(id: string): void;
}

export function Sidebar({ sessions, providers, openId, onOpen }: Props) {
  const names = new Map(providers.map(({ id, name }) => [id, name]));
  return (
    <aside>
      <div class="brand">
        <Icon name="logo" /> Eyrie
      </div>
      <button type="button" class="new" onClick={() => onOpen("")}>
        <Icon name="plus" /> New session
      </button>
      <nav aria-label="Sessions">
        {[...Map.groupBy(sessions, ({ cwd }) => cwd)].map(([cwd, group]) => (
          <section key={cwd}>
            <h2 title={cwd}>{baseName(cwd)}</h2>
            {group.map((session) => (
              <button
                type="button"
                key={session.id}
                data-state={state(session)}
                aria-current={session.id === openId}
                onClick={() => onOpen(session.id)}
              >
                <strong>{session.title ?? "Untitled"}</strong>
                <small>
                  {names.get(session.providerId) ?? session.providerId} · {state(session)}
                </small>
              </button>
            ))}
          </section>
        ))}
      </nav>
    </aside>
  );
}

function state(session: Session): string {
  if (session.pendingRequests > 0) return "needs you";
  if (session.status === "active") return "working";
  return session.lastRunStatus ?? "new";
}

export function baseName(path: string): string {
  return path.split(/[\\/]/).at(-1) || path;
}
