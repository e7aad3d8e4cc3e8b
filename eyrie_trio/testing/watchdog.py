"""Fails a test that would hang because nothing answers its agent's request.

A virtual deadline will not do: the clock would jump to it whenever the test waited for a thread or a process.
So a real timer checks whether any task still runs.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

import trio
from trio.testing import MockClock

VIRTUAL_CLOCK_PATIENCE_SECONDS: Final = 3.0
REAL_CLOCK_PATIENCE_SECONDS: Final = 60.0
_OWN_STEPS: Final = 4  # Looking takes a few steps of a task too.


class Watchdog(trio.abc.Instrument):
    def __init__(self) -> None:
        self._complaints: list[str] = []  # One for each request that waits.
        self._is_stuck = trio.Event()
        self._timer: threading.Timer | None = None
        self._steps = 0

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self._steps += 1

    @contextmanager
    def watching(self, complaint: str) -> Iterator[None]:
        self._complaints.append(complaint)
        if self._timer is None:
            self._look_later()
        try:
            yield
        finally:
            self._complaints.remove(complaint)

    async def run(self) -> None:
        try:
            await self._is_stuck.wait()
            raise AssertionError(self._complaints[0])
        finally:
            if self._timer:
                self._timer.cancel()

    def _look_later(self) -> None:
        token, self._steps = trio.lowlevel.current_trio_token(), 0
        trio.lowlevel.add_instrument(self)

        def look() -> None:
            self._timer = None
            if self._complaints and self._steps <= _OWN_STEPS:
                self._is_stuck.set()
            elif self._complaints:
                self._look_later()

        def wake() -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(look)

        is_virtual = isinstance(trio.lowlevel.current_clock(), MockClock)
        self._timer = threading.Timer(
            VIRTUAL_CLOCK_PATIENCE_SECONDS if is_virtual else REAL_CLOCK_PATIENCE_SECONDS, wake
        )
        self._timer.daemon = True
        self._timer.start()
