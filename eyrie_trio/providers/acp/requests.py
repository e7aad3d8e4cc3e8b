"""An agent's requests for permission, some of which the mode answers, and its questions."""

import hashlib
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Final

import orjson

from eyrie_trio.policy.rules import Call
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import ApprovalRequested, Body, InputRequested, Notice
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.providers.acp.items import ToolCall, content_text
from eyrie_trio.providers.acp.profile import Edit, Profile
from eyrie_trio.providers.acp.settings import AgentSettings
from eyrie_trio.providers.common.approvals import Decision, Gate
from eyrie_trio.providers.common.jsonrpc import Fields, RequestId, fields_of, string_of
from eyrie_trio.providers.common.notices import ToldOnce
from eyrie_trio.providers.common.requests import Inquiry, choice_question, from_form
from eyrie_trio.providers.common.tool_server import SERVER_NAME, ToolServer
from eyrie_trio.providers.contract import ApprovalAnswer, InputAnswers, Launch, Pending

Reply = Callable[[RequestId, Fields], None]
_Options = list[shapes.ApprovalOption]

PERMISSION_CANCELLED: Final = {"outcome": {"outcome": "cancelled"}}
FORM_CANCELLED: Final = {"action": "cancel"}

_DECISIONS: Final[dict[str, shapes.OptionDecision]] = {
    "allow_once": "allow",
    "allow_always": "allowAlways",
    "reject_once": "deny",
    "reject_always": "denyAlways",
}

_EDIT_KINDS: Final = ("edit", "delete", "move")
_CLIENT_TOOL_NAME: Final = re.compile(rf"(?:mcp(?:__|[_.]))?{SERVER_NAME}(?:__|[_.])(.+)")


