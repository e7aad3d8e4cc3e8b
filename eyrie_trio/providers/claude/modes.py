"""The session's mode, and Claude Code's permission mode that stands for it.

`full` is `acceptEdits` with the daemon allowing what Claude Code still asks about. Its own
`bypassPermissions` can be entered only by a process that was launched for it, and never by root.
"""

from typing import Final

from eyrie_trio.protocol.events import Body, SessionUpdated

PERMISSION_MODES: Final = {
    "ask": "default",
    "acceptEdits": "acceptEdits",
    "plan": "plan",
    "full": "acceptEdits",
}
_MODES: Final = {"default": "ask", "acceptEdits": "acceptEdits", "plan": "plan"}


class Modes:
    def __init__(self, mode: str) -> None:
        self.current = self._chosen = mode

    def choose(self, mode: str) -> None:
        """The user's choice, which Claude Code is about to be told."""
        self.current = self._chosen = mode

    def expect(self, mode: str) -> None:
        """The user's choice in an approval. It becomes current when Claude Code reports the change."""
        self._chosen = mode

    def observe(self, permission_mode: str) -> list[Body]:
        """Claude Code reports every change, whoever made it."""
        is_chosen = PERMISSION_MODES[self._chosen] == permission_mode
        mode = self._chosen if is_chosen else _MODES.get(permission_mode, self.current)
        if mode == self.current:
            return []
        self.current = mode
        return [SessionUpdated(mode=mode)]
