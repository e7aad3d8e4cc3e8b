"""Codex's own two ways of asking questions, each with the way back for the answers."""

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import InputRequested
from eyrie_trio.providers.jsonrpc import Fields
from eyrie_trio.providers.questions import Answers, Inquiry, new_question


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
        question = new_question(asked["id"], asked.get("header"), asked["question"], options)
        question["freeText"] |= bool(asked.get("isOther"))
        question["secret"] = bool(asked.get("isSecret"))
        questions.append(question)

    def reply(answers: Answers) -> Fields:
        return {"answers": {key: {"answers": list(values)} for key, values in answers.items()}}

    return Inquiry(InputRequested(input_id, questions), reply)


def from_message(input_id: str, item: Fields) -> Inquiry:
    """Questions that the model asks without waiting. The reply is a part of an ordinary user message."""
    questions = []
    for number, asked in enumerate(item["questions"], 1):
        options = [shapes.QuestionOption(id=label, label=label) for label in asked.get("options") or ()]
        question = new_question(str(number), None, asked["title"], options)
        question["freeText"] = True
        questions.append(question)

    def reply(answers: Answers) -> Fields:
        answered = [question for question in questions if answers.get(question["id"])]
        pairs = [f"{question['text']}\n{', '.join(answers[question['id']])}" for question in answered]
        return {"type": "text", "text": "\n\n".join(pairs)}

    return Inquiry(InputRequested(input_id, questions), reply)
