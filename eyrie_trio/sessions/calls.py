"""Requests that go straight to the agent, outside any run. While one waits, the agent is wanted."""

from collections.abc import Awaitable, Callable
from typing import Final, TypeVar

import attrs
import trio

from eyrie_trio.concurrency import Pulse
from eyrie_trio.protocol.errors import EyrieError, conflict
from eyrie_trio.providers.contract import Agent
from eyrie_trio.sessions.state import Life, Process, SessionState

CALL_SECONDS: Final = 120.0

_Result = TypeVar("_Result")


@attrs.define(eq=False)
class _Call:
    scope: trio.CancelScope
    error: EyrieError
    is_sent: bool = False


class Calls:
    def __init__(self, state: SessionState, changed: Pulse) -> None:
        self.agent: Agent
        self._state = state
        self._changed = changed
        self._calls: list[_Call] = []

    async def make(self, use: Callable[[Agent], Awaitable[_Result]]) -> _Result:
        """The time allowed begins once the agent is ready. Its start has deadlines of its own."""
        state, late = self._state, f"The agent did not answer in {CALL_SECONDS:g} s."
        call = _Call(trio.CancelScope(), EyrieError("provider.failed", late))
        self._calls.append(call)
        state.calls += 1
        self._changed.fire()
        try:
            with call.scope:
                await self._changed.until(
                    lambda: state.process is Process.READY or state.life is not Life.OPEN
                )
                if state.life is not Life.OPEN:
                    raise _stopped()
                call.is_sent, call.scope.relative_deadline = True, CALL_SECONDS
                return await use(self.agent)
            raise call.error
        finally:
            self._calls.remove(call)
            state.calls -= 1
            self._changed.fire()

    def lose_agent(self, error: EyrieError | None) -> None:
        """If it was only being replaced, the calls that it never got wait for the next."""
        for call in self._calls:
            if call.is_sent or error:
                call.error = error or _stopped()
                call.scope.cancel()


def _stopped() -> EyrieError:
    return conflict("The agent was stopped before it had answered. Try again.")
