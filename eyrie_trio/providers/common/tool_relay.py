"""An MCP server inside the daemon, for an agent that can only start one as a program.

The program is this module. It copies its stdio to a local connection that only this user can open.
"""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, Final

import orjson
import trio

from eyrie_trio import host
from eyrie_trio.concurrency import open_plain_nursery
from eyrie_trio.installation import own_python_arguments
from eyrie_trio.protocol.events import Body
from eyrie_trio.protocol.options import McpServer
from eyrie_trio.providers.common.jsonrpc import Send
from eyrie_trio.providers.common.lines import LineReader

Serve = Callable[[Send, dict[str, Any]], Sequence[Body]]
"""Takes one message. It replies with `Send`, now or later."""

_UNSENT_MAX: Final = 1024
_HUNG_UP: Final = (trio.BrokenResourceError, trio.ClosedResourceError)


def server_at(name: str, address: Path) -> McpServer:
    return McpServer(name=name, command=sys.executable, args=[*own_python_arguments(__name__), str(address)])


@asynccontextmanager
async def serving(address: Path, serve: Serve, say: Callable[..., Awaitable[None]]) -> AsyncIterator[None]:
    async def accept() -> None:
        while True:
            nursery.start_soon(_converse, await listener.accept(), serve, say)

    with closing(host.Listener(address)) as listener:
        async with open_plain_nursery() as nursery:
            nursery.start_soon(accept)
            try:
                yield
            finally:
                nursery.cancel_scope.cancel()


async def _converse(stream: trio.abc.Stream, serve: Serve, say: Callable[..., Awaitable[None]]) -> None:
    unsent, to_send = trio.open_memory_channel[Mapping[str, Any]](_UNSENT_MAX)

    def send(message: Mapping[str, Any]) -> None:
        try:
            unsent.send_nowait(message)
        except trio.WouldBlock:  # It has stopped reading. Hanging up fails its calls.
            nursery.cancel_scope.cancel()

    async def write() -> None:
        with suppress(*_HUNG_UP):
            async for message in to_send:
                await stream.send_all(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))

    reader = LineReader(lambda message: serve(send, message))
    async with stream, open_plain_nursery() as nursery:
        nursery.start_soon(write)
        with suppress(*_HUNG_UP):
            async for chunk in stream:
                if bodies := [body for line in reader.feed(bytes(chunk)) for body in line.bodies]:
                    await say(*bodies)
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


if __name__ == "__main__":
    trio.run(_relay, Path(sys.argv[1]))
