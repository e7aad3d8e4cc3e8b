"""What Claude Code asks the user: leave to use a tool, approval of a plan, and questions."""

from collections.abc import Sequence
from functools import partial
from pathlib import PurePath
from typing import Any, Final

from eyrie_trio.protocol.events import (
    ApprovalRequested,
    Body,
    InputRequested,
)
from eyrie_trio.protocol.shapes import ApprovalOption, Question
from eyrie_trio.providers.claude.control import Control
from eyrie_trio.providers.claude.rules import (
    PERMISSION_MODES,
    Modes,
    OwnSettings,
    rule_text,
    suggested_grants,
)
from eyrie_trio.providers.claude.tools import (
    CLIENT_PREFIX,
    PLAN_TOOL,
    QUESTION_TOOL,
    ReadText,
    describe,
    proposed_diffs,
    text_at,
)
from eyrie_trio.providers.common.jsonrpc import Fields
from eyrie_trio.providers.common.requests import Inquiry, choice_question, from_form
from eyrie_trio.providers.contract import ApprovalAnswer, InputAnswers, Pending, PendingRequests

_ALLOW: Final = ApprovalOption(id="allow", decision="allow", label="Allow")
_DENY: Final = ApprovalOption(id="deny", decision="deny", label="Deny")
_CANCEL: Final = ApprovalOption(id="cancel", decision="cancel", label="Deny and stop")
_PLAN_OPTIONS: Final = (
    ApprovalOption(id="allow", decision="allow", label="Go ahead, and ask before changes", mode="ask"),
    ApprovalOption(
        id="acceptEdits", decision="allowSession", label="Go ahead, and accept edits", mode="acceptEdits"
    ),
    ApprovalOption(id="full", decision="allowSession", label="Go ahead, with full access", mode="full"),
    ApprovalOption(id="deny", decision="deny", label="Keep planning"),
    _CANCEL,
)
# The user's own rules and hooks, and Claude Code's safety checks, are asked about even with full access.
# So is a command of several parts: a hook has allowed it already, so one of the parts has met a rule.
_INSISTENT_REASONS: Final = ("rule", "hook", "safetyCheck", "subcommandResults")


# Questions: the model's own, which come as leave to use a tool, and those of MCP servers.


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


