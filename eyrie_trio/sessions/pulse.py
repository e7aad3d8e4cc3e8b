"""Waiting for state to change."""

from collections.abc import Callable

import trio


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
