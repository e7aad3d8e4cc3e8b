"""Stores runs' records, shows them as diffs, and removes the copies of files that no record needs."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

import trio

from eyrie_trio.concurrency import yield_to_others
from eyrie_trio.git import diffs
from eyrie_trio.git.command import Git
from eyrie_trio.git.layout import checkout_of
from eyrie_trio.protocol.errors import conflict, invalid
from eyrie_trio.protocol.events import FilesChanged
from eyrie_trio.protocol.limits import SNAPSHOT_STORE_BYTES_MAX
from eyrie_trio.protocol.shapes import Diff, Run
from eyrie_trio.store.db.database import STORAGE_ERRORS, Database
from eyrie_trio.store.log import ancestry
from eyrie_trio.store.tables import runs, sessions
from eyrie_trio.store.tables.runs import StoredChanges
from eyrie_trio.text import repaired
from eyrie_trio.undo.blobs import Blobs, Lease
from eyrie_trio.undo.git_index import own_git
from eyrie_trio.undo.records import Record, Version, VersionChange, same

_SHARE_KEPT: Final = 0.8  # Trimming to below the cap saves trimming again after every turn.
_BATCH_BLOBS: Final = 500  # Removing this many takes a few milliseconds.


async def as_event(record: Record, lease: Lease) -> list[FilesChanged]:
    """Returns the record's `files.changed` event, or nothing if it changed no file."""
    if not record.changes:
        return []
    files, has_more = await diffs.changes_between(*await _as_trees(record, lease))
    return [FilesChanged(files, has_more or None, record.is_shared or None)] if files else []


def net_change(records: list[Record]) -> Record:
    """Joins records into one, from each file as the first run found it to the file as the last left it."""
    net: dict[str, VersionChange] = {}
    top = records[0].top
    for record in records:
        for change in record.changes:
            net[change.name], top = net.get(change.name, change)._replace(new=change.new), record.top
    return Record(top, [change for change in net.values() if not same(change.old, change.new)], [])


async def diffs_in(record: Record, lease: Lease, path: str | None) -> list[Diff]:
    return await diffs.diffs_between(*await _as_trees(record, lease), path)


async def _as_trees(record: Record, lease: Lease) -> tuple[Git, str, str, str]:
    """Builds two git trees that hold only the changed files, so that git can compare them."""
    git = own_git(lease.folder)
    folder = Path(git.folder)
    blobs = os.path.relpath(lease.blobs.objects, folder / "objects").replace(os.sep, "/")
    (folder / "objects" / "info").mkdir()
    (folder / "objects" / "info" / "alternates").write_bytes(f"{blobs}\n".encode())
    old = await _tree(git, folder / "old", {change.name: change.old for change in record.changes})
    new = await _tree(git, folder / "new", {change.name: change.new for change in record.changes})
    return git, record.top, old, new


async def _tree(git: Git, index: Path, files: dict[str, Version | None]) -> str:
    git = git.with_env(GIT_INDEX_FILE=str(index))
    entries = "".join(f"{file.git_mode:o} {file.blob}\t{name}\0" for name, file in files.items() if file)
    await git.run("-c", "core.protectNTFS=false", "update-index", "-z", "--index-info", stdin=entries)
    return await git.run("write-tree")


