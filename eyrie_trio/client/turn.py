"""`Client.run`: one turn, from its prompt to its result, with every request of the agent answered."""

import inspect
import ntpath
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal, NotRequired, TypedDict

import trio

from eyrie_trio.client.iterators import RETRY_SECONDS, Connect, RunFollower
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import ConnectionLostError, EyrieError, invalid
from eyrie_trio.protocol.methods import METHODS, Api
from eyrie_trio.protocol.scalars import Fields, without_absent
from eyrie_trio.protocol.shapes import Event

_WIND_DOWN_SECONDS: Final = 30.0  # How long a cancelled `run` waits for each step of ending its turn.
_DENIAL: Final = {"decision": "deny", "message": "Nobody could be asked: this program takes no approvals."}
_NO_OUTPUT: Final = {"code": "provider.failed", "message": "The turn gave no answer that fits the schema."}

ApprovalAnswer = shapes.Decision | Mapping[str, Any]
"""A decision, or keyword arguments for `approval.respond`."""


class RunResult(TypedDict):
    """How a turn ended. `text` is the agent's last message, and `files` is what changed in a git checkout."""

    status: Literal["completed", "failed", "interrupted"]
    text: str
    output: NotRequired[Any]
    error: NotRequired[shapes.ErrorInfo]
    stopReason: NotRequired[shapes.StopReason]
    usage: shapes.Usage
    files: list[shapes.FileChange]
    sessionId: str
    runId: str


