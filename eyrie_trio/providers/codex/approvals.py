"""Codex's requests for approval, each with the reply that every one of its options stands for."""

import shlex
from collections.abc import Sequence
from typing import Final, NamedTuple

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import ApprovalRequested, ToolStarted
from eyrie_trio.providers.codex.items import plain_command
from eyrie_trio.providers.common.jsonrpc import Fields
from eyrie_trio.providers.contract import ApprovalAnswer

_LABELS: Final[dict[shapes.OptionDecision, str]] = {
    "allow": "Allow",
    "allowSession": "Allow for this session",
    "allowAlways": "Always allow",
    "deny": "Deny",
    "cancel": "Deny and stop",
}


class Choice(NamedTuple):
    option: shapes.ApprovalOption
    reply: Fields


class Approval(NamedTuple):
    event: ApprovalRequested
    choices: list[Choice]
    grant: Sequence[Fields] = ()
    """All that allowing it for the session allows, in the terms by which Codex itself remembers that."""

    def reply(self, answer: ApprovalAnswer) -> Fields:
        replies = {choice.option["id"]: choice.reply for choice in self.choices}
        return replies.get(answer.option_id or answer.decision, replies["deny"])


def for_command(approval_id: str, params: Fields, call: ToolStarted | None) -> Approval:
    command = plain_command(params.get("command") or "")
    title = command or "Run a command"
    if network := params.get("networkApprovalContext"):
        title = f"Connect to {network['host']}"
    elif params.get("kind") == "writeStdin":
        title = f"Type into a running command: {command}"

    choices = _plain_choices()
    if prefix := params.get("proposedExecpolicyAmendment"):
        rule = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": prefix}}
        choices.append(_choice("allowAlways", {"decision": rule}, f"Always allow {shlex.join(prefix)}"))
    for amendment in params.get("proposedNetworkPolicyAmendments") or ():
        action, host = amendment["action"], amendment["host"]
        decision: shapes.OptionDecision = "allowAlways" if action == "allow" else "denyAlways"
        label = f"Always {action} {host}"
        option = shapes.ApprovalOption(id=f"{decision}:{host}", decision=decision, label=label)
        host_rule = {"applyNetworkPolicyAmendment": {"network_policy_amendment": amendment}}
        choices.append(Choice(option, {"decision": host_rule}))

    asked = {"command": command, "cwd": params.get("cwd"), "permissions": params.get("additionalPermissions")}
    shown = {name: value for name, value in asked.items() if value}
    approval = _approval(approval_id, title, params.get("reason"), shown, call, choices)
    if network:
        return approval._replace(grant=[{"network": network}])
    # Only the model's own reason tells that a command would leave the sandbox. A rule's quotes the command.
    leaves = (params.get("reason") or "`")[0] != "`"
    exact = asked | {"command": params.get("command"), "on": params.get("environmentId"), "leaves": leaves}
    return approval._replace(grant=[exact] if command and params.get("kind", "command") == "command" else ())


def for_file_change(approval_id: str, params: Fields, call: ToolStarted | None) -> Approval:
    """The request has no diff: that comes from the call."""
    shown = {"grantRoot": params["grantRoot"]} if params.get("grantRoot") else None
    title = call.title if call else "Change files"
    approval = _approval(approval_id, title, params.get("reason"), shown, call, _plain_choices())
    touched = call.locations if call and not shown else None
    return approval._replace(grant=[{"file": location["path"]} for location in touched or ()])


def for_permissions(approval_id: str, params: Fields, call: ToolStarted | None) -> Approval:
    wanted = params["permissions"]
    choices = [
        _choice("allow", {"permissions": wanted, "scope": "turn"}),
        _choice("allowSession", {"permissions": wanted, "scope": "session"}),
        _choice("deny", {"permissions": {}}),
        _choice("cancel", {"permissions": {}}),
    ]
    approval = _approval(approval_id, "Widen the sandbox", params.get("reason"), wanted, call, choices)
    return approval._replace(grant=[{"sandbox": wanted}])


def for_elicitation(approval_id: str, params: Fields, call: ToolStarted | None) -> Approval:
    """One with nothing to fill in: leave to call an MCP tool, a confirmation, or a page to visit."""
    accept = {"action": "accept", "content": {}}
    choices = [_choice("allow", accept)]
    lasting = (params.get("_meta") or {}).get("persist") or ()
    if "session" in lasting:
        choices.append(_choice("allowSession", accept | {"_meta": {"persist": "session"}}))
    if "always" in lasting:
        choices.append(_choice("allowAlways", accept | {"_meta": {"persist": "always"}}))
    choices += [_choice("deny", {"action": "decline"}), _choice("cancel", {"action": "cancel"})]
    shown = {"url": params["url"]} if "url" in params else call and call.input
    approval = _approval(approval_id, params["message"], None, shown, call, choices)
    return approval._replace(grant=[{"tool": call.title}] if call and "session" in lasting else ())


def _plain_choices() -> list[Choice]:
    """Codex honours all four, though its `availableDecisions` leaves some out."""
    return [
        _choice("allow", {"decision": "accept"}),
        _choice("allowSession", {"decision": "acceptForSession"}),
        _choice("deny", {"decision": "decline"}),
        _choice("cancel", {"decision": "cancel"}),
    ]


def _choice(decision: shapes.OptionDecision, reply: Fields, label: str | None = None) -> Choice:
    option = shapes.ApprovalOption(id=decision, decision=decision, label=label or _LABELS[decision])
    return Choice(option, reply)


def _approval(
    approval_id: str,
    title: str,
    reason: str | None,
    shown: object,
    call: ToolStarted | None,
    choices: list[Choice],
) -> Approval:
    options = [choice.option for choice in choices]
    event = ApprovalRequested(approval_id, "tool", title, options, text=reason, input=shown)
    if call:
        event.tool_call_id, event.diffs = call.tool_call_id, call.diffs
    return Approval(event, choices)
