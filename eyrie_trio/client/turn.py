"""`Client.run`, which takes one turn from its prompt to its result, and answers the agent's requests."""

import ntpath
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal, NotRequired, TypedDict

from eyrie_trio.client.connection import Cancel, Driver, Reply
from eyrie_trio.client.iterators import RunFollower, persist
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, invalid
from eyrie_trio.protocol.methods import METHODS, Api
from eyrie_trio.protocol.scalars import Fields, without_absent
from eyrie_trio.protocol.shapes import Event

_WIND_DOWN_SECONDS: Final = 30.0  # How long a cancelled `run` waits for its turn to be interrupted.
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
        self, driver: Driver, answer_call: Callable[[Event], Awaitable[None]], params: Fields
    ) -> None:
        self._api, self._driver, self._answer_call = Api(self._call), driver, answer_call
        self._on_approval = params.pop("on_approval", lambda _request: _DENIAL)
        self._on_question: Callable[[Event], Any] = params.pop("on_question", lambda _request: {})
        self._on_event = params.pop("on_event", lambda _event: None)
        self._params = params
        self._replies: dict[str, Reply] = {}
        self._answering: dict[str, Cancel] = {}
        self._error: BaseException | None = None
        self._has_ended = False

    async def take(self) -> RunResult:
        try:
            return await self._follow(await self._start())
        finally:
            for cancel in self._answering.values():
                cancel()
            async with self._driver.despite_cancellation(_WIND_DOWN_SECONDS):
                with suppress(EyrieError):  # The turn's own outcome matters more than a failure to tidy up.
                    await self._tidy_up()

    async def _call(self, method: str, params: Fields) -> Any:
        """Keeps each reply, so that `_tidy_up` learns of a session or turn whose start was cancelled."""
        reply = self._replies[method] = (await self._driver.connect()).request(method, params)
        return await reply.result()

    async def _outcome(self, method: str) -> Any:
        with suppress(KeyError, EyrieError):
            return await self._replies[method].result()
        return None

    async def _start(self) -> shapes.Run:
        api, for_turn = self._api, METHODS["turn.start"].params
        params = {name: value for name, value in self._params.items() if name not in for_turn}
        session_id, key = self._params.get("session_id"), self._params.get("idempotency_key")
        if (session_id is None) != ("provider_id" in params):
            raise invalid("provider_id", "(for a new session) or session_id must be given, and not both")
        cwd = params.get("cwd", "." if session_id is None and "task_id" not in params else None)
        if isinstance(cwd, str) and _is_relative(cwd):
            params["cwd"] = Path(cwd)  # The client makes a `Path` absolute.
        if session_id is None:  # A key is good for one request, and `turn.start` needs the caller's.
            session_id = (await api.session.create(**params, idempotency_key=key and f"{key}/session"))["id"]
        elif params:
            await api.session.update(session_id, **params)
        given = {name: value for name, value in self._params.items() if name in for_turn}
        given["session_id"] = session_id
        return await api.turn.start(**given)

    async def _follow(self, run: shapes.Run) -> RunResult:
        from eyrie_trio.protocol.fold import GROUPING, Timeline  # It is slow to import.

        messages, files = Timeline(), []
        waiting: dict[str, Event] = {}
        async with aclosing(RunFollower(self._driver, run, None)) as events:
            async for event in events:
                kind, id_field = GROUPING.get(event["type"], ("unknown", "sessionSeq"))
                request_id = f"{kind} {event[id_field]}"
                if event["type"] == f"{kind}.requested":
                    waiting[request_id] = event
                elif event["type"] == f"{kind}.resolved":
                    waiting.pop(request_id, None)
                    self._answering.pop(request_id, bool)()
                elif kind == "message" and "parentToolCallId" not in event:
                    messages.add([event])
                elif event["type"] == "files.changed":
                    files = event["files"]
                self._has_ended = event["type"] == "run.completed"
                await self._driver.call_app(self._on_event, event)
                if events.is_caught_up:  # Until then, a later event may show that a request has ended.
                    await self._begin_answers(waiting, events)
        if self._error:
            raise self._error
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

    async def _begin_answers(self, waiting: dict[str, Event], events: RunFollower) -> None:
        for request_id in list(waiting):
            answer = partial(self._answer, request := waiting.pop(request_id), events)
            if self._driver.is_blocking and request["type"] != "clientTool.requested":
                await answer()  # The events that follow it show which other requests are still open.
                return
            self._answering[request_id] = self._driver.start(answer)

    async def _answer(self, request: Event, events: RunFollower) -> None:
        api, driver, session_id = self._api, self._driver, request["sessionId"]
        try:
            if request["type"] == "approval.requested":
                answer = await driver.call_app(self._on_approval, request)
                answer = answer if isinstance(answer, Mapping) else {"decision": answer}
                await persist(
                    driver, partial(api.approval.respond, session_id, request["approvalId"], **answer)
                )
            elif request["type"] == "input.requested":
                answers = await driver.call_app(self._on_question, request)
                await persist(driver, partial(api.input.respond, session_id, request["inputId"], answers))
            else:
                await self._answer_call(request)
        except driver.Cancelled:
            raise
        except BaseException as error:  # A callback may raise any, as `pytest.fail` does.
            self._error = error
            await events.aclose()

    async def _tidy_up(self) -> None:
        """Stops a turn that nobody attends any more, and deletes a new session that is of no further use."""
        api = self._api
        session, run = await self._outcome("session.create"), await self._outcome("turn.start")
        if run and not self._has_ended:
            await persist(self._driver, partial(api.turn.interrupt, run["sessionId"], run_id=run["id"]))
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
