"""This process's stdio, its pipes and its terminal."""

import sys

assert sys.platform != "win32"

import fcntl
import os
import re
import select
import signal
import stat
import termios
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Final

import trio

from eyrie_trio.host.common import ThreadedStream

_LINE_BYTES_MAX: Final = 2**16
_KEY_POLL_SECONDS: Final = 0.02
_ESCAPE: Final = b"\x1b"
_ESCAPE_SECONDS: Final = 0.05  # An Esc that nothing follows so soon is no part of another key's code.
_KEY_CODE: Final = re.compile(rb"\x1b(?:[\[O][0-?]*[@-~])?")
_STDOUT_PIPE_BYTES: Final = 2**20  # A page of events leaves in one write, so no reply queues behind it.


def _stream_for(descriptor: int) -> trio.abc.Stream:
    """Uses threads for a regular file, which cannot be polled, and a terminal, which must stay blocking."""
    file = os.fstat(descriptor)
    hides_its_end = sys.platform == "darwin" and file.st_nlink > 0  # kqueue misses a named FIFO's last close.
    pollable = stat.S_ISSOCK(file.st_mode) or (stat.S_ISFIFO(file.st_mode) and not hides_its_end)
    return trio.lowlevel.FdStream(descriptor) if pollable else ThreadedStream(descriptor)


def widen_pipe(stream: trio.abc.AsyncResource, size: int) -> None:
    """Asks that a pipe hold `size` bytes. Only Linux allows that, within the user's quota."""
    if hasattr(fcntl, "F_SETPIPE_SZ") and isinstance(stream, trio.lowlevel.FdStream):
        with suppress(OSError):
            fcntl.fcntl(stream, fcntl.F_SETPIPE_SZ, size)


def pipe_waiter(stream: trio.abc.ReceiveStream) -> Callable[[float], object] | None:
    """Returns a function that blocks until the pipe can be read. Its result is false after a timeout."""
    assert isinstance(stream, trio.lowlevel.FdStream)
    poller = select.poll()
    poller.register(stream, select.POLLIN)
    return lambda seconds: poller.poll(seconds * 1000)


def read_waiting(stream: trio.abc.ReceiveStream, size: int) -> bytes | None:
    """Returns what is waiting in a pipe, or None. After an empty result, only a real read can tell more."""
    assert isinstance(stream, trio.lowlevel.FdStream)
    try:
        return os.read(stream.fileno(), size)
    except BlockingIOError:
        return None
    except OSError:
        return b""


def take_stdio() -> trio.abc.Stream:
    """Stdin and stdout as one stream. Whatever else prints from now on goes to stderr."""
    reading, writing = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    stdout = _stream_for(writing)
    widen_pipe(stdout, _STDOUT_PIPE_BYTES)
    return trio.StapledStream(stdout, _stream_for(reading))


@contextmanager
def fresh_terminal_input(descriptor: int, *, echo: bool) -> Iterator[Callable[[], Awaitable[bytes]]]:
    """Gives a way to read a line, at which Esc acts as Ctrl-C. Discards what is typed before and after."""
    before, during = termios.tcgetattr(descriptor), termios.tcgetattr(descriptor)
    during[6][termios.VEOL] = _ESCAPE  # The terminal hands over the line at Esc too.
    if not echo:
        during[3] &= ~termios.ECHO  # The local modes.
    termios.tcsetattr(descriptor, termios.TCSAFLUSH, during)
    try:
        yield partial(_read_line, descriptor)
    finally:
        with suppress(termios.error):  # The terminal may have hung up.
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, before)


async def _read_line(descriptor: int) -> bytes:
    line = await _read_edited(descriptor)
    while line.endswith(_ESCAPE):
        if not (rest := await _read_rest_of_key(descriptor)):
            signal.raise_signal(signal.SIGINT)
        line = _KEY_CODE.sub(b"", line + rest)  # A key such as an arrow is no part of the answer.
        if not line.endswith(b"\n"):
            line += await _read_edited(descriptor)
    return line


async def _read_rest_of_key(descriptor: int) -> bytes:
    """Reads what closely follows an Esc, without waiting for the end of a line."""
    by_line, by_key = termios.tcgetattr(descriptor), termios.tcgetattr(descriptor)
    by_key[3] &= ~termios.ICANON
    by_key[6][termios.VMIN] = by_key[6][termios.VTIME] = 0
    await trio.sleep(_ESCAPE_SECONDS)
    termios.tcsetattr(descriptor, termios.TCSANOW, by_key)
    try:
        return os.read(descriptor, _LINE_BYTES_MAX)
    finally:
        termios.tcsetattr(descriptor, termios.TCSANOW, by_line)


async def _read_edited(descriptor: int) -> bytes:
    if sys.platform == "darwin":
        while not select.select([descriptor], [], [], 0)[0]:  # noqa: ASYNC110 (kqueue refuses /dev/tty)
            await trio.sleep(_KEY_POLL_SECONDS)
    else:
        await trio.lowlevel.wait_readable(descriptor)
    return os.read(descriptor, _LINE_BYTES_MAX)
