"""Carrying out client tools: claiming each call, running its function, and sending the model the result."""

import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from itertools import repeat
from typing import Any, Final, NamedTuple, TypedDict

from eyrie_trio.client.connection import Cancel, Driver
from eyrie_trio.client.iterators import EventFollower, persist
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import TOOL_OUTPUT_CHARS_MAX
from eyrie_trio.protocol.methods import Api
from eyrie_trio.protocol.shapes import ClientTool, Event, Snapshot
from eyrie_trio.text import repaired

_PATIENCE: Final = repeat(1.0)  # Tools are served through any outage, with a try each second.
_REFUSAL_DELAY_SECONDS: Final = 2.0  # A client that has the tool gets this long to claim the call first.


class ToolCall(TypedDict):
    """Names the call that a function serves. If `attempt` is over 1, another client may have begun it."""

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

    def __init__(self, api: Api, driver: Driver, snapshot: Snapshot) -> None:
        self.tools: dict[str, Tool] = {}
        self.has_ended = False
        self._declared: set[str] = set()  # An open turn may still call a tool that has been withdrawn.
        self._api, self._driver = api, driver
        self._waiting: dict[str, Event] = {call["callId"]: call for call in snapshot["clientTools"]}
        self._running: dict[str, Cancel] = {}
        driver.start(partial(self._follow, snapshot["session"]["id"], snapshot["page"]["throughSeq"]))

    def serve(self, tools: Sequence[Tool]) -> None:
        """Replaces the tools. Calls that have begun go on with their old functions."""
        self.tools = {tool.name: tool for tool in tools}
        self._declared.update(self.tools)
        self._start_waiting_calls()

    async def _follow(self, session_id: str, after_seq: int) -> None:
        events = _follower(self._driver, session_id, after_seq)
        try:
            while event := await persist(self._driver, partial(anext, events), _PATIENCE):
                if event["type"] == "clientTool.requested":
                    self._waiting[event["callId"]] = event
                elif event["type"] == "clientTool.resolved":
                    self._waiting.pop(event["callId"], None)
                    self._running.pop(event["callId"], bool)()
                self._start_waiting_calls()
        except EyrieError as error:
            if error.code != "session.notFound":
                from logging import getLogger  # It is slow to import.

                getLogger(__name__).warning("Session %s's tools are no longer served: %s", session_id, error)
        self.tools, self.has_ended = {}, True
        for cancel in self._running.values():
            cancel()

    def _start_waiting_calls(self) -> None:
        for call_id, call in list(self._waiting.items()):
            if call["name"] in self._declared:
                del self._waiting[call_id]
                work = partial(carry_out, self._api, self._driver, self.tools.get(call["name"]), call)
                self._running[call_id] = self._driver.start(work)


async def carry_out(api: Api, driver: Driver, tool: Tool | None, call: Event) -> None:
    """Waits until it has claimed the call, then runs the tool and answers. Cancel it when the call ends.

    With no tool it fails the call, unless another client claims it first.
    """
    session_id, call_id = call["sessionId"], call["callId"]
    events = _follower(driver, session_id, call["sessionSeq"])

    async def patiently(act: Callable[..., Awaitable[Any]], *args: Any, **params: Any) -> Any:
        return await persist(driver, partial(act, *args, **params), _PATIENCE)

    async def claim() -> Any:
        await driver.sleep(0 if tool else _REFUSAL_DELAY_SECONDS)
        return await patiently(api.client_tool.claim, session_id, call_id)

    async def claim_once_released() -> Any:
        while event := await patiently(anext, events, None):
            is_free = event["type"] == "clientTool.released" and event["callId"] == call_id
            if is_free and (claimed := await claim()):
                return claimed
        return None

    async def keep_claim() -> None:  # A claim lapses with its connection, even while the tool runs.
        with suppress(EyrieError):
            while await claim_once_released():
                pass

    async with AsyncExitStack() as afterwards:
        afterwards.push_async_callback(events.aclose)
        try:
            claimed = await claim() or await claim_once_released()
            afterwards.callback(driver.start(keep_claim))
            if tool is None:
                raise LookupError("No program carries out this tool now.")
            named = ToolCall(sessionId=session_id, callId=call_id, attempt=claimed["attempt"])
            result = await driver.call_app(partial(_invoke, tool, named), call["input"])
            output = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
            await patiently(api.client_tool.respond, session_id, call_id, output)
        except Exception as error:  # This includes a result that the daemon refuses.
            text = repaired(f"{type(error).__name__}: {error}"[:TOOL_OUTPUT_CHARS_MAX])
            with suppress(EyrieError):  # The session is gone.
                await patiently(api.client_tool.respond, session_id, call_id, text, is_error=True)


def _follower(driver: Driver, session_id: str, after_seq: int) -> EventFollower:
    return EventFollower(driver, {"sessionId": session_id, "afterSeq": after_seq, "view": "settled"})
