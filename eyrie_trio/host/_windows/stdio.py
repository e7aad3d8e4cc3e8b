"""This process's stdio, its pipes and its terminal."""

import sys

assert sys.platform == "win32"

import msvcrt
import os
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Final

import trio

from eyrie_trio.host.common import ThreadedStream

_KEY_POLL_SECONDS: Final = 0.02
_SPECIAL_KEY: Final = "\0\xe0"
_END_OF_INPUT: Final = "\x04\x1a"  # Ctrl-D and Ctrl-Z.


def widen_pipe(stream: trio.abc.AsyncResource, size: int) -> None:
    """Does nothing, since a pipe's size is fixed when it is made."""


def pipe_waiter(stream: trio.abc.ReceiveStream) -> Callable[[float], object] | None:
    """Returns None, since only Trio's own thread can wait for one of its pipes."""
    return None


def read_waiting(stream: trio.abc.ReceiveStream, size: int) -> bytes | None:
    """Trio's pipes have no read that returns at once, so only a real read can tell."""
    return b""


def take_stdio() -> trio.abc.Stream:
    """Stdin and stdout as one stream. Whatever else prints from now on goes to stderr.

    They are not open for overlapped use, so threads wait on them.
    """
    reading, writing = os.dup(0), os.dup(1)
    os.dup2(2, 1)
    with open(os.devnull) as nothing:  # A library that looks at stdin as it loads would wait for our read.
        os.dup2(nothing.fileno(), 0)
    for descriptor in (reading, writing):
        msvcrt.setmode(descriptor, os.O_BINARY)
    return trio.StapledStream(ThreadedStream(writing), ThreadedStream(reading))


@contextmanager
def fresh_terminal_input(descriptor: int, *, echo: bool) -> Iterator[Callable[[], Awaitable[bytes]]]:
    """Gives a way to read a line, at which Esc acts as Ctrl-C. Discards what is typed before and after."""
    _discard_keys()
    try:
        yield partial(_read_line, echo)
    finally:
        _discard_keys()


def _discard_keys() -> None:
    while msvcrt.kbhit():
        msvcrt.getwch()


async def _read_line(echo: bool) -> bytes:
    """Reads key by key, since the console's own reading of a line cannot be cancelled."""
    line = ""
    while not line.endswith("\n"):
        while not msvcrt.kbhit():  # noqa: ASYNC110 (the console's handle also wakes for what is no key)
            await trio.sleep(_KEY_POLL_SECONDS)
        key, shown = msvcrt.getwch(), ""
        if key in _END_OF_INPUT:
            break
        if key in _SPECIAL_KEY and msvcrt.kbhit():
            msvcrt.getwch()
        elif key == "\x1b":
            signal.raise_signal(signal.SIGINT)
        elif key == "\b":
            line, shown = line[:-1], "\b \b" if line else ""
        elif key == "\r":
            line, shown = line + "\n", "\r\n"
        else:
            line, shown = line + key, key
        for character in shown if echo else "":
            msvcrt.putwch(character)
    return line.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
