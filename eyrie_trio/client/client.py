"""The client under Trio, and the tools that it carries out for a session."""

from __future__ import annotations

import inspect
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, Unpack

import trio

from eyrie_trio.client.connection import Connection, OpenStream
from eyrie_trio.client.iterators import ChangeFollower, EventFollower, Follower, ListItems, RunFollower
from eyrie_trio.client.turn import ApprovalAnswer, RunResult, Turn, deliver, result_of
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.methods import Api
from eyrie_trio.protocol.methods.log import RunMethods
from eyrie_trio.protocol.scalars import Fields, without_absent

if TYPE_CHECKING:
    from eyrie_trio.client.signatures import RunOptions

_logger = logging.getLogger(__name__)

_Item = TypeVar("_Item")
_Asked = TypeVar("_Asked")
Callback = Callable[[_Asked], _Item | Awaitable[_Item]]
Relay = Callable[[Callable[[Any], Any], Any], Awaitable[Any]]
Answers = Mapping[str, Sequence[str]]


class Tool(NamedTuple):
    """A tool that the model can call. `function`, plain or async, gets the model's input as a dict.

    Its result goes to the model, as JSON unless it is a string. An exception goes to the model as an error.
    The default `description` is the function's docstring.
    """

    name: str
    input_schema: Mapping[str, Any]
    function: Callable[[dict[str, Any]], Any]
    description: str | None = None

    def declaration(self) -> shapes.ClientTool:
        description = self.description or inspect.getdoc(self.function) or self.name
        return {"name": self.name, "description": description, "inputSchema": dict(self.input_schema)}


def _refuse_call(_arguments: Fields) -> None:
    raise LookupError("The program that started this turn does not carry out this tool.")


_UNSERVED = Tool("", {}, _refuse_call)


class Runner(RunMethods):
    """`eyrie.run`: calling it takes a turn, and its attributes are the protocol's `run.*` methods."""

    def __init__(self, client: Client) -> None:
        super().__init__(client.call)
        self._client = client

    async def __call__(
        self,
        text: str | None = None,
        *,
        provider_id: str | None = None,
        session_id: str | None = None,
        on_approval: Callback[shapes.ApprovalRequest, ApprovalAnswer] | None = None,
        on_question: Callback[shapes.InputRequest, Answers] | None = None,
        on_event: Callable[[shapes.Event], object] | None = None,
        tools: Sequence[Tool] | None = None,
        **options: Unpack[RunOptions],
    ) -> RunResult:
        """Takes one turn, in a new session of `provider_id` or in `session_id`, and returns its result.

        Without their callbacks, approvals are denied and questions are dismissed. A turn that fails raises
        nothing. If a callback raises or the call is cancelled, the turn is interrupted.
        """
        params = {"text": text, "provider_id": provider_id, "session_id": session_id, "tools": tools}
        callbacks = {"on_approval": on_approval, "on_question": on_question, "on_event": on_event}
        return await self._client._take_turn(without_absent(**params, **callbacks, **options))


