"""The writer task: one synchronous transaction per batch, and what happens when the disk refuses it."""

import logging
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Final, TypeVar

import attrs
import trio

from eyrie_trio.protocol.errors import StorageError
from eyrie_trio.protocol.events import Body, Notice
from eyrie_trio.protocol.limits import HELD_READS_MAX
from eyrie_trio.protocol.signals import ENDINGS
from eyrie_trio.sessions.live.coalescer import Batch, Command
from eyrie_trio.sessions.live.provider_task import ProviderTask
from eyrie_trio.sessions.live.state import Life, SessionState
from eyrie_trio.store.db.database import Database, reporting_failures
from eyrie_trio.store.log.append import Log, Outcome, appending
from eyrie_trio.store.tables import queue, sessions

RETRY_DELAYS_SECONDS: Final = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
SLOW_APPEND_SECONDS: Final = 0.05

_OUTPUT_LOST: Final = "The agent went on printing after the disk had failed, and the end of that is lost."
_SKIPPED: Final = "An event could not be stored, and was skipped. The daemon's log has the details."

_Result = TypeVar("_Result")
_logger = logging.getLogger(__name__)


@attrs.define(eq=False)
class Writer:
    _db: Database
    _session_id: str
    _secrets: Collection[str]
    _state: SessionState
    _provider: ProviderTask
    _running_max: int | None
    _unwritten: deque[Sequence[Body]] = attrs.Factory(deque)

    async def run(self, batches: trio.MemoryReceiveChannel[Batch]) -> None:
        with batches:
            async for batch in batches:
                if isinstance(batch, Command):
                    self._execute(batch)
                elif self._state.failure:
                    self._hold(batch)
                else:
                    await self._append(batch)

    def _execute(self, command: Command[_Result]) -> None:
        """Commits a command, and never retries it. If the command raises, only its own request fails."""
        try:
            if self._state.failure:
                raise self._state.failure
            result, outcome = self._commit(command.act)
            self._provider.follow(outcome)
            if command.then:
                command.then(result)
        except Exception as error:
            command.reply.fail(error)
        else:
            command.reply.succeed(result)

    async def _append(self, bodies: Sequence[Body]) -> None:
        """Writes a batch, retrying if the disk refuses. Meanwhile the full channels pause the agent."""
        self._unwritten.append(bodies)
        for delay in (*RETRY_DELAYS_SECONDS, None):
            try:
                self._write_batches()
                return
            except StorageError as error:
                _logger.warning("Session %s could not be written: %s", self._session_id, error)
                if delay is None:
                    self._provider.fail(error)
                else:
                    await trio.sleep(delay)

    def _hold(self, batch: Sequence[Body]) -> None:
        """Keeps a batch in memory, up to a limit, since an agent can print gigabytes as it is stopped."""
        if len(self._unwritten) < HELD_READS_MAX:
            self._unwritten.append(batch)
        elif len(self._unwritten) == HELD_READS_MAX and any(body.declared for body in batch):
            self._unwritten.append([Notice("error", "output.lost", _OUTPUT_LOST)])

    def _write_batches(self) -> None:
        """Writes the waiting batches, and skips any event that fails for a reason other than the disk.

        An ending is never skipped, since its run would stay open for ever. Its error fails the session.
        """
        while self._unwritten:
            batch = self._unwritten.popleft()
            try:
                _, outcome = self._commit(partial(Log.append, bodies=batch))
            except StorageError:
                self._unwritten.appendleft(batch)
                raise
            except Exception:
                skipped = Notice("warning", "event.invalid", _SKIPPED)
                if len(batch) > 1:
                    self._unwritten.extendleft([body] for body in reversed(batch))
                elif not batch or batch[0] == skipped or type(batch[0]) in ENDINGS:
                    raise
                else:
                    _logger.exception("An event of session %s could not be stored", self._session_id)
                    self._unwritten.appendleft([skipped])
            else:
                self._provider.follow(outcome)

    def _commit(self, act: Callable[[Log], _Result]) -> tuple[_Result, Outcome]:
        began = time.perf_counter()
        with appending(self._db, self._session_id, self._state.interruption, self._secrets) as log:
            result = act(log)
            if log.has_ended_a_run and self._state.life is Life.OPEN:
                log.begin_queued(self._running_max)
        if time.perf_counter() - began > SLOW_APPEND_SECONDS:
            self._db.counters.slow_appends += 1
        return result, log.outcome()

    @reporting_failures()
    def write_held_batches(self) -> None:
        """After the nursery has ended, writes the held batches without their endings and fails the run."""
        assert self._state.failure
        if not sessions.find(self._db, self._session_id):
            return
        held = [body for batch in self._unwritten for body in batch if type(body) not in ENDINGS]
        self._unwritten = deque([held])
        try:
            self._write_batches()
            with appending(self._db, self._session_id) as log:
                log.abort(self._state.failure.to_wire(), "suspended")
                queue.hold(self._db, self._session_id)
        except StorageError:
            raise
        except Exception:  # The next start ends the run. Until then, other sessions go on.
            _logger.exception("Session %s could not be ended", self._session_id)
