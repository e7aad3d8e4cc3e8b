"""One stream to a daemon: replies matched to requests, and notifications to subscriptions.

Its reader never waits for a consumer, and nothing is ever sent twice.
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
from eyrie_trio.concurrency import Pulse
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
        self.version = __version__  # The daemon's, once it has said.
        self._failure = lost("The daemon went away before it answered. The request may have taken effect.")
        self._scope = trio.CancelScope()
        self._ids = itertools.count(1)
        self._outbox: list[bytes] = []
        self._outbox_filled = trio.Event()
        self._on_reply: dict[int, Callable[[Message], None]] = {}
        self._feeds: dict[str, Feed] = {}

    async def run(self, open_stream: OpenStream) -> None:
        """Lasts as long as the stream, and then fails all that still waits."""
        try:
            with self._scope:
                async with open_stream() as stream, trio.open_nursery() as nursery:
                    nursery.start_soon(self._write, stream)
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
        send, replies = trio.open_memory_channel[Message](1)
        await trio.lowlevel.checkpoint_if_cancelled()
        self._post(method, params, send.send_nowait)
        reply = await replies.receive()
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
        self._outbox.append(_encode({"id": request_id, "method": method, "params": dict(params)}))
        self._on_reply[request_id] = on_reply
        self._outbox_filled.set()

    async def _write(self, stream: trio.abc.Stream) -> None:
        """Only this task writes, so a cancelled caller cannot leave half a frame."""
        # After a broken pipe the reader goes on: the daemon's last words may say why it left.
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            while True:
                await self._outbox_filled.wait()
                frames, self._outbox, self._outbox_filled = self._outbox, [], trio.Event()
                await stream.send_all(b"".join(frames))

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
        """Whether the daemon accepted the subscription."""
        while not (self.subscription_id or self.ending):
            await self._changed.wait()
        return self.subscription_id is not None

    async def receive(self) -> Message | None:
        """The next notification, or None once the feed has ended and all of it has been read."""
        while not (self._unread or self.ending):
            await self._changed.wait()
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
    """A `Path` is on this machine, so it may be relative. A `PurePath` is for the daemon's."""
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
