"""The client's blocking driver, and `SyncClient`, whose methods return their results.

This driver blocks where the others suspend, so each of the client's coroutines ends in its first step. A
thread runs the client's code only while it holds the driver's lock, which it releases whenever it waits.
"""

import inspect
import math
import os
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Final, NamedTuple, Protocol, TypeVar

from eyrie_trio import host
from eyrie_trio.client.client import Client
from eyrie_trio.client.connection import READ_BYTES, Cancel, Connection, Driver, Work
from eyrie_trio.client.iterators import Follower, ListItems
from eyrie_trio.protocol.limits import FRAME_BYTES_MAX
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.shapes import Listing

if TYPE_CHECKING:
    from eyrie_trio.client.signatures import SyncApi
else:
    SyncApi = object

_Result = TypeVar("_Result")

_WAIT_SECONDS_MAX: Final = 1.0  # Nothing but data wakes the thread that reads, so it looks around this often.
# This tells whether the current task must end. For an app's own call it never must.
_must_end: ContextVar[Callable[[], bool]] = ContextVar("_must_end")


class Link(Protocol):
    """A blocking stream. `receive` is called only once `wait` has returned True."""

    def send(self, data: bytes) -> None: ...

    def wait(self, seconds: float) -> bool: ...

    def receive(self) -> bytes | bytearray: ...


class DescriptorLink(NamedTuple):
    reading: int
    writing: int

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        with suppress(OSError):  # The reading goes on, since the daemon may have said why it left.
            while rest:
                rest = rest[os.write(self.writing, rest) :]

    def wait(self, seconds: float) -> bool:
        return host.wait_readable(self.reading, seconds)

    def receive(self) -> bytes:
        with suppress(ConnectionError):
            return os.read(self.reading, READ_BYTES)
        return b""


class BlockingDriver(Driver):
    """Whichever thread is waiting reads the link. Only `start` makes a thread, which only tools need."""

    class Cancelled(BaseException):
        pass

    Closed = RuntimeError
    now = staticmethod(time.monotonic)
    is_blocking = True

    def __init__(self, open_link: Callable[[], AbstractContextManager[Link]]) -> None:
        self.signal = lambda: self
        self.sleep = lambda seconds: self.until(bool, self.now() + seconds)
        self._open_link = open_link
        self._link: Link | None = None
        self._opened = ExitStack()
        self._lock = threading.Condition()
        self.fire = self._lock.notify_all
        self._reader: int | None = None
        self._due: list[Callable[[], None]] = []

    @contextmanager
    def client(self) -> Iterator[Client]:
        try:
            self.finish(self.connect())
            yield Client(self)
        finally:
            with self._lock:
                self.is_closed = True
                self.hang_up()

    def finish(self, work: Awaitable[_Result], must_end: Callable[[], bool] = bool) -> _Result:
        """Runs a coroutine that waits only through this driver, and returns its result."""
        with self._lock:
            token = _must_end.set(must_end)
            try:
                work.__await__().send(None)
            except StopIteration as ending:
                result: _Result = ending.value
                return result
            finally:
                _must_end.reset(token)
                self._exchange(reads=False)
        raise RuntimeError("The coroutine needs an event loop.")

    async def connect(self) -> Connection:
        while self._exchange():  # The daemon may have left while nobody was reading.
            pass
        return await super().connect()

    def _open(self, connection: Connection) -> None:
        with ExitStack() as opening:
            opening.enter_context(connection.served())
            self._link = opening.enter_context(self._open_link())
            self._opened = opening.pop_all()

    def hang_up(self) -> None:
        self._link = None
        self._opened.close()

    def _exchange(self, *, reads: bool = True) -> bool:
        """Sends what is unsent, and reads what has come unless another thread will. Returns if any had."""
        while self._due:
            self._due.pop()()
        if not (self._link and self._connection):
            return False
        try:
            # Nobody reads while we send, and a daemon with unread replies takes in only this much more.
            if frames := self._connection.take_unsent(FRAME_BYTES_MAX):
                self._link.send(frames)
            if not (reads and self._may_read() and self._link.wait(0)):
                return False
            self._connection.receive(self._link.receive())
        except BaseException:  # Ctrl-C may have cut a frame in two.
            self.hang_up()
            raise
        if self._connection.is_ending:
            self.hang_up()
        return True

    def _may_read(self) -> bool:
        return self._reader in (None, threading.get_ident())  # A signal handler may use the client.

    async def until(self, condition: Callable[[], object], deadline: float = math.inf) -> None:
        while not condition() and (seconds := min(deadline - self.now(), _WAIT_SECONDS_MAX)) > 0:
            await self.checkpoint()
            if self._exchange():
                continue
            if not ((link := self._link) and self._may_read()):
                self._lock.wait(seconds)
                continue
            try:
                self._reader = threading.get_ident()
                with self._unlocked():
                    link.wait(seconds)
            finally:
                self._reader = None
                self.fire()  # Another thread may have to take over the reading.

    @contextmanager
    def _unlocked(self) -> Iterator[None]:
        try:
            self._lock.release()
            yield
        finally:
            self._lock.acquire()

    async def checkpoint(self) -> None:
        if _must_end.get(bool)():
            raise self.Cancelled

    async def call_app(self, function: Callable[[Any], Any], argument: object) -> Any:
        with self._unlocked():
            if not inspect.iscoroutine(result := function(argument)):
                return result
            import asyncio  # It is slow to import.

            return asyncio.run(result)

    def start(self, work: Work) -> Cancel:
        cancelled = threading.Event()

        def run() -> None:
            with suppress(self.Cancelled):
                self.finish(work(), lambda: cancelled.is_set() or self.is_closed)

        threading.Thread(target=run, name="eyrie", daemon=True).start()
        return cancelled.set

    def soon(self, act: Callable[[], None]) -> None:
        self._due.append(act)

    @asynccontextmanager
    async def despite_cancellation(self, seconds: float) -> AsyncIterator[None]:
        deadline = self.now() + seconds
        _must_end.set(lambda: self.now() > deadline)  # It holds until `finish` returns, which comes next.
        with suppress(self.Cancelled):
            yield


