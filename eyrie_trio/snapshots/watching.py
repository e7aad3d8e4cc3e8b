"""The snapshot before each run, and what it has changed by its end."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Final

import attrs
import trio

from eyrie_trio.protocol.errors import EyrieError, over_limit
from eyrie_trio.protocol.events import Body, Notice
from eyrie_trio.protocol.limits import SNAPSHOT_SECONDS_MAX
from eyrie_trio.repositories import checkout_of
from eyrie_trio.snapshots import cut_short
from eyrie_trio.snapshots.blobs import Lease
from eyrie_trio.snapshots.diffs import as_event
from eyrie_trio.snapshots.keeping import Keeper
from eyrie_trio.snapshots.snapshot import Cache, Snapshot
from eyrie_trio.snapshots.writing import remove_unfinished
from eyrie_trio.store.db.database import Commit, Database
from eyrie_trio.store.entities import runs, sessions
from eyrie_trio.store.entities.sessions import SessionRow

CATCH_UP_SECONDS: Final = 3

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
    """An open run. `others` has the `reach` of each run that was open at the same time."""

    run_id: str
    reach: set[str]  # The checkouts that it may work in.
    others: dict[str, set[str]] = attrs.Factory(dict)
    taken: tuple[Snapshot, Lease, _Checkout] | None = None
    resources: ExitStack = attrs.Factory(ExitStack)

    def is_shared(self, snapshot: Snapshot) -> bool:
        return not all(map(snapshot.tops().isdisjoint, self.others.values()))


class Watcher:
    def __init__(self, db: Database, keeper: Keeper) -> None:
        self._db = db
        self._keeper = keeper
        self._checkouts: dict[str, _Checkout] = {}
        self._watches: dict[str, _Watch] = {}  # By session.
        self._left_behind = keeper.blobs.left_behind()
        for folder in self._left_behind:
            remove_unfinished(folder)
        if not self._left_behind:
            keeper.has_caught_up.set()

    async def catch_up(self, *, is_on: bool) -> None:
        """Finds what the runs changed that the last daemon's death cut short."""
        try:
            while self._left_behind:
                folder = self._left_behind.pop()
                with suppress(EyrieError, OSError, ValueError), self._keeper.blobs.lease(folder) as lease:
                    run_id, snapshot = cut_short.noted(lease)
                    if is_on and not self._keeper.has(run_id):
                        with _in_time():
                            self._keeper.keep(run_id, await cut_short.changes_since(snapshot, lease))
        finally:
            self._keeper.has_caught_up.set()

    async def before_prompt(self, session_id: str, run_id: str) -> list[Body]:
        session = sessions.require(self._db, session_id)
        if not (reach := _reach_of(session)) or not self._db.is_in_place():
            return []
        with trio.move_on_after(CATCH_UP_SECONDS):  # So that this run's changes do not pass for an older's.
            await self._keeper.has_caught_up.wait()
        watch = self.begin(session_id, run_id, reach)
        if not (top := checkout_of(session.cwd)):
            return []
        checkout = self._checkout(top)
        if checkout.runs_to_skip:
            checkout.runs_to_skip -= 1
            self._keeper.keep_problem(run_id, f"It followed a snapshot that failed. {checkout.problem}")
            return []
        try:
            with _in_time():
                lease = watch.resources.enter_context(self._keeper.blobs.lease())
                snapshot = await Snapshot.take(top, lease, checkout.cache)
            if snapshot.leaves_out(session.cwd):
                self._keeper.keep_problem(run_id, f"Its folder is ignored by the repository at {top}.")
                return []
            cut_short.note(run_id, snapshot, lease)
        except (EyrieError, OSError) as error:
            return [self._give_up(run_id, error, checkout)]
        watch.reach |= snapshot.tops()
        watch.taken = snapshot, lease, checkout
        return []

    async def before_ending(self, session_id: str, run_id: str) -> list[Body]:
        watch = self._watches.get(session_id)
        if not watch or watch.run_id != run_id or not watch.taken or not self._db.is_in_place():
            return []
        snapshot, lease, checkout = watch.taken
        try:
            with _in_time():
                record = await snapshot.changes_since()
                record = record._replace(is_shared=watch.is_shared(snapshot))
                events = await as_event(record, lease)
        except (EyrieError, OSError) as error:
            is_too_much = isinstance(error, EyrieError) and error.code == "limit.exceeded"
            return [self._give_up(run_id, error, checkout if is_too_much else None)]
        checkout.pause = 1
        self._keeper.keep(run_id, record)
        if runs.is_only_a_question(self._db, run_id):
            watch.reach.clear()  # An app that has each first prompt titled must still be able to undo it.
        return [*events]

    def begin(self, session_id: str, run_id: str, reach: set[str]) -> _Watch:
        """Notes that a run works in these checkouts, until the run ends."""
        watch = _Watch(run_id, reach)
        self._end(session_id)
        for other in self._watches.values():
            watch.others[other.run_id] = other.reach
            other.others[run_id] = watch.reach
        self._watches[session_id] = watch
        self._note_background_runs()
        return watch

    def after_commit(self, commit: Commit) -> None:
        """Not every run has an ending that is awaited: its agent may never have had it."""
        if self._watches and commit.revisions:
            self._note_background_runs()
        for session_id in commit.appended_to & self._watches.keys():
            watch, is_changed = self._watches[session_id], ("session", session_id) in commit.revisions
            if is_changed and runs.open_run_id(self._db, session_id) != watch.run_id:
                self._end(session_id)
            elif watch.taken and not watch.is_shared(watch.taken[0]):
                cut_short.note_the_time(watch.taken[1])

    def _end(self, session_id: str) -> None:
        if watch := self._watches.pop(session_id, None):
            watch.resources.close()
            self._keeper.check_size()

    def _note_background_runs(self) -> None:
        for session_id, run_id in runs.in_background(self._db):
            unaware = [w for own, w in self._watches.items() if own != session_id and run_id not in w.others]
            if unaware and (session := sessions.find(self._db, session_id)):
                reach = _reach_of(session)
                for watch in unaware:
                    watch.others[run_id] = reach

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


def _reach_of(session: SessionRow) -> set[str]:
    return set(filter(None, map(checkout_of, [session.cwd, *(session.agent_options.additional_dirs or ())])))


@contextmanager
def _in_time() -> Iterator[None]:
    with trio.move_on_after(SNAPSHOT_SECONDS_MAX):
        yield
        return
    raise over_limit(f"It took over {SNAPSHOT_SECONDS_MAX} s. Have git ignore what is large or generated.")
