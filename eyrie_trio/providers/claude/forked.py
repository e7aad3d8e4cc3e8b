"""A slash command that runs as a sub-agent, such as `/code-review` or a skill with `context: fork`.

No tool call starts it, so one is made up to hold its work. It asks nobody: what needs leave is refused.
"""

from typing import Any, Final

from eyrie_trio.protocol.events import Body, Notice, RunCompleted, ToolCompleted, ToolStarted
from eyrie_trio.protocol.shapes import ToolStatus
from eyrie_trio.providers.claude.tools import describe
from eyrie_trio.providers.values import string_of

_PARENT_PREFIX: Final = "forked-command-"


class ForkedCommand:
    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._call: ToolStarted | None = None
        self._attempts: set[str] = set()

    def begin(self, task: dict[str, Any], run_id: str) -> ToolStarted | None:
        """Given any `task_started` line."""
        title = task.get("description", "")
        if self._call or task.get("tool_use_id") or task.get("is_backgrounded", True) or title[:1] != "/":
            return None
        self._call = ToolStarted(string_of(task["task_id"]), "Skill", "agent", title, run_id=run_id)
        return self._call

    def adopt(self, line: dict[str, Any]) -> None:
        """Its lines name a parent that does not exist."""
        if self._call and str(line.get("parent_tool_use_id")).startswith(_PARENT_PREFIX):
            line["parent_tool_use_id"] = self._call.tool_call_id

    def attempt(self, call_id: str) -> None:
        self._attempts.add(call_id)

    def end(self, ending: RunCompleted, denials: list[dict[str, Any]]) -> list[Body]:
        bodies: list[Body] = []
        if self._call:
            status: ToolStatus = "cancelled" if ending.status == "interrupted" else ending.status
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
