"""Sends control requests to Claude Code and matches their replies, and replies to its own requests."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from uuid import uuid4

from eyrie_trio.concurrency import Reply
from eyrie_trio.protocol.errors import EyrieError, ProviderError
from eyrie_trio.protocol.events import Body
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers.common.jsonrpc import Fields, Send, fields_of, string_of

OnReply = Callable[[Fields, str | None], list[Body]]
"""Translates a reply. It is given the reply's body, or else an empty body and the reason for a refusal."""

_logger = logging.getLogger(__name__)


class Control:
    def __init__(self, send: Send, name: str) -> None:
        self.name = name
        self._send = send
        self._waiting: dict[str, OnReply] = {}

    def ask(self, subtype: str, fields: Mapping[str, Any] | None = None, then: OnReply | None = None) -> None:
        """Sends a request without waiting. `then` runs before any later line is translated."""
        request_id = str(uuid4())
        if then:
            self._waiting[request_id] = then
        request = {**(fields or {}), "subtype": subtype}
        self._send({"type": "control_request", "request_id": request_id, "request": request})

    async def request(self, subtype: str, /, **fields: Any) -> Fields:
        """Returns the reply's body, or raises `EyrieError` if the request is refused."""
        reply = Reply[Fields]()

        def wake(body: Fields, error: str | None) -> list[Body]:
            if error is None:
                reply.succeed(body)
            else:
                reply.fail(EyrieError("provider.failed", f"{self.name} refused {subtype}: {error}"))
            return []

        self.ask(subtype, fields, wake)
        return await reply.wait()

    async def try_request(self, subtype: str, **fields: Any) -> Fields:
        """Returns the reply's body, or an empty one if the request is refused."""
        with suppress(ProviderError):
            return await self.request(subtype, **fields)
        return {}

    def on_reply(self, line: Fields) -> list[Body]:
        """Translates a reply. It is never stored, as it may hold the user's address or their keys."""
        reply = fields_of(line.get("response"))
        if not (then := self._waiting.pop(string_of(reply.get("request_id")), None)):
            return [NoRaw()]
        error = str(reply.get("error")) if reply.get("subtype") == "error" else None
        try:
            return [NoRaw(), *then(fields_of(reply.get("response")), error)]
        except Exception:  # A run's ending, or a hook's verdict, may be waiting for it.
            _logger.exception("A reply could not be read")
            return [NoRaw(), *then({}, "its reply could not be read")]

    def reply(self, request_id: str, body: Mapping[str, Any]) -> None:
        response = {"subtype": "success", "request_id": request_id, "response": body}
        self._send({"type": "control_response", "response": response})

    def refuse(self, request_id: str, reason: str) -> None:
        response = {"subtype": "error", "request_id": request_id, "error": reason}
        self._send({"type": "control_response", "response": response})
