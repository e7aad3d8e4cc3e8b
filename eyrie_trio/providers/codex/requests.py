"""Codex's requests that wait for an answer: approvals, questions, and calls of a client's tools."""

import shlex
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final, NamedTuple

from eyrie_trio.policy.rules import Call
from eyrie_trio.protocol import events, shapes
from eyrie_trio.protocol.requests import ApprovalAnswer, InputAnswers, ToolAnswer, kind_of
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers.codex.items import Turn, plain_command
from eyrie_trio.providers.codex.lifecycle import Lifecycle
from eyrie_trio.providers.codex.permissions import hooked_call
from eyrie_trio.providers.common.approvals import UNCLEAR_TO_PERSON, Decision, Gate, approval_option
from eyrie_trio.providers.common.jsonrpc import Fields, JsonRpc, RequestId, Send
from eyrie_trio.providers.common.requests import Inquiry, choice_question, from_form
from eyrie_trio.providers.contract import Launch, Pending

_QUESTION: Final = "item/tool/requestUserInput"
_TOOL_CALL: Final = "item/tool/call"

_Choice = tuple[shapes.ApprovalOption, Fields]
"""An option to show, and the reply that Codex gets if it is chosen."""


class _Approval(NamedTuple):
    title: str
    shown: object
    choices: list[_Choice]
    grant: list[Fields]
    """What "allow for this session" covers, in the terms by which Codex itself remembers it."""
    needs_person: bool = True
    """Whether the approval covers more than its call, or a rule of the user's asked for it."""
    command: Call | None = None

    def reply(self, answer: ApprovalAnswer) -> Fields:
        replies = {option["id"]: reply for option, reply in self.choices}
        return replies.get(answer.option_id or answer.decision, replies["deny"])


class _Request(NamedTuple):
    event: events.ApprovalRequested | events.InputRequested | events.ClientToolRequested
    reply: Callable[[Any], Fields]
    grant: Sequence[Fields] = ()
    call: Call = Call(None)
    needs_person: bool = True


class Requests:
    """The open requests. Stored `grants` answer some, since Codex forgets its own when it exits."""

    def __init__(self, rpc: JsonRpc, lifecycle: Lifecycle, launch: Launch) -> None:
        self._granted = [part for grant in launch.grants for part in grant]
        self._rpc = rpc
        self._lifecycle = lifecycle
        self.gate = Gate(launch)
        self.pending = self.gate.pending
        self.is_restricted_by_user = False
        self.server_names: list[str] = []
        self._cleared_call_id: str | None = None  # The last call that a person allowed in the hook.

    def receive(
        self, request_id: RequestId, method: str, params: Fields, mode: str
    ) -> list[events.Body] | None:
        if method not in (_QUESTION, _TOOL_CALL, *_APPROVALS):
            return None
        # An elicitation may name no turn, and a review's requests may name its second id.
        turn = self._lifecycle.turns.get(params.get("turnId") or "")
        turn = turn or self._lifecycle.find_turn(params["threadId"], None)
        # Codex counts from 0 in each process, so its id alone would repeat in the log.
        our_id = f"{turn.id if turn else ''}/{request_id}"
        request = _parse(our_id, method, params, turn, mode)
        if not turn or turn.is_stopping or turn.is_settled:
            self._rpc.reply(request_id, request.reply(kind_of(request.event).refusal))
            text = "Codex asked for an answer outside any turn, and was refused."
            return [NoRaw()] if turn else [NoRaw(), events.Notice("warning", "request.refused", text)]
        reply = partial(self._reply, request_id, turn, request)
        pending = Pending(request.event, reply, request_id, turn, grant=lambda _: request.grant or None)
        if not isinstance(request.event, events.ApprovalRequested):
            self.pending[our_id] = pending
            return turn.tag([request.event])
        is_granted = request.grant and all(part in self._granted for part in request.grant)
        standing = Decision("grant", ApprovalAnswer("allowSession")) if is_granted else None
        needs_person = request.needs_person or self.is_restricted_by_user or mode == "plan"
        if mode == "ask" and self._cleared_call_id and self._cleared_call_id == request.event.tool_call_id:
            self._cleared_call_id = None
            reply(ApprovalAnswer("allow"))
            return []
        return turn.tag(self.gate.open(pending, request.call, standing, needs_person=needs_person))

    def on_hook(self, send: Send, event: Fields) -> list[events.Body]:
        """Lets a call go on, unless the policy stops it. Codex has no item for a call that is stopped."""
        started, call = hooked_call(event, self.server_names)
        turn = self._lifecycle.turns.get(event["turn_id"])

        def reply(answer: ApprovalAnswer) -> None:
            send({} if answer.decision == "allow" else {"refusal": answer.message or "This was not allowed."})
            self._cleared_call_id = started.tool_call_id
            if turn and answer.decision == "cancel":
                self._lifecycle.interrupt(turn.run_id)

        if not self.gate.stops(call):
            send({})
            return []
        call_id = started.tool_call_id
        choices = [option for option, _reply in _plain_choices() if option["id"] != "allowSession"]
        approval = events.ApprovalRequested(call_id, "tool", call.command or started.title, choices, call_id)
        approval.input, approval.tool_kind = started.input, started.kind
        bodies = self.gate.open(Pending(approval, reply, owner=turn), call)
        if approval.answered:
            bodies = [started, *bodies, events.ToolCompleted(call_id, "denied")]
        else:
            approval.text = UNCLEAR_TO_PERSON
        return turn.tag(bodies) if turn else bodies

    def ask_without_waiting(self, turn: Turn, item: Fields) -> list[events.Body]:
        """Offers the questions in a message until the turn ends. The answers are sent as a steer."""
        questions = []
        for number, asked in enumerate(item["questions"], 1):
            options = [{"label": label} for label in asked.get("options") or ()]
            questions.append(choice_question(str(number), {"question": asked["title"], "options": options}))

        def reply(answers: InputAnswers) -> None:
            answered = [question for question in questions if answers.get(question["id"])]
            if pairs := [f"{it['text']}\n{', '.join(answers[it['id']])}" for it in answered]:
                self._lifecycle.steer([{"type": "text", "text": "\n\n".join(pairs)}])

        event = events.InputRequested(item["id"], questions)
        self.pending[item["id"]] = Pending(event, reply, owner=turn)
        return [event]

    def withdraw(self, request_id: RequestId) -> list[events.Body]:
        """Withdraws a request that Codex no longer waits for. Codex also says so after an answer."""
        turn: Turn | None = next((it.owner for it in self.pending.values() if it.wire_id == request_id), None)
        return turn.tag(self.pending.withdraw(lambda it: it.wire_id == request_id)) if turn else []

    def _reply(self, request_id: RequestId, turn: Turn, request: _Request, answer: Any) -> None:
        decision = answer.decision if isinstance(answer, ApprovalAnswer) else None
        if decision == "deny" and answer.message and not turn.parent_call_id:
            # A denial cannot carry a reason, so the reason is sent ahead of it as a steer.
            self._lifecycle.steer([{"type": "text", "text": answer.message}])
        self._rpc.reply(request_id, request.reply(answer))
        if decision == "cancel":  # Not every kind of request stops the turn by itself.
            self._lifecycle.interrupt(turn.run_id)


