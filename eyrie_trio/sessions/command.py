"""A client's request on its way through a session's channel, in order with what the agent says."""

from collections.abc import Callable
from typing import Generic, TypeVar

import trio

from eyrie_trio.store.log.append import Log

_Result = TypeVar("_Result")


class Command(Generic[_Result]):
    """`act` runs in its own transaction, and refuses by raising. `then` runs straight after the commit."""

    def __init__(self, act: Callable[[Log], _Result], then: Callable[[_Result], None] | None = None) -> None:
        self.act = act
        self.then = then
        self._done = trio.Event()
        self._result: _Result
        self._error: Exception | None = None

    def succeed(self, result: _Result) -> None:
        self._result = result
        self._done.set()

    def fail(self, error: Exception) -> None:
        if not self._done.is_set():
            self._error = error
            self._done.set()

    async def result(self) -> _Result:
        """Once sent, a command cannot be cancelled."""
        with trio.CancelScope(shield=True):
            await self._done.wait()
        if self._error:
            raise self._error
        return self._result
