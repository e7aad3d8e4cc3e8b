"""The three ways in which Codex asks questions, each with the way back for the answers."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import InputRequested
from eyrie_trio.providers.jsonrpc import Fields

Answers = Mapping[str, Sequence[str]]


class Inquiry(NamedTuple):
    event: InputRequested
    reply: Callable[[Answers], Fields]


def from_tool(input_id: str, params: Fields) -> Inquiry:
    """The model's own blocking question. Codex wants labels back, so they are the options' ids."""
    questions = []
    for asked in params["questions"]:
        options = [
            shapes.QuestionOption(
                id=option["label"], label=option["label"], description=option["description"]
            )
            for option in asked.get("options") or ()
        ]
        question = _question(asked["id"], asked.get("header"), asked["question"], options)
        question["freeText"] |= bool(asked.get("isOther"))
        question["secret"] = bool(asked.get("isSecret"))
        questions.append(question)

    def reply(answers: Answers) -> Fields:
        return {"answers": {key: {"answers": list(values)} for key, values in answers.items()}}

    return Inquiry(InputRequested(input_id, questions), reply)


def from_form(input_id: str, params: Fields) -> Inquiry:
    """An MCP server's form, a question for each field."""
    fields: dict[str, Fields] = params["requestedSchema"]["properties"]
    questions: list[shapes.Question] = []
    for name, field in fields.items():
        text = "\n".join(filter(None, [None if questions else params["message"], field.get("description")]))
        label = field.get("title") or name
        question = _question(name, label, text or label, _form_options(field))
        question["multiple"] = field.get("type") == "array"
        questions.append(question)

    def reply(answers: Answers) -> Fields:
        content = {
            name: _form_value(field, answers[name]) for name, field in fields.items() if answers.get(name)
        }
        return {"action": "accept", "content": content} if answers else {"action": "decline"}

    return Inquiry(InputRequested(input_id, questions), reply)


def from_message(input_id: str, item: Fields) -> Inquiry:
    """Questions that the model asks without waiting. The reply is a part of an ordinary user message."""
    questions = []
    for number, asked in enumerate(item["questions"], 1):
        options = [shapes.QuestionOption(id=label, label=label) for label in asked.get("options") or ()]
        question = _question(str(number), None, asked["title"], options)
        question["freeText"] = True
        questions.append(question)

    def reply(answers: Answers) -> Fields:
        answered = [question for question in questions if answers.get(question["id"])]
        pairs = [f"{question['text']}\n{', '.join(answers[question['id']])}" for question in answered]
        return {"type": "text", "text": "\n\n".join(pairs)}

    return Inquiry(InputRequested(input_id, questions), reply)


def _question(
    question_id: str, header: str | None, text: str, options: list[shapes.QuestionOption]
) -> shapes.Question:
    question = shapes.Question(
        id=question_id, text=text, options=options, multiple=False, freeText=not options, secret=False
    )
    if header:
        question["header"] = header
    return question


def _form_options(field: Fields) -> list[shapes.QuestionOption]:
    match field.get("items", field):
        case {"type": "boolean"}:
            labels = {"true": "Yes", "false": "No"}
        case {"oneOf": choices} | {"anyOf": choices}:
            labels = {choice["const"]: choice["title"] for choice in choices}
        case {"enum": values}:
            labels = dict(zip(values, field.get("enumNames") or values, strict=True))
        case _:
            labels = {}
    return [shapes.QuestionOption(id=value, label=label) for value, label in labels.items()]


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
