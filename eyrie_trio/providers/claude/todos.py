"""The to-do list, which Claude Code keeps through ordinary tool calls."""

from typing import Any, Final, Literal

from eyrie_trio.protocol.events import Body, PlanUpdated
from eyrie_trio.protocol.shapes import PlanStep

TODO_TOOLS: Final = frozenset({"TodoWrite", "TaskCreate", "TaskUpdate", "TaskList", "TaskGet"})

_STATUSES: Final[dict[str, Literal["inProgress", "completed"]]] = {
    "in_progress": "inProgress",
    "completed": "completed",
}


class Todos:
    def __init__(self) -> None:
        self._steps: dict[object, PlanStep] = {}

    def apply(self, tool: str, arguments: dict[str, Any], details: dict[str, Any]) -> list[Body]:
        """Takes a call that succeeded. `TodoWrite` has the whole list; the task tools have increments."""
        before = list(self._steps.values())
        match tool, details:
            case "TodoWrite", _:
                todos = enumerate(arguments["todos"])
                self._steps = {index: _step(todo["content"], todo["status"]) for index, todo in todos}
            case "TaskList", {"tasks": tasks}:
                self._steps = {task["id"]: _step(task["subject"], task["status"]) for task in tasks}
            case "TaskCreate" | "TaskGet", {"task": {"id": task_id, "subject": subject} as task}:
                self._steps[task_id] = _step(subject, task.get("status", "pending"))
            case "TaskUpdate", {"success": True, "taskId": task_id}:
                self._update(task_id, arguments)
        steps = list(self._steps.values())
        return [] if steps == before else [PlanUpdated(steps)]

    def _update(self, task_id: str, change: dict[str, Any]) -> None:
        # A task made before a resume is known only by its number, until the agent lists them.
        step = self._steps.get(task_id) or _step(f"Task {task_id}", "pending")
        text = change.get("subject", step["text"])
        if change.get("status") == "deleted":
            self._steps.pop(task_id, None)
        elif "status" in change:
            self._steps[task_id] = _step(text, change["status"])
        else:
            self._steps[task_id] = PlanStep(text=text, status=step["status"])


def _step(text: str, status: str) -> PlanStep:
    return PlanStep(text=text, status=_STATUSES.get(status, "pending"))
