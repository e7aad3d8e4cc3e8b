"""The snapshot before each run, and what it has changed by its end."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Final

import attrs
import trio

from eyrie_trio.protocol.errors import EyrieError, over_limit
from eyrie_trio.protocol.events import Body, Notice
from eyrie_trio.protocol.limits import SNAPSHOT_SECONDS_MAX
from eyrie_trio.repositories import checkout_of
from eyrie_trio.snapshots.blobs import Lease
from eyrie_trio.snapshots.diffs import as_event
from eyrie_trio.snapshots.keeping import Keeper
from eyrie_trio.snapshots.snapshot import Cache, Snapshot
from eyrie_trio.store.db.database import Commit, Database
from eyrie_trio.store.entities import runs, sessions

_CHECKOUTS_REMEMBERED: Final = 32
_SKIPPED_RUNS_MAX: Final = 32


@attrs.define
class _Checkout:
    cache: Cache = attrs.Factory(Cache)
    problem: str = ""
    pause: int = 1  # In runs. It doubles with each failure in a row.
    runs_to_skip: int = 0


@attrs.define
class _Watch:
    """An open run. `others` has the `tops` of each run that was open at the same time."""

    run_id: str
    tops: set[str]
    others: dict[str, set[str]] = attrs.Factory(dict)
    taken: tuple[Snapshot, Lease, _Checkout] | None = None
    resources: ExitStack = attrs.Factory(ExitStack)


class Watcher:
    def __init__(self, db: Database, keeper: Keeper) -> None:
        self._db = db
        self._keeper = keeper
        self._checkouts: dict[str, _Checkout] = {}
        self._watches: dict[str, _Watch] = {}  # By session.

    async def before_prompt(self, session_id: str, run_id: str) -> list[Body]:
        cwd = sessions.require(self._db, session_id).cwd
        if not (top := checkout_of(cwd)) or not self._db.is_in_place():
            return []
        watch, checkout = self.begin(session_id, run_id, top), self._checkout(top)
        if checkout.runs_to_skip:
            checkout.runs_to_skip -= 1
            self._keeper.keep_problem(run_id, f"It followed a snapshot that failed. {checkout.problem}")
            return []
        try:
            with _in_time():
                lease = watch.resources.enter_context(self._keeper.blobs.lease())
                snapshot = await Snapshot.take(top, lease, checkout.cache)
        except (EyrieError, OSError) as error:
            return [self._give_up(run_id, error, checkout)]
        if snapshot.leaves_out(cwd):
            self._keeper.keep_problem(run_id, f"Its folder is ignored by the repository at {top}.")
        else:
            watch.tops |= snapshot.tops()
            watch.taken = snapshot, lease, checkout
        return []

    async def before_ending(self, session_id: str, run_id: str) -> list[Body]:
        if self._watches:
            self._note_background_runs()
        watch = self._watches.get(session_id)
        if not watch or watch.run_id != run_id or not watch.taken or not self._db.is_in_place():
            return []
        snapshot, lease, checkout = watch.taken
        try:
            with _in_time():
                record = await snapshot.changes_since()
                record = record._replace(is_shared=any(watch.tops & tops for tops in watch.others.values()))
                events = await as_event(record, lease)
        except (EyrieError, OSError) as error:
            is_too_much = isinstance(error, EyrieError) and error.code == "limit.exceeded"
            return [self._give_up(run_id, error, checkout if is_too_much else None)]
        checkout.pause = 1
        self._keeper.keep(run_id, record)
        if runs.is_only_a_question(self._db, run_id):
            watch.tops.clear()  # An app that has each first prompt titled must still be able to undo it.
        return [*events]

    def begin(self, session_id: str, run_id: str, top: str) -> _Watch:
        """Notes that a run works in this checkout, until the run ends."""
        watch = _Watch(run_id, {top})
        self._end(session_id)
        for other_id, other in self._watches.items():
            watch.others[other_id] = other.tops
            other.others[session_id] = watch.tops
        self._watches[session_id] = watch
        return watch

    def after_commit(self, commit: Commit) -> None:
        """Not every run has an ending that is awaited: its agent may never have had it."""
        for session_id in commit.appended_to & self._watches.keys():
            is_changed = ("session", session_id) in commit.revisions
            if is_changed and runs.open_run_id(self._db, session_id) != self._watches[session_id].run_id:
                self._end(session_id)

    def _end(self, session_id: str) -> None:
        if watch := self._watches.pop(session_id, None):
            watch.resources.close()
            self._keeper.check_size()

    def _note_background_runs(self) -> None:
        for session_id, cwd in runs.in_background(self._db):
            if top := checkout_of(cwd):
                for watch in self._watches.values():
                    watch.others.setdefault(session_id, set()).add(top)

    def _checkout(self, top: str) -> _Checkout:
        checkout = self._checkouts[top] = self._checkouts.pop(top, _Checkout())
        if len(self._checkouts) > _CHECKOUTS_REMEMBERED:
            del self._checkouts[next(iter(self._checkouts))]
        return checkout

    def _give_up(self, run_id: str, error: Exception, checkout: _Checkout | None) -> Notice:
        """With a checkout, its next runs do not try."""
        problem = str(error).encode(errors="replace").decode()
        self._keeper.keep_problem(run_id, problem)
        turns = "this turn"
        if checkout:
            checkout.problem = problem
            checkout.runs_to_skip = checkout.pause = min(2 * checkout.pause, _SKIPPED_RUNS_MAX)
            turns = f"this turn and the next {checkout.pause}"
        text = f"There is no snapshot of the files for {turns}, so no diff and no undo. {problem}"
        return Notice("warning", "snapshot.skipped", text)


@contextmanager
def _in_time() -> Iterator[None]:
    with trio.move_on_after(SNAPSHOT_SECONDS_MAX):
        yield
        return
    raise over_limit(f"It took over {SNAPSHOT_SECONDS_MAX} s. Have git ignore what is large or generated.")
