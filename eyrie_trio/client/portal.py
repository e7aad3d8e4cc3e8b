"""The client for callers that are not on Trio.

A `Portal` runs the Trio client in a thread of its own, and `SyncClient` waits for each call to it.
"""

import inspect
import queue
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import cache, partial, wraps
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import trio

from eyrie_trio.client.client import relayed
from eyrie_trio.client.iterators import Follower, ListItems
from eyrie_trio.client.tools import Tool, called_through
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.shapes import Listing

if TYPE_CHECKING:
    from eyrie_trio.client.signatures import SyncApi
else:
    SyncApi = object

_Result = TypeVar("_Result")


class Portal:
    """Enters `connection` at once, in a new thread or in that of the portal `within`.

    The futures `opened` and `closed` report each outcome.
    """

    def __init__(self, connection: AbstractAsyncContextManager[Any], within: Self | None = None) -> None:
        self.opened: Future[Any] = Future()
        self.closed: Future[None] = Future()
        self._has_started = threading.Event()
        if within:
            within.submit(partial(self._run, connection)).add_done_callback(lambda _: self._has_started.set())
        else:
            threading.Thread(target=trio.run, args=[self._run, connection], name="eyrie", daemon=True).start()
        self._has_started.wait()
        if not hasattr(self, "_token"):
            raise trio.ClosedResourceError("The outer `with` block has ended.")

    async def _run(self, connection: AbstractAsyncContextManager[Any]) -> None:
        self._token, self._scope = trio.lowlevel.current_trio_token(), trio.CancelScope()
        self._has_started.set()
        try:
            with self._scope:
                async with connection as client, trio.open_nursery() as self._nursery:
                    self._scope = self._nursery.cancel_scope  # From now on, calls end before the connection.
                    _settle(self.opened.set_result, client)
                    await trio.sleep_forever()
        except Exception as error:
            _settle((self.closed if self.opened.done() else self.opened).set_exception, error)
        finally:
            _settle(self.closed.set_result, None)

    def submit(self, act: Callable[[], Awaitable[_Result]]) -> Future[_Result]:
        """Runs `act` under Trio. Cancelling the future cancels it."""
        future, cancel = self.start(act)
        future.add_done_callback(lambda _future: future.cancelled() and cancel())
        return future

    def start(self, act: Callable[[], Awaitable[_Result]]) -> tuple[Future[_Result], Callable[[], object]]:
        """Runs `act` under Trio. The function that is returned cancels it, and the future awaits its end."""
        future: Future[_Result] = Future()
        scope = trio.CancelScope()

        async def run() -> None:
            try:
                with scope:
                    _settle(future.set_result, await act())
            except trio.Cancelled:
                raise
            except BaseException as error:  # An app's callback may raise any, as `pytest.fail` does.
                _settle(future.set_exception, error)
            finally:
                refuse()

        def refuse() -> None:
            _settle(future.set_exception, trio.ClosedResourceError("This client's `with` block has ended."))

        def start() -> None:
            if self._scope.cancel_called or self.closed.done():
                refuse()
            else:
                self._nursery.start_soon(run)

        if not self._soon(start):
            refuse()
        return future, partial(self._soon, scope.cancel)

    def wait(self, act: Callable[[], Awaitable[_Result]]) -> _Result:
        future = self.submit(act)
        try:
            return future.result()
        finally:
            future.cancel()  # This stops the call if Ctrl-C ended the wait.

    def close(self) -> Future[None]:
        self._soon(lambda: self._scope.cancel())
        return self.closed

    def _soon(self, act: Callable[[], None]) -> bool:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(act)
            return True
        return False


def _settle(settle: Callable[[Any], None], outcome: object) -> None:
    with suppress(InvalidStateError):  # It is settled already, or was cancelled.
        settle(outcome)


class PortalFollower(Generic[_Result]):
    """A follower in the portal's thread. If a wait is cancelled, the next one gets its items."""

    def __init__(self, portal: Portal, make: Callable[[], Follower[_Result]]) -> None:
        self._portal = portal
        self._get_follower = cache(make)  # The follower must be made in the portal's thread.
        self._ready: deque[_Result] = deque()
        self._batch: Future[list[_Result]] | None = None
        self._has_ended = False

    def _awaited(self) -> Future[list[_Result]] | None:
        """Returns a future to wait for, or None once `_take` can be called.

        Call it again after the wait, since another task may have taken all that came.
        """
        if self._batch and self._batch.done():
            batch, self._batch = self._batch, None
            self._ready += batch.result()
            self._has_ended = not self._ready
        if not (self._ready or self._batch or self._has_ended):
            get_follower = self._get_follower  # A reference to `self` would keep `__del__` from running.
            self._batch = self._portal.submit(lambda: get_follower().next_batch())
        return self._batch

    def _take(self, at_the_end: type[Exception]) -> _Result:
        if not self._ready:
            raise at_the_end
        return self._ready.popleft()

    def close(self) -> None:
        """Drops the follower, which unsubscribes when its last reference goes."""
        batch, self._batch, self._has_ended = self._batch, None, True
        self._ready.clear()
        self._get_follower.cache_clear()
        if batch:
            batch.cancel()

    __del__ = close


