"""Builds questions for the user, from a model's choices or from a form of MCP or ACP."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import InputRequested
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.providers.common.jsonrpc import Fields
from eyrie_trio.providers.contract import InputAnswers, Pending


class Inquiry(NamedTuple):
    """Questions, with the function that turns their answers into the agent's reply."""

    event: InputRequested
    reply: Callable[[InputAnswers], Fields]

    def pending(self, send: Callable[[Fields], None]) -> Pending:
        return Pending(self.event, lambda answers: send(self.reply(answers)))


def from_form(input_id: str, params: Fields) -> Inquiry:
    """Asks one question for each field of the form."""
    fields: dict[str, Fields] = (params.get("requestedSchema") or {}).get("properties") or {}
    if not fields:
        return _confirmation(input_id, params)
    questions: list[shapes.Question] = []
    for name, field in fields.items():
        text = "\n".join(filter(None, [None if questions else params["message"], field.get("description")]))
        label = field.get("title") or name
        question = new_question(name, label, text or label, _form_options(field))
        questions.append(question | {"multiple": field.get("type") == "array"})

    def reply(answers: InputAnswers) -> Fields:
        content = {name: _form_value(fields[name], answers[name]) for name in fields if answers.get(name)}
        return {"action": "accept", "content": content} if answers else {"action": "decline"}

    return Inquiry(InputRequested(input_id, questions), reply)


def new_question(
    question_id: str, header: str | None, text: str, options: list[shapes.QuestionOption]
) -> shapes.Question:
    question = shapes.Question(
        id=question_id, text=text, options=options, multiple=False, freeText=not options, secret=False
    )
    return question | {"header": header} if header else question


def choice_question(question_id: str, asked: Fields) -> shapes.Question:
    """Builds a question that the model asks. Agents want labels back, so a label is its option's id."""
    options = [
        without_absent(id=it["label"], label=it["label"], description=it.get("description") or None)
        for it in asked.get("options") or ()
    ]
    question = new_question(question_id, asked.get("header"), asked["question"], options)
    return question | {"multiple": bool(asked.get("multiSelect")), "freeText": True}


def _confirmation(input_id: str, params: Fields) -> Inquiry:
    """Asks for a yes or a no, when a form has no fields. It may name a page to visit."""
    text = f"{params['message']}\n{params.get('url') or ''}".strip()
    options = [shapes.QuestionOption(id=action, label=action.title()) for action in ("accept", "decline")]

    def reply(answers: InputAnswers) -> Fields:
        is_accepted = "accept" in answers.get("action", ())
        return {"action": "accept", "content": {}} if is_accepted else {"action": "decline"}

    question = new_question("action", params.get("serverName"), text, options)
    return Inquiry(InputRequested(input_id, [question]), reply)


def _form_options(field: Fields) -> list[shapes.QuestionOption]:
    match field.get("items", field):
        case {"type": "boolean"}:
            labels = {"true": "Yes", "false": "No"}
        case {"oneOf": choices} | {"anyOf": choices}:
            labels = {choice["const"]: choice.get("title") or choice["const"] for choice in choices}
        case {"enum": values}:
            labels = dict(zip(values, field.get("enumNames") or values, strict=True))
        case _:
            labels = {}
    return [shapes.QuestionOption(id=str(value), label=str(label)) for value, label in labels.items()]


def _form_value(field: Fields, values: Sequence[str]) -> Any:
    match field.get("type"):
        case "array":
            return list(values)
        case "boolean":
            return values[0] == "true"
        case "integer" | "number":
            with suppress(ValueError, OverflowError):  # Passed on as it is, for the server to refuse.
                number = float(values[0])
                return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return values[0]