class _Blocking:
    """Mirrors a namespace of async methods as blocking ones."""

    def __init__(self, driver: BlockingDriver, target: Any) -> None:
        self._driver = driver
        self._target = target

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._target) if not name.startswith("_")]

    def _mirror(self, name: str) -> Any:
        member = getattr(self._target, name)
        if isinstance(member, Namespace):
            return _Blocking(self._driver, member)
        return wraps(member)(partial(self._call, member)) if callable(member) else member

    def _call(self, method: Callable[..., Any], /, *args: Any, **params: Any) -> Any:
        work = method(*args, **params)
        if isinstance(work, Follower):
            return BlockingFollower(self._driver, work)
        return self._driver.finish(work)

    if not TYPE_CHECKING:  # A type checker would then accept any name.
        __getattr__ = _mirror

        def __call__(self, *args, **params):
            return self._call(self._target, *args, **params)


class SyncClient(_Blocking, SyncApi):
    """A `Client` whose methods return their results, and whose followers are plain iterators.

    The callbacks of `run` are called in the caller's thread, and each call of a tool in a thread of its own.
    """

    def each(
        self, method: Callable[..., Listing[_Result]], /, *args: Any, **params: Any
    ) -> Iterator[_Result]:
        """Iterates over every item of a list, as in `for task in eyrie.each(eyrie.task.list)`."""
        return ListItems(method, *args, **params)


class BlockingFollower(Iterator[_Result]):
    def __init__(self, driver: BlockingDriver, follower: Follower[_Result]) -> None:
        self._finish, self._follower = driver.finish, follower

    def __next__(self) -> _Result:
        try:
            return self._finish(anext(self._follower))
        except StopAsyncIteration:
            raise StopIteration from None

    def close(self) -> None:
        self._finish(self._follower.aclose())


@contextmanager
def open_sync_client(open_link: Callable[[], AbstractContextManager[Link]]) -> Iterator[SyncClient]:
    driver = BlockingDriver(open_link)
    with driver.client() as client:
        yield SyncClient(driver, client)
