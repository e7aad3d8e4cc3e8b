"""The ways to connect a client: through the stdio of a program, or over any stream."""

import os
import shlex
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from functools import partial
from typing import Final

import trio

from eyrie_trio import host
from eyrie_trio.client.client import Client, open_client
from eyrie_trio.client.connection import OpenStream, lost
from eyrie_trio.client.portal import SyncClient, blocking
from eyrie_trio.concurrency import LastRead

_STDERR_TAIL_BYTES: Final = 2000
_LAST_READ_SECONDS: Final = 0.2


_SIDECAR_EXIT_SECONDS: Final = 20.0  # This is longer than a daemon's own deadline for stopping.
_RELAY_EXIT_SECONDS: Final = 2.0  # A relay has nothing to save, and would wait for unwanted replies.

_Path = str | os.PathLike[str]


def connect(
    *,
    home: _Path | None = None,
    shared: bool = True,
    command: Sequence[_Path] | None = None,
    env: Mapping[str, str] | None = None,
) -> AbstractAsyncContextManager[Client]:
    """Connects to the shared daemon of `home` (by default `$EYRIE_HOME`), and starts it if there is none.

    With `shared=False` the daemon is a sidecar that ends with the block. `command` is a program to run
    instead, such as `["ssh", "host", "eyrie", "serve", "--shared"]`. `env` replaces its whole environment.
    """
    return connect_over(_program(home, shared, command, env))


def connect_sync(
    *,
    home: _Path | None = None,
    shared: bool = True,
    command: Sequence[_Path] | None = None,
    env: Mapping[str, str] | None = None,
) -> AbstractContextManager[SyncClient]:
    """Connects as `connect` does, and gives a client whose methods block."""
    return blocking(open_client(_program(home, shared, command, env)), SyncClient)


@asynccontextmanager
async def connect_over(open_stream: OpenStream) -> AsyncIterator[Client]:
    """Connects over any transport. `open_stream()` is entered for each connection and gives a Trio stream."""
    connection = open_client(open_stream)
    if not trio.lowlevel.in_trio_task():
        from eyrie_trio.client.on_asyncio import AsyncioClient, bridged  # asyncio is slow to import.

        connection = bridged(connection, AsyncioClient)
    async with connection as client:
        yield client


def _program(
    home: _Path | None, shared: bool, command: Sequence[_Path] | None, env: Mapping[str, str] | None
) -> OpenStream:
    # Without -P, a `trio.py` or an `eyrie_trio/` in the current directory would be imported.
    serve = [sys.executable, "-P", "-m", "eyrie_trio", "serve", *(["--shared"] if shared else [])]
    variables = dict(os.environ if env is None else env)
    if home is not None:
        variables["EYRIE_HOME"] = os.path.abspath(os.path.expanduser(home))
    seconds = _RELAY_EXIT_SECONDS if shared and not command else _SIDECAR_EXIT_SECONDS
    argv = [os.fspath(word) for word in command or serve]
    return partial(_open_process_stream, argv, variables, needs_terminal=bool(command), exit_seconds=seconds)


@asynccontextmanager
async def _open_process_stream(
    argv: Sequence[str], env: Mapping[str, str], *, needs_terminal: bool, exit_seconds: float
) -> AsyncIterator[trio.abc.Stream]:
    """Starts a program, and yields its stdio as a stream.

    On exit it closes the program's stdin and waits. If the program failed, the error quotes its stderr.
    """
    process = await trio.lowlevel.open_process(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=env,
        # Ctrl-C is for our caller, who may have more to send.
        **({} if needs_terminal else host.away_from_terminal()),
    )
    assert process.stdio is not None
    assert process.stderr is not None
    stderr_tail = bytearray()
    last_read = LastRead(shield=True)
    async with process.stderr, trio.open_nursery() as nursery:
        nursery.start_soon(_keep_tail, process.stderr, stderr_tail, last_read)
        try:
            yield process.stdio
        finally:
            with trio.CancelScope(shield=True):
                await process.stdio.aclose()
                await _wait_or_kill(process, exit_seconds)
                await last_read.allow(_LAST_READ_SECONDS)
    if process.returncode:
        said = stderr_tail.decode(errors="replace").strip()
        ending = f"The daemon went away: `{shlex.join(argv)}` ended with status {process.returncode}."
        raise lost(f"{ending}\n{said}".strip())


async def _keep_tail(stream: trio.abc.ReceiveStream, tail: bytearray, last_read: LastRead) -> None:
    with last_read.reading():
        async for chunk in stream:
            tail += chunk
            del tail[:-_STDERR_TAIL_BYTES]


async def _wait_or_kill(process: trio.Process, seconds: float) -> None:
    with trio.move_on_after(seconds):
        await process.wait()
    process.kill()
    await process.wait()
