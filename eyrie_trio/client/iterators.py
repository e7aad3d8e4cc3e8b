"""The client's iterators: over a list's items, a log's pages, and subscriptions.

The public ones are classes and not generators, so that a timeout around one step loses no item and does not
end the iteration.
"""

from abc import abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Iterator
from functools import partial
from typing import Any, Final, TypeVar

from eyrie_trio.client.connection import Connection, Driver, Feed, Message
from eyrie_trio.protocol.errors import EyrieError, not_found
from eyrie_trio.protocol.limits import LIST_ITEMS_MAX
from eyrie_trio.protocol.methods import Api
from eyrie_trio.protocol.shapes import Change, Event, Listing, Page, Run, View
from eyrie_trio.text import is_older

_Item = TypeVar("_Item")

# The wait before each new attempt to reach the daemon. If the last attempt fails too, its error is raised.
RETRY_SECONDS: Final = (0.0, 0.1, 0.2, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0)
# These errors pass once the daemon, the way to it, or its disk is back.
_OUTAGES: Final = ("daemon.crashed", "frame.malformed", "home.busy", "storage.failed")


async def persist(
    driver: Driver, act: Callable[[], Awaitable[_Item]], waits: Iterable[float] = RETRY_SECONDS
) -> _Item | None:
    """Tries `act` again after each of the `waits` while an outage lasts, since an agent is waiting for it.

    Returns None on a conflict, which means that another client came first or that the run has ended.
    """
    waits = iter(waits)
    while True:
        try:
            return await act()
        except EyrieError as error:
            if error.code == "resource.conflict":
                return None
            if error.code not in _OUTAGES or (seconds := next(waits, None)) is None:
                raise
        await driver.sleep(seconds)


class ListItems(AsyncIterator[_Item], Iterator[_Item]):
    """The items of a list, fetched a page at a time. With a blocking `method` it is a plain iterator."""

    def __init__(self, method: Callable[..., Any], /, *args: Any, **params: Any) -> None:
        self._cursor: str | None = params.pop("cursor", None)
        self._fetch = partial(method, *args, **{"limit": LIST_ITEMS_MAX, **params})
        self._ready: deque[_Item] = deque()
        self._has_more = True

    async def __anext__(self) -> _Item:
        while self._has_more and not self._ready:
            self._accept(await self._fetch(cursor=self._cursor))
        if not self._ready:
            raise StopAsyncIteration
        return self._ready.popleft()

    def __next__(self) -> _Item:
        while self._has_more and not self._ready:
            self._accept(self._fetch(cursor=self._cursor))
        if not self._ready:
            raise StopIteration
        return self._ready.popleft()

    def _accept(self, page: Listing[_Item]) -> None:
        self._ready += page["items"]
        self._cursor = page.get("nextCursor")
        self._has_more = self._cursor is not None


async def event_pages(
    api: Api, session_id: str, *, after_seq: int = 0, view: View = "settled"
) -> AsyncGenerator[Page, None]:
    """Yields the pages of a session's log, up to its present end. There is always at least one."""
    while True:
        page = await api.events.list(session_id, after_seq=after_seq, view=view)
        yield page
        if (after_seq := page["throughSeq"]) >= page["lastSeq"]:
            return