class _Blocking:
    """Mirrors a namespace of async methods as blocking ones."""

    def __init__(self, portal: Portal, target: Any) -> None:
        self._portal = portal
        self._target = target

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._target) if not name.startswith("_")]

    def _mirror(self, name: str) -> Any:
        member = getattr(self._target, name)
        if isinstance(member, Namespace):
            return (_BlockingRunner if callable(member) else _Blocking)(self._portal, member)
        if not callable(member):
            return member

        @wraps(member)
        def call(*args: Any, **params: Any) -> Any:
            if inspect.iscoroutinefunction(member):
                return self._portal.wait(partial(member, *args, **params))
            return BlockingFollower(self._portal, partial(member, *args, **params))

        return call

    if not TYPE_CHECKING:  # A type checker would then accept any name.
        __getattr__ = _mirror


class _BlockingRunner(_Blocking):
    def __call__(self, text: str | None = None, **params: Any) -> Any:
        """Takes a turn. Its callbacks run one at a time in the caller's thread, where Ctrl-C arrives."""
        calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()

        async def in_caller(function: Callable[[Any], Any], argument: object) -> Any:
            answer: Future[Any] = Future()
            calls.put((answer, partial(_call_to_its_end, function, argument)))
            return await outcome_of(answer)

        act = partial(self._target, text, **relayed(params, in_caller, _in_thread))
        future, cancel = self._portal.start(act)
        try:
            future.add_done_callback(lambda _future: calls.put(None))
            for answer, callback in iter(calls.get, None):
                if not answer.cancelled():
                    _settle(answer.set_result, callback())
        finally:
            cancel()
            _until_done(future)
        return future.result()


class SyncClient(_Blocking, SyncApi):
    """A `Client` whose methods return their results, and whose followers are plain iterators."""

    def each(
        self, method: Callable[..., Listing[_Result]], /, *args: Any, **params: Any
    ) -> Iterator[_Result]:
        """Iterates over every item of a list, as in `for task in eyrie.each(eyrie.task.list)`."""
        return ListItems(method, *args, **params)

    def serve_tools(self, session_id: str, tools: Sequence[Tool]) -> None:
        """Serves tools as `Client` does. Each call runs in a thread of its own, and may use this client."""
        self._mirror("serve_tools")(session_id, called_through(_in_thread, tools))


class BlockingFollower(PortalFollower[_Result]):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> _Result:
        while batch := self._awaited():
            _until_done(batch)
        return self._take(StopIteration)


@contextmanager
def blocking(
    connection: AbstractAsyncContextManager[Any],
    wrap: Callable[[Portal, Any], _Result],
    within: Portal | None = None,
) -> Iterator[_Result]:
    """Enters `connection` through a portal, and yields what `wrap` makes of its value."""
    portal = Portal(connection, within)
    try:
        yield wrap(portal, portal.opened.result())
    finally:
        portal.close().result()  # A failure of the portal explains any error of the block's.


def _until_done(future: Future[Any]) -> None:
    with suppress(Exception):  # The caller gets the error when it takes the result.
        future.result()


async def outcome_of(future: Future[_Result]) -> _Result:
    """Waits under Trio for work in another thread. Cancelling the wait cancels the future."""
    token, done = trio.lowlevel.current_trio_token(), trio.Event()

    def wake(_future: Future[_Result]) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    future.add_done_callback(wake)
    try:
        await done.wait()
        return future.result()
    finally:
        future.cancel()


def _call_to_its_end(function: Callable[[Any], Any], argument: object) -> Any:
    result = function(argument)
    if inspect.iscoroutine(result):
        import asyncio  # It is slow to import.

        return asyncio.run(result)
    return result


async def _in_thread(function: Callable[[Any], Any], argument: object) -> Any:
    return await trio.to_thread.run_sync(_call_to_its_end, function, argument, abandon_on_cancel=True)
