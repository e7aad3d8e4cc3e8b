"""How a call of one of Claude Code's tools is shown: its kind, its title and where it works."""

import os
from typing import Any, Final, NamedTuple

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import ToolStarted
from eyrie_trio.providers.titles import short_path, short_title
from eyrie_trio.providers.tool_server import SERVER_NAME

QUESTION_TOOL: Final = "AskUserQuestion"
PLAN_TOOL: Final = "ExitPlanMode"
OUTPUT_TOOL: Final = "StructuredOutput"
CLIENT_PREFIX: Final = f"mcp__{SERVER_NAME}__"

SHELL_TOOLS: Final = ("Bash", "PowerShell", "Monitor")

PATH_KEYS: Final = ("file_path", "notebook_path", "path")


class _Look(NamedTuple):
    kind: shapes.ToolKind
    verb: str
    subject_key: str = ""


_LOOKS: Final = {
    "Agent": _Look("agent", "", "description"),
    "Bash": _Look("execute", "", "command"),
    "CronCreate": _Look("other", "Schedule", "prompt"),
    "Edit": _Look("edit", "Edit", "file_path"),
    "EnterPlanMode": _Look("think", "Start planning"),
    PLAN_TOOL: _Look("think", "Propose the plan"),
    "Glob": _Look("search", "Find", "pattern"),
    "Grep": _Look("search", "Search for", "pattern"),
    "Monitor": _Look("execute", "Monitor", "command"),
    "NotebookEdit": _Look("edit", "Edit", "notebook_path"),
    "PowerShell": _Look("execute", "", "command"),
    "Read": _Look("read", "Read", "file_path"),
    "SendMessage": _Look("agent", "Message", "to"),
    "Skill": _Look("other", "Use the skill", "skill"),
    "Task": _Look("agent", "", "description"),
    "TaskStop": _Look("other", "Stop the task", "task_id"),
    "ToolSearch": _Look("search", "Find tools for", "query"),
    "WebFetch": _Look("fetch", "Fetch", "url"),
    "WebSearch": _Look("fetch", "Search the web for", "query"),
    "Write": _Look("edit", "Write", "file_path"),
}


def describe(call_id: str, name: str, arguments: dict[str, Any], cwd: str) -> ToolStarted:
    """The arguments are the model's, so any of them may be missing or of the wrong type."""
    look = _LOOKS.get(name) or _Look(
        "other", name.removeprefix(CLIENT_PREFIX).removeprefix("mcp__").replace("__", ": ", 1)
    )
    subject = text_at(arguments, look.subject_key)
    if look.subject_key in PATH_KEYS:
        subject = short_path(subject, cwd)
    title = short_title(f"{look.verb} {subject}") or name
    locations = _locations(arguments, cwd) if name in _LOOKS else None
    return ToolStarted(call_id, name, look.kind, title, arguments, locations)


def text_at(arguments: dict[str, Any], key: str) -> str:
    value = arguments.get(key)
    return value if isinstance(value, str) else ""


def _locations(arguments: dict[str, Any], cwd: str) -> list[shapes.Location] | None:
    for key in PATH_KEYS:
        if key in arguments and (path := text_at(arguments, key)):
            location = shapes.Location(path=os.path.normpath(os.path.join(cwd, path)))
            if type(arguments.get("offset")) is int and key == "file_path":
                location["line"] = arguments["offset"]
            return [location]
    return None
