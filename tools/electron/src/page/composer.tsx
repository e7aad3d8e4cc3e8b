import type { ConfigChoice, Provider, Session } from "eyrie-trio";
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Icon, type IconName } from "./icons";
import { desktop, useDraft } from "./state";

interface ComposerProps {
  /** Whose draft it keeps. */
  sessionId: string;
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

export function Composer({ sessionId, busy, onSend, onDraft, onStop, children }: ComposerProps) {
  const [text = "", setText] = useDraft<string>(localStorage, `prompt ${sessionId}`);
  const [sending, setSending] = useState(false);
  const ready = text.trim() !== "" && !sending;
  useEffect(focusPrompt, []);
  useEffect(() => void (text && onDraft?.()), [text !== ""]);

  async function send(event: Event) {
    event.preventDefault();
    if (!ready) return;
    setSending(true);
    const wasSent = await onSend(text).finally(() => setSending(false));
    if (wasSent) setText(""); // Only now, so that a refused prompt is not lost.
  }

  return (
    <form class="composer" onSubmit={send}>
      <textarea
        aria-label="Prompt"
        placeholder={busy ? "Queue a prompt for when this turn ends" : "Ask for a change, or about the code"}
        readOnly={sending}
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
        onKeyDown={(event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && send(event)}
      />
      <div>
        {children}
        <span class="spacer" />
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
      </div>
    </form>
  );
}

export function Queue({ session: { id: sessionId, queue } }: { session: Session }) {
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
          <button type="button" class="link" onClick={() => desktop.unqueue(sessionId, id)}>
            Remove
          </button>
        </li>
      ))}
    </ul>
  );
}

interface Choice {
  value?: string;
  onChange(value: string): void;
}

interface PickerProps extends Choice {
  label: string;
  icon: IconName;
  choices: ConfigChoice[];
}

export function Picker({ label, icon, choices, value, onChange }: PickerProps) {
  function pick(picked: string) {
    onChange(picked);
    focusPrompt();
  }
  return (
    <label class="chip">
      <Icon name={icon} />
      <select aria-label={label} value={value} onChange={(event) => pick(event.currentTarget.value)}>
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

export function ModePicker({ provider, ...choice }: Choice & { provider?: Provider }) {
  const choices = provider?.sessionConfig.find(({ id }) => id === "mode")?.choices;
  return choices ? <Picker label="Mode" icon="shield" choices={choices} {...choice} /> : null;
}