def _parse(our_id: str, method: str, params: Fields, turn: Turn | None, mode: str) -> _Request:
    if method == _TOOL_CALL:
        called = events.ClientToolRequested(our_id, params["tool"], params["arguments"], params["callId"])
        return _Request(called, _tool_result)
    if method == _QUESTION:
        return _Request(*_blocking_questions(our_id, params))
    if (params.get("requestedSchema") or {}).get("properties"):
        return _Request(*from_form(our_id, params))
    call = _call_of(turn, params) if turn else None
    approval = _APPROVALS[method](params, call)
    options = [option for option, _reply in approval.choices]
    event = events.ApprovalRequested(our_id, "tool", approval.title, options, input=approval.shown)
    event.text = params.get("reason")
    if call:
        event.tool_call_id, event.diffs, event.tool_kind = call.tool_call_id, call.diffs, call.kind
    edited = [place["path"] for place in call.locations or ()] if call and call.diffs else []
    judged = approval.command or Call(call.name if call else None, edited_paths=edited)
    return _Request(event, approval.reply, _stored_grant(mode, approval.grant), judged, approval.needs_person)


def _tool_result(answer: ToolAnswer) -> Fields:
    return {"success": not answer.is_error, "contentItems": [{"type": "inputText", "text": answer.output}]}


def _blocking_questions(input_id: str, params: Fields) -> Inquiry:
    questions = []
    for asked in params["questions"]:
        question = choice_question(asked["id"], asked)
        takes_text = bool(asked.get("isOther")) or not question["options"]
        questions.append(question | {"freeText": takes_text, "secret": bool(asked.get("isSecret"))})

    def reply(answers: InputAnswers) -> Fields:
        return {"answers": {key: {"answers": list(values)} for key, values in answers.items()}}

    return Inquiry(events.InputRequested(input_id, questions), reply)


def _call_of(turn: Turn, params: Fields) -> events.ToolStarted | None:
    """Finds the call that a request is about. An MCP tool's approval names only the tool, and no item."""
    if "itemId" in params:
        return turn.calls.get(params["itemId"])
    meta = params.get("_meta") or {}
    if meta.get("codex_approval_kind") != "mcp_tool_call":
        return None
    name = f"mcp__{params['serverName']}__{meta.get('tool_name')}"
    calls = [call for call in turn.calls.values() if call.name == name]
    same_arguments = [call for call in calls if call.input == meta.get("tool_params")]
    return next(reversed(same_arguments or calls), None)


