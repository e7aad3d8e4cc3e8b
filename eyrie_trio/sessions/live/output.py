"""The provider task's reading side: what an agent says goes to its raw file, and then into the inbox."""

import base64
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, Final

import attrs
import orjson
import trio

from eyrie_trio.protocol import events
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.limits import WAITING_EVENTS_MAX
from eyrie_trio.protocol.shapes import UsageLimit
from eyrie_trio.protocol.signals import ENDINGS, AgentStopped, BackgroundEnded, Detached
from eyrie_trio.protocol.validation import InvalidValueError, check_for
from eyrie_trio.providers.contract import Emit, Line
from eyrie_trio.sessions.live.context import LiveContext, run_hook
from eyrie_trio.sessions.live.state import Input, Run
from eyrie_trio.store.files.raw import RawFiles
from eyrie_trio.store.files.uploads import Uploads
from eyrie_trio.store.log.append import Claim, begins_background_work
from eyrie_trio.store.tables.queue import UserPrompt

_NOTED: Final = frozenset({events.LimitsUpdated, events.ToolCompleted})
_EMPTY_TURN: Final = "The agent ended the turn without any output."


@attrs.define(eq=False)
class RawCapture:
    """Writes one agent process's lines to raw files. It stops for good once the agent is told a secret."""

    _files: RawFiles
    _session_id: str
    _secrets: Collection[str]
    run_id: str | None = None  # The run that the process was started for, or is at work on.
    _is_stopped: bool = False

    def keep(self, lines: Sequence[Line]) -> None:
        if self._is_stopped or self.run_id is None:
            return
        for secret in self._secrets:  # A resumed agent remembers what an earlier process was told.
            quoted = orjson.dumps(secret)[1:-1]
            lines = [Line([raw for raw in raws if quoted not in raw], bodies) for raws, bodies in lines]
        self._files.append(self._session_id, self.run_id, lines)

    def stop(self) -> None:
        self._is_stopped = True
        self._files.close(self._session_id)


class Output:
    """Passes on what the agent and the session say. A run's ending first waits for the run's hooks."""

    def __init__(self, live: LiveContext, move: Callable[[Input], None]) -> None:
        self.provider_id = ""
        self.is_scripted = False
        self._live = live
        self._services = live.services
        self._catalog = live.services.catalog
        self._state = live.state
        self._capture = RawCapture(live.services.raw_files, live.id, ())
        self._move = move
        self._lock = trio.StrictFIFOLock()
        self._needs_login = False  # Whether the run that the agent was last given goes to the model.
        self._silent_run_id: str | None = None  # The agent's turn, for as long as it has no output.

    def begin_process(self) -> None:
        self._capture = RawCapture(self._services.raw_files, self._live.id, self._live.memory.secrets)
        self._capture.run_id = self._state.open_run.id if self._state.open_run else None

    def stop_raw_capture(self) -> None:
        self._capture.stop()

    def begin_run(self, claim: Claim) -> None:
        self._capture.run_id = claim.run_id
        # An agent answers some slash commands by itself.
        self._needs_login = isinstance(claim.work, UserPrompt) and not claim.work.text.startswith("/")
        is_watched = isinstance(claim.work, UserPrompt) and not self.is_scripted
        self._silent_run_id = claim.run_id if is_watched else None

    async def emit(self, lines: Sequence[Line]) -> None:
        """Takes the lines of one read of the agent's pipe."""
        self._live.quiet_since = trio.current_time()
        await self._acquire_lock()
        try:
            for piece, bodies in _cut_after_endings(lines):
                await self._keep_raw(piece, bodies)
                await self._send(bodies)
        finally:
            self._lock.release()

    async def send(self, bodies: Sequence[events.Body]) -> None:
        """Logs the session's own events, after all that the agent has said so far."""
        if bodies:
            await self._acquire_lock()
            try:
                await self._send(bodies)
            finally:
                self._lock.release()

    async def _acquire_lock(self) -> None:
        """Keeps anything from overtaking an ending that waits for its hooks. It yields only if it must."""
        try:
            self._lock.acquire_nowait()
        except trio.WouldBlock:
            await self._lock.acquire()

    async def _keep_raw(self, lines: Sequence[Line], bodies: Sequence[events.Body]) -> None:
        state = self._state
        if state.open_run is None and any(map(begins_background_work, bodies)):
            with suppress(EyrieError):  # The run is opened first, so that its file has its first lines.
                await self._live.submit(lambda log: log.append([Detached()]))
        if state.open_run and state.open_run.kind == "background":
            self._capture.run_id = state.open_run.id
        self._capture.keep(lines)

    async def _send(self, bodies: Sequence[events.Body]) -> None:
        start = 0
        for index, body in enumerate(bodies):
            if type(body) in ENDINGS:
                await self._pass_on(bodies[start:index])
                await self._pass_on_ending(body)
                start = index + 1
        await self._pass_on(bodies[start:])

    async def _pass_on(self, bodies: Sequence[events.Body]) -> None:
        if bodies:
            if self._silent_run_id and any(_is_output(body, self._silent_run_id) for body in bodies):
                self._silent_run_id = None
            if not _NOTED.isdisjoint(map(type, bodies)):
                bodies = [noted for body in bodies for noted in self._note(body)]
            await self._live.send(bodies)

    def _note(self, body: events.Body) -> list[events.Body]:
        """Tells the catalog of the provider's usage limits, and stores a tool's pictures as uploads."""
        if type(body) is events.LimitsUpdated:
            with suppress(InvalidValueError):  # The log reports invalid limits.
                self._catalog.note_limits(self.provider_id, check_for(list[UsageLimit])(body.limits))
        elif type(body) is events.ToolCompleted and body.pictures:
            return [*keep_pictures(self._services.uploads, self._live.id, body), body]
        return [body]

    async def _pass_on_ending(self, ending: events.Body) -> None:
        """Runs the run's closing hooks, sends its ending to the writer, and waits until that is committed."""
        state, run = self._state, self._state.open_run
        ends_claim = state.is_claimed(ending.run_id) and type(ending) is not BackgroundEnded
        ends_background = run and run.kind == "background" and type(ending) is not events.RunCompleted
        has_hooks = ends_background or (ends_claim and state.is_with_agent)
        if ends_claim and state.run is not Run.IN_DAEMON:
            self._move(Input.END)
        elif ends_background:
            self._move(Input.BACKGROUND_GONE)
        if type(ending) is events.RunCompleted and ends_claim and state.claim:
            _check_output(ending, state.claim.options.output_schema)
        self._note_login(ending, needed_login=ends_claim and self._needs_login)
        closing: list[events.Body] = []
        if ending.run_id == self._silent_run_id and _claims_success(ending):
            closing.append(events.Notice("warning", "turn.empty", _EMPTY_TURN, run_id=ending.run_id))
        if run and has_hooks:
            for hook in self._services.hooks.before_ending:
                closing += await run_hook(hook, self._live.id, run.id)
        await self._live.send([*closing, ending])
        await self._live.catch_up()

    def _note_login(self, ending: events.Body, *, needed_login: bool) -> None:
        match ending:
            case events.RunCompleted(error=error) | AgentStopped(error=error) if error:
                if error["code"] == "provider.unauthenticated":
                    self._catalog.note_refused_login(self.provider_id, error["message"])
            case events.RunCompleted(status="completed") if needed_login:
                self._catalog.note_good_login(self.provider_id)


