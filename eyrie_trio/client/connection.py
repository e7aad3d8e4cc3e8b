"""One stream to a daemon. It matches replies to requests, and notifications to subscriptions.

The task that reads the stream never waits for a consumer, and no request is ever sent twice.
"""

import itertools
import os
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import Any, Final

import msgpack
import trio

from eyrie_trio import __version__
from eyrie_trio.concurrency import Outbox, Pulse, Reply
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.framing import FrameSplitter, encode_frame
from eyrie_trio.protocol.limits import CLIENT_BUFFER_BYTES_MAX, FRAME_BYTES_MAX, MIB

OpenStream = Callable[[], AbstractAsyncContextManager[trio.abc.Stream]]
Message = dict[str, Any]

_READ_BYTES: Final = MIB // 4


def lost(cause: str) -> EyrieError:
    return EyrieError("daemon.crashed", cause)


class Connection:
    def __init__(self) -> None:
        self.closed = trio.Event()
        self.version = __version__  # `initialize` replaces this with the daemon's version.
        self._failure = lost("The daemon went away before it answered. The request may have taken effect.")
        self._scope = trio.CancelScope(shield=True)  # A cancelled caller may still have a turn to interrupt.
        self._ids = itertools.count(1)
        self._outbox = Outbox()
        self._on_reply: dict[int, Callable[[Message], None]] = {}
        self._feeds: dict[str, Feed] = {}

    async def run(self, open_stream: OpenStream) -> None:
        """Serves the stream until it ends, and then fails every request and subscription that is open."""
        try:
            with self._scope:
                async with open_stream() as stream, trio.open_nursery() as nursery:
                    # After a broken pipe the reading goes on, since the daemon may have said why it left.
                    nursery.start_soon(self._outbox.write_to, stream)
                    await self._read(stream)
                    nursery.cancel_scope.cancel()
        except OSError as error:
            self._failure = lost(f"The daemon could not be reached: {error}")
        except EyrieError as error:
            if self._failure.code == "daemon.crashed":  # What the daemon said of itself explains more.
                self._failure = error
        finally:
            self.closed.set()
            for on_reply in list(self._on_reply.values()):
                on_reply({"error": self._failure.to_wire()})
            for feed in list(self._feeds.values()):
                feed.end(self._failure)

    def close(self) -> None:
        self._scope.cancel()

    async def call(self, method: str, params: Mapping[str, Any]) -> Any:
        awaited = Reply[Message]()
        await trio.lowlevel.checkpoint_if_cancelled()
        self._post(method, params, awaited.succeed)
        reply = await awaited.wait()
        if "error" in reply:
            raise EyrieError.from_wire(reply["error"])
        return reply.get("result")

    def subscribe(self, method: str, params: Mapping[str, Any]) -> "Feed":
        feed = Feed(self)

        # The reader runs this, so the feed is known before the notification that follows the reply.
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
            self._post("subscription.cancel", {"subscriptionId": subscription_id}, lambda _reply: None)

    def _post(self, method: str, params: Mapping[str, Any], on_reply: Callable[[Message], None]) -> None:
        if self.closed.is_set():
            on_reply({"error": self._failure.to_wire()})
            return
        request_id = next(self._ids)
        self._outbox.send(_encode({"id": request_id, "method": method, "params": dict(params)}))
        self._on_reply[request_id] = on_reply

    async def _read(self, stream: trio.abc.Stream) -> None:
        splitter = FrameSplitter()
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            chunk = await stream.receive_some(_READ_BYTES)
            # A first reply is small, so it begins with a zero. Text would read as gigabytes to wait for.
            if chunk[:1].strip(b"\0"):
                text = chunk[:200].decode(errors="replace")
                self._failure = EyrieError("frame.malformed", f"Expected the daemon's frames, not {text!r}.")
                return
            while chunk:
                for body in splitter.feed(chunk):
                    message = _decode(body)
                    if message is None:
                        self._failure = EyrieError("frame.malformed", "The daemon sent an unreadable frame.")
                        return
                    self._deliver(message, len(body))
                chunk = await stream.receive_some(_READ_BYTES)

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
            self._on_reply.pop(message["id"])(message)
        elif "error" in message:
            self._failure = EyrieError.from_wire(message["error"])


class Feed:
    """A subscription's unread notifications. Past a limit it unsubscribes, and ends with `overflow`."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.subscription_id: str | None = None
        self.ending: str | EyrieError | None = None
        self._unread: deque[tuple[Message, int]] = deque()
        self._unread_bytes = 0
        self._changed = Pulse()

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
        """The next notification, or None once the feed has ended and all of it has been read."""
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
