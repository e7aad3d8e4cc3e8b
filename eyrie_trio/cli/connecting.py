"""Connects a command straight to the shared daemon, which saves starting a relay in a second interpreter.

Most commands only ask the daemon, and use the client's blocking driver. They import Trio only if the daemon
has to be started or replaced, since that import takes longer than all the rest.
"""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

from eyrie_trio import host, imports
from eyrie_trio.client import Client
from eyrie_trio.client.blocking import BlockingDriver, DescriptorLink, Link
from eyrie_trio.server.greeting import connect_if_running

_Result = TypeVar("_Result")


def ask(function: Callable[[Client], Awaitable[_Result]]) -> _Result:
    """Runs a function that awaits nothing but its client, with no event loop."""
    driver = BlockingDriver(_open_link)
    with driver.client() as eyrie:
        return driver.finish(function(eyrie))


def ask_under_trio(function: Callable[[Client], Awaitable[_Result]], *, upgrades: bool = True) -> _Result:
    """Runs a function that needs Trio. Unless `upgrades` is off, an older daemon is asked to hand over."""
    import trio

    from eyrie_trio.client.on_trio import TrioDriver

    async def run() -> _Result:
        async with TrioDriver(lambda: _open_stream(upgrades)).client() as eyrie:
            return await function(eyrie)

    return trio.run(run)


@contextmanager
def _open_link() -> Iterator[Link]:
    if (descriptor := connect_if_running(host.default_home())) is None:
        with imports.uncollected():
            from eyrie_trio.client.portal import StreamLink, entered
        with entered(_open_stream(), StreamLink) as link:
            yield link
        return
    try:
        yield DescriptorLink(descriptor, descriptor)
    finally:
        os.close(descriptor)


@asynccontextmanager
async def _open_stream(upgrades: bool = True) -> AsyncIterator[Any]:
    from eyrie_trio.server.relay import connect_or_start, greet_or_start

    home = host.default_home()
    async with await connect_or_start(home) if upgrades else (await greet_or_start(home)).stream as stream:
        yield stream
