// Approvals and questions. Any client may answer them, so they are drawn from the log and from nothing else.

import type { Question, Session } from "eyrie-trio";
import type { ApprovalItem, InputItem } from "eyrie-trio/fold";
import { Diffs } from "./diff";
import { Icon } from "./icons";
import { Markdown } from "./markdown";
import { desktop } from "./state";

export function Approval({ item, session }: { item: ApprovalItem; session: Session }) {
  if (item.status !== "pending") {
    const chosen = item.options.find(({ id }) => id === item.optionId)?.label ?? item.decision;
    return (
      <p class="answered">
        <Icon name="shield" /> {item.title} <b>{chosen ?? "Not answered"}</b>
      </p>
    );
  }

  function choose(click: MouseEvent, optionId: string) {
    // The next approval may appear under the pointer between the two halves of a double click.
    if (click.detail <= 1) desktop.approve(session.id, item.approvalId, optionId);
  }

  return (
    <section class="request" aria-label="Approval">
      <h2>
        <Icon name="shield" /> {item.title}
      </h2>
      {item.text && <Markdown text={item.text} />}
      <Diffs diffs={item.diffs} cwd={session.cwd} />
      {!item.diffs?.length && item.input !== undefined && <pre>{JSON.stringify(item.input, null, 2)}</pre>}
      <footer>
        {item.options.map(({ id, decision, label }) => (
          <button
            type="button"
            key={id}
            class={decision === "allow" ? "primary" : undefined}
            onClick={(click) => choose(click, id)}
          >
            {label}
          </button>
        ))}
      </footer>
    </section>
  );
}

export function Questions({ item, session }: { item: InputItem; session: Session }) {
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

  function submit(event: SubmitEvent) {
    event.preventDefault();
    const form = new FormData(event.currentTarget as HTMLFormElement);
    const answers = item.questions.map(({ id, multiple }, index) => {
      const given = form.getAll(`question-${index}`).filter(Boolean);
      return [id, multiple ? given : given.slice(-1)]; // Typed text comes last, and outranks a choice.
    });
    desktop.answer(session.id, item.inputId, Object.fromEntries(answers));
  }

  return (
    <form class="request" aria-label="Question" onSubmit={submit}>
      {item.questions.map((question, index) => (
        <QuestionFields key={question.id} question={question} name={`question-${index}`} />
      ))}
      <footer>
        <button type="submit" class="primary">
          Answer
        </button>
        <button type="button" onClick={() => desktop.answer(session.id, item.inputId, {})}>
          Skip
        </button>
      </footer>
    </form>
  );
}

function QuestionFields({ question, name }: { question: Question; name: string }) {
  const shared = { name, "aria-label": "Your own answer", placeholder: "Your own answer" };
  return (
    <fieldset>
      <legend>{question.text}</legend>
      {question.options.map(({ id, label, description }) => (
        <label key={id}>
          {question.multiple ? (
            <input type="checkbox" name={name} value={id} />
          ) : (
            <input type="radio" name={name} value={id} />
          )}
          {label} <small>{description}</small>
        </label>
      ))}
      {question.freeText &&
        (question.secret ? <input type="password" {...shared} /> : <input type="text" {...shared} />)}
    </fieldset>
  );
}
