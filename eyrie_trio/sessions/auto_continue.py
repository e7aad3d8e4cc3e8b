"""The task that starts automatic prompts when they are due."""

import logging
import math
from functools import partial
from typing import Final

import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.errors import RefusalError
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store.db.database import Commit
from eyrie_trio.store.log import auto_continue
from eyrie_trio.store.log.append import Log

LOOK_SECONDS: Final = 30.0  # Timers stand still while a laptop sleeps, so the wall clock is read again.

_logger = logging.getLogger(__name__)


class Continuer:
    def __init__(self, manager: SessionManager) -> None:
        self._manager = manager
        self._db = manager.services.db
        self._changed = Pulse()

    def after_commit(self, commit: Commit) -> None:
        if commit.revisions:
            self._changed.fire()

    async def run(self) -> None:
        while True:
            try:
                await self._wait_and_continue()
            except RefusalError:  # The daemon is shutting down, or has no room for another session.
                await trio.sleep(LOOK_SECONDS)
            except Exception as error:
                _logger.warning("A session could not go on by itself: %s", error)
                await trio.sleep(LOOK_SECONDS)

    async def _wait_and_continue(self) -> None:
        due = auto_continue.next_due(self._db)
        seconds = (due[1] - self._db.now()) / 1000 if due else math.inf
        if due and seconds <= 0:
            async with self._manager.get_or_start(due[0]) as live:
                await live.submit(partial(self._begin, due[0]))
        else:
            with trio.move_on_after(min(seconds, LOOK_SECONDS) if due else math.inf):
                await self._changed.wait()

    def _begin(self, session_id: str, log: Log) -> None:
        if prompt := auto_continue.take_prompt(
            self._db, session_id
        ):  # Any other run would have cancelled it.
            log.begin(prompt)
