"""What an agent waits for: permissions, which the mode may give, and answers to questions."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final, NamedTuple

import orjson

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import (
    ApprovalRequested,
    ApprovalResolved,
    Body,
    InputRequested,
    InputResolved,
    Notice,
)
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.providers.acp import settings
from eyrie_trio.providers.acp.client_tools import ClientTools
from eyrie_trio.providers.acp.profile import Edit, Profile
from eyrie_trio.providers.acp.settings import AgentSettings
from eyrie_trio.providers.acp.tools import ToolCall, content_text
from eyrie_trio.providers.common.jsonrpc import Fields, RequestId, fields_of
from eyrie_trio.providers.common.requests import Inquiry, choice_question, from_form
from eyrie_trio.providers.contract import ApprovalAnswer, InputAnswers, Launch

Reply = Callable[[RequestId, Fields], None]

PERMISSION_CANCELLED: Final = {"outcome": {"outcome": "cancelled"}}
FORM_CANCELLED: Final = {"action": "cancel"}

_DECISIONS: Final[dict[str, shapes.OptionDecision]] = {
    "allow_once": "allow",
    "allow_always": "allowAlways",
    "reject_once": "deny",
    "reject_always": "denyAlways",
}


class _Approval(NamedTuple):
    request_id: RequestId
    call: ToolCall
    options: list[shapes.ApprovalOption]
    subject: str


class _Input(NamedTuple):
    request_id: RequestId
    reply: Callable[[InputAnswers], Fields]
    cancellation: Fields


class Requests:
    """The requests that are open, under ids of ours: the agent's start again with each process."""

    def __init__(self, reply: Reply, launch: Launch, profile: Profile, settings: AgentSettings) -> None:
        self._reply = reply
        self._launch = launch
        self._profile = profile
        self._approvals: dict[str, _Approval] = {}
        self._inputs: dict[str, _Input] = {}
        self._settings = settings
        self._told: set[str] = set()
        self._grants: dict[str, str] = dict(launch.grants)  # The option that was chosen, by subject.
        self.client_tools = ClientTools(launch.options.tools)

    def on_permission(self, request_id: RequestId, params: Fields, call: ToolCall) -> list[Body]:
        patch = params["toolCall"]
        if asked := (patch.get("_meta") or {}).get("qwenQuestions"):
            return self._ask(request_id, _from_questions(asked, params["options"]), PERMISSION_CANCELLED)
        options = [self._option(option, call) for option in params["options"] if option["kind"] in _DECISIONS]
        subject = _subject(call, patch)
        if option_id := self._already_allowed(call, subject, options):
            self._reply(request_id, _selected(option_id))
            return []
        mode, name, notices = self._settings.mode, self._launch.program.name, list[Body]()
        if self._mode_allows(call) and (allow := _first(options, "allow")):
            if mode == "full" or not self._rule_asks(call, options):
                self._reply(request_id, _selected(allow))
                return self._once(settings.overriding(name)) if mode == "full" else []
            notices = self._once(settings.limited(name))
        approval = ApprovalRequested(
            new_id(),
            "plan" if call.is_plan else "tool",
            call.whole_title,
            options,
            tool_call_id=call.id,
            text=content_text(patch) or None,
            input=patch.get("rawInput") or call.shown.get("input"),
            diffs=call.shown.get("diffs"),
            parent_tool_call_id=call.parent,
        )
        self._approvals[approval.approval_id] = _Approval(request_id, call, options, subject)
        return [*notices, approval]

    def on_form(self, request_id: RequestId, params: Fields) -> list[Body]:
        return self._ask(request_id, from_form(new_id(), params), FORM_CANCELLED)

    def answer_approval(self, approval_id: str, answer: ApprovalAnswer) -> bool:
        """False if it was no longer waiting."""
        if (approval := self._approvals.pop(approval_id, None)) is None:
            return False
        approval.call.is_denied = not answer.decision.startswith("allow")
        option_id = answer.option_id or _first(approval.options, answer.decision)
        if any(each["id"] == option_id and each.get("mode") == "acceptEdits" for each in approval.options):
            self._settings.accept_edits()
            asking = [option for option in approval.options if option.get("mode") == "ask"]
            option_id = _first(asking or approval.options, "allow")
        self._reply(approval.request_id, _selected(option_id) if option_id else PERMISSION_CANCELLED)
        return True

    def grant_for(self, approval_id: str, answer: ApprovalAnswer) -> list[str] | None:
        """ACP does not say how far an option reaches. So it is chosen again only for the same request."""
        if (approval := self._approvals.get(approval_id)) is None:
            return None
        option_id = answer.option_id or _first(approval.options, answer.decision)
        chosen = [option for option in approval.options if option["id"] == option_id and "mode" not in option]
        return [approval.subject, chosen[0]["id"]] if _first(chosen, "allowSession") else None

    def answer_input(self, input_id: str, answers: InputAnswers) -> None:
        if waiting := self._inputs.pop(input_id, None):
            self._reply(waiting.request_id, waiting.reply(answers))

    def has_questions(self) -> bool:
        return bool(self._inputs) or self.client_tools.has_calls()

    def cancel(self, request_id: RequestId | None = None) -> list[Body]:
        """Tells the agent that one request, or each of them, will get no answer."""
        bodies = self.client_tools.cancel() if request_id is None else []
        for approval_id, approval in list(self._approvals.items()):
            if request_id in (None, approval.request_id):
                self._reply(self._approvals.pop(approval_id).request_id, PERMISSION_CANCELLED)
                bodies.append(ApprovalResolved(approval_id, "cancelled"))
        for input_id, waiting in list(self._inputs.items()):
            if request_id in (None, waiting.request_id):
                self._reply(self._inputs.pop(input_id).request_id, waiting.cancellation)
                bodies.append(InputResolved(input_id, "cancelled"))
        return bodies

    def _ask(self, request_id: RequestId, inquiry: Inquiry, cancellation: Fields) -> list[Body]:
        self._inputs[inquiry.event.input_id] = _Input(request_id, inquiry.reply, cancellation)
        return [inquiry.event]

    def _option(self, offered: Fields, call: ToolCall) -> shapes.ApprovalOption:
        option_id, decision = offered["optionId"], _DECISIONS[offered["kind"]]
        says_so = self._profile.asking_mode is None and "this session" in offered["name"].lower()
        if decision == "allowAlways" and (option_id in self._profile.session_options or says_so):
            decision = "allowSession"
        option = shapes.ApprovalOption(id=option_id, decision=decision, label=offered["name"])
        if call.is_plan and option_id in self._profile.plan_option_modes:
            option["mode"] = self._profile.plan_option_modes[option_id]
        is_about_edits = call.is_plan or (call.shown["kind"] == "edit" and self._settings.mode != "plan")
        if is_about_edits and option_id == self._profile.all_edits_option:
            option["mode"] = "acceptEdits"
        return option

    def _already_allowed(
        self, call: ToolCall, subject: str, options: list[shapes.ApprovalOption]
    ) -> str | None:
        if self.client_tools.behind(call):
            return _first(options, "allow")  # The client is asked to carry it out.
        granted = [option for option in options if option["id"] == self._grants.get(subject)]
        return None if self._settings.mode == "plan" else _first(granted, "allowSession")

    def _mode_allows(self, call: ToolCall) -> bool:
        mode = self._settings.mode
        if call.is_plan:
            return False
        if mode == "acceptEdits" and call.shown["kind"] == "edit" and call.paths():
            return all(map(self._is_ordinary_file, call.paths()))
        return mode == "full"

    def _rule_asks(self, call: ToolCall, options: list[shapes.ApprovalOption]) -> bool:
        always = any(option["decision"] in ("allowSession", "allowAlways") for option in options)
        return any(self._profile.rule_asks_about(Edit(path, *call.texts(), always)) for path in call.paths())

    def _once(self, notice: Notice) -> list[Body]:
        is_new = notice.code not in self._told
        self._told.add(notice.code)
        return [notice] if is_new else []

    def _is_ordinary_file(self, path: str) -> bool:
        """Inside the session's folders, and not one through which an edit could have a command run later."""
        target = Path(path).resolve()
        roots = [Path(root).resolve() for root in (self._launch.cwd, *self._launch.options.additional_dirs)]
        guarded = {".git", *(self._profile.trust.settings if self._profile.trust else ())}
        inside = [target.relative_to(root).parts for root in roots if target.is_relative_to(root)]
        return bool(inside) and all(part.lower() not in guarded for parts in inside for part in parts)


