"""Questions: the model's own, which come as leave to use a tool, and those of MCP servers."""

from typing import Any

from eyrie_trio.protocol.events import InputRequested
from eyrie_trio.protocol.shapes import Question
from eyrie_trio.providers.claude.tools import QUESTION_TOOL
from eyrie_trio.providers.contract import InputAnswers
from eyrie_trio.providers.questions import Inquiry, choice_question, from_form


def inquiry_in(input_id: str, request: dict[str, Any]) -> Inquiry | None:
    if request["subtype"] != "elicitation":
        return _from_tool(input_id, request["input"]) if request["tool_name"] == QUESTION_TOOL else None
    form = {"requestedSchema": request.get("requested_schema"), "serverName": request.get("mcp_server_name")}
    return from_form(input_id, request | form)


def questions_in(arguments: dict[str, Any]) -> list[Question]:
    return [choice_question(f"q{number}", asked) for number, asked in enumerate(arguments["questions"], 1)]


def _from_tool(input_id: str, arguments: dict[str, Any]) -> Inquiry:
    questions = questions_in(arguments)

    def reply(answers: InputAnswers) -> dict[str, Any]:
        answered = [question for question in questions if answers.get(question["id"])]
        by_text = {question["text"]: ", ".join(answers[question["id"]]) for question in answered}
        return {"behavior": "allow", "updatedInput": {**arguments, "answers": by_text}}

    return Inquiry(InputRequested(input_id, questions), reply)
