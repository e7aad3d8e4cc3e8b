"""Follows the sub-agents and commands that tool calls start. Claude Code calls each of them a task."""

import re
from contextlib import suppress
from typing import Final

import attrs

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import BACKGROUND, Body, Notice, RunCompleted, ToolCompleted, ToolStarted
from eyrie_trio.protocol.signals import Detached
from eyrie_trio.providers.claude.tools import ReadText, describe
from eyrie_trio.providers.claude.turns import NOBODY
from eyrie_trio.providers.common.jsonrpc import Fields, string_of

_STATUSES: Final[dict[str, shapes.ToolStatus]] = {"completed": "completed", "stopped": "cancelled"}
TASK_LINES: Final = (
    "background_tasks_changed",
    "task_notification",
    "task_progress",
    "task_started",
    "task_updated",
)
_EXIT_CODE: Final = re.compile(r"exit(?: code)? (\d+)\)?$")
_PARENT_PREFIX: Final = "forked-command-"
_NEVER_RAN: Final = {"tool_result_meta": [{"non_execution_kind": "permission-rule"}]}
_STOPPED: Final = {"tool_result_meta": [{"call_ended": "stopped_during_run"}]}


@attrs.define
class _Task:
    call_id: str | None
    started_by: str
    kind: str | None
    is_detached: bool = False
    agent_ids: set[str] = attrs.Factory(set)


class Tasks:
    """Knows which run each open call belongs to, and which tasks outlive their turn."""

    def __init__(self, read_text: ReadText) -> None:
        self._read_text = read_text
        self._tasks: dict[str, _Task] = {}
        self._call_owners: dict[str, str] = {}
        self._in_background: set[str] = set()
        self._unlisted: set[str] = set()

    @property
    def has_background(self) -> bool:
        return bool(self._in_background)

    def background_of(self, run_id: str) -> list[str]:
        """Returns the background tasks that a run started, or all of them for `BACKGROUND`."""
        task_ids = sorted(self._in_background)
        return [each for each in task_ids if run_id in (BACKGROUND, self._tasks[each].started_by)]

    def task_of(self, call_id: str) -> str | None:
        """Returns the background task that a call started, while it lasts."""
        return next((each for each in self._in_background if self._tasks[each].call_id == call_id), None)

    def call_of(self, agent_id: str | None) -> str | None:
        """Returns the call that a sub-agent works for. A workflow's agent is no task, and may be unlisted."""
        if agent_id is None or agent_id in self._tasks:
            return self._tasks[agent_id].call_id if agent_id else None
        workflows = [task for task in self._tasks.values() if task.kind == "local_workflow"]
        found = [task for task in workflows if agent_id in task.agent_ids] or workflows
        return found[-1].call_id if found else None

    def is_in_workflow(self, agent_id: str) -> bool:
        return agent_id not in self._tasks and self.call_of(agent_id) is not None

    def is_open(self, call_id: str) -> bool:
        return call_id in self._call_owners

    def owner_beneath(self, call_id: str | None, task_id: str | None) -> str:
        """Returns the run that a sub-agent's work belongs to."""
        return BACKGROUND if task_id in self._in_background else self._call_owners.get(call_id or "", NOBODY)

    def give_up_on_unlisted(self) -> None:
        """Drops the tasks that vanished without notice, so that they hold no run open."""
        self._in_background -= self._unlisted
        self._unlisted.clear()

    def call_started(self, call_id: str, run_id: str) -> None:
        self._call_owners[call_id] = run_id

    def call_returned(self, call_id: str) -> bool:
        """Closes a call. Returns False, and leaves it open, if the result only says that the work goes on."""
        goes_on = any(task.is_detached and task.call_id == call_id for task in self._tasks.values())
        return not goes_on and self._call_owners.pop(call_id, None) is not None

    def forget(self, run_id: str) -> None:
        self._call_owners = {call: owner for call, owner in self._call_owners.items() if owner != run_id}

    def translate(self, line: Fields) -> list[Body]:
        match line:
            case {"subtype": "task_started", "task_id": str(task_id)}:
                call_id = string_of(line.get("tool_use_id")) or None
                if line.get("ambient") and (line.get("is_backgrounded", True) or not call_id):
                    return []  # Claude Code's own housekeeping.
                started_by = self._call_owners.get(call_id or "", BACKGROUND)
                self._tasks[task_id] = _Task(call_id, started_by, line.get("task_type"))
                return self._detach(task_id) if line.get("is_backgrounded", True) else []
            case {"subtype": "task_updated", "task_id": task_id, "patch": {"is_backgrounded": True}}:
                return self._detach(task_id)
            case {"subtype": "task_progress", "task_id": task_id} if task_id in self._tasks:
                steps = line.get("workflow_progress", ())
                self._tasks[task_id].agent_ids.update(step["agentId"] for step in steps if "agentId" in step)
            case {"subtype": "task_notification", "task_id": task_id} if task_id in self._tasks:
                self._in_background.discard(task_id)
                return self._finish(self._tasks.pop(task_id), line)
            case {"subtype": "background_tasks_changed", "tasks": tasks}:
                # Older versions take a task off the list before they say how it ended.
                self._unlisted = self._in_background - {task["task_id"] for task in tasks}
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

    def _finish(self, task: _Task, line: Fields) -> list[Body]:
        if not (task.is_detached and task.call_id and self._call_owners.pop(task.call_id, None)):
            return []
        summary = line.get("summary", "")
        status = _STATUSES.get(line["status"], "failed")
        output = None if status == "cancelled" else summary
        done = ToolCompleted(task.call_id, status, output, run_id=BACKGROUND)
        if task.kind == "local_bash":
            if found := _EXIT_CODE.search(summary):
                done.exit_code = int(found[1])
            with suppress(OSError, ValueError):  # What it printed is only in a file.
                done.output = self._read_text(line.get("output_file", "")) or done.output
        return [done]


