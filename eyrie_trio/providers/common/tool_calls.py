"""The titles and diffs of tool calls, and the steps of to-do lists, which look alike for every provider."""

import difflib
import os
from typing import Final

from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.protocol.shapes import Diff, PlanStep

_TITLE_CHARS_MAX: Final = 200
_NO_NEWLINE: Final = "\n\\ No newline at end of file\n"


def short_title(text: str) -> str:
    """Cuts the text to one line. An approval shows a command whole, since a cut could hide what it does."""
    title = " ".join(text.split())
    return title if len(title) <= _TITLE_CHARS_MAX else f"{title[: _TITLE_CHARS_MAX - 1]}…"


def short_path(path: str, cwd: str) -> str:
    """Makes the path relative, if it lies in the working directory."""
    inside = os.path.join(cwd, "")
    return path[len(inside) :] if os.path.normcase(path).startswith(os.path.normcase(inside)) else path


def diff_between(path: str, cwd: str, old_text: str | None, new_text: str | None) -> Diff:
    """Returns the change from `old_text` to `new_text`. None stands for a missing file."""
    path = os.path.normpath(os.path.join(cwd, path))
    old_path, new_path = ("/dev/null" if text is None else path for text in (old_text, new_text))
    lines = difflib.unified_diff(_lines(old_text), _lines(new_text), old_path, new_path)
    unified = "".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in lines)
    kind = "delete" if new_text is None else "add" if old_text is None else "update"
    diff: Diff = without_absent(path=path, kind=kind, unified=unified, oldText=old_text, newText=new_text)
    return diff


def plan_step(text: str, status: object) -> PlanStep:
    if status == "in_progress":
        return PlanStep(text=text, status="inProgress")
    return PlanStep(text=text, status="completed" if status in ("completed", "cancelled") else "pending")


def _lines(text: str | None) -> list[str]:
    """Splits as `patch` does. `splitlines` would also split at form feeds and U+2028."""
    *whole, rest = (text or "").split("\n")
    return [f"{line}\n" for line in whole] + ([rest] if rest else [])
