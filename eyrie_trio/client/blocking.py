"""The client for plain scripts. Every call crosses to the Trio client, which has the rules."""

import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import partial, wraps
from typing import Any, Self, TypeVar

import trio

from eyrie_trio.client.client import Client
from eyrie_trio.client.portal import Portal, PortalFollower
from eyrie_trio.client.tools import Tool, called_through
from eyrie_trio.protocol.methods.table import Namespace

_Item = TypeVar("_Item")


class _Blocking:
    """Has its target's names, and waits for what they would have awaited."""

    def __init__(self, portal: Portal, target: Namespace) -> None:
        self._portal = portal
        self._target = target

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._target) if not name.startswith("_")]

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._target, name)
        if isinstance(member, Namespace):
            return _Blocking(self._portal, member)
        if not callable(member):
            return member

        @wraps(member)
        def call(*args: Any, **params: Any) -> Any:
            if inspect.iscoroutinefunction(member):
                return self._wait(partial(member, *args, **params))
            return _BlockingFollower(self._portal, partial(member, *args, **params))

        return call

    def _wait(self, act: Callable[[], Awaitable[Any]]) -> Any:
        future = self._portal.submit(act)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C.


class SyncClient(_Blocking):
    """A `Client` whose methods return their results, and whose followers are plain iterators."""

    def serve_tools(self, session_id: str, tools: Sequence[Tool]) -> None:
        """Each call runs in a thread of its own, and may use this client."""
        self.__getattr__("serve_tools")(session_id, called_through(_in_thread, tools))


class _BlockingFollower(PortalFollower[_Item]):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Item:
        while batch := self._awaited():
            _until_done(batch)
        return self._take(StopIteration)


@contextmanager
def blocking(connection: AbstractAsyncContextManager[Client]) -> Iterator[SyncClient]:
    portal = Portal(connection)
    try:
        yield SyncClient(portal, portal.opened.result())
    finally:
        _until_done(portal.close())
    portal.closed.result()


def _until_done(future: Future[Any]) -> None:
    with suppress(Exception):  # Whoever takes its result is told.
        future.result()


async def _in_thread(tool: Tool, arguments: dict[str, Any]) -> Any:
    def call() -> Any:
        result = tool.function(arguments)
        if inspect.iscoroutine(result):
            import asyncio  # It is slow to import.

            return asyncio.run(result)
        return result

    return await trio.to_thread.run_sync(call, abandon_on_cancel=True)
