"""A stream on a descriptor that the event loop cannot wait for."""

import os
import stat
from functools import partial
from typing import Final

import trio

_READ_BYTES: Final = 2**16


class ThreadedStream(trio.abc.Stream):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._may_wait = not stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._threads = trio.CapacityLimiter(2)  # Its own, so that it never queues behind other work.

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        read = partial(os.read, self._descriptor, max_bytes or _READ_BYTES)
        return await trio.to_thread.run_sync(read, abandon_on_cancel=self._may_wait, limiter=self._threads)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            write = partial(os.write, self._descriptor, rest)
            try:
                sent = await trio.to_thread.run_sync(write, abandon_on_cancel=True, limiter=self._threads)
            except OSError as error:
                raise trio.BrokenResourceError from error
            rest = rest[sent:]

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()
