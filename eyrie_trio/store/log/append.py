"""Appending to a log: which run an event belongs to, and how runs begin and end."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Final, NamedTuple, cast

import attrs

from eyrie_trio.protocol import events, signals
from eyrie_trio.protocol.events import BACKGROUND, OPEN_RUN, Body, ControlRequested, RunCompleted
from eyrie_trio.protocol.limits import OPEN_ITEMS_MAX
from eyrie_trio.protocol.options import TurnOptions
from eyrie_trio.protocol.requests import KIND_OF_EVENT, REQUEST_KINDS, Answer
from eyrie_trio.protocol.scalars import new_id
from eyrie_trio.protocol.shapes import ErrorInfo, Event, Interrupter, RunKind, SessionStatus
from eyrie_trio.protocol.validation import InvalidValueError
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.log import ancestry, auto_continue, tail
from eyrie_trio.store.log.effects import EFFECTS, closing_event
from eyrie_trio.store.log.secrets import mask
from eyrie_trio.store.log.tail import OpenItem, OpenRun, Tail, WorkFlag
from eyrie_trio.store.tables import agents, queue, sessions, usage
from eyrie_trio.store.tables.queue import UserPrompt
from eyrie_trio.text import repaired

_CRASHED = ErrorInfo(
    code="daemon.crashed", message="The daemon ended during this run. Send a prompt to go on."
)

_LOSSES: Final[dict[WorkFlag, tuple[str, str]]] = {
    "has_background_work": (
        "background.ended",
        "The agent's background work was ended before it had finished.",
    ),
    "has_scheduled_work": (
        "schedule.ended",
        "The agent's process has ended, so the work that it had scheduled will not run.",
    ),
}

# These events add to something that is already open, so they never begin background work.
_FOLLOW_UPS: Final = (
    events.MessageRetracted,
    events.ToolUpdated,
    events.ToolDelta,
    events.ToolCompleted,
    *(events.EVENT_TYPES[kind.event_types[1]].body for kind in REQUEST_KINDS.values()),
    RunCompleted,
)


class Claim(NamedTuple):
    """A run that has begun in the store, and that the agent has yet to be given."""

    run_id: str
    work: UserPrompt | ControlRequested
    queued_id: str | None = None

    @property
    def options(self) -> TurnOptions:
        return self.work.options if isinstance(self.work, UserPrompt) else TurnOptions()


class Outcome(NamedTuple):
    """The state of a log after a commit, for the live session to act on."""

    run: OpenRun | None
    claim: Claim | None
    has_background_work: bool
    has_scheduled_work: bool
    has_changed_options: bool  # The agent itself changed its mode, model or settings.
    failure: ErrorInfo | None  # The error of a run that this commit ended.
    unanswerable: Sequence[tuple[str, Answer]]  # Requests that no client can answer, each with its refusal.


class Interruption(NamedTuple):
    run_id: str | None  # None means any open run, as when the session is being stopped.
    by: Interrupter


def begins_background_work(body: Body) -> bool:
    is_work = body.declared and body.run_id == BACKGROUND and not isinstance(body, _FOLLOW_UPS)
    return bool(is_work) or type(body) is signals.Detached


@contextmanager
def appending(
    db: Database, session_id: str, interruption: Interruption | None = None, secrets: Collection[str] = ()
) -> Iterator["Log"]:
    """Opens a transaction on a session's log. Events and the state they cause are committed together."""
    with db.transaction():
        log = Log(Tail(db, session_id), interruption, secrets)
        yield log
        log.tail.save()
    db.counters.late_events_dropped += log.late_events


