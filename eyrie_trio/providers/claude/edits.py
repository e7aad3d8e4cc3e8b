"""Diffs for `Write` and `Edit`: what a call would change, and what it did."""

from collections.abc import Callable
from typing import Any

from eyrie_trio.protocol.events import ToolStarted
from eyrie_trio.protocol.limits import PREVIEW_BYTES_MAX
from eyrie_trio.protocol.shapes import Diff
from eyrie_trio.providers.claude.tools import text_at
from eyrie_trio.providers.diffs import diff_between

ReadText = Callable[[str], str]
"""A file's text. Raises `OSError`, or `ValueError` if it is not text or is too large to show."""


def proposed_diffs(call: ToolStarted, read_text: ReadText) -> list[Diff] | None:
    """A request has only the call's arguments, which do not say whether a `Write` would overwrite."""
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


def applied_diffs(call: ToolStarted, details: dict[str, Any]) -> list[Diff] | None:
    """`details` is the line's `tool_use_result`, which a sub-agent's line may lack."""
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
    """The file after the call. None if the text to replace is not there as it stands."""
    arguments = call.input or {}
    if call.name == "Write":
        return text_at(arguments, "content")
    old, new = text_at(arguments, "old_string"), text_at(arguments, "new_string")
    if old not in before:
        return None
    return before.replace(old, new, -1 if arguments.get("replace_all") else 1)


def _excerpt(call: ToolStarted, path: str) -> list[Diff]:
    """The change as far as the arguments alone tell it."""
    arguments = call.input or {}
    old = text_at(arguments, "old_string")
    new = text_at(arguments, "content" if call.name == "Write" else "new_string")
    if not old:
        return [diff_between(path, "", None, new)]
    unified = diff_between(path, "", f"{old}\n", f"{new}\n")["unified"]
    return [Diff(path=path, kind="update", unified=unified)]
