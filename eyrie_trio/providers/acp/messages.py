"""Messages, which ACP sends as chunks with no start, no end and often no id."""

import itertools
from typing import Final, NamedTuple

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, MessageCompleted, MessageDelta, MessageRetracted
from eyrie_trio.providers.jsonrpc import Fields
from eyrie_trio.providers.values import string_of

_NO_SUBJECT: Final = "****\n"


class _Message(NamedTuple):
    role: shapes.Role
    agent_id: str | None
    item_id: str
    chunks: list[str]


class Messages:
    """One turn's messages. The agent and each of its sub-agents, known by `parent`, have at most one open."""

    def __init__(self, run_id: str, *, has_thought_subjects: bool) -> None:
        self._item_ids = (f"{run_id}-{number}" for number in itertools.count(1))
        self._has_thought_subjects = has_thought_subjects
        self._open: dict[str | None, _Message] = {}

    def add(self, role: shapes.Role, text: str, agent_id: str | None, parent: str | None) -> list[Body]:
        is_paragraph = role == "reasoning" and self._has_thought_subjects
        if is_paragraph:
            text = text.removeprefix(_NO_SUBJECT)
        message = self._open.get(parent)
        if message and (message.role != role or message.agent_id != agent_id):
            message = None
        if role == "reasoning" and message is None:
            text = text.lstrip("\n")  # A break between paragraphs, before the first.
        if not text:
            return []
        bodies: list[Body] = []
        if message is None:
            bodies += self.close(parent)
            message = self._open[parent] = _Message(role, agent_id, next(self._item_ids), [])
        elif is_paragraph:
            text = f"\n\n{text}"
        message.chunks.append(text)
        return [*bodies, MessageDelta(role, text, message.item_id, parent_tool_call_id=parent)]

    def close(self, parent: str | None) -> list[Body]:
        if (message := self._open.pop(parent, None)) is None:
            return []
        text = "".join(message.chunks)
        return [MessageCompleted(message.role, text, message.item_id, parent_tool_call_id=parent)]

    def close_all(self) -> list[Body]:
        return [body for parent in list(self._open) for body in self.close(parent)]

    def retract(self) -> list[Body]:
        message = self._open.pop(None, None)
        return [MessageRetracted(message.role, message.item_id)] if message else []


def text_of(block: Fields) -> str:
    """A content block as Markdown. What has no text is named."""
    match block:
        case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return text
        case {"type": "resource_link", "uri": uri, "name": name}:
            return f"[{name}]({uri})"
        case {"type": "resource", "resource": {"uri": uri}}:
            return f"[resource: {uri}]"
        case {"type": kind, "mimeType": mime_type}:
            return f"[{kind}: {mime_type}]"
    return ""


def parent_of(update: Fields) -> str | None:
    """Qwen Code marks the work of a sub-agent."""
    return string_of((update.get("_meta") or {}).get("parentToolCallId")) or None
