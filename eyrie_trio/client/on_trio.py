"""The client's driver for Trio, and what the one for asyncio shares with it."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any

import trio

from eyrie_trio.client.client import Client
from eyrie_trio.client.connection import READ_BYTES, Cancel, Connection, Driver, Work
from eyrie_trio.concurrency import Pulse

OpenStream = Callable[[], AbstractAsyncContextManager[trio.abc.Stream]]


class LoopDriver(Driver):
    """A driver on an event loop. One background task reads each connection, and another writes it."""

    Closed = trio.ClosedResourceError
    _open_task_group: Callable[[], AbstractAsyncContextManager[Any]]

    def __init__(self, open_stream: OpenStream) -> None:
        self._open_stream = open_stream
        self._running: set[Cancel] = set()

    @asynccontextmanager
    async def client(self) -> AsyncIterator[Client]:
        try:
            async with self._open_task_group() as self._task_group:
                try:
                    await self.connect()
                    yield Client(self)
                finally:
                    self.is_closed = True
                    for cancel in list(self._running):
                        cancel()
            return
        except BaseExceptionGroup as group:
            if len(group.exceptions) > 1:
                raise
            [error] = group.exceptions
        raise error  # Raised outside the handler, the error does not get the group as its context.

    def _open(self, connection: Connection) -> None:
        self._stop_serving = self.start(partial(self._serve, connection))

    def hang_up(self) -> None:
        assert self._connection
        self._connection.is_ending = True
        self._stop_serving()

    async def _serve(self, connection: Connection) -> None:
        with connection.served():
            async with self._open_stream() as stream:
                stop_writing = self.start(partial(_write, connection, stream))
                try:
                    while not connection.is_ending:
                        connection.receive(await receive_from(stream))
                finally:
                    stop_writing()


async def receive_from(stream: trio.abc.Stream) -> bytes | bytearray:
    with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
        return await stream.receive_some(READ_BYTES)
    return b""


async def _write(connection: Connection, stream: trio.abc.Stream) -> None:
    # After a broken pipe the reading goes on, since the daemon may have said why it left.
    with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
        while True:
            await connection.changed.until(lambda: connection.unsent)
            await stream.send_all(connection.take_unsent())


class TrioDriver(LoopDriver):
    Cancelled = trio.Cancelled
    signal = Pulse
    now = staticmethod(trio.current_time)
    sleep = staticmethod(trio.sleep)
    _open_task_group = staticmethod(trio.open_nursery)

    def __init__(self, open_stream: OpenStream) -> None:
        super().__init__(open_stream)
        self._token = trio.lowlevel.current_trio_token()

    async def checkpoint(self) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()

    def start(self, work: Work) -> Cancel:
        scope = trio.CancelScope(shield=True)  # A cancelled caller may still have a turn to interrupt.

        async def run() -> None:
            with scope:
                await work()
            self._running.discard(scope.cancel)

        if not self.is_closed:
            self._running.add(scope.cancel)
            self._task_group.start_soon(run)
        return scope.cancel

    def soon(self, act: Callable[[], None]) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(act)

    @asynccontextmanager
    async def despite_cancellation(self, seconds: float) -> AsyncIterator[None]:
        with trio.move_on_after(seconds, shield=True):
            yield