class Requests:
    """The open requests. Each gets an id of ours, since the agent's ids restart with each process."""

    def __init__(self, reply: Reply, launch: Launch, profile: Profile, settings: AgentSettings) -> None:
        self._reply = reply
        self._launch = launch
        self._profile = profile
        self.gate = Gate(launch)
        self.pending = self.gate.pending
        self._settings = settings
        self._told = ToldOnce()
        self._grants: dict[str, str] = dict(launch.grants)  # The option that was chosen, by subject.
        self.tool_server = ToolServer(launch.options.tools, self.pending)

    def on_permission(self, request_id: RequestId, params: Fields, call: ToolCall) -> list[Body]:
        patch = params["toolCall"]
        if asked := (patch.get("_meta") or {}).get("qwenQuestions"):
            return self._ask(request_id, _from_questions(asked, params["options"]), PERMISSION_CANCELLED)
        options = [self._option(option, call) for option in params["options"] if option["kind"] in _DECISIONS]
        subject, rule_asks = _subject(call, patch), self._rule_asks(call, options)
        if self.gate.has_deny_rules:  # The agent would stop asking, about more than this call.
            options = [option for option in options if option["decision"] != "allowAlways" or call.is_plan]
        standing = self._already_allowed(call, subject, options)
        mode, name, notices = self._settings.mode, self._launch.program.name, list[Body]()
        if not standing and self._mode_allows(call) and _first(options, "allow"):
            standing = Decision("mode") if mode == "full" or not rule_asks else None
            if mode == "full":
                text = f"Full access allows all that {name} asks, even where its own settings say to ask."
                notices = self._told.tell(Notice("info", "mode.overrides", text))
            elif rule_asks:
                text = f"Edits are accepted, except where a rule in {name}'s own settings says to ask."
                notices = self._told.tell(Notice("info", "mode.limited", text))
        approval = ApprovalRequested(
            new_id(),
            "plan" if call.is_plan else "tool",
            call.whole_title,
            options,
            tool_call_id=call.id,
            text=content_text(patch) or None,
            input=patch.get("rawInput") or call.shown.get("input"),
            diffs=call.shown.get("diffs"),
            tool_kind=call.shown.get("kind"),
            parent_tool_call_id=call.parent,
        )
        pending = Pending(
            approval,
            partial(self._answer_permission, request_id, call, subject, options),
            request_id,
            grant=partial(_grant, subject, options),
            cancel=partial(self._reply, request_id, PERMISSION_CANCELLED),
        )
        needs_person = rule_asks or mode == "plan" or not _first(options, "allow")
        return [*notices, *self.gate.open(pending, _judged(call, patch), standing, needs_person=needs_person)]

    def on_form(self, request_id: RequestId, params: Fields) -> list[Body]:
        return self._ask(request_id, from_form(new_id(), params), FORM_CANCELLED)

    def has_questions(self) -> bool:
        """Whether the agent waits for anything other than an approval."""
        return not all(isinstance(request.event, ApprovalRequested) for request in self.pending.values())

    def client_tool_behind(self, call: ToolCall) -> str | None:
        """Returns the name of the client's tool that is called. A command or an edit never passes for one."""
        given = fields_of(call.shown.get("input"))
        found = _CLIENT_TOOL_NAME.fullmatch(call.name)
        is_wrapped = given.keys() == {"server", "tool", "arguments"}
        if is_wrapped and call.whole_title == f"{SERVER_NAME}: {given['tool']}":
            name = str(given["tool"])  # This is how codex-acp reports it.
        elif found and call.shown.get("kind") not in ("execute", "edit"):
            name = found[1]
        else:
            return None
        return name if name in self.tool_server.tools else None

    def _answer_permission(
        self, request_id: RequestId, call: ToolCall, subject: str, options: _Options, answer: ApprovalAnswer
    ) -> None:
        call.is_denied = not answer.decision.startswith("allow")
        option_id = answer.option_id or _first(options, answer.decision)
        if any(each["id"] == option_id and each.get("mode") == "acceptEdits" for each in options):
            self._settings.accept_edits()
            asking = [option for option in options if option.get("mode") == "ask"]
            option_id = _first(asking or options, "allow")
        elif self.gate.has_deny_rules and (grant := _grant(subject, options, answer)):
            self._grants[subject], option_id = grant[1], _first(options, "allow")  # So it goes on asking.
        self._reply(request_id, _selected(option_id) if option_id else PERMISSION_CANCELLED)

    def _ask(self, request_id: RequestId, inquiry: Inquiry, cancellation: Fields) -> list[Body]:
        reply = partial(self._reply, request_id)
        pending = inquiry.pending(reply)._replace(wire_id=request_id, cancel=partial(reply, cancellation))
        self.pending[inquiry.event.input_id] = pending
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

    def _already_allowed(self, call: ToolCall, subject: str, options: _Options) -> Decision | None:
        if self.client_tool_behind(call) and _first(options, "allow"):
            return Decision("mode")  # The client is asked to carry it out.
        granted = [option for option in options if option["id"] == self._grants.get(subject)]
        option_id = None if self._settings.mode == "plan" else _first(granted, "allowSession")
        return Decision("grant", ApprovalAnswer("allowSession", option_id)) if option_id else None

    def _mode_allows(self, call: ToolCall) -> bool:
        mode = self._settings.mode
        if call.is_plan:
            return False
        if mode == "acceptEdits" and call.shown["kind"] == "edit" and call.paths():
            return all(map(self._is_ordinary_file, call.paths()))
        return mode == "full"

    def _rule_asks(self, call: ToolCall, options: _Options) -> bool:
        always = any(option["decision"] in ("allowSession", "allowAlways") for option in options)
        if call.shown.get("kind") not in _EDIT_KINDS:
            return self._profile.rule_asks_about_tool(call.name, call.whole_title, always)
        return any(self._profile.rule_asks_about(Edit(path, *call.texts(), always)) for path in call.paths())

    def _is_ordinary_file(self, path: str) -> bool:
        """Whether the file is in the session's folders, and editing it cannot make a command run later."""
        target = Path(path).resolve()
        roots = [Path(root).resolve() for root in (self._launch.cwd, *self._launch.options.additional_dirs)]
        guarded = {".git", *(self._profile.trust.settings if self._profile.trust else ())}
        inside = [target.relative_to(root).parts for root in roots if target.is_relative_to(root)]
        return bool(inside) and all(part.lower() not in guarded for parts in inside for part in parts)


def _judged(call: ToolCall, patch: Fields) -> Call:
    """Describes a call to the policy. ACP names no shell, so it is taken to be bash, except on Windows."""
    given = fields_of(call.shown.get("input")) | fields_of(patch.get("rawInput"))
    kind, command = call.shown.get("kind"), string_of(given.get("command"))
    if kind == "execute":
        return Call(call.name, command or call.whole_title, "bash" if command and os.sep == "/" else "other")
    return Call(call.name, edited_paths=call.paths() if kind in _EDIT_KINDS else ())


def _grant(subject: str, options: _Options, answer: ApprovalAnswer) -> list[str] | None:
    """Returns the grant to store. ACP does not say what an option covers, so it covers only this subject."""
    option_id = answer.option_id or _first(options, answer.decision)
    chosen = [option for option in options if option["id"] == option_id and "mode" not in option]
    return [subject, chosen[0]["id"]] if _first(chosen, "allowSession") else None


def _subject(call: ToolCall, patch: Fields) -> str:
    """Returns a digest of what a request is for, without what differs each time, such as an edit's text."""
    kind, given = patch.get("kind"), fields_of(patch.get("rawInput"))
    paths = call.paths()
    what = sorted(set(paths)) if kind == "edit" else [patch.get("title"), given.get("command"), paths]
    return hashlib.sha256(orjson.dumps([call.name, kind, what])).hexdigest()


def _first(options: _Options, decision: shapes.OptionDecision) -> str | None:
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