class ForkedCommand:
    """A slash command that runs as a sub-agent, such as `/code-review` or a skill with `context: fork`.

    No tool call starts it, so one is made up to hold its work. It cannot ask, so what needs approval fails.
    """

    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._call: ToolStarted | None = None
        self._attempts: set[str] = set()

    def begin(self, task: Fields, run_id: str) -> ToolStarted | None:
        """Returns the made-up call, if this `task_started` line begins a forked command."""
        title = task.get("description", "")
        if self._call or task.get("tool_use_id") or task.get("is_backgrounded", True) or title[:1] != "/":
            return None
        self._call = ToolStarted(string_of(task["task_id"]), "Skill", "agent", title, run_id=run_id)
        return self._call

    def adopt(self, line: Fields) -> None:
        """Gives the command's lines the made-up call as their parent. The one they name does not exist."""
        if self._call and str(line.get("parent_tool_use_id")).startswith(_PARENT_PREFIX):
            line["parent_tool_use_id"] = self._call.tool_call_id

    def attempt(self, call_id: str) -> None:
        self._attempts.add(call_id)

    def end(self, ending: RunCompleted, denials: list[Fields]) -> list[Body]:
        bodies: list[Body] = []
        if self._call:
            status: shapes.ToolStatus = "cancelled" if ending.status == "interrupted" else ending.status
            bodies.append(ToolCompleted(self._call.tool_call_id, status, run_id=self._call.run_id))
        refused = [denial for denial in denials if denial.get("tool_use_id") in self._attempts]
        if titles := [describe("", it["tool_name"], it["tool_input"], self._cwd).title for it in refused]:
            text = (
                "This command runs as a sub-agent that cannot ask for approval. It may do only what the mode "
                f"and Claude Code's settings allow, and was refused: {'; '.join(titles)}"
            )
            bodies.append(Notice("warning", "request.refused", text))
        self._call = None
        self._attempts.clear()
        return bodies


class UnstreamedCalls:
    """The tool calls of a workflow's agents and of a forked command, which only hooks report in time.

    Each becomes the `assistant` and `user` lines that any other sub-agent would have sent.
    """

    def __init__(self) -> None:
        self._open: dict[str, Fields] = {}  # By call, what is known of the line with its result.
        self._told: set[str] = set()

    def begin(self, event: Fields, parent: str | None) -> Fields:
        """Reads `PreToolUse`."""
        call_id, place = event["tool_use_id"], {"parent_tool_use_id": parent, "agent_id": event["agent_id"]}
        self._open[call_id] = place | _NEVER_RAN
        self._told.add(call_id)
        block = {"type": "tool_use", "id": call_id, "name": event["tool_name"], "input": event["tool_input"]}
        return {"type": "assistant", "message": {"content": [block]}, **place}

    def ran(self, event: Fields) -> None:
        """Reads `PostToolUse` or `PostToolUseFailure`. Neither comes for a call that was refused."""
        if known := self._open.get(event["tool_use_id"]):
            known |= _STOPPED if event.get("is_interrupt") else {"tool_result_meta": None}
            if "tool_response" in event:
                known["tool_use_result"] = event["tool_response"]

    def end(self, event: Fields) -> list[Fields]:
        """Reads `PostToolBatch`, which has each call's result as the model gets it."""
        lines = []
        for call in event["tool_calls"]:
            if known := self._open.pop(call.get("tool_use_id"), None):
                block = {"type": "tool_result", "tool_use_id": call["tool_use_id"]}
                block |= {"content": call.get("tool_response"), "is_error": "tool_use_result" not in known}
                lines.append({"type": "user", "message": {"content": [block]}, **known})
        return lines

    def without_repeats(self, line: Fields) -> Fields:
        """Leaves out calls that hooks have reported. A forked command sends them again when it ends."""
        if not self._told:
            return line
        content = [block for block in line["message"]["content"] if block.get("id") not in self._told]
        return {**line, "message": {**line["message"], "content": content}}

    def forget(self) -> None:
        """Forgets all calls, once no work is left."""
        self._open.clear()
        self._told.clear()
