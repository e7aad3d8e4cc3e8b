"""Connects a command straight to the shared daemon, which saves starting a relay in a second interpreter."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

import trio

from eyrie_trio import host
from eyrie_trio.client import Client, connect_over
from eyrie_trio.server.relay import connect_or_start


def connect_here() -> AbstractAsyncContextManager[Client]:
    return connect_over(_open_socket)


@asynccontextmanager
async def _open_socket() -> AsyncIterator[trio.abc.Stream]:
    async with await connect_or_start(host.default_home()) as stream:
        yield stream
