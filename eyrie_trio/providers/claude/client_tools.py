"""The session's `tools`, as an MCP server whose messages travel inside control requests."""

from collections.abc import Sequence
from typing import Any, Final

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, ClientToolRequested, ClientToolResolved
from eyrie_trio.providers.claude.control import Control
from eyrie_trio.providers.contract import ToolAnswer
from eyrie_trio.providers.jsonrpc import METHOD_NOT_FOUND, fields_of
from eyrie_trio.providers.tool_server import SERVER_NAME, call_result, plain_result

# A client may answer after a restart of its app, so a call neither times out nor moves to the background.
SERVER_CONFIG: Final = {
    "type": "sdk",
    "name": SERVER_NAME,
    "timeout": 2**31 - 1,
    "disableAutoBackground": True,
}

_ALWAYS_OFFERED: Final = {"anthropic/alwaysLoad": True}  # Or the model would have to search for it first.


class ClientTools:
    def __init__(self, control: Control) -> None:
        self.declared: Sequence[shapes.ClientTool] = ()
        self._control = control
        self._waiting: dict[str, tuple[object, str]] = {}  # By request, the id of its message, and its run.

    def call(self, request_id: str, message: dict[str, Any], run_id: str) -> ClientToolRequested:
        params = message["params"]
        event = ClientToolRequested(
            request_id, params["name"], params.get("arguments", {}), call_id_in(message)
        )
        self._waiting[request_id] = message["id"], run_id
        return event

    def serve(self, request_id: str, message: dict[str, Any]) -> list[Body]:
        """Any message but a call."""
        method, params = message.get("method"), fields_of(message.get("params"))
        offered = ({**tool, "_meta": _ALWAYS_OFFERED} for tool in self.declared)
        result = plain_result(method, params, offered) if method and "id" in message else {}
        unknown = {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}
        self._reply(request_id, message.get("id", 0), unknown if result is None else {"result": result})
        if method != "notifications/cancelled":
            return []
        cancelled = [key for key, (each, _) in self._waiting.items() if each == params.get("requestId")]
        return [body for key in cancelled for body in self.withdraw(key)]

    def answer(self, request_id: str, answer: ToolAnswer) -> None:
        if waiting := self._waiting.pop(request_id, None):
            self._reply(request_id, waiting[0], {"result": call_result(answer)})

    def withdraw(self, request_id: str) -> list[Body]:
        waiting = self._waiting.pop(request_id, None)
        return [ClientToolResolved(request_id, "cancelled", run_id=waiting[1])] if waiting else []

    def _reply(self, request_id: str, message_id: object, outcome: dict[str, Any]) -> None:
        self._control.reply(request_id, {"mcp_response": {"jsonrpc": "2.0", "id": message_id, **outcome}})


def call_id_in(message: dict[str, Any]) -> str | None:
    call_id: str | None = message["params"].get("_meta", {}).get("claudecode/toolUseId")
    return call_id
