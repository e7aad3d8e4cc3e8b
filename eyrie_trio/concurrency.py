"""Small additions to Trio: waiting for state to change, giving way, a last read, a nursery to yield in."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Final, TypeVar

import trio

_One = TypeVar("_One")
_Other = TypeVar("_Other")

_LAST_READ_STEPS: Final = 20  # Each allows a read, and a full pipe takes a few.


class Pulse:
    """Wakes whoever is waiting now. It remembers nothing, so a waiter checks its condition first."""

    def __init__(self) -> None:
        self._waiters = trio.lowlevel.ParkingLot()

    def fire(self) -> None:
        self._waiters.unpark_all()

    async def wait(self) -> None:
        await self._waiters.park()

    async def until(self, condition: Callable[[], object]) -> None:
        """Returns with the condition true, and without yielding if it already is."""
        while not condition():
            await self.wait()


class LastRead:
    """Ends the reading of a dead process's pipes, which a child of its may hold open for ever.

    A deadline could pass during one stall of this process, with output still in the pipe. So the time is
    counted in steps, and a stall costs one.
    """

    def __init__(self, *, shield: bool) -> None:
        self._scope = trio.CancelScope(shield=shield)
        self._has_ended = trio.Event()
        self._is_paused = False
        self._resumed = Pulse()

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            with self._scope:
                yield
        finally:
            self._has_ended.set()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For passing on what was read. That is never cut short, and is a stall like any other."""
        self._is_paused = True
        try:
            with trio.CancelScope(shield=True):
                yield
        finally:
            self._is_paused = False
            self._resumed.fire()

    async def allow(self, seconds: float) -> None:
        """Waits for the reading to end, and cancels it if it does not."""
        for _ in range(_LAST_READ_STEPS):
            with trio.move_on_after(seconds / _LAST_READ_STEPS):
                await self._has_ended.wait()
                return
            if self._is_paused:
                await self._resumed.wait()
        self._scope.cancel()


async def give_way(rounds: int = 20) -> None:
    """Call it between batches of long work.

    A request or an event takes several rounds of the scheduler, and must not meet a batch in each.
    """
    for _ in range(rounds):
        await trio.lowlevel.checkpoint()


async def both(
    one: Callable[[], Awaitable[_One]], other: Callable[[], Awaitable[_Other]]
) -> tuple[_One, _Other]:
    """Runs the two at once. The first error cancels the rest, and is raised as it is."""
    results: list[Any] = [None, None]

    async def run(place: int, work: Callable[[], Awaitable[Any]]) -> None:
        results[place] = await work()

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run, 0, one)
            nursery.start_soon(run, 1, other)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return results[0], results[1]


@asynccontextmanager
async def open_plain_nursery() -> AsyncIterator[trio.Nursery]:
    """An error of the block's own is raised as it is, not in a group, once the tasks have ended.

    It does not cancel them: the block sees to their end in a `finally`.
    """
    failure: Exception | None = None
    async with trio.open_nursery() as nursery:
        try:
            yield nursery
        except Exception as error:
            failure = error
    if failure:
        raise failure
