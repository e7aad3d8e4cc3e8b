"""Records each run: a snapshot before it, looks at its checkout while it runs, and a record at its end.

A look compares the checkout with the snapshot. The snapshot and what each look found are saved in the run's
scratch folder, so that the next daemon can finish the record if this one is killed.
"""

import json
import logging
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, Final

import attrs
import trio

from eyrie_trio import host
from eyrie_trio.concurrency import both
from eyrie_trio.git import reflog
from eyrie_trio.git.diffs import shown_path
from eyrie_trio.git.layout import checkout_of, folders_above
from eyrie_trio.protocol.errors import EyrieError, over_limit
from eyrie_trio.protocol.events import Body, FilesChanged, Notice
from eyrie_trio.protocol.limits import CHANGED_FILES_MAX, SNAPSHOT_SECONDS_MAX
from eyrie_trio.protocol.shapes import Event
from eyrie_trio.store.db.database import Commit, Database
from eyrie_trio.store.log.tail import OpenItems
from eyrie_trio.store.tables import runs, sessions
from eyrie_trio.store.tables.sessions import SessionRow
from eyrie_trio.text import repaired
from eyrie_trio.undo.activity import Activity, Span, is_within
from eyrie_trio.undo.attribution import ChangeTracker
from eyrie_trio.undo.blobs import Lease
from eyrie_trio.undo.disk import Disk
from eyrie_trio.undo.record_store import RecordStore, as_event
from eyrie_trio.undo.records import Kept, Record
from eyrie_trio.undo.restore import remove_unfinished
from eyrie_trio.undo.snapshot import Cache, Snapshot

_SNAPSHOT_FILE: Final = "snapshot.json"
_STEPS_FILE: Final = "steps.json"

CATCH_UP_SECONDS: Final = 3

_CHECKOUTS_REMEMBERED: Final = 32
_SKIPPED_RUNS_MAX: Final = 32

_QUIET_LOOK_SECONDS: Final = 0.5
_QUIET_REST: Final = 20  # Each look between tool calls is followed by a rest this many times as long.

_logger = logging.getLogger(__name__)


@attrs.define
class _Checkout:
    cache: Cache = attrs.Factory(Cache)
    problem: str = ""
    pause: int = 1  # In runs. It doubles with each failure in a row.
    runs_to_skip: int = 0


@attrs.define
class _Watch:
    """An open run. `others` are the runs of other sessions that were open at the same time."""

    run_id: str
    session: SessionRow
    reach: set[str]  # The checkouts that it may work in.
    activity: Activity
    began: float = attrs.Factory(time.time)
    others: dict[str, tuple[set[str], Activity]] = attrs.Factory(dict)  # By run id.
    tracker: ChangeTracker | None = None  # None if the run has no snapshot.
    checkout: _Checkout = attrs.Factory(_Checkout)
    resources: ExitStack = attrs.Factory(ExitStack)
    looking: trio.Lock = attrs.Factory(trio.Lock)
    look_scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    quiet_scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    is_look_due: bool = False
    is_closing: bool = False
    has_ended: bool = False

    def is_shared(self, snapshot: Snapshot) -> bool:
        """Whether another session has called a tool that could have written in this checkout."""
        return any(
            activity.may_have_written
            and (
                not snapshot.tops().isdisjoint(reach)
                or any(is_within(snapshot.top, place) and not checkout_of(place) for place in reach)
                or any(checkout_of(os.path.dirname(path)) in snapshot.tops() for path in activity.edited())
            )
            for reach, activity in self.others.values()
        )


