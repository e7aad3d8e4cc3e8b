"""Reading an agent's own settings, which are JSON with comments and trailing commas."""

import re
from pathlib import Path
from typing import Final

import orjson

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.providers.jsonrpc import Fields

_STRING: Final = r'("(?:\\.|[^"\\])*")'
_PLACEHOLDER: Final = re.compile(rf"{_STRING}|{{(?:env|file):[^}}]*}}")  # OpenCode's, outside a string.
_COMMENT: Final = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA: Final = re.compile(rf"{_STRING}|,(?=\s*[]}}])")


def parse(text: str, source: object) -> Fields:
    """Settings that cannot be read may hold a rule, so the agent is not started without them."""
    text = _PLACEHOLDER.sub(lambda found: found[1] or "null", _COMMENT.sub(r"\1", text))
    try:
        settings = orjson.loads(_TRAILING_COMMA.sub(r"\1", text).strip() or "{}")
    except ValueError as error:
        raise EyrieError("provider.failed", f"{source} must be JSON: {error}.") from None
    if not isinstance(settings, dict):
        raise EyrieError("provider.failed", f"{source} must be a JSON object.")
    return settings


def read(path: Path) -> Fields:
    return parse(text_of(path), path)


def text_of(path: Path) -> str:
    """Nothing for a file that the agent cannot open either."""
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    except OSError:
        return ""
