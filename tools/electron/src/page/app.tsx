import type { Mode, Project, Provider } from "eyrie-trio";
import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Board } from "../bridge";
import { explain } from "../wording";
import { Composer, focusPrompt, ModePicker, modesOf, Picker } from "./composer";
import { Confirm } from "./confirm";
import { Icon } from "./icons";
import { baseName, Sidebar } from "./sidebar";
import { desktop, useBoard, useDraft, useLog, useOpenId, useProblem } from "./state";
import { scrollToEnd, Timeline } from "./timeline";
import { WorktreeChanges } from "./worktree";

const TITLE_CHARS = 80;

interface PaneProps {
  /** Empty for a new session, unless that takes the place, and the draft, of a deleted one. */
  sessionId: string;
  providers: Provider[];
  onOpen(id: string): void;
}

function App() {
  const [problem, dismiss] = useProblem();
  const board = useBoard();
  const [openId, open] = useOpenId();
  const [providers, setProviders] = useState<Provider[]>([]);
  useEffect(() => void desktop.listProviders().then(setProviders), [openId]);

  const pane = { sessionId: openId, providers, onOpen: open };
  return (
    <>
      <Sidebar board={board} providers={providers} openId={openId} onOpen={open} />
      {openId ? <OpenSession key={openId} board={board} {...pane} /> : <NewSession {...pane} />}
      {problem && (
        <div class="problem" role="alert">
          <p>{problem.message}</p>
          {(problem.isDisconnected || providers.length === 0) && <TryAgain />}
          <button type="button" class="link" onClick={dismiss}>
            Dismiss
          </button>
        </div>
      )}
    </>
  );
}

function OpenSession({ board, ...pane }: PaneProps & { board: Board }) {
  const log = useLog(pane.sessionId);
  const session = board.sessions.find(({ id }) => id === pane.sessionId) ?? log.session;
  if (log.deleted) return <NewSession {...pane} />;
  if (!session) return <main />;

  const provider = pane.providers.find(({ id }) => id === session.providerId);
  const project = board.projects.find(({ id }) => id === session.projectId);
  const running = session.lastRunStatus === "running";
  async function send(text: string) {
    await desktop.send(pane.sessionId, text);
    scrollToEnd();
    return true;
  }

  return (
    <main>
      <header>
        <h1>{session.title ?? "Untitled"}</h1>
        {project && <Trust project={project} />}
        <span class="chip" title={session.cwd}>
          <Icon name="folder" />
          <span>{baseName(session.cwd)}</span>
        </span>
      </header>
      <Timeline session={session} log={log} />
      <WorktreeChanges session={session} />
      <Composer
        sessionId={session.id}
        queue={session.queue}
        busy={session.status === "active"}
        onSend={send}
        onDraft={() => desktop.warm(session.id)}
        onStop={running ? () => desktop.stop(session.id) : undefined}
      >
        <span class="chip">
          <Icon name="agent" />
          {provider?.name ?? session.providerId}
        </span>
        <ModePicker
          provider={provider}
          value={session.sessionConfig.mode ?? "ask"}
          onChange={(mode) => desktop.setMode(session.id, mode)}
        />
      </Composer>
    </main>
  );
}

function Trust({ project: { id, trusted } }: { project: Project }) {
  const question = trusted
    ? "From the next turn, agents skip this project's own instructions, settings and hooks."
    : "From the next turn, agents use this project's own instructions, settings and hooks. These can run programs.";
  return (
    <Confirm
      label={trusted ? "Trusted" : "Not trusted"}
      ask={async () => question}
      yes={trusted ? "Stop trusting" : "Trust this project"}
      onYes={() => desktop.setTrusted(id, !trusted)}
    />
  );
}

function NewSession({ sessionId, providers, onOpen }: PaneProps) {
  const [chosenId, setChosenId] = useDraft<string>(localStorage, "agent");
  const [chosenMode, setMode] = useDraft<Mode>(localStorage, "mode");
  const [inWorktree = false, setInWorktree] = useDraft<boolean>(localStorage, "worktree");
  const [folder, setFolder] = useState<string>();
  useEffect(() => void desktop.lastFolder().then(setFolder), []);
  const provider = providers.find(({ id }) => id === chosenId) ?? providers.find(({ available }) => available);
  const mode = modesOf(provider)?.find(({ value }) => value === chosenMode)?.value ?? "ask";
  // Many agents are known only by name. Those have no minimum version, and are offered once they are installed.
  const offered = providers.filter((each) => each.available || each.minimumVersion || !each.builtin);
  const choices = offered.map(({ id, name, available }) => ({
    value: id,
    name: available ? name : `${name} (not installed)`,
  }));

  async function chooseFolder() {
    const chosen = await desktop.chooseFolder();
    setFolder(chosen ?? folder);
    return chosen;
  }

  async function begin(text: string) {
    if (!provider?.available || !(folder ?? (await chooseFolder()))) return false;
    const title = [...text.trim().replace(/\s+/g, " ")].slice(0, TITLE_CHARS).join("");
    const session = await desktop.createSession(provider.id, mode, title, inWorktree);
    if (mode === "full") setMode(); // The user gives full access to one session at a time.
    await desktop.send(session.id, text);
    onOpen(session.id);
    return true;
  }

  return (
    <main class="welcome">
      <Icon name="logo" />
      <h1>What shall we work on?</h1>
      {sessionId && (
        <p class="notice warning">That session was deleted elsewhere. Start a new one, or pick another.</p>
      )}
      <Composer sessionId={sessionId} onSend={begin}>
        <button type="button" class="chip" title={folder} onClick={chooseFolder}>
          <Icon name="folder" />
          <span>{folder ? baseName(folder) : "Choose a folder"}</span>
        </button>
        <Picker label="Agent" icon="agent" choices={choices} value={provider?.id} onChange={setChosenId} />
        <ModePicker provider={provider} value={mode} onChange={setMode} />
        <label class="chip" title="Work on a new branch in a separate checkout, and merge when it is done">
          <input type="checkbox" checked={inWorktree} onChange={() => setInWorktree(!inWorktree)} />
          Worktree
        </label>
      </Composer>
      {provider?.problem && (
        <p class="notice warning">
          {explain({ code: "provider.unavailable", message: provider.problem })} <TryAgain />
        </p>
      )}
    </main>
  );
}

function TryAgain() {
  return (
    <button type="button" class="link" onClick={start}>
      Try again
    </button>
  );
}

function start() {
  render(null, document.body);
  render(<App />, document.body);
}

function onClick(click: MouseEvent) {
  if (!(click.target as Element).closest("button")) return;
  // Between the two halves of a double click, another button may come under the pointer: the next approval's.
  if (click.detail > 1) {
    click.preventDefault();
    click.stopPropagation();
  }
  focusPrompt();
}

document.addEventListener("click", onClick, { capture: true });
start();
