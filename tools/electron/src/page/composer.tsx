import type { ConfigChoice, Provider } from "eyrie-trio";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Icon, type IconName } from "./icons";

interface ComposerProps {
  busy?: boolean;
  /** Gives false if the user backed out. */
  onSend(text: string): Promise<boolean>;
  onStop?(): void;
  children: ComponentChildren;
}

export function Composer({ busy, onSend, onStop, children }: ComposerProps) {
  const [text, setText] = useState("");
  const [sending, setSending] = useState(false);
  const ready = text.trim() !== "" && !busy && !sending;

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
        placeholder="Ask for a change, or about the code"
        autofocus
        readOnly={sending}
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
        onKeyDown={(event) => event.key === "Enter" && !event.shiftKey && !event.isComposing && send(event)}
      />
      <div>
        {children}
        {onStop && !ready ? (
          <button key="stop" type="button" class="round" aria-label="Stop" onClick={onStop}>
            <Icon name="stop" />
          </button>
        ) : (
          <button key="send" type="submit" class="round primary" aria-label="Send" disabled={!ready}>
            <Icon name="send" />
          </button>
        )}
      </div>
    </form>
  );
}

interface Choice {
  value?: string;
  onChange(value: string): void;
}

interface PickerProps extends Choice {
  label: string;
  icon: IconName;
  choices: (ConfigChoice & { disabled?: boolean })[];
}

export function Picker({ label, icon, choices, value, onChange }: PickerProps) {
  return (
    <label class="chip">
      <Icon name={icon} />
      <select aria-label={label} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
        {choices.map((choice) => (
          <option key={choice.value} value={choice.value} disabled={choice.disabled}>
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
