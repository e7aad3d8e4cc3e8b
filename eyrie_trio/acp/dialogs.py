"""The dialogs that put an agent's approvals and questions to the editor's user."""

from collections.abc import Iterator, Sequence
from typing import Any, Final

import attrs

from eyrie_trio.acp.content import markdown
from eyrie_trio.acp.editor import Editor, Fields
from eyrie_trio.protocol.shapes import ApprovalOption, Question

Answers = dict[str, list[str]]

_OPTION_KINDS: Final = {
    "allow": "allow_once",
    "allowSession": "allow_always",
    "allowAlways": "allow_always",
    "denyAlways": "reject_always",
}


@attrs.frozen
class Dialog:
    """A dialog about one tool call, `subject`. Its methods return None if the editor did not answer."""

    editor: Editor
    session_id: str
    subject: Fields

    async def approve(self, options: Sequence[ApprovalOption]) -> str | None:
        """Asks for an approval, and returns the chosen option's id.

        Editors bind one key to each kind of button, and the key that denies must not also stop the turn. So
        `cancel` is left out where there is a `deny`. Editors have a Stop button of their own.
        """
        can_deny = any(option["decision"] == "deny" for option in options)
        buttons = [
            _button(option["id"], option["label"], _OPTION_KINDS.get(option["decision"], "reject_once"))
            for option in options
            if not (can_deny and option["decision"] == "cancel")
        ]
        return await self._choose(self.subject, buttons)

    async def answer(self, questions: Sequence[Question]) -> Answers | None:
        """Asks in a form if the editor has forms, and else with buttons. It never asks for a secret."""
        if any(question["secret"] for question in questions):
            return None
        answers = await self._fill_form(questions) if self.editor.can("elicitation", "form") else None
        if answers is not None or not all(question["options"] for question in questions):
            return answers
        answers = {}
        for question in questions:
            if (choice := await self._choose_among(question)) is None:
                return None
            answers |= {question["id"]: choice} if choice else {}
        return answers

    async def _choose_among(self, question: Question) -> list[str] | None:
        """Offers the choices as buttons. Neovim hides the buttons' names, so it gets one choice at a time."""
        choices = list(enumerate(question["options"]))
        is_neovim = "nvim" in str(self.editor.said("clientInfo", "name"))
        for shown in [[choice] for choice in choices] if is_neovim else [choices]:
            buttons = [_button(f"choice-{index}", it["label"], "allow_once") for index, it in shown]
            buttons.append(_button("next", "Skip" if shown[-1] is choices[-1] else "Next", "reject_once"))
            lines = [f"- **{it['label']}** {it.get('description', '')}".rstrip() for _index, it in shown]
            subject = self.subject | {"title": question["text"], "content": [markdown("\n".join(lines))]}
            chosen = await self._choose(subject, buttons)
            if chosen != "next":
                return [option["id"] for index, option in shown if chosen == f"choice-{index}"] or None
        return []

    async def _choose(self, subject: Fields, buttons: list[Fields]) -> str | None:
        params = {"sessionId": self.session_id, "toolCall": subject, "options": buttons}
        match await self.editor.request("session/request_permission", params):
            case {"outcome": {"outcome": "selected", "optionId": str(chosen)}}:
                return chosen if any(button["optionId"] == chosen for button in buttons) else None
        return None

    async def _fill_form(self, questions: Sequence[Question]) -> Answers | None:
        properties = dict(field for pair in enumerate(questions) for field in _form_fields(*pair))
        params = {
            "sessionId": self.session_id,
            "toolCallId": self.subject["toolCallId"],
            "mode": "form",
            "message": "\n".join(question["text"] for question in questions),
            "requestedSchema": {"type": "object", "properties": properties},
        }
        match await self.editor.request("elicitation/create", params):
            case {"action": "accept", "content": dict(content)}:
                filled = {it["id"]: _form_answer(index, it, content) for index, it in enumerate(questions)}
                return {question_id: values for question_id, values in filled.items() if values}
            case {"action": str()}:
                return {}
        return None


def _button(option_id: str, name: str, kind: str) -> Fields:
    return {"optionId": option_id, "name": name, "kind": kind}


def _form_fields(index: int, question: Question) -> Iterator[tuple[str, Fields]]:
    """Yields a question's fields. A field is a choice or a text, so a question that takes both gets two."""
    labels = {"title": question.get("header") or question["text"], "description": question["text"]}
    choices = [
        {"const": option["id"], "title": option["label"], "description": option.get("description")}
        for option in question["options"]
    ]
    if choices and question["multiple"]:
        yield f"choice{index}", {"type": "array", **labels, "items": {"anyOf": choices}}
    elif choices:
        yield f"choice{index}", {"type": "string", **labels, "oneOf": choices}
    if question["freeText"]:
        yield f"text{index}", {"type": "string", **({"title": "Other"} if choices else labels)}


def _form_answer(index: int, question: Question, content: dict[str, Any]) -> list[str]:
    """Reads a question's answers from the form. If it takes only one, typed text wins over a choice."""
    chosen, typed = content.get(f"choice{index}"), content.get(f"text{index}")
    ids = [option["id"] for option in question["options"]]
    values = [value for value in (chosen if isinstance(chosen, list) else [chosen]) if value in ids]
    if question["freeText"] and isinstance(typed, str) and typed.strip():
        values.append(typed)
    return values if question["multiple"] else values[-1:]
