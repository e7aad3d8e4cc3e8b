"""The client: every method of the protocol, whole turns, subscriptions and tools."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from eyrie_trio.client.connection import Driver
from eyrie_trio.client.iterators import ChangeFollower, EventFollower, Follower, ListItems, RunFollower
from eyrie_trio.client.tools import Tool, ToolServer, carry_out
from eyrie_trio.client.turn import ApprovalAnswer, RunResult, Turn
from eyrie_trio.protocol import shapes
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

    def __init__(self, driver: Driver) -> None:
        super().__init__(self.call)
        self.run = Runner(self)
        self._driver = driver
        self._tool_servers: dict[str, ToolServer] = {}

    @property
    def info(self) -> shapes.DaemonInfo:
        """What `initialize` answered on the latest connection."""
        return self._driver.info

    async def call(self, method: str, params: Mapping[str, Any] | None = None) -> Any:
        """Calls any method by its name in the protocol. `params` has the protocol's names too."""
        connection = await self._driver.connect()
        return await connection.request(method, params or {}).result()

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
        return EventFollower(self._driver, params, until_shutdown=until_shutdown)

    def follow_run(self, run: shapes.Run | str, *, window_ms: int | None = None) -> Follower[shapes.Event]:
        """Iterates over every event of a run, through its `run.completed`. It takes the run or its id."""
        return RunFollower(self._driver, run, window_ms)

    def follow_changes(
        self, *, project_id: str | None = None, until_shutdown: bool = False
    ) -> Follower[shapes.Change | None]:
        """Iterates over the changes to the board and its sessions.

        `None` means "list now": it comes first, and again whenever changes may have been missed.
        """
        return ChangeFollower(self._driver, project_id, until_shutdown)

    async def serve_tools(self, session_id: str, tools: Sequence[Tool]) -> None:
        """Makes these the session's `tools`, and carries out their calls for as long as this client is open.

        Calls that are waiting already are carried out too. Serving the session again replaces the tools.
        """
        await self.session.update(session_id, tools=[tool.declaration() for tool in tools])
        snapshot = await self.session.snapshot(session_id, limit=1)
        if session_id not in self._tool_servers or self._tool_servers[session_id].has_ended:
            self._tool_servers[session_id] = ToolServer(self, self._driver, snapshot)
        self._tool_servers[session_id].serve(tools)

    def _served_tools(self, session_id: str) -> Mapping[str, Tool]:
        return server.tools if (server := self._tool_servers.get(session_id)) else {}

    async def _take_turn(self, params: Fields) -> RunResult:
        tools = {tool.name: tool for tool in params.get("tools", ())}

        async def answer_call(call: shapes.Event) -> None:
            if call["name"] not in self._served_tools(call["sessionId"]):
                await carry_out(self, self._driver, tools.get(call["name"]), call)

        if "tools" in params and self._served_tools(params.get("session_id", "")):
            await self.serve_tools(params["session_id"], params.pop("tools"))
        elif "tools" in params:
            params["tools"] = [tool.declaration() for tool in tools.values()]
        return await Turn(self._driver, answer_call, params).take()


def is_absent_preset(provider: shapes.Provider) -> bool:
    """Whether the provider is a preset that the user has neither installed nor configured.

    There are many such presets, so lists name them in one line, and only a whole id selects one.
    """
    return (
        not provider["available"]
        and provider["builtin"]
        and not ("minimumVersion" in provider or provider["config"])
    )
