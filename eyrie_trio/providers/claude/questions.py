"""Questions: the model's own, which come as leave to use a tool, and those of MCP servers."""

from typing import Any

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import InputRequested
from eyrie_trio.providers.claude.tools import QUESTION_TOOL
from eyrie_trio.providers.questions import Answers, Inquiry, from_form, new_question


def inquiry_in(input_id: str, request: dict[str, Any]) -> Inquiry | None:
    if request["subtype"] != "elicitation":
        return _from_tool(input_id, request["input"]) if request["tool_name"] == QUESTION_TOOL else None
    schema = request.get("requested_schema") or {}
    if schema.get("properties"):
        return from_form(input_id, {"message": request["message"], "requestedSchema": schema})
    return _confirmation(input_id, request)


def _from_tool(input_id: str, arguments: dict[str, Any]) -> Inquiry:
    questions = []
    for number, asked in enumerate(arguments["questions"], 1):
        options = [_option(offered) for offered in asked.get("options", ())]
        question = new_question(f"q{number}", asked.get("header"), asked["question"], options)
        question["multiple"], question["freeText"] = bool(asked.get("multiSelect")), True
        questions.append(question)

    def reply(answers: Answers) -> dict[str, Any]:
        by_text = {
            each["text"]: ", ".join(answers[each["id"]]) for each in questions if answers.get(each["id"])
        }
        return {"behavior": "allow", "updatedInput": {**arguments, "answers": by_text}}

    return Inquiry(InputRequested(input_id, questions), reply)


def _option(offered: dict[str, Any]) -> shapes.QuestionOption:
    """Its id is its label, so a choice and free text go back alike."""
    option = shapes.QuestionOption(id=offered["label"], label=offered["label"])
    if description := offered.get("description"):
        option["description"] = description
    return option


def _confirmation(input_id: str, request: dict[str, Any]) -> Inquiry:
    """There is nothing to fill in: the server wants a yes, or a page to be visited."""
    text = f"{request['message']}\n{request.get('url', '')}".strip()
    options = [shapes.QuestionOption(id=action, label=action.title()) for action in ("accept", "decline")]
    question = new_question("action", request.get("mcp_server_name"), text, options)

    def reply(answers: Answers) -> dict[str, Any]:
        return (
            {"action": "accept", "content": {}}
            if "accept" in answers.get("action", ())
            else {"action": "decline"}
        )

    return Inquiry(InputRequested(input_id, [question]), reply)
