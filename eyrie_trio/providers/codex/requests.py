"""The approvals and questions that wait for the user."""

from typing import Final, NamedTuple

from eyrie_trio.protocol.events import BACKGROUND, ApprovalResolved, Body, InputResolved, Notice, ToolStarted
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers.codex import approvals, questions
from eyrie_trio.providers.codex.approvals import Approval
from eyrie_trio.providers.codex.lifecycle import Lifecycle
from eyrie_trio.providers.codex.turn import Turn
from eyrie_trio.providers.contract import ApprovalAnswer, InputAnswers
from eyrie_trio.providers.jsonrpc import Fields, JsonRpc, RequestId
from eyrie_trio.providers.questions import Inquiry, from_form

_ELICITATION: Final = "mcpServer/elicitation/request"
_QUESTION: Final = "item/tool/requestUserInput"
_APPROVALS: Final = {
    "item/commandExecution/requestApproval": approvals.for_command,
    "item/fileChange/requestApproval": approvals.for_file_change,
    "item/permissions/requestApproval": approvals.for_permissions,
    _ELICITATION: approvals.for_elicitation,
}


class _Waiting(NamedTuple):
    request_id: RequestId | None  # None for questions that came in a message.
    turn: Turn
    asked: Approval | Inquiry


class Requests:
    def __init__(self, rpc: JsonRpc, lifecycle: Lifecycle) -> None:
        self._rpc = rpc
        self._lifecycle = lifecycle
        self._waiting: dict[str, _Waiting] = {}

    def receive(self, request_id: RequestId, method: str, params: Fields) -> list[Body] | None:
        if method != _QUESTION and method not in _APPROVALS:
            return None
        turn = self._turn_of(params)
        # Codex counts from 0 in each process, so its id alone would repeat in the log.
        our_id = f"{turn.id if turn else ''}/{request_id}"
        asked: Approval | Inquiry
        if method == _QUESTION:
            asked = questions.from_tool(our_id, params)
        elif (params.get("requestedSchema") or {}).get("properties"):
            asked = from_form(our_id, params)
        else:
            asked = _APPROVALS[method](our_id, params, _call_of(turn, params) if turn else None)

        if turn and not turn.is_stopping and not turn.is_settled:
            self._waiting[our_id] = _Waiting(request_id, turn, asked)
            return turn.own([asked.event])
        self._rpc.reply(request_id, _refusal(asked))
        text = "Codex asked for an answer outside any turn, and was refused."
        return [NoRaw()] if turn else [NoRaw(), Notice("warning", "request.refused", text)]

    def ask_in_passing(self, turn: Turn, item: Fields) -> list[Body]:
        """They can be answered while the turn lasts. After that the message stands, and a prompt answers."""
        asked = questions.from_message(item["id"], item)
        self._waiting[item["id"]] = _Waiting(None, turn, asked)
        return [asked.event]

    def answer_approval(self, approval_id: str, answer: ApprovalAnswer) -> None:
        match self._waiting.pop(approval_id, None):
            case _Waiting(int(request_id) | str(request_id), turn, Approval() as asked):
                if answer.decision == "deny" and answer.message and not turn.parent_call_id:
                    # Codex's refusals carry no reason. Sent first, it is there when the model goes on.
                    self._lifecycle.steer([{"type": "text", "text": answer.message}])
                self._rpc.reply(request_id, asked.reply(answer))
                if answer.decision == "cancel":  # Not every kind of request stops the turn by itself.
                    self._lifecycle.interrupt(turn.run.id if turn.run else BACKGROUND)

    def answer_input(self, input_id: str, answers: InputAnswers) -> None:
        match self._waiting.pop(input_id, None):
            case _Waiting(request_id, _, Inquiry() as asked):
                if request_id is not None:
                    self._rpc.reply(request_id, asked.reply(answers))
                elif any(answers.values()):
                    self._lifecycle.steer([asked.reply(answers)])

    def withdraw(self, request_id: RequestId) -> list[Body]:
        """Codex no longer waits for this one. It says so after an answer too."""
        keys = [key for key, waiting in self._waiting.items() if waiting.request_id == request_id]
        return self._cancel(keys)

    def withdraw_all(self, turn: Turn) -> list[Body]:
        """Codex withdraws a turn's requests only after `turn/completed`, when the run may be sealed."""
        return self._cancel([key for key, waiting in self._waiting.items() if waiting.turn is turn])

    def _cancel(self, keys: list[str]) -> list[Body]:
        bodies: list[Body] = []
        for key in keys:
            _, turn, asked = self._waiting.pop(key)
            resolved = ApprovalResolved if isinstance(asked, Approval) else InputResolved
            bodies += turn.own([resolved(key, "cancelled")])
        return bodies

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


def _refusal(asked: Approval | Inquiry) -> Fields:
    return asked.reply(ApprovalAnswer("deny")) if isinstance(asked, Approval) else asked.reply({})
