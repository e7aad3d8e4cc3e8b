"""Carrying out a session's client tools."""

import inspect
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import trio

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError

if TYPE_CHECKING:
    from eyrie_trio.client.client import Client

_logger = logging.getLogger(__name__)


class Tool(NamedTuple):
    """`function`, plain or async, is given the model's input as a dict.

    What it returns goes to the model, as JSON unless it is a string, and so does what it raises, as an error.
    With no `description`, its docstring is one.
    """

    name: str
    input_schema: Mapping[str, Any]
    function: Callable[[dict[str, Any]], Any]
    description: str | None = None

    def declaration(self) -> shapes.ClientTool:
        description = self.description or inspect.getdoc(self.function) or self.name
        return {"name": self.name, "description": description, "inputSchema": dict(self.input_schema)}


def called_through(call: Callable[[Tool, dict[str, Any]], Any], tools: Sequence[Tool]) -> list[Tool]:
    """The same tools, for functions that must run somewhere else than on the client's loop."""
    return [
        tool._replace(function=partial(call, tool), description=tool.declaration()["description"])
        for tool in tools
    ]


async def result_of(function: Callable[[dict[str, Any]], Any], arguments: dict[str, Any]) -> Any:
    result = function(arguments)
    return await result if inspect.isawaitable(result) else result


async def answer_calls(client: "Client", snapshot: shapes.Snapshot, tools: Sequence[Tool]) -> None:
    """Those pending in the snapshot, and all that follow. A call that is resolved elsewhere is cancelled."""
    by_name, session_id = {tool.name: tool for tool in tools}, snapshot["session"]["id"]
    running: dict[str, trio.CancelScope] = {}

    async def answer(call: shapes.Event, scope: trio.CancelScope) -> None:
        with scope:
            await _answer(client, by_name[call["name"]], call)

    def hear(event: shapes.Event) -> None:
        if event["type"] == "clientTool.requested" and event["name"] in by_name:
            running[event["callId"]] = trio.CancelScope()
            nursery.start_soon(answer, event, running[event["callId"]])
        elif event["type"] == "clientTool.resolved" and event["callId"] in running:
            running.pop(event["callId"]).cancel()

    async with trio.open_nursery() as nursery:
        for call in snapshot["clientTools"]:
            hear(call)
        try:
            async for event in client.follow(session_id, after_seq=snapshot["page"]["throughSeq"]):
                hear(event)
        except EyrieError as error:
            if error.code != "session.notFound":
                _logger.warning("The tools of session %s are no longer served: %s", session_id, error)
        nursery.cancel_scope.cancel()


async def _answer(client: "Client", tool: Tool, call: shapes.Event) -> None:
    respond, named = client.client_tool.respond, (call["sessionId"], call["callId"])
    try:
        result = await result_of(tool.function, call["input"])
        await respond(*named, result if isinstance(result, str) else json.dumps(result, ensure_ascii=False))
    except Exception as error:  # The model is told also of an output that the daemon refuses.
        with suppress(EyrieError):  # Another client has answered, or the run has ended.
            await respond(*named, f"{type(error).__name__}: {error}", is_error=True)
