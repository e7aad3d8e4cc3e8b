"""The ways to get a client."""

import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager
from functools import partial
from typing import Final

import trio

from eyrie_trio.client.blocking import SyncClient, blocking
from eyrie_trio.client.client import Client, open_client
from eyrie_trio.client.connection import OpenStream
from eyrie_trio.client.process import open_process_stream

_SIDECAR_EXIT_SECONDS: Final = 20.0  # Longer than its own deadline for draining.
_RELAY_EXIT_SECONDS: Final = 2.0  # It has nothing to drain, and would wait for replies that nobody wants.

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
    """`connect`, for a plain script."""
    return blocking(open_client(_program(home, shared, command, env)))


@asynccontextmanager
async def connect_over(open_stream: OpenStream) -> AsyncIterator[Client]:
    """Connects over any transport. `open_stream()` is entered for each connection and gives a Trio stream."""
    connection = open_client(open_stream)
    if not trio.lowlevel.in_trio_task():
        from eyrie_trio.client.on_asyncio import (
            bridged,  # Nothing else needs asyncio, which is slow to import.
        )

        connection = bridged(connection)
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
    return partial(open_process_stream, argv, variables, needs_terminal=bool(command), exit_seconds=seconds)