def _subject(call: ToolCall, patch: Fields) -> str:
    """What a request is for, without what differs each time, such as an edit's text."""
    kind, given = patch.get("kind"), fields_of(patch.get("rawInput"))
    what = (
        sorted(set(call.paths()))
        if kind == "edit"
        else [patch.get("title"), given.get("command"), call.paths()]
    )
    return hashlib.sha256(orjson.dumps([call.name, kind, what])).hexdigest()


def _first(options: Sequence[shapes.ApprovalOption], decision: shapes.OptionDecision) -> str | None:
    return next((option["id"] for option in options if option["decision"] == decision), None)


def _selected(option_id: str) -> Fields:
    return {"outcome": {"outcome": "selected", "optionId": option_id}}


def _from_questions(asked: list[Fields], options: list[Fields]) -> Inquiry:
    """Qwen Code asks within a permission request, and wants each answer as text under its index."""
    submit = next(option["optionId"] for option in options if option["kind"] == "allow_once")
    questions = [choice_question(str(index), entry) for index, entry in enumerate(asked)]

    def reply(answers: InputAnswers) -> Fields:
        texts = {index: ", ".join(values) for index, values in answers.items()}
        return _selected(submit) | {"answers": texts} if answers else PERMISSION_CANCELLED

    return Inquiry(InputRequested(new_id(), questions), reply)
