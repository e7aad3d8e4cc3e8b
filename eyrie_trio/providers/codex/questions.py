"""Codex's own two ways of asking questions, each with the way back for the answers."""

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import InputRequested
from eyrie_trio.providers.contract import InputAnswers
from eyrie_trio.providers.jsonrpc import Fields
from eyrie_trio.providers.questions import Inquiry, choice_question, new_question


def from_tool(input_id: str, params: Fields) -> Inquiry:
    """The model's own blocking question."""
    questions = []
    for asked in params["questions"]:
        question = choice_question(asked["id"], asked)
        question["freeText"] = bool(asked.get("isOther")) or not question["options"]
        question["secret"] = bool(asked.get("isSecret"))
        questions.append(question)

    def reply(answers: InputAnswers) -> Fields:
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

    def reply(answers: InputAnswers) -> Fields:
        answered = [question for question in questions if answers.get(question["id"])]
        pairs = [f"{question['text']}\n{', '.join(answers[question['id']])}" for question in answered]
        return {"type": "text", "text": "\n\n".join(pairs)}

    return Inquiry(InputRequested(input_id, questions), reply)
