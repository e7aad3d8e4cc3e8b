"""Carrying out client tools: claiming each call, running its function, and sending the model the result."""

import inspect
import json
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Final, NamedTuple, TypedDict, TypeVar

import trio

from eyrie_trio.client.iterators import Connect, EventFollower
from eyrie_trio.client.turn import result_of
from eyrie_trio.concurrency import Reply
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import TOOL_OUTPUT_CHARS_MAX
from eyrie_trio.protocol.methods import Api
from eyrie_trio.protocol.shapes import ClientTool, Event, Snapshot
from eyrie_trio.text import repaired

_Result = TypeVar("_Result")
Relay = Callable[[Callable[[Any], Any], Any], Awaitable[Any]]
"""Calls a function with an argument in another thread or event loop."""

# These errors pass once the daemon, the way to it, or its disk is back.
_OUTAGES: Final = ("daemon.crashed", "frame.malformed", "home.busy", "storage.failed")
_OUTAGE_RETRY_SECONDS: Final = 1.0
_REFUSAL_DELAY_SECONDS: Final = 2.0  # In this time, a client that has the tool can claim the call.

_logger = logging.getLogger(__name__)


class ToolCall(TypedDict):
    """Which call a function is carrying out. If `attempt` is over 1, another client may have begun it."""

    sessionId: str
    callId: str
    attempt: int


class Tool(NamedTuple):
    """A tool that the model can call. `function`, plain or async, gets the model's input as a dict.

    If it requires a second argument, that is a `ToolCall`. Its result goes to the model, as JSON unless it is
    a string. An exception goes to the model as an error. The default `description` is its docstring.
    """

    name: str
    input_schema: Mapping[str, Any]
    function: Callable[[dict[str, Any]], Any] | Callable[[dict[str, Any], ToolCall], Any]
    description: str | None = None

    def declaration(self) -> ClientTool:
        description = self.description or inspect.getdoc(self.function) or self.name
        return {"name": self.name, "description": description, "inputSchema": dict(self.input_schema)}


def called_through(relay: Relay, tools: Sequence[Tool]) -> list[Tool]:
    """Returns the same tools, with each function called through `relay`."""

    def moved(tool: Tool) -> Tool:
        async def function(arguments: dict[str, Any], call: ToolCall) -> Any:
            return await relay(partial(_invoke, tool, call), arguments)

        return tool._replace(function=function, description=tool.declaration()["description"])

    return list(map(moved, tools))


def _invoke(tool: Tool, call: ToolCall, arguments: dict[str, Any]) -> Any:
    function: Callable[..., Any] = tool.function
    try:
        inspect.signature(function).bind(arguments)
    except TypeError:
        return function(arguments, call)
    except ValueError:  # Some built-in functions have no signature.
        pass
    return function(arguments)


class ToolServer:
    """Carries out one session's calls of `tools`. A call that is answered elsewhere is cancelled."""

    def __init__(self, api: Api, connect: Connect, nursery: trio.Nursery, snapshot: Snapshot) -> None:
        self.tools: dict[str, Tool] = {}
        self.has_ended = False
        self._declared: set[str] = set()  # An open turn may still call a tool that has been withdrawn.
        self._api, self._connect, self._nursery = api, connect, nursery
        self._waiting: dict[str, Event] = {call["callId"]: call for call in snapshot["clientTools"]}
        self._running: dict[str, trio.CancelScope] = {}
        nursery.start_soon(self._follow, snapshot["session"]["id"], snapshot["page"]["throughSeq"])

    def serve(self, tools: Sequence[Tool]) -> None:
        """Replaces the tools. Calls that have begun go on with their old functions."""
        self.tools = {tool.name: tool for tool in tools}
        self._declared.update(self.tools)
        self._start_waiting_calls()

    async def _follow(self, session_id: str, after_seq: int) -> None:
        events = _follower(self._connect, session_id, after_seq)
        try:
            while event := await _persist(partial(anext, events)):
                if event["type"] == "clientTool.requested":
                    self._waiting[event["callId"]] = event
                elif event["type"] == "clientTool.resolved":
                    self._waiting.pop(event["callId"], None)
                    self._running.pop(event["callId"], trio.CancelScope()).cancel()
                self._start_waiting_calls()
        except EyrieError as error:
            if error.code != "session.notFound":
                _logger.warning("The tools of session %s are no longer served: %s", session_id, error)
        self.tools, self.has_ended = {}, True
        for scope in self._running.values():
            scope.cancel()

    def _start_waiting_calls(self) -> None:
        async def run(tool: Tool | None, call: Event, scope: trio.CancelScope) -> None:
            with scope:
                await carry_out(self._api, self._connect, tool, call)

        for call_id, call in list(self._waiting.items()):
            if call["name"] in self._declared:
                del self._waiting[call_id]
                self._running[call_id] = trio.CancelScope()
                self._nursery.start_soon(run, self.tools.get(call["name"]), call, self._running[call_id])


async def carry_out(api: Api, connect: Connect, tool: Tool | None, call: Event) -> None:
    """Waits until it has claimed the call, then runs the tool and answers. Cancel it when the call ends.

    With no tool it fails the call, unless another client claims it first.
    """
    session_id, call_id = call["sessionId"], call["callId"]
    respond = partial(api.client_tool.respond, session_id, call_id)
    attempt = Reply[int]()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_keep_claiming, api, connect, call, attempt, 0 if tool else _REFUSAL_DELAY_SECONDS)
        try:
            named = ToolCall(sessionId=session_id, callId=call_id, attempt=await attempt.wait())
            if tool is None:
                raise LookupError("No program carries out this tool now.")
            result = await result_of(partial(_invoke, tool, named), call["input"])
            output = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
            await _persist(partial(respond, output))
        except Exception as error:  # This includes a result that the daemon refuses.
            text = repaired(f"{type(error).__name__}: {error}"[:TOOL_OUTPUT_CHARS_MAX])
            with suppress(EyrieError):  # Another client has answered, or the run has ended.
                await _persist(partial(respond, text, is_error=True))
        nursery.cancel_scope.cancel()


async def _keep_claiming(api: Api, connect: Connect, call: Event, attempt: Reply[int], delay: float) -> None:
    """Claims the call whenever it is free. A claim lapses with its connection, even while the tool runs."""
    claim = partial(api.client_tool.claim, call["sessionId"], call["callId"])
    async with aclosing(_follower(connect, call["sessionId"], call["sessionSeq"])) as events:
        try:
            while True:
                await trio.sleep(delay)
                try:
                    attempt.succeed((await _persist(claim))["attempt"])
                except EyrieError as error:
                    if error.code != "resource.conflict":
                        raise
                event = await _persist(partial(anext, events))
                while event["type"] != "clientTool.released" or event["callId"] != call["callId"]:
                    event = await _persist(partial(anext, events))
        except EyrieError as error:
            attempt.fail(error)


def _follower(connect: Connect, session_id: str, after_seq: int) -> EventFollower:
    return EventFollower(connect, {"sessionId": session_id, "afterSeq": after_seq, "view": "settled"})


async def _persist(act: Callable[[], Awaitable[_Result]]) -> _Result:
    """Tries again through any outage, since the agent would otherwise wait for ever."""
    while True:
        try:
            return await act()
        except EyrieError as error:
            if error.code not in _OUTAGES:
                raise
        await trio.sleep(_OUTAGE_RETRY_SECONDS)
