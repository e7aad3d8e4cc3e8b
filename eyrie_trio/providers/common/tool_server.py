"""The MCP server that offers a session's `tools` to an agent. Each call becomes a request to the client.

The server runs inside the daemon. An ACP agent can only start a server as a program, so this module is also
a program, the relay. It copies its stdio to a local connection that only this user can open.
"""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Final

import orjson
import trio

from eyrie_trio import __version__, host
from eyrie_trio.concurrency import Outbox, open_plain_nursery
from eyrie_trio.installation import own_python_arguments
from eyrie_trio.protocol.events import OPEN_RUN, Body, ClientToolRequested
from eyrie_trio.protocol.limits import AGENT_INPUT_BYTES_MAX
from eyrie_trio.protocol.options import AgentOptions
from eyrie_trio.protocol.requests import REQUEST_KINDS, ToolAnswer
from eyrie_trio.protocol.scalars import McpServer
from eyrie_trio.providers.common.jsonrpc import METHOD_NOT_FOUND, Fields, JsonRpc, RequestId, Send, fields_of
from eyrie_trio.providers.common.lines import LineReader
from eyrie_trio.providers.common.native import refuse
from eyrie_trio.providers.contract import Pending, PendingRequests

SERVER_NAME: Final = "eyrie"
AS_HOOK: Final = "--hook"

_GREETING: Final = {
    "serverInfo": {"name": SERVER_NAME, "version": __version__},
    "capabilities": {"tools": {}},
}
_CANCELLED: Final = REQUEST_KINDS["clientTool"].refusal

Serve = Callable[[Send, dict[str, Any]], Sequence[Body]]
"""Serves one message from the relay, and replies through the `Send`, now or later."""
Say = Callable[..., Awaitable[None]]

_HUNG_UP: Final = (trio.BrokenResourceError, trio.ClosedResourceError)


def check_name_is_free(options: AgentOptions) -> None:
    if options.tools:
        names = [server["name"] for server in options.mcp_servers]
        refuse("mcpServers", names, {"the session's tools are served under that name": SERVER_NAME})


class ToolServer:
    def __init__(self, tools: Iterable[Mapping[str, Any]], pending: PendingRequests) -> None:
        self.tools = {tool["name"]: tool for tool in tools}
        self._pending = pending
        self._progress_tokens: dict[str, tuple[JsonRpc, object]] = {}  # By the id of the call.
        self._progress = 0

    def receive(
        self, connection: object, send: Send, message: Fields, call_id: str, run_id: str = OPEN_RUN
    ) -> list[Body]:
        """Serves one message. If it is a call, `call_id` is its id in the log, and the reply comes later."""
        rpc, params = JsonRpc(send), fields_of(message.get("params"))
        match message.get("method"), message.get("id"):
            case "notifications/cancelled", _:
                wire_id = connection, params.get("requestId")
                return self._pending.withdraw(lambda call: call.wire_id == wire_id)
            case (None, _) | (_, None):
                pass
            case "initialize", request_id:  # Tools work alike in every version of MCP.
                rpc.reply(request_id, {"protocolVersion": params.get("protocolVersion"), **_GREETING})
            case "ping", request_id:
                rpc.reply(request_id, {})
            case "tools/list", request_id:
                rpc.reply(request_id, {"tools": list(self.tools.values())})
            case "tools/call", request_id if params.get("name") in self.tools:
                event = ClientToolRequested(call_id, params["name"], params.get("arguments") or {})
                reply = partial(_reply, rpc, request_id)
                self._pending[call_id] = Pending(
                    event, reply, (connection, request_id), run_id=run_id, cancel=partial(reply, _CANCELLED)
                )
                if (token := fields_of(params.get("_meta")).get("progressToken")) is not None:
                    self._forget_ended_calls()
                    self._progress_tokens[call_id] = rpc, token
                return [event]
            case method, request_id:  # Agents ask every server for prompts and resources, so nobody is told.
                rpc.refuse(request_id, METHOD_NOT_FOUND, f"Method not found: {method}")
        return []

    def report_progress(self) -> None:
        """Keeps the agent from giving up on calls that wait long, as while a client restarts."""
        self._progress += 1
        self._forget_ended_calls()
        for rpc, token in self._progress_tokens.values():
            rpc.notify("notifications/progress", {"progressToken": token, "progress": self._progress})

    def _forget_ended_calls(self) -> None:
        for call_id in self._progress_tokens.keys() - self._pending.keys():
            del self._progress_tokens[call_id]


def _reply(rpc: JsonRpc, request_id: RequestId, answer: ToolAnswer) -> None:
    rpc.reply(request_id, {"content": [{"type": "text", "text": answer.output}], "isError": answer.is_error})


def relay_server(name: str, address: Path) -> McpServer:
    return McpServer(name=name, command=sys.executable, args=[*own_python_arguments(__name__), str(address)])


@asynccontextmanager
async def serving_relay(address: Path, serve: Serve, say: Say) -> AsyncIterator[None]:
    async def accept() -> None:
        while True:
            nursery.start_soon(_serve_connection, await listener.accept(), serve, say)

    with closing(host.Listener(address)) as listener:
        async with open_plain_nursery() as nursery:
            nursery.start_soon(accept)
            try:
                yield
            finally:
                nursery.cancel_scope.cancel()


async def _serve_connection(stream: trio.abc.Stream, serve: Serve, say: Say) -> None:
    outbox = Outbox()

    def send(message: Mapping[str, Any]) -> None:
        if outbox.has_room(AGENT_INPUT_BYTES_MAX):
            outbox.send(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))
        else:  # The agent has stopped reading. Hanging up makes its calls fail.
            nursery.cancel_scope.cancel()

    reader = LineReader(partial(serve, send))
    async with stream, open_plain_nursery() as nursery:
        nursery.start_soon(outbox.write_to, stream)
        with suppress(*_HUNG_UP):
            async for chunk in stream:
                if bodies := [body for line in reader.feed(bytes(chunk)) for body in line.bodies]:
                    await say(*bodies)
        outbox.close()
        nursery.cancel_scope.cancel()


async def _relay(address: Path) -> None:
    async def copy(source: trio.abc.Stream, sink: trio.abc.Stream) -> None:
        with suppress(*_HUNG_UP):
            async for chunk in source:
                await sink.send_all(chunk)
        nursery.cancel_scope.cancel()

    if (daemon := host.connect_to(address)) is None:
        sys.exit("The session whose tools these are is no longer running.")
    stdio = host.take_stdio()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(copy, stdio, daemon)
        nursery.start_soon(copy, daemon, stdio)


async def _relay_hook(address: Path) -> None:
    """Relays one event of an agent's hook. It succeeds only if the daemon replies with no `refusal`."""
    if (daemon := host.connect_to(address)) is None:
        sys.exit("The daemon, which applies the session's policy, cannot be reached.")
    await daemon.send_all(sys.stdin.buffer.read().rstrip() + b"\n")
    reply = b""
    async for chunk in daemon:
        if (reply := reply + chunk).endswith(b"\n"):
            break
    sys.exit(orjson.loads(reply).get("refusal"))


if __name__ == "__main__":
    trio.run(_relay_hook if AS_HOOK in sys.argv else _relay, Path(sys.argv[1]))
