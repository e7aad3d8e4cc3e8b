"""Translates an agent's notifications, requests and replies into events. It does no I/O.

ACP gives turns no ids, so an update belongs to the prompt that is unanswered. Before the first prompt it is a
replay of history, and after a cancelled turn it is a leftover. At any other time it is background work.
"""

import re
from collections.abc import Sequence
from typing import Final

from eyrie_trio.protocol import events, shapes
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.protocol.signals import BackgroundEnded, NoRaw
from eyrie_trio.providers.acp import results
from eyrie_trio.providers.acp.items import Messages, ToolCall, parent_of, plan_of, text_of
from eyrie_trio.providers.acp.outgoing import Instructions
from eyrie_trio.providers.acp.profile import Profile
from eyrie_trio.providers.acp.requests import FORM_CANCELLED, PERMISSION_CANCELLED, Reply, Requests
from eyrie_trio.providers.acp.results import Meter
from eyrie_trio.providers.acp.settings import AgentSettings
from eyrie_trio.providers.common.jsonrpc import Fields, RequestId, RpcError, Send, count_of
from eyrie_trio.providers.common.notices import remark
from eyrie_trio.providers.contract import Launch

DELTA_MARK: Final = re.compile(
    rb'"(?:agent_(?:message|thought)_chunk"|tool_call_update"(?!.*"(?:completed|failed)")'
    rb'(?=.*"terminal_output|.*"in_progress".*"content":\[\{"type":"content"))'
)
"""A piece of a message, or a running call's output. An update with a diff or no content may start a call."""

_OPENING_CHARS: Final = 30
_HISTORY: Final = ("user_message_chunk", "agent_message_chunk", "agent_thought_chunk", "tool_call")


class Turn:
    def __init__(self, run_id: str, profile: Profile) -> None:
        self.run_id = run_id
        self.messages = Messages(run_id, has_thought_subjects=profile.has_thought_subjects)
        self.calls: dict[str, ToolCall] = {}
        self.is_open = True
        self.is_cancelled = False
        self.has_instructions = False
        self.command: str | None = None
        self.has_failed = False  # The agent will report success, with the cause as its last message.
        self.has_spoken = False  # Whether anything has come since the last check for silence.

    def is_in_tool_call(self) -> bool:
        return not all(call.has_ended or call.is_denied for call in self.calls.values())

    def has_run_commands(self) -> bool:
        return any(call.shown.get("kind") == "execute" for call in self.calls.values())

    def corrected_reply(self, reply: Fields, closed: list[events.Body]) -> Fields | RpcError:
        if self.has_failed:
            said = [body.text or "" for body in closed if isinstance(body, events.MessageCompleted)]
            return RpcError("session/prompt", "".join(said).strip())
        if reply.get("stopReason") == "cancelled" and any(call.is_denied for call in self.calls.values()):
            return reply | {"stopReason": "end_turn"}  # A denial stopped it, not an interrupt.
        return reply

    def tag(self, bodies: list[events.Body]) -> list[events.Body]:
        self.has_spoken = True
        for body in bodies:
            body.run_id = self.run_id
        return bodies


