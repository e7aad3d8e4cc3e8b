import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { focusPrompt } from "./composer";

interface Props {
  label: string;
  /** Says what a yes would do. If it throws, nothing is asked. */
  ask(): Promise<string>;
  yes: string;
  onYes(): void;
}

/** A button that asks first. */
export function Confirm({ label, ask, yes, onYes }: Props) {
  const [question, setQuestion] = useState("");
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => dialog.current?.showModal(), [question]);

  function close() {
    setQuestion("");
    focusPrompt();
  }

  return (
    <>
      <button type="button" class="chip" onClick={() => ask().then(setQuestion)}>
        {label}
      </button>
      {question && (
        <dialog class="request" ref={dialog} onClose={close}>
          <p>{question}</p>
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
