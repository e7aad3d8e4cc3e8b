"""The client under Trio, and the tools that it carries out for a session."""

import inspect
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import trio

from eyrie_trio.client.connection import Connection, OpenStream
from eyrie_trio.client.iterators import ChangeFollower, EventFollower, Follower, ListItems, RunFollower
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.methods import Api
from eyrie_trio.protocol.shapes import (
    Change,
    ClientTool,
    DaemonInfo,
    Event,
    Listing,
    Provider,
    Run,
    Snapshot,
    View,
)

_logger = logging.getLogger(__name__)

_Item = TypeVar("_Item")


class Tool(NamedTuple):
    """A tool that the model can call. `function`, plain or async, gets the model's input as a dict.

    Its result goes to the model, as JSON unless it is a string. An exception goes to the model as an error.
    The default `description` is the function's docstring.
    """

    name: str
    input_schema: Mapping[str, Any]
    function: Callable[[dict[str, Any]], Any]
    description: str | None = None

    def declaration(self) -> ClientTool:
        description = self.description or inspect.getdoc(self.function) or self.name
        return {"name": self.name, "description": description, "inputSchema": dict(self.input_schema)}


class Client(Api):
    """Every method of the protocol, and subscriptions as async iterators. Any number of tasks may share it.

    If the daemon goes away, the requests in flight fail with `daemon.crashed` and the next one reconnects.
    """

    def __init__(self, open_stream: OpenStream, nursery: trio.Nursery) -> None:
        super().__init__(self.call)
        self._open_stream = open_stream
        self._nursery = nursery
        self._connection: Connection | None = None
        self._is_initialized = False
        self._connecting = trio.Lock()
        self._tool_servers: dict[str, trio.CancelScope] = {}

    @property
    def info(self) -> DaemonInfo:
        """What `initialize` answered on the latest connection."""
        return self._info

    async def call(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        """Calls any method by its name in the protocol. `params` has the protocol's names too."""
        connection = await self._connect()
        return await connection.call(method, params or {})

    def each(
        self, method: Callable[..., Awaitable[Listing[_Item]]], /, *args: Any, **params: Any
    ) -> AsyncIterator[_Item]:
        """Iterates over every item of a list, as in `async for task in eyrie.each(eyrie.task.list)`.

        The other arguments go to `method`. A `limit` among them is the size of each page.
        """
        return ListItems(method, *args, **params)

    def follow(
        self,
        session_id: str,
        *,
        after_seq: int = 0,
        view: View = "settled",
        window_ms: int | None = None,
        until_shutdown: bool = False,
    ) -> Follower[Event]:
        """Iterates over the session's events after `after_seq`, stored and then live, each exactly once.

        With `until_shutdown` it ends when the daemon is told to stop, instead of starting another.
        """
        params = {"sessionId": session_id, "afterSeq": after_seq, "view": view, "windowMs": window_ms}
        return self._follower(lambda on: EventFollower(on._connect, params, until_shutdown=until_shutdown))

    def follow_run(self, run: Run, *, window_ms: int | None = None) -> Follower[Event]:
        """Every event of one run, deltas included, from its first to its `run.completed`."""
        return self._follower(lambda on: RunFollower(on._connect, run, window_ms))

    def follow_changes(self, *, project_id: str | None = None) -> Follower[Change | None]:
        """Changes to the board and its sessions.

        `None` means "list now": it comes first, and again whenever changes may have been missed.
        """
        return self._follower(lambda on: ChangeFollower(on._connect, project_id))

    async def serve_tools(self, session_id: str, tools: Sequence[Tool]) -> None:
        """Makes these the session's `tools`, and carries out their calls for as long as this client is open.

        Calls that are waiting already are carried out too. Serving the session again replaces these.
        """
        await self.session.update(session_id, tools=[tool.declaration() for tool in tools])
        snapshot = await self.session.snapshot(session_id, limit=1)
        if earlier := self._tool_servers.pop(session_id, None):
            earlier.cancel()

        async def serve(scope: trio.CancelScope) -> None:
            with scope:
                await _answer_calls(self, snapshot, tools)

        if tools:
            self._nursery.start_soon(serve, self._tool_servers.setdefault(session_id, trio.CancelScope()))

    def _follower(self, make: Callable[["Client"], Follower[_Item]]) -> Follower[_Item]:
        return make(self)

    async def _connect(self) -> Connection:
        """Returns the connection, and makes one if needed.

        A cancelled caller leaves it connecting, or callers with short timeouts would never get one.
        """
        if self._nursery.cancel_scope.cancel_called:
            raise trio.ClosedResourceError("This client's `async with` block has ended.")
        async with self._connecting:
            if self._connection is None or self._connection.closed.is_set():
                self._connection, self._is_initialized = Connection(), False
                self._nursery.start_soon(self._connection.run, self._open_stream)
            if not self._is_initialized:
                try:
                    self._info: DaemonInfo = await self._connection.call("initialize", {})
                except EyrieError:
                    self._connection.close()
                    self._connection = None
                    raise
                self._connection.version = self._info["version"]
                self._is_initialized = True
            return self._connection


@asynccontextmanager
async def open_client(open_stream: OpenStream) -> AsyncIterator[Client]:
    try:
        async with trio.open_nursery() as nursery:
            client = Client(open_stream, nursery)
            try:
                await client._connect()
                yield client
            finally:
                nursery.cancel_scope.cancel()
        return
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        [error] = group.exceptions
    raise error  # Raised outside the handler, the error does not get the group as its context.


def is_absent_preset(provider: Provider) -> bool:
    """Whether the provider is a preset that the user has neither installed nor configured.

    There are many of those. Lists for people sum them up, and only a whole id selects one.
    """
    return (
        not provider["available"]
        and provider["builtin"]
        and not ("minimumVersion" in provider or provider["config"])
    )


def called_through(call: Callable[[Tool, dict[str, Any]], Any], tools: Sequence[Tool]) -> list[Tool]:
    """Wraps each tool's function in `call`, which runs it in another thread or event loop."""
    return [
        tool._replace(function=partial(call, tool), description=tool.declaration()["description"])
        for tool in tools
    ]


async def result_of(function: Callable[[dict[str, Any]], Any], arguments: dict[str, Any]) -> Any:
    result = function(arguments)
    return await result if inspect.isawaitable(result) else result


async def _answer_calls(client: Client, snapshot: Snapshot, tools: Sequence[Tool]) -> None:
    """Carries out the snapshot's pending calls and all later ones. A call answered elsewhere is cancelled."""
    by_name, session_id = {tool.name: tool for tool in tools}, snapshot["session"]["id"]
    running: dict[str, trio.CancelScope] = {}

    async def answer(call: Event, scope: trio.CancelScope) -> None:
        with scope:
            await _answer(client, by_name[call["name"]], call)

    def hear(event: Event) -> None:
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


async def _answer(client: Client, tool: Tool, call: Event) -> None:
    respond, named = client.client_tool.respond, (call["sessionId"], call["callId"])
    try:
        result = await result_of(tool.function, call["input"])
        await respond(*named, result if isinstance(result, str) else json.dumps(result, ensure_ascii=False))
    except Exception as error:  # This includes a result that the daemon refuses.
        with suppress(EyrieError):  # Another client has answered, or the run has ended.
            await respond(*named, f"{type(error).__name__}: {error}", is_error=True)
