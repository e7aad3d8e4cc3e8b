"""Control requests: ours with their replies, and the answers to Claude Code's."""

import logging
from collections.abc import Callable, Mapping
from typing import Any
from uuid import uuid4

from eyrie_trio.protocol.events import Body
from eyrie_trio.protocol.signals import NoRaw
from eyrie_trio.providers.jsonrpc import fields_of
from eyrie_trio.providers.values import string_of

Send = Callable[[Mapping[str, Any]], None]
Then = Callable[[dict[str, Any], str | None], list[Body]]
"""Is given a reply's body, which is empty if the request was refused, and then also the reason."""

_logger = logging.getLogger(__name__)


class Control:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._waiting: dict[str, Then] = {}

    def ask(self, subtype: str, fields: Mapping[str, Any] | None = None, then: Then | None = None) -> None:
        request_id = str(uuid4())
        if then:
            self._waiting[request_id] = then
        request = {**(fields or {}), "subtype": subtype}
        self._send({"type": "control_request", "request_id": request_id, "request": request})

    def hear(self, line: dict[str, Any]) -> list[Body]:
        """A reply is never kept raw: it may hold the user's address, or keys from their settings."""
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
        self._respond({"subtype": "success", "request_id": request_id, "response": body})

    def refuse(self, request_id: str, reason: str) -> None:
        self._respond({"subtype": "error", "request_id": request_id, "error": reason})

    def _respond(self, response: dict[str, Any]) -> None:
        self._send({"type": "control_response", "response": response})
