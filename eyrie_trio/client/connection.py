"""The state of a connection to a daemon, and the `Driver` that carries its bytes.

The client's logic does no I/O. It is written once, as coroutines that wait only through a driver. There is a
driver for Trio, one for asyncio and one that blocks. No request is ever sent twice.
"""

import itertools
import math
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from inspect import isawaitable
from pathlib import Path
from typing import Any, Final, Protocol

import msgpack

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.framing import FrameSplitter, encode_frame
from eyrie_trio.protocol.limits import CLIENT_BUFFER_BYTES_MAX, FRAME_BYTES_MAX, MIB
from eyrie_trio.protocol.shapes import DaemonInfo

Message = dict[str, Any]
Work = Callable[[], Awaitable[object]]
Cancel = Callable[[], object]

READ_BYTES: Final = MIB // 4


class Signal(Protocol):
    """Lets tasks wait until a condition holds. Whoever changes the condition calls `fire`."""

    def fire(self) -> None: ...

    async def until(self, condition: Callable[[], object]) -> None: ...


class Driver(ABC):
    """Keeps a client connected, and does its waiting."""

    Cancelled: type[BaseException]  # A cancelled task gets this.
    Closed: type[Exception]  # A caller gets this once the client's block has ended.
    signal: Callable[[], Signal]
    now: Callable[[], float]
    sleep: Callable[[float], Awaitable[None]]
    info: DaemonInfo
    is_blocking = False
    is_closed = False
    _connection: "Connection | None" = None

    async def connect(self) -> "Connection":
        """Returns the connection, and makes one if needed. If the caller is cancelled, that goes on."""
        await self.checkpoint()
        if (old := self._connection) and old.is_ending:
            await old.wait_closed()
        if self.is_closed:
            raise self.Closed("This client's `with` block has ended.")
        if self._connection is None or self._connection.is_closed:
            self._connection = Connection(self.signal)
            self._open(self._connection)
        connection = self._connection
        try:
            self.info = await connection.info.result()
        except EyrieError:
            if connection is self._connection:
                self.hang_up()
            raise
        return connection

    async def call_app(self, function: Callable[[Any], Any], argument: object) -> Any:
        """Calls a function of the app's, which may be plain or async."""
        result = function(argument)
        return await result if isawaitable(result) else result

    async def checkpoint(self) -> None:  # noqa: B027 (asyncio needs none)
        """Raises `Cancelled` if the calling task has been cancelled."""

    @abstractmethod
    def _open(self, connection: "Connection") -> None: ...

    @abstractmethod
    def hang_up(self) -> None: ...

    @abstractmethod
    def start(self, work: Work) -> Cancel:
        """Runs `work` in the background until it ends, it is cancelled or the client is closed."""

    @abstractmethod
    def soon(self, act: Callable[[], None]) -> None:
        """Has the driver call `act` soon. This is safe in any thread, and in `__del__`."""

    @abstractmethod
    def despite_cancellation(self, seconds: float) -> AbstractAsyncContextManager[object]:
        """Lets a block wait, for `seconds` at most, even if its task has been cancelled."""


def lost(cause: str) -> EyrieError:
    return EyrieError("daemon.crashed", cause)


class Reply:
    """The reply to a request that has been sent. It can be awaited again after a cancellation."""

    def __init__(self, signal: Signal) -> None:
        self._given = signal
        self._message: Message = {}

    def give(self, message: Message) -> None:
        self._message = message
        self._given.fire()

    async def result(self) -> Any:
        await self._given.until(lambda: self._message)
        if "error" in self._message:
            raise EyrieError.from_wire(self._message["error"])
        return self._message.get("result")