class Follower(AsyncIterator[_Item]):
    """A subscription that outlives its connection.

    It subscribes at its first step, and unsubscribes when it ends, is closed or is dropped.
    """

    def __init__(self, driver: Driver, *, until_shutdown: bool = False) -> None:
        self._driver = driver
        self._until_shutdown = until_shutdown
        self._feed: Feed | None = None
        self._ready: deque[_Item] = deque()
        self._failures = 0
        self._retry_at: float | None = None  # Kept here, so that a timeout does not shorten the wait.
        self._finished = False

    async def __anext__(self) -> _Item:
        await self._driver.checkpoint()
        while not self._ready:
            if self._finished:
                raise StopAsyncIteration
            if self._retry_at is not None:
                await self._driver.sleep(max(0, self._retry_at - self._driver.now()))
                self._retry_at = None
                continue
            try:
                await self._advance()
            except EyrieError as error:
                self._drop_feed()
                if error.code != "daemon.crashed" or self._failures == len(RETRY_SECONDS):
                    self._failures = 0
                    raise
                self._retry_at = self._driver.now() + RETRY_SECONDS[self._failures]
                self._failures += 1
        return self._ready.popleft()

    async def next_batch(self) -> list[_Item]:
        """Waits for an item, and returns all that have arrived. The list is empty at the end."""
        async for first in self:
            batch, self._ready = [first, *self._ready], deque()
            return batch
        return []

    async def aclose(self) -> None:
        self._ready.clear()
        self._finish()

    def __del__(self) -> None:
        if self._feed:
            self._driver.soon(partial(self._feed.end, "cancelled"))

    @abstractmethod
    async def _subscribe(self, connection: Connection) -> Feed: ...

    @abstractmethod
    def _accept(self, notification: Message) -> None: ...

    async def _advance(self) -> None:
        feed = self._feed
        if feed is None:
            self._feed = await self._subscribe(await self._driver.connect())
        elif (notification := await feed.receive()) is not None:
            self._failures = 0
            self._accept(notification)
        elif isinstance(feed.ending, EyrieError):
            raise feed.ending
        elif feed.ending == "failed":
            raise EyrieError(
                "internal", "The daemon could not go on with the subscription. Its log says why."
            )
        elif (
            feed.ending == "shutdown"
            and self._until_shutdown
            and not await self._was_replaced(feed.connection)
        ):
            self._finish()
        else:
            if feed.ending == "shutdown":
                await feed.connection.wait_closed()
            self._drop_feed()  # If the reason is `deleted`, subscribing again raises the right error.

    async def _was_replaced(self, connection: Connection) -> bool:
        """Whether the daemon stopped to hand over to a newer version, and not because it was told to."""
        version: str = (await connection.info.result())["version"]
        if not is_older(version):
            return False
        await connection.wait_closed()
        await self._driver.connect()
        return self._driver.info["version"] != version

    def _drop_feed(self) -> None:
        if self._feed:
            self._feed.end("cancelled")
        self._feed = None

    def _finish(self) -> None:
        self._finished = True
        self._drop_feed()


class EventFollower(Follower[Event]):
    def __init__(self, driver: Driver, params: dict[str, Any], *, until_shutdown: bool = False) -> None:
        super().__init__(driver, until_shutdown=until_shutdown)
        self._params = params  # The parameters of the next `events.subscribe`.
        self._is_at_end = False

    @property
    def is_caught_up(self) -> bool:
        """Whether the consumer has had every event that the log held when the daemon sent its last page."""
        return self._is_at_end and not self._ready

    async def _subscribe(self, connection: Connection) -> Feed:
        return connection.subscribe("events.subscribe", self._params)

    def _accept(self, notification: Message) -> None:
        cursor, start = self._params["afterSeq"], notification["afterSeq"]
        if start != cursor:
            raise EyrieError("cursor.invalid", f"The daemon sent a page after {start}, not after {cursor}.")
        self._params["afterSeq"] = notification["throughSeq"]
        self._is_at_end = notification["throughSeq"] == notification["lastSeq"]
        if self._is_at_end:
            self._params["view"] = "full"  # Live events come in full, so a replay after them must too.
        self._take(notification["events"])

    def _take(self, events: list[Event]) -> None:
        self._ready.extend(events)


class RunFollower(EventFollower):
    def __init__(self, driver: Driver, run: Run | str, window_ms: int | None) -> None:
        super().__init__(driver, {"view": "full", "windowMs": window_ms})
        self._run_id = run if isinstance(run, str) else run["id"]
        self._run: Run | None = None if isinstance(run, str) else run

    async def _subscribe(self, connection: Connection) -> Feed:
        run = self._run = self._run or await connection.request("run.get", {"runId": self._run_id}).result()
        self._params = {"sessionId": run["sessionId"], "afterSeq": run["afterSeq"], **self._params}
        return await super()._subscribe(connection)

    def _take(self, events: list[Event]) -> None:
        self._ready.extend(event for event in events if event.get("runId") == self._run_id)
        if self._ready and self._ready[-1]["type"] == "run.completed":
            self._finish()
        elif events and not self._ready:  # A run's events are consecutive, so this is another run's place.
            self._finish()
            raise not_found("run", self._run_id)


class ChangeFollower(Follower[Change | None]):
    def __init__(self, driver: Driver, project_id: str | None, until_shutdown: bool) -> None:
        super().__init__(driver, until_shutdown=until_shutdown)
        self._project_id = project_id
        self._announced = False

    async def _subscribe(self, connection: Connection) -> Feed:
        self._announced = False
        return connection.subscribe("changes.subscribe", {"projectId": self._project_id})

    async def _advance(self) -> None:
        if self._feed and not self._announced and await self._feed.wait_begun():
            self._announced = True
            self._failures = 0
            self._ready.append(None)
        else:
            await super()._advance()

    def _accept(self, notification: Message) -> None:
        self._ready.extend(notification["changes"])
