import type { ConfigField, Mode, Provider, Session } from "eyrie-trio";
import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { Icon, type IconName } from "./icons";
import { desktop, useDraft } from "./state";

interface ComposerProps {
  /** Whose draft it keeps. */
  sessionId: string;
  queue?: Session["queue"];
  busy?: boolean;
  /** Gives false if the user backed out. */
  onSend(text: string): Promise<boolean>;
  /** Called when a prompt is begun, or a kept one shown. */
  onDraft?(): void;
  onStop?(): void;
  children: ComponentChildren;
}

export function focusPrompt() {
  document.querySelector<HTMLElement>(".composer textarea")?.focus();
}

export function Composer({ sessionId, queue, busy, onSend, onDraft, onStop, children }: ComposerProps) {
  const [text = "", setText] = useDraft<string>(localStorage, `prompt ${sessionId}`);
  const latestText = useRef(text);
  latestText.current = text;
  const [sending, setSending] = useState(false);
  const ready = text.trim() !== "" && !sending;
  useEffect(focusPrompt, []);
  useEffect(() => void (text && onDraft?.()), [text !== ""]);

  async function send(event: Event) {
    event.preventDefault();
    if (!ready) return;
    setSending(true);
    const wasSent = await onSend(text).finally(() => setSending(false));
    // Clearing only now keeps a refused prompt. What `takeBack` added meanwhile stays in the box.
    if (wasSent) setText(latestText.current.slice(text.length).trimStart());
  }

  function takeBack(queued: string) {
    latestText.current = [latestText.current, queued].filter(Boolean).join("\n\n");
    setText(latestText.current);
  }

  return (
    <>
      {queue && <Queue sessionId={sessionId} queue={queue} onRemoved={takeBack} />}
      <form class="composer" onSubmit={send}>
        <textarea
          aria-label="Prompt"
          placeholder={busy ? "Queue a prompt for when this turn ends" : "Ask for a change, or about the code"}
          readOnly={sending}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
          onKeyDown={(event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && send(event)}
        />
        <footer>
          <div>{children}</div>
          {onStop && (
            <button type="button" class="round" aria-label="Stop" onClick={onStop}>
              <Icon name="stop" />
            </button>
          )}
          {(ready || !onStop) && (
            <button type="submit" class="round primary" aria-label="Send" disabled={!ready}>
              <Icon name="send" />
            </button>
          )}
        </footer>
      </form>
    </>
  );
}

interface QueueProps {
  sessionId: string;
  queue: Session["queue"];
  onRemoved(text: string): void;
}

function Queue({ sessionId, queue, onRemoved }: QueueProps) {
  const remove = (id: string, text: string) => desktop.unqueue(sessionId, id).then(() => onRemoved(text));
  return (
    <ul class="queue" aria-label="Queue">
      {queue.resumesAt && (
        <li>The agent goes on by itself at {new Date(queue.resumesAt).toLocaleString()}.</li>
      )}
      {queue.items.map(({ id, text }, place) => (
        <li key={id}>
          <small>{queue.held ? "Paused" : "Queued"}</small>
          <span title={text}>{text}</span>
          {queue.held && place === 0 && (
            <button type="button" class="link" onClick={() => desktop.resumeQueue(sessionId)}>
              Resume
            </button>
          )}
          <button type="button" class="link" title="Move back to the box" onClick={() => remove(id, text)}>
            Remove
          </button>
        </li>
      ))}
    </ul>
  );
}

interface Choice<Value> {
  value?: Value;
  onChange(value: Value): void;
}

interface PickerProps<Value> extends Choice<Value> {
  label: string;
  icon: IconName;
  choices: { value: Value; name: string }[];
}

export function Picker<Value extends string>({ label, icon, choices, value, onChange }: PickerProps<Value>) {
  function pick(index: number) {
    if (choices[index]) onChange(choices[index].value);
    focusPrompt();
  }
  return (
    <label class="chip">
      <Icon name={icon} />
      <select aria-label={label} value={value} onChange={(event) => pick(event.currentTarget.selectedIndex)}>
        {choices.map((choice) => (
          <option key={choice.value} value={choice.value}>
            {choice.name}
          </option>
        ))}
      </select>
      <Icon name="chevron" />
    </label>
  );
}

type ModeField = Omit<ConfigField, "choices"> & { choices?: { value: Mode; name: string }[] };

export function modesOf(provider?: Provider) {
  return provider?.sessionConfig.find((field): field is ModeField => field.id === "mode")?.choices;
}

export function ModePicker({ provider, ...choice }: Choice<Mode> & { provider?: Provider }) {
  const choices = modesOf(provider);
  return choices ? <Picker label="Mode" icon="shield" choices={choices} {...choice} /> : null;
}
