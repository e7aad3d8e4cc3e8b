"""From Claude Code's lines to event bodies. It hands each line to the part that knows it, and ends runs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import (
    BACKGROUND,
    Body,
    ContextCompacted,
    MessageCompleted,
    Notice,
    RunCompleted,
    SessionUpdated,
    ToolCompleted,
    ToolStarted,
)
from eyrie_trio.protocol.signals import BackgroundEnded, Checkpoint, Detached, NoRaw
from eyrie_trio.providers.claude import results
from eyrie_trio.providers.claude.content import Content
from eyrie_trio.providers.claude.edits import ReadText
from eyrie_trio.providers.claude.modes import Modes
from eyrie_trio.providers.claude.notices import notices_in
from eyrie_trio.providers.claude.requests import Requests, Send
from eyrie_trio.providers.claude.stream import Stream
from eyrie_trio.providers.claude.tasks import BackgroundJobs
from eyrie_trio.providers.claude.tools import QUESTION_TOOL
from eyrie_trio.providers.claude.turns import NOBODY, PromptTracker
from eyrie_trio.providers.contract import MoreText


class Translator:
    def __init__(self, cwd: str, mode: str, send: Send, read_text: ReadText) -> None:
        self.modes = Modes(mode)
        self.turns = PromptTracker()
        self.tasks = BackgroundJobs(read_text)
        self.requests = Requests(cwd, self.modes, send, read_text)
        self.model: str | None = None  # As last reported. None: the next report is no news.
        self.refusal_to_start: dict[str, Any] | None = None
        self._content = Content(cwd)
        self._stream = Stream()
        self._spending = results.Spending()
        self._context = results.ContextFill()
        self._session_id = ""
        self._checkpoint: str | None = None
        self._api_error: str | None = None
        self._compaction_error: str | None = None
        self._is_idle = True
        self._has_background = False
        self.handlers: dict[object, Callable[[dict[str, Any]], list[Body]]] = {
            "assistant": self._assistant,
            "command_lifecycle": self._lifecycle,
            "control_cancel_request": lambda line: self.requests.withdraw(line["request_id"]),
            "control_request": self._request,
            "result": self._result,
            "stream_event": self._stream_event,
            "system": self._system,
            "user": self._user,
        }

    def translate(self, line: dict[str, Any]) -> Sequence[Body] | MoreText:
        kind = line.get("type")
        if kind == "stream_event":
            if line.get("parent_tool_use_id"):
                return ()  # A sub-agent's text comes whole.
            event = line["event"]
            if event["type"] == "content_block_delta":
                return self._stream.delta(event["delta"])
        bodies = self.handlers.get(kind, notices_in)(line)
        return bodies + self._follow_background(bodies)

    def _stream_event(self, line: dict[str, Any]) -> list[Body]:
        match line["event"]:
            case {"type": "message_start", "message": message}:
                return self._stream.start_message(message["id"]) + self._context.requested(message)
            case {"type": "content_block_start", "index": index, "content_block": block}:
                return self._stream.start_block(index, block, self.turns.owner)
        return []

    def _assistant(self, line: dict[str, Any]) -> list[Body]:
        is_main = not line.get("parent_tool_use_id")
        if is_main and line.get("error"):
            self._api_error = line["error"]  # Its text comes again in the result, as the run's error.
            return []
        bodies = self._owned(self._content.assistant(line), line)
        retractions = self._stream.supersede(line.get("supersedes", ()))
        for body in bodies:
            if isinstance(body, ToolStarted):
                self.tasks.call_started(body.tool_call_id, body.run_id)
            elif isinstance(body, MessageCompleted) and is_main:
                self._stream.finish(body, line)
        if is_main:  # A reply that was not streamed replaces one that broke off.
            retractions += self._stream.abandon()
        return retractions + bodies

    def _user(self, line: dict[str, Any]) -> list[Body]:
        return [
            body
            for body in self._owned(self._content.user(line), line)
            if not isinstance(body, ToolCompleted) or self.tasks.call_returned(body.tool_call_id)
        ]

    def _owned(self, bodies: list[Body], line: dict[str, Any]) -> list[Body]:
        if parent := line.get("parent_tool_use_id"):
            run_id = self.tasks.owner_beneath(parent, line.get("agent_id"))
        else:
            run_id = self.turns.owner
            if _is_branch_point(line):
                self._checkpoint = line["uuid"]
        for body in bodies:
            body.run_id = run_id
        return bodies

    def _request(self, line: dict[str, Any]) -> list[Body]:
        request_id, request = line["request_id"], line["request"]
        subtype = request.get("subtype")
        if subtype not in ("can_use_tool", "elicitation"):
            self.requests.refuse(request_id, f"This client does not support {subtype}.")
            text = f"Claude Code made a request that is not supported ({subtype}), and was refused."
            return [NoRaw(), Notice("warning", "request.refused", text)]
        agent_id = request.get("agent_id")
        parent = self.tasks.call_of(agent_id)
        run_id = self.tasks.owner_beneath(parent, agent_id) if parent else self.turns.owner
        if run_id == NOBODY:
            self.requests.refuse(request_id, "The work that this belongs to has ended.")
            return [NoRaw()]
        try:
            bodies = self.requests.open(request_id, request, run_id)
        except Exception:  # Claude Code would wait for ever.
            self.requests.refuse(request_id, "This client could not read the request.")
            raise
        for body in bodies:
            body.run_id, body.parent_tool_call_id = run_id, parent
        return bodies

    def _system(self, line: dict[str, Any]) -> list[Body]:
        match line:
            case {"subtype": "init"}:
                self.turns.begin()
                return self._session_news(line)
            case {"subtype": "session_state_changed", "state": state}:
                self._is_idle = state == "idle"
            case {"subtype": "status", "permissionMode": permission_mode}:
                return self.modes.observe(permission_mode)
            case {"subtype": "status", "compact_result": "failed"}:
                self._compaction_error = line.get("compact_error") or "The context could not be compacted."
            case {"subtype": "compact_boundary", "compact_metadata": sizes}:
                compacted = ContextCompacted(sizes.get("pre_tokens"), sizes.get("post_tokens"))
                return [compacted, *self._context.resize(compacted.after_tokens or 0)]
            case {"subtype": "task_notification", "task_id": task_id}:
                return self.requests.withdraw_from(task_id) + self.tasks.translate(line)
        return self.tasks.translate(line) + notices_in(line)

    def _session_news(self, init: dict[str, Any]) -> list[Body]:
        news = SessionUpdated()
        if init.get("session_id", self._session_id) != self._session_id:
            news.provider_session_id = self._session_id = init["session_id"]
            self._checkpoint = None
        if self.model and init.get("model") != self.model:
            news.model = init.get("model")
        self.model = init.get("model")
        return [] if news == SessionUpdated() else [news]

    def _lifecycle(self, line: dict[str, Any]) -> list[Body]:
        run_id = self.turns.reported(line["command_uuid"], line["state"])
        if run_id is None or run_id == BACKGROUND:
            return []
        return self._end(run_id, RunCompleted("completed" if line["state"] == "completed" else "interrupted"))

    def _result(self, line: dict[str, Any]) -> list[Body]:
        if not self._session_id and self.turns.owner == NOBODY:
            self.refusal_to_start = line
            return []
        ending = results.ending(line, self._api_error)
        if self._compaction_error and line.get("local_command") and ending.status == "completed":
            error = shapes.ErrorInfo(code="provider.failed", message=self._compaction_error)
            ending = RunCompleted("failed", error=error)
        self._api_error = self._compaction_error = None
        self._stream.end_turn()
        bodies: list[Body] = []
        with suppress(AttributeError, TypeError):  # Odd figures must not keep the turn from ending.
            self._spending.add(line)
            bodies += self._context.learn_windows(line)
        if results.denies(line, QUESTION_TOOL):
            bodies.append(NoRaw())
        run_id = self.turns.end(results.texts_in(line.get("user_message_uuids")))
        if run_id and run_id != BACKGROUND:
            return bodies + self._end(run_id, ending)
        if ending.error:  # No run ends with this turn, so none can fail with it.
            bodies.append(Notice("error", ending.error["code"], ending.error["message"]))
        return bodies

    def _end(self, run_id: str, ending: RunCompleted | BackgroundEnded) -> list[Body]:
        self.requests.forget(run_id)
        self.tasks.forget(run_id)
        ending.run_id = run_id
        if self.turns.has_user_run:
            return [ending]  # Background work ended beneath a turn, which is charged with it.
        ending.usage = self._spending.take()
        return [Checkpoint(self._checkpoint), ending] if self._checkpoint else [ending]

    def _follow_background(self, bodies: list[Body]) -> list[Body]:
        """Announces that background work has begun, or that none is left."""
        if self.tasks.has_background or self.turns.is_open(BACKGROUND):
            is_news = not self._has_background and not any(isinstance(body, Detached) for body in bodies)
            self._has_background = True
            return [Detached(run_id=BACKGROUND)] if is_news else []
        # Short of idle, Claude Code is about to take a turn to report on the work.
        if self._has_background and (self._is_idle or self.turns.has_user_run):
            self._has_background = False
            return self._end(BACKGROUND, BackgroundEnded())
        return []


def _is_branch_point(line: dict[str, Any]) -> bool:
    """Claude Code's own lines are not. A fork at a summary would lose the messages kept beside it."""
    is_own = line.get("isReplay") or line.get("isSynthetic") or line["message"].get("model") == "<synthetic>"
    return "uuid" in line and not is_own
