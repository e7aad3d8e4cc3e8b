"""The provider task's reading side: what an agent says goes to its raw file, and then into the inbox."""

import base64
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, Final

import orjson
import trio

from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import (
    Body,
    ContextCompacted,
    ContextUpdated,
    LimitsUpdated,
    MessageCompleted,
    Notice,
    RunCompleted,
    ToolCompleted,
)
from eyrie_trio.protocol.limits import WAITING_EVENTS_MAX
from eyrie_trio.protocol.shapes import UsageLimit
from eyrie_trio.protocol.signals import ENDINGS, AgentStopped, BackgroundEnded, Detached
from eyrie_trio.protocol.validation import InvalidValueError, check_for
from eyrie_trio.providers.contract import Emit, Line
from eyrie_trio.sessions.live.inbox import Inbox
from eyrie_trio.sessions.live.services import Services, run_hook
from eyrie_trio.sessions.live.state import Input, Run, SessionState
from eyrie_trio.store.files.raw import RawFiles
from eyrie_trio.store.files.uploads import Uploads
from eyrie_trio.store.log.append import Claim, begins_background_work
from eyrie_trio.store.tables.queue import UserPrompt

_NOTED: Final = frozenset({LimitsUpdated, ToolCompleted})
_EMPTY_TURN: Final = "The agent ended the turn without any output."


# Which of an agent's lines are kept raw.


class RawCapture:
    """The capture of one agent process. It stops for good when that process is told a secret."""

    def __init__(self, files: RawFiles, session_id: str, secrets: Collection[str]) -> None:
        self.run_id: str | None = None  # The run that the process was started for, or is at work on.
        self._files = files
        self._session_id = session_id
        self._secrets = secrets
        self._is_stopped = False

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
    def __init__(
        self,
        services: Services,
        session_id: str,
        state: SessionState,
        inbox: Inbox,
        move: Callable[[Input], None],
    ) -> None:
        self.capture = RawCapture(services.raw_files, session_id, ())
        self.quiet_since = 0.0
        self.provider_id = ""
        self.is_scripted = False
        self._services = services
        self._session_id = session_id
        self._state = state
        self._inbox = inbox
        self._move = move
        self._line = trio.StrictFIFOLock()
        self._needs_login = False  # Whether the run that the agent was last given goes to the model.
        self._silent_run_id: str | None = None  # The turn that the agent has, until it says something.

    def begin_process(self, secrets: Collection[str]) -> None:
        self.capture = RawCapture(self._services.raw_files, self._session_id, secrets)
        self.capture.run_id = self._state.open_run.id if self._state.open_run else None

    def begin_run(self, claim: Claim) -> None:
        self.capture.run_id = claim.run_id
        # An agent answers some slash commands by itself.
        self._needs_login = isinstance(claim.work, UserPrompt) and not claim.work.text.startswith("/")
        is_watched = isinstance(claim.work, UserPrompt) and not self.is_scripted
        self._silent_run_id = claim.run_id if is_watched else None

    async def emit(self, lines: Sequence[Line]) -> None:
        """One pipe read."""
        self.quiet_since = trio.current_time()
        await self._wait_in_line()
        try:
            for piece, bodies in _cut_after_endings(lines):
                await self._keep_raw(piece, bodies)
                await self._send(bodies)
        finally:
            self._line.release()

    async def send(self, bodies: Sequence[Body]) -> None:
        """What the session has to say itself, after all that the agent has said so far."""
        if bodies:
            await self._wait_in_line()
            try:
                await self._send(bodies)
            finally:
                self._line.release()

    async def _wait_in_line(self) -> None:
        """Nothing overtakes an ending that waits for its hooks. It yields only if it must."""
        try:
            self._line.acquire_nowait()
        except trio.WouldBlock:
            await self._line.acquire()

    async def _keep_raw(self, lines: Sequence[Line], bodies: Sequence[Body]) -> None:
        state = self._state
        if state.open_run is None and any(map(begins_background_work, bodies)):
            with suppress(EyrieError):  # The run is opened first, so that its file has its first lines.
                await self._inbox.submit(lambda log: log.append([Detached()]))
        if state.open_run and state.open_run.kind == "background":
            self.capture.run_id = state.open_run.id
        self.capture.keep(lines)

    async def _send(self, bodies: Sequence[Body]) -> None:
        start = 0
        for index, body in enumerate(bodies):
            if type(body) in ENDINGS:
                await self._pass_on(bodies[start:index])
                await self._pass_on_ending(body)
                start = index + 1
        await self._pass_on(bodies[start:])

    async def _pass_on(self, bodies: Sequence[Body]) -> None:
        if bodies:
            if self._silent_run_id and any(_is_output(body, self._silent_run_id) for body in bodies):
                self._silent_run_id = None
            if not _NOTED.isdisjoint(map(type, bodies)):
                bodies = [noted for body in bodies for noted in self._note(body)]
            await self._inbox.send(bodies)

    def _note(self, body: Body) -> list[Body]:
        """Quotas are the provider's too, and a tool's pictures become uploads."""
        if type(body) is LimitsUpdated:
            with suppress(InvalidValueError):  # The log says so.
                self._services.catalog.note_limits(self.provider_id, check_for(list[UsageLimit])(body.limits))
        elif type(body) is ToolCompleted and body.pictures:
            return [*keep_pictures(self._services.uploads, self._session_id, body), body]
        return [body]

    async def _pass_on_ending(self, ending: Body) -> None:
        """It waits for its run's hooks, and this returns once the state has followed it."""
        state, run = self._state, self._state.open_run
        ends_claim = state.is_claimed(ending.run_id) and type(ending) is not BackgroundEnded
        ends_background = run and run.kind == "background" and type(ending) is not RunCompleted
        has_hooks = ends_background or (ends_claim and state.is_with_agent)
        if ends_claim and state.run is not Run.IN_DAEMON:
            self._move(Input.END)
        elif ends_background:
            self._move(Input.BACKGROUND_GONE)
        if type(ending) is RunCompleted and ends_claim and state.claim:
            _check_output(ending, state.claim.options.output_schema)
        self._note_login(ending, needed_login=ends_claim and self._needs_login)
        last_words: list[Body] = []
        if ending.run_id == self._silent_run_id and _claims_success(ending):
            last_words.append(Notice("warning", "turn.empty", _EMPTY_TURN, run_id=ending.run_id))
        if run and has_hooks:
            for hook in self._services.hooks.before_ending:
                last_words += await run_hook(hook, self._session_id, run.id)
        await self._inbox.send([*last_words, ending])
        await self._inbox.catch_up()

    def _note_login(self, ending: Body, *, needed_login: bool) -> None:
        match ending:
            case RunCompleted(error=error) | AgentStopped(error=error) if error:
                if error["code"] == "provider.unauthenticated":
                    self._services.catalog.note_refused_login(self.provider_id, error["message"])
            case RunCompleted(status="completed") if needed_login:
                self._services.catalog.note_good_login(self.provider_id)


