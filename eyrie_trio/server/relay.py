"""Reaching a home's shared daemon, and copying bytes to and from it. It never imports the daemon.

Nothing is sent to the daemon before its greeting, so trying again never repeats a request.
"""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Final, NamedTuple

import trio

from eyrie_trio import host
from eyrie_trio.installation import is_older, python_arguments
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.framing import FrameSplitter, decode_body
from eyrie_trio.protocol.limits import FRAME_BYTES_MAX, KIB
from eyrie_trio.server.greeting import FIRST_RELEASE, asks_for_environment, environment_frame
from eyrie_trio.server.home import LOG_NAME, SOCKET_NAME, Lock, busy, lock_home, read_owner, using_home

_LOCK_NAME: Final = "eyrie.successor"
_WAITING: Final = b"waiting"
_WORKING: Final = b"working"
_PATIENCE_SECONDS: Final = 20.0
_POLL_SECONDS: Final = 0.02

RETRY_SECONDS: Final = 0.02
SIDECAR_PATIENCE_SECONDS: Final = 0.5  # It may be on its way out, or its signature may be a dead one's.
DAEMON_PATIENCE_SECONDS: Final = 40.0  # Time for one daemon to shut down and the next to start.
STARTS_MAX: Final = 3
LAST_REPLIES_SECONDS: Final = 15.0

_CHUNK_BYTES: Final = 256 * KIB

_Stream = trio.abc.HalfCloseableStream


# What a relay does on meeting an older shared daemon: it has a successor take that daemon's place.
# The successor is a process of its own, since the relay may be gone long before the last run ends. Its lock
# keeps it the only one, and says whether it is waiting for a run.


async def make_way(home: Path) -> bool:
    """Returns whether the daemon may have been replaced. If not, it is at work and serves on for now."""
    path = home / _LOCK_NAME
    with suppress(OSError), trio.move_on_after(_PATIENCE_SECONDS):
        if lock := host.try_lock(path):
            with closing(lock):
                tell_relays(lock, is_waiting=False)
                argv = [sys.executable, *python_arguments("eyrie_trio.server.successor")]
                env = {**os.environ, "EYRIE_HOME": str(home)}
                await host.start_daemon(argv, env, lock, home / LOG_NAME).aclose()
        while not (lock := host.try_lock(path)):
            if path.read_bytes() == _WAITING:
                return False
            await trio.sleep(_POLL_SECONDS)
        lock.close()
    return True


def is_under_way(home: Path) -> bool:
    path = home / _LOCK_NAME
    with suppress(OSError):
        if path.exists():
            if not (lock := host.try_lock(path)):
                return True
            lock.close()
    return False


def tell_relays(lock: host.FileLock, is_waiting: bool) -> None:
    lock.write(_WAITING if is_waiting else _WORKING)


class Greeted(NamedTuple):
    """A connection to the shared daemon."""

    stream: _Stream
    version: str


async def connect_or_lock(home: Path) -> _Stream | Lock:
    """A connection to the home's shared daemon or, if the home has no owner, its lock."""
    reached = await _greet_or_lock(home)
    if isinstance(reached, Greeted) and await _has_given_way(reached, home):
        reached = await _greet_or_lock(home)
    if isinstance(reached, Greeted):
        return reached.stream
    if is_under_way(home):  # The home is free only between two daemons, and clients wait for the second.
        reached.close()
        return await connect_or_start(home)
    return reached


async def connect_or_start(home: Path) -> _Stream:
    daemon = await greet_or_start(home)
    if await _has_given_way(daemon, home):
        daemon = await greet_or_start(home)
    return daemon.stream


async def _has_given_way(daemon: Greeted, home: Path) -> bool:
    if is_older(daemon.version) and await make_way(home):
        await daemon.stream.aclose()
        return True
    return False