class Recorder:
    def __init__(self, db: Database, store: RecordStore, nursery: trio.Nursery) -> None:
        self._db = db
        self._store = store
        self._nursery = nursery
        self._quiet_turn = trio.StrictFIFOLock()
        self._worktrees: dict[str, str] = {}  # By session: the folder that its agent has moved to.
        self._checkouts: dict[str, _Checkout] = {}
        self._watches: dict[str, _Watch] = {}  # By session.
        self._left_behind = store.blobs.left_behind()
        for folder in self._left_behind:
            remove_unfinished(folder)
        if not self._left_behind:
            store.has_caught_up.set()

    async def catch_up(self, *, is_on: bool) -> None:
        """Records the runs that were open when the last daemon was killed."""
        try:
            while self._left_behind:
                folder = self._left_behind.pop()
                with suppress(EyrieError, OSError, ValueError), self._store.blobs.lease(folder) as lease:
                    run_id, snapshot, *stashed = json.loads((folder / _SNAPSHOT_FILE).read_text())
                    lease.stashed.update(*stashed)  # Version 0.2 had no stash.
                    if is_on and not self._store.has(run_id):
                        with _in_time():
                            self._store.keep(run_id, await _recover_record(snapshot, lease))
        finally:
            self._store.has_caught_up.set()

    async def before_prompt(self, session_id: str, run_id: str) -> list[Body]:
        session = sessions.require(self._db, session_id)
        if not self._db.is_in_place():
            return []
        if top := checkout_of(session.cwd):
            # Otherwise this run's changes could pass for those of a run that a kill cut short.
            with trio.move_on_after(CATCH_UP_SECONDS):
                await self._store.has_caught_up.wait()
        watch = self._begin(session_id, run_id)
        if not top:
            return []
        checkout = watch.checkout = self._checkout(top)
        if checkout.runs_to_skip:
            checkout.runs_to_skip -= 1
            problem = f"It followed a snapshot that failed. {checkout.problem}"
            return [self._give_up(run_id, problem, None)]
        try:
            with _in_time():
                lease = watch.resources.enter_context(self._store.blobs.lease())
                take_snapshot = partial(Snapshot.take, top, lease, checkout.cache)
                snapshot, noted = await both(take_snapshot, partial(reflog.note, top, [""]))
                noted |= await reflog.note(top, [f"{name}/" for name in snapshot.repositories()])
            if snapshot.leaves_out(session.cwd):
                self._store.keep_problem(run_id, f"Its folder is ignored by the repository at {top}.")
                return []
            tracker = ChangeTracker(snapshot, lease, watch.activity, watch.began, noted)
            saved = json.dumps([run_id, snapshot.as_json(), lease.stashed])
            (lease.folder / _SNAPSHOT_FILE).write_text(saved)
            await _save_steps(tracker)
        except (EyrieError, OSError) as error:
            watch.resources.close()  # The turn may need the room that the copies took.
            return [self._give_up(run_id, str(error), checkout)]
        watch.reach |= snapshot.tops()
        watch.tracker = tracker
        self._nursery.start_soon(self._look_while_quiet, watch)
        return []

    async def before_answer(self, session_id: str) -> None:
        """Looks at the checkout while the agent still waits, so that the user's edits are known as theirs."""
        if (watch := self._watches.get(session_id)) and watch.activity.is_waiting:
            await self._look(watch)

    @asynccontextmanager
    async def syncing(self, top: str) -> AsyncIterator[None]:
        """Looks at a checkout before and after the block, so that its changes count for no open run."""
        watches = [w for w in self._watches.values() if w.tracker and w.tracker.snapshot.top == top]
        for watch in watches:
            await self._look(watch)
            watch.activity.is_syncing = True
        try:
            yield
        finally:
            for watch in watches:
                await self._look(watch)
                watch.activity.is_syncing = False

    async def before_ending(self, session_id: str, run_id: str) -> list[Body]:
        watch = self._watches.get(session_id)
        if not watch or watch.run_id != run_id or not watch.tracker or not self._db.is_in_place():
            return []
        tracker, checkout = watch.tracker, watch.checkout
        watch.is_closing = True
        try:
            async with watch.looking:  # A look that is under way may still tell two changes apart.
                with _in_time():
                    record = await tracker.close()
                    record = record._replace(is_shared=watch.is_shared(tracker.snapshot))
                    events = await _as_events(record, tracker.lease)
        except (EyrieError, OSError) as error:
            is_too_much = isinstance(error, EyrieError) and error.code == "limit.exceeded"
            return [self._give_up(run_id, str(error), checkout if is_too_much else None)]
        finally:
            self._release_if_ended(watch)
        checkout.pause = 1
        self._store.keep(run_id, record)
        if folder := watch.activity.worktree:
            text = f"The agent has moved to a worktree of its own, {folder}. Diff and undo do not cover it."
            events.insert(0, Notice("warning", "snapshot.elsewhere", text))
        return events

    def begin_rewind(self, session_id: str, run_id: str) -> None:
        """Notes that the daemon writes in the session's checkout, until the run ends."""
        self._begin(session_id, run_id).activity.spans.append(Span(time.time()))

    def forget_worktree(self, session_id: str) -> None:
        """Notes that the session's next agent starts in the session's own folder."""
        self._worktrees.pop(session_id, None)
        if watch := self._watches.get(session_id):
            watch.activity.worktree = None

    def _begin(self, session_id: str, run_id: str) -> _Watch:
        self._end(session_id)
        session = sessions.require(self._db, session_id)
        activity = Activity(session.cwd, worktree=self._worktrees.pop(session_id, None))
        watch = _Watch(run_id, session, _reach_of(session), activity)
        for item in OpenItems(self._db, session.key).values():  # The jobs that earlier turns left running.
            if item.kind == "tool":
                call = {"toolCallId": item.id, "name": item.name, "kind": item.tool_kind}
                activity.follow({"type": "tool.started", **call}, watch.began)
        for other in self._watches.values():
            watch.others[other.run_id] = other.reach, other.activity
            other.others[run_id] = watch.reach, activity
        self._watches[session_id] = watch
        self._note_background_runs()
        return watch

    def after_commit(self, commit: Commit) -> None:
        """Follows the watched runs' events, and ends the watch of each run that has ended."""
        if self._watches and commit.revisions:
            self._note_background_runs()
        for session_id in commit.appended_to.keys() & self._watches.keys():
            watch, is_changed = self._watches[session_id], ("session", session_id) in commit.revisions
            has_ended = is_changed and runs.open_run_id(self._db, session_id) != watch.run_id
            self._follow(watch, commit.appended_to[session_id], can_look=not has_ended)
            if has_ended:
                self._end(session_id)

    def _follow(self, watch: _Watch, events: list[Event], *, can_look: bool) -> None:
        """Follows the run's new events, and has the checkout looked at if they call for it."""
        now, activity, has_moved = time.time(), watch.activity, False
        for event in events:
            has_moved |= activity.follow(event, now)
        if not (tracker := watch.tracker) or not can_look:
            return
        if (has_moved or activity.is_working) and not watch.is_shared(tracker.snapshot):
            # The run has had the checkout to itself until now. After a kill, later changes are in doubt.
            with suppress(OSError):
                os.utime(tracker.lease.folder / _SNAPSHOT_FILE)
        if has_moved and not watch.is_look_due:
            watch.is_look_due = True
            self._nursery.start_soon(self._look, watch)

    async def _look_while_quiet(self, watch: _Watch) -> None:
        """Finds what the user edits while the model writes, before a call can change the same file."""
        with watch.quiet_scope:
            while True:
                await trio.sleep(_QUIET_LOOK_SECONDS)
                async with self._quiet_turn:
                    if not (watch.activity.is_working or watch.activity.is_waiting or watch.looking.locked()):
                        started = trio.current_time()
                        await self._look(watch)
                        await trio.sleep(_QUIET_REST * (trio.current_time() - started))

    async def _look(self, watch: _Watch) -> None:
        """Looks at the checkout. A failure only leaves more in doubt, and the run's last look reports it."""
        try:
            async with watch.looking:
                watch.is_look_due = False
                if watch.tracker and not watch.is_closing and self._db.is_in_place():
                    watch.look_scope = trio.CancelScope()
                    with suppress(EyrieError, OSError), _in_time(), watch.look_scope:
                        await watch.tracker.look()
                        await _save_steps(watch.tracker)
        except Exception:
            _logger.exception("The checkout of session %s could not be looked at", watch.session.id)
        finally:
            self._release_if_ended(watch)

    def _end(self, session_id: str) -> None:
        if watch := self._watches.pop(session_id, None):
            watch.is_closing = watch.has_ended = True
            watch.look_scope.cancel()
            watch.quiet_scope.cancel()
            if watch.activity.worktree:
                self._worktrees[session_id] = watch.activity.worktree
            self._release_if_ended(watch)

    def _release_if_ended(self, watch: _Watch) -> None:
        """Frees an ended run's scratch folder, unless a look that is under way still needs it."""
        if watch.has_ended and not watch.looking.locked():
            watch.resources.close()
            self._store.check_size()

    def _note_background_runs(self) -> None:
        for session_id, run_id in runs.in_background(self._db):
            unaware = [w for own, w in self._watches.items() if own != session_id and run_id not in w.others]
            if unaware and (session := sessions.find(self._db, session_id)):
                job = _reach_of(session), Activity(session.cwd, [Span(time.time())])
                for watch in unaware:
                    watch.others[run_id] = job

    def _checkout(self, top: str) -> _Checkout:
        checkout = self._checkouts[top] = self._checkouts.pop(top, _Checkout())
        if len(self._checkouts) > _CHECKOUTS_REMEMBERED:
            del self._checkouts[next(iter(self._checkouts))]
        return checkout

    def _give_up(self, run_id: str, problem: str, checkout: _Checkout | None) -> Notice:
        """Records why a run has no snapshot. If `checkout` is given, its next few runs take none either."""
        problem = repaired(problem)
        self._store.keep_problem(run_id, problem)
        turns = "this turn"
        if checkout:
            checkout.problem = problem
            checkout.runs_to_skip = checkout.pause = min(2 * checkout.pause, _SKIPPED_RUNS_MAX)
            turns = f"this turn and the next {checkout.pause}"
        text = f"There is no snapshot of the files for {turns}, so no diff and no undo. {problem}"
        return Notice("warning", "snapshot.skipped", text)


