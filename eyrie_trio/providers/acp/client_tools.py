"""The session's `tools`, as an MCP server whose calls are requests to the client."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, NamedTuple

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.events import Body, ClientToolRequested, ClientToolResolved
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.providers.acp.tools import ToolCall
from eyrie_trio.providers.common.jsonrpc import METHOD_NOT_FOUND, Fields, JsonRpc, RequestId, fields_of
from eyrie_trio.providers.common.tool_server import SERVER_NAME, call_result, plain_result
from eyrie_trio.providers.contract import ToolAnswer

_AS_AGENTS_NAME_IT: Final = re.compile(rf"(?:mcp(?:__|[_.]))?{SERVER_NAME}(?:__|[_.])(.+)")

Send = Callable[[Mapping[str, Any]], None]


class _Call(NamedTuple):
    send: Send
    request_id: RequestId
    progress_token: object


class ClientTools:
    def __init__(self, tools: Sequence[shapes.ClientTool]) -> None:
        self._tools = {tool["name"]: tool for tool in tools}
        self._calls: dict[str, _Call] = {}
        self._progress = 0

    def behind(self, call: ToolCall) -> str | None:
        """Which of them an agent's call is of, if any. A command or a file must not pass for one."""
        given = fields_of(call.shown.get("input"))
        if (
            given.keys() == {"server", "tool", "arguments"}
            and call.whole_title == f"{SERVER_NAME}: {given['tool']}"
        ):
            name = str(given["tool"])  # As codex-acp has it.
        elif call.shown.get("kind") not in ("execute", "edit") and (
            found := _AS_AGENTS_NAME_IT.fullmatch(call.name)
        ):
            name = found[1]
        else:
            return None
        return name if name in self._tools else None

    def receive(self, send: Send, message: Fields) -> list[Body]:
        params, reply = fields_of(message.get("params")), JsonRpc(send).reply
        match message.get("method"), message.get("id"):
            case "notifications/cancelled", _:
                withdrawn = send, params.get("requestId")
                return self._drop([key for key, call in self._calls.items() if call[:2] == withdrawn])
            case (None, _) | (_, None):
                pass
            case method, request_id if (
                result := plain_result(method, params, self._tools.values())
            ) is not None:
                reply(request_id, result)
            case "tools/call", request_id if params.get("name") in self._tools:
                token = fields_of(params.get("_meta")).get("progressToken")
                self._calls[call_id := new_id()] = _Call(send, request_id, token)
                return [ClientToolRequested(call_id, params["name"], params.get("arguments") or {})]
            case method, request_id:  # Agents ask every server for prompts and resources, so it is no news.
                JsonRpc(send).refuse(request_id, METHOD_NOT_FOUND, f"Method not found: {method}")
        return []

    def answer(self, call_id: str, answer: ToolAnswer) -> None:
        if call := self._calls.pop(call_id, None):
            JsonRpc(call.send).reply(call.request_id, call_result(answer))

    def has_calls(self) -> bool:
        return bool(self._calls)

    def keep_waiting(self) -> None:
        """An agent gives up on a server that is silent for long, and a client may be restarting."""
        self._progress += 1
        for call in self._calls.values():
            if call.progress_token is not None:
                params = {"progressToken": call.progress_token, "progress": self._progress}
                JsonRpc(call.send).notify("notifications/progress", params)

    def cancel(self) -> list[Body]:
        call_ids = list(self._calls)
        for call_id in call_ids:
            self.answer(call_id, ToolAnswer("The call was cancelled.", is_error=True))
        return self._drop(call_ids)

    def _drop(self, call_ids: list[str]) -> list[Body]:
        for call_id in call_ids:
            self._calls.pop(call_id, None)
        return [ClientToolResolved(call_id, "cancelled") for call_id in call_ids]
