"""The titles and diffs of tool calls, which look alike for every provider."""

import difflib
import os
from typing import Final

from eyrie_trio.protocol.shapes import Diff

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
    lines = difflib.unified_diff(
        _lines(old_text),
        _lines(new_text),
        "/dev/null" if old_text is None else path,
        "/dev/null" if new_text is None else path,
    )
    unified = "".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in lines)
    diff = Diff(path=path, kind="update", unified=unified)
    if old_text is None:
        diff["kind"] = "add"
    else:
        diff["oldText"] = old_text
    if new_text is None:
        diff["kind"] = "delete"
    else:
        diff["newText"] = new_text
    return diff


def _lines(text: str | None) -> list[str]:
    """Splits as `patch` does. `splitlines` would also split at form feeds and U+2028."""
    *whole, rest = (text or "").split("\n")
    return [f"{line}\n" for line in whole] + ([rest] if rest else [])