async def _as_events(record: Record, lease: Lease) -> list[Body]:
    """The run's `files.changed`, unless it has nothing to tell."""
    names = sorted(name for name, reason in record.kept.items() if reason in (Kept.UNCOVERED, Kept.MOVED_IN))
    events = await as_event(record, lease) or [FilesChanged([])] * bool(names)
    for event in events:
        event.uncovered = [shown_path(record.top, name) for name in names[:CHANGED_FILES_MAX]] or None
        event.truncated = event.truncated or len(names) > CHANGED_FILES_MAX or None
    return [*events]


def _reach_of(session: SessionRow) -> set[str]:
    """The checkouts that a session works in, and any of its folders that is outside a checkout."""
    folders = [session.cwd, *(session.agent_options.additional_dirs or ())]
    return {checkout_of(folder) or host.real_path(folder) for folder in folders}


@contextmanager
def _in_time() -> Iterator[None]:
    with trio.move_on_after(SNAPSHOT_SECONDS_MAX):
        yield
        return
    raise over_limit(f"It took over {SNAPSHOT_SECONDS_MAX} s. Have git ignore what is large or generated.")


async def _save_steps(tracker: ChangeTracker) -> None:
    def write(data: list[Any]) -> None:
        unfinished = tracker.lease.folder / f"{_STEPS_FILE}.new"
        unfinished.write_text(json.dumps(data))
        unfinished.replace(tracker.lease.folder / _STEPS_FILE)

    await trio.to_thread.run_sync(write, tracker.as_json())


async def _recover_record(snapshot: list[Any], lease: Lease) -> Record:
    path = lease.folder / _STEPS_FILE
    steps = json.loads(path.read_text()) if path.exists() else None
    tracker = ChangeTracker.from_json(steps, Snapshot.from_json(snapshot, lease), lease)
    record, noted_at = await tracker.close(), (lease.folder / _SNAPSHOT_FILE).stat().st_mtime_ns
    return record._replace(is_shared=await trio.to_thread.run_sync(_is_touched_after, record, noted_at))


def _is_touched_after(record: Record, time_ns: int) -> bool:
    """Whether any of the files changed after that time. A deletion shows only in the folders above."""
    names = {name for change in record.changes for name in (".", change.name, *folders_above(change.name))}
    found = filter(None, map(Disk(record.top).status, names))
    return any(max(status.st_ctime_ns, status.st_mtime_ns) > time_ns for status in found)
