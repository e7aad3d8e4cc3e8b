"""Runs Trio code, such as a transport's, in a thread of its own for a caller that is not on Trio."""

import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import partial
from typing import Any, Self, TypeVar

import trio

from eyrie_trio.client.on_trio import receive_from

_Result = TypeVar("_Result")


class Portal:
    """Enters `context` at once, in a new thread or in that of the portal `within`.

    The future `opened` gets the context's value, and `closed` gets the outcome of leaving it.
    """

    def __init__(self, context: AbstractAsyncContextManager[Any], within: Self | None = None) -> None:
        self.opened: Future[Any] = Future()
        self.closed: Future[None] = Future()
        self._has_started = threading.Event()
        if within:
            within.submit(partial(self._run, context)).add_done_callback(lambda _: self._has_started.set())
        else:
            threading.Thread(target=trio.run, args=[self._run, context], name="eyrie", daemon=True).start()
        self._has_started.wait()
        if not hasattr(self, "_token"):
            raise trio.ClosedResourceError("The outer `with` block has ended.")

    async def _run(self, context: AbstractAsyncContextManager[Any]) -> None:
        self._token, self._scope = trio.lowlevel.current_trio_token(), trio.CancelScope()
        self._has_started.set()
        try:
            with self._scope:
                async with context as value, trio.open_nursery() as self._nursery:
                    self._scope = self._nursery.cancel_scope  # From now on, calls end before the context.
                    _settle(self.opened.set_result, value)
                    await trio.sleep_forever()
        except Exception as error:
            _settle((self.closed if self.opened.done() else self.opened).set_exception, error)
        finally:
            _settle(self.closed.set_result, None)

    def submit(self, act: Callable[[], Awaitable[_Result]]) -> Future[_Result]:
        """Runs `act` under Trio. Cancelling the future cancels it."""
        future: Future[_Result] = Future()
        scope = trio.CancelScope()

        async def run() -> None:
            try:
                with scope:
                    _settle(future.set_result, await act())
            except Exception as error:
                _settle(future.set_exception, error)
            finally:
                refuse()

        def refuse() -> None:
            _settle(future.set_exception, trio.ClosedResourceError("The `with` block has ended."))

        def start() -> None:
            if self._scope.cancel_called or self.closed.done():
                refuse()
            else:
                self._nursery.start_soon(run)

        if not self._soon(start):
            refuse()
        future.add_done_callback(lambda _future: future.cancelled() and self._soon(scope.cancel))
        return future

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
    with suppress(InvalidStateError):  # The future is settled already, or was cancelled.
        settle(outcome)


@contextmanager
def entered(
    context: AbstractAsyncContextManager[Any],
    wrap: Callable[[Portal, Any], _Result],
    within: Portal | None = None,
) -> Iterator[_Result]:
    """Enters `context` through a portal, and yields what `wrap` makes of its value."""
    portal = Portal(context, within)
    try:
        yield wrap(portal, portal.opened.result())
    finally:
        portal.close().result()  # A failure of the portal explains any error of the block's.


class StreamLink:
    """A blocking `Link` over a Trio stream that belongs to a portal."""

    def __init__(self, portal: Portal, stream: trio.abc.Stream) -> None:
        self._portal, self._stream = portal, stream
        self._chunks: deque[bytes | bytearray] = deque()
        self._arrived = threading.Condition()
        self.receive = self._chunks.popleft
        portal.submit(self._read)

    async def _read(self) -> None:
        chunk = None
        while chunk != b"":
            chunk = await receive_from(self._stream)
            with self._arrived:
                self._chunks.append(chunk)
                self._arrived.notify_all()

    def send(self, data: bytes) -> None:
        with suppress(trio.BrokenResourceError):
            self._portal.wait(partial(self._stream.send_all, data))

    def wait(self, seconds: float) -> bool:
        with self._arrived:
            return bool(self._arrived.wait_for(lambda: self._chunks, seconds))