class Connection:
    """Matches replies to requests, and notifications to subscriptions. It never waits for a consumer."""

    def __init__(self, signal: Callable[[], Signal]) -> None:
        self.is_ending = self.is_closed = False
        self.unsent: deque[tuple[int, bytes]] = deque()
        self.changed = signal()
        self._signal = signal
        self._failure = lost("The daemon went away before it answered. The request may have taken effect.")
        self._ids = itertools.count(1)
        self._splitter: FrameSplitter | None = None
        self._on_reply: dict[int, Callable[[Message], None]] = {}
        self._unanswered_bytes: dict[int, int] = {}  # The size of each request that has been sent.
        self._feeds: dict[str, Feed] = {}
        self.info = self.request("initialize", {})

    @contextmanager
    def served(self) -> Iterator[None]:
        """A driver moves the bytes inside this block. Its end fails every open request and subscription."""
        try:
            yield
        except OSError as error:
            self._failure = lost(f"The daemon could not be reached: {error}")
        except EyrieError as error:
            if self._failure.code == "daemon.crashed":  # Any reason that the daemon gave explains more.
                self._failure = error
        finally:
            self.is_closed = True
            self.changed.fire()
            for on_reply in list(self._on_reply.values()):
                on_reply({"error": self._failure.to_wire()})
            for feed in list(self._feeds.values()):
                feed.end(self._failure)

    async def wait_closed(self) -> None:
        await self.changed.until(lambda: self.is_closed)

    def request(self, method: str, params: Mapping[str, Any]) -> Reply:
        reply = Reply(self._signal())
        self._post(method, params, reply.give)
        return reply

    def subscribe(self, method: str, params: Mapping[str, Any]) -> "Feed":
        feed = Feed(self, self._signal())

        # This runs as the reply is read, so the feed is known before its first notification.
        def on_reply(reply: Message) -> None:
            if "error" in reply:
                feed.end(EyrieError.from_wire(reply["error"]))
                return
            self._feeds[reply["result"]["subscriptionId"]] = feed
            feed.begin(reply["result"]["subscriptionId"])

        self._post(method, params, on_reply)
        return feed

    def unsubscribe(self, subscription_id: str) -> None:
        if self._feeds.pop(subscription_id, None):
            self.request("subscription.cancel", {"subscriptionId": subscription_id})

    def _post(self, method: str, params: Mapping[str, Any], on_reply: Callable[[Message], None]) -> None:
        if self.is_closed:
            on_reply({"error": self._failure.to_wire()})
            return
        request_id = next(self._ids)
        self.unsent.append(
            (request_id, _encode({"id": request_id, "method": method, "params": dict(params)}))
        )
        self._on_reply[request_id] = on_reply
        self.changed.fire()

    def take_unsent(self, room: float = math.inf) -> bytes:
        """Returns the next requests, as many as keep all the unanswered ones within `room` bytes."""
        room -= sum(self._unanswered_bytes.values())
        frames = []
        while self.unsent and (room := room - len(self.unsent[0][1])) >= 0:
            request_id, frame = self.unsent.popleft()
            self._unanswered_bytes[request_id] = len(frame)
            frames.append(frame)
        return b"".join(frames)

    def receive(self, chunk: bytes | bytearray) -> None:
        """Takes the daemon's next bytes. An empty or unreadable chunk sets `is_ending`."""
        self.is_ending |= not chunk
        # A first reply is small, so it begins with a zero. Text would read as a length of gigabytes.
        if self._splitter is None and chunk[:1].strip(b"\0"):
            text = chunk[:200].decode(errors="replace")
            return self._give_up(f"Expected the daemon's frames, not {text!r}.")
        self._splitter = self._splitter or FrameSplitter()
        for body in self._splitter.feed(chunk):
            if (message := _decode(body)) is None:
                return self._give_up("The daemon sent an unreadable frame.")
            self._deliver(message, len(body))
        return None

    def _give_up(self, problem: str) -> None:
        self._failure, self.is_ending = EyrieError("frame.malformed", problem), True

    def _deliver(self, message: Message, size: int) -> None:
        if "method" in message:
            params = message.get("params", {})
            subscription_id = params.get("subscriptionId")
            if subscription_id not in self._feeds:
                return
            if message["method"] == "subscription.ended":
                self._feeds.pop(subscription_id).end(params["reason"])
            elif message["method"] in ("events", "changes"):
                self._feeds[subscription_id].put(params, size)
        elif message.get("id") in self._on_reply:
            self._unanswered_bytes.pop(message["id"], None)
            self._on_reply.pop(message["id"])(message)
        elif "error" in message:
            self._failure = EyrieError.from_wire(message["error"])


class Feed:
    """A subscription's unread notifications. Past a limit it unsubscribes, and ends with `overflow`."""

    def __init__(self, connection: Connection, signal: Signal) -> None:
        self.connection = connection
        self.subscription_id: str | None = None
        self.ending: str | EyrieError | None = None
        self._unread: deque[tuple[Message, int]] = deque()
        self._unread_bytes = 0
        self._changed = signal

    def begin(self, subscription_id: str) -> None:
        self.subscription_id = subscription_id
        self._changed.fire()
        if self.ending:
            self.connection.unsubscribe(subscription_id)

    def put(self, notification: Message, size: int) -> None:
        self._unread.append((notification, size))
        self._unread_bytes += size
        self._changed.fire()
        if self._unread_bytes > CLIENT_BUFFER_BYTES_MAX:
            self.end("overflow")

    def end(self, reason: str | EyrieError) -> None:
        self.ending = self.ending or reason
        self._changed.fire()
        if self.subscription_id:
            self.connection.unsubscribe(self.subscription_id)

    async def wait_begun(self) -> bool:
        """Waits for the reply to the subscription, and returns whether the daemon accepted it."""
        await self._changed.until(lambda: self.subscription_id or self.ending)
        return self.subscription_id is not None

    async def receive(self) -> Message | None:
        """Returns the next notification, or None once the feed has ended and all of it has been read."""
        await self._changed.until(lambda: self._unread or self.ending)
        if not self._unread:
            return None
        notification, size = self._unread.popleft()
        self._unread_bytes -= size
        return notification


def _encode(request: Message) -> bytes:
    try:
        frame = encode_frame(request, _as_text)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise EyrieError("validation.failed", f"The parameters cannot be sent: {error}.") from None
    # The daemon would answer this by closing the connection, and fail every other request with it.
    if len(frame) > FRAME_BYTES_MAX:
        raise EyrieError("frame.tooLarge", f"The request is over the limit of {FRAME_BYTES_MAX} bytes.")
    return frame


def _as_text(value: object) -> str:
    """Encodes a path. A `Path` is local, so it is made absolute. A `PurePath` is sent as it is."""
    if isinstance(value, Path):
        return str(value.expanduser().absolute())
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"{type(value).__name__} is not a type of the protocol")


def _decode(body: bytes) -> Message | None:
    try:
        message = msgpack.unpackb(body, unicode_errors="replace")  # A damaged stored row must not stop us.
    except (ValueError, msgpack.UnpackException):
        return None
    return message if isinstance(message, dict) else None
