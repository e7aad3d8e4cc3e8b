"""Small additions to Trio: waiting for state to change, giving way, and a nursery to yield in."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import trio

_One = TypeVar("_One")
_Other = TypeVar("_Other")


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
