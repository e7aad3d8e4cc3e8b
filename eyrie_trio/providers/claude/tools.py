"""Describes a call of one of Claude Code's tools: its kind, its title, its files and its diffs."""

import os
from collections.abc import Callable
from typing import Final, NamedTuple

from eyrie_trio.policy.rules import Call
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import ToolStarted
from eyrie_trio.protocol.limits import PREVIEW_BYTES_MAX
from eyrie_trio.protocol.shapes import Diff
from eyrie_trio.providers.common.jsonrpc import Fields, string_of
from eyrie_trio.providers.common.tool_calls import diff_between, short_path, short_title
from eyrie_trio.providers.common.tool_server import SERVER_NAME

QUESTION_TOOL: Final = "AskUserQuestion"
PLAN_TOOL: Final = "ExitPlanMode"
OUTPUT_TOOL: Final = "StructuredOutput"
CLIENT_PREFIX: Final = f"mcp__{SERVER_NAME}__"

SHELL_TOOLS: Final = ("Bash", "PowerShell", "Monitor")

PATH_KEYS: Final = ("file_path", "notebook_path", "path")

ReadText = Callable[[str], str]
"""Reads a file. Raises `OSError`, or `ValueError` if it is not text or is too large to show."""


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


def describe(call_id: str, name: str, arguments: Fields, cwd: str) -> ToolStarted:
    """Describes a call. The model wrote the arguments, so any may be missing or of the wrong type."""
    plain_name = name.removeprefix(CLIENT_PREFIX).removeprefix("mcp__").replace("__", ": ", 1)
    look = _LOOKS.get(name) or _Look("other", plain_name)
    subject = text_at(arguments, look.subject_key)
    if look.subject_key in PATH_KEYS:
        subject = short_path(subject, cwd)
    title = short_title(f"{look.verb} {subject}") or name
    locations = _locations(arguments, cwd) if name in _LOOKS else None
    return ToolStarted(call_id, name, look.kind, title, arguments, locations)


def call_of(name: str, arguments: Fields, workdir: str | None = None) -> Call:
    """Describes a call to the policy."""
    if name in SHELL_TOOLS and (command := text_at(arguments, "command")):
        return Call(name, command, "other" if name == "PowerShell" else "bash", workdir=workdir)
    if name in _LOOKS and _LOOKS[name].kind == "edit":
        return Call(name, edited_paths=[text_at(arguments, _LOOKS[name].subject_key)])
    return Call(name)


def text_at(arguments: Fields, key: str) -> str:
    return string_of(arguments.get(key))


def _locations(arguments: Fields, cwd: str) -> list[shapes.Location] | None:
    for key in PATH_KEYS:
        if key in arguments and (path := text_at(arguments, key)):
            location = shapes.Location(path=os.path.normpath(os.path.join(cwd, path)))
            if type(arguments.get("offset")) is int and key == "file_path":
                location["line"] = arguments["offset"]
            return [location]
    return None


def proposed_diffs(call: ToolStarted, read_text: ReadText) -> list[Diff] | None:
    """Returns what a call would change. Only the file tells whether a `Write` would overwrite it."""
    if not (path := _edited_path(call)):
        return None
    try:
        before = read_text(path)
    except FileNotFoundError:
        before = None
    except (OSError, ValueError):
        return _excerpt(call, path) if call.name == "Edit" else None
    after = _edited(call, before or "")
    return _excerpt(call, path) if after is None else [diff_between(path, "", before, after)]


def applied_diffs(call: ToolStarted, details: Fields) -> list[Diff] | None:
    """Returns what a call changed. `details` is the line's `tool_use_result`, which a sub-agent may omit."""
    if not (path := _edited_path(call)):
        return None
    if not details.get("structuredPatch"):
        return None if details.get("type") == "update" else _excerpt(call, path)
    lines = [f"--- {path}", f"+++ {path}"]
    for hunk in details["structuredPatch"]:
        lines += ["@@ -{oldStart},{oldLines} +{newStart},{newLines} @@".format_map(hunk), *hunk["lines"]]
    diff = Diff(path=path, kind="update", unified="\n".join(lines) + "\n")
    before = details.get("originalFile")
    if before and len(before) <= PREVIEW_BYTES_MAX and (after := _edited(call, before)) is not None:
        diff["oldText"], diff["newText"] = before, after
    return [diff]


def _edited_path(call: ToolStarted) -> str | None:
    return call.locations[0]["path"] if call.name in ("Write", "Edit") and call.locations else None


def _edited(call: ToolStarted, before: str) -> str | None:
    """Returns the file's text after the call, or None if the text to replace is not found."""
    arguments = call.input or {}
    if call.name == "Write":
        return text_at(arguments, "content")
    old, new = text_at(arguments, "old_string"), text_at(arguments, "new_string")
    if old not in before:
        return None
    return before.replace(old, new, -1 if arguments.get("replace_all") else 1)


def _excerpt(call: ToolStarted, path: str) -> list[Diff]:
    """Returns the change as far as the arguments alone tell it."""
    arguments = call.input or {}
    old = text_at(arguments, "old_string")
    new = text_at(arguments, "content" if call.name == "Write" else "new_string")
    if not old:
        return [diff_between(path, "", None, new)]
    unified = diff_between(path, "", f"{old}\n", f"{new}\n")["unified"]
    return [Diff(path=path, kind="update", unified=unified)]
