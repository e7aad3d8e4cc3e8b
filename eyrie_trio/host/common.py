"""What all systems share: starting a program and recording its processes, a lock, and a threaded stream."""

import os
import stat
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import PIPE
from typing import Any, Final, NamedTuple

import trio

AGENT_TAG_VARIABLE: Final = "EYRIE_AGENT_TAG"
"""Set for an agent and inherited by its commands. The tag finds those never seen as its children."""

Sighting = tuple[int, float, float]
"""An OS session, when its oldest process had started, and when it was last seen.

A session's number is reused in time. A process from between those moments proves that it has not been.
"""

_READ_BYTES: Final = 2**16


class ProcessTree(NamedTuple):
    """What any daemon needs to find an agent and its commands. A pid alone may have been reused."""

    tag: str
    pid: int | None = None
    started_at: float | None = None
    sightings: Sequence[Sighting] | None = None
    """None for a program such as git, whose commands stay in its own session."""


async def open_tagged(argv: Sequence[str], env: Mapping[str, str], tag: str, **options: Any) -> trio.Process:
    """Starts a program with three pipes. It gets no `_`, so a process that has one was started by a shell."""
    env = {name: value for name, value in env.items() if name != "_"} | {AGENT_TAG_VARIABLE: tag}
    return await trio.lowlevel.open_process(argv, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, **options)


class FileLock(NamedTuple):
    """A lock that ends with the process that holds it. It can be handed on, but no child inherits it."""

    descriptor: int

    def write(self, signature: bytes) -> None:
        """Writes over the start of the lock's file."""
        if sys.platform == "win32":
            os.lseek(self.descriptor, 0, os.SEEK_SET)
            os.write(self.descriptor, signature)
        else:
            os.pwrite(self.descriptor, signature, 0)

    def is_at(self, path: Path) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(self.descriptor), path.stat())
        return False

    def close(self) -> None:
        os.close(self.descriptor)


class ThreadedStream(trio.abc.Stream):
    """A stream on a descriptor that the event loop cannot wait for."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._may_wait = not stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._threads = trio.CapacityLimiter(2)  # Its own, so that it never queues behind other work.
        self._reading = threading.Lock()
        self._unread = bytearray()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await trio.to_thread.run_sync(self._read, abandon_on_cancel=self._may_wait, limiter=self._threads)
        data = bytes(self._unread[:max_bytes])
        del self._unread[: len(data)]
        return data

    def _read(self) -> None:
        """A cancelled read goes on in its thread, so what it gets is kept for the next one."""
        with self._reading:
            if not self._unread:
                self._unread.extend(os.read(self._descriptor, _READ_BYTES))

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
