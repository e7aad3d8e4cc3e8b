"""One live session: its nursery of three tasks, and what requests may ask of it."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Final

import trio

from eyrie_trio.protocol.errors import EyrieError, StorageError
from eyrie_trio.protocol.events import ControlRequested, RunCompleted
from eyrie_trio.protocol.requests import Answer
from eyrie_trio.protocol.shapes import Interrupter
from eyrie_trio.sessions.live.coalescer import Batch, coalesce
from eyrie_trio.sessions.live.context import LiveContext
from eyrie_trio.sessions.live.provider_task import ProviderTask
from eyrie_trio.sessions.live.services import Memory, Services
from eyrie_trio.sessions.live.state import Input, Job, Life, Order, Process
from eyrie_trio.sessions.live.writer import Writer
from eyrie_trio.store.log import auto_continue
from eyrie_trio.store.log.append import Interruption, Log
from eyrie_trio.store.log.tail import OpenRun

WRITE_HELD_RETRY_SECONDS: Final = 5.0

_logger = logging.getLogger(__name__)


class LiveSession(LiveContext):
    """A session is live while it has an agent, a run that waits for one, or a command on its way."""

    def __init__(self, services: Services, session_id: str, memory: Memory) -> None:
        super().__init__(services, session_id, memory)
        self.provider = ProviderTask(self)
        self._writer = Writer(services.db, session_id, memory.secrets, self.state, self.provider)

    async def run(self) -> None:
        """Runs the three tasks. A failure ends this session's run, and reaches no other session."""
        try:
            async with trio.open_nursery() as nursery:
                window = partial(self.services.pacer.window_seconds, self.id)
                batches, batches_end = trio.open_memory_channel[Batch](0)
                nursery.start_soon(coalesce, self._inbox, batches, window)
                nursery.start_soon(self._write, batches_end)
                with self._sending_end:  # Closing it is what drains the other two.
                    await self.provider.run()
        except Exception:
            _logger.exception("Session %s failed", self.id)
            self.provider.fail(
                EyrieError("internal", "The session failed. The daemon's log has the details.")
            )
        self.provider.move(Input.DRAINED)
        while self.state.life is Life.HOLDING:
            with suppress(StorageError):
                self._write_held_batches()
                return
            with trio.move_on_after(WRITE_HELD_RETRY_SECONDS):
                await self.changed.wait()

    async def _write(self, batches: trio.MemoryReceiveChannel[Batch]) -> None:
        try:
            await self._writer.run(batches)
        finally:
            self._refuse_commands()

    def _write_held_batches(self) -> None:
        self._writer.write_held_batches()
        self.provider.move(Input.HELD_WRITTEN)

    def order(self, order: Order) -> None:
        """Queues an order, which `ProviderTask` gives to the agent after the earlier ones."""
        self.state.orders.append(order)
        self.changed.fire()

    def answer(self, request_id: str, answer: Answer, secrets: Sequence[str] = ()) -> None:
        """Hands the agent a committed answer. `secrets` are the parts of it that must never be stored."""
        self.provider.keep_secrets(secrets)
        if self.agent:
            self.agent.answer(request_id, answer)

    async def stop_agent(self) -> None:
        """Stops the agent and its background work. The next run starts another agent."""
        self.provider.move(Input.STOP_AGENT)
        await self.changed.until(lambda: self.state.process is Process.ABSENT)

    async def begin_job(
        self, request: ControlRequested, check: Callable[[], None], job: Callable[[str], Awaitable[None]]
    ) -> OpenRun:
        """Opens a run unless `check` raises. `job` then runs with its id, in place of an agent."""

        def claim(log: Log) -> OpenRun:
            check()
            self.state.job = Job(log.begin(request), job)
            assert log.run
            return log.run

        return await self.submit(claim)

    async def interrupt(
        self, find_run: Callable[[Log], OpenRun | None], by: Interrupter = "user"
    ) -> OpenRun | None:
        """Begins to stop the run that `find_run` picks."""

        def act(log: Log) -> OpenRun | None:
            run = find_run(log)
            if run and self.state.is_waiting_for_agent:  # No agent has it, so it ends here.
                log.append([RunCompleted("interrupted", interrupted_by=by, run_id=run.id)])
            if run and by == "user":
                auto_continue.note_stop(log.db, self.id)
            return run

        return await self.submit(act, partial(self.provider.interrupt, by))

    async def until_ended(self, run: OpenRun | None) -> None:
        await self.changed.until(lambda: run is None or self.state.open_run != run or self.state.failure)
        if self.state.failure:
            raise self.state.failure

    async def stop(self, by: Interrupter = "user") -> None:
        """Interrupts, stops the agent and drains. Raises if what was held still cannot be written."""
        if self.state.life is Life.OPEN:
            self.provider.move(Input.STOP)
            try:
                with suppress(EyrieError):
                    await self.until_ended(await self.interrupt(lambda log: log.run, by))
            finally:
                self.state.interruption = Interruption(None, by)
                self.provider.move(Input.CLOSE)
        await self.changed.until(lambda: self.state.life in (Life.HOLDING, Life.ENDED))
        if self.state.life is Life.HOLDING:
            self._write_held_batches()
