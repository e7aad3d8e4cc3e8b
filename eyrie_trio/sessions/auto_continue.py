"""The task that starts automatic prompts when they are due."""

import logging
from functools import partial
from typing import Final

from eyrie_trio.concurrency import Chore
from eyrie_trio.protocol.errors import RefusalError
from eyrie_trio.sessions.continuation import take_prompt
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.db.database import Commit
from eyrie_trio.store.log import auto_continue
from eyrie_trio.store.log.append import Log

LOOK_SECONDS: Final = 30.0  # Timers stand still while a laptop sleeps, so the wall clock is read again.

_logger = logging.getLogger(__name__)


class Continuer(Chore):
    def __init__(self, manager: SessionManager) -> None:
        super().__init__(self._continue_due_sessions, self._note_failure)
        self._manager = manager
        self._db = manager.services.db
        self._has_failed = False

    def after_commit(self, commit: Commit) -> None:
        if commit.revisions and not self._has_failed:
            self.wake()

    async def _continue_due_sessions(self) -> float | None:
        self._has_failed = False
        while due := auto_continue.next_due(self._db):
            session_id, due_at = due
            if (seconds := (due_at - self._db.now()) / 1000) > 0:
                return min(seconds, LOOK_SECONDS)
            async with self._manager.get_or_start(session_id) as live:
                await live.submit(partial(self._begin, session_id))
        return None

    def _begin(self, session_id: str, log: Log) -> None:
        """Begins the turn. The session is free if a prompt is still due, since any other run cancels that."""
        if prompt := take_prompt(self._db, session_id):
            log.begin(prompt)

    def _note_failure(self, error: Exception) -> float:
        self._has_failed = True
        if not isinstance(error, RefusalError):  # A refusal means a shutdown, or too many live sessions.
            _logger.warning("A session could not go on by itself: %s", error)
        return LOOK_SECONDS
