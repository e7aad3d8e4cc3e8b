"""This process's stdio, its terminal and the signals that it is sent."""

import fcntl
import os
import select
import signal
import stat
import termios
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Final

import trio

_READ_BYTES: Final = 2**16
_STDOUT_PIPE_BYTES: Final = 2**20  # A page of events leaves in one write, so no reply queues behind it.


class _ThreadedStream(trio.abc.Stream):
    """For a regular file, which cannot be polled, or a terminal, which must not be made non-blocking."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        read = partial(os.read, self._descriptor, max_bytes or _READ_BYTES)
        return await trio.to_thread.run_sync(read, abandon_on_cancel=os.isatty(self._descriptor))

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            try:
                sent = await trio.to_thread.run_sync(os.write, self._descriptor, rest, abandon_on_cancel=True)
            except OSError as error:
                raise trio.BrokenResourceError from error
            rest = rest[sent:]

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()


def _stream_for(descriptor: int) -> trio.abc.Stream:
    mode = os.fstat(descriptor).st_mode
    pollable = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    return trio.lowlevel.FdStream(descriptor) if pollable else _ThreadedStream(descriptor)


def widen_pipe(stream: trio.abc.AsyncResource, size: int) -> None:
    """If it is a pipe, asks that it hold that many bytes. Only Linux can, within the user's quota."""
    if hasattr(fcntl, "F_SETPIPE_SZ") and isinstance(stream, trio.lowlevel.FdStream):
        with suppress(OSError):
            fcntl.fcntl(stream, fcntl.F_SETPIPE_SZ, size)


def take_stdio() -> trio.abc.Stream:
    """Stdin and stdout as one stream. Whatever else prints from now on goes to stderr."""
    reading, writing = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    stdout = _stream_for(writing)
    widen_pipe(stdout, _STDOUT_PIPE_BYTES)
    return trio.StapledStream(stdout, _stream_for(reading))


@contextmanager
def stop_requests() -> Iterator[AsyncIterator[object]]:
    """Each time that this process is asked to end, which it then no longer does by itself."""
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        yield signals


def may_have_input(descriptor: int) -> bool:
    """Without reading: whether a file, socket or pipe has data, or a pipe still has a writer."""
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISREG(mode):
        return os.fstat(descriptor).st_size > os.lseek(descriptor, 0, os.SEEK_CUR)
    if stat.S_ISFIFO(mode) and not select.select([descriptor], [], [], 0)[0]:
        return True
    is_stream = stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
    return is_stream and any(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)))


@contextmanager
def fresh_terminal_input(descriptor: int, *, echo: bool) -> Iterator[None]:
    """Discards what was typed ahead, and afterwards what was typed but not read."""
    before = termios.tcgetattr(descriptor)
    during = list(before)
    if not echo:
        during[3] &= ~termios.ECHO  # The local modes.
    termios.tcsetattr(descriptor, termios.TCSAFLUSH, during)
    try:
        yield
    finally:
        with suppress(termios.error):  # The terminal may have hung up.
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, before)
