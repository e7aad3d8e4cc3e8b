"""One of Codex's turns, on the session's thread or a sub-agent's, and the items that are open in it."""

from collections.abc import Sequence
from typing import Any

import attrs
import orjson

from eyrie_trio.protocol import events, shapes
from eyrie_trio.providers.codex import items
from eyrie_trio.providers.common.notices import failed_run


@attrs.define(eq=False)
class Run:
    """One of the session's runs. It has several turns if it has sub-agents, or was steered as it ended."""

    id: str
    control: str | None = None
    is_command: bool = False  # True for a compaction or a review, as a control run or as a turn.
    output_schema: dict[str, Any] | None = None
    result: object = None
    model_requests: int = 0
    is_over_limit: bool = False
    requests_unanswered: int = 0  # Each such request may have begun a turn.
    is_stopping: bool = False
    steers_sent: int = 0
    steers_unread: set[str] = attrs.Factory(set)
    checkpoint: str | None = None
    ending: events.RunCompleted | None = None

    def end_as(self, ending: events.RunCompleted, turn: "Turn") -> None:
        """Records how the run ends, which its latest turn on the session's own thread decides."""
        self.ending, self.checkpoint = ending, turn.id
        if self.is_over_limit and ending.status == "interrupted":
            self.ending = events.RunCompleted("completed", "maxTurns")
        elif self.output_schema and ending.status == "completed":
            try:
                ending.output = orjson.loads(turn.last_answer or "")
            except orjson.JSONDecodeError:
                self.ending = failed_run("Codex's answer is not the JSON that outputSchema asked for.")


@attrs.define(eq=False)
class Turn:
    thread_id: str
    id: str
    run: Run | None  # None for background work.
    parent_call_id: str | None = None  # The tool call that stands for a sub-agent's turn.
    started_id: str | None = None  # The id from `turn/started`, which `turn/interrupt` needs.
    has_ended: bool = False
    is_stopping: bool = False
    was_detached: bool = False
    checks_unanswered: int = 0
    retry_cause: object = None
    last_answer: str | None = None
    has_just_answered: bool = False  # The model's latest request gave a message, and called nothing.
    texts: dict[str, shapes.Role] = attrs.Factory(dict)
    calls: dict[str, events.ToolStarted] = attrs.Factory(dict)
    processes: set[str] = attrs.Factory(set)  # The calls that are known to have a process.
    stopped_calls: set[str] = attrs.Factory(set)
    spawns: dict[str, str] = attrs.Factory(dict)  # By thread, the calls whose sub-agent has yet to begin.
    _last_part: tuple[str, object] | None = None

    @property
    def is_settled(self) -> bool:
        """Whether the turn and all of its commands, which may outlive it, have ended."""
        return self.has_ended and not self.calls and not self.checks_unanswered

    @property
    def run_id(self) -> str:
        return self.run.id if self.run else events.BACKGROUND

    def tag(self, bodies: Sequence[events.Body]) -> list[events.Body]:
        """Marks the events with this turn's run and parent call."""
        for body in bodies:
            body.run_id = self.run_id
            body.parent_tool_call_id = self.parent_call_id
        return list(bodies)

    def text(self, role: shapes.Role, item_id: str, text: str, part: object) -> list[events.Body]:
        """Adds streamed text. Reasoning comes in numbered parts, and a blank line is put between them."""
        if self._last_part and self._last_part[0] == item_id and self._last_part[1] != part:
            text = items.PART_SEPARATOR + text
        self.texts[item_id] = role
        self._last_part = item_id, part
        return [events.MessageDelta(role, text, item_id)]

    def start_item(self, item: items.CodexItem, cwd: str) -> list[events.Body]:
        if item["id"] in self.calls or not (started := items.tool_started(item, cwd)):
            return []
        self.calls[item["id"]] = started
        self.has_just_answered = False
        if item.get("processId"):
            self.processes.add(item["id"])
        return [started]

    def complete_item(self, item: items.CodexItem, cwd: str) -> list[events.Body]:
        if item["type"] in items.ROLES:
            self.texts.pop(item["id"], None)
            self.retry_cause = None
            if item["type"] == "agentMessage":
                self.last_answer = item["text"]
                self.has_just_answered = item.get("phase") != "commentary"
            return [items.message_completed(item)]
        if not (final := items.tool_started(item, cwd)):
            return []

        bodies: list[events.Body] = []
        if not (started := self.calls.pop(item["id"], None)):
            bodies.append(final)
        elif (started.title, started.input) != (final.title, final.input):  # A web search's query comes last.
            bodies.append(events.ToolUpdated(item["id"], title=final.title, input=final.input))
        self.processes.discard(item["id"])
        completed = items.tool_completed(item)
        was_stopped = self.is_stopping or item["id"] in self.stopped_calls
        if was_stopped and completed.status in ("failed", "denied"):
            completed.status, completed.exit_code = "cancelled", None
        return [*bodies, completed]

    def close_texts(self) -> list[events.Body]:
        """Completes the open messages, which Codex leaves open after an interrupt or a steer."""
        texts, self.texts = self.texts, {}
        return [events.MessageCompleted(role, item_id=item_id) for item_id, role in texts.items()]

    def retract_texts(self) -> list[events.Body]:
        """Retracts the open messages, since a retry starts them again under new ids."""
        texts, self.texts = self.texts, {}
        return [events.MessageRetracted(role, item_id) for item_id, role in texts.items()]

    def cancel_calls(self, keep: set[str]) -> list[events.Body]:
        abandoned = [call_id for call_id in self.calls if call_id not in keep]
        for call_id in abandoned:
            del self.calls[call_id]
        return [events.ToolCompleted(call_id, "cancelled") for call_id in abandoned]

    def commands(self) -> set[str]:
        return {call_id for call_id, call in self.calls.items() if call.name == "commandExecution"}
