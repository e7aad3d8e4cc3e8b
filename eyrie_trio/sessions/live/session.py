"""One live session: its nursery of three tasks, and what requests may ask of it."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Final, NamedTuple, TypeVar

import trio

from eyrie_trio.processes.run import Environment
from eyrie_trio.protocol.errors import EyrieError, StorageError
from eyrie_trio.protocol.events import ControlRequested, RunCompleted
from eyrie_trio.protocol.requests import Answer
from eyrie_trio.protocol.shapes import Interrupter
from eyrie_trio.providers.contract import Agent
from eyrie_trio.sessions.live.agent import Calls
from eyrie_trio.sessions.live.coalescer import Batch, coalesce
from eyrie_trio.sessions.live.context import LiveContext, Memory, Services
from eyrie_trio.sessions.live.provider_task import ProviderTask
from eyrie_trio.sessions.live.state import Configure, Input, Job, Life, Order, Process
from eyrie_trio.sessions.live.writer import Writer
from eyrie_trio.store.log import auto_continue
from eyrie_trio.store.log.append import Interruption, Log
from eyrie_trio.store.log.tail import OpenRun
from eyrie_trio.store.tables import sessions

WRITE_HELD_RETRY_SECONDS: Final = 5.0
CONFIGURE_SECONDS: Final = 5.0

_Result = TypeVar("_Result")
_logger = logging.getLogger(__name__)


class ToolClaim(NamedTuple):
    """The latest claim on a call of a client tool. `holder` is its connection, or None once it has lapsed."""

    call_id: str
    holder: object | None
    attempt: int


class LiveSession(LiveContext):
    """A session is live while it has an agent, a run that waits for one, or a command on its way."""

    def __init__(self, services: Services, session_id: str, memory: Memory) -> None:
        super().__init__(services, session_id, memory)
        self.tool_claims: dict[int, ToolClaim] = {}  # By the number of the event that opened the call.
        self._calls = Calls(self)
        self._provider = ProviderTask(self, self._calls)
        self._writer = Writer(
            services.db, session_id, memory.secrets, self.state, self._provider, services.running_max
        )

    async def run(self) -> None:
        """Runs the three tasks. A failure ends this session's run, and reaches no other session."""
        try:
            async with trio.open_nursery() as nursery:
                window = partial(self.services.pacer.window_seconds, self.id)
                batches, batches_end = trio.open_memory_channel[Batch](0)
                nursery.start_soon(coalesce, self._inbox, batches, window)
                nursery.start_soon(self._write, batches_end)
                with self._sending_end:  # Closing the inbox makes the other two tasks drain it and end.
                    await self._provider.run()
        except Exception:
            _logger.exception("Session %s failed", self.id)
            failure = EyrieError("internal", "The session failed. The daemon's log has the details.")
            self._provider.fail(failure)
        self._provider.move(Input.DRAINED)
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
        self._provider.move(Input.HELD_WRITTEN)

    def order(self, order: Order) -> None:
        """Queues an order, which `ProviderTask` gives to the agent after the earlier ones."""
        self.state.orders.append(order)
        self.changed.fire()

    def answer(self, request_id: str, answer: Answer, secrets: Sequence[str] = ()) -> None:
        """Hands the agent a committed answer. `secrets` are the parts of it that must never be stored."""
        self._provider.keep_secrets(secrets)
        if self.agent:
            self.agent.answer(request_id, answer)

    async def call(self, use: Callable[[Agent], Awaitable[_Result]], environment: Environment) -> _Result:
        """Asks something of the agent outside any run, and starts an agent if there is none."""

        async def put_to_use(agent: Agent) -> _Result:
            await self._provider.release_early_notices()
            return await use(agent)

        return await self._calls.make(put_to_use, environment)

    async def warm(self, environment: Environment) -> None:
        """Returns once an agent is ready for a prompt.

        An agent whose last run failed is left for the next run to replace, as the user may yet fix the cause.
        """

        def mark_idle(log: Log) -> None:
            if self.state.process is Process.READY:  # The agent may have ended meanwhile.
                sessions.mark_awake(log.db, self.id)

        await self._calls.make(lambda _agent: self.submit(mark_idle), environment)
        if self.state.is_idle and self._provider.has_outdated_agent:
            self.begin_stopping_agent()
            await self._calls.make(lambda _agent: self.submit(mark_idle), environment)

    async def until_configured(self) -> None:
        """Waits briefly for a running agent to take its new options. A later one gets them as it starts."""
        state = self.state

        def is_pending() -> bool:
            return any(isinstance(order, Configure) for order in (state.order_in_hand, *state.orders))

        with trio.move_on_after(CONFIGURE_SECONDS):
            await self.changed.until(lambda: state.process is not Process.READY or not is_pending())

    def begin_stopping_agent(self) -> None:
        """Starts to stop the agent and its background work. The next run starts another agent."""
        self._provider.move(Input.STOP_AGENT)

    async def stop_agent(self) -> None:
        self.begin_stopping_agent()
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

        return await self.submit(act, partial(self._provider.interrupt, by))

    async def until_ended(self, run: OpenRun | None) -> None:
        await self.changed.until(lambda: run is None or self.state.open_run != run or self.state.failure)
        if self.state.failure:
            raise self.state.failure

    async def stop(self, by: Interrupter = "user") -> None:
        """Interrupts the run, stops the agent and drains the inbox. Raises if the log cannot be written."""
        if self.state.life is Life.OPEN:
            self._provider.move(Input.STOP)
            try:
                with suppress(EyrieError):
                    await self.until_ended(await self.interrupt(lambda log: log.run, by))
            finally:
                self.state.interruption = Interruption(None, by)
                self._provider.move(Input.CLOSE)
        await self.changed.until(lambda: self.state.life in (Life.HOLDING, Life.ENDED))
        if self.state.life is Life.HOLDING:
            self._write_held_batches()
