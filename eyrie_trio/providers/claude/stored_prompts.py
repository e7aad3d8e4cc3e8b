"""What the user typed, as Claude Code's files have it: among its own notes, and wrapped in tags."""

import re
from typing import Any, Final

from eyrie_trio.providers.conversations import Asked, Entry, Picture

Blocks = str | list[dict[str, Any]]

_NOT_THE_USERS: Final = re.compile(
    r"<(task|bash|agent)-notification>|<local-command-|<bash-std(out|err)>|\[Request interrupted"
)
_COMMAND: Final = re.compile(r"<command-(?:name|args)>(.*?)</command-", re.DOTALL)
_ADDED_CONTEXT: Final = re.compile(
    r"^[ \t]*<(ide_\w+|system-reminder|user-prompt-submit-hook)>.*?</\1>\s*", re.DOTALL | re.MULTILINE
)
_PREFIXES: Final = {"bash-input": "!", "user-memory-input": "#"}
_PREFIXED: Final = re.compile(rf"<({'|'.join(_PREFIXES)})>(.*)</\1>", re.DOTALL)


def prompt_in(entry: Entry) -> Asked | None:
    """Most `user` entries are tool results, or Claude Code's own notes to the model."""
    if entry["type"] != "user" or entry.get("isMeta") or entry.get("isCompactSummary"):
        return None
    return None if blocks_of(entry, "tool_result") else typed(entry["message"]["content"])


def typed(content: Blocks, *, steers: bool = False) -> Asked | None:
    parts = list(filter(None, map(_part, _as_list(content))))
    text = next((part for part in parts if isinstance(part, str)), "")
    if not parts or _NOT_THE_USERS.match(text):
        return None
    if text.startswith("<command-") and (words := _COMMAND.findall(text)):
        parts = [" ".join(words).strip()]
    elif found := _PREFIXED.fullmatch(text):
        parts = [_PREFIXES[found[1]] + found[2]]
    return Asked(parts, steers)


def blocks_of(entry: Entry, block_type: str) -> list[dict[str, Any]]:
    return [block for block in _as_list(entry["message"]["content"]) if block["type"] == block_type]


def first_text(entry: Entry) -> str:
    return next((block["text"] for block in blocks_of(entry, "text")), "")


def _as_list(content: Blocks) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _part(block: dict[str, Any]) -> str | Picture:
    match block:
        case {"type": "text", "text": str(text)}:
            return _ADDED_CONTEXT.sub("", text)
        case {"type": "image", "source": {"data": str(data), "media_type": str(mime_type)}}:
            return Picture(data, mime_type)
    return f"[{block['type']}]"
