"""Tool calls' titles, which look alike for every provider."""

import os
from typing import Final

_TITLE_CHARS_MAX: Final = 200


def short_title(text: str) -> str:
    """One line. An approval shows the whole command instead, since a cut could hide what it does."""
    title = " ".join(text.split())
    return title if len(title) <= _TITLE_CHARS_MAX else f"{title[: _TITLE_CHARS_MAX - 1]}…"


def short_path(path: str, cwd: str) -> str:
    """Relative, if it lies in the working directory."""
    inside = os.path.join(cwd, "")
    return path[len(inside) :] if os.path.normcase(path).startswith(os.path.normcase(inside)) else path