class Log:
    """A session's log during one transaction.

    At every commit a session has at most one open run, and has open items only if a run is open.
    """

    def __init__(self, tail: Tail, interruption: Interruption | None, secrets: Collection[str]) -> None:
        self.tail = tail
        self.db = tail.db
        self.session_id = tail.session_id
        self.claim: Claim | None = None
        self.late_events = 0
        self.has_ended_a_run = False
        self._unanswerable: list[tuple[str, Answer]] = []
        self._uncharged: list[signals.Used] = []
        self._has_changed_options = False
        self._failure: ErrorInfo | None = None
        self._interruption = interruption
        self._secrets = secrets

    @property
    def run(self) -> OpenRun | None:
        return self.tail.run

    @property
    def is_free(self) -> bool:
        """Whether a turn may begin. An open background run is ended to make room for one."""
        return self.run is None or self.run.kind == "background"

    @property
    def _interrupter(self) -> Interrupter | None:
        """Returns who has asked for the open run to end."""
        asked = self._interruption
        return asked.by if asked and self.run and asked.run_id in (self.run.id, None) else None

    def outcome(self) -> Outcome:
        return Outcome(
            self.run,
            self.claim,
            bool(self.tail.has_background_work),
            bool(self.tail.has_scheduled_work),
            self._has_changed_options,
            self._failure,
            tuple(self._unanswerable),
        )

    def append(self, bodies: Iterable[Body]) -> None:
        for body in bodies:
            if body.run_id == BACKGROUND and begins_background_work(body):
                self._begin_background_work()
            if type(body) is signals.Used:
                self._uncharged.append(body)
            elif body.declared is None:
                self._apply_signal(body)
            elif not self._is_for_open_run(body):
                self.late_events += 1
                self._mark_unanswerable(body)
            elif type(body) is RunCompleted:
                self._end_run(body)
            else:
                self._record(body)
        self._charge()
        if len(self.tail.items) > OPEN_ITEMS_MAX:
            self._close_oldest_items()

    def _charge(self) -> None:
        """Charges the latest run with what was reported. It must be called before a run begins or ends."""
        for used in filter(self._checked, usage.summed(self._uncharged)):
            usage.add(self.db, self.session_id, used.usage, used.model)
        self._uncharged.clear()

    # Beginning runs

    def begin(self, work: UserPrompt | events.ControlRequested) -> str:
        """Claims the session for a turn or a control command, and returns the run's id."""
        assert self.is_free
        if self.run:
            by = self._interrupter
            self._record_ending(RunCompleted("interrupted" if by else "completed", interrupted_by=by))
        auto_continue.cancel(self.db, self.session_id)
        if isinstance(work, UserPrompt):
            auto_continue.note_prompt(self.db, self.session_id, work)
            run_id = self._begin_run("turn", work.as_event())
        else:
            run_id = self._begin_run("control", work)
        self.claim = Claim(run_id, work)
        return run_id

    def begin_queued(self, running_max: int | None) -> None:
        """Begins the next queued prompt if it may start now. Otherwise the scheduler begins it later."""
        may_start = self.is_free and queue.has_its_turn(self.db, self.session_id, running_max)
        if may_start and (queued := queue.take_next(self.db, self.session_id)):
            queued_id, prompt = queued
            self.claim = Claim(self.begin(prompt), prompt, queued_id)

    def _begin_run(self, kind: RunKind, request: Body | None = None) -> str:
        self._charge()
        run = self.tail.run = OpenRun(new_id(), kind, self.tail.last_seq)
        if request:
            self._record(request)
        self._record(events.RunStarted(kind))
        for event in tail.take_waiting(self.db, self.tail.key):
            self.tail.write(event)
        return run.id

    # Ending runs

    def abort(self, error: ErrorInfo | None, status: SessionStatus) -> None:
        """Ends the open run and all background work, because their agent is gone.

        The run fails with `error`, or is interrupted if there is none.
        """
        self.lose_work("has_scheduled_work")
        self.lose_work("has_background_work")
        if self.run:
            self._end_run(RunCompleted("failed" if error else "interrupted", error=error))
        sessions.change(self.db, self.session_id, status=status)

    def _end_run(self, ending: RunCompleted) -> None:
        """Ends the open run. Each run passes through here once."""
        assert self.run
        by = self._interrupter
        if by and (ending.status != "completed" or self.run.kind == "background"):
            ending = RunCompleted("interrupted", usage=ending.usage, interrupted_by=by)
        self._close_items(keep_background=self.tail.has_background_work)
        if self._checked(ending) is None:  # The ending is invalid, but the run must still end.
            has_failed = ending.status not in ("completed", "interrupted")
            ending = RunCompleted("failed" if has_failed else ending.status)
        if self.run.kind == "turn" and (notice := auto_continue.plan(self.db, self.session_id, ending)):
            self._record(notice)
        # Queued prompts never wait behind background work, so losing it to a restart does not hold them.
        is_harmless = self.run.kind == "background" and (by == "shutdown" or ending.error == _CRASHED)
        self._record_ending(ending)
        if (by or ending.status != "completed") and not is_harmless:
            queue.hold(self.db, self.session_id)
        self._failure = ending.error
        self.has_ended_a_run = True
        if self.tail.has_background_work:
            self._begin_run("background")

    def _record_ending(self, ending: RunCompleted) -> None:
        """Stores an ending with all that its run used. An ending's own `usage` is the run's last report."""
        assert self.run
        self._charge()
        if ending.usage:
            usage.add(self.db, self.session_id, ending.usage, ending.model)
        used, model = usage.settle(self.db, self.run.id)
        self._record(attrs.evolve(ending, usage=used, model=model))

    def _close_items(self, *, keep_background: bool, keep_foreground: bool = False) -> None:
        items = self.tail.items
        for item in [item for item in items.values() if items.outlives_turn(item)]:
            items.put(item._replace(is_background=True))  # It stays so even if the call above it ends.
        for item in sorted(items.values(), reverse=True):
            if not (keep_background if item.is_background else keep_foreground):
                self._close(item)

    def _close_oldest_items(self) -> None:
        """Ends the oldest open items. Every transaction reads them all, so too many would slow the daemon."""
        for item in sorted(self.tail.items.values())[: -OPEN_ITEMS_MAX // 2]:
            self._close(item)
        text = f"The agent left over {OPEN_ITEMS_MAX} messages and calls unfinished. The oldest were ended."
        self._record(events.Notice("warning", "items.tooMany", text))

    def _close(self, item: OpenItem) -> None:
        closing = closing_event(item)
        self._record(closing)
        self._mark_unanswerable(closing)

    # Events

    def _is_for_open_run(self, body: Body) -> bool:
        """Whether the event may be stored. Nothing is ever added to a run that has ended."""
        run = self.tail.run
        if run and body.run_id == run.id:
            return True
        assert body.declared
        if body.run_id not in (BACKGROUND, OPEN_RUN) or type(body) is RunCompleted:
            return False
        return run is not None or body.declared.waits_for_run or type(body) is events.SessionUpdated

    def _record(self, body: Body) -> None:
        assert body.declared
        if (event := self._checked(body)) is None:
            self._mark_unanswerable(body)
            return
        if self._secrets:
            event = mask(event, self._secrets)
        if type(body) is events.SessionUpdated and (body.mode or body.model or body.session_config):
            self._has_changed_options = True
        if body.declared.waits_for_run and self.run is None:
            tail.add_waiting(self.db, self.tail.key, event)
        else:
            EFFECTS[body.declared.name](self.tail, event, body.run_id == BACKGROUND)

    def _checked(self, body: Body) -> Event | None:
        fields = body.declared or signals.FIELDS[type(body)]
        try:
            return fields.to_wire(body)
        except InvalidValueError as error:
            text = f"A {fields.name} event was skipped, because its {error.path} {error.problem}."
            self._record(events.Notice("warning", "event.invalid", repaired(text)))
            return None

    def _mark_unanswerable(self, body: Body) -> None:
        if body.declared and (kind := KIND_OF_EVENT.get(body.declared.name)):
            request_id = getattr(body, kind.id_attribute)
            if isinstance(request_id, Hashable):
                self._unanswerable.append((cast(str, request_id), kind.refusal))

    # Signals

    def _apply_signal(self, signal: Body) -> None:
        if type(signal) is signals.NoRaw:
            return
        if self._checked(signal) is None:
            if not isinstance(signal, signals.Detached | signals.BackgroundEnded | signals.AgentStopped):
                return
            signal = type(signal)(run_id=signal.run_id)  # Work has begun or ended, whatever its details.
        match signal:
            case signals.Detached(tool_call_id=tool_call_id):
                self._begin_background_work()
                if item := self.tail.items.tool(tool_call_id):
                    self.tail.items.put(item._replace(is_background=True))
            case signals.BackgroundEnded():
                if self._interrupter:
                    self.lose_work("has_background_work")
                self._end_background_work()
            case signals.Checkpoint(token=token) if self.run and signal.run_id in (self.run.id, OPEN_RUN):
                ancestry.save_checkpoint(self.db, self.run.id, token)
            case signals.PromptGiven():
                auto_continue.note_prompt_given(self.db, self.session_id)
            case signals.Scheduled(has_work=has_work):
                self.tail.set_flag("has_scheduled_work", has_work)
            case signals.Remember(key=key, value=value):
                agents.remember(self.db, self.tail.key, key, value)
            case signals.AgentStopped():
                self._agent_stopped(signal)

    def _agent_stopped(self, signal: signals.AgentStopped) -> None:
        self.lose_work("has_scheduled_work")
        if self.run is None:
            update = "UPDATE sessions SET status = 'suspended' WHERE key = ? AND status = 'idle'"
            self.db.execute(update, (self.tail.key,))
            self.db.touch("session", self.session_id)
        elif self.run.kind == "background" or self.run.id == signal.run_id:
            error = None if self._interrupter else signal.error
            self.abort(error, "error" if error else "idle")
        else:  # The open run waits for the next process.
            self.lose_work("has_background_work")
            self._close_items(keep_background=False, keep_foreground=True)

    def _begin_background_work(self) -> None:
        self.tail.set_flag("has_background_work", True)
        if self.run is None:
            self._begin_run("background")

    def lose_work(self, flag: WorkFlag) -> None:
        if getattr(self.tail, flag):
            self._record(events.Notice("warning", *_LOSSES[flag]))
            self.tail.set_flag(flag, False)

    def _end_background_work(self) -> None:
        self.tail.set_flag("has_background_work", False)
        if self.run and self.run.kind == "background":
            self._end_run(RunCompleted("completed"))
        else:
            self._close_items(keep_background=False, keep_foreground=True)


def recover(db: Database) -> None:
    """Ends what the previous daemon left open. If this daemon dies meanwhile, the next does the rest."""
    for (session_id,) in db.execute("SELECT session_id FROM runs WHERE status = 'running'").fetchall():
        with appending(db, session_id) as log:
            log.abort(_CRASHED, "suspended")
    for (session_id,) in db.execute("SELECT id FROM sessions WHERE has_scheduled_work").fetchall():
        with appending(db, session_id) as log:
            log.lose_work("has_scheduled_work")
    awake = "SELECT id FROM sessions WHERE status = 'idle' AND last_run_id IS NOT NULL"
    with db.transaction():
        db.execute("UPDATE sessions SET is_draft = 0 WHERE visibility = 'deleted' AND is_draft")
        db.execute("UPDATE sessions SET purge_requested_at = ? WHERE is_ephemeral", (db.now(),))
        for (session_id,) in db.execute(awake).fetchall():
            sessions.change(db, session_id, status="suspended")
