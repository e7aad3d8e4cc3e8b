"""The client's driver for asyncio. Only its stream runs under Trio, behind a `Portal`."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import trio

from eyrie_trio.client.connection import Cancel, Work
from eyrie_trio.client.on_trio import LoopDriver, OpenStream
from eyrie_trio.client.portal import Portal

_Item = TypeVar("_Item")


@asynccontextmanager
async def bridged(
    context: AbstractAsyncContextManager[Any],
    wrap: Callable[[Portal, Any], _Item],
    within: Portal | None = None,
) -> AsyncIterator[_Item]:
    """Enters `context` through a portal, and yields what `wrap` makes of its value."""
    portal = Portal(context, within)
    try:
        yield wrap(portal, await asyncio.wrap_future(portal.opened))
    finally:
        await asyncio.wrap_future(portal.close())  # A failure here explains any error of the block's.


class _Stream(NamedTuple):
    portal: Portal
    stream: trio.abc.Stream

    async def send_all(self, data: bytes) -> None:
        await asyncio.wrap_future(self.portal.submit(partial(self.stream.send_all, data)))

    async def receive_some(self, size: int) -> bytes | bytearray:
        return await asyncio.wrap_future(self.portal.submit(partial(self.stream.receive_some, size)))


class _Signal(asyncio.Event):
    fire = asyncio.Event.set

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self.clear()
            await self.wait()


class AsyncioDriver(LoopDriver):
    Cancelled = asyncio.CancelledError
    signal = _Signal
    now = staticmethod(time.monotonic)
    sleep = staticmethod(asyncio.sleep)
    _open_task_group = asyncio.TaskGroup

    def __init__(self, open_stream: OpenStream, within: Portal | None = None) -> None:
        as_stream: Any = _Stream
        super().__init__(lambda: bridged(open_stream(), as_stream, within))
        self._loop = asyncio.get_running_loop()

    def start(self, work: Work) -> Cancel:
        task: asyncio.Task[object] = self._task_group.create_task(work())
        self._running.add(task.cancel)
        task.add_done_callback(lambda _task: self._running.discard(task.cancel))
        return task.cancel

    def soon(self, act: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(act)

    @asynccontextmanager
    async def despite_cancellation(self, seconds: float) -> AsyncIterator[None]:
        with suppress(TimeoutError):  # asyncio cancels a task only once, so no shield is needed.
            async with asyncio.timeout(seconds):
                yield
