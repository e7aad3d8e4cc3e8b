"""Turns Claude Code's requests into approvals and questions, and the user's answers into replies."""

from functools import partial
from pathlib import PurePath
from typing import Final

import attrs

from eyrie_trio.protocol.events import ApprovalRequested, Body, InputRequested
from eyrie_trio.protocol.shapes import ApprovalOption, Question
from eyrie_trio.providers.claude import rules, tools
from eyrie_trio.providers.claude.control import Control
from eyrie_trio.providers.claude.rules import PERMISSION_MODES, Permissions, may_match
from eyrie_trio.providers.common.approvals import Decision, Gate, approval_option
from eyrie_trio.providers.common.jsonrpc import Fields
from eyrie_trio.providers.common.requests import Inquiry, choice_question, from_form
from eyrie_trio.providers.contract import ApprovalAnswer, InputAnswers, Launch, Pending

_PLAN_OPTIONS: Final = (
    approval_option("allow", "Go ahead, and ask before changes") | {"mode": "ask"},
    approval_option("allowSession", "Go ahead, and accept edits")
    | {"id": "acceptEdits", "mode": "acceptEdits"},
    approval_option("allowSession", "Go ahead, with full access") | {"id": "full", "mode": "full"},
    approval_option("deny", "Keep planning"),
    approval_option("cancel"),
)
# The user's own rules and hooks, and Claude Code's safety checks, are asked about even with full access.
_INSISTENT_REASONS: Final = ("rule", "hook", "safetyCheck")


@attrs.define
class Requests:
    _launch: Launch
    _permissions: Permissions
    _control: Control
    _read_text: tools.ReadText
    gate: Gate

    def open(self, request_id: str, request: Fields, run_id: str, workdir: str | None) -> list[Body]:
        """Returns the event that asks the user, or those of an approval that is answered at once."""
        reply, owner = partial(self._control.reply, request_id), request.get("agent_id")
        if inquiry := _inquiry_in(request_id, request):
            self.gate.pending[request_id] = inquiry.pending(reply)._replace(owner=owner, run_id=run_id)
            return [inquiry.event]
        tool, arguments, permissions = request["tool_name"], request["input"], self._permissions
        approval = self._approval(request_id, request)
        pending = Pending(approval, lambda answer: reply(self._verdict(request, approval, answer)))
        pending = pending._replace(owner=owner, run_id=run_id, grant=partial(self._grant, request, approval))
        # With full access a hook has allowed the command. It is asked about only if a part has met a rule.
        is_free = permissions.is_allowed_unasked(tool) and not _needs_the_user(request, "subcommandResults")
        is_ruled = _needs_the_user(request, "sandboxOverride") or may_match(
            permissions.own.ask_rules, tool, arguments
        )
        needs_person = bool(is_ruled) or permissions.mode == "plan"
        call_with = partial(tools.call_of, tool, workdir=workdir)
        standing = Decision("mode") if is_free else None
        return self.gate.open(
            pending, call_with(arguments), standing, needs_person=needs_person, edited=call_with
        )

    def log_refusal(self, request_id: str, event: Fields) -> list[Body]:
        """Returns an approval and its denial, for a call that the policy has stopped in a hook."""
        approval = self._approval(request_id, event | {"input": event["tool_input"]})
        call = tools.call_of(event["tool_name"], event["tool_input"], event.get("cwd"))
        return self.gate.open(Pending(approval, lambda _answer: None), call)

    def _grant(
        self, request: Fields, approval: ApprovalRequested, answer: ApprovalAnswer
    ) -> list[Fields] | None:
        """Returns what an answer grants. An edited call grants nothing, as the rules fit the original."""
        is_lasting = answer.decision in ("allowSession", "allowAlways")
        if not is_lasting or _is_edited(request, answer) or _mode_chosen(approval, answer):
            return None
        return rules.suggested_grants(request, self._permissions.folders) or None

    def _verdict(self, request: Fields, approval: ApprovalRequested, answer: ApprovalAnswer) -> Fields:
        """Returns the reply that tells Claude Code of the user's answer."""
        arguments = request["input"] if answer.input is None else answer.input
        own = self._permissions.own
        if _is_edited(request, answer) and (
            rule := may_match(own.deny_rules, request["tool_name"], arguments)
        ):
            message = f"The call as edited may fall under the deny rule {rule}."
            return {"behavior": "deny", "message": message, "interrupt": False}
        if not answer.decision.startswith("allow"):
            message = answer.message or "The user did not allow this."
            return {"behavior": "deny", "message": message, "interrupt": answer.decision == "cancel"}
        updates = self._grant(request, approval, answer) or []
        if mode := _mode_chosen(approval, answer):
            self._permissions.chosen_mode = mode
            updates = [{"type": "setMode", "mode": PERMISSION_MODES[mode], "destination": "session"}]
        elif answer.decision == "allowAlways":
            # An untrusted project's own settings are not read, so a rule there would do nothing.
            place = "localSettings" if self._launch.trusted else "userSettings"
            updates = [{**each, "destination": place} if "rules" in each else each for each in updates]
        reply = {"behavior": "allow", "updatedInput": arguments}
        return {**reply, "updatedPermissions": updates} if updates else reply

    def _approval(self, request_id: str, request: Fields) -> ApprovalRequested:
        call_id, arguments = request.get("tool_use_id"), request["input"]
        if request["tool_name"] == tools.PLAN_TOOL:
            plan = tools.text_at(arguments, "plan") or None
            forbidden = "full" if self._permissions.own.forbids_full_access else None
            options = [option for option in _PLAN_OPTIONS if option["id"] != forbidden]
            return ApprovalRequested(request_id, "plan", "Go ahead with this plan?", options, call_id, plan)
        call = tools.describe(call_id or "", request["tool_name"], arguments, self._launch.cwd)
        options = [approval_option("allow"), *self._session_options(request)]
        options += [approval_option("deny"), approval_option("cancel")]
        reason = tools.text_at(request, "decision_reason") or None
        diffs = tools.proposed_diffs(call, self._read_text)
        title = (call.kind == "execute" and tools.text_at(arguments, "command")) or call.title
        return ApprovalRequested(
            request_id, "tool", title, options, call_id, reason, arguments, diffs, tool_kind=call.kind
        )

    def _session_options(self, request: Fields) -> list[ApprovalOption]:
        option = approval_option("allowSession")
        grants = rules.suggested_grants(request, self._permissions.folders)
        paths = [path for grant in grants for path in grant.get("directories", ())]
        if opened := [path for path in paths if not PurePath(path).is_relative_to(self._launch.cwd)]:
            option["label"] += f", with access to {', '.join(opened)}"
        if texts := [rules.rule_text(rule) for grant in grants for rule in grant.get("rules", ())]:
            where = "this" if self._launch.trusted else "every"
            label = f"Always allow {', '.join(texts)} in {where} project"
            return [option, approval_option("allowAlways", label)]
        if grants:
            return [option]
        suggested_modes = [each.get("mode") for each in request.get("permission_suggestions") or ()]
        if "acceptEdits" in suggested_modes and self._permissions.mode == "ask":
            return [option | {"label": "Allow all edits in this session", "mode": "acceptEdits"}]
        return []


