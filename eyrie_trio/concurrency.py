"""The small additions to Trio that the whole package shares."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Final, Generic, TypeVar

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


class Reply(Generic[_One]):
    """A result or an error that one task gives and another waits for. Only the first to be given counts."""

    def __init__(self) -> None:
        self._given = trio.Event()
        self._result: _One
        self._error: Exception | None = None

    def succeed(self, result: _One) -> None:
        if not self._given.is_set():
            self._result = result
            self._given.set()

    def fail(self, error: Exception) -> None:
        if not self._given.is_set():
            self._error = error
            self._given.set()

    async def wait(self) -> _One:
        await self._given.wait()
        if self._error:
            raise self._error
        return self._result


class Outbox:
    """Bytes that wait to be written to a stream.

    `send` never waits, so messages leave in the order of the code. One task writes them, so a cancelled
    sender cannot leave half a message. A sender that could go on without end calls `wait_for_room` first.
    """

    def __init__(self) -> None:
        self._messages: list[bytes] = []
        self._unsent_bytes = 0
        self._is_closed = False
        self._filled = Pulse()
        self._emptied = Pulse()

    def send(self, message: bytes) -> None:
        if not self._is_closed:
            self._messages.append(message)
            self._unsent_bytes += len(message)
            self._filled.fire()

    def has_room(self, backlog_bytes: int) -> bool:
        return self._unsent_bytes <= backlog_bytes

    async def wait_for_room(self, backlog_bytes: int) -> None:
        await self._emptied.until(lambda: self.has_room(backlog_bytes))

    def close(self) -> None:
        """Takes no more messages. Those that it has are still written."""
        self._is_closed = True
        self._filled.fire()

    async def write_to(self, stream: trio.abc.SendStream) -> None:
        """Writes until the outbox is closed and empty, or the other end has gone."""
        try:
            while self._messages or not self._is_closed:
                await self._filled.until(lambda: self._messages or self._is_closed)
                data = b"".join(self._messages)
                self._messages.clear()
                await stream.send_all(data)
                self._unsent_bytes -= len(data)
                self._emptied.fire()
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            self._is_closed, self._unsent_bytes = True, 0
            self._emptied.fire()


class Bell:
    """Wakes a `Chore`. It can be made first, and given to the parts that the chore is built from."""

    def __init__(self) -> None:
        self.rung = trio.Event()

    def ring(self) -> None:
        """Asks for a pass. However many calls come during a pass, only one more follows."""
        self.rung.set()


class Chore:
    """Background work that is done in passes: one at the start, and one whenever it is woken or due.

    `do_pass` returns the seconds until its next pass is due, or None if only `wake` should start one. If it
    raises, `on_failure` reports the error and returns the same kind of value.
    """

    def __init__(
        self,
        do_pass: Callable[[], Awaitable[float | None]],
        on_failure: Callable[[Exception], float | None],
        bell: Bell | None = None,
    ) -> None:
        self.is_at_work = False
        self.pass_ended = Pulse()
        self._do_pass = do_pass
        self._on_failure = on_failure
        self._bell = bell or Bell()
        self.wake = self._bell.ring

    async def run(self) -> None:
        while True:
            self._bell.rung, self.is_at_work = trio.Event(), True
            try:
                seconds = await self._do_pass()
            except Exception as error:
                seconds = self._on_failure(error)
            self.is_at_work = False
            self.pass_ended.fire()
            with trio.move_on_after(math.inf if seconds is None else seconds):
                await self._bell.rung.wait()


class LastRead:
    """Limits how long a dead process's pipes are read, since one of its children may hold them open for ever.

    If this process stalled, a plain deadline could pass with output still in the pipe. So the time is counted
    in steps, and a stall of any length uses up only one.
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
        """Shields the passing on of what was read. The time that it takes counts as a stall."""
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


async def yield_to_others(rounds: int = 20) -> None:
    """Lets other tasks run. Call it between batches of long work.

    A request or an event needs several rounds of the scheduler, and would otherwise wait for a batch in each.
    """
    for _ in range(rounds):
        await trio.lowlevel.checkpoint()


async def both(
    one: Callable[[], Awaitable[_One]], other: Callable[[], Awaitable[_Other]]
) -> tuple[_One, _Other]:
    """Runs two functions at once. The first error cancels the other, and is raised without a group."""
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
    """Opens a nursery that raises its block's error without a group, once the tasks have ended.

    The error does not cancel the tasks, so the block must end them in a `finally`.
    """
    failure: Exception | None = None
    async with trio.open_nursery() as nursery:
        try:
            yield nursery
        except Exception as error:
            failure = error
    if failure:
        raise failure
