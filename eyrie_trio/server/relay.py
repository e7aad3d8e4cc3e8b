"""A client's way to a daemon: finding or starting the shared one, and relaying stdio to it."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Final, NamedTuple

import trio

from eyrie_trio import host, imports
from eyrie_trio.host import FileLock
from eyrie_trio.installation import python_arguments
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.framing import FrameSplitter, decode_body, encode_frame, read_id
from eyrie_trio.protocol.limits import FRAME_BYTES_MAX, KIB
from eyrie_trio.server.greeting import SOCKET_NAME, environment_frame
from eyrie_trio.server.home import LOG_NAME, busy, lock_home, read_owner, sign, using_home
from eyrie_trio.text import is_older

_SUCCESSOR_LOCK_NAME: Final = "eyrie.successor"
_WAITING: Final = b"waiting"
_WORKING: Final = b"working"
_SUCCESSOR_PATIENCE_SECONDS: Final = 20.0
_FIRST_REQUEST_SECONDS: Final = 1.0

RETRY_SECONDS: Final = 0.02
SIDECAR_PATIENCE_SECONDS: Final = 0.5  # The sidecar that signed the lock may be stopping, or dead.
DAEMON_PATIENCE_SECONDS: Final = 40.0  # Time for one daemon to shut down and the next to start.
STARTS_MAX: Final = 3
LAST_REPLIES_SECONDS: Final = 15.0

_CHUNK_BYTES: Final = 256 * KIB

_Stream = trio.abc.HalfCloseableStream


class Greeted(NamedTuple):
    """A connection to the shared daemon."""

    stream: _Stream
    version: str | None  # A daemon that cannot hand over to a newer one does not give its version.

    def require_version(self) -> str:
        if self.version is None:
            raise EyrieError(
                "home.busy",
                "The running daemon is too old to hand over to this version. Run `eyrie stop` first.",
            )
        return self.version


async def serve_stdio(shared: bool) -> int:
    """Relays stdio to the shared daemon, or becomes a sidecar if none runs and `shared` is false."""
    stdio, home = host.take_stdio(), host.default_home()
    try:
        reached = await (connect_or_start(home) if shared else connect_or_lock(home))
        if isinstance(reached, trio.abc.Stream):
            return await _relay(stdio, reached, home)
        sign(reached, "sidecar")

        with imports.uncollected():  # A relay never pays for importing the daemon.
            from eyrie_trio.server.startup import run_sidecar

        await run_sidecar(stdio, home, reached)
    except EyrieError as error:
        await _refuse(stdio, error)
        return 1
    return 0


async def _refuse(stdio: trio.abc.Stream, error: EyrieError) -> None:
    """Says why there is no daemon: on stderr, and as the reply to the first request if one comes soon."""
    print(f"eyrie: {error.code}: {error.message}", file=sys.stderr)
    request_id = None
    with trio.move_on_after(_FIRST_REQUEST_SECONDS), suppress(EyrieError):
        if body := await first_body(stdio):
            request_id = read_id(decode_body(body))
    with trio.move_on_after(_FIRST_REQUEST_SECONDS), suppress(trio.BrokenResourceError):
        await stdio.send_all(encode_frame({"id": request_id, "error": error.to_wire()}))


async def _relay(stdio: trio.abc.Stream, daemon: _Stream, home: Path) -> int:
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
    """Copies until either stream ends, and returns that stream."""
    with suppress(trio.BrokenResourceError):
        while chunk := await source.receive_some(_CHUNK_BYTES):
            try:
                await sink.send_all(chunk)
            except trio.BrokenResourceError:
                return sink
    return source


# Reaching the shared daemon


async def connect_or_lock(home: Path) -> _Stream | FileLock:
    """Returns a connection to the home's shared daemon or, if the home has no owner, its lock."""
    reached = await _greet_or_lock(home)
    if isinstance(reached, Greeted) and await _replace_if_older(reached, home):
        reached = await _greet_or_lock(home)
    if isinstance(reached, Greeted):
        return reached.stream
    if _has_successor(home):  # The home is free only between two daemons, and clients wait for the second.
        reached.close()
        return await connect_or_start(home)
    return reached


