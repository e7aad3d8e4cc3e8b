"""The client under asyncio. It passes every call through a `Portal` to the Trio client."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar

from eyrie_trio.client.client import Client, Runner, relayed
from eyrie_trio.client.iterators import Follower
from eyrie_trio.client.portal import Portal, PortalFollower, outcome_of
from eyrie_trio.client.tools import Tool, called_through
from eyrie_trio.client.turn import RunResult, result_of
from eyrie_trio.protocol.methods import Api
from eyrie_trio.protocol.scalars import Fields
from eyrie_trio.protocol.shapes import DaemonInfo

_Item = TypeVar("_Item")


@asynccontextmanager
async def bridged(
    connection: AbstractAsyncContextManager[Any],
    wrap: Callable[[Portal, Any], _Item],
    within: Portal | None = None,
) -> AsyncIterator[_Item]:
    """Enters `connection` through a portal, and yields what `wrap` makes of its value."""
    portal = Portal(connection, within)
    try:
        yield wrap(portal, await asyncio.wrap_future(portal.opened))
    finally:
        await _when_done(portal.close()).wait()
        portal.closed.result()  # A failure of the portal explains any error of the block's.


class AsyncioClient(Client):
    def __init__(self, portal: Portal, client: Client) -> None:
        Api.__init__(self, self.call)
        self.run = Runner(self)
        self._portal = portal
        self._client = client

    @property
    def info(self) -> DaemonInfo:
        return self._client.info

    async def call(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        return await asyncio.wrap_future(self._portal.submit(partial(self._client.call, method, params)))

    async def _take_turn(self, params: Fields) -> RunResult:
        on_loop = partial(_on_loop, asyncio.get_running_loop())
        future, cancel = self._portal.start(partial(self._client.run, **relayed(params, on_loop, on_loop)))
        done = _when_done(future)
        try:
            await done.wait()
        finally:
            cancel()
            await done.wait()  # A cancelled call returns only once its turn is interrupted.
        return future.result()

    def _follower(self, make: Callable[[Client], Follower[_Item]]) -> Any:
        return _AsyncioFollower(self._portal, partial(make, self._client))

    async def serve_tools(self, session_id: str, tools: Sequence[Tool]) -> None:
        moved = called_through(partial(_on_loop, asyncio.get_running_loop()), tools)
        await asyncio.wrap_future(self._portal.submit(partial(self._client.serve_tools, session_id, moved)))


class _AsyncioFollower(PortalFollower[_Item]):
    _watched: Future[Any] | None = None  # A batch is watched only once, since a future keeps its callbacks.

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> _Item:
        while batch := self._awaited():
            if batch is not self._watched:
                self._watched, self._done = batch, _when_done(batch)
            await self._done.wait()
        return self._take(StopAsyncIteration)

    async def aclose(self) -> None:
        self.close()


def _when_done(future: Future[Any]) -> asyncio.Event:
    """Returns an event that is set with the future. Cancelling a wait for it does not cancel the future."""
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_future: Future[Any]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    return done


async def _on_loop(loop: asyncio.AbstractEventLoop, function: Callable[[Any], Any], argument: object) -> Any:
    """Runs the app's function on its asyncio loop, and waits under Trio. Cancelling the wait cancels it."""
    return await outcome_of(asyncio.run_coroutine_threadsafe(result_of(function, argument), loop))
