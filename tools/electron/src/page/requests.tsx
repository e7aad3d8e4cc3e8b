// Approvals and questions. Any client may answer them, so whether they wait is known from the log alone.

import type { Question } from "eyrie-trio";
import type { ApprovalItem, InputItem } from "eyrie-trio/fold";
import { Diffs } from "./diff";
import { Icon } from "./icons";
import { Markdown } from "./markdown";
import { desktop, memory, useDraft } from "./state";

export function Approval({ item, sessionId, cwd }: { item: ApprovalItem; sessionId: string; cwd: string }) {
  if (item.status !== "pending") {
    const chosen = item.options.find(({ id }) => id === item.optionId)?.label ?? item.decision;
    return (
      <p class="answered">
        <Icon name="shield" /> <span>{item.title}</span> <b>{chosen ?? "Not answered"}</b>
      </p>
    );
  }

  return (
    <section class="request" aria-label="Approval">
      <h2>
        <Icon name="shield" /> <span>{item.title}</span>
      </h2>
      {item.text && <Markdown text={item.text} />}
      <Diffs diffs={item.diffs} cwd={cwd} />
      {!item.diffs?.length && item.input !== undefined && <pre>{describe(item.input)}</pre>}
      <footer>
        {item.options.map(({ id, decision, label }) => (
          <button
            type="button"
            key={id}
            class={decision === "allow" ? "primary" : undefined}
            onClick={() => desktop.approve(sessionId, item.approvalId, id)}
          >
            {label}
          </button>
        ))}
      </footer>
    </section>
  );
}

/** A tool's input. A command comes first and as the shell gets it, since in JSON its lines run together. */
export function describe(input: unknown): string {
  const { command, ...rest } = Object(input);
  if (typeof command !== "string") return JSON.stringify(input, null, 2);
  return Object.keys(rest).length > 0 ? `${command}\n\n${JSON.stringify(rest, null, 2)}` : command;
}

interface Answer {
  chosen: string[];
  typed: string;
}

const UNANSWERED: Answer = { chosen: [], typed: "" };

export function Questions({ item, sessionId }: { item: InputItem; sessionId: string }) {
  const store = item.questions.some(({ secret }) => secret) ? memory : sessionStorage;
  const [draft, setDraft] = useDraft<Answer[]>(store, `answers ${sessionId} ${item.inputId}`);
  if (item.status !== "pending") {
    return item.questions.map(({ id, text, options }) => {
      const labels = item.answers?.[id]?.map(
        (answer) => options.find(({ id }) => id === answer)?.label ?? answer,
      );
      return (
        <p class="answered" key={id}>
          <Icon name="check" /> {text} <b>{labels?.join(", ") || "Not answered"}</b>
        </p>
      );
    });
  }

  const answers = item.questions.map((_, index) => draft?.[index] ?? UNANSWERED);
  const given = item.questions.flatMap(({ id }, index) => {
    const { chosen, typed } = answers[index] ?? UNANSWERED;
    const values = typed.trim() ? [...chosen, typed] : chosen;
    return values.length > 0 ? [[id, values] as const] : [];
  });

  async function respond(event: Event, entries: typeof given) {
    event.preventDefault();
    await desktop.answer(sessionId, item.inputId, Object.fromEntries(entries));
    setDraft();
  }

  /** Enter moves to the next question. In the last one it goes back to any that is unanswered, or sends. */
  function onKeyDown(event: KeyboardEvent & { currentTarget: HTMLFormElement }) {
    if (event.key !== "Enter" || event.isComposing) return;
    const fields = [...event.currentTarget.querySelectorAll("fieldset")];
    const current = fields.findIndex((each) => each.matches(":focus-within"));
    const unanswered = item.questions.findIndex(({ id }) => !given.some(([givenId]) => givenId === id));
    const next = fields[current + 1] ?? fields[unanswered];
    if (current < 0 || !next) return;
    event.preventDefault();
    next.querySelector("input")?.focus();
  }

  return (
    <form class="request" aria-label="Question" onKeyDown={onKeyDown} onSubmit={(e) => respond(e, given)}>
      {item.questions.map((question, index) => (
        <Fields
          key={question.id}
          question={question}
          name={`question-${index}`}
          answer={answers[index] ?? UNANSWERED}
          onChange={(answer) => setDraft(answers.with(index, answer))}
        />
      ))}
      <footer>
        <button type="submit" class="primary" disabled={given.length === 0}>
          Answer
        </button>
        <button type="button" onClick={(event) => respond(event, [])}>
          Skip
        </button>
      </footer>
    </form>
  );
}

interface FieldsProps {
  question: Question;
  name: string;
  answer: Answer;
  onChange(answer: Answer): void;
}

/** Where there is one answer, choosing clears the text and typing the choice: what shows is what is sent. */
function Fields({ question, name, answer: { chosen, typed }, onChange }: FieldsProps) {
  function choose(id: string) {
    if (!question.multiple) return onChange({ chosen: [id], typed: "" });
    onChange({
      chosen: chosen.includes(id) ? chosen.filter((other) => other !== id) : [...chosen, id],
      typed,
    });
  }
  const box = {
    "aria-label": "Your own answer",
    placeholder: "Your own answer",
    value: typed,
    onInput: ({ currentTarget }: { currentTarget: HTMLInputElement }) =>
      onChange({ chosen: question.multiple ? chosen : [], typed: currentTarget.value }),
  };
  return (
    <fieldset>
      <legend>{question.text}</legend>
      {question.options.map(({ id, label, description }) => {
        const choice = { name, checked: chosen.includes(id), onChange: () => choose(id) };
        return (
          <label key={id}>
            {question.multiple ? <input type="checkbox" {...choice} /> : <input type="radio" {...choice} />}
            {label} <small>{description}</small>
          </label>
        );
      })}
      {question.freeText &&
        (question.secret ? <input type="password" {...box} /> : <input type="text" {...box} />)}
    </fieldset>
  );
}
