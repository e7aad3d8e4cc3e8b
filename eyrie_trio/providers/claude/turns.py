"""Tracks which run Claude Code is working for, and when that run is over.

Claude Code's turns are not runs. A steer may join the turn or get its own. A prompt may join a turn that
Claude Code began itself, or wait behind it. So a run ends when each of its prompts has had a result.
"""

from collections.abc import Iterable
from typing import Final

from eyrie_trio.protocol.events import BACKGROUND

NOBODY: Final = "ended"
"""The `run_id` of leftovers from work that is over. No run has it, so the log drops and counts them."""


class PromptTracker:
    def __init__(self) -> None:
        self.owner = NOBODY
        self.has_begun = False  # Between a turn's `init` and its result.
        self._waiting: dict[str, str] = {}  # The run of each prompt, by its uuid.
        self._taken: dict[str, str] = {}
        self._reports_prompts = False

    def is_open(self, run_id: str) -> bool:
        return run_id == self.owner or run_id in self._waiting.values()

    def run_waiting_with(self, uuid: str) -> str | None:
        """Returns the run of a prompt that Claude Code has yet to take."""
        return self._waiting.get(uuid)

    @property
    def has_user_run(self) -> bool:
        return any(run_id not in (NOBODY, BACKGROUND) for run_id in (self.owner, *self._waiting.values()))

    def sent(self, uuid: str, run_id: str) -> None:
        self._waiting[uuid] = run_id
        self._take_unreported()

    def reported(self, uuid: str, state: str) -> str | None:
        """Follows a prompt. Returns its run if that is now over, without a result to come."""
        if not self._reports_prompts:
            self._reports_prompts = True
            self._waiting, self._taken, self.owner = self._taken | self._waiting, {}, NOBODY
        if state == "started":
            self._take([uuid])
        elif state != "queued" and (run_id := self._waiting.pop(uuid, None)) and not self.is_open(run_id):
            return run_id
        return None

    def begin(self) -> None:
        """Opens a turn. If it has taken no prompt of ours, Claude Code began it itself."""
        self.has_begun = True
        if self.owner == NOBODY:
            self.owner = BACKGROUND

    def end(self, answered: Iterable[str]) -> str | None:
        """Closes a turn at its result. Returns its run if that is now over."""
        self._take(answered)
        self.has_begun = False
        run_id, self.owner = self.owner, NOBODY
        self._taken.clear()
        self._take_unreported()
        return None if run_id == NOBODY or self.is_open(run_id) else run_id

    def _take(self, uuids: Iterable[str]) -> None:
        for uuid in uuids:
            if run_id := self._waiting.pop(uuid, None):
                self._taken[uuid] = run_id
                if run_id != BACKGROUND or self.owner == NOBODY:
                    self.owner = run_id

    def _take_unreported(self) -> None:
        """A version without `command_lifecycle` lines is trusted to take prompts as they come."""
        if not self._reports_prompts and self.owner != BACKGROUND:
            self._take(list(self._waiting))
