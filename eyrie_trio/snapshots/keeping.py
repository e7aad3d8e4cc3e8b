"""Runs' records: storing them, reading them or saying why not, and letting go of their bytes."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Final

import trio

from eyrie_trio.protocol.errors import conflict
from eyrie_trio.protocol.limits import SNAPSHOT_STORE_BYTES_MAX
from eyrie_trio.protocol.shapes import Diff, Run
from eyrie_trio.repositories import checkout_of
from eyrie_trio.snapshots.blobs import Blobs
from eyrie_trio.snapshots.diffs import diffs_in
from eyrie_trio.snapshots.records import Record
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.entities import run_changes, runs, sessions
from eyrie_trio.store.entities.run_changes import Stored
from eyrie_trio.store.log import lineage

_SHARE_KEPT: Final = 0.8  # Of the cap, so that a full home is not swept again after every turn.


class Keeper:
    def __init__(self, db: Database, home: Path, ask_for_sweep: Callable[[], None], *, is_on: bool) -> None:
        self.blobs = Blobs(home)
        self._db = db
        self._ask_for_sweep = ask_for_sweep
        self._is_on = is_on
        self._has_measured = trio.Event()
        self.has_caught_up = trio.Event()  # With the runs that the last daemon left open.

    def keep(self, run_id: str, record: Record) -> None:
        run_changes.put(self._db, run_id, Stored(record=record.pack()))

    def keep_problem(self, run_id: str, problem: str) -> None:
        run_changes.put(self._db, run_id, Stored(problem=problem.encode(errors="replace").decode()))

    def has(self, run_id: str) -> bool:
        return any(run_changes.get(self._db, run_id))

    def find(self, run: Run) -> Record | str:
        """What a run changed, or else why that is not known."""
        record, problem = run_changes.get(self._db, run["id"])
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
        end_seq = lineage.end_of_run(self._db, session, run["id"])
        if run["status"] != "completed" and not lineage.has_answer(
            self._db, session, run["afterSeq"], end_seq
        ):
            return Record(top, [], [])  # It ended before its agent had it.
        return "No snapshot was taken of it."

    async def diff(self, run_id: str, path: str | None = None) -> list[Diff]:
        await self.has_caught_up.wait()
        record = self.find(runs.get(self._db, run_id))
        if isinstance(record, str):
            raise conflict(f"The run has no diff. {record}")
        with self.blobs.lease() as lease:
            return await diffs_in(record, lease, path)

    def check_size(self) -> None:
        if self.blobs.total_bytes > SNAPSHOT_STORE_BYTES_MAX:
            self._ask_for_sweep()

    async def sweep(self, has_deletions: bool) -> None:
        is_due = has_deletions or self.blobs.total_bytes > SNAPSHOT_STORE_BYTES_MAX
        try:
            if (is_due or not self._has_measured.is_set()) and self._db.is_in_place():
                await self.blobs.sweep(self._newest_that_fit)
        finally:
            self._has_measured.set()

    async def stored_bytes(self) -> int:
        await self._has_measured.wait()
        return self.blobs.total_bytes

    async def _newest_that_fit(self) -> set[str]:
        """The blobs of the newest records. Older records are given up."""
        wanted: set[str] = set()
        room, key = SNAPSHOT_STORE_BYTES_MAX * _SHARE_KEPT, None
        while rows := run_changes.newest(self._db, key):
            key, room = await trio.to_thread.run_sync(self._add_while_they_fit, rows, wanted, room)
            if room < 0:
                run_changes.give_up(self._db, key, "Its snapshot has made room for those of later runs.")
                break
        return wanted

    def _add_while_they_fit(
        self, rows: list[tuple[int, bytes]], wanted: set[str], room: float
    ) -> tuple[int, float]:
        """The key of the last that it looked at, and the room left."""
        for key, record in rows:
            blobs = Record.unpack(record).blobs() - wanted
            for blob in blobs:
                with suppress(FileNotFoundError):
                    room -= os.path.getsize(self.blobs.path(blob))
            if room < 0:
                return key, room
            wanted |= blobs
        return rows[-1][0], room
