"""The approvals, questions and calls of a client's tools that wait for an answer."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Final, NamedTuple

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import (
    BACKGROUND,
    Body,
    ClientToolRequested,
    InputRequested,
    Notice,
    ToolStarted,
)
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers.codex import approvals
from eyrie_trio.providers.codex.approvals import Approval
from eyrie_trio.providers.codex.lifecycle import Lifecycle
from eyrie_trio.providers.codex.turn import Turn
from eyrie_trio.providers.common.jsonrpc import Fields, JsonRpc, RequestId
from eyrie_trio.providers.common.requests import Inquiry, choice_question, from_form, new_question
from eyrie_trio.providers.contract import ApprovalAnswer, InputAnswers, Pending, PendingRequests, ToolAnswer

_ELICITATION: Final = "mcpServer/elicitation/request"
_QUESTION: Final = "item/tool/requestUserInput"
_TOOL_CALL: Final = "item/tool/call"
_APPROVALS: Final = {
    "item/commandExecution/requestApproval": approvals.for_command,
    "item/fileChange/requestApproval": approvals.for_file_change,
    "item/permissions/requestApproval": approvals.for_permissions,
    _ELICITATION: approvals.for_elicitation,
}


# Codex's own two ways of asking questions, each with the way back for the answers.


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


class _ToolCall(NamedTuple):
    event: ClientToolRequested

    def reply(self, answer: ToolAnswer) -> Fields:
        return {
            "success": not answer.is_error,
            "contentItems": [{"type": "inputText", "text": answer.output}],
        }


_Asked = Approval | Inquiry | _ToolCall


class Requests:
    def __init__(self, rpc: JsonRpc, lifecycle: Lifecycle, grants: Sequence[Any]) -> None:
        """Codex forgets what was allowed for the session when its process ends, so `grants` answer for it."""
        self._granted = [part for grant in grants for part in grant]
        self._rpc = rpc
        self._lifecycle = lifecycle
        self.pending = PendingRequests()

    def receive(self, request_id: RequestId, method: str, params: Fields, mode: str) -> list[Body] | None:
        if method not in (_QUESTION, _TOOL_CALL) and method not in _APPROVALS:
            return None
        turn = self._turn_of(params)
        # Codex counts from 0 in each process, so its id alone would repeat in the log.
        our_id = f"{turn.id if turn else ''}/{request_id}"
        asked: _Asked
        if method == _TOOL_CALL:
            asked = _ToolCall(
                ClientToolRequested(our_id, params["tool"], params["arguments"], params["callId"])
            )
        elif method == _QUESTION:
            asked = from_tool(our_id, params)
        elif (params.get("requestedSchema") or {}).get("properties"):
            asked = from_form(our_id, params)
        else:
            asked = _APPROVALS[method](our_id, params, _call_of(turn, params) if turn else None)
            asked = asked._replace(
                grant=[_as_given_in(mode, it) for it in asked.grant if _is_known(mode, it)]
            )

        if turn and not turn.is_stopping and not turn.is_settled:
            if isinstance(asked, Approval) and asked.grant and all(it in self._granted for it in asked.grant):
                self._rpc.reply(request_id, asked.reply(ApprovalAnswer("allowSession")))
                return []
            grant = list(asked.grant) if isinstance(asked, Approval) else None
            reply = partial(self._reply, request_id, turn, asked)
            self.pending[our_id] = Pending(
                asked.event, reply, request_id, turn, grant=lambda _: grant or None
            )
            return turn.own([asked.event])
        self._rpc.reply(request_id, _refusal(asked))
        text = "Codex asked for an answer outside any turn, and was refused."
        return [NoRaw()] if turn else [NoRaw(), Notice("warning", "request.refused", text)]

    def ask_in_passing(self, turn: Turn, item: Fields) -> list[Body]:
        """They can be answered while the turn lasts. After that the message stands, and a prompt answers."""
        asked = from_message(item["id"], item)

        def reply(answers: InputAnswers) -> None:
            if any(answers.values()):
                self._lifecycle.steer([asked.reply(answers)])

        self.pending[item["id"]] = Pending(asked.event, reply, owner=turn)
        return [asked.event]

    def withdraw(self, request_id: RequestId) -> list[Body]:
        """Codex no longer waits for this one. It says so after an answer too."""
        turn: Turn | None = next((it.owner for it in self.pending.values() if it.wire_id == request_id), None)
        return turn.own(self.pending.withdraw(lambda it: it.wire_id == request_id)) if turn else []

    def withdraw_all(self, turn: Turn) -> list[Body]:
        """Codex withdraws a turn's requests only after `turn/completed`, when the run may be sealed."""
        return turn.own(self.pending.withdraw(lambda request: request.owner is turn))

    def _reply(self, request_id: RequestId, turn: Turn, asked: _Asked, answer: Any) -> None:
        decision = answer.decision if isinstance(answer, ApprovalAnswer) else None
        if decision == "deny" and answer.message and not turn.parent_call_id:
            # Codex's refusals carry no reason. Sent first, it is there when the model goes on.
            self._lifecycle.steer([{"type": "text", "text": answer.message}])
        self._rpc.reply(request_id, asked.reply(answer))
        if decision == "cancel":  # Not every kind of request stops the turn by itself.
            self._lifecycle.interrupt(turn.run.id if turn.run else BACKGROUND)

    def _turn_of(self, params: Fields) -> Turn | None:
        turns = self._lifecycle.turns
        if turn := turns.get(params.get("turnId") or ""):
            return turn
        # An elicitation may name no turn, and a review's requests may name its second id.
        live = (turn for turn in turns.values() if not turn.has_ended)
        return next((turn for turn in live if turn.thread_id == params["threadId"]), None)


def _call_of(turn: Turn, params: Fields) -> ToolStarted | None:
    """The call that a request is about. Leave to call an MCP tool names no item, only the tool."""
    if "itemId" in params:
        return turn.calls.get(params["itemId"])
    meta = params.get("_meta") or {}
    if meta.get("codex_approval_kind") != "mcp_tool_call":
        return None
    name = f"mcp__{params['serverName']}__{meta.get('tool_name')}"
    calls = [call for call in turn.calls.values() if call.name == name]
    same_arguments = [call for call in calls if call.input == meta.get("tool_params")]
    return next(reversed(same_arguments or calls), None)


def _is_known(mode: str, part: Fields) -> bool:
    """In `acceptEdits`, a request to run a risky command in the sandbox looks like one to run it outside.

    In `ask` an allowed command may leave the sandbox either way.
    """
    return mode != "acceptEdits" or part.get("leaves", True) is True


def _as_given_in(mode: str, part: Fields) -> Fields:
    """What an allowed command may do depends on the mode, and no other mode's grant holds in a plan."""
    return part | {"mode": mode} if "command" in part or mode == "plan" else part


def _refusal(asked: _Asked) -> Fields:
    if isinstance(asked, _ToolCall):
        return asked.reply(ToolAnswer("The turn has ended.", is_error=True))
    return asked.reply(ApprovalAnswer("deny")) if isinstance(asked, Approval) else asked.reply({})
