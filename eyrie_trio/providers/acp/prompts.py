"""What goes ahead of a prompt."""

import hashlib
from typing import Final

from eyrie_trio.protocol.signals import Remember
from eyrie_trio.providers.contract import Launch, Prompt

NOT_A_COMMAND: Final = "[The message follows.]\n"

_TOLD: Final = "instructions"


def command_in(prompt: Prompt) -> str | None:
    """The name after the slash that it starts with, whether or not that is a command."""
    text = "".join(part for part in prompt if isinstance(part, str)).lstrip()
    return text.split()[0][1:] if text.startswith("/") else None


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
