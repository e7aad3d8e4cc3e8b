"""The writer task: one synchronous transaction per batch, and what happens when the disk refuses it."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from typing import Final, TypeVar

import trio

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import Body, Notice, RunCompleted
from eyrie_trio.protocol.limits import HELD_READS_MAX
from eyrie_trio.protocol.signals import AgentStopped, BackgroundEnded
from eyrie_trio.sessions.coalescer import Batch
from eyrie_trio.sessions.command import Command
from eyrie_trio.store.db.database import Database, reporting_failures
from eyrie_trio.store.entities import queue, sessions
from eyrie_trio.store.log.append import Log, appending

RETRY_DELAYS_SECONDS: Final = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
SLOW_APPEND_SECONDS: Final = 0.05

_OUTPUT_LOST: Final = "The agent went on printing after the disk had failed, and the end of that is lost."

_Result = TypeVar("_Result")

_logger = logging.getLogger(__name__)


class Writer:
    def __init__(
        self,
        db: Database,
        session_id: str,
        secrets: Collection[str],
        on_commit: Callable[[Log], None],
        on_failure: Callable[[], None],
    ) -> None:
        self.interrupted_run_id: str | None = None
        self.starts_queued_prompts = True
        self.failure: EyrieError | None = None  # Once set, nothing more is written until `salvage`.
        self._db = db
        self._session_id = session_id
        self._secrets = secrets
        self._on_commit = on_commit
        self._on_failure = on_failure
        self._held: list[Sequence[Body]] = []

    async def run(self, batches: trio.MemoryReceiveChannel[Batch]) -> None:
        with batches:
            async for batch in batches:
                if isinstance(batch, Command):
                    self._execute(batch)
                elif self.failure or not await self._append(batch):
                    self._hold(batch)

    def fail(self, error: EyrieError) -> None:
        self.failure = error
        self._on_failure()

    def _hold(self, batch: Sequence[Body]) -> None:
        """An agent can print gigabytes while it is being stopped, and no disk that is full will take them."""
        if len(self._held) < HELD_READS_MAX:
            self._held.append(batch)
        elif len(self._held) == HELD_READS_MAX and any(body.declared for body in batch):
            self._held.append([Notice("error", "output.lost", _OUTPUT_LOST)])

    def _execute(self, command: Command[_Result]) -> None:
        """A command is not retried: its client is waiting, and can decide."""
        try:
            if self.failure:
                raise self.failure
            result = self._commit(command.act)
        except EyrieError as error:
            command.fail(error)
        else:
            command.succeed(result)

    async def _append(self, bodies: Sequence[Body]) -> bool:
        """While this waits to try again, the channels fill and the agent's pipe is paused."""
        for delay in (*RETRY_DELAYS_SECONDS, None):
            try:
                self._commit(lambda log: log.append(bodies))
            except EyrieError as error:
                _logger.warning("Session %s could not be written: %s", self._session_id, error)
                if delay is None:
                    self.fail(error)
                else:
                    await trio.sleep(delay)
            else:
                return True
        return False

    def _commit(self, act: Callable[[Log], _Result]) -> _Result:
        began = time.perf_counter()
        with appending(self._db, self._session_id, self.interrupted_run_id, self._secrets) as log:
            result = act(log)
            if log.has_ended_a_run and self.starts_queued_prompts:
                log.begin_queued()
            elif log.has_ended_a_run:
                queue.hold(self._db, self._session_id)
        if time.perf_counter() - began > SLOW_APPEND_SECONDS:
            self._db.counters.slow_appends += 1
        self._on_commit(log)
        return result

    @reporting_failures()
    def salvage(self) -> None:
        """With the nursery ended: if it had failed, writes what was held and fails the open run."""
        if self.failure and sessions.find(self._db, self._session_id):
            endings = (RunCompleted, BackgroundEnded, AgentStopped)
            with appending(self._db, self._session_id, secrets=self._secrets) as log:
                log.append(body for batch in self._held for body in batch if not isinstance(body, endings))
                log.abort(self.failure.to_wire(), "suspended")
                queue.hold(self._db, self._session_id)
        self.failure = None
        self._held.clear()