class Requests:
    def __init__(
        self, cwd: str, modes: Modes, control: Control, pending: PendingRequests, read_text: ReadText
    ) -> None:
        self.own_settings = OwnSettings()
        self.is_trusted = False
        self.folders: Sequence[str] = ()  # The session's further ones.
        self.has_client_tools = False
        self._cwd = cwd
        self._modes = modes
        self._reply = control.reply
        self._read_text = read_text
        self._pending = pending

    def open(self, request_id: str, request: dict[str, Any], run_id: str) -> list[Body]:
        """Returns the event that asks the user, or nothing if the mode allows the call."""
        if inquiry := inquiry_in(request_id, request):
            pending = Pending(inquiry.event, lambda answers: self._reply(request_id, inquiry.reply(answers)))
        elif self.is_allowed_unasked(request["tool_name"]) and not _needs_the_user(request):
            self._reply(request_id, {"behavior": "allow", "updatedInput": request["input"]})
            return []
        else:
            approval = self._approval(request_id, request)
            pending = Pending(
                approval,
                lambda answer: self._reply(request_id, self._verdict(request, approval, answer)),
                grant=partial(self._grant, request, approval),
            )
        self._pending[request_id] = pending._replace(owner=request.get("agent_id"), run_id=run_id)
        return [pending.event]

    def is_allowed_unasked(self, tool: str) -> bool:
        """Short of a rule that says otherwise. A client's tool is the client's own to guard."""
        has_full_access = self._modes.current == "full" and not self.own_settings.forbids_full_access
        return has_full_access or (self.has_client_tools and tool.startswith(CLIENT_PREFIX))

    def _grant(
        self, request: Fields, approval: ApprovalRequested, answer: ApprovalAnswer
    ) -> list[Fields] | None:
        """An edited call grants nothing, since the rules were suggested for the call as it was."""
        is_lasting = answer.decision in ("allowSession", "allowAlways")
        if not is_lasting or _is_edited(request, answer) or _mode_chosen(approval, answer):
            return None
        return suggested_grants(request, self.folders) or None

    def _verdict(self, request: Fields, approval: ApprovalRequested, answer: ApprovalAnswer) -> Fields:
        """Returns the reply that tells Claude Code of the user's answer."""
        arguments = request["input"] if answer.input is None else answer.input
        if _is_edited(request, answer) and (
            rule := self.own_settings.may_deny(request["tool_name"], arguments or {})
        ):
            answer = ApprovalAnswer(
                "deny", message=f"The call as edited may fall under the deny rule {rule}."
            )
        if not answer.decision.startswith("allow"):
            message = answer.message or "The user did not allow this."
            return {"behavior": "deny", "message": message, "interrupt": answer.decision == "cancel"}
        updates = self._grant(request, approval, answer) or []
        if mode := _mode_chosen(approval, answer):
            self._modes.expect(mode)
            updates = [{"type": "setMode", "mode": PERMISSION_MODES[mode], "destination": "session"}]
        elif answer.decision == "allowAlways":
            # An untrusted project's own settings are not read, so a rule there would do nothing.
            place = "localSettings" if self.is_trusted else "userSettings"
            updates = [{**each, "destination": place} if "rules" in each else each for each in updates]
        reply = {"behavior": "allow", "updatedInput": arguments}
        return {**reply, "updatedPermissions": updates} if updates else reply

    def _approval(self, request_id: str, request: dict[str, Any]) -> ApprovalRequested:
        call_id, arguments = request.get("tool_use_id"), request["input"]
        if request["tool_name"] == PLAN_TOOL:
            plan = text_at(arguments, "plan") or None
            forbidden = "full" if self.own_settings.forbids_full_access else None
            options = [option for option in _PLAN_OPTIONS if option["id"] != forbidden]
            return ApprovalRequested(request_id, "plan", "Go ahead with this plan?", options, call_id, plan)
        call = describe(call_id or "", request["tool_name"], arguments, self._cwd)
        options = [_ALLOW, *self._session_options(request), _DENY, _CANCEL]
        reason = text_at(request, "decision_reason") or None
        diffs = proposed_diffs(call, self._read_text)
        title = (call.kind == "execute" and text_at(arguments, "command")) or call.title
        return ApprovalRequested(request_id, "tool", title, options, call_id, reason, arguments, diffs)

    def _session_options(self, request: dict[str, Any]) -> list[ApprovalOption]:
        option = ApprovalOption(id="allowSession", decision="allowSession", label="Allow for this session")
        grants = suggested_grants(request, self.folders)
        paths = [path for grant in grants for path in grant.get("directories", ())]
        if opened := [path for path in paths if not PurePath(path).is_relative_to(self._cwd)]:
            option["label"] += f", with access to {', '.join(opened)}"
        if rules := [rule_text(rule) for grant in grants for rule in grant.get("rules", ())]:
            label = f"Always allow {', '.join(rules)} in {'this' if self.is_trusted else 'every'} project"
            return [option, ApprovalOption(id="allowAlways", decision="allowAlways", label=label)]
        if grants:
            return [option]
        suggested_modes = [each.get("mode") for each in request.get("permission_suggestions") or ()]
        if "acceptEdits" in suggested_modes and self._modes.current == "ask":
            option["label"], option["mode"] = "Allow all edits in this session", "acceptEdits"
            return [option]
        return []


def _is_edited(request: Fields, answer: ApprovalAnswer) -> bool:
    return answer.input is not None and answer.input != request["input"]


def _mode_chosen(approval: ApprovalRequested, answer: ApprovalAnswer) -> str | None:
    return next((option.get("mode") for option in approval.options if option["id"] == answer.option_id), None)


def _needs_the_user(request: dict[str, Any]) -> bool:
    return (
        request["tool_name"] == PLAN_TOOL
        or request.get("decision_reason_type") in _INSISTENT_REASONS
        or any(request.get(mark) for mark in ("requires_user_interaction", "matched_ask_rule"))
        or "classifier_approvable" in request  # A safety check, in any part of a command.
    )
