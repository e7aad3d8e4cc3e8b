import type { Provider, Session } from "eyrie-trio";
import { render } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Composer, ModePicker, Picker } from "./composer";
import { Icon } from "./icons";
import { baseName, Sidebar } from "./sidebar";
import { desktop, useOpenId, useProblem, useSessions, useTimeline } from "./state";
import { Timeline } from "./timeline";

const TITLE_CHARS = 80;

function App() {
  const [problem, dismiss] = useProblem();
  const sessions = useSessions();
  const [openId, open] = useOpenId();
  const [providers, setProviders] = useState<Provider[]>([]);
  useEffect(() => void desktop.listProviders().then(setProviders), []);

  const session = sessions.find(({ id }) => id === openId);
  const provider = providers.find(({ id }) => id === session?.providerId);
  return (
    <>
      <Sidebar sessions={sessions} providers={providers} openId={openId} onOpen={open} />
      {session ? (
        <OpenSession key={session.id} session={session} provider={provider} />
      ) : (
        <NewSession providers={providers} onCreate={open} />
      )}
      {problem && (
        <div class="problem" role="alert">
          {problem}
          <button type="button" onClick={dismiss}>
            Dismiss
          </button>
        </div>
      )}
    </>
  );
}

function OpenSession({ session, provider }: { session: Session; provider?: Provider }) {
  const items = useTimeline(session.id);
  const running = items.findLast(({ type }) => type.startsWith("run."))?.type === "run.started";
  return (
    <main>
      <header>
        <h1>{session.title ?? "Untitled"}</h1>
        <span class="chip" title={session.cwd}>
          <Icon name="folder" />
          {baseName(session.cwd)}
        </span>
      </header>
      <Timeline session={session} items={items} />
      <Composer
        busy={session.status === "active"}
        onSend={(text) => desktop.send(session.id, text).then(() => true)}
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

function NewSession({ providers, onCreate }: { providers: Provider[]; onCreate(id: string): void }) {
  const [chosenId, setChosenId] = useState<string>();
  const [mode, setMode] = useState("ask");
  const [folder, setFolder] = useState<string>();
  const provider = providers.find(({ id, available }) => (chosenId ? id === chosenId : available));
  const choices = providers.map(({ id, name, available }) => ({
    value: id,
    name: available ? name : `${name} (not installed)`,
    disabled: !available,
  }));

  async function chooseFolder() {
    const chosen = await desktop.chooseFolder();
    setFolder(chosen ?? folder);
    return chosen;
  }

  async function begin(text: string) {
    if (!provider || !(folder ?? (await chooseFolder()))) return false;
    const title = [...text.trim().replace(/\s+/g, " ")].slice(0, TITLE_CHARS).join("");
    const session = await desktop.createSession(provider.id, mode, title);
    await desktop.send(session.id, text);
    onCreate(session.id);
    return true;
  }

  return (
    <main class="welcome">
      <Icon name="logo" />
      <h1>What shall we work on?</h1>
      <Composer onSend={begin}>
        <button type="button" class="chip" title={folder} onClick={chooseFolder}>
          <Icon name="folder" />
          {folder ? baseName(folder) : "Choose a folder"}
        </button>
        <Picker label="Agent" icon="agent" choices={choices} value={provider?.id} onChange={setChosenId} />
        <ModePicker provider={provider} value={mode} onChange={setMode} />
      </Composer>
    </main>
  );
}

render(<App />, document.body);