def _check_output(ending: RunCompleted, schema: Mapping[str, Any] | None) -> None:
    """Fails a run whose output does not fit. An agent leaves that to the model's API, which may not check."""
    if schema and ending.status == "completed" and ending.output is not None:
        from eyrie_trio.sessions.output_schemas import problem_with

        if problem := problem_with(ending.output, schema):
            ending.status, ending.stop_reason, ending.output = "failed", None, None
            ending.error = {"code": "provider.failed", "message": problem}


def _cut_after_endings(lines: Sequence[Line]) -> Iterator[tuple[Sequence[Line], list[Body]]]:
    """Pieces of a read, each with its bodies. What follows an ending belongs to another run's raw file."""
    bodies = [body for _raws, meaning in lines for body in meaning]
    if ENDINGS.isdisjoint(map(type, bodies)):
        yield lines, bodies
        return
    cuts = [n for n, (_raws, meaning) in enumerate(lines, 1) if not ENDINGS.isdisjoint(map(type, meaning))]
    for start, end in pairwise([0, *cuts, len(lines)]):
        if piece := lines[start:end]:
            yield piece, [body for _raws, meaning in piece for body in meaning]


def _is_output(body: Body, run_id: str) -> bool:
    match body:
        case ContextCompacted() | Notice(code="context.cleared" | "hook.blocked"):
            return True  # It is all that such a turn has to say.
        case Notice(level="info") | ContextUpdated() | LimitsUpdated():
            return False
        case MessageCompleted(text=None | ""):
            return False
    return body.run_id == run_id and body.declared is not None and body.declared.name != "session.updated"


def _claims_success(ending: Body) -> bool:
    """Any other ending says for itself why there is nothing."""
    match ending:
        case RunCompleted(status="completed", stop_reason=None | "endTurn", output=None):
            return True
    return False


def keep_pictures(uploads: Uploads, session_id: str, call: ToolCompleted) -> list[Body]:
    """Makes them the call's `images`. Returns a notice for each that cannot be kept."""
    notices: list[Body] = []
    for encoded, mime_type in call.pictures:
        try:
            upload_id = uploads.store(session_id, base64.b64decode(encoded), str(mime_type))
        except (EyrieError, TypeError, ValueError) as error:
            notices.append(
                Notice("warning", "image.skipped", f"An image from a tool could not be kept: {error}")
            )
        else:
            call.images = [*(call.images or ()), {"uploadId": upload_id, "mimeType": str(mime_type)}]
    call.pictures = ()
    return notices


# The notices of an agent that was started ahead of any work.


class EarlyNotices:
    """Holds them until it has work. They tell how it was started, which may be untrue of the next process."""

    def __init__(self, emit: Emit, *, is_early: bool) -> None:
        self._emit = emit
        self._is_holding = is_early
        self._held = deque[Notice](maxlen=WAITING_EVENTS_MAX)

    async def emit(self, lines: Sequence[Line]) -> None:
        if self._is_holding:
            bodies = [body for line in lines for body in line.bodies]
            if any(map(begins_background_work, bodies)):
                lines = [Line((), self.release()), *lines]
            else:
                self._held += (body for body in bodies if type(body) is Notice)
                lines = [Line(raws, [it for it in said if type(it) is not Notice]) for raws, said in lines]
        await self._emit(lines)

    def holds(self, code: str) -> bool:
        return any(notice.code == code for notice in self._held)

    def release(self) -> list[Body]:
        """Gives those held, and holds no more."""
        self._is_holding, held = False, list[Body](self._held)
        self._held.clear()
        return held