async def _greet_or_lock(home: Path) -> Greeted | Lock:
    sidecar_deadline = None
    with trio.move_on_after(DAEMON_PATIENCE_SECONDS), using_home(home):
        while not (lock := lock_home(home)):
            if (peer := host.connect_to(home / SOCKET_NAME)) and (daemon := await _greeted(peer)):
                return daemon
            if read_owner(home).role != "sidecar":
                sidecar_deadline = None
            elif sidecar_deadline is None:
                sidecar_deadline = trio.current_time() + SIDECAR_PATIENCE_SECONDS
            elif trio.current_time() > sidecar_deadline:
                raise busy(home)
            await trio.sleep(RETRY_SECONDS)
        return lock
    raise busy(home)


async def greet_or_start(home: Path) -> Greeted:
    """It takes a running daemon as it is, even an older one."""
    for _attempt in range(STARTS_MAX):
        reached = await _greet_or_lock(home)
        if not isinstance(reached, Lock):
            return reached
        if daemon := await _greeted(_start_daemon(home, reached)):
            return daemon
    raise EyrieError("daemon.crashed", f"The daemon ended as it started. {home / LOG_NAME} may say why.")


def _start_daemon(home: Path, lock: Lock) -> _Stream:
    """The daemon is handed the lock, so of many relays only one starts one. Returns a connection to it."""
    with using_home(home), closing(lock):
        lock.sign("shared")
        argv = [sys.executable, *python_arguments("eyrie_trio.server.shared")]
        return host.start_daemon(argv, {**os.environ, "EYRIE_HOME": str(home)}, lock.file, home / LOG_NAME)


async def _greeted(stream: _Stream) -> Greeted | None:
    body = await first_body(stream)
    if body is None:
        await stream.aclose()
        return None
    greeting = decode_body(body)
    if error := greeting.get("error"):
        raise EyrieError.from_wire(error)
    if asks_for_environment(greeting):
        with suppress(trio.BrokenResourceError):  # Whoever uses the stream finds that out.
            await stream.send_all(environment_frame())
    return Greeted(stream, greeting.get("version", FIRST_RELEASE))


async def first_body(stream: trio.abc.ReceiveStream) -> bytes | None:
    """The body of the first frame, unless the stream ends before it. What follows it is lost."""
    splitter = FrameSplitter(FRAME_BYTES_MAX)
    with suppress(trio.BrokenResourceError):
        async for chunk in stream:
            for body in splitter.feed(chunk):
                return body
    return None


async def relay(stdio: trio.abc.Stream, daemon: _Stream, home: Path) -> int:
    """Copies both ways until either side has left. Returns the exit code."""
    client_left = trio.Event()

    async def forward_requests(scope: trio.CancelScope) -> None:
        if await _copy(stdio, daemon) is stdio:
            client_left.set()
            with suppress(trio.BrokenResourceError):
                await daemon.send_eof()  # It still answers what it was asked, and then hangs up.
        scope.relative_deadline = LAST_REPLIES_SECONDS

    async def leave_on_request(requests: AsyncIterator[object], scope: trio.CancelScope) -> None:
        await anext(requests)
        client_left.set()
        scope.cancel()

    with host.stop_requests() as requests:
        async with daemon, trio.open_nursery() as nursery:
            nursery.start_soon(forward_requests, nursery.cancel_scope)
            nursery.start_soon(leave_on_request, requests, nursery.cancel_scope)
            if await _copy(daemon, stdio) is stdio:
                client_left.set()
            nursery.cancel_scope.cancel()
    # A daemon that stops in good order removes its socket before it hangs up.
    if client_left.is_set() or not (home / SOCKET_NAME).exists():
        return 0
    print("eyrie: The connection to the shared daemon broke. Connect again.", file=sys.stderr)
    return 1


async def _copy(source: trio.abc.Stream, sink: trio.abc.Stream) -> trio.abc.Stream:
    """Returns the one that ended."""
    with suppress(trio.BrokenResourceError):
        while chunk := await source.receive_some(_CHUNK_BYTES):
            try:
                await sink.send_all(chunk)
            except trio.BrokenResourceError:
                return sink
    return source