class Translator:
    """The translator for one process. `turn` is the latest turn, which may have ended."""

    def __init__(self, launch: Launch, profile: Profile, reply: Reply) -> None:
        self._name, self._cwd = launch.program.name, launch.cwd
        self._profile = profile
        self._reply = reply
        self.settings = AgentSettings(self._name, profile, launch.options.mode)
        self.requests = Requests(reply, launch, profile, self.settings)
        self.pending = self.requests.pending
        self.instructions = Instructions(launch)
        self._false_titles: set[str] = set()
        self.turn: Turn | None = None
        self.history_seen = 0  # Counts messages and tool calls, which are what a load replays.
        self._meter = Meter(launch)
        self._earlier_calls: dict[str, ToolCall] = {}
        self._context: events.ContextUpdated | None = None

    def begin(self, run_id: str) -> Turn:
        self._earlier_calls = self.turn.calls if self.turn else {}
        self._meter.has_tokens = False
        self.turn = Turn(run_id, self._profile)
        return self.turn

    def ignore_as_title(self, content: Sequence[Fields]) -> None:
        """Notes a prompt that we added text to, since an agent may repeat its start as the title."""
        self._false_titles.add(_opening(" ".join(block.get("text", "")[:1000] for block in content)))

    def end(self, turn: Turn, reply: Fields | RpcError) -> list[events.Body]:
        """Translates the reply to the turn's prompt."""
        turn.is_open = False
        self.pending.cancel()
        closed = turn.messages.close_all()
        if not isinstance(reply, RpcError):
            reply = turn.corrected_reply(reply, closed)
        ending = results.ending(self._name, self._profile, reply, is_cancelled=turn.is_cancelled)
        is_miscounted = self._profile.counts_last_call_only and bool(turn.calls)
        if not isinstance(reply, RpcError) and not is_miscounted and not self._meter.has_tokens:
            closed += self._meter.on_tokens(reply.get("usage"), self.settings.model)
        ending.model = self.settings.model
        # The agent may have dropped the prompt of a turn that did not complete.
        if turn.has_instructions and ending.status == "completed":
            closed.append(self.instructions.mark_sent())
        return turn.tag([*closed, ending])

    def end_background(self) -> list[events.Body]:
        turn = self.turn
        if turn is None or turn.run_id != events.BACKGROUND or not turn.is_open:
            return []
        turn.is_open = False
        closed = turn.tag([*self.pending.cancel(), *turn.messages.close_all()])
        return [*closed, BackgroundEnded()]

    def on_notification(self, method: str, params: Fields) -> Sequence[events.Body]:
        match method, params:
            case "session/update", {"update": dict(update)}:
                self.history_seen += update.get("sessionUpdate") in _HISTORY
                bodies = self._on_session_update(update)
                return self._route(update) if bodies is None else bodies
            case "qwen/notify/session/mode-update", {"currentModeId": str(mode)}:
                return self.settings.on_mode(mode)
            case "qwen/notify/session/model-update", {"currentModelId": str(model)}:
                return self.settings.on_model(model)
            case "qwen/notify/session/title-update", {"title": str(title), "titleSource": "manual"}:
                return [events.SessionUpdated(title=title, renamed=True)]
            case "_qwencode/end_turn", _:
                return self.end_background()
            case "$/cancel_request", {"requestId": int(request_id) | str(request_id)} if self.turn:
                return self.turn.tag(self.pending.cancel(lambda request: request.wire_id == request_id))
        return ()

    def on_request(self, request_id: RequestId, method: str, params: Fields) -> Sequence[events.Body] | None:
        if method in self._profile.idle_requests:
            self._reply(request_id, dict(self._profile.idle_requests[method]))
            return ()
        is_permission = method == "session/request_permission"
        if not is_permission and (method, params.get("mode")) != ("elicitation/create", "form"):
            return None
        if not (turn := self._turn_for_request()):
            self._reply(request_id, PERMISSION_CANCELLED if is_permission else FORM_CANCELLED)
            if self.turn and self.turn.is_cancelled:
                return [NoRaw()]
            text = f"{self._name} asked for something outside a turn, and was refused."
            return [NoRaw(), events.Notice("warning", "request.refused", text)]
        if is_permission:
            call = self._call(turn, params["toolCall"])
            bodies = turn.messages.close(call.parent) + call.on_permission(params["toolCall"])
            bodies += self.requests.on_permission(request_id, params, call)
            return turn.tag(bodies)
        if asking := turn.calls.get(params.get("toolCallId", "")):
            asking.is_private = True
        return turn.tag(self.requests.on_form(request_id, params))

    def on_tool_server_message(self, send: Send, message: Fields) -> list[events.Body]:
        if not (bodies := self.requests.tool_server.receive(send, send, message, new_id())):
            return []
        if isinstance(asked := bodies[0], events.ClientToolRequested):
            if not (turn := self._turn_for_request()):
                self.pending.cancel()
                return []
            running = (call for call in turn.calls.values() if not call.has_ended)
            calls = [call for call in running if self.requests.client_tool_behind(call) == asked.name]
            asked.tool_call_id = calls[0].id if len(calls) == 1 else None
        return self.turn.tag(bodies) if self.turn else []

    def _route(self, update: Fields) -> list[events.Body]:
        if _begins_work(update):
            self._begin_background(is_announced="backgroundTurn" in (update.get("_meta") or {}))
        # The log drops a turn's leftovers, but those of background work would open a run that nothing ends.
        if self.turn is None or (self.turn.run_id == events.BACKGROUND and not self.turn.is_open):
            return [NoRaw()]
        return self.turn.tag(self._on_turn_update(self.turn, update))

    def _turn_for_request(self) -> Turn | None:
        """Returns the turn that can wait for an answer, if any. After a turn, that is background work."""
        self._begin_background(is_announced=False)
        return self.turn if self.turn and self.turn.is_open and not self.turn.is_cancelled else None

    def _begin_background(self, *, is_announced: bool) -> None:
        if self.turn and not self.turn.is_open and (is_announced or not self.turn.is_cancelled):
            self.begin(events.BACKGROUND)

    def _on_session_update(self, update: Fields) -> list[events.Body] | None:
        """Translates an update about the session. Returns None if the update is about a turn."""
        match update.get("sessionUpdate"), update:
            case "user_message_chunk", _:
                return [NoRaw()]
            case "available_commands_update", {"availableCommands": commands}:
                # Not kept raw: Qwen Code's holds the whole text of every skill, at each start.
                return [*self.settings.on_commands(commands), NoRaw()]
            case "config_option_update", {"configOptions": options}:
                return self.settings.on_options(options)
            case "current_mode_update", {"currentModeId": str(mode)}:
                return self.settings.on_mode(mode)
            case "agent_message_chunk", {"content": {"text": str(text)}} if self._profile.mode_echo:
                echo = self._profile.mode_echo.fullmatch(text)
                return self.settings.on_mode(echo[1]) if echo else None
            case "session_info_update", {"title": str(title)} if _opening(title) in self._false_titles:
                return []
            case "session_info_update", {"title": str(title)} if self.turn:
                is_renamed = self.turn.command in ("rename", "title")
                return [events.SessionUpdated(title=title, renamed=is_renamed or None)]
            case "usage_update", {"used": int(used)}:
                spent = self._meter.on_cost(update.get("cost"), self.settings.model)
                return spent + self._context_filled(used, update.get("size"))
            case "notice", {"severity": severity, "title": title}:
                text = "\n".join(filter(None, [title, update.get("description")]))
                return [remark(text, severity if severity in ("warning", "error") else "info")]
        return None

    def _on_turn_update(self, turn: Turn, update: Fields) -> list[events.Body]:
        match update.get("sessionUpdate"), update:
            case "agent_message_chunk", _:
                return self._on_chunk(turn, "assistant", update)
            case "agent_thought_chunk", _:
                return self._on_chunk(turn, "reasoning", update)
            case "tool_call_update", {"toolCallId": call_id} if self._is_leftover(turn, call_id):
                return [NoRaw()] if self._earlier_calls[call_id].is_private else []
            case "tool_call" | "tool_call_update", _:
                is_new = update["toolCallId"] not in turn.calls
                call = self._call(turn, update)
                closed = turn.messages.close(call.parent) if is_new else []
                return closed + call.on_update(update, is_cancelled=turn.is_cancelled)
            case "plan", {"entries": entries}:
                return [plan_of(entries)]
            case "compaction_update", {"status": "completed"}:
                turn.has_instructions = False
                # Its summary repeats the prompts.
                return [events.ContextCompacted(), self.instructions.mark_forgotten(), NoRaw()]
            case "compaction_update", {"status": "failed"}:
                cause = update.get("error") or "no reason was given"
                return [remark(f"Compacting the conversation failed: {cause}")]
            case "session_info_update", {"_meta": {"codex": {"threadStatus": {"type": "systemError"}}}}:
                turn.has_failed = True
            case "session_info_update", {"_meta": {"codex": {"error": {"willRetry": True} as error}}}:
                text = f"{self._name} is retrying: {error.get('message')}"
                return [events.Notice("warning", "provider.retrying", text)]
            case "compaction_summary_chunk", _:
                return [NoRaw()]
        return []

    def _is_leftover(self, turn: Turn, call_id: str) -> bool:
        return call_id in self._earlier_calls and call_id not in turn.calls

    def _on_chunk(self, turn: Turn, role: shapes.Role, update: Fields) -> list[events.Body]:
        text, meta, parent = text_of(update["content"]), update.get("_meta") or {}, parent_of(update)
        if role == "reasoning" and meta.get("retry"):
            text = f"The reply broke off, and {self._name} is retrying."
            return [*turn.messages.retract(), events.Notice("warning", "provider.retrying", text)]
        retry_thought = self._profile.retry_thought
        if role == "reasoning" and retry_thought and retry_thought.fullmatch(text):
            return [events.Notice("warning", "provider.retrying", f"{self._name}: {text}")]
        bodies = turn.messages.add(role, text, update.get("messageId") or meta.get("source"), parent)
        if usage := meta.get("usage"):  # Qwen Code sends this after each call to the model.
            bodies += self._meter.on_tokens(usage, self.settings.model)
            if parent is None:
                used = count_of(usage.get("totalTokens"))
                bodies += self._context_filled(used, self.settings.context_limit())
        return bodies

    def _call(self, turn: Turn, patch: Fields) -> ToolCall:
        call = turn.calls.get(patch["toolCallId"])
        is_reused = call and call.has_ended and patch.get("sessionUpdate") != "tool_call_update"
        if call is None or is_reused:
            call = turn.calls[patch["toolCallId"]] = ToolCall(patch, self._cwd, self._profile)
        return call

    def _context_filled(self, used: int, size: int | None) -> list[events.Body]:
        """Reports a change. An empty context is ignored: OpenCode reports one after a call that failed."""
        last = self._context
        if not used or (last and (used, size) == (last.used_tokens, last.max_tokens)):
            return []
        self._context = events.ContextUpdated(used, size)
        return [self._context]


def _opening(text: str) -> str:
    return " ".join(text.split())[:_OPENING_CHARS]


def _begins_work(update: Fields) -> bool:
    match update:
        case {"sessionUpdate": "agent_message_chunk" | "agent_thought_chunk", "content": content}:
            return bool(text_of(content))
    return update.get("sessionUpdate") == "tool_call"
