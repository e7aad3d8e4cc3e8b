"""One live session: its nursery, and the one channel through which everything enters its log."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Final, TypeVar

import trio

from eyrie_trio.protocol import events
from eyrie_trio.protocol.errors import EyrieError, conflict
from eyrie_trio.providers.contract import ApprovalAnswer
from eyrie_trio.sessions.coalescer import Batch, coalesce, pass_on
from eyrie_trio.sessions.command import Command
from eyrie_trio.sessions.provider_task import Driver
from eyrie_trio.sessions.services import Services
from eyrie_trio.sessions.writer import Writer
from eyrie_trio.store.log.append import Log
from eyrie_trio.store.log.tail import OpenRun

INBOX_BATCHES_MAX: Final = 2
SALVAGE_RETRY_SECONDS: Final = 5.0

_Result = TypeVar("_Result")

_logger = logging.getLogger(__name__)


class LiveSession:
    """It lives while it has an agent, a run that waits for one, or a command on its way."""

    def __init__(self, services: Services, session_id: str, secrets: set[str]) -> None:
        self.id = session_id
        self.secrets = secrets
        self.is_stopping = False  # From then on it takes no command, and callers wait for its successor.
        self.has_ended = False
        self._services = services
        self._inbox, self._inbox_end = trio.open_memory_channel[Batch](INBOX_BATCHES_MAX)
        self._commands: set[Command[Any]] = set()
        self._takes_commands = True
        self._is_drained = False
        self.driver = Driver(services, session_id, secrets, self._send)
        self._writer = Writer(services.db, session_id, secrets, self._after_commit, self._halt)
        self._changed = self.driver.changed

    async def run(self) -> None:
        """A failure here ends this session's run, and reaches no other session."""
        try:
            async with trio.open_nursery() as nursery:
                batches, batches_end = trio.open_memory_channel[Batch](0)
                window = partial(self._services.pacer.window_seconds, self.id)
                nursery.start_soon(coalesce, self._inbox_end, batches, window)
                nursery.start_soon(self._write, batches_end)
                with self._inbox:  # Closing it is what drains the other two.
                    await self._drive()
        except Exception:
            _logger.exception("Session %s failed", self.id)
            self._writer.fail(EyrieError("internal", "The session failed. The daemon's log has the details."))
        self._is_drained = True
        self._changed.fire()
        while self._salvage():
            with trio.move_on_after(SALVAGE_RETRY_SECONDS):
                await self._changed.wait()

    async def _write(self, batches: trio.MemoryReceiveChannel[Batch]) -> None:
        try:
            await self._writer.run(batches)
        finally:  # If it was cancelled or it failed, commands are left that nothing else would answer.
            self._takes_commands = False
            for command in self._commands:
                command.fail(self._refusal())

    async def _drive(self) -> None:
        while True:
            await self._changed.until(lambda: self.driver.has_work or not self._commands)
            if not self.driver.has_work:
                break
            await self.driver.run_agent()
            with suppress(EyrieError):  # Its last lines may end a run, and so begin a queued one.
                await self.submit(lambda _log: None)
        self._refuse_more_work()
        if run_id := self.driver.waiting_run_id:
            await self._send([events.RunCompleted("interrupted", run_id=run_id)])

    async def _send(self, batch: Batch) -> None:
        # The channel closes early only as the nursery ends, and `_write` then fails the commands.
        with suppress(trio.ClosedResourceError, trio.BrokenResourceError):
            await pass_on(self._inbox, batch)

    async def submit(
        self, act: Callable[[Log], _Result], then: Callable[[_Result], None] | None = None
    ) -> _Result:
        """Runs `act` in a transaction, after all that came before it. Once sent, it cannot be cancelled."""
        if not self._takes_commands:
            raise self._refusal()
        command = Command(act, then)
        self._commands.add(command)
        try:
            with trio.CancelScope(shield=True):
                await self._send(command)
                await command.done.wait()
            return command.outcome()
        finally:
            self._commands.remove(command)
            self._changed.fire()

    async def interrupt(self, find_run: Callable[[Log], OpenRun | None]) -> None:
        """Stops the run that `find_run` picks, and returns once it has ended."""

        def act(log: Log) -> OpenRun | None:
            run = find_run(log)
            # A run that no agent has yet is ended here; one that it has stays open until it answers.
            if run and run.id == self.driver.waiting_run_id:
                log.append([events.RunCompleted("interrupted", run_id=run.id)])
            return run

        run = await self.submit(act, self._begin_interrupt)
        await self._changed.until(lambda: run is None or self.driver.open_run != run or self._writer.failure)
        if self._writer.failure:
            raise self._writer.failure

    def _begin_interrupt(self, run: OpenRun | None) -> None:
        if run:
            self._writer.interrupted_run_id = run.id
            self.driver.interrupt(run)

    async def stop(self) -> None:
        """Interrupts, stops the agent and drains. Raises if what was held still cannot be written."""
        if not self.is_stopping:
            self._refuse_more_work()
            try:
                with suppress(EyrieError):
                    await self.interrupt(lambda log: log.run)
            finally:
                self.driver.dismiss()
        await self.wait_until_ended()

    async def wait_until_ended(self) -> None:
        await self._changed.until(lambda: self._is_drained)
        if failure := self._salvage():
            raise failure

    def _salvage(self) -> EyrieError | None:
        """Ends the session, unless it has something to write and still cannot."""
        if not self.has_ended:
            try:
                self._writer.salvage()
            except EyrieError as error:
                return error
            self.has_ended = True
            self._changed.fire()
        return None

    def _refusal(self) -> EyrieError:
        return self._writer.failure or conflict("The session was stopped. Try again.")

    def _refuse_more_work(self) -> None:
        self.is_stopping = True
        self._writer.starts_queued_prompts = False

    def _halt(self) -> None:
        self._refuse_more_work()
        self.driver.dismiss()

    def _after_commit(self, log: Log) -> None:
        self.driver.follow(log)
        self._refuse_requests(log.unanswerable)

    def _refuse_requests(self, requests: Sequence[events.Body]) -> None:
        """An agent must never wait for an answer that no client can give."""
        if agent := self.driver.agent:
            for request in requests:
                match request:
                    case events.ApprovalRequested() | events.ApprovalResolved():
                        agent.answer_approval(request.approval_id, ApprovalAnswer("deny"))
                    case events.InputRequested() | events.InputResolved():
                        agent.answer_input(request.input_id, {})
