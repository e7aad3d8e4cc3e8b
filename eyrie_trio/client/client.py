"""The client under Trio."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import trio

from eyrie_trio.client.connection import Connection, OpenStream
from eyrie_trio.client.iterators import ChangeFollower, EventFollower, Follower, ListItems, RunFollower
from eyrie_trio.client.tools import Relay, Tool, ToolServer, called_through, carry_out
from eyrie_trio.client.turn import ApprovalAnswer, RunResult, Turn
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.methods import Api
from eyrie_trio.protocol.methods.log import RunMethods
from eyrie_trio.protocol.scalars import Fields, without_absent

if TYPE_CHECKING:
    from eyrie_trio.client.signatures import RunOptions


_Item = TypeVar("_Item")
_Asked = TypeVar("_Asked")
Callback = Callable[[_Asked], _Item | Awaitable[_Item]]
Answers = Mapping[str, Sequence[str]]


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
        self._tool_servers: dict[str, ToolServer] = {}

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
        if session_id not in self._tool_servers or self._tool_servers[session_id].has_ended:
            self._tool_servers[session_id] = ToolServer(self, self._connect, self._nursery, snapshot)
        self._tool_servers[session_id].serve(tools)

    def _served_tools(self, session_id: str) -> Mapping[str, Tool]:
        return server.tools if (server := self._tool_servers.get(session_id)) else {}

    async def _take_turn(self, params: Fields) -> RunResult:
        tools = {tool.name: tool for tool in params.get("tools", ())}

        async def answer_call(call: shapes.Event) -> None:
            if call["name"] not in self._served_tools(call["sessionId"]):
                await carry_out(self, self._connect, tools.get(call["name"]), call)

        if "tools" in params and self._served_tools(params.get("session_id", "")):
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


def relayed(params: Fields, for_callbacks: Relay, for_tools: Relay) -> Fields:
    """Wraps the callbacks and tools among the arguments of `run`, as `called_through` does."""
    moved = {name: partial(for_callbacks, it) for name, it in params.items() if name.startswith("on_") and it}
    return {**params, **moved, "tools": params.get("tools") and called_through(for_tools, params["tools"])}
