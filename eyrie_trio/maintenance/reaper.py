"""The reaper: it removes what was deleted, bottom-up, in steps so small that no session waits for it.

The database records all that is left to remove, so a pass that is cut off goes on at the next start.
"""

import logging
import math
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Final, TypeVarTuple

import trio

from eyrie_trio.concurrency import Bell, Chore, yield_to_others
from eyrie_trio.protocol.errors import EyrieError, StorageError
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.store import search
from eyrie_trio.store.db.database import STORAGE_ERRORS, Commit, Database
from eyrie_trio.store.files import SessionFolders
from eyrie_trio.store.tables import purge, worktrees
from eyrie_trio.worktrees.manager import Worktrees

RETRY_SECONDS: Final = 60.0

_RAW_SHARE_KEPT: Final = 0.9  # Trimming to below the cap saves trimming again after every turn.

_Args = TypeVarTuple("_Args")

_logger = logging.getLogger(__name__)


class Reaper(Chore):
    def __init__(
        self,
        manager: SessionManager,
        managed: Worktrees,
        bell: Bell,
        raw_bytes_max: int,
        sweeps: Sequence[Callable[[bool], Awaitable[None]]],
    ) -> None:
        """Each of `sweeps` cleans up files that sessions share, and is told whether any were deleted."""
        super().__init__(self._sweep_and_pass, partial(self._note_failure, "finish its pass"), bell)
        self.has_swept = trio.Event()
        self.lock = trio.Lock()  # Nothing is removed while a backup holds it.
        self._sweeps = sweeps
        self._managed = managed
        self._manager = manager
        self._db = manager.services.db
        self._raw_files = manager.services.raw_files
        self._uploads = manager.services.uploads
        self._raw_bytes_max = raw_bytes_max or math.inf
        self._has_failed = False

    def after_commit(self, commit: Commit) -> None:
        may_have_ended_a_run = commit.appended_to and commit.revisions
        if may_have_ended_a_run and self._raw_files.total_bytes > self._raw_bytes_max:
            self.wake()

    async def _sweep_and_pass(self) -> float | None:
        must_sweep = self._has_failed or not self.has_swept.is_set()  # A sweep looks at every session.
        self._has_failed = False
        async with self.lock:
            if must_sweep:
                await self._sweep()
            await self._pass()
        return RETRY_SECONDS if self._has_failed else None

    async def _pass(self) -> None:
        deleted = purge.deleted_session_ids(self._db)
        stopped = [session_id for session_id in deleted if not self._manager.find(session_id)]
        self._has_failed |= stopped != deleted  # A deletion asks for a pass too, once its agent has stopped.
        for session_id in stopped:
            self._manager.forget(session_id)
        for sweep in self._sweeps:
            with self._attempt("sweep the files that sessions share"):
                await sweep(bool(stopped))
        for session_id in stopped:
            with self._attempt(f"remove session {session_id}"):
                await self._reap_session(session_id)
        for worktree_id in worktrees.unwanted_ids(self._db):
            if self._managed.is_unwanted(worktree_id):
                with self._attempt(f"remove worktree {worktree_id}"):
                    await self._managed.purge(worktree_id)
        await self._write_in_batches(purge.delete_some_leaf_tasks)
        self._db.even_if_full(partial(purge.delete_labels_and_empty_projects, self._db))
        await self._trim_raw_files()
        for part in search.holding_deleted_text(self._db):
            self._db.even_if_full(partial(search.begin_full_merge, self._db, part))
            await self._write_in_batches(search.merge_some, part)
            self._db.even_if_full(partial(search.end_full_merge, self._db, part))
        await self._write_in_batches(purge.vacuum_some)
        while self._db.reserve.grow_some():
            await yield_to_others()

    async def _reap_session(self, session_id: str) -> None:
        """Removes all that a session owns. Its row goes last, so the reaper tries again after a failure."""
        await _remove_folder(self._raw_files, session_id)  # This works even on a full disk.
        await self._write_in_batches(purge.delete_some_events, session_id)
        await self._write_in_batches(search.forget_some, session_id)
        await _remove_folder(self._uploads, session_id)
        await self._write_in_batches(purge.delete_some_session_rows, session_id)

    async def _write_in_batches(self, step: Callable[[Database, *_Args], bool], *args: *_Args) -> None:
        """Repeats `step` for as long as it returns that it has more to do."""
        await trio.lowlevel.checkpoint()
        while self._db.even_if_full(partial(step, self._db, *args)):
            await yield_to_others()

    async def _sweep(self) -> None:
        """Removes deleted sessions' folders that have reappeared. The first sweep also measures raw files."""
        for folders in (self._raw_files, self._uploads):
            measures = folders is self._raw_files and not self.has_swept.is_set()
            with self._attempt(f"sweep {folders.root}"):
                for name in folders.names():
                    await trio.lowlevel.checkpoint()
                    with self._attempt(f"sweep {folders.root / name}"):
                        if purge.was_reaped(self._db, name):
                            await _remove_folder(folders, name)
                        elif measures and purge.has_session_row(self._db, name):
                            self._raw_files.measure(name)
        self.has_swept.set()

    async def _trim_raw_files(self) -> None:
        if self._raw_files.total_bytes > self._raw_bytes_max:  # The user may have removed some since.
            for session_id in self._raw_files.counted_sessions():
                with self._attempt(f"measure the raw files of session {session_id}"):
                    self._raw_files.measure(session_id)
                await trio.lowlevel.checkpoint()
        if self._raw_files.total_bytes <= self._raw_bytes_max:
            return
        after_key = 0
        while runs := purge.finished_runs(self._db, after_key):
            for _key, session_id, run_id in runs:
                if self._raw_files.total_bytes <= self._raw_bytes_max * _RAW_SHARE_KEPT:
                    return
                with self._attempt(f"remove the raw file of run {run_id}"):
                    self._raw_files.remove_run(session_id, run_id)
                await trio.lowlevel.checkpoint()
            after_key = runs[-1][0]

    @contextmanager
    def _attempt(self, action: str) -> Iterator[None]:
        """Catches a failure of the block, so that the pass goes on and is repeated later."""
        try:
            yield
        except Exception as error:
            self._note_failure(action, error)

    def _note_failure(self, action: str, error: Exception) -> float:
        """Logs the failure, unless a new search index mends it. Returns the seconds until the next try."""
        self._has_failed = True
        with suppress(StorageError):
            if self._db.mend_index(error):
                self.wake()
                return RETRY_SECONDS
        is_foreseen = isinstance(error, OSError | EyrieError | STORAGE_ERRORS)
        _logger.warning("The reaper could not %s: %s", action, error, exc_info=not is_foreseen)
        return RETRY_SECONDS


async def _remove_folder(folders: SessionFolders, session_id: str) -> None:
    with suppress(FileNotFoundError):
        for name in os.listdir(folders.folder(session_id)):
            with suppress(OSError):  # `remove`, below, deletes the rest or reports why it cannot.
                folders.file(session_id, name).unlink()
            await trio.lowlevel.checkpoint()
    folders.remove(session_id)
