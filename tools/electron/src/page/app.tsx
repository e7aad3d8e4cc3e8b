import type { Provider, Session } from "eyrie-trio";
import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { explain } from "../wording";
import { Composer, focusPrompt, ModePicker, Picker, Queue } from "./composer";
import { Confirm } from "./confirm";
import { Icon } from "./icons";
import { baseName, Sidebar } from "./sidebar";
import { desktop, useLog, useOpenId, useProblem, useSessions } from "./state";
import { scrollToEnd, Timeline } from "./timeline";

const TITLE_CHARS = 80;

interface PaneProps {
  /** Empty for a new session, unless that takes the place, and the draft, of a deleted one. */
  sessionId: string;
  providers: Provider[];
  onOpen(id: string): void;
}

function App() {
  const [problem, dismiss] = useProblem();
  const sessions = useSessions();
  const [openId, open] = useOpenId();
  const [providers, setProviders] = useState<Provider[]>([]);
  useEffect(() => void desktop.listProviders().then(setProviders), [openId]);

  const pane = { sessionId: openId, providers, onOpen: open };
  return (
    <>
      <Sidebar sessions={sessions} providers={providers} openId={openId} onOpen={open} />
      {openId ? (
        <OpenSession key={openId} listed={sessions.find(({ id }) => id === openId)} {...pane} />
      ) : (
        <NewSession {...pane} />
      )}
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

function OpenSession({ listed, ...pane }: PaneProps & { listed?: Session }) {
  const log = useLog(pane.sessionId);
  const session = listed ?? log.session;
  if (log.deleted) return <NewSession {...pane} />;
  if (!session) return <main />;

  const provider = pane.providers.find(({ id }) => id === session.providerId);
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
        <Trust session={session} />
        <span class="chip" title={session.cwd}>
          <Icon name="folder" />
          {baseName(session.cwd)}
        </span>
      </header>
      <Timeline session={session} log={log} />
      <Queue session={session} />
      <Composer
        sessionId={session.id}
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
          value={String(session.sessionConfig.mode ?? "ask")}
          onChange={(mode) => desktop.setMode(session.id, mode)}
        />
      </Composer>
    </main>
  );
}

function Trust({ session: { projectId, lastRunId } }: { session: Session }) {
  const [trusted, setTrusted] = useState<boolean>();
  useEffect(() => void desktop.isTrusted(projectId).then(setTrusted), [projectId, lastRunId]);
  if (trusted === undefined) return null;
  const question = trusted
    ? "From the next turn, agents skip this project's own instructions, settings and hooks."
    : "From the next turn, agents use this project's own instructions, settings and hooks. These can run programs.";
  return (
    <Confirm
      label={trusted ? "Trusted" : "Not trusted"}
      ask={async () => question}
      yes={trusted ? "Stop trusting" : "Trust this project"}
      onYes={() => desktop.setTrusted(projectId, !trusted).then(() => setTrusted(!trusted))}
    />
  );
}

function NewSession({ sessionId, providers, onOpen }: PaneProps) {
  const [chosenId, setChosenId] = useState<string>();
  const [mode, setMode] = useState("ask");
  const [folder, setFolder] = useState<string>();
  useEffect(() => void desktop.lastFolder().then(setFolder), []);
  const provider = providers.find(({ id, available }) => (chosenId ? id === chosenId : available));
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
    const session = await desktop.createSession(provider.id, mode, title);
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
          {folder ? baseName(folder) : "Choose a folder"}
        </button>
        <Picker label="Agent" icon="agent" choices={choices} value={provider?.id} onChange={setChosenId} />
        <ModePicker provider={provider} value={mode} onChange={setMode} />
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
