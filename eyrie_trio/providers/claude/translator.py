"""Translates Claude Code's lines into events. It hands each line to its part, and ends runs."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Final

from eyrie_trio.protocol import events, shapes
from eyrie_trio.protocol.signals import BackgroundEnded, Checkpoint, Detached, NoRaw
from eyrie_trio.providers.claude import results
from eyrie_trio.providers.claude.callbacks import Callbacks
from eyrie_trio.providers.claude.content import Content, Stream
from eyrie_trio.providers.claude.control import Control
from eyrie_trio.providers.claude.notices import NOTICES, Quotas, StartupFailures, dropped_attachments
from eyrie_trio.providers.claude.requests import Requests
from eyrie_trio.providers.claude.rules import Permissions
from eyrie_trio.providers.claude.settings import ModelSettings, commands_in
from eyrie_trio.providers.claude.subagents import TASK_LINES, ForkedCommand, Tasks, UnstreamedCalls
from eyrie_trio.providers.claude.tools import QUESTION_TOOL, ReadText
from eyrie_trio.providers.claude.turns import NOBODY, PromptTracker
from eyrie_trio.providers.common.approvals import Gate, reviewed
from eyrie_trio.providers.common.jsonrpc import Fields, Send, count_of, objects_in, string_of
from eyrie_trio.providers.common.notices import failed_run, remark
from eyrie_trio.providers.common.tool_server import ToolServer
from eyrie_trio.providers.contract import Launch, MoreText

DELTA_MARK: Final = re.compile(rb'"(?:content_block_delta"|thinking_tokens",)')  # Reasoning prints both.
_ALWAYS_OFFERED: Final = {"anthropic/alwaysLoad": True}  # Otherwise the model must search for a tool.
_UNREAD: Final = "The turn ended before Claude Code read a message. Send it again if it still applies."


class Translator:
    def __init__(
        self, launch: Launch, send: Send, read_text: ReadText, resumed_at: str | None = None
    ) -> None:
        """`resumed_at` is the checkpoint until the model first replies. For `/cost` it does not reply."""
        options = launch.options
        self.control = Control(send, launch.program.name)
        self.gate = Gate(launch)
        self.pending = self.gate.pending
        self.failures = StartupFailures()
        self.permissions = Permissions(launch, self.control, self.failures, read_text)
        self.context = results.ContextFill()
        self.settings = ModelSettings(launch, self.control, self.permissions, self.context)
        self.turns = PromptTracker()
        self.tasks = Tasks(read_text)
        self.spending = results.Spending(is_resumed=launch.resume is not None)
        self.limiter = results.Limiter(options.limits, self.control, self.spending)
        self.content = Content(launch.cwd)
        self.commands: list[shapes.SlashCommand] | None = None  # None until they change.
        self.refusal_to_start: Fields | None = None
        self._stream = Stream(joins_text="stream_event" not in options.native.get("events", ()))
        self._forked = ForkedCommand(launch.cwd)
        self._quotas = Quotas()
        self._unstreamed = UnstreamedCalls()
        self.callbacks = Callbacks(
            self.control,
            self.turns,
            self.tasks,
            self.permissions,
            Requests(launch, self.permissions, self.control, read_text, self.gate),
            ToolServer(({**tool, "_meta": _ALWAYS_OFFERED} for tool in options.tools), self.pending),
            self._forked,
            self.limiter,
            self._unstreamed,
        )
        self._expects_output = launch.turn.output_schema is not None
        self._session_id = ""
        self._checkpoint: str | None = None
        self._resumed_at = resumed_at
        self._api_error: str | None = None
        self._compaction_error: str | None = None
        self._is_idle = True
        self._has_background = False
        self.handlers: dict[Any, Callable[[Fields], list[events.Body]]] = {
            **NOTICES,
            **dict.fromkeys(TASK_LINES, self._task),
            "assistant": lambda line: self._assistant(self._unstreamed.without_repeats(line)),
            "command_lifecycle": self._lifecycle,
            "commands_changed": self._commands_changed,
            "compact_boundary": self._compacted,
            "control_cancel_request": self._withdraw,
            "control_request": self._request,
            "control_response": self.control.on_reply,
            "conversation_reset": self._reset,
            "init": self._init,
            "model_refusal_fallback": self._refusal_fallback,
            "permission_denied": self._denied,
            "rate_limit_event": self._quotas.on_limits,
            "result": self._result,
            "session_state_changed": self._state,
            "status": self._status,
            "stream_event": self._stream_event,
            "user": self._user,
        }
        """The handler for each type of line or, for a `system` line, its subtype."""

    def translate(self, line: Fields) -> Sequence[events.Body] | MoreText:
        kind = line.get("type")
        if kind == "stream_event":
            if line.get("parent_tool_use_id"):
                return ()  # A sub-agent's text comes whole.
            event = line["event"]
            if event["type"] == "content_block_delta":
                return self._stream.delta(event["delta"])
        handler = self.handlers.get(line.get("subtype") if kind == "system" else kind)
        bodies = handler(line) if handler else []
        return bodies + self._follow_background(bodies)

    def _stream_event(self, line: Fields) -> list[events.Body]:
        match line["event"]:
            case {"type": "message_start", "message": message}:
                bodies = self._stream.start_message(message["id"]) + self.context.requested(message)
                return bodies + self.spending.on_stream(line["event"])
            case {"type": "message_delta"}:
                return self.spending.on_stream(line["event"])
            case {"type": "content_block_start", "index": index, "content_block": block}:
                return self._stream.start_block(index, block, self.turns.owner)
        return []

    def _assistant(self, line: Fields) -> list[events.Body]:
        self._forked.adopt(line)
        is_main = not line.get("parent_tool_use_id")
        if is_main and line.get("error"):
            self._api_error = line["error"]  # Its text comes again in the result, as the run's error.
            return []
        bodies = self._owned(self.content.assistant(line), line)
        retractions = self._stream.supersede(line["supersedes"]) if "supersedes" in line else []
        for body in bodies:
            if isinstance(body, events.ToolStarted):
                self.tasks.call_started(body.tool_call_id, body.run_id)
            elif isinstance(body, events.ToolCompleted):
                self.tasks.call_returned(body.tool_call_id)
            elif isinstance(body, events.MessageCompleted) and is_main:
                self._stream.finish(body, line)
        if is_main:  # A reply that was not streamed replaces one that broke off.
            retractions += self._stream.abandon()
        return retractions + bodies + self.spending.on_message(line["message"])

    def _user(self, line: Fields) -> list[events.Body]:
        self._forked.adopt(line)
        bodies = dropped_attachments(line)
        for body in self._owned(self.content.user(line), line):
            if not isinstance(body, events.ToolCompleted) or self.tasks.call_returned(body.tool_call_id):
                bodies.append(body)
        return bodies

    def _request(self, line: Fields) -> list[events.Body]:
        bodies = self.callbacks.serve(line)
        for told in self.callbacks.lines_in(line):
            bodies += self._user(told) if told["type"] == "user" else self._assistant(told)
        return bodies

    def _denied(self, line: Fields) -> list[events.Body]:
        """Logs a denial by Claude Code's reviewer. It does not tell of what the reviewer allows."""
        if line.get("decision_reason_type") != "classifier":
            return []
        call_id, name = line["tool_use_id"], line["tool_name"]
        approval = events.ApprovalRequested(line["uuid"], "tool", name, [], call_id, tool_name=name)
        bodies = reviewed(approval, is_allowed=False, reason=line.get("decision_reason"))
        return self.callbacks.placed(bodies, line.get("agent_id"))

    def _withdraw(self, line: Fields) -> list[events.Body]:
        withdrawn = self.pending.get(line["request_id"])
        return self.pending.withdraw(lambda request: request is withdrawn)

    def _owned(self, bodies: list[events.Body], line: Fields) -> list[events.Body]:
        if parent := line.get("parent_tool_use_id"):
            run_id = self.tasks.owner_beneath(parent, line.get("agent_id"))
        else:
            run_id = self.turns.owner
            if _is_branch_point(line):
                self._checkpoint = line["uuid"]
        for body in bodies:
            body.run_id = run_id
        return bodies

    def _reset(self, line: Fields) -> list[events.Body]:
        self._resumed_at = None
        return [events.Notice("info", "context.cleared", "The agent has cleared its context.")]

    def _init(self, line: Fields) -> list[events.Body]:
        self.turns.begin()
        news = self.settings.observe_model(line.get("model"))
        news += self.permissions.on_init(string_of(line.get("permissionMode")))
        if line.get("session_id", self._session_id) != self._session_id:
            self._session_id, self._checkpoint = line["session_id"], self._resumed_at
            self._resumed_at = None
            news.append(events.SessionUpdated(provider_session_id=self._session_id))
        return news + self.failures.in_init(line) + self.spending.on_init(line)

    def _commands_changed(self, line: Fields) -> list[events.Body]:
        self.commands = commands_in(line)
        return [events.SessionUpdated(options_changed=True)]

    def _state(self, line: Fields) -> list[events.Body]:
        self._is_idle = line["state"] == "idle"
        if self._is_idle:
            self.tasks.give_up_on_unlisted()
        return []

    def _status(self, line: Fields) -> list[events.Body]:
        if line.get("compact_result") == "failed":
            reason = string_of(line.get("compact_error"))
            self._compaction_error = reason or "The context could not be compacted."
        return self.permissions.on_mode(line["permissionMode"]) if "permissionMode" in line else []

    def _compacted(self, line: Fields) -> list[events.Body]:
        sizes = line["compact_metadata"]
        compacted = events.ContextCompacted(sizes.get("pre_tokens"), sizes.get("post_tokens"))
        return [compacted, *self.context.resize(count_of(compacted.after_tokens))]

    def _refusal_fallback(self, line: Fields) -> list[events.Body]:
        bodies = self._stream.supersede(line.get("retracted_message_uuids", ()))
        if line.get("scope") != "local":
            bodies += self.settings.observe_model(line["fallback_model"])
        return bodies + NOTICES["model_refusal_fallback"](line)

    def _task(self, line: Fields) -> list[events.Body]:
        bodies: list[events.Body] = []
        if line["subtype"] == "task_notification":
            bodies += self.pending.withdraw(lambda request: request.owner == line["task_id"])
        elif line["subtype"] == "task_started" and (call := self._forked.begin(line, self.turns.owner)):
            self.tasks.call_started(call.tool_call_id, call.run_id)
            bodies.append(call)
            line = {**line, "tool_use_id": call.tool_call_id}
        return bodies + self.tasks.translate(line)

    def _lifecycle(self, line: Fields) -> list[events.Body]:
        uuid, state = line["command_uuid"], line["state"]
        bodies: list[events.Body] = []
        if state not in ("queued", "started", "completed") and self.turns.run_waiting_with(uuid):
            bodies.append(events.Notice("warning", "input.skipped", _UNREAD))
        run_id = self.turns.reported(uuid, state)
        if run_id is None or run_id == events.BACKGROUND:
            return bodies
        ending = events.RunCompleted("completed" if state == "completed" else "interrupted")
        return bodies + self._end(run_id, ending)

    def _result(self, line: Fields) -> list[events.Body]:
        if not self._session_id and self.turns.owner == NOBODY:
            self.refusal_to_start = line
            return []
        ending = results.ending(line, self._api_error, self._quotas.resets_at)
        if self._compaction_error and "terminal_reason" not in line and ending.status == "completed":
            ending = failed_run(self._compaction_error)
        self._api_error = self._compaction_error = None
        self._stream.end_turn()
        self.tasks.give_up_on_unlisted()
        denials = objects_in(line.get("permission_denials"))
        bodies = self.settings.on_result(line)
        with suppress(AttributeError, KeyError, TypeError):  # Odd fields must not keep the turn from ending.
            bodies += self._forked.end(ending, denials)
        bodies += self.spending.on_result(line)
        bodies += self.context.learn_windows(line)
        if ending.stop_reason == "refusal" and line.get("is_error"):
            bodies.append(remark(results.failure_text(line)))
        if any(denial.get("tool_name") == QUESTION_TOOL for denial in denials):
            bodies.append(NoRaw())
        run_id = self.turns.end(results.texts_in(line.get("user_message_uuids")))
        if run_id and run_id != events.BACKGROUND:
            return bodies + self._end(run_id, ending)
        if ending.error:  # No run ends with this turn, so none can fail with it.
            bodies.append(events.Notice("error", ending.error["code"], ending.error["message"]))
        return bodies

    def _end(self, run_id: str, ending: events.RunCompleted | BackgroundEnded) -> list[events.Body]:
        self.pending.withdraw(lambda request: request.run_id == run_id)  # The log closes them.
        self.tasks.forget(run_id)
        ending.run_id = run_id
        if self.turns.has_user_run:
            return [ending]  # Background work ended beneath a turn, which is charged with it.
        if not self.tasks.has_background:
            self._unstreamed.forget()
        last = self.limiter.end_run(ending)
        if self._expects_output and isinstance(ending, events.RunCompleted):
            results.require_output(ending)
        last += [Checkpoint(self._checkpoint), ending] if self._checkpoint else [ending]
        return last if run_id == events.BACKGROUND else self.settings.before_ending(last)

    def _follow_background(self, bodies: list[events.Body]) -> list[events.Body]:
        """Announces that background work has begun, or that none is left."""
        if self.tasks.has_background or self.turns.is_open(events.BACKGROUND):
            is_news = not self._has_background and not any(isinstance(body, Detached) for body in bodies)
            self._has_background = True
            return [Detached(run_id=events.BACKGROUND)] if is_news else []
        # Until it is idle, Claude Code is about to take a turn to report on the work.
        if self._has_background and (self._is_idle or self.turns.has_user_run):
            self._has_background = False
            return self._end(events.BACKGROUND, BackgroundEnded())
        return []


def _is_branch_point(line: Fields) -> bool:
    """Whether a fork can start here. At Claude Code's own lines, such as a summary, it loses messages."""
    is_own = line.get("isReplay") or line.get("isSynthetic") or line["message"].get("model") == "<synthetic>"
    return "uuid" in line and not is_own
