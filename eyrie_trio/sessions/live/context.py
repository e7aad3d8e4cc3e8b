"""What the parts of one live session share: its state, and the channel into its log, called the inbox."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Final, TypeVar

import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.errors import EyrieError, conflict
from eyrie_trio.protocol.events import Body
from eyrie_trio.providers.contract import Agent
from eyrie_trio.sessions.live.coalescer import Batch, Command, pass_on
from eyrie_trio.sessions.live.services import Memory, Services
from eyrie_trio.sessions.live.state import SessionState
from eyrie_trio.store.log.append import Log

INBOX_BATCHES_MAX: Final = 2

_Result = TypeVar("_Result")


class LiveContext:
    def __init__(self, services: Services, session_id: str, memory: Memory) -> None:
        self.id = session_id
        self.services = services
        self.memory = memory
        self.state = SessionState()
        self.changed = Pulse()  # Fires when `state` may have changed.
        self.committed = Pulse()  # Fires after each commit to the session's log.
        self.agent: Agent | None = None  # The agent, once it has started and until it has stopped.
        self.quiet_since = 0.0  # When the agent was last heard from, or used.
        self._sending_end, self._inbox = trio.open_memory_channel[Batch](INBOX_BATCHES_MAX)
        self._commands: list[Command[Any]] = []
        self._refusal: EyrieError | None = None

    async def send(self, batch: Sequence[Body] | Command[Any]) -> None:
        # The channel closes early only as the nursery ends, and `_refuse_commands` is then called.
        with suppress(trio.ClosedResourceError, trio.BrokenResourceError):
            await pass_on(self._sending_end, batch)

    async def submit(
        self, act: Callable[[Log], _Result], then: Callable[[_Result], None] | None = None
    ) -> _Result:
        """Has the writer run `act` in a transaction, after all that was sent before, and returns its result.

        `then` gets the result straight after the commit, before any other task runs. This is not cancellable.
        """
        if self._refusal:
            raise self._refusal
        command = Command(act, then)
        self._commands.append(command)
        self.state.commands += 1
        try:
            with trio.CancelScope(shield=True):
                await self.send(command)
                result = await command.reply.wait()
        finally:
            self._commands.remove(command)
            self.state.commands -= 1
            self.changed.fire()
        return result

    async def catch_up(self) -> None:
        """Returns once all that was sent has been written, or is held in memory because the disk failed."""
        with suppress(EyrieError):
            await self.submit(lambda _log: None)

    def _refuse_commands(self) -> None:
        """Fails the waiting commands and all later ones, since the writer has ended."""
        self._refusal = self.state.failure or conflict("The session was stopped. Try again.")
        for command in self._commands:
            command.reply.fail(self._refusal)
