"""Tasks: the sub-agents and commands that tool calls start, and which of them outlive their turn."""

import re
from contextlib import suppress
from typing import Any, Final

import attrs

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import BACKGROUND, Body, ToolCompleted
from eyrie_trio.protocol.signals import Detached
from eyrie_trio.providers.claude.edits import ReadText
from eyrie_trio.providers.claude.turns import NOBODY

_STATUSES: Final[dict[str, shapes.ToolStatus]] = {"completed": "completed", "stopped": "cancelled"}
_EXIT_CODE: Final = re.compile(r"exit code (\d+)\)?$")


@attrs.define
class _Task:
    call_id: str | None
    started_by: str
    is_command: bool
    is_detached: bool = False


class BackgroundJobs:
    def __init__(self, read_text: ReadText) -> None:
        self._read_text = read_text
        self._tasks: dict[str, _Task] = {}
        self._call_owners: dict[str, str] = {}
        self._in_background: set[str] = set()

    @property
    def has_background(self) -> bool:
        return bool(self._in_background)

    def background_of(self, run_id: str) -> list[str]:
        """The background tasks that a run started; for `BACKGROUND`, all."""
        task_ids = sorted(self._in_background)
        return [each for each in task_ids if run_id in (BACKGROUND, self._tasks[each].started_by)]

    def call_of(self, task_id: str | None) -> str | None:
        return self._tasks[task_id].call_id if task_id in self._tasks else None

    def owner_beneath(self, call_id: str | None, task_id: str | None) -> str:
        """Whose a sub-agent's work is."""
        return BACKGROUND if task_id in self._in_background else self._call_owners.get(call_id or "", NOBODY)

    def call_started(self, call_id: str, run_id: str) -> None:
        self._call_owners[call_id] = run_id

    def call_returned(self, call_id: str) -> bool:
        """False if the result only says that the work goes on, in which case the call stays open."""
        if any(task.is_detached and task.call_id == call_id for task in self._tasks.values()):
            return False
        return self._call_owners.pop(call_id, None) is not None

    def forget(self, run_id: str) -> None:
        self._call_owners = {call: owner for call, owner in self._call_owners.items() if owner != run_id}

    def translate(self, line: dict[str, Any]) -> list[Body]:
        match line:
            case {"subtype": "task_started", "task_id": task_id} if not line.get("ambient"):
                call_id = line.get("tool_use_id")
                started_by = self._call_owners.get(call_id or "", BACKGROUND)
                self._tasks[task_id] = _Task(call_id, started_by, line.get("task_type") == "local_bash")
                return self._detach(task_id) if line.get("is_backgrounded", True) else []
            case {"subtype": "task_updated", "task_id": task_id, "patch": {"is_backgrounded": True}}:
                return self._detach(task_id)
            case {"subtype": "task_notification", "task_id": task_id} if task_id in self._tasks:
                self._in_background.discard(task_id)
                return self._finish(self._tasks.pop(task_id), line)
            case {"subtype": "background_tasks_changed", "tasks": tasks}:
                # The list has the last word, so that a task that vanishes unannounced holds no run open.
                self._in_background &= {task["task_id"] for task in tasks}
        return []

    def _detach(self, task_id: str) -> list[Body]:
        task = self._tasks.get(task_id)
        if task is None or task.is_detached:
            return []
        task.is_detached = True
        self._in_background.add(task_id)
        if task.call_id in self._call_owners:
            self._call_owners[task.call_id] = BACKGROUND
        return [Detached(task.call_id, run_id=BACKGROUND)]

    def _finish(self, task: _Task, line: dict[str, Any]) -> list[Body]:
        if not (task.is_detached and task.call_id and self._call_owners.pop(task.call_id, None)):
            return []
        summary = line.get("summary", "")
        status = _STATUSES.get(line["status"], "failed")
        output = None if status == "cancelled" else summary
        done = ToolCompleted(task.call_id, status, output, run_id=BACKGROUND)
        if task.is_command:
            if found := _EXIT_CODE.search(summary):
                done.exit_code = int(found[1])
            with suppress(OSError, ValueError):  # What it printed is only in a file.
                done.output = self._read_text(line.get("output_file", "")) or done.output
        return [done]