def _stored_grant(mode: str, parts: list[Fields]) -> list[Fields]:
    """Ties a grant to the mode, which decides what a command may do. A plan takes no other mode's grant.

    In `acceptEdits`, a request to run a risky command in the sandbox looks like one to run it outside, so it
    is not stored. In `ask` an allowed command may leave the sandbox either way.
    """
    safe = [part for part in parts if mode not in ("acceptEdits", "auto") or part.get("leaves", True)]
    return [part | {"mode": mode} if "command" in part or mode == "plan" else part for part in safe]


def _command_approval(params: Fields, call: events.ToolStarted | None) -> _Approval:
    command = plain_command(params.get("command") or "")
    choices = _plain_choices()
    if prefix := params.get("proposedExecpolicyAmendment"):
        rule = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": prefix}}
        choices.append(_choice("allowAlways", {"decision": rule}, f"Always allow {shlex.join(prefix)}"))
    for amendment in params.get("proposedNetworkPolicyAmendments") or ():
        action, host = amendment["action"], amendment["host"]
        decision: shapes.OptionDecision = "allowAlways" if action == "allow" else "denyAlways"
        host_rule = {"applyNetworkPolicyAmendment": {"network_policy_amendment": amendment}}
        option, reply = _choice(decision, {"decision": host_rule}, f"Always {action} {host}")
        choices.append((option | {"id": f"{decision}:{host}"}, reply))

    asked = {"command": command, "cwd": params.get("cwd"), "permissions": params.get("additionalPermissions")}
    shown = {name: value for name, value in asked.items() if value}
    if network := params.get("networkApprovalContext"):
        return _Approval(f"Connect to {network['host']}", shown, choices, [{"network": network}])
    if params.get("kind") == "writeStdin":
        return _Approval(f"Type into a running command: {command}", shown, choices, [])
    # A command would leave the sandbox if the reason is the model's own. A rule's reason starts with a quote.
    leaves = (params.get("reason") or "`")[0] != "`"
    exact = asked | {"command": params.get("command"), "on": params.get("environmentId"), "leaves": leaves}
    grant = [exact] if command and params.get("kind", "command") == "command" else []
    needs_person = not grant or "permissions" in shown or (params.get("reason") or "").startswith("`")
    is_bash = not command or params["command"].startswith("/")
    judged = Call("commandExecution", command, "bash" if is_bash else "other", workdir=params.get("cwd"))
    return _Approval(command or "Run a command", shown, choices, grant, needs_person, judged)


def _file_approval(params: Fields, call: events.ToolStarted | None) -> _Approval:
    shown = {"grantRoot": params["grantRoot"]} if params.get("grantRoot") else None
    touched = call.locations if call and not shown else None
    grant = [{"file": location["path"]} for location in touched or ()]
    return _Approval(call.title if call else "Change files", shown, _plain_choices(), grant, not grant)


def _sandbox_approval(params: Fields, call: events.ToolStarted | None) -> _Approval:
    wanted = params["permissions"]
    choices = [
        _choice("allow", {"permissions": wanted, "scope": "turn"}),
        _choice("allowSession", {"permissions": wanted, "scope": "session"}),
        _choice("deny", {"permissions": {}}),
        _choice("cancel", {"permissions": {}}),
    ]
    return _Approval("Widen the sandbox", wanted, choices, [{"sandbox": wanted}])


def _mcp_approval(params: Fields, call: events.ToolStarted | None) -> _Approval:
    """Converts an elicitation that has no form: a tool's approval, a confirmation, or a page to visit."""
    accept = {"action": "accept", "content": {}}
    choices = [_choice("allow", accept)]
    lasting = (params.get("_meta") or {}).get("persist") or ()
    if "session" in lasting:
        choices.append(_choice("allowSession", accept | {"_meta": {"persist": "session"}}))
    if "always" in lasting:
        choices.append(_choice("allowAlways", accept | {"_meta": {"persist": "always"}}))
    choices += [_choice("deny", {"action": "decline"}), _choice("cancel", {"action": "cancel"})]
    shown = {"url": params["url"]} if "url" in params else call and call.input
    grant = [{"tool": call.title}] if call and "session" in lasting else []
    # Codex offers no lasting approval for a tool whose `approval_mode` is `prompt`.
    return _Approval(params["message"], shown, choices, grant, not grant)


def _plain_choices() -> list[_Choice]:
    """Codex honours all four decisions, though its `availableDecisions` leaves some out."""
    return [
        _choice("allow", {"decision": "accept"}),
        _choice("allowSession", {"decision": "acceptForSession"}),
        _choice("deny", {"decision": "decline"}),
        _choice("cancel", {"decision": "cancel"}),
    ]


def _choice(decision: shapes.OptionDecision, reply: Fields, label: str | None = None) -> _Choice:
    return approval_option(decision, label), reply


_APPROVALS: Final = {
    "item/commandExecution/requestApproval": _command_approval,
    "item/fileChange/requestApproval": _file_approval,
    "item/permissions/requestApproval": _sandbox_approval,
    "mcpServer/elicitation/request": _mcp_approval,
}