async def connect_or_start(home: Path) -> _Stream:
    daemon = await greet_or_start(home)
    if await _replace_if_older(daemon, home):
        daemon = await greet_or_start(home)
    return daemon.stream


async def _greet_or_lock(home: Path) -> Greeted | FileLock:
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
    """Connects to the shared daemon, starting it if none runs. An older daemon is not replaced."""
    for _attempt in range(STARTS_MAX):
        reached = await _greet_or_lock(home)
        if isinstance(reached, Greeted):
            return reached
        if daemon := await _greeted(_start_daemon(home, reached)):
            return daemon
    raise EyrieError("daemon.crashed", f"The daemon ended as it started. {home / LOG_NAME} may say why.")


async def is_running(home: Path) -> bool:
    """Returns whether a shared daemon answers, and starts none. It waits for one that is ending to end."""
    if not home.is_dir():
        return False
    reached = await _greet_or_lock(home)
    if isinstance(reached, Greeted):
        await reached.stream.aclose()
        return True
    reached.close()
    return False


def _start_daemon(home: Path, lock: FileLock) -> _Stream:
    """Starts the daemon and connects to it. It inherits the lock, so no other relay starts a second."""
    with using_home(home), closing(lock):
        sign(lock, "shared")
        return _start_program("eyrie_trio.server.shared", home, lock)


def _start_program(module: str, home: Path, lock: FileLock) -> _Stream:
    argv = [sys.executable, *python_arguments(module)]
    return host.start_daemon(argv, {**os.environ, "EYRIE_HOME": str(home)}, lock, home / LOG_NAME)


async def _greeted(stream: _Stream) -> Greeted | None:
    """Reads the daemon's greeting and answers it. Returns None if the daemon hangs up first."""
    if (body := await first_body(stream)) is None:
        await stream.aclose()
        return None
    greeting = decode_body(body)
    if error := greeting.get("error"):
        raise EyrieError.from_wire(error)
    if greeting.get("wantsEnvironment"):
        with suppress(trio.BrokenResourceError):  # The stream's next user will get the same error.
            await stream.send_all(environment_frame())
    return Greeted(stream, greeting.get("version"))


async def first_body(stream: trio.abc.ReceiveStream) -> bytes | None:
    """Returns the first frame's body, or None if the stream ends first. Any bytes after it are dropped."""
    splitter = FrameSplitter(FRAME_BYTES_MAX)
    with suppress(trio.BrokenResourceError):
        async for chunk in stream:
            for body in splitter.feed(chunk):
                return body
    return None


# Replacing an older daemon. A successor process does that, since the relay may be gone long before the last
# run ends. The successor's lock keeps it the only one, and says whether it is waiting for a run.


async def _replace_if_older(daemon: Greeted, home: Path) -> bool:
    """Returns whether the caller must connect again. An older daemon that has a run open goes on serving."""
    if not is_older(daemon.require_version()):
        return False
    path = home / _SUCCESSOR_LOCK_NAME
    with suppress(OSError), trio.move_on_after(_SUCCESSOR_PATIENCE_SECONDS):
        if lock := host.try_lock(path):
            with closing(lock):
                tell_relays(lock, is_waiting=False)
                await _start_program("eyrie_trio.server.successor", home, lock).aclose()
        while not (lock := host.try_lock(path)):
            if path.read_bytes() == _WAITING:
                return False
            await trio.sleep(RETRY_SECONDS)
        lock.close()
    await daemon.stream.aclose()
    return True


def _has_successor(home: Path) -> bool:
    path = home / _SUCCESSOR_LOCK_NAME
    with suppress(OSError):
        if path.exists():
            if not (lock := host.try_lock(path)):
                return True
            lock.close()
    return False


def tell_relays(lock: FileLock, is_waiting: bool) -> None:
    lock.write(_WAITING if is_waiting else _WORKING)