def _inquiry_in(input_id: str, request: Fields) -> Inquiry | None:
    """The model's own questions come as a request to use a tool, and an MCP server's as a form."""
    if request["subtype"] != "elicitation":
        return _from_tool(input_id, request["input"]) if request["tool_name"] == tools.QUESTION_TOOL else None
    form = {"requestedSchema": request.get("requested_schema"), "serverName": request.get("mcp_server_name")}
    return from_form(input_id, request | form)


def questions_in(arguments: Fields) -> list[Question]:
    return [choice_question(f"q{number}", asked) for number, asked in enumerate(arguments["questions"], 1)]


def _from_tool(input_id: str, arguments: Fields) -> Inquiry:
    questions = questions_in(arguments)

    def reply(answers: InputAnswers) -> Fields:
        answered = [question for question in questions if answers.get(question["id"])]
        by_text = {question["text"]: ", ".join(answers[question["id"]]) for question in answered}
        return {"behavior": "allow", "updatedInput": {**arguments, "answers": by_text}}

    return Inquiry(InputRequested(input_id, questions), reply)


def _is_edited(request: Fields, answer: ApprovalAnswer) -> bool:
    return answer.input is not None and answer.input != request["input"]


def _mode_chosen(approval: ApprovalRequested, answer: ApprovalAnswer) -> str | None:
    return next((option.get("mode") for option in approval.options if option["id"] == answer.option_id), None)


def _needs_the_user(request: Fields, further_reason: str) -> bool:
    return (
        request["tool_name"] == tools.PLAN_TOOL
        or request.get("decision_reason_type") in (*_INSISTENT_REASONS, further_reason)
        or any(request.get(mark) for mark in ("requires_user_interaction", "matched_ask_rule"))
        or "classifier_approvable" in request  # A safety check, in any part of a command.
    )
