"""Translates Codex's messages into events. It does no I/O, and sends its requests through `JsonRpc`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import attrs

from eyrie_trio.protocol import events, shapes
from eyrie_trio.protocol.signals import NoRaw, Used
from eyrie_trio.providers.codex import items, reports, settings
from eyrie_trio.providers.codex.items import Run, Turn
from eyrie_trio.providers.codex.lifecycle import Lifecycle
from eyrie_trio.providers.codex.requests import Requests
from eyrie_trio.providers.codex.settings import Skills
from eyrie_trio.providers.common.approvals import reviewed
from eyrie_trio.providers.common.jsonrpc import Fields, JsonRpc, RequestId, count_of, fields_of, objects_in
from eyrie_trio.providers.common.notices import remark
from eyrie_trio.providers.contract import Launch, Prompt

DELTA_MARK: Final = re.compile(rb'"item/[\w/]+(?:[dD]elta|progress)"')

# For each kind of streamed text, its role and the field that numbers its parts.
_TEXT_DELTAS: Final[dict[str, tuple[shapes.Role, str]]] = {
    "item/agentMessage/delta": ("assistant", ""),
    "item/plan/delta": ("plan", ""),
    "item/reasoning/summaryTextDelta": ("reasoning", "summaryIndex"),
    "item/reasoning/textDelta": ("reasoning", "contentIndex"),
}


class Translator:
    """One conversation with one Codex process."""

    def __init__(
        self, rpc: JsonRpc, launch: Launch, read_picture: Callable[[str], list[tuple[str, str]]]
    ) -> None:
        self.options = launch.options
        self.compacts_at: int | None = None
        self._rpc = rpc
        self._read_picture = read_picture
        self._cwd = launch.cwd
        self.lifecycle = Lifecycle(rpc)
        self.requests = Requests(rpc, self.lifecycle, launch)
        self.skills = Skills(rpc, launch)
        self.meter = reports.Meter()
        self._quota = reports.Quota()
        self._failed_servers: set[str] = set()
        self._is_resumable = False
        self._context = events.ContextUpdated(0)
        self._tokens_before_compaction = 0

    def thread_opened(self, reply: Fields) -> list[events.Body]:
        """Notes which thread was opened. The reply is not kept raw, since it repeats the first prompt."""
        self.lifecycle.thread_id = reply["thread"]["id"]
        self._cwd = reply.get("cwd", "")
        return [NoRaw()]

    def prompt(self, run_id: str, prompt: Prompt, output_schema: Fields | None = None) -> None:
        params = {
            "input": self.skills.invoked(list(map(settings.input_part, prompt))),
            "runtimeWorkspaceRoots": [self._cwd, *self.options.additional_dirs],
            **self.options.native.get("turn", {}),
            **({"outputSchema": output_schema} if output_schema else {}),
        }
        self.lifecycle.begin(Run(run_id, output_schema=output_schema), "turn/start", params)

    def steer(self, prompt: Prompt) -> None:
        self.lifecycle.steer(self.skills.invoked(list(map(settings.input_part, prompt))))

    def control(self, run_id: str, command: str, args: Mapping[str, Any], *, is_turn: bool = False) -> None:
        run = Run(run_id, None if is_turn else command, is_command=True)
        if command == "review":
            self.lifecycle.begin(run, "review/start", {"target": settings.review_target(args)})
        else:
            self.lifecycle.begin(run, "thread/compact/start", {})

    def translate(self, message: Fields) -> Sequence[events.Body]:
        bodies = self._rpc.receive(self, message)
        if (wanted := self.options.native.get("events")) and message.get("method") in wanted:
            bodies = [events.Native(message["method"], message.get("params")), *bodies]
        for body in bodies:
            body.occurred_at = count_of(message.get("emittedAtMs")) or None
        return bodies

    def on_request(self, request_id: RequestId, method: str, params: Fields) -> Sequence[events.Body] | None:
        return self.requests.receive(request_id, method, params, self.options.mode)

    def on_notification(self, method: str, params: Fields) -> Sequence[events.Body]:
        turn = self.lifecycle.turns.get(params.get("turnId") or "")
        if turn and method in _TEXT_DELTAS:
            if turn.has_ended:
                return ()
            role, part_field = _TEXT_DELTAS[method]
            part = part_field, params.get(part_field)
            return turn.tag(turn.text(role, params["itemId"], params["delta"], part))
        match method:
            case "item/commandExecution/outputDelta" if turn and _is_relevant(turn, params["itemId"]):
                turn.processes.add(params["itemId"])  # An approved command starts with no `processId`.
                return turn.tag([events.ToolDelta(params["itemId"], params["delta"])])
            case "item/mcpToolCall/progress" if turn and params["itemId"] in turn.calls:
                return turn.tag([events.ToolDelta(params["itemId"], f"{params['message']}\n")])
            case "item/started" | "item/completed":
                return self._on_item(turn, params["item"], method == "item/completed")
            case "turn/started":
                return self._on_turn_started(params["threadId"], params["turn"])
            case "model/rerouted" if turn:
                self.meter.note_model(turn.thread_id, params.get("toModel"))
            case "turn/completed":
                return self._on_turn_completed(params.get("threadId"), fields_of(params.get("turn")))
            case "turn/plan/updated" if turn and not turn.parent_call_id and not turn.has_ended:
                steps = [shapes.PlanStep(text=step["step"], status=step["status"]) for step in params["plan"]]
                return turn.tag([events.PlanUpdated(steps)])
            case "error" if turn and params["willRetry"] and not turn.has_ended:
                return self._on_retry(turn, params["error"])
            case "error" if not params["willRetry"] and (not turn or turn.has_ended):
                # No `turn/completed` will report this error.
                return [remark(params["error"]["message"], "error")]
            case "thread/tokenUsage/updated":
                return self._on_usage(turn, params["threadId"], params["tokenUsage"])
            case "item/autoApprovalReview/completed" if turn:
                return _review_events(turn, params)
            case "serverRequest/resolved":
                return self.requests.withdraw(params["requestId"])
            case "account/rateLimits/updated":
                return self._quota.update(params["rateLimits"])
            case "mcpServer/startupStatus/updated":
                return self._on_server_status(params)
            case "thread/name/updated" if params["threadId"] == self.lifecycle.thread_id:
                name = params.get("threadName")
                return [events.SessionUpdated(title=name, renamed=True)] if name else ()
            case "skills/changed":
                self.skills.reload()
            case "thread/started":
                return [NoRaw()]
        return reports.warning_notices(method, params)

    def _on_turn_started(self, thread_id: str, turn_fields: Fields) -> list[events.Body]:
        bodies = self.lifecycle.turn_started(thread_id, turn_fields)
        if thread_id != self.lifecycle.thread_id:
            return bodies
        self.meter.note_model(thread_id, self.meter.model)
        return [*bodies, Used({}, self.meter.model)]

    def _on_item(self, turn: Turn | None, item: items.CodexItem, is_complete: bool) -> list[events.Body]:
        bodies: list[events.Body] = [NoRaw()] if _repeats_input(item) else []
        if turn and not is_complete:
            bodies += self._on_item_started(turn, item)
        elif turn and _is_relevant(turn, item["id"]):
            bodies += self._on_item_completed(turn, item) + self.lifecycle.settle()
        return bodies

    def _on_item_started(self, turn: Turn, item: items.CodexItem) -> list[events.Body]:
        if item["type"] == "contextCompaction":
            self._tokens_before_compaction = self._context.used_tokens
        if not (started := turn.start_item(item, self._cwd)):
            return []
        detached = self.lifecycle.call_started(turn, item["id"])  # First, as it may change the turn's run.
        return turn.tag(started) + detached

    def _on_item_completed(self, turn: Turn, item: items.CodexItem) -> list[events.Body]:
        is_main_thread = not turn.parent_call_id
        match item["type"]:
            case "userMessage" if is_main_thread:
                if turn.run:
                    turn.run.steers_unread.discard(item.get("clientId") or "")
                return turn.tag(turn.close_texts()) + self.announce_thread()
            case "contextCompaction" if is_main_thread:
                before, after = self._tokens_before_compaction or None, self._context.used_tokens or None
                return turn.tag([events.ContextCompacted(before, after)]) + self.announce_thread()
            case "exitedReviewMode" if turn.run:
                turn.run.result = {"review": item["review"]}
                return self.announce_thread()
        for thread in items.spawned_threads(item):
            self.meter.note_model(thread, item.get("model"))
        if any(self.lifecycle.spawned(turn, item["id"], thread) for thread in items.spawned_threads(item)):
            return []
        bodies = turn.complete_item(item, self._cwd)
        match item:
            case {"path": str(path)} | {"savedPath": str(path)} if bodies:
                if isinstance(completed := bodies[-1], events.ToolCompleted) and not completed.pictures:
                    completed.pictures = self._read_picture(path)
        if item.get("questions") and is_main_thread:
            bodies += self.requests.ask_without_waiting(turn, item)
        return turn.tag(bodies)

    def _on_turn_completed(self, thread_id: object, turn_fields: Fields) -> list[events.Body]:
        repeats_input = any(map(_repeats_input, objects_in(turn_fields.get("items"))))
        bodies: list[events.Body] = [NoRaw()] if repeats_input else []
        turn = self.lifecycle.find_turn(thread_id, turn_fields.get("id"))
        if turn and not turn.has_ended:
            # Codex withdraws the turn's requests only later, when the run may be sealed.
            bodies += turn.tag(self.requests.pending.withdraw(lambda request: request.owner is turn))
            bodies += self.lifecycle.turn_completed(turn, reports.ending_of(turn_fields, self._quota))
        return bodies + self.lifecycle.settle()

    def _on_retry(self, turn: Turn, error: Fields) -> list[events.Body]:
        bodies = turn.retract_texts()
        cause = [error.get("codexErrorInfo")]  # Its text may differ each time, by a request id.
        if cause != turn.retry_cause:
            turn.retry_cause = cause
            reason = error.get("additionalDetails") or error["message"]  # The message may be only a count.
            bodies.append(events.Notice("warning", "provider.retrying", f"Codex is retrying: {reason}"))
        return turn.tag(bodies)

    def _on_usage(self, turn: Turn | None, thread_id: str, token_usage: Fields) -> list[events.Body]:
        """Counts tokens. A report with no turn is a resumed thread's old total, where counting starts."""
        used = self.meter.newly_used(thread_id, token_usage)
        bodies: list[events.Body] = []
        if turn and used.usage:
            bodies.append(used)
            self.lifecycle.model_answered(turn, self.options.limits.get("maxTurns"))
        fill = reports.context_fill(token_usage, self.compacts_at)
        if thread_id != self.lifecycle.thread_id or fill == self._context:
            return bodies
        self._context = fill
        return [*bodies, attrs.evolve(fill)] if turn else []

    def _on_server_status(self, server: Fields) -> list[events.Body]:
        """Reports an MCP server's failure once, although Codex repeats it."""
        name = server["name"]
        if server["status"] == "ready":
            self._failed_servers.discard(name)
        if server["status"] != "failed" or name in self._failed_servers:
            return []
        self._failed_servers.add(name)
        text = f"The MCP server {name} failed: {server.get('error')}"
        return [events.Notice("warning", "mcp.failed", text)]

    def announce_thread(self) -> list[events.Body]:
        """Reports the thread's id, once. Codex cannot resume a thread until it holds a message."""
        if self._is_resumable:
            return []
        self._is_resumable = True
        return [events.SessionUpdated(self.lifecycle.thread_id)]


def _review_events(turn: Turn, params: Fields) -> list[events.Body]:
    """Logs what Codex's reviewer has decided. A review that timed out denies the call."""
    review, call = params["review"], turn.calls.get(params.get("targetItemId") or "")
    if turn.has_ended or review["status"] == "aborted":
        return []
    title = call.title if call else params["action"].get("target") or params["action"]["type"]
    approval = events.ApprovalRequested(params["reviewId"], "tool", title, [], input=params["action"])
    if call:
        approval.tool_call_id = call.tool_call_id
        approval.tool_name, approval.tool_kind = call.name, call.kind
    is_allowed = review["status"] == "approved"
    return turn.tag(reviewed(approval, is_allowed=is_allowed, reason=review.get("rationale")))


def _is_relevant(turn: Turn, item_id: str) -> bool:
    """Whether to translate an item. A late item of background work is not, as it would open a new run."""
    return bool(turn.run) or not turn.has_ended or item_id in turn.calls


def _repeats_input(item: items.CodexItem) -> bool:
    return item.get("type") in ("userMessage", "enteredReviewMode") or bool(item.get("questions"))
