"""One client's connection: it reads the requests, and sends the replies and notifications."""

import inspect
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, Final

import trio

from eyrie_trio.concurrency import Outbox
from eyrie_trio.protocol import framing, limits, shapes
from eyrie_trio.protocol.errors import EyrieError, not_found, over_limit
from eyrie_trio.protocol.methods import METHODS
from eyrie_trio.sessions.subscriptions import Subscriber, Subscription
from eyrie_trio.store.db.database import STORAGE_ERRORS, storage_error

RequestId = int | str | None

FAREWELL_SECONDS: Final = 2.0

_logger = logging.getLogger(__name__)


class ClientConnection:
    """Runs a client's requests side by side. Each is finished even if the client leaves."""

    def __init__(
        self,
        stream: trio.abc.Stream,
        handle: Callable[["ClientConnection", str, dict[str, Any]], Any],
        greeting: Mapping[str, object] | None,
    ) -> None:
        self.environment: Mapping[str, str] | None = None
        self._was_greeted = greeting is not None
        self._stream = stream
        self._handle = handle
        self._outbox = Outbox()
        self._reading = trio.CancelScope()
        self._sending = trio.CancelScope()
        self._subscriptions: dict[str, trio.CancelScope] = {}
        self._requests: trio.Nursery
        self._in_flight = 0
        self._bytes_in_flight = 0
        if greeting is not None:
            self._outbox.send(framing.encode_frame(dict(greeting)))

    async def run(self, on_end_of_input: Callable[[], None]) -> None:
        async with self._stream, trio.open_nursery() as nursery:
            nursery.start_soon(self._send)
            async with trio.open_nursery() as self._requests:
                with self._reading, suppress(trio.BrokenResourceError):
                    await self._read()
                on_end_of_input()
            self._outbox.close()
            self._sending.relative_deadline = FAREWELL_SECONDS

    @property
    def awaits_replies(self) -> bool:
        return self._in_flight > 0

    def stop_reading(self) -> None:
        self._reading.cancel()

    def drop_subscriptions(self) -> None:
        for subscription_id in list(self._subscriptions):
            self.cancel_subscription(subscription_id)

    async def _send(self) -> None:
        with self._sending:
            await self._outbox.write_to(self._stream)
        self.stop_reading()

    async def _read(self) -> None:
        splitter = framing.FrameSplitter(limits.FRAME_BYTES_MAX)
        try:
            async for chunk in self._stream:
                for body in splitter.feed(chunk):
                    self._dispatch(body)
                    await trio.lowlevel.checkpoint()  # This keeps requests to a session in order.
                    if not self._outbox.has_room(limits.UNREAD_BYTES_MAX):
                        await self._pause(splitter)
        except EyrieError as error:
            self._reply_error(None, error)

    async def _pause(self, splitter: framing.FrameSplitter) -> None:
        """Waits for the client to read its replies, and reads ahead to see if its input has ended."""

        async def read_ahead() -> None:
            with suppress(trio.BrokenResourceError):
                async for chunk in self._stream:
                    if splitter.hold(chunk) > limits.FRAME_BYTES_MAX:
                        return
            await trio.sleep(FAREWELL_SECONDS)
            self.stop_reading()

        async with trio.open_nursery() as nursery:
            if splitter.hold(b"") <= limits.FRAME_BYTES_MAX:
                nursery.start_soon(read_ahead)
            await self._outbox.wait_for_room(limits.UNREAD_BYTES_MAX)
            nursery.cancel_scope.cancel()

    def _dispatch(self, body: bytes) -> None:
        request_id = None
        try:
            if framing.has_more_values(body, limits.REQUEST_VALUES_MAX):
                if (request_id := framing.peek_id(body)) is None:
                    raise _not_a_request()
                raise over_limit(f"A request holds at most {limits.REQUEST_VALUES_MAX} keys and values.")
            request = framing.decode_body(body)
            request_id = framing.read_id(request)
            if request_id is None and self._was_greeted and self.environment is None:
                self.environment = _environment_in(request)
                if self.environment is not None:
                    return
            self._require_room(len(body))
            result = self._call(request, request_id)
            if inspect.isawaitable(result):
                self._in_flight += 1
                self._bytes_in_flight += len(body)
                self._requests.start_soon(self._finish, request_id, result, len(body))
            else:
                self._reply(request_id, result)
        except Exception as error:
            self._reply_error(request_id, error)

    def _require_room(self, size: int) -> None:
        is_too_large = self._bytes_in_flight + size > limits.BYTES_IN_FLIGHT_MAX
        if is_too_large or self._in_flight >= limits.REQUESTS_IN_FLIGHT_MAX:
            raise over_limit(
                f"{self._in_flight} requests, of {self._bytes_in_flight} bytes, are unanswered. "
                "Wait for replies."
            )

    def _call(self, request: dict[str, Any], request_id: RequestId) -> Any:
        name = request.get("method")
        if request_id is None or not isinstance(name, str):
            raise _not_a_request()
        if name not in METHODS:
            message = f"There is no method {name[:100]!r}. initialize lists them all."
            raise EyrieError("method.notFound", message)
        return self._handle(self, name, METHODS[name].parse(request.get("params")))

    async def _finish(self, request_id: RequestId, result: Awaitable[Any], size: int) -> None:
        try:
            self._reply(request_id, await result)
        except Exception as error:
            self._reply_error(request_id, error)
        finally:
            self._in_flight -= 1
            self._bytes_in_flight -= size

    def _reply(self, request_id: RequestId, result: Any) -> None:
        self._outbox.send(framing.encode_frame({"id": request_id, "result": result}))

    def _reply_error(self, request_id: RequestId, error: Exception) -> None:
        self._outbox.send(framing.encode_frame({"id": request_id, "error": _explain(error).to_wire()}))

    # Subscriptions

    def subscribe(self, subscription: Subscription) -> shapes.Subscribed:
        if len(self._subscriptions) >= limits.SUBSCRIPTIONS_MAX:
            raise over_limit(f"{len(self._subscriptions)} subscriptions are open. Cancel some.")
        subscriber = Subscriber(self._outbox)
        scope = self._subscriptions[subscriber.id] = trio.CancelScope()
        self._requests.start_soon(self._feed, subscription, subscriber, scope)
        return {"subscriptionId": subscriber.id}

    async def _feed(
        self, subscription: Subscription, subscriber: Subscriber, scope: trio.CancelScope
    ) -> None:
        with scope:
            try:
                reason = await subscription(subscriber)
            except Exception:
                _logger.exception("A subscription failed")
                reason = "failed"
            await trio.lowlevel.checkpoint_if_cancelled()
            subscriber.notify("subscription.ended", {"reason": reason})
            del self._subscriptions[subscriber.id]

    def cancel_subscription(self, subscription_id: str) -> shapes.Empty:
        if subscription_id not in self._subscriptions:
            raise not_found("subscription", subscription_id)
        self._subscriptions.pop(subscription_id).cancel()
        return {}


def _environment_in(message: Mapping[str, Any]) -> dict[str, str] | None:
    """Reads a relay's answer to the greeting. Returns None for any other message."""
    try:
        return {os.fsdecode(name): os.fsdecode(value) for name, value in message["environment"]}
    except (KeyError, TypeError, ValueError):
        return None


def _not_a_request() -> EyrieError:
    return EyrieError("frame.malformed", "A request needs an id (an integer or a string) and a method.")


def _explain(error: Exception) -> EyrieError:
    if isinstance(error, EyrieError):
        return error
    if isinstance(error, STORAGE_ERRORS):
        return storage_error(error)
    _logger.error("A request failed", exc_info=error)
    message = f"The daemon failed with {type(error).__name__}. eyrie.log in its home has more."
    return EyrieError("internal", message)
