"""The task that starts queued and automatic prompts once their time has come and a place is free.

A queued prompt that need not wait is started without it, by the commit that adds it or frees its session.
"""

import logging
from typing import Final

from eyrie_trio.concurrency import Chore
from eyrie_trio.protocol.errors import RefusalError
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.db.database import Commit
from eyrie_trio.store.log.append import Log
from eyrie_trio.store.log.auto_continue import take_prompt
from eyrie_trio.store.tables import queue

LOOK_SECONDS: Final = 30.0  # Timers stand still while a laptop sleeps, so the wall clock is read again.
_REFUSED_SECONDS: Final = 1.0

_logger = logging.getLogger(__name__)


class Scheduler(Chore):
    def __init__(self, manager: SessionManager) -> None:
        super().__init__(self._start_due_prompts, self._note_failure)
        self._manager = manager
        self._db = manager.services.db
        self._running_max = manager.services.running_max
        self._has_failed = False

    def after_commit(self, commit: Commit) -> None:
        if commit.revisions and not self._has_failed:
            self.wake()

    def has_work_ahead(self) -> bool:
        """Whether a prompt will start by itself, or an agent has work scheduled."""
        scheduled = "SELECT 1 FROM sessions INDEXED BY sessions_scheduled WHERE has_scheduled_work LIMIT 1"
        return bool(queue.first_in_line(self._db) or self._db.execute(scheduled).get)

    async def _start_due_prompts(self) -> float | None:
        self._has_failed = False
        while (first := queue.first_in_line(self._db)) and queue.has_free_place(self._db, self._running_max):
            session_id, due_at = first
            if (seconds := (due_at - self._db.now()) / 1000) > 0:
                return min(seconds, LOOK_SECONDS)
            async with self._manager.get_or_start(session_id) as live:
                await live.submit(self._begin)
        return None

    def _begin(self, log: Log) -> None:
        """Begins the turn. The session is free if an automatic prompt is due, since any run cancels that."""
        may_start = queue.has_its_turn(self._db, log.session_id, self._running_max)
        if may_start and (prompt := take_prompt(self._db, log.session_id)):
            log.begin(prompt)
        else:
            log.begin_queued(self._running_max)

    def _note_failure(self, error: Exception) -> float:
        self._has_failed = True
        if isinstance(error, RefusalError):  # A shutdown, a deleted session, or too many live sessions.
            return _REFUSED_SECONDS
        _logger.warning("A waiting prompt could not be started: %s", error)
        return LOOK_SECONDS
