"""JSON-RPC over an agent's stdio, in which both sides send requests and number them independently."""

import itertools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, Protocol

from eyrie_trio.concurrency import Reply
from eyrie_trio.protocol.errors import ProviderError
from eyrie_trio.protocol.events import Body, Notice
from eyrie_trio.protocol.scalars import Fields as Fields
from eyrie_trio.providers.common.lines import check_repeatable

METHOD_NOT_FOUND: Final = -32601
INVALID_PARAMS: Final = -32602

RequestId = int | str
Send = Callable[[Mapping[str, Any]], None]
"""Queues one JSON message for the agent, without waiting."""

_logger = logging.getLogger(__name__)

_LARGEST: Final = 2**48  # Sums of such numbers still fit an event, and it is thousands of years in ms.


class RpcError(ProviderError):
    """An error reply from the agent. A client sees it as `provider.failed`, with the request's name."""

    def __init__(self, method: str, error: object) -> None:
        fields = error if isinstance(error, dict) else {"message": error}
        self.rpc_code = fields.get("code")
        self.reason = str(fields.get("message") or "no reason was given")
        self.details = fields.get("data")
        super().__init__("provider.failed", f"The agent refused {method}: {self.reason}")


OnReply = Callable[[Fields | RpcError], Sequence[Body]]
"""Translates a reply before any later line is read. A task that awaits the reply would run too late."""


class Listener(Protocol):
    """Translates what the agent sends of its own accord."""

    def on_notification(self, method: str, params: Fields) -> Sequence[Body]: ...

    def on_request(self, request_id: RequestId, method: str, params: Fields) -> Sequence[Body] | None:
        """Returns None for an unknown method. For any other, the listener must `reply`, now or later."""


class JsonRpc:
    """The daemon's end of the connection. Give it `AgentProcess.send`, and pass each line to `receive`."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._ids = itertools.count(1)
        self._unanswered: dict[RequestId, tuple[str, OnReply]] = {}

    def call(self, method: str, params: Mapping[str, Any], on_reply: OnReply) -> None:
        """Sends a request without waiting for it."""
        request_id = next(self._ids)
        self._unanswered[request_id] = method, on_reply
        self._send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})

    async def request(
        self,
        method: str,
        params: Mapping[str, Any],
        on_result: Callable[[Fields], Sequence[Body]] | None = None,
    ) -> Fields:
        """Returns the result, or raises `RpcError`. `on_result` translates the result in line order."""
        reply = Reply[Fields]()

        def on_reply(result: Fields | RpcError) -> Sequence[Body]:
            if isinstance(result, RpcError):
                reply.fail(result)
                return ()
            reply.succeed(result)
            return on_result(result) if on_result else ()

        self.call(method, params, on_reply)
        return await reply.wait()

    def notify(self, method: str, params: Mapping[str, Any]) -> None:
        self._send({"jsonrpc": "2.0", "method": method, "params": params})

    def reply(self, request_id: RequestId, result: Mapping[str, Any]) -> None:
        self._send({"jsonrpc": "2.0", "id": request_id, "result": result})

    def refuse(self, request_id: RequestId, code: int, message: str) -> Notice:
        """Replies with an error, and returns the notice that tells the user."""
        self._send({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}})
        return Notice("warning", "request.refused", f"A request of the agent's was refused. {message}.")

    def receive(self, listener: Listener, message: Fields) -> Sequence[Body]:
        """Translates one line. Requests are told from replies by `method`, since their ids overlap."""
        match message:
            case {"method": str(method), "id": int(request_id) | str(request_id)}:
                return self._serve(listener, request_id, method, fields_of(message.get("params")))
            case {"method": str(method)}:
                return listener.on_notification(method, fields_of(message.get("params")))
            case {"id": int(request_id)} if request_id in self._unanswered:
                method, on_reply = self._unanswered.pop(request_id)
                if (error := message.get("error")) is not None:
                    return on_reply(RpcError(method, error))
                return on_reply(fields_of(message.get("result")))
        return ()

    def _serve(
        self, listener: Listener, request_id: RequestId, method: str, params: Fields
    ) -> Sequence[Body]:
        try:
            check_repeatable(params)
            bodies = listener.on_request(request_id, method, params)
        except Exception:  # Nobody will be asked, so without a reply the agent would wait for ever.
            _logger.exception("A request could not be translated")
            reason = f"The parameters of {method} were not understood"
            return [self.refuse(request_id, INVALID_PARAMS, reason)]
        if bodies is None:
            return [self.refuse(request_id, METHOD_NOT_FOUND, f"Method not found: {method}")]
        return bodies


def fields_of(value: object) -> Fields:
    """Returns the value if it is an object, or else an empty one, so that an odd line can still end a run."""
    return value if isinstance(value, dict) else {}


def objects_in(value: object) -> list[Fields]:
    return list(map(fields_of, value)) if isinstance(value, list) else []


# A translator checks each value that it keeps. Otherwise an odd one would make a later line fail too.


def amount_of(value: object) -> float:
    """Returns a cost, a share or a time. Anything else becomes 0, which stands for unknown."""
    return value if isinstance(value, (int, float)) and value is not True and 0 < value <= _LARGEST else 0


def count_of(value: object) -> int:
    return int(amount_of(value))


def string_of(value: object) -> str:
    return value if isinstance(value, str) else ""
