"""The one channel through which everything enters a live session's log."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Final, TypeVar

import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.errors import EyrieError, conflict
from eyrie_trio.protocol.events import Body
from eyrie_trio.sessions.live.coalescer import Batch, Command, pass_on
from eyrie_trio.sessions.live.state import SessionState
from eyrie_trio.store.log.append import Log

INBOX_BATCHES_MAX: Final = 2

_Result = TypeVar("_Result")


class Inbox:
    def __init__(self, state: SessionState, changed: Pulse) -> None:
        self.sending_end, self.receiving_end = trio.open_memory_channel[Batch](INBOX_BATCHES_MAX)
        self._state = state
        self._changed = changed
        self._commands: list[Command[Any]] = []
        self._refusal: EyrieError | None = None

    async def send(self, batch: Sequence[Body] | Command[Any]) -> None:
        # The channel closes early only as the nursery ends, and `refuse_commands` is then called.
        with suppress(trio.ClosedResourceError, trio.BrokenResourceError):
            await pass_on(self.sending_end, batch)

    async def submit(
        self, act: Callable[[Log], _Result], then: Callable[[_Result], None] | None = None
    ) -> _Result:
        """Runs `act` in a transaction, after all that came before it."""
        if self._refusal:
            raise self._refusal
        command = Command(act, then)
        self._commands.append(command)
        self._state.commands += 1
        try:
            with trio.CancelScope(shield=True):
                await self.send(command)
            return await command.result()
        finally:
            self._commands.remove(command)
            self._state.commands -= 1
            self._changed.fire()

    async def catch_up(self) -> None:
        """Returns once all that was sent has been written, or is held."""
        with suppress(EyrieError):
            await self.submit(lambda _log: None)

    def refuse_commands(self) -> None:
        """For when the writer has ended, and nothing else would answer them."""
        self._refusal = self._state.failure or conflict("The session was stopped. Try again.")
        for command in self._commands:
            command.fail(self._refusal)