class RecordStore:
    def __init__(self, db: Database, home: Path, ask_for_sweep: Callable[[], None], *, is_on: bool) -> None:
        self.blobs = Blobs(home, self._on_lease_ended)
        self._db = db
        self._ask_for_sweep = ask_for_sweep
        self._is_on = is_on
        self._candidates: set[str] = set()  # The blobs that may no longer be needed.
        self._knows_needs = False  # Until the first sweep, a record may be missing from `run_blobs`.
        self._has_measured = trio.Event()
        self.has_caught_up = trio.Event()  # Set once the runs that the last daemon left open are recorded.

    def keep(self, run_id: str, record: Record) -> None:
        stored = StoredChanges(record=record.pack())
        self._candidates.update(runs.put_changes(self._db, run_id, stored, record.blobs()))

    def keep_problem(self, run_id: str, problem: str) -> None:
        stored = StoredChanges(problem=repaired(problem))
        self._candidates.update(runs.put_changes(self._db, run_id, stored, set()))

    def has(self, run_id: str) -> bool:
        return any(runs.get_changes(self._db, run_id))

    def find(self, run: Run) -> Record | str:
        """Returns the record of what a run changed, or else the reason why it has none."""
        record, problem = runs.get_changes(self._db, run["id"])
        if problem:
            return problem
        session = sessions.require(self._db, run["sessionId"])
        top = checkout_of(session.cwd)
        if record:
            found = Record.unpack(record)
            was_renamed = not os.path.isdir(found.top) and os.path.isdir(session.cwd)
            return found._replace(top=top) if top and was_renamed else found
        if not top:
            return f"{session.cwd} is not in a git checkout."
        if not self._is_on:
            return "`snapshots` is off in config.toml."
        if run["status"] == "running":
            return "It has not ended yet."
        if run["kind"] == "background":
            return "Work that goes on between turns cannot be told from the user's own."
        if "error" in run and run["error"]["code"] == "daemon.crashed":
            return "The daemon ended in the middle of it."
        end_seq = ancestry.end_of_run(self._db, session, run["id"])
        is_completed = run["status"] == "completed"
        if not is_completed and not ancestry.has_answer(self._db, session, run["afterSeq"], end_seq):
            return Record(top, [], [])  # The run ended before its agent got the prompt.
        return "No snapshot was taken of it."

    async def diff(self, run_id: str, path: str | None = None, since_run_id: str | None = None) -> list[Diff]:
        await self.has_caught_up.wait()
        run = runs.get(self._db, run_id)
        record = self._since(since_run_id, run) if since_run_id else self.find(run)
        if isinstance(record, str):
            raise conflict(f"The run has no diff. {record}")
        with self.blobs.lease() as lease:
            return await diffs_in(record, lease, path)

    def _since(self, first_id: str, last: Run) -> Record | str:
        """The net change from before one run through another of its session, or why that is not known."""
        runs.get_in_session(self._db, last["sessionId"], first_id)
        chosen = [run for run in runs.from_here_on(self._db, first_id) if run["afterSeq"] <= last["afterSeq"]]
        if not chosen:
            raise invalid("sinceRunId", "must not come after runId")
        records = []
        for run in chosen:
            if not isinstance(record := self.find(run), str):
                records.append(record)
            elif run["kind"] == "turn":
                raise conflict(f"What the run {run['id']} changed is not known. {record}")
        if len({record.top for record in records if record.changes}) > 1:
            raise conflict("Those runs worked in different checkouts. Ask for each checkout's runs alone.")
        return net_change(records) if records else self.find(last)

    def check_size(self) -> None:
        if self.blobs.total_bytes > SNAPSHOT_STORE_BYTES_MAX:
            self._ask_for_sweep()

    def _on_lease_ended(self, blobs: set[str]) -> None:
        """Removes the copies that only this lease needed. If they are many, a sweep removes the rest."""
        self._candidates |= blobs
        with suppress(OSError, STORAGE_ERRORS):  # The sweep tries again, and logs the cause.
            self._remove_some()
        if self._candidates:
            self._ask_for_sweep()

    def _remove_some(self) -> bool:
        """Removes a batch of the candidates that no run needs. Returns False if it could not try."""
        if not (self._candidates and self._knows_needs and self._db.is_in_place()):
            return False
        batch = {self._candidates.pop() for _ in range(min(len(self._candidates), _BATCH_BLOBS))}
        try:
            for blob in batch - runs.needed(self._db, batch):
                self.blobs.remove_unless_held(blob)
        except BaseException:
            self._candidates |= batch
            raise
        return True

    async def sweep(self, has_deletions: bool) -> None:
        """Removes needless blobs. It reads the whole store only at first, or when that is over its cap."""
        try:
            if self._db.is_in_place():
                await self._find_candidates(has_deletions)
                await self._remove_candidates()
                if self.blobs.total_bytes > SNAPSHOT_STORE_BYTES_MAX:
                    await self._give_up_oldest()
                    self._candidates.update(await trio.to_thread.run_sync(self.blobs.measure))
                    await self._remove_candidates()
        finally:
            self._has_measured.set()

    async def _find_candidates(self, has_deletions: bool) -> None:
        db, key = self._db, 0
        if not self._knows_needs:
            if self.blobs.objects.exists():
                self._candidates.update(await trio.to_thread.run_sync(self.blobs.measure))
            while rows := runs.without_blobs(db, key):  # Version 0.2 listed none.
                key, blobs_by_run = rows[-1][0], {run: Record.unpack(data).blobs() for _, run, data in rows}
                db.even_if_full(partial(runs.list_blobs, db, blobs_by_run))
                await yield_to_others()
            self._knows_needs = True
        while has_deletions and (blobs := db.even_if_full(partial(runs.release_some_deleted, db))):
            self._candidates.update(blobs)
            await yield_to_others()

    async def _remove_candidates(self) -> None:
        while self._remove_some():
            await yield_to_others()

    async def stored_bytes(self) -> int:
        await self._has_measured.wait()
        return self.blobs.total_bytes

    async def _give_up_oldest(self) -> None:
        """Keeps the newest records that fit under the cap, and gives up the rest."""
        wanted: set[str] = set()
        room, key = SNAPSHOT_STORE_BYTES_MAX * _SHARE_KEPT, None
        while rows := runs.newest_changes(self._db, key):
            key, room = await trio.to_thread.run_sync(self._add_while_they_fit, rows, wanted, room)
            if room < 0:
                runs.give_up_changes(self._db, key, "Its snapshot has made room for those of later runs.")
                break

    def _add_while_they_fit(
        self, rows: list[tuple[int, bytes]], wanted: set[str], room: float
    ) -> tuple[int, float]:
        """Adds records' blobs to `wanted` while they fit. Returns the last key read, and the room left."""
        for key, record in rows:
            blobs = Record.unpack(record).blobs() - wanted
            for blob in blobs:
                with suppress(FileNotFoundError):
                    room -= os.path.getsize(self.blobs.path(blob))
            if room < 0:
                return key, room
            wanted |= blobs
        return rows[-1][0], room
