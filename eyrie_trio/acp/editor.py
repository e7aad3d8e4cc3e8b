"""The connection to the editor: JSON-RPC, one message a line, in which both sides send requests."""

import itertools
import json
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any, Final

import orjson
import trio

from eyrie_trio.concurrency import Outbox, Reply
from eyrie_trio.protocol import EyrieError
from eyrie_trio.protocol.limits import EDITOR_LINE_BYTES_MAX, KIB, REQUESTS_IN_FLIGHT_MAX
from eyrie_trio.protocol.scalars import Fields as Fields

Handler = Callable[[str, Fields], Awaitable[Fields]]

FAREWELL_SECONDS: Final = 2.0

_BACKLOG_BYTES: Final = 256 * KIB
_PARSE_ERROR: Final = -32700
_INVALID_REQUEST: Final = -32600
_INTERNAL_ERROR: Final = -32603
_NOT_FOUND: Final = -32002
_RPC_CODES: Final = {
    "method.notFound": -32601,
    "validation.failed": -32602,
    "workingDir.missing": -32602,
    "provider.unsupported": -32602,
    "provider.unauthenticated": -32000,
}

_logger = logging.getLogger(__name__)


class Editor:
    """Sending never waits, so messages keep their order. A sender of many calls `wait_for_room`."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self.introduction: Fields = {}  # The parameters of the editor's `initialize`.
        self._stream = stream
        self._outbox = Outbox()
        self._ids = itertools.count(1)
        self._awaited: dict[int, Reply[Fields]] = {}

    async def run(self, handle: Handler) -> None:
        """Passes requests and notifications to `handle`, side by side, until the editor hangs up."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._write, nursery.cancel_scope)
            async with trio.open_nursery() as handlers, aclosing(self._lines()) as lines:
                async for line in lines:
                    await self._receive(line, handle, handlers)
                    await self.wait_for_room()
                handlers.cancel_scope.relative_deadline = FAREWELL_SECONDS
            self._outbox.close()
            nursery.cancel_scope.relative_deadline = FAREWELL_SECONDS

    def said(self, *path: str) -> object:
        """Returns the value at this path of keys in the editor's `initialize`, or None."""
        found: Any = self.introduction
        for name in path:
            found = found.get(name) if isinstance(found, dict) else None
        return found

    def can(self, *path: str) -> bool:
        """Whether the editor listed this capability, which it does with an object or with `true`."""
        return (found := self.said("clientCapabilities", *path)) is True or isinstance(found, dict)

    def notify(self, method: str, params: Fields) -> None:
        self._send({"method": method, "params": params})

    async def request(self, method: str, params: Fields) -> Fields:
        """Returns the editor's result, which is empty if it refused. Cancelling withdraws the request."""
        request_id = next(self._ids)
        reply = self._awaited[request_id] = Reply[Fields]()
        self._send({"id": request_id, "method": method, "params": params})
        try:
            result = (await reply.wait()).get("result")
            return result if isinstance(result, dict) else {}
        finally:
            if self._awaited.pop(request_id, None):
                self.notify("$/cancel_request", {"requestId": request_id})

    async def wait_for_room(self) -> None:
        await self._outbox.wait_for_room(_BACKLOG_BYTES)

    async def _lines(self) -> AsyncGenerator[bytearray, None]:
        """Yields the editor's lines. A line over the limit is cut, but stays long enough to be refused."""
        line = bytearray()
        with suppress(trio.BrokenResourceError):
            async for chunk in self._stream:
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    yield line + end
                    line.clear()
                if len(line) <= EDITOR_LINE_BYTES_MAX:
                    line += rest
        yield line

    async def _receive(self, line: bytearray, handle: Handler, handlers: trio.Nursery) -> None:
        if len(line) > EDITOR_LINE_BYTES_MAX:
            self._fail(None, _INVALID_REQUEST, f"A message has at most {EDITOR_LINE_BYTES_MAX} bytes.")
            return
        if not line.strip():
            return
        try:
            message = json.loads(line)
        except (ValueError, RecursionError) as error:
            self._fail(None, _PARSE_ERROR, f"The line is not JSON: {error}")
            return
        match message:
            case {"method": str()} if type(message.get("id", 0)) in (int, str):
                if len(handlers.child_tasks) < REQUESTS_IN_FLIGHT_MAX or "id" not in message:
                    await handlers.start(self._answer, message, handle)
                else:
                    self._fail(message["id"], _INTERNAL_ERROR, "Too many requests are unanswered.")
            case {"id": int(request_id)} if request_id in self._awaited and "method" not in message:
                self._awaited.pop(request_id).succeed(message)
            case {"result": _} | {"error": _}:
                pass  # The reply to a request that was withdrawn.
            case _:
                self._fail(None, _INVALID_REQUEST, "The line is not a JSON-RPC message.")

    async def _answer(self, message: Fields, handle: Handler, task_status: trio.TaskStatus[None]) -> None:
        task_status.started()  # This task runs on to its first wait, so requests begin in order.
        params = message.get("params")
        try:
            reply = {"result": await handle(message["method"], params if isinstance(params, dict) else {})}
        except EyrieError as error:
            reply = {"error": _rpc_error(error)}
        except Exception as error:
            _logger.exception("%s failed", message["method"])
            reply = {"error": _rpc_error(EyrieError("internal", f"eyrie acp failed with {error!r}."))}
        if "id" in message:
            self._send({"id": message["id"], **reply})

    def _fail(self, request_id: int | str | None, code: int, message: str) -> None:
        self._send({"id": request_id, "error": {"code": code, "message": message}})

    def _send(self, message: Fields) -> None:
        message["jsonrpc"] = "2.0"
        try:  # During a flood, `json` alone would be this program's largest cost.
            self._outbox.send(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))
        except TypeError:  # The editor's own id may be a huge number, or hold a lone surrogate.
            self._outbox.send(json.dumps(message).encode() + b"\n")

    async def _write(self, everything: trio.CancelScope) -> None:
        await self._outbox.write_to(self._stream)
        everything.cancel()


def _rpc_error(error: EyrieError) -> Fields:
    otherwise = _NOT_FOUND if error.code.endswith(".notFound") else _INTERNAL_ERROR
    code = _RPC_CODES.get(error.code, otherwise)
    return {"code": code, "message": error.message, "data": {"code": error.code}}