class Turn:
    """Takes one turn. `params` has the arguments of `run`, and `answer_call` carries out a client tool."""

    def __init__(
        self, api: Api, connect: Connect, answer_call: Callable[[Event], Awaitable[None]], params: Fields
    ) -> None:
        self._api, self._connect, self._answer_call = api, connect, answer_call
        self._on_approval = params.pop("on_approval", lambda _request: _DENIAL)
        self._on_question: Callable[[Event], Any] = params.pop("on_question", lambda _request: {})
        self._on_event = params.pop("on_event", lambda _event: None)
        self._params = params
        self._session: shapes.Session | None = None
        self._run: shapes.Run | None = None
        self._has_ended = False

    async def take(self) -> RunResult:
        try:
            async with trio.open_nursery() as nursery:
                starting = trio.CancelScope(shield=True)  # A turn must not start without our knowing.
                nursery.start_soon(_limit_once_cancelled, starting)
                with starting:
                    await self._start()
                await trio.lowlevel.checkpoint()
                result = await self._follow(nursery)
                nursery.cancel_scope.cancel()
            return result
        except BaseExceptionGroup as group:
            error = group.exceptions[0]
        finally:
            # The turn's own outcome matters more than a failure to tidy up.
            with trio.move_on_after(_WIND_DOWN_SECONDS, shield=True), suppress(EyrieError):
                await self._tidy_up()
        raise error

    async def _start(self) -> None:
        api, for_turn = self._api, METHODS["turn.start"].params
        params = {name: value for name, value in self._params.items() if name not in for_turn}
        session_id, key = self._params.get("session_id"), self._params.get("idempotency_key")
        if (session_id is None) != ("provider_id" in params):
            raise invalid("provider_id", "(for a new session) or session_id must be given, and not both")
        cwd = params.get("cwd", "." if session_id is None and "task_id" not in params else None)
        if isinstance(cwd, str) and _is_relative(cwd):
            params["cwd"] = Path(cwd)  # The client makes a `Path` absolute.
        if session_id is None:  # The daemon takes a key for only one request, and the turn has the caller's.
            self._session = await api.session.create(**params, idempotency_key=key and f"{key}/session")
            session_id = self._session["id"]
        elif params:
            await api.session.update(session_id, **params)
        given = {name: value for name, value in self._params.items() if name in for_turn}
        given["session_id"] = session_id
        self._run = await api.turn.start(**given)

    async def _follow(self, nursery: trio.Nursery) -> RunResult:
        from eyrie_trio.protocol.fold import GROUPING, Timeline  # It is slow to import.

        assert self._run
        messages, files = Timeline(), []
        waiting: dict[str, Event] = {}
        asked: dict[str, trio.CancelScope] = {}
        async with aclosing(RunFollower(self._connect, self._run, None)) as events:
            async for event in events:
                kind, id_field = GROUPING.get(event["type"], ("unknown", "sessionSeq"))
                request_id = f"{kind} {event[id_field]}"
                if event["type"] == f"{kind}.requested":
                    waiting[request_id] = event
                elif event["type"] == f"{kind}.resolved":
                    waiting.pop(request_id, None)
                    asked.pop(request_id, trio.CancelScope()).cancel()
                elif kind == "message" and "parentToolCallId" not in event:
                    messages.add([event])
                elif event["type"] == "files.changed":
                    files = event["files"]
                self._has_ended = event["type"] == "run.completed"
                await result_of(self._on_event, event)
                if events.is_caught_up:  # Until then, a later event may show that a request has ended.
                    for request_id, request in waiting.items():
                        asked[request_id] = trio.CancelScope()
                        nursery.start_soon(self._answer, request, asked[request_id])
                    waiting.clear()
        said = [item for item in messages.items if item["type"] == "message" and item["role"] != "reasoning"]
        text = next((item["text"] for item in reversed(said) if item["text"]), "")
        return self._result(event, text, files)

    def _result(self, ending: Event, text: str, files: list[shapes.FileChange]) -> RunResult:
        fields = {name: ending.get(name) for name in RunResult.__annotations__}
        fields |= {"text": text, "files": files, "usage": ending.get("usage", {})}
        is_whole = ending["status"] == "completed" and ending.get("stopReason") not in ("maxTurns", "budget")
        if is_whole and "output_schema" in self._params and "output" not in ending:
            fields |= {"status": "failed", "error": dict(_NO_OUTPUT)}
        result: RunResult = without_absent(**fields)
        return result

    async def _answer(self, request: Event, scope: trio.CancelScope) -> None:
        api, session_id = self._api, request["sessionId"]
        with scope:
            if request["type"] == "approval.requested":
                answer = await result_of(self._on_approval, request)
                answer = answer if isinstance(answer, Mapping) else {"decision": answer}
                await deliver(partial(api.approval.respond, session_id, request["approvalId"], **answer))
            elif request["type"] == "input.requested":
                answers = await result_of(self._on_question, request)
                await deliver(partial(api.input.respond, session_id, request["inputId"], answers))
            else:
                await self._answer_call(request)

    async def _tidy_up(self) -> None:
        """Stops a turn that nobody attends any more, and deletes a new session that is of no further use."""
        api, session, run = self._api, self._session, self._run
        if run and not self._has_ended:
            await deliver(partial(api.turn.interrupt, run["sessionId"], run_id=run["id"]))
        if session is None:
            return
        is_unused = not run and "idempotency_key" not in self._params  # A retry needs the same session.
        if session.get("ephemeral"):
            await api.session.delete(session["id"])
        elif is_unused and "lastRunId" not in await api.session.get(session["id"]):
            await api.session.delete(session["id"])
            if "task_id" not in self._params:
                await api.task.delete(session["taskId"])


def _is_relative(path: str) -> bool:
    """Whether the path is relative on every system, since the daemon may run on another."""
    return bool(path) and not path.startswith(("/", "~")) and not ntpath.isabs(path)


async def result_of(function: Callable[[Any], Any], argument: object) -> Any:
    """Calls a function of the app's, which may be plain or async."""
    result = function(argument)
    return await result if inspect.isawaitable(result) else result


async def deliver(send: Callable[[], Awaitable[object]]) -> None:
    """Sends an answer again if its connection is lost, since the agent would wait for it for ever."""
    for seconds in RETRY_SECONDS:
        try:
            await send()
            return
        except ConnectionLostError:
            if seconds == RETRY_SECONDS[-1]:
                raise
        except EyrieError as error:
            if error.code == "resource.conflict":  # The request has already ended.
                return
            raise
        await trio.sleep(seconds)


async def _limit_once_cancelled(shielded: trio.CancelScope) -> None:
    try:
        await trio.sleep_forever()
    finally:
        shielded.relative_deadline = _WIND_DOWN_SECONDS
