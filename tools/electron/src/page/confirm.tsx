import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { focusPrompt } from "./composer";

interface Props {
  label: string;
  /** Says what a yes would do. If it throws, nothing is asked. */
  ask(): Promise<ComponentChildren>;
  yes: string;
  onYes(): void;
}

/** A button that asks first. */
export function Confirm({ label, ask, yes, onYes }: Props) {
  const [question, setQuestion] = useState<ComponentChildren>();
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), [question]);

  function close() {
    setQuestion(undefined);
    focusPrompt();
  }

  return (
    <>
      <button type="button" class="chip" onClick={() => ask().then(setQuestion)}>
        {label}
      </button>
      {question && (
        <dialog class="request" ref={dialog} onClose={close}>
          {question}
          <form method="dialog">
            <footer>
              <button type="submit">Cancel</button>
              <button type="submit" class="primary" onClick={onYes}>
                {yes}
              </button>
            </footer>
          </form>
        </dialog>
      )}
    </>
  );
}
