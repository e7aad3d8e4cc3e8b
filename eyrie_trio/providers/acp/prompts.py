"""What goes ahead of a prompt, or around its attachments."""

import hashlib
from collections.abc import Sequence
from typing import Final

from eyrie_trio.protocol.signals import Remember
from eyrie_trio.providers.contract import Launch
from eyrie_trio.providers.jsonrpc import Fields

NOT_A_COMMAND: Final = "[The message follows.]\n"

_TOLD: Final = "instructions"
_OPENING_CHARS: Final = 30


class Echoes:
    """An agent may take a prompt's text for a title. With our additions, that is not what the user wrote."""

    def __init__(self) -> None:
        self._openings: set[str] = set()

    def expect(self, content: Sequence[Fields]) -> None:
        self._openings.add(_opening(" ".join(block.get("text", "")[:1000] for block in content)))

    def has(self, title: str) -> bool:
        return _opening(title) in self._openings


def _opening(text: str) -> str:
    return " ".join(text.split())[:_OPENING_CHARS]


class Instructions:
    """For an agent that has no place for them. They are said once in a conversation, and when they change."""

    def __init__(self, launch: Launch) -> None:
        self._text = launch.options.instructions or ""
        self._digest = hashlib.sha256(self._text.encode()).hexdigest() if self._text else None
        self._told = launch.memo.get(_TOLD) if launch.resume else None

    def owed(self) -> str | None:
        if self._told == self._digest:
            return None
        earlier = "These replace the earlier instructions.\n" if self._told else ""
        text = f"{earlier}{self._text}" if self._text else "The earlier instructions no longer apply."
        return f"<instructions>\n{text}\n</instructions>\n\n"

    def were_heard(self) -> Remember:
        self._told = self._digest
        return Remember(_TOLD, self._told)

    def were_forgotten(self) -> Remember:
        self._told = None
        return Remember(_TOLD, None)