class Client(Api):
    """Every method of the protocol, and subscriptions as async iterators. Any number of tasks may share it.

    If the daemon goes away, the requests in flight fail with `daemon.crashed` and the next one reconnects.
    """

    run: Runner

    def __init__(self, open_stream: OpenStream, nursery: trio.Nursery) -> None:
        super().__init__(self.call)
        self.run = Runner(self)
        self._open_stream = open_stream
        self._nursery = nursery
        self._connection: Connection | None = None
        self._is_initialized = False
        self._connecting = trio.Lock()
        self._tool_servers: dict[str, trio.CancelScope] = {}
        self._served_names: dict[str, set[str]] = {}

    @property
    def info(self) -> shapes.DaemonInfo:
        """What `initialize` answered on the latest connection."""
        return self._info

    async def call(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        """Calls any method by its name in the protocol. `params` has the protocol's names too."""
        connection = await self._connect()
        return await connection.call(method, params or {})

    def each(
        self, method: Callable[..., Awaitable[shapes.Listing[_Item]]], /, *args: Any, **params: Any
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
        view: shapes.View = "settled",
        window_ms: int | None = None,
        until_shutdown: bool = False,
    ) -> Follower[shapes.Event]:
        """Iterates over the session's events after `after_seq`, stored and then live, each exactly once.

        With `until_shutdown` it ends when the daemon is told to stop, instead of starting another.
        """
        params = {"sessionId": session_id, "afterSeq": after_seq, "view": view, "windowMs": window_ms}
        return self._follower(lambda on: EventFollower(on._connect, params, until_shutdown=until_shutdown))

    def follow_run(self, run: shapes.Run | str, *, window_ms: int | None = None) -> Follower[shapes.Event]:
        """Every event of a run, deltas included, through its `run.completed`. It takes the run or its id."""
        return self._follower(lambda on: RunFollower(on._connect, run, window_ms))

    def follow_changes(
        self, *, project_id: str | None = None, until_shutdown: bool = False
    ) -> Follower[shapes.Change | None]:
        """Changes to the board and its sessions.

        `None` means "list now": it comes first, and again whenever changes may have been missed.
        """
        return self._follower(lambda on: ChangeFollower(on._connect, project_id, until_shutdown))

    async def serve_tools(self, session_id: str, tools: Sequence[Tool]) -> None:
        """Makes these the session's `tools`, and carries out their calls for as long as this client is open.

        Calls that are waiting already are carried out too. Serving the session again replaces these.
        """
        await self.session.update(session_id, tools=[tool.declaration() for tool in tools])
        snapshot = await self.session.snapshot(session_id, limit=1)
        if earlier := self._tool_servers.pop(session_id, None):
            earlier.cancel()
        self._served_names[session_id] = {tool.name for tool in tools}

        async def serve(scope: trio.CancelScope) -> None:
            with scope:
                await _answer_calls(self, snapshot, tools)

        if tools:
            self._nursery.start_soon(serve, self._tool_servers.setdefault(session_id, trio.CancelScope()))

    async def _take_turn(self, params: Fields) -> RunResult:
        tools = {tool.name: tool for tool in params.get("tools", ())}

        async def answer_call(call: shapes.Event) -> None:
            if call["name"] not in self._served_names.get(call["sessionId"], ()):
                await _answer(self, tools.get(call["name"], _UNSERVED), call)

        if "tools" in params and self._served_names.get(params.get("session_id", "")):
            await self.serve_tools(params["session_id"], params.pop("tools"))
        elif "tools" in params:
            params["tools"] = [tool.declaration() for tool in tools.values()]
        return await Turn(self, self._connect, answer_call, params).take()

    def _follower(self, make: Callable[[Client], Follower[_Item]]) -> Follower[_Item]:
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
                    self._info: shapes.DaemonInfo = await self._connection.call("initialize", {})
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
                if client._connection:
                    client._connection.close()
        return
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        [error] = group.exceptions
    raise error  # Raised outside the handler, the error does not get the group as its context.


def is_absent_preset(provider: shapes.Provider) -> bool:
    """Whether the provider is a preset that the user has neither installed nor configured.

    There are many of those. Lists for people sum them up, and only a whole id selects one.
    """
    return (
        not provider["available"]
        and provider["builtin"]
        and not ("minimumVersion" in provider or provider["config"])
    )


def called_through(call: Relay, tools: Sequence[Tool]) -> list[Tool]:
    """Wraps each tool's function in `call`, which runs it in another thread or event loop."""
    return [
        tool._replace(function=partial(call, tool.function), description=tool.declaration()["description"])
        for tool in tools
    ]


def relayed(params: Fields, for_callbacks: Relay, for_tools: Relay) -> Fields:
    """Wraps the callbacks and tools among the arguments of `run`, as `called_through` does."""
    moved = {name: partial(for_callbacks, it) for name, it in params.items() if name.startswith("on_") and it}
    return {**params, **moved, "tools": params.get("tools") and called_through(for_tools, params["tools"])}


async def _answer_calls(client: Client, snapshot: shapes.Snapshot, tools: Sequence[Tool]) -> None:
    """Carries out the snapshot's pending calls and all later ones. A call answered elsewhere is cancelled."""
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


async def _answer(client: Client, tool: Tool, call: shapes.Event) -> None:
    respond = partial(client.client_tool.respond, call["sessionId"], call["callId"])
    try:
        result = await result_of(tool.function, call["input"])
        output = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
        await deliver(partial(respond, output))
    except Exception as error:  # This includes a result that the daemon refuses.
        with suppress(EyrieError):  # The session is gone, or the daemon is.
            await deliver(partial(respond, f"{type(error).__name__}: {error}", is_error=True))