def _check_output(ending: events.RunCompleted, schema: Mapping[str, Any] | None) -> None:
    """Fails a run whose output does not fit its schema, which the model's API may not have checked."""
    if schema and ending.status == "completed" and ending.output is not None:
        from eyrie_trio.sessions.output_schemas import problem_with

        if problem := problem_with(ending.output, schema):
            ending.status, ending.stop_reason, ending.output = "failed", None, None
            ending.error = {"code": "provider.failed", "message": problem}


def _cut_after_endings(lines: Sequence[Line]) -> Iterator[tuple[Sequence[Line], list[events.Body]]]:
    """Splits a read after each ending, since what follows belongs in another run's raw file."""
    bodies = [body for _raws, meaning in lines for body in meaning]
    if ENDINGS.isdisjoint(map(type, bodies)):
        yield lines, bodies
        return
    cuts = [n for n, (_raws, meaning) in enumerate(lines, 1) if not ENDINGS.isdisjoint(map(type, meaning))]
    for start, end in pairwise([0, *cuts, len(lines)]):
        if piece := lines[start:end]:
            yield piece, [body for _raws, meaning in piece for body in meaning]


def _is_output(body: events.Body, run_id: str) -> bool:
    match body:
        case events.ContextCompacted() | events.Notice(code="context.cleared" | "hook.blocked"):
            return True  # A turn that compacts, clears or is blocked has no other output.
        case events.Notice(level="info") | events.ContextUpdated() | events.LimitsUpdated():
            return False
        case events.MessageCompleted(text=None | ""):
            return False
    return body.run_id == run_id and body.declared is not None and body.declared.name != "session.updated"


def _claims_success(ending: events.Body) -> bool:
    """Whether the run ended normally. Any other ending already explains why there was no output."""
    match ending:
        case events.RunCompleted(status="completed", stop_reason=None | "endTurn", output=None):
            return True
    return False


def keep_pictures(uploads: Uploads, session_id: str, call: events.ToolCompleted) -> list[events.Body]:
    """Stores a call's pictures as its `images`. Returns a notice for each that cannot be stored."""
    notices: list[events.Body] = []
    for encoded, mime_type in call.pictures:
        try:
            upload_id = uploads.store(session_id, base64.b64decode(encoded), str(mime_type))
        except (EyrieError, TypeError, ValueError) as error:
            text = f"An image from a tool could not be kept: {error}"
            notices.append(events.Notice("warning", "image.skipped", text))
        else:
            call.images = [*(call.images or ()), {"uploadId": upload_id, "mimeType": str(mime_type)}]
    call.pictures = ()
    return notices


class EarlyNotices:
    """Holds back the notices of an agent that was started ahead of any work, until it has work.

    They tell how this process was started, which may be untrue of the one that takes the next run.
    """

    def __init__(self, emit: Emit, *, is_early: bool) -> None:
        self._emit = emit
        self._is_holding = is_early
        self._held = deque[events.Notice](maxlen=WAITING_EVENTS_MAX)

    async def emit(self, lines: Sequence[Line]) -> None:
        if self._is_holding:
            bodies = [body for line in lines for body in line.bodies]
            if any(map(begins_background_work, bodies)):
                lines = [Line((), self.release()), *lines]
            else:
                self._held += (body for body in bodies if type(body) is events.Notice)
                lines = [
                    Line(raws, [it for it in said if type(it) is not events.Notice]) for raws, said in lines
                ]
        await self._emit(lines)

    def holds(self, code: str) -> bool:
        return any(notice.code == code for notice in self._held)

    def release(self) -> list[events.Body]:
        """Returns the held notices, and lets later ones pass."""
        self._is_holding, held = False, list[events.Body](self._held)
        self._held.clear()
        return held
